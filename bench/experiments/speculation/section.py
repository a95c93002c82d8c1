from bench.experiments.speculation import advice, batches, drafts, optimistic, wording
from bench.experiments.speculation.analyse import all_blocks, all_curves, drafting, having, speedup_samples, study_floor
from bench.experiments.speculation.spec import CONTROL, Timed
from bench.render import words
from bench.render.document import Column, Findings, Point, Table
from bench.runs.resampler import Resampler
from bench.runs.run import Run
from bench.stats.bootstrap import Estimate


def _cautions(run: Run) -> list[Point]:
    points, curves = [], all_curves(run)
    if curves and not any(run.is_realistic(curve.prompt_set) for curve in curves):
        text = "Advice would rest on them alone. Add real prompts with --prompts."
        points.append(Point("Every timed set looks synthetic.", text))
    for model in dict.fromkeys(curve.study.model for curve in curves if curve.arm.strategy == "cancel"):
        if not run.conditions.models[model].cancels:
            text = f'{words.short(model)} can\'t stop a step on this device, so the mode in effect was "wait".'
            points.append(Point('"cancel" waited.', text))
    cut_off = [block.arms[curve.candidate].cut_off for curve in drafting(run) for block in curve.pooled.blocks]
    if 2 * sum(cut_off) > len(cut_off):
        text = f"{sum(cut_off)} of {len(cut_off)} drafted answers reached the token limit. Acceptance changes along"
        points.append(Point("Answers were cut off.", f"{text} an answer: raise --max-new-tokens."))
    return points


def _noise_table(run: Run) -> Table:
    rows = []
    for study in run.measured(Timed):
        baseline = study.comparisons[0][1]
        if blocks := having(all_blocks(run, study), CONTROL, baseline):
            samples = speedup_samples(Resampler(blocks, f"{study.name} {CONTROL}"), blocks, CONTROL, baseline)
            rows.append([study.name, baseline, len(blocks), Estimate.of(samples), study_floor(run, study, 1)])
    figures = (
        Column("plain_against_plain", "Plain against plain", "{:.3f}×"),
        Column("floor_for_one_pair", "Floor for one pair", "±{:.1%}"),
    )
    return Table(
        "noise",
        "The noise floor",
        [Column("study", "Study"), Column("baseline", "Baseline"), Column("blocks", "Blocks"), *figures],
        rows,
    )


def _comparable(run: Run) -> list[Table]:
    keyed = {
        (
            run.role_of(c.study.model) + (", resized" if c.study.vocabulary else ""),
            f"{c.against.sampler}, {words.filters(c.study.sampling)}",
            wording.contest(c) + (f", in batches of {c.study.batch}" if c.study.batch > 1 else ""),
            c.prompt_set,
        ): c
        for c in all_curves(run)
    }
    names = words.MODEL, words.SAMPLER, Column("comparison", "Comparison"), words.PROMPT_SET
    crossovers = [[*key, wording.crossover(curve)] for key, curve in keyed.items()]
    speedups = [[*key, rung.temperature, rung.speedup] for key, curve in keyed.items() for rung in curve.rungs]
    return [
        Table("crossovers", "Crossovers", [*names, Column("crossover", "Crossover")], crossovers),
        Table("speedups", "Speed-ups", [*names, words.TEMPERATURE, words.SPEEDUP], speedups),
    ]


def findings(run: Run) -> Findings:
    is_served = any(study.purpose == "advice" for study in run.measured(Timed))
    return Findings(
        verdict=[] if is_served else [*optimistic.verdict(run), *drafts.verdict(run), *batches.verdict(run)],
        advice=advice.served_advice(run) if is_served else advice.general_advice(run),
        details=[
            advice.gates_table(run),
            *optimistic.section(run),
            *drafts.section(run),
            *batches.section(run),
        ],
        cautions=_cautions(run),
        checks=[_noise_table(run)],
        comparable=_comparable(run),
        data=advice.served_data(run) if is_served else {},
    )
