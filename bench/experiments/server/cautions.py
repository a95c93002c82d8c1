"""What could make a server's figures mislead, each with its cause and a remedy."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import starmap

from bench.engines import engine_named
from bench.engines.records import REMEDIES, Response, Round, Server
from bench.engines.settings import ORDERS
from bench.experiments.server.advice import BUSY_CLIENT
from bench.experiments.server.paired import Match, speedup_samples
from bench.experiments.server.race import RaceCell, cells, is_repeat
from bench.experiments.server.spec import CONTROL, PROMPTS_SENT, Race, RaceBlock, RequestKind, Turns
from bench.lab.records import LOOPS_ABOVE
from bench.render import words
from bench.render.document import Point
from bench.runs.resampler import Resampler
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate
from bench.stats.verdict import WORTH_HAVING

_CLOCKS_DIFFER = 0.1
_FEW_AT_ONCE = 0.55  # of the concurrency. One of two at a time is below it
_LOOPING_SHARE = 0.25


def turns_of(run: Run, server: Server) -> list[Round]:
    races = [
        turn
        for study in run.measured(Race)
        for block in run.blocks_of(study)
        for arm, turn in block.arms.items()
        if study.servers_by_arm[arm].name == server.name
    ]
    return races + [
        turn for b in run.blocks if isinstance(b, Turns) and not isinstance(b, RaceBlock) for turn in b.arms.values()
    ]


def _answers(run: Run, study: Race, arm: str) -> list[tuple[RequestKind, Response]]:
    met = [block for block in run.blocks_of(study) if arm in block.arms]
    return [(b.kind(index), own) for b in met for index, own in enumerate(b.arms[arm].replies) if not own.fault]


def _replies(run: Run, study: Race, arm: str) -> list[Response]:
    return [reply for _, reply in _answers(run, study, arm)]


def client_share(run: Run, study: Race) -> float:
    """Of one core, for whichever server and load kept this program busiest."""
    groups = [g for s in study.servers for g in grouped(turns_of(run, s), lambda turn: len(turn.replies)).values()]
    return max(sum(turn.client_seconds for turn in own) / sum(turn.seconds for turn in own) for own in groups)


def _faults(run: Run, server: Server) -> Iterator[Point]:
    turns = turns_of(run, server)
    replies = [reply for turn in turns for reply in turn.replies]
    for fault, count in Counter(reply.fault for reply in replies if reply.fault).items():
        dropped = "Their pairs were dropped from every arm that they are compared with."
        yield Point(
            f"{server.title} failed", f"{count} of {len(replies)} requests: {fault}. {dropped} {REMEDIES[fault]}"
        )
    for fault, count in Counter(fault for turn in turns for fault in turn.retries).items():
        yield Point(f"{server.title} was retried", f"{words.counted(count, 'time')}: {fault}. The waits aren't timed.")
    if held := sum(reply.held_back for reply in replies):
        yield Point(
            f"{server.title} held tokens back",
            f"in {held} of {len(replies)} answers. Those pairs are timed from the request, so they include reading "
            "the prompt. Turn off any buffering in a proxy before it.",
        )


def _drafting(run: Run, study: Race, server: Server) -> Iterator[Point]:
    counts = [reply.drafted for reply in _replies(run, study, server.name) if reply.drafted is not None]
    if server is study.baseline:
        if study.candidates and (any(counts) or server.drafts or server.drafter not in (None, "none")):
            remedy = "so speed-ups are over its own speculation. For the whole gain, start it with none."
            yield Point("The baseline drafts,", remedy)
        elif any(counts):
            remedy = "so its time per token and its filters' costs include that. Measure those on one that doesn't."
            yield Point("This server drafts,", remedy)
    elif not any(counts) and (counts or server.drafter == "none"):
        yield Point(f"{server.title} never drafted,", "so no difference here is speculation's. Check its flags.")
    elif not counts and not server.drafts:
        remedy = engine_named(server.engine).how_to_count_drafts
        yield Point(
            f"{server.title} gives no draft counts,", f"so nothing shows that it drafts at all. {remedy}".strip()
        )


def _unlike_baseline(run: Run, study: Race, server: Server) -> Iterator[Point]:
    baseline = study.baseline
    sizes = {baseline.model_size, server.model_size} - {None}
    if server.model != baseline.model or len(sizes) > 1:
        ours, theirs = (own.model + (f" ({own.model_size})" if len(sizes) > 1 else "") for own in (server, baseline))
        text = f"{server.title} serves {ours}, and the baseline {theirs}. If the weights differ, so does the speed."
        yield Point("The models differ.", text)
    differs, again = (
        [reply.differs for kind, reply in _answers(run, study, arm) if kind.temperature == 0]
        for arm in (server.name, CONTROL)
    )
    if any(differs):
        control = f", and in {sum(again)} of {len(again)} when the baseline ran again" if again else ""
        yield Point(
            "Greedy answers differ",
            f"from the baseline's in {sum(differs)} of {len(differs)} requests to {server.title}{control}. A wider "
            "step rounds otherwise, which can tip a near-tie. So can another model, template or a lossy drafter: "
            "compare the two with server --save-log.",
        )


def _memory(server: Server, own: list[RaceCell]) -> Iterator[Point]:
    found = [match for cell in own for match in cell.matches]
    repeats = [match for match in found if is_repeat(match)]
    if server.may_remember:
        lead = f"remembers earlier requests ({server.drafter})," if server.remembers else "doesn't name its drafter,"
        taken = "" if server.remembers else "so it is taken to remember earlier requests, as vLLM's suffix does, "
        text = f"{taken}and can draft an answer that it gave before. It gets fresh prompts while they last."
        yield Point(f"{server.title} {lead}", text)
    if not (repeats and server.may_remember):
        return

    def speedup(some: list[Match]) -> str:
        return words.times(Estimate.of(speedup_samples(Resampler(some, server.name), some)))

    fresh = [match for match in found if not is_repeat(match)]
    effect = "are flattered" if server.remembers else "are flattered if its drafter remembers, as suffix does"
    against = f" They give {speedup(repeats)}, and the others {speedup(fresh)}." if fresh else ""
    text = f"Of {server.title}'s {len(found)} pairs, {len(repeats)} may have had a prompt again, and {effect}.{against}"
    counts_its_work = engine_named(server.engine).counts_its_work
    restart = "restart it" + ("" if counts_its_work else f" and delete results/{PROMPTS_SENT}")
    yield Point("Prompts were repeated.", f"{text} Give it more prompts, or if it met them before this run, {restart}.")


def _was_cached_unduly(kind: RequestKind, reply: Response) -> bool:
    """Beyond what earlier requests would have left in service."""
    if kind.follows or kind.shares_a_prefix:
        return 0 < reply.prompt_tokens - 1 <= reply.cached_tokens
    return reply.cached_tokens > 0


def _caches(run: Run, study: Race) -> Iterator[Point]:
    hits = [s.title for s in study.servers if any(starmap(_was_cached_unduly, _answers(run, study, s.name)))]
    effect = "That flatters its time to the first token and its throughput."
    if hits:
        yield Point("A prompt cache was used", f"by {words.listed(hits)}, beyond any shared prefix. {effect}")
    if unknown := [s.title for s in study.servers if not engine_named(s.engine).can_skip_cache and s.title not in hits]:
        text = (
            f"at {words.listed(unknown)}, as no request can turn it off. A prompt that comes again may be read from it."
        )
        yield Point("A prompt cache may be on", f"{text} {effect}")


def _settings(server: Server) -> Iterator[Point]:
    if unset := [name.replace("_", "-") for name in server.cannot_set if name not in ORDERS]:
        where = engine_named(server.engine).settings_come_from
        yield Point(f"{server.title} takes no {words.listed(unset)}", f"from a request, so {where} sets them.")


def _load(run: Run, study: Race) -> Iterator[Point]:
    sides = [(c.server, c, c.ours) for c in cells(run)] + [(study.baseline, c, c.baseline) for c in cells(run)]
    for (name, load), own in grouped(sides, lambda side: (side[0].title, side[1].concurrency)).items():
        at_once, slots = sum(side[2].streams_at_once for side in own) / len(own), own[0][0].slots
        if at_once < _FEW_AT_ONCE * load or (slots or load) < load:
            cause = (
                f"It has {words.counted(slots, 'slot')}"
                if slots and slots < load
                else "It may queue requests, or spend long on prompts"
            )
            yield Point(
                f"{name} wrote only {at_once:.1f} answers at once",
                f"on average, at concurrency {load}. {cause}. Time in a queue shows "
                "in throughput and the first token, and not in the time per token.",
            )


def _client(run: Run, study: Race) -> Iterator[Point]:
    for server in study.servers:
        both = [reply for reply in _replies(run, study, server.name) if reply.server_seconds and not reply.held_back]
        ours = sum(reply.seconds / reply.timed_tokens * (reply.tokens - 1) for reply in both)
        if both and abs((ratio := ours / sum(reply.server_seconds or 0 for reply in both)) - 1) > _CLOCKS_DIFFER:
            yield Point(
                f"{server.title}'s own clock disagrees.",
                f"Here its tokens took {ratio:.2f} times as long as it says. The network, a proxy or a client that is "
                "short of a core may be the bottleneck. Measure from an idle machine near it.",
            )
    if (share := client_share(run, study)) > BUSY_CLIENT:
        yield Point(
            "The client may be the bottleneck.",
            f"This program was busy for {share:.0%} of the time, so tokens may have waited for it, which hides a "
            "gain. Lower --concurrency, or run it on a faster or idler machine.",
        )


def _loops(run: Run) -> Iterator[Point]:
    answers = [
        (cell.prompt_set, kind.temperature, timed.reply.repetition > LOOPS_ABOVE)
        for cell in cells(run)
        for match in cell.matches
        for kind, timed in zip(match.kinds, match.ours, strict=True)
    ]
    places = grouped(answers, lambda answer: answer[:2]).items()
    if looping := [place for place, own in places if sum(one[2] for one in own) >= _LOOPING_SHARE * len(own)]:
        where = "; ".join(name if rung is None else f"{name} at T = {rung:g}" for name, rung in looping)
        yield Point("Output loops", f"in a quarter or more of the answers on {where}. Any drafter wins on a loop.")


def _slower_kinds(own: Sequence[RaceCell]) -> Iterator[Point]:
    """The verdict is for the mix, and under load one request's draft delays the others."""
    for cell in (cell for cell in own if WORTH_HAVING * cell.speedup.value > 1):
        kinds = [*cell.by_kind()]
        slower = [
            (speedup, by, value)
            for by, value, _, speedup in kinds
            if speedup.among(len(kinds), len(cell.matches)).high < 1
        ]
        if slower:
            speedup, by, value = min(slower, key=lambda own: own[0].value)
            yield Point(
                "Some requests get slower.",
                f"Those with {by} '{value}' run at {words.times(speedup)} {cell.where}. If they matter most, measure "
                "a log of them alone.",
            )


def cautions(run: Run, study: Race) -> list[Point]:
    points: list[Point] = []
    for server in study.servers:
        points += [*_faults(run, server), *_drafting(run, study, server), *_settings(server)]
    for server in study.candidates:
        own = [cell for cell in cells(run) if cell.server is server]
        points += [*_unlike_baseline(run, study, server), *_memory(server, own), *_slower_kinds(own)]
    return [*points, *_caches(run, study), *_load(run, study), *_client(run, study), *_loops(run)]
