"""Counts × costs, corrected by timed pairs: the real plans and placement, on a fake clock whose truth is knestimate."""

import math
import random
from dataclasses import dataclass

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.optimize import brentq
from simulation import Machine, Scripted, add, empty_run, found, timed_block, timing

import decoder
from bench.experiments.speculation import plans
from bench.experiments.speculation.placement import places_to_count, places_to_time
from bench.experiments.speculation.projection import drafts_key
from bench.experiments.speculation.spec import StepsBlock, StepTime
from bench.lab.pairing import alternate
from bench.lab.records import AnswerBlock, DraftSteps, Text
from bench.report.pages import as_data
from bench.runs.plan import Choices
from bench.runs.run import Run
from bench.stats import bootstrap
from decoder import _harness

TRIALS = 24
HIT_RATES = {
    "prose": lambda t: math.exp(-0.45 * t - 0.5 * t * t),
    "filler-chat": lambda t: 1 - 0.5 * t**1.5 / (1 + 0.2 * t),
    "filler": lambda t: 1 / (1 + math.exp(9 * (t - 1.05))),  # as on a larger model: certain, and then suddenly not
}


@dataclass
class World:
    """The real costs are those that the calibration shows, but for its errors."""

    wrong: float = 0.0  # of what a miss or an extra token costs
    growth: float = 0.0  # of the error, for each degree
    hit: float = 0.9
    miss: float = 1.9

    def token(self, hit_rate, temperature):
        return (self.hit * hit_rate + self.miss * (1 + self.wrong) * (1 - hit_rate)) * (1 + self.growth * temperature)

    def drafting(self, steps, temperature):
        return (steps[0] + steps[4] * (1 + 0.3 * (1 + self.wrong)) * (1 + self.wrong / 2)) * (
            1 + self.growth * temperature
        )


WORLDS = {"sound": World(), "a fifth wrong": World(wrong=0.2), "growing": World(growth=0.1)}


class Bench:
    """Besides the clock's own drift and stalls, what the candidate costs drifts by 1.5% over minutes."""

    def __init__(self, studies, seed):
        self.run, self.machine, self.random = empty_run(studies), Machine(seed, 0.7), random.Random(seed)
        self.drift = self.random.gauss(0, 0.015)
        self.leanings = {name: [self.random.uniform(-0.6, 0.6) for _ in range(48)] for name in self.run.sets}

    def time(self, study, name, temperature, pair, costs, hits=0):
        self.drift = 0.6 * self.drift + self.random.gauss(0, 0.012)
        tokens = study.max_new_tokens
        each = {arm.name: costs.get(arm.name, 1) * (1 + self.drift * (arm.name in costs)) for arm in study.arms}
        scripts = {arm: Scripted(self.machine, [cost] * tokens) for arm, cost in each.items()}
        seconds = alternate(scripts, 8, self.random, clock=self.machine.clock)
        arms = {arm: timing(spent, tokens, hits, sampler_seconds=0.0) for arm, spent in seconds.items()}
        return timed_block(arms, name, temperature, pair)

    def hit_rate(self, name, temperature, pair):
        truth = HIT_RATES[name](temperature)
        return truth + (self.leanings[name][pair % 48] + self.random.uniform(-0.4, 0.4)) * min(truth, 1 - truth)

    def count(self, study, name, temperature, pair, **fields):
        text = Text(tokens=64, repetition=0, copied=0, **fields)
        add(self.run, study, AnswerBlock(set=name, temperature=temperature, pair=pair, category=None, text=text))


def guessing_run(seed, world, rounds=9, on_gpu=False):
    studies = plans.crossover(Choices(models=("m",)), "optimistic")
    first, calibration, near, timed = studies = [s.on_gpu(lambda sampler: False) if on_gpu else s for s in studies]
    bench = Bench(studies, seed)

    def count(study, pairs):
        for pair in pairs:
            for name, temperature in places_to_count(bench.run, study, pair):
                bench.count(study, name, temperature, pair, hit_rate=bench.hit_rate(name, temperature, pair))

    count(first, range(4))
    for pair in range(2):
        forced = {"wait, all right": world.hit, "wait, all wrong": world.miss}
        add(bench.run, calibration, bench.time(calibration, "prose", 0.7, pair, forced))
    for pair in range(rounds):
        count(near, range(4800 + 3 * pair, 4803 + 3 * pair))
        for name, temperature in list(places_to_time(bench.run, timed, 1000 + pair)):
            rate = bench.hit_rate(name, temperature, 1000 + pair)
            hits = sum(bench.random.random() < rate for _ in range(64))
            block = bench.time(
                timed, name, temperature, 1000 + pair, {"wait": world.token(hits / 64, temperature)}, hits
            )
            add(bench.run, timed, block)
    return bench.run


def crossovers_found(world, seeds):
    for seed in seeds:
        for row in found(guessing_run(seed, world), "crossover"):
            true = brentq(lambda t, name=row.prompt_set: world.token(HIT_RATES[name](t), t) - 1, 0, 1.5)
            yield row.estimate, true


@pytest.mark.parametrize("miss", [1.15, 0.99], ids=["a sampler as slow as the step", "a slower one"])
def test_beside_a_gpu_a_miss_is_cheap_and_the_crossover_is_high_or_absent(miss):
    world = World(hit=0.6, miss=miss)
    crossovers = found(guessing_run(0, world, rounds=20, on_gpu=True), "crossover", baseline="plain")
    assert len(crossovers) == 3
    for row in crossovers:
        rate = HIT_RATES[row.prompt_set]
        assert row.low > 0.7
        if world.token(rate(1.5), 1.5) > 1:
            assert row.estimate.includes(brentq(lambda t, rate=rate: world.token(rate(t), t) - 1, 0, 1.5))
        else:
            assert row.high == math.inf


def test_each_number_of_guesses_gets_its_own_crossover():
    """A further guess takes half of what is left to miss, and adds 1% to a token."""
    choices = Choices(models=("m",), sets=("prose",), guesses=(1, 2, 4))
    first, calibration, near, timed = studies = plans.crossover(choices, "optimistic")
    bench, names = Bench(studies, 0), {arm.guesses: arm.name for arm in timed.arms if arm.strategy == "wait"}
    bench.machine.noise = 0.1

    def hit_rate(one_guess, guesses):
        return 1 - (1 - one_guess) / guesses

    def token(rate, guesses):
        return World().token(rate, 0) + 0.01 * (guesses - 1)

    def count(study, pairs):
        for pair in pairs:
            for name, temperature in places_to_count(bench.run, study, pair):
                rate = bench.hit_rate(name, temperature, pair)
                more = [hit_rate(rate, guesses) for guesses in (2, 3, 4)]
                bench.count(study, name, temperature, pair, hit_rate=rate, hit_rate_by_guesses=more)

    count(first, range(4))
    forced = {f"{names[n]}, all {how}": token(how == "right", n) for n in names for how in ("right", "wrong")}
    for pair in range(3):
        add(bench.run, calibration, bench.time(calibration, "prose", 0.7, pair, forced))
    for pair in range(12):
        count(near, range(4800 + 2 * pair, 4802 + 2 * pair))
        for name, temperature in list(places_to_time(bench.run, timed, 1000 + pair)):
            rate = bench.hit_rate(name, temperature, 1000 + pair)
            hits = {guesses: round(64 * hit_rate(rate, guesses)) for guesses in names}
            block = bench.time(timed, name, temperature, 1000 + pair, {names[n]: token(hits[n] / 64, n) for n in names})
            for guesses, arm in names.items():
                block.arms[arm].hits = hits[guesses]
            add(bench.run, timed, block)
    crossovers = {row.guesses: row.estimate for row in found(bench.run, "crossover")}
    for guesses in names:
        true = brentq(lambda t, n=guesses: token(hit_rate(HIT_RATES["prose"](t), n), n) - 1, 0, 1.5)
        assert crossovers[guesses].includes(true)
    assert crossovers[4].low > crossovers[1].high
    one, _, four = found(bench.run, "hit_rate_by_guesses", temperature=0.7)
    assert four.value == pytest.approx(hit_rate(one.value, 4))
    data = as_data(bench.run)
    assert [entry["guesses"] for entry in data["crossovers"]] == [1, 2, 4]
    assert "optimistic forward with 4 guesses" in data["replies"][0]["action"]


def drafting_steps(share, tokens=64):
    """`share` of the tokens come five to a step."""
    return [tokens * (1 - share), 0, 0, 0, tokens * share / 5]


def drafting_run(seed, world, pairs=5, on_the_clock=lambda name: 1):
    choices = Choices(models=("m",), temperatures=(0.2, 1.0), max_new_tokens=64)
    steps, counted, timed = studies = plans.crossover(choices, "lookup")
    bench, key = Bench(studies, seed), drafts_key(timed, "lookup")
    add(bench.run, steps, StepsBlock(pair=0, arms={"1": StepTime(1), "5": StepTime(1.3), "17": StepTime(3)}))

    def drafts(name, pair):
        share = {"chat": 0.25, "edit": 0.55}[name] * (1 + bench.leanings[name][pair % 48])
        return {key: DraftSteps(64, drafting_steps(share))}

    for pair in range(48):
        for name, temperature in places_to_count(bench.run, counted, pair):
            bench.count(counted, name, temperature, pair, drafts=drafts(name, pair))
    for pair in range(1000, 1000 + pairs):
        for name, temperature in places_to_time(bench.run, timed, pair):
            cost = on_the_clock(name) * world.drafting(drafts(name, pair)[key].by_draft, temperature) / 64
            block = bench.time(timed, name, temperature, pair, {"lookup": cost})
            block.text.drafts = drafts(name, pair)
            add(bench.run, timed, block)
    return bench.run


def speedups_found(world, trials):
    for seed in range(trials):
        for row in found(drafting_run(seed, world), "speedup"):
            steps = drafting_steps({"chat": 0.25, "edit": 0.55}[row.prompt_set])
            yield row.estimate, 64 / world.drafting(steps, row.temperature)


@pytest.fixture(autouse=True)
def _fewer_resamples(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 400)


def test_a_crossovers_interval_covers_the_truth_and_is_narrow():
    seeds = {world: range(first, TRIALS, len(WORLDS)) for first, world in enumerate(WORLDS)}
    trials = [trial for world in WORLDS for trial in crossovers_found(WORLDS[world], seeds[world])]
    assert np.mean([estimate.includes(true) for estimate, true in trials]) >= 0.94
    assert all(estimate.is_bounded for estimate, _ in trials)
    assert np.median([estimate.high - estimate.low for estimate, _ in trials]) < 0.2
    assert abs(np.mean([estimate.value - true for estimate, true in trials])) < 0.015


@pytest.mark.parametrize("world", WORLDS)
def test_a_drafts_interval_covers_the_truth_and_is_narrow(world):
    trials = list(speedups_found(WORLDS[world], 2 * TRIALS))
    assert np.mean([estimate.includes(true) for estimate, true in trials]) >= 0.94
    assert np.median([estimate.high / estimate.low for estimate, _ in trials]) < 1.17
    assert abs(np.mean([estimate.value / true for estimate, true in trials]) - 1) < 0.01


def test_where_one_set_defies_the_projection_the_clock_is_trusted_and_the_report_says_so():
    run = drafting_run(0, World(), pairs=8, on_the_clock=lambda name: 1.5 if name == "edit" else 1)
    edit, chat = (row.estimate for row in found(run, "speedup", temperature=0.2))
    assert edit.includes(64 / World().drafting(drafting_steps(0.55), 0) / 1.5)
    assert chat.includes(64 / World().drafting(drafting_steps(0.25), 0))
    assert "groups_disagree" in as_data(run)["warning_codes"]
    assert as_data(drafting_run(0, World()))["warning_codes"] == []


def test_where_the_timed_prompts_are_not_like_the_counted_ones_the_figure_is_the_clocks():
    run = drafting_run(0, World(), pairs=12)
    for block in run.blocks:
        if isinstance(block, AnswerBlock) and not hasattr(block, "arms"):
            block.text.drafts = {key: DraftSteps(64, drafting_steps(1)) for key in block.text.drafts}
    shown, timed = (found(run, quantity, prompt_set="chat")[0] for quantity in ("speedup", "timed_speedup"))
    assert (shown.estimate, shown.basis) == (timed.estimate, "timed")
    assert "contradicted" in as_data(run)["warning_codes"]


def test_a_resumed_run_places_each_round_as_it_was_placed():
    run = guessing_run(0, World(), rounds=4)
    near, timed = run.studies[2:]
    for study, places in ((near, places_to_count), (timed, places_to_time)):
        for pair in {block.pair for block in run.blocks_of(study)}:
            stored = [(block.set, block.temperature) for block in run.blocks_of(study) if block.pair == pair]
            assert list(places(run, study, pair)) == stored


@pytest.mark.parametrize(("cost", "outcome"), [(1.3, "never pays"), (0.3, "pays throughout")])
def test_a_curve_that_never_crosses_says_so(cost, outcome):
    run = guessing_run(0, World())
    for block in run.blocks_of(run.studies[3]):
        block.arms["wait"] = replace(block.arms["wait"], seconds=cost * block.arms["wait"].seconds)
    assert {row.verdict for row in found(Run(run.header, run.blocks), "crossover")} == {outcome}


def test_a_drafter_is_replayed_along_an_answer_at_the_costs_given():
    prompt, answer = list(range(1, 30)), [*range(1, 13), 99]

    def lengths(strategy, extra):
        return _harness.drafts_along(strategy, prompt, answer, 64, (99,), [1 + extra * n for n in range(17)])

    assert lengths(decoder.PromptLookup(4), 0.1) == [4, 4, 4]
    assert set(lengths(decoder.PromptLookup(), 1)) == {0}
    assert len(lengths(decoder.PromptLookup(), 0.01)) < 4


def test_where_many_answers_loop_the_estimate_rests_on_the_others():
    run = drafting_run(0, World())
    for block in run.blocks_of(run.studies[1]):
        if block.pair % 3 == 0:
            block.text.repetition = 0.9
            block.text.drafts = {key: DraftSteps(64, drafting_steps(1)) for key in block.text.drafts}
    speedup = found(run, "speedup", prompt_set="chat")[0]
    assert (speedup.answers, speedup.warning) == (32, None)
    assert speedup.value == pytest.approx(64 / World().drafting(drafting_steps(0.25), 0), rel=0.07)
    assert "loops" in as_data(run)["warning_codes"]
