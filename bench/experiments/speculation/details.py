"""What else the timed pairs show: the sampler's cost, what guesses cost, what was drafted, and batches."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from bench.costs import GuessCosts
from bench.experiments.speculation.projection import guess_costs
from bench.experiments.speculation.spec import Timed, guessing
from bench.runs.measurements import measurements
from bench.runs.run import Run
from bench.stats.bootstrap import Bootstrap
from bench.stats.compare import compare, paired
from bench.stats.estimates import Row, estimate, groups

_ANSWER_BANDS = (0, 16, 32, 64, 128)  # where each band of the answer starts

Draft = tuple[int, int, int]  # its place in the answer, its length, and the tokens accepted
Tried = dict[int, tuple[int, int]]  # at each position: the tokens accepted, and those tried


def _totals(rows: list[tuple[int, int, int]]) -> Tried:
    totals = pd.DataFrame(rows, columns=["position", "accepted", "tried"]).groupby("position").sum()
    return {position: (accepted, tried) for position, accepted, tried in totals.itertuples()}


def by_draft_position(drafts: list[Draft]) -> Tried:
    """A token counts as tried only if all before it were accepted."""
    return _totals(
        [(n + 1, n < accepted, 1) for _, length, accepted in drafts for n in range(min(length, accepted + 1))]
    )


def by_answer_position(drafts: list[Draft]) -> Tried:
    bands = [max(band for band in _ANSWER_BANDS if band <= place) for place, _, _ in drafts]
    return _totals([(band, accepted, length) for band, (_, length, accepted) in zip(bands, drafts, strict=True)])


def _drafted(pairs: pd.DataFrame, about: dict[str, Any]) -> Iterator[Row]:
    drafted = int(pairs["drafted"].sum())
    yield estimate(
        "acceptance", pairs["accepted"].sum() / drafted if drafted else None, "counted", pairs=len(pairs), **about
    )
    yield estimate("tokens_per_step", pairs["work"].sum() / max(1, pairs["steps"].sum()), "counted", **about)
    yield estimate("cut_off", int(pairs["cut_off"].sum()), "counted", pairs=len(pairs), **about)
    drafts = [draft for answer in pairs["drafts"] for draft in answer]
    for within, totals in (("draft", by_draft_position(drafts)), ("answer", by_answer_position(drafts))):
        for position, (accepted, tried) in totals.items():
            place = about | {"within": within, "position": position}
            yield estimate("acceptance_by_position", accepted / tried, "counted", **place)
            yield estimate("accepted_tokens", accepted, "counted", **place)
            yield estimate("tried_tokens", tried, "counted", **place)


def _baseline_costs(pairs: pd.DataFrame, about: dict[str, Any]) -> Iterator[Row]:
    bootstrap, seconds = Bootstrap(pairs["unit"], "sampler"), pairs["sampler_seconds_of_baseline"]
    microseconds = 1e6 * bootstrap.ratio(pairs["unit"], seconds, pairs["tokens_of_baseline"])
    yield estimate("baseline_sampler_microseconds", microseconds, "timed", **about)
    share = bootstrap.ratio(pairs["unit"], seconds, pairs["seconds_of_baseline"], 1)
    yield estimate("baseline_sampler_share", share, "timed", **about)
    token_ms = 1e3 * bootstrap.ratio(pairs["unit"], pairs["seconds_of_baseline"], pairs["work_of_baseline"])
    yield estimate("baseline_token_ms", token_ms, "timed", pairs=len(pairs), **about)


def _guesses_in_a_batch(run: Run, pairs: pd.DataFrame, bootstrap: Bootstrap, about: dict[str, Any]) -> Iterator[Row]:
    """The most that optimistic forward could give. One miss would waste the step for the whole batch."""
    answers = measurements(run, [study for study in run.studies if study.temperatures])
    is_here = (answers["prompt_set"] == about["prompt_set"]) & (answers["temperature"] == about["temperature"])
    answers = answers[is_here & answers["text_hit_rate"].notna()].drop_duplicates("id")
    if answers.empty or about["temperature"] == 0 or pairs["sampled_on_gpu_of_baseline"].any():
        return
    tokens, units = answers["text_tokens"], answers["unit"]
    hit_rate = Bootstrap(units, "hits").ratio(units, answers["text_hit_rate"] * tokens, tokens, 1)
    share = bootstrap.ratio(pairs["unit"], pairs["sampler_seconds_of_baseline"], pairs["seconds_of_baseline"], 1)
    all_hit = hit_rate ** about["concurrency"]
    yield estimate("batch_sampler_share", share, "timed", **about)
    yield estimate("batch_hit_rate", float(hit_rate[0]), "counted", **about)
    yield estimate("all_hit_rate", float(all_hit[0]), "counted", **about)
    yield estimate("best_optimistic_speedup", GuessCosts.ideal(share).speedup(all_hit), "projected", **about)


def details(run: Run, study: Timed, about: dict[str, Any], timed: pd.DataFrame, pairs: pd.DataFrame) -> Iterator[Row]:
    """`timed` has all the study's measurements, and `pairs` those of the comparison that `about` describes."""
    candidate, baseline = about["candidate"], about["baseline"]
    arm, is_main = study.arm(candidate), (candidate, baseline) == study.comparisons[0]
    if is_main and not pairs.empty:
        yield from _baseline_costs(pairs, about)
    if arm.traits.is_optimistic and (costs := guess_costs(run, study, candidate, baseline)):
        yield estimate("hit_cost", costs.hit, "timed", **about)
        yield estimate("miss_cost", costs.miss, "timed", **about)
    for name in study.sets if arm.traits.drafts or arm.guesses > 1 or study.purpose == "batch" else ():
        on_the_set = pairs[pairs["prompt_set"] == name]
        bootstrap = Bootstrap(on_the_set["unit"], f"{study.name} {name}")
        for temperature, rows in sorted(groups(on_the_set, "temperature").items()):
            place = about | {"prompt_set": name, "temperature": temperature}
            if arm.traits.drafts and study.purpose != "batch":
                yield from _drafted(rows, place)
            if study.purpose == "batch":
                rate = rows["tokens_of_baseline"].sum() / rows["seconds_of_baseline"].sum()
                yield estimate("baseline_tokens_per_second", rate, "timed", **place)
                yield from _guesses_in_a_batch(run, rows, bootstrap, place) if is_main else ()
            if arm.guesses > 1:
                over_one = paired(timed[timed["id"].isin(rows["id"])], candidate, guessing(arm.strategy, "", 1).name)
                if not over_one.empty:
                    yield estimate("speedup_over_one_guess", compare(over_one, bootstrap), "timed", **place)
