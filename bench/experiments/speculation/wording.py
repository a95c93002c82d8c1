"""One way to say each thing about a curve."""

from bench.experiments.speculation.analyse import Curve
from bench.render import words
from bench.render.document import Column
from bench.stats.crossover import Crossover

CURVE = Column("configuration", "Configuration"), Column("comparison", "Comparison"), words.PROMPT_SET


def model(curve: Curve) -> str:
    resized = f" with its vocabulary widened to {curve.study.vocabulary:,}" if curve.study.vocabulary else ""
    return words.short(curve.study.model) + resized


def configuration(curve: Curve) -> str:
    return f"{model(curve)}, {curve.against.sampler}, {words.filters(curve.study.sampling)}"


def contest(curve: Curve) -> str:
    """An arm that only changes the sampler is named for it, and would read as a strategy."""
    names = (f"plain {arm.name}" if arm.name == arm.sampler else arm.name for arm in (curve.arm, curve.against))
    return " against ".join(names)


def _temperature(curve: Curve, found: Crossover) -> str:
    text = words.crossing(found.temperature, [curve.ladder[0].temperature, curve.ladder[-1].temperature])
    return f"T = {text}" if found.outcome == "crosses" else text


def crossover(curve: Curve) -> str:
    if len(curve.rungs) == 1 and curve.rungs[0].verdict != "unresolved":
        return f"{curve.rungs[0].verdict} at {words.temperatures(curve.temperatures)}"
    found = curve.crossover
    return found.outcome if found.outcome in ("never pays", "pays throughout") else _temperature(curve, found)


def fades(curve: Curve) -> str:
    """Where the gain falls under 3%."""
    first, last = curve.temperatures[0], curve.temperatures[-1]
    known = {"never pays": f"already at T = {first:g}", "pays throughout": f"not by T = {last:g}"}
    return known.get(curve.fades.outcome) or _temperature(curve, curve.fades)


def outcome_sentence(curve: Curve) -> str:
    """Follows "On prose it "."""
    if len(curve.rungs) == 1 and curve.rungs[0].verdict != "unresolved":
        return crossover(curve)
    span = f"T = {curve.ladder[0].temperature:g} to {curve.ladder[-1].temperature:g}"
    return {
        "crosses": f"stops paying at {crossover(curve)}"
        + ", if it pays at all" * (curve.crossover.temperature.low <= 0),
        "bounded": f"stops paying at a temperature {crossover(curve).replace('about', 'of about')}",
        "never pays": f"never pays over {span}",
        "pays throughout": f"pays throughout {span}",
        "unresolved": "shows no clear crossover",
    }[curve.crossover.outcome]


def design(curve: Curve) -> str:
    """The arms, for a reader who hasn't met their names."""
    on_miss = "letting a wrong guess's step finish" if curve.arm.strategy == "wait" else "cancelling wrong guesses"
    if curve.against.is_gpu_baseline:
        return f"{on_miss}, with the model on the GPU and the sampler on the host"
    against = "with a spare core for the sampler" if curve.against.threads == "reserved" else "on the same cores"
    return f"{on_miss}, {against}"


def strategy(curve: Curve) -> str:
    if curve.swaps_sampler:
        return words.sampler(curve.arm.sampler)
    drafter = curve.study.draft_model if curve.arm.traits.needs_draft_model else None
    return f"drafting with {words.short(drafter)}" if drafter else curve.arm.traits.label


def named(curve: Curve) -> list[str]:
    """For the columns of `CURVE`."""
    load = f", in batches of {curve.study.batch}" if curve.study.batch > 1 else ""
    return [configuration(curve) + load, contest(curve), curve.prompt_set]
