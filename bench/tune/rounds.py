"""A round: each arm is launched in turn, and answers the same requests at every load."""

import time
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from bench.engines.launching import Flags
from bench.engines.records import Round, Server, Streamed, Traffic
from bench.engines.serving.client import Unusable
from bench.engines.serving.endpoint import Endpoint
from bench.experiments.server.pairs import compare_tokens, measurements, pair_up
from bench.experiments.server.rounds import plans_of_a_launch
from bench.experiments.server.spec import ComparisonBlock, ServerComparison
from bench.experiments.server.workload import Workload
from bench.render import words
from bench.runs.plan import WHOLE_ANSWER
from bench.stats.bootstrap import Bootstrap
from bench.stats.compare import Comparison
from bench.stats.estimates import groups
from bench.tune.spec import Tuning, name_of

Sessions = Mapping[int, int]  # how many requests or conversations one launch times, by load


def comparison_of(study: Tuning, servers: Sequence[Server]) -> ServerComparison:
    """Rounds are measured and analysed as a `server` run, in which each pair has launches of its own."""
    return ServerComparison(
        name=study.name,
        stage=study.stage,
        seconds=0,
        sets=study.sets,
        as_logged=study.sets,
        temperatures=(words.USUAL_TEMPERATURE,),
        sampling=study.sampling,
        max_new_tokens=WHOLE_ANSWER,
        concurrency=study.concurrency,
        servers=tuple(servers),
        fresh_prompts=True,
        has_control=False,  # the spread between launches is in the pairs themselves
    )


def send_warm(endpoint: Endpoint, traffic: Traffic) -> tuple[Round, list[Streamed]]:
    endpoint.warm_up(traffic.load, traffic.requests)
    round_, answers = endpoint.run_round(traffic)
    if hung := next((answer for answer in answers if answer.response.fault == "stall"), None):
        raise Unusable(endpoint.explain(hung))
    return round_, answers


class TimedRound:
    def __init__(self, study: Tuning, baseline: Server, workload: Workload, sessions: Sessions, number: int) -> None:
        self._comparison, self._workload = comparison_of(study, [baseline]), workload
        self.plans = plans_of_a_launch(study.sets[0], workload, sessions, number)
        self.traffic = [plan.traffic(self._comparison, workload) for plan in self.plans]
        self.results: dict[str, list[tuple[Round, list[Streamed]]]] = {}  # by arm, at each load

    def time(self, endpoint: Endpoint) -> list[float]:
        """Returns the seconds that each load took in all.

        The lowest load comes first. After a higher one, llama-server scatters its requests over more slots than a
        steady load would, which slows the baseline and so would overstate what --kv-unified gains.
        """
        results, clock = [], [time.monotonic()]
        for traffic in self.traffic:
            results.append(send_warm(endpoint, traffic))
            clock.append(time.monotonic())
        if endpoint.client.ask("/health") is None:
            raise Unusable("it no longer answers")
        self.results[endpoint.server.name] = results
        return [*map(float, np.diff(clock))]

    def blocks(self) -> list[ComparisonBlock]:
        return [
            plan.block(self._comparison, self._workload, {arm: results[at] for arm, results in self.results.items()})
            for at, plan in enumerate(self.plans)
        ]


def in_order(arms: Iterable[Flags], number: int) -> list[Flags]:
    """The baseline and these. Every other round reverses them, so that a drift falls on each arm alike."""
    return [(), *sorted(arms)][:: -1 if number % 2 else 1]


def gains(blocks: Sequence[ComparisonBlock], flags: Flags, over: Flags) -> dict[int, Comparison]:
    """One arm against any other, by time per token, at each load."""
    pairs = pair_up(measurements(blocks), name_of(flags), name_of(over))
    bootstrap = Bootstrap(pairs["unit"], "gains")
    by_load = groups(pairs, "concurrency").items()
    return {load: compare_tokens(rows, bootstrap, where=f"at concurrency {load}") for load, rows in by_load}


def over_all_loads(by_load: Sequence[Comparison]) -> Comparison:
    """One setting must serve every load, so each counts alike in a geometric mean."""
    samples = np.prod([gain.samples for gain in by_load], axis=0) ** (1 / len(by_load))
    return Comparison.of(samples, min(gain.pairs for gain in by_load))
