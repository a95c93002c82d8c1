"""Project what each drafter would gain on top of the levers: n-gram drafters by replay, and models by their counts."""

import json
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, mean

from msgspec.structs import replace

from bench.costs import StepCosts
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
        from bench.experiments.replay.analyse import Replayed
        from bench.experiments.replay.encoding import Encoder
        from bench.experiments.replay.log import TokenLog
        from bench.experiments.replay.measure import plan_replay, replayed

        engine = self.launcher.engine
        is_checked = any(build in simulator.releases for simulator in engine.sweep())
        release = build if is_checked else engine.sweep()[0].releases[0]
        simulators = [simulator for simulator in engine.sweep() if release in simulator.releases]
        projections: list[dict[int, Projected]] = [{} for _ in simulators]
        with tempfile.TemporaryDirectory() as folder, writing_in(Path(folder)):
            path = Path(folder, "answers.jsonl")
            path.write_text("".join(json.dumps(record) + "\n" for record in self.answers.in_order()))
            for load, costs in sorted(self.costs.items()):
                self.launcher.deadline.check()
                logs = [TokenLog("answers", PromptStream(path), Encoder(None))]
                prices = {engine.name: replace(costs, sampler_seconds=self._beyond_step(load, costs.step_seconds))}
                study = plan_replay(simulators, prices, logs)
                sound = (log := Replayed("answers", study, [*replayed(logs, simulators, prices)])).sound
                for setting, by_load in zip(study.settings, projections, strict=True):
                    if log.is_priced(setting) and sound.requests:
                        drafted = sound.total(setting, "drafted") / sound.tokens
                        by_load[load] = Projected.of(load, Estimate.of(sound.speedup(setting)), drafted)
        priced = [pair for pair in zip(simulators, projections, strict=True) if len(pair[1]) == len(self.costs)]
        self.replayed_settings, candidates = len(priced), []
        # Where the engine takes a length for each load, settings that differ only in length make one candidate.
        varying = {"k": 0} if engine.launching.shortens_by_load else {}
        for family in grouped(priced, lambda pair: (pair[0].name, *(pair[0].settings | varying).values())).values():
            flags = tuple(shlex.split(family[0][0].flags))
            if not varying:
                candidates.append(Candidate(flags=flags, origin="replay", projected=[*family[0][1].values()]))
                continue
            table = {load: {0: Projected(load, 1, 1, 1, 0)} for load in sorted(self.costs)}
            for simulator, by_load in family:
                for load, projected in by_load.items():
                    table[load][simulator.settings["k"]] = projected
            candidates.append(at_best_lengths(engine.launching, flags, "replay", table))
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
                self.costs = step_times.step_costs(endpoint, self.plain, workload, context, seconds)
        except Failed:
            return [Candidate(flags=timing, origin="replay")]  # its failure speaks for every n-gram setting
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
