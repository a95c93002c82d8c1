"""`advise`: what to switch on, for one model at one setting."""

import re
from collections.abc import Iterator

import pandas as pd

from bench.engines.local import samplers
from bench.experiments.speculation import pays, wording
from bench.experiments.speculation.spec import Timed
from bench.lab import host
from bench.render import as_json, words
from bench.render.document import Code, Column, Element, Findings, Headline, Table
from bench.render.tables import tabulate
from bench.runs.run import Run
from bench.stats.estimates import Row, find, groups, rows_of, select, table_of

_SAMPLERS = (
    '"reference" is a plain PyTorch sampler, and "fused" is this library\'s fast one. Drafts are compared with plain '
    "decoding on the fused sampler, so their gain comes on top of its own."
)
_BY_CHANCE = " An interval above 1 is unresolved if, among this many comparisons, it could still be chance."


def fastest(estimates: pd.DataFrame) -> Row | None:
    """Of one prompt set's speed-ups, the largest in all, among those that clearly beat their own baseline."""
    speedups = {row.candidate: row for row in find(estimates, "speedup")}
    advised = [speedups[row.candidate] for row in find(estimates, "advice", verdict="on")]

    def in_all(row: Row) -> float:
        return float(row.value * (speedups[row.baseline].value if row.baseline in speedups else 1))

    return max(advised, key=in_all, default=None)


def _python_line(run: Run, estimates: pd.DataFrame) -> str:
    studies, first, best = run.measured(Timed), find(estimates, "speedup")[0], fastest(estimates)
    name = best.candidate if best else first.baseline
    arm = next(arm for study in studies for arm in study.arms if arm.name == name)
    sampling = ", ".join(f"{key}={value!r}" for key, value in _sampling(studies[0]).items())
    sampler, draft_model = (run.locations.get(given, given) for given in (arm.sampler, studies[-1].draft_model or ""))
    strategy = arm.traits.as_python(first.temperature, draft_model, arm.guesses)
    call = "generate(model, prompt" if first.concurrency == 1 else "generate_batch(model, prompts"
    return f"decoder.{call}, decoder.Sampling({sampling}), sampler={samplers.as_python(sampler)}, strategy={strategy})"


def _sampling(study: Timed) -> dict[str, object]:
    return dict([("temperature", study.temperatures[0]), *study.sampling.items()])


def _with_the_best_guesses(estimates: pd.DataFrame) -> Iterator[Row]:
    """Optimistic forward is one choice, at the number of guesses that was fastest."""
    for rows in groups(select(estimates, "speedup"), "strategy", "prompt_set").values():
        advised = fastest(select(estimates, strategy=rows_of(rows)[0].strategy, prompt_set=rows_of(rows)[0].prompt_set))
        yield advised or max(rows_of(rows), key=lambda row: row.value)


def _choices(speedups: pd.DataFrame) -> Table:
    def name(row: Row) -> str:
        return (
            f"the {row.sampler} sampler" if row.strategy == "plain" else f"{wording.traits(row).label}, {row.sampler}"
        )

    columns = [Column("strategy", "Strategy", read=name), wording.GUESSES, wording.BASELINE, words.PROMPT_SET]
    columns += [words.PAIRS, words.SPEEDUP, words.VERDICT]
    return tabulate("advice", "What pays at this setting, by strategy and sampler", speedups, columns)


def _headline(run: Run, estimates: pd.DataFrame, speedups: pd.DataFrame, shown: list[Element]) -> list[Headline]:
    """It quotes its fastest clear win, since that is what it was asked for."""
    if not (real := pays.on_the_quoted_set(run, rows_of(speedups))):
        return pays.unanswered(shown)
    best = fastest(select(estimates, prompt_set=real[0].prompt_set))
    speculating = [row for row in real if row.strategy != "plain"]
    if best is None:
        action = "Change nothing: nothing was clearly faster than what you serve with."
    elif best.strategy == "plain":
        action = f"Switch to {words.sampler('fused')}, for {words.times(best.estimate)}, and don't speculate."
    else:
        action = f"Switch on {wording.strategy(best)}, with {words.sampler(best.sampler)}."
        for sampler in (row for row in real if row.candidate == best.baseline):
            action += f" That sampler alone gives {words.times(sampler.estimate)}, and the drafts' gain comes on top."
    quoted = best if best and best.strategy != "plain" else max(speculating or real, key=lambda row: row.value)
    return [Headline(words.SPECULATION_QUESTION, pays.answer(quoted), [action], shown)]


def findings(run: Run, estimates: pd.DataFrame) -> Findings:
    study, speedups = run.measured(Timed)[0], table_of(_with_the_best_guesses(estimates))
    if speedups.empty:
        return Findings(verdict=["Every answer ended at its first token, so there was nothing to time."])
    by_set = groups(select(estimates, prompt_set=[*filter(run.is_realistic, study.sets)]), "prompt_set")
    lines = {name: _python_line(run, rows) for name, rows in by_set.items()}
    shown: list[Element] = []
    for name, line in lines.items():
        wrapped = re.sub(r", (?=decoder\.Sampling\(|sampler=|strategy=)", ",\n    ", line)
        shown += [f"For prompts like those of {name}, the call to use is:", Code(wrapped)]
    shown.append(choices := _choices(speedups))
    shown.append(_SAMPLERS + (_BY_CHANCE if find(speedups, reason="chance") else ""))
    for row in find(speedups, strategy="optimistic")[:1]:
        shown.append(f"{wording.traits(row).explained.capitalize()} {pays.WHEN_WORTH_IT}")
    data = {
        "sampling": _sampling(study),
        "strategies": as_json.records(choices),
        "sampler_microseconds": find(estimates, "baseline_sampler_microseconds")[0].value,
        "sampler_share": find(estimates, "baseline_sampler_share")[0].value,
        "fastest": lines,
        "batch": study.batch,
    }
    return Findings(_headline(run, estimates, speedups, shown), verdict=[host.advice(run)], data=data)
