"""The method, on a fake clock with known costs and noise like a shared machine's."""

import itertools
import math
import os
import random
import re

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.optimize import brentq
from simulation import SWEEP, Machine, Scripted, add, empty_run, found, simulate, timed_block, timing

from bench.engines.local.lookup import lookup_runs
from bench.experiments.speculation import selfcheck, spec
from bench.experiments.speculation.analyse import estimates
from bench.experiments.speculation.counts import replay_draft, replay_lookup
from bench.experiments.speculation.details import by_answer_position, by_draft_position
from bench.experiments.speculation.projection import guess_costs
from bench.lab.pairing import alternate, steps_on_one_core
from bench.runs.foreign_load import LoadGuard
from bench.runs.plan import Choices
from bench.runs.records import Block
from bench.stats import bootstrap
from bench.stats.bootstrap import Estimate
from bench.stats.compare import Comparison
from bench.stats.crossover import Crossover, crossover_from_zero, difference, find_crossover

STUDY = spec.optimistic("headline", "m", "reference", ["original"], seconds=1, sets=("prose",), temperatures=SWEEP)
HIT, MISS = 0.7, 1.6


def falling(_, temperature):
    return math.exp(-temperature)


def headline(seed, pairs=8, plan=(STUDY,), **costs):
    return simulate(empty_run(plan), Machine(seed), pairs, falling, **{"hit": HIT, "miss": MISS} | costs)


def statuses(run):
    run.worked_out.clear()
    return [check.status for check in selfcheck.checks(estimates(run))]


@pytest.mark.parametrize(
    ("speedups", "words"),
    [
        ((1.003, 1.001, 0.93), r"0\.10 \(at most 0\.1\d\)"),
        ((0.995, 0.99, 0.93), r"below 0\.1\d"),
        ((1.1, 1.05, 0.999), r"0\.20 \(at least 0\.1\d\)"),
        ((1.1, 1.05, 0.93), r"0\.14 \(0\.1\d to 0\.1\d\)"),
        ((1.003, 1.001, 0.999), "unresolved"),
    ],
)
def test_a_crossover_gets_whichever_bounds_the_data_set(speedups, words):
    run = empty_run([STUDY])
    for pair, (temperature, speedup) in itertools.product(range(20), zip(SWEEP, speedups, strict=False)):
        seconds = {"reserved": 1, "control": 1 + 0.03 * (-1) ** pair, "wait": 1 / speedup + 0.04 * (-1) ** pair}
        add(
            run,
            STUDY,
            timed_block({arm: timing(spent, 9) for arm, spent in seconds.items()}, "prose", temperature, pair),
        )
    assert re.fullmatch(words, found(run, "crossover")[0].estimate.show())


@pytest.mark.parametrize(
    ("costs", "outcome", "gate"),
    [
        ({"hit": 1.2, "miss": 1.9}, "never pays", None),
        ({"hit": 0.5, "miss": 0.8}, "pays throughout", 1.5),
        ({"hit": 1.0, "miss": 1.0}, "unresolved", None),
    ],
)
def test_curves_that_never_cross_are_reported_so(costs, outcome, gate):
    run = headline(1, **costs)
    assert found(run, "crossover")[0].verdict == outcome
    assert found(run, "advice")[0].value == gate


def test_equal_arms_are_rarely_called_a_win_or_a_loss():
    verdicts = [row.found.verdict for seed in range(25) for row in found(headline(seed, hit=1.0, miss=1.0), "speedup")]
    assert verdicts.count("unresolved") >= 0.95 * len(verdicts)


def test_nothing_inside_the_noise_floor_is_a_win():
    samples = np.linspace(1.02, 1.03, 100)
    assert [Comparison.of(samples, 9, floor).reason for floor in (0.01, 0.05)] == ["clear", "within_noise"]


def test_one_pair_gives_no_interval_and_no_verdict():
    run = headline(0, pairs=1)
    assert {(row.verdict, row.reason) for row in found(run, "speedup")} == {("unresolved", "no_interval")}
    assert found(run, "crossover")[0].verdict == "unresolved"


def test_a_curve_inside_the_noise_floor_is_not_said_to_pay_throughout():
    samples = np.linspace(1.009, 1.011, 100)
    outcomes = [
        crossover_from_zero(dict.fromkeys((0.5, 1.0), Comparison.of(samples, 9, floor)), samples).outcome
        for floor in (0.005, 0.02)
    ]
    assert outcomes == ["pays throughout", "unresolved"]


def test_no_shape_is_assumed_for_drafts():
    samples = [np.full(50, speedup) for speedup in (1.3, 0.8, 1.3)]
    assert find_crossover({at: Comparison.of(point, 5) for at, point in enumerate(samples)}).outcome == "unresolved"


def test_forced_guesses_recover_the_costs_with_intervals_that_cover(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 200)
    plan = (spec.calibration(STUDY, 1),)
    runs = (simulate(empty_run(plan), Machine(seed), 12, falling, HIT, MISS) for seed in range(100))
    costs = [guess_costs(run, STUDY, "wait", "reserved") for run in runs]
    assert np.mean([(cost.hit[0], cost.miss[0]) for cost in costs], axis=0) == pytest.approx((HIT, MISS), rel=0.02)
    assert 0.9 <= np.mean([Estimate.of(cost.hit).includes(HIT) for cost in costs]) < 1


def test_timed_pairs_alone_cover_the_crossover(monkeypatch):
    """As they must for a user's sampler whose answers can't be counted, and for runs of the older formats."""
    monkeypatch.setattr(bootstrap, "RESAMPLES", 200)
    true = brentq(lambda temperature: falling("", temperature) - (MISS - 1) / (MISS - HIT), 0, 2)
    crossovers = [found(headline(seed), "crossover")[0].estimate for seed in range(50)]
    assert np.mean([crossover.includes(true) for crossover in crossovers]) >= 0.94
    assert np.median([crossover.value for crossover in crossovers]) == pytest.approx(true, abs=0.03)


def test_arms_of_different_lengths_are_compared_by_the_token():
    run = empty_run([STUDY])
    add(run, STUDY, timed_block({"wait": timing(10, 21), "reserved": timing(50, 51)}))
    assert found(run, "speedup")[0].value == 2


def test_slices_alternate_in_a_random_order():
    turns = []

    class Noting(Scripted):
        def advance(self, count):
            turns.append(self)
            return super().advance(count)

    machine = Machine(0, noise=0)
    a, b = Noting(machine, [1] * 160), Noting(machine, [2] * 160)
    assert alternate({"a": a, "b": b}, 8, random.Random(0), clock=machine.clock) == {"a": 160, "b": 320}
    assert set(zip(turns[::2], turns[1::2], strict=True)) == {(a, b), (b, a)}


def test_the_self_check_passes_a_sound_clock_and_fails_a_biased_one():
    def outcomes(**costs):
        run = simulate(empty_run(selfcheck.studies(Choices())), Machine(3), 150, falling, **costs)
        return run, statuses(run)

    run, sound = outcomes()
    assert sound == ["passed"] * 3
    assert outcomes(miss=0.9)[1][1] == "failed"
    for block in run.blocks:
        for arm in {"delay": ["delayed"], "wholes": ["cancel"]}.get(block.study, ()):
            block.arms[arm].seconds *= 1.1
    assert statuses(run) == ["failed", "passed", "failed"]


@pytest.mark.parametrize(("lean", "status"), [(0.991, "passed"), (1.009, "passed"), (1 / 1.03, "failed")])
def test_the_self_check_allows_a_run_to_lean_by_a_point_but_not_to_lose_the_delay(lean, status):
    run = simulate(empty_run(selfcheck.studies(Choices())[:1]), Machine(3, noise=0.2), 150, falling)
    for block in run.blocks:
        block.arms["delayed"].seconds *= lean
    assert statuses(run) == [status]


def test_a_sound_clock_rarely_fails_the_self_check(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 400)
    runs = (simulate(empty_run(selfcheck.studies(Choices())), Machine(seed), 12, lambda *_: 0.6) for seed in range(30))
    assert sum("failed" in statuses(run) for run in runs) <= 1


def test_load_is_repeated_then_flagged_and_lasting_load_stops_the_repeats():
    state, loads = {"now": 0.0, "foreign": 0.0}, itertools.chain([0, 0.9, 0], itertools.repeat(0.9))

    def block():
        state["now"] += 100
        state["foreign"] += 100 * next(loads)
        return Block(pair=0)

    guard = LoadGuard(10**6, lambda: state["foreign"], lambda: state["now"])
    blocks = [guard.measure(block) for _ in range(6)]
    assert [(b.repeats, b.disturbed) for b in blocks] == [(0, False), (1, False), *[(2, True)] * 3, (0, True)]


def test_replays_by_hand():
    runs = lookup_runs([1, 2, 3, 4], [1, 2, 3, 4, 9, 2])
    assert runs == [-1, 3, 2, 1, 0, -1]
    assert replay_lookup(runs, 2) == (5, 3, 3, 2)
    assert replay_draft([1] * 7, 2) == (6, 2, 4, 4)
    assert replay_draft([0.5] * 3, 1) == (2, 1.5, 1, 0.5)


def test_acceptance_by_position_by_hand():
    drafts = [(1, 3, 1), (3, 2, 2), (40, 1, 0)]
    assert by_draft_position(drafts) == {1: (2, 3), 2: (1, 2)}
    assert by_answer_position(drafts) == {0: (3, 5), 32: (0, 1)}


@pytest.mark.parametrize(("cores", "on_a_worker"), [({0, 1, 2}, {"wait"}), ({0, 1}, set())])
def test_threads_are_left_alone_unless_a_worker_steps_on_one_of_two_cores(monkeypatch, cores, on_a_worker):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: cores)
    assert steps_on_one_core(on_a_worker) is None


def test_cores_of_different_speeds_favour_no_arm(monkeypatch):
    machine, allowed, caller = Machine(0, noise=0), {3, 5}, [3]

    def set_affinity(_, cores):
        caller[0] = caller[0] if caller[0] in cores else min(cores)
        allowed.clear()
        allowed.update(cores)

    class OnACore(Scripted):
        on_a_worker = False

        def advance(self, count):
            assert allowed == {3, 5}
            is_slow = (caller[0] == 3) != self.on_a_worker
            machine.now += count * is_slow
            return super().advance(count)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed))
    monkeypatch.setattr(os, "sched_setaffinity", set_affinity)

    def seconds(placing):
        arms = {name: OnACore(machine, [1] * 32) for name in ("reserved", "wait")}
        arms["wait"].on_a_worker = True
        return alternate(arms, 8, random.Random(0), clock=machine.clock, before_turn=placing)

    assert seconds(None) == {"reserved": 64, "wait": 32}
    assert seconds(steps_on_one_core({"wait"})) == {"reserved": 48, "wait": 48}


@pytest.mark.parametrize(
    ("hottest", "miss", "lopsided"), [(0.7, 2.0, "holds"), (0.7, 1.3, "unresolved"), (1.0, 1.3, "doesn't hold here")]
)
def test_a_loss_at_a_lower_temperature_can_show_a_conclusion_but_not_rule_it_out(hottest, miss, lopsided):
    study = replace(STUDY, temperatures=tuple(sorted({0.05, 0.7, hottest})))
    run = simulate(empty_run([study]), Machine(0, 0.1), 40, falling, hit=0.88, miss=miss)
    assert [row.verdict for row in found(run, "conclusion", number=[2, 3])] == ["holds", lopsided]


def test_a_difference_needs_the_bounds_that_it_rests_on():
    def at(value, low, high):
        return Crossover(value, low, high, "bounded", value + np.linspace(0, 0.01, 200), (0, 1))

    assert difference(at(0.5, 0.4, np.inf), at(0.1, 0.05, 0.2)).low > 0
    assert difference(at(0.5, -np.inf, 0.6), at(0.1, 0.05, 0.2)).low == -np.inf
    assert difference(at(0.5, 0.4, 0.6), at(0.1, 0.05, np.inf)).low == -np.inf
    assert difference(at(0.1, 0.05, np.inf), at(0.5, 0.4, 0.6)).high == np.inf
