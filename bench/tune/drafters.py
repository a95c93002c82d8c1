"""Project what each drafter would gain on top of the levers: n-gram drafters by replay, and models by their counts."""

import json
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, mean
from typing import TYPE_CHECKING

from msgspec.structs import replace

from bench.costs import StepCosts
from bench.engines.base import Engine
from bench.engines.launching import Flags, Launching
from bench.engines.serving.endpoint import Endpoint
from bench.printable import note
from bench.prompts.files import PromptStream
from bench.runs.run import grouped
from bench.runs.store import writing_in
from bench.stats.bootstrap import Estimate
from bench.stats.verdict import WORTH_HAVING
from bench.tune import step_times
from bench.tune.answers import Answers
from bench.tune.launcher import Failed, Launcher
from bench.tune.spec import Candidate, Origin, Projected

if TYPE_CHECKING:
    from bench.engines.drafting.simulator import DrafterSimulator

ByLoadAndLength = Mapping[int, Mapping[int, Projected]]


def at_best_lengths(launching: Launching, flags: Flags, origin: Origin, table: ByLoadAndLength) -> Candidate:
    """With a draft length for each load where the engine can take that, and where it gains by it."""
    lengths = [length for length in next(iter(table.values())) if length]
    for_all = max(lengths, key=lambda length: geometric_mean(row[length].value for row in table.values()))
    chosen = dict.fromkeys(table, for_all)
    for load, row in table.items() if launching.shortens_by_load else ():
        best = max(row, key=lambda length: row[length].value)
        chosen[load] = best if row[best].value > WORTH_HAVING * row[for_all].value else for_all
    chosen = chosen if any(chosen.values()) else dict.fromkeys(table, for_all)
    projected = [table[load][length] for load, length in chosen.items()]
    return Candidate(flags=launching.with_lengths(flags, chosen), origin=origin, projected=projected)


def replay(
    engine: Engine, answers: Answers, costs: StepCosts, load: int, simulators: Sequence["DrafterSimulator"]
) -> Iterator[Projected | None]:
    """One for each simulator. None for one whose drafts are longer than any step that was timed."""
    from bench.experiments.replay.analyse import Replayed
    from bench.experiments.replay.encoding import Encoder
    from bench.experiments.replay.log import TokenLog
    from bench.experiments.replay.measure import plan_replay, replayed

    with tempfile.TemporaryDirectory() as folder, writing_in(Path(folder)):
        path = Path(folder, "answers.jsonl")
        path.write_text("".join(json.dumps(record) + "\n" for record in answers.in_order()))
        logs, prices = [TokenLog("answers", PromptStream(path), Encoder(None))], {engine.name: costs}
        log = Replayed("answers", plan_replay(simulators, prices, logs), [*replayed(logs, simulators, prices)])
    for setting in log.study.settings:
        if log.is_priced(setting) and log.sound.requests:
            drafted = log.sound.total(setting, "drafted") / log.sound.tokens
            yield Projected.of(load, Estimate.of(log.sound.speedup(setting)), drafted)
        else:
            yield None


def _n_gram_candidates(
    launching: Launching, priced: Mapping["DrafterSimulator", Sequence[Projected]]
) -> Iterator[Candidate]:
    """Where the engine takes a length for each load, settings that differ only in length make one candidate."""
    if not launching.shortens_by_load:
        for simulator, projected in priced.items():
            yield Candidate(flags=tuple(shlex.split(simulator.flags)), origin="replay", projected=[*projected])
        return
    for family in grouped(
        priced, lambda simulator: (simulator.name, *(simulator.settings | {"k": 0}).values())
    ).values():
        table = {at.load: {0: Projected(at.load, 1, 1, 1, drafted=0)} for at in priced[family[0]]}
        for simulator in family:
            for at_load in priced[simulator]:
                table[at_load.load][simulator.settings["k"]] = at_load
        yield at_best_lengths(launching, tuple(shlex.split(family[0].flags)), "replay", table)


@dataclass
class Drafters:
    """The candidates that it gives lack the levers' flags, though they were projected with them."""

    launcher: Launcher
    answers: Answers
    levers: Flags
    token_seconds: Mapping[int, float]  # by load, under the log's own traffic
    plain: step_times.StepSeconds
    costs: dict[int, StepCosts] = field(default_factory=dict)
    replayed_settings: int = 0

    def _beyond_step(self, load: int, step_seconds: float) -> float:
        """A token also waits for samplers, grammars and other requests' prompts. No draft saves any of that."""
        return max(0.0, self.token_seconds.get(load, 0.0) - step_seconds)

    def _replay(self, build: str | None) -> list[Candidate]:
        engine, by_load = self.launcher.engine, []
        is_checked = any(build in simulator.releases for simulator in engine.sweep())
        release = build if is_checked else engine.sweep()[0].releases[0]
        simulators = [simulator for simulator in engine.sweep() if release in simulator.releases]
        for load, costs in sorted(self.costs.items()):
            self.launcher.deadline.check()
            by_load.append([*replay(engine, self.answers, costs, load, simulators)])
        priced = {simulator: row for simulator, *row in zip(simulators, *by_load, strict=True) if None not in row}
        self.replayed_settings, candidates = len(priced), [*_n_gram_candidates(engine.launching, priced)]
        candidates.sort(key=lambda candidate: -geometric_mean(projected.value for projected in candidate.projected))
        for best in candidates[:1]:  # a build that was never checked may draft otherwise, so the clock must judge
            best.is_timed = not is_checked
        return candidates

    def n_grams(self, build: str | None, seconds: float) -> list[Candidate]:
        """The best first. `build` is the release that drafts as the server does."""
        note("Timing its steps by their width")
        timing, workload = self.launcher.engine.launching.timing, self.answers.workload
        try:
            with self.launcher.launched((*self.levers, *timing)) as endpoint:
                context = self.answers.usual_context()
                timed = step_times.step_costs(endpoint, self.plain, workload, context, seconds)
        except Failed:
            return [Candidate(flags=timing, origin="replay")]  # its failure speaks for every n-gram setting
        for load, costs in sorted(timed.items()):
            self.costs[load] = replace(costs, sampler_seconds=self._beyond_step(load, costs.step_seconds))
        return self._replay(build) if self.answers and len(self.costs) == len(self.token_seconds) else []

    def _length_costs(self, endpoint: Endpoint, longest: int, seconds: float) -> dict[int, step_times.ByLength]:
        workload = self.answers.workload
        if len(self.costs) == len(self.plain) and not endpoint.engine.pads_its_drafts:
            timed = step_times.timed_lengths(endpoint, workload, self.costs, self.answers.usual_context(), seconds)
            if timed:
                return timed
        verifying = {1: self.costs.get(1)}  # at a higher load, those costs are of a step in which few requests draft
        return {
            load: step_times.lengths_on_a_line(mean(self.plain[load]), mean(drafting), verifying.get(load), longest)
            for load, drafting in step_times.step_seconds(endpoint, workload, [*self.plain]).items()
        }

    def _project_model(self, flags: Flags, lengths: Sequence[int], seconds: float) -> ByLoadAndLength:
        """One launch with long drafts shows what every shorter one would give."""
        longest = self.launcher.engine.launching.with_lengths(flags, {1: max(lengths)})
        with self.launcher.launched((*self.levers, *longest)) as endpoint:
            costs = self._length_costs(endpoint, max(lengths), seconds)
            answers = step_times.long_drafts(endpoint, self.answers.workload, max(self.plain), seconds)
        table = {}
        for load, by_length in costs.items() if answers else ():
            projected = step_times.project_lengths(answers, by_length, self._beyond_step(load, by_length[0]), load)
            table[load] = {length: projected[length] for length in (0, *lengths)}
        return table

    def model(self, flags: Flags, origin: Origin, seconds: float) -> Candidate:
        """A draft model, or a model's own heads, at the best length."""
        launching = self.launcher.engine.launching
        note(f"Finding the best length for {'your drafter' if origin == 'your command' else 'the draft model'}")
        lengths: Sequence[int] = range(1, launching.longest_draft(flags) + 1)
        table: ByLoadAndLength = {}
        try:
            table = self._project_model(flags, lengths, seconds)
        except Failed as failed:
            if accepted := launching.accepted_lengths(failed.output):
                self.launcher.latest.failure, lengths = None, accepted  # it refused our length, which is no failure
                with suppress(Failed):
                    table = self._project_model(flags, lengths, seconds)
        if table:
            return at_best_lengths(launching, flags, origin, table)
        # With no counts there is nothing to choose by, and it is timed as it stands, unless it has failed.
        return Candidate(flags=launching.with_lengths(flags, {1: max(lengths)}), origin=origin)
