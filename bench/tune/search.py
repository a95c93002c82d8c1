"""Choose what is worth timing, on one half of the log."""

import json
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, mean

from bench.costs import StepCosts
from bench.engines.launching import Flags, Launching
from bench.engines.serving.endpoint import Endpoint
from bench.errors import InputError
from bench.experiments.server.workload import Workload
from bench.printable import note
from bench.prompts.files import PromptStream
from bench.render.words import counted
from bench.runs.run import grouped
from bench.runs.store import writing_in
from bench.stats.advice import Advice, decide
from bench.stats.bootstrap import Estimate
from bench.stats.compare import Comparison
from bench.stats.verdict import WORTH_HAVING
from bench.tune import costs as timing
from bench.tune.answers import Answers
from bench.tune.rig import Failed, Rig
from bench.tune.spec import AS_CONFIGURED, Candidate, Origin, Projected, Search, Tuning

_ANSWERING, _TIMING_STEPS, _TIMING_A_MODEL = 0.12, 0.04, 0.06  # shares of the time
_MOST_KEPT, _MOST_REPLAYED_TIMED = 8, 2
_NEAR = 1.05  # a runner-up that is projected within this of the best may be the best
_NO_GAIN = Estimate(1.0, 1.0, 1.0)

ByLength = Mapping[int, Mapping[int, Estimate]]  # by load, then by the draft's length


def score(speedups: Sequence[float]) -> float:
    """One setting must serve all the loads."""
    return geometric_mean(speedups)


def _projected(candidate: Candidate) -> float:
    return score([own.value for own in candidate.projected])


def _at_best_lengths(launching: Launching, flags: Flags, origin: Origin, speedups: ByLength) -> Candidate:
    """With a length for each load where the engine can take that, and where it gains by it."""
    lengths = [length for length in next(iter(speedups.values())) if length]
    one = max(lengths, key=lambda length: score([own[length].value for own in speedups.values()]))
    chosen = dict.fromkeys(speedups, one)
    for load, own in speedups.items() if launching.shortens_by_load else ():
        best = max(own, key=lambda length: own[length].value)
        chosen[load] = best if own[best].value > WORTH_HAVING * own[one].value else one
    chosen = chosen if any(chosen.values()) else dict.fromkeys(speedups, one)
    projected = [Projected.of(load, speedups[load][length]) for load, length in chosen.items()]
    return Candidate(flags=launching.with_lengths(flags, chosen), origin=origin, projected=projected)


def _replayed(rig: Rig, answers: Answers, costs: Mapping[int, StepCosts]) -> tuple[list[Candidate], int]:
    """The best first, and how many settings were replayed."""
    from bench.experiments.replay.analyse import Replayed
    from bench.experiments.replay.encoding import Encoder
    from bench.experiments.replay.log import TokenLog
    from bench.experiments.replay.measure import plan_replay, replayed

    build, every = next(iter(costs.values())).build, rig.engine.sweep()
    # A build that was never checked gets the newest rules, so there a projection rules nothing out.
    is_checked = any(build in rule.releases for rule in every)
    release = build if is_checked else every[0].releases[0]
    rules = [rule for rule in every if release in rule.releases]
    speedups: list[dict[int, Estimate]] = [{} for _ in rules]
    with tempfile.TemporaryDirectory() as folder, writing_in(Path(folder)):
        (path := Path(folder, "answers.jsonl")).write_text(
            "".join(json.dumps(own) + "\n" for own in answers.in_order())
        )
        for load, own in sorted(costs.items()):
            logs, prices = [TokenLog("answers", PromptStream(path), Encoder(None))], {rig.engine.name: own}
            rig.deadline.check()
            log = Replayed("answers", study := plan_replay(rules, prices, logs), [*replayed(logs, rules, prices)])
            for setting, found in zip(study.settings, speedups, strict=True):
                if log.is_priced(setting) and log.sound.requests:
                    found[load] = Estimate.of(log.sound.speedup(setting))
    priced = [(rule, own) for rule, own in zip(rules, speedups, strict=True) if len(own) == len(costs)]
    candidates = []
    if rig.engine.launching.shortens_by_load:
        for family in grouped(priced, lambda own: (own[0].name, *(own[0].settings | {"k": 0}).values())).values():
            table = {
                load: {0: _NO_GAIN} | {rule.settings["k"]: own[load] for rule, own in family} for load in sorted(costs)
            }
            flags = tuple(shlex.split(family[0][0].flags))
            candidates.append(_at_best_lengths(rig.engine.launching, flags, "replay", table))
    else:
        for rule, by_load in priced:
            projected = [Projected.of(*own) for own in by_load.items()]
            candidates.append(Candidate(flags=tuple(shlex.split(rule.flags)), origin="replay", projected=projected))
    candidates.sort(key=_projected, reverse=True)
    for best in candidates[:1]:
        best.is_timed = not is_checked
    return candidates, len(priced)


@dataclass
class _Models:
    """Draft models and heads. One launch with long drafts shows what every shorter one would give."""

    rig: Rig
    workload: Workload
    plain: timing.Pace
    costs: Mapping[int, StepCosts]
    context: int
    seconds: float

    def _costs(self, endpoint: Endpoint, longest: int) -> dict[int, timing.InSteps]:
        takes_single_steps = len(self.costs) == len(self.plain) and not endpoint.engine.pads_its_drafts
        if takes_single_steps and (
            timed := timing.timed_lengths(endpoint, self.workload, self.costs, self.context, self.seconds)
        ):
            return timed
        return {
            load: timing.lengths_on_a_line(
                mean(self.plain[load]), mean(own), self.costs.get(1) if load == 1 else None, longest
            )
            for load, own in timing.pace_of(endpoint, self.workload, [*self.plain]).items()
        }

    def _speedups(self, flags: Flags, lengths: Sequence[int]) -> ByLength:
        with self.rig.launched(self.rig.engine.launching.with_lengths(flags, {1: max(lengths)})) as endpoint:
            costs = self._costs(endpoint, max(lengths))
            answers = timing.long_drafts(endpoint, self.workload, max(self.plain), self.seconds)
        by_load = {load: timing.by_length(answers, in_steps) for load, in_steps in costs.items() if answers}
        return {load: {length: speedups[length] for length in (0, *lengths)} for load, speedups in by_load.items()}

    def at_best_lengths(self, flags: Flags, origin: Origin) -> Candidate:
        launching = self.rig.engine.launching
        note(f"Finding the best length for {'your drafter' if origin == 'your command' else 'the draft model'}")
        lengths: Sequence[int] = range(1, launching.longest_draft(flags) + 1)
        speedups: ByLength = {}
        try:
            speedups = self._speedups(flags, lengths)
        except Failed as failed:
            if accepted := launching.accepted_lengths(failed.output):
                self.rig.latest.failure, lengths = None, accepted  # that was our length, and no failure of its own
                with suppress(Failed):
                    speedups = self._speedups(flags, lengths)
        if speedups:
            return _at_best_lengths(launching, flags, origin, speedups)
        # With no counts there is nothing to choose by, and it is timed as it stands, unless it has failed.
        return Candidate(flags=launching.with_lengths(flags, {1: max(lengths)}), origin=origin)


def untimed_advice(candidate: Candidate, answers: int, harms: Sequence[str] = (), doubts: Sequence[str] = ()) -> Advice:
    """A projection can rule a setting out, but never in."""
    gains = [
        Comparison(own.estimate, answers, where=f"at concurrency {own.load}, projected") for own in candidate.projected
    ]
    return decide(gains, harms=harms, doubts=doubts, biases=["It was not timed."])


def _mark_for_timing(candidates: Sequence[Candidate], most_replayed: int, answers: int) -> None:
    """Whatever the user named, the best that was replayed unless that rules it out, and others that could pay."""
    replayed = [own for own in candidates if own.origin == "replay"]
    for own in replayed[:most_replayed]:
        could_pay = _projected(own) > 1 and any(one.estimate.high >= WORTH_HAVING for one in own.projected)
        own.is_timed |= could_pay and _projected(own) * _NEAR >= _projected(replayed[0])
    for own in replayed[:1]:
        own.is_timed |= untimed_advice(own, answers).verdict != "off"
    for own in candidates:
        own.is_timed |= own.origin != "replay"


@contextmanager
def _baseline(rig: Rig) -> Iterator[Endpoint]:
    """If it still drafts without its speculation flags, that is switched off where the engine allows."""
    note("Starting your command without its speculation flags")
    with rig.launched(()) as endpoint:
        if not (endpoint.server.drafts and rig.engine.launching.switching_off):
            yield endpoint
            return
    note("It still drafts. Starting it again, with that switched off")
    first, rig.baseline, rig.switching_off = rig.latest, None, rig.engine.launching.switching_off
    with ExitStack() as stack:
        with suppress(Failed):
            endpoint = stack.enter_context(rig.launched(()))
        if endpoint.server.drafts:
            stack.close()
            rig.baseline, rig.switching_off, rig.latest.failure = None, (), None
            endpoint = stack.enter_context(rig.launched(()))
        else:
            first.flags, first.server = AS_CONFIGURED, None
        yield endpoint


def search(rig: Rig, study: Tuning, own_flags: Flags, workload: Workload, seconds: float) -> Search:
    """`own_flags` are the speculation flags that the user's command had."""
    with _baseline(rig) as endpoint:
        baseline = endpoint.server
        note(f"It is {endpoint.engine.build(baseline)}, with {baseline.model}. Getting answers to choose on")
        (answers := Answers(endpoint, workload)).gather(study.concurrency, _ANSWERING * seconds)
        launching = rig.engine.launching
        has_a_model = study.draft_model or launching.drafts_by_a_model(own_flags)
        plain: timing.Pace = dict.fromkeys(study.concurrency, ())
        if rig.engine.pads_its_drafts:
            plain = timing.pace_of(endpoint, workload, study.concurrency, _TIMING_STEPS * seconds)
        elif has_a_model:
            plain = timing.pace_of(endpoint, workload, study.concurrency)
    costs: dict[int, StepCosts] = {}
    failed: list[Candidate] = []
    if launching.timing and not baseline.drafts:  # a projection is over no speculation
        note("Timing its steps by their width")
        try:
            with rig.launched(launching.timing) as endpoint:
                context = answers.usual_context()
                costs = timing.step_costs(endpoint, baseline, plain, workload, context, _TIMING_STEPS * seconds)
        except Failed:
            failed.append(Candidate(flags=launching.timing, origin="replay"))  # it speaks for every n-gram setting
    count = len([*answers.in_order()])
    candidates, settings = _replayed(rig, answers, costs) if count and len(costs) == len(study.concurrency) else ([], 0)
    note(f"Replayed {counted(count, 'answer')} under {counted(settings, 'setting')}")

    models = _Models(rig, workload, plain, costs, answers.usual_context(), _TIMING_A_MODEL * seconds)
    if study.draft_model:
        if not (flags := launching.draft_model(study.draft_model)):
            raise InputError(f"the flags for a draft model on {rig.engine.label} aren't known: give them with --try")
        is_tunable = launching.drafts_by_a_model(flags) and not baseline.drafts
        candidates.append(
            models.at_best_lengths(flags, "draft model") if is_tunable else Candidate(flags=flags, origin="draft model")
        )
    if launching.drafts_by_a_model(own_flags) and not baseline.drafts:
        candidates.append(models.at_best_lengths(own_flags, "your command"))
    if own_flags or rig.switching_off:
        candidates.append(Candidate(flags=own_flags or AS_CONFIGURED, origin="your command"))
    candidates += [Candidate(flags=flags, origin="--try") for flags in study.tries]
    _mark_for_timing(candidates, 1 if rig.starts_slowly else _MOST_REPLAYED_TIMED, count)
    same = grouped([*candidates, *failed], lambda own: own.flags).values()
    for copies in same:
        copies[0].is_timed, copies[0].origin = any(own.is_timed for own in copies), copies[-1].origin
    kept = [own[0] for rank, own in enumerate(same) if rank < _MOST_KEPT or own[0].is_timed]
    return Search(
        answers=count,
        settings=settings,
        candidates=kept,
        visit_seconds=answers.visit_seconds,
        switching_off=rig.switching_off,
    )
