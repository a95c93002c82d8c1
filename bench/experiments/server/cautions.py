"""What could make a server's figures mislead, each with its cause and a remedy."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import mean

import pandas as pd

from bench.engines import engine_named
from bench.engines.records import REMEDIES, Response, Round, Server
from bench.engines.settings import ORDERS
from bench.experiments.server.advice import BUSY_CLIENT, overall_figures
from bench.experiments.server.analyse import client_share
from bench.experiments.server.answers import changed_answers
from bench.experiments.server.spec import (
    PROMPTS_SENT,
    ComparisonBlock,
    RequestKind,
    RoundBlock,
    ServerComparison,
    rounds_of,
)
from bench.experiments.server.speedups import Figures, place_of
from bench.lab.records import LOOPS_ABOVE
from bench.render import words
from bench.render.document import Point
from bench.runs.run import grouped
from bench.stats.estimates import find
from bench.stats.verdict import WORTH_HAVING

Answered = Sequence[tuple[ComparisonBlock, RequestKind, Response]]

_CLOCKS_DIFFER = 0.1
_FEW_AT_ONCE = 0.55  # of the concurrency. One of two at a time is below it
_LOOPING_SHARE = 0.25


def _answered(blocks: Sequence[RoundBlock], server: Server) -> Answered:
    return [
        (block, block.kind(index), response)
        for block in blocks
        if isinstance(block, ComparisonBlock) and server.name in block.arms
        for index, response in enumerate(block.arms[server.name].replies)
        if not response.fault
    ]


def _faults(server: Server, rounds: Sequence[Round]) -> Iterator[Point]:
    responses = [response for round_ in rounds for response in round_.replies]
    for fault, count in Counter(response.fault for response in responses if response.fault).items():
        dropped = "Their pairs were dropped from every arm that they are compared with."
        text = f"{count} of {len(responses)} requests: {fault}. {dropped} {REMEDIES[fault]}"
        yield Point(f"{server.title} failed", text, "failed_requests")
    for fault, count in Counter(fault for round_ in rounds for fault in round_.retries).items():
        text = f"{words.counted(count, 'time')}: {fault}. The waits aren't timed. {REMEDIES[fault]}"
        yield Point(f"{server.title} was retried", text, "retried")
    if held := sum(response.held_back for response in responses):
        text = (
            f"in {held} of {len(responses)} answers. Those pairs are timed from the request, so they include reading "
            "the prompt. Turn off any buffering in a proxy before it."
        )
        yield Point(f"{server.title} held tokens back", text, "held_back")


def _drafting(study: ServerComparison, server: Server, answered: Answered) -> Iterator[Point]:
    counts = [response.drafted for _, _, response in answered if response.drafted is not None]
    if server is study.baseline:
        if study.candidates and (any(counts) or server.has_a_drafter):
            text = "so speed-ups are over its own speculation. For the whole gain, start it with none."
            yield Point("The baseline drafts,", text, "baseline_drafts")
        elif any(counts):
            text = "so its time per token and its filters' costs include that. Measure those on one that doesn't."
            yield Point("This server drafts,", text, "server_drafts")
    elif server.drafter == "none":  # it may be here to test something other than speculation
        if study.baseline.has_a_drafter:
            text = "but the baseline has a drafter. To measure speculation's gain, give the plain server first."
            yield Point(f"{server.title} never drafted,", text, "never_drafted")
    elif counts and not any(counts):
        text = "so no difference here is speculation's. If it should have, check its drafter's flags."
        yield Point(f"{server.title} never drafted,", text, "never_drafted")
    elif not counts and not server.drafts:
        remedy = engine_named(server.engine).how_to_count_drafts or "Look for drafts in its own log."
        text = f"so nothing shows that it drafts at all. {remedy}"
        yield Point(f"{server.title} gives no draft counts,", text, "no_draft_counts")


def _settings(server: Server) -> Iterator[Point]:
    if unset := [name.replace("_", "-") for name in server.cannot_set if name not in ORDERS]:
        text = f"from a request, so {engine_named(server.engine).settings_come_from} sets them. Check them there."
        yield Point(f"{server.title} takes no {words.listed(unset)}", text, "settings_not_sent")


def _was_cached_unduly(kind: RequestKind, response: Response) -> bool:
    """Beyond what earlier requests would have left in service."""
    if kind.follows or kind.shares_a_prefix:
        return 0 < response.prompt_tokens - 1 <= response.cached_tokens
    return response.cached_tokens > 0


def _cache(server: Server, answered: Answered) -> Iterator[Point]:
    effect = "That favours its first token and its throughput, so go by its time per token."
    if any(_was_cached_unduly(kind, response) for _, kind, response in answered):
        yield Point("A prompt cache was used", f"by {server.title}, beyond any shared prefix. {effect}", "cache_used")
    elif not engine_named(server.engine).can_skip_cache:
        text = f"at {server.title}, as no request can turn it off. A prompt that comes again may be read from it."
        yield Point("A prompt cache may be on", f"{text} {effect}", "cache_unknown")


def _load(server: Server, answered: Answered) -> Iterator[Point]:
    for load, at_load in grouped(answered, lambda answer: answer[0].concurrency).items():
        at_once = mean(block.arms[server.name].writing for block, _, _ in at_load)
        has_few_slots = (server.slots or load) < load
        if has_few_slots or at_once < _FEW_AT_ONCE * load:
            slots = f"It has {words.counted(server.slots or 0, 'slot')}: give it more, or lower --concurrency"
            cause = slots if has_few_slots else "It may queue requests, or spend long on prompts: check its limits"
            text = (
                f"on average, at concurrency {load}. {cause}. Time in a queue shows in throughput and the first "
                "token, and not in the time per token."
            )
            yield Point(f"{server.title} wrote only {at_once:.1f} answers at once", text, "load_not_reached")


def _clock(server: Server, answered: Answered) -> Iterator[Point]:
    clocked = [response for _, _, response in answered if response.server_seconds and not response.held_back]
    here = sum(response.seconds / response.timed_tokens * (response.tokens - 1) for response in clocked)
    if (
        clocked
        and abs((ratio := here / sum(response.server_seconds or 0 for response in clocked)) - 1) > _CLOCKS_DIFFER
    ):
        text = (
            f"Here its tokens took {ratio:.2f} times as long as it says. The network, a proxy or a client that is "
            "short of a core may be the bottleneck. Measure from an idle machine near it."
        )
        yield Point(f"{server.title}'s own clock disagrees.", text, "clocks_disagree")


def _loops(answered: Answered) -> Iterator[Point]:
    looping = [
        name if temperature is None else f"{name} at T = {temperature:g}"
        for (name, temperature), answers in grouped(answered, lambda a: (a[0].set, a[1].temperature)).items()
        if mean(response.repetition > LOOPS_ABOVE for _, _, response in answers) >= _LOOPING_SHARE
    ]
    if looping:
        text = "Any drafter wins on a loop. A repetition penalty or a higher temperature may stop them."
        yield Point("Output loops", f"in a quarter or more of the answers on {'; '.join(looping)}. {text}", "loops")


def _other_model(baseline: Server, server: Server) -> Iterator[Point]:
    sizes = {baseline.model_size, server.model_size} - {None}
    if server.model != baseline.model or len(sizes) > 1:
        ours, theirs = (s.model + (f" ({s.model_size})" if len(sizes) > 1 else "") for s in (server, baseline))
        text = f"{server.title} serves {ours}, and the baseline {theirs}. To compare flags, give both the same weights."
        yield Point("The models differ.", text, "models_differ")


def _greedy_answers(study: ServerComparison, estimates: pd.DataFrame) -> Iterator[Point]:
    titles = [server.title for server in study.candidates]
    rows = find(estimates, "greedy_unchanged", candidate=titles)
    if any(row.value < 1 for row in rows):
        changed = [
            f"{changed_answers(row)} of {row.answers}" + (f" with {row.candidate}" if len(titles) > 1 else "")
            for row in rows
        ]
        text = f"Of the answers at temperature 0, {words.listed(changed)} differ from the baseline's."
        for again in find(estimates, "baseline_greedy_unchanged")[:1]:
            text += f" When the baseline itself was asked again, {changed_answers(again)} of {again.answers} changed."
        text += (
            " A few changes are normal, since another batch or kernel alters floating-point rounding. If most "
            "differ, check the model and the chat template. To read the answers, use --save-log."
        )
        yield Point("Some greedy answers changed.", text, "greedy_answers_differ")


def _memory(server: Server, overall: Figures) -> Iterator[Point]:
    if server.may_remember:
        lead = f"remembers earlier requests ({server.drafter})," if server.remembers else "doesn't name its drafter,"
        taken = "" if server.remembers else "so it is taken to remember earlier requests, as vLLM's suffix does, "
        text = f"{taken}and can draft an answer that it gave before. It gets fresh prompts while they last."
        yield Point(f"{server.title} {lead}", text, "drafter_remembers")
    if repeated := overall.get("repeated_speedup"):
        fresh = overall.get("fresh_speedup")
        others = f", and the other {fresh.pairs} give {words.times(fresh.estimate)}" if fresh else ""
        forget = "" if engine_named(server.engine).counts_its_work else f" and delete results/{PROMPTS_SENT}"
        text = (
            f"{server.title} may have met the prompts of {words.counted(repeated.pairs, 'pair')} before, which favours "
            f"a drafter that remembers. Those give {words.times(repeated.estimate)}{others}. Give it more prompts, or "
            f"if it met them before this run, restart it{forget}."
        )
        yield Point("Prompts were repeated.", text, "repeated_prompts")


def _slower_kinds(estimates: pd.DataFrame, server: Server) -> Iterator[Point]:
    """The verdict is for the mix, and under load one request's draft delays the others."""
    by_place = grouped(find(estimates, "kind_speedup", candidate=server.title), place_of)
    for mix in find(estimates, "speedup", candidate=server.title):
        kinds = by_place.get(place_of(mix), [])
        slower = [row for row in kinds if row.estimate.among(len(kinds), mix.pairs).high < 1]
        if slower and WORTH_HAVING * mix.value > 1:
            row = min(slower, key=lambda row: row.value)
            text = (
                f"With {server.title}, those with {row.by} '{row.kind}' run at {words.times(row.estimate)} "
                f"{place_of(row)}. If they matter most, measure a log of them alone."
            )
            yield Point("Some requests get slower.", text, "slower_kind")


def cautions(study: ServerComparison, blocks: Sequence[RoundBlock], estimates: pd.DataFrame) -> list[Point]:
    points: list[Point] = []
    for server in study.servers:
        answered = _answered(blocks, server)
        points += [*_faults(server, rounds_of(study, blocks, server)), *_drafting(study, server, answered)]
        points += [*_settings(server), *_cache(server, answered), *_load(server, answered), *_clock(server, answered)]
    for server in study.candidates:
        points += [*_other_model(study.baseline, server), *_memory(server, overall_figures(estimates, server))]
        points += _slower_kinds(estimates, server)
    points += _greedy_answers(study, estimates)
    if (share := client_share(study, blocks)) > BUSY_CLIENT:
        text = (
            f"This program was busy for {share:.0%} of the time, so tokens may have waited for it, which hides a "
            "gain. Lower --concurrency, or run it on a faster or idler machine."
        )
        points.append(Point("The client may be the bottleneck.", text, "busy_client"))
    return [*points, *_loops([a for server in study.candidates or study.servers for a in _answered(blocks, server)])]
