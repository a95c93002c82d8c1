"""Made-up runs with known answers, timed by the real pairing loop on a fake clock."""

import math
import random
from collections import defaultdict
from itertools import product

from msgspec.structs import replace

from bench.experiments.speculation.spec import Timed, TimedBlock
from bench.lab.pairing import alternate
from bench.lab.records import AnswerBlock, Text, Timing
from bench.runs import records
from bench.runs.run import Run
from bench.stats.estimates import find
from bench.studies import estimates

SWEEP = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5)


class Machine:
    """A clock whose speed drifts, jitters from slice to slice, and now and then stalls."""

    def __init__(self, seed, noise=1.0):
        self.random, self.now, self.drift, self.noise = random.Random(seed), 0.0, 0.0, noise

    def clock(self):
        return self.now

    def spend(self, seconds):
        self.drift = 0.97 * self.drift + self.random.gauss(0, 0.03)
        stall = self.random.expovariate(1 / 0.3) if self.random.random() < 0.03 else 0
        self.now += seconds * math.exp(self.noise * (self.drift + self.random.gauss(0, 0.05) + stall))


class Scripted:
    def __init__(self, machine, costs):
        self.machine, self.costs = machine, list(costs)

    @property
    def stop_reason(self):
        return None if self.costs else "max_new_tokens"

    def advance(self, count):
        taken, self.costs = self.costs[:count], self.costs[count:]
        self.machine.spend(sum(taken))
        return taken


def found(run, quantity, **keys):
    """Rows of the run's estimates."""
    return find(estimates(run), quantity, **keys)


def empty_run(studies, sets=None):
    facts = records.SetFacts("file", False, 48, 48, {}, [], "0" * 64, 128, 0.7, 0.4, False)
    names = dict.fromkeys(name for study in studies for name in (*study.models, study.draft_model) if name)
    conditions = records.Conditions(
        records.Machine("Fake", 2, 1, "none", "0"),
        records.Software("abc", "3", *[None] * 7),
        {},
        {
            name: records.ModelFacts("native", 49152, 2, True, True, True, None, "bfloat16", "cpu", len(name))
            for name in names
        },
        {
            name: replace(facts, looks_synthetic=name.startswith("filler"), **(sets or {}).get(name, {}))
            for study in studies
            for name in study.sets
        },
    )
    header = {"name": "made-up", "command": ["run"], "started": "today", "finished": True}
    return Run(records.Header(**header, conditions=conditions, studies=list(studies)))


def add(run, study, block):
    run.add(replace(block, id=str(len(run.blocks)), study=study.name, wall_seconds=1.0))


def timing(seconds, tokens, good=0, **fields):
    counts = {"steps": tokens, "guesses": tokens, "hits": good, "drafted": tokens, "accepted": good, "threads": 2}
    times = {"seconds": seconds, "step_seconds": 0.9 * seconds, "sampler_seconds": 0.1 * seconds}
    return Timing(**counts | times | fields, tokens=tokens, cut_off=False)


def timed_block(arms, name="prose", temperature=0.7, pair=0, hit_rate=0.5):
    text = Text(tokens=next(iter(arms.values())).tokens, hit_rate=hit_rate, repetition=0.0, copied=0.0)
    return TimedBlock(set=name, temperature=temperature, pair=pair, category=None, arms=arms, text=text)


def simulate(run, machine, pairs, hit_rate, hit=0.87, miss=1.75):
    """Fill every cell of the timed studies. `hit_rate(set, T)` is the truth, and each prompt strays from it."""
    leanings = defaultdict(lambda: machine.random.uniform(0.6, 1.4))
    for study in run.planned(Timed):
        for name in study.sets:
            for pair, temperature in product(range(pairs), study.temperatures):
                truth = hit_rate(name, temperature)
                rate = truth + (leanings[name, pair] - 1) * min(truth, 1 - truth)
                hits = [machine.random.random() < rate for _ in range(study.max_new_tokens)]
                scripts, good = {}, {}
                for arm in study.arms:
                    outcomes = [arm.forced == "right"] * len(hits) if arm.forced else hits
                    costs = [1.0 if arm.strategy == "plain" else hit if right else miss for right in outcomes]
                    scripts[arm.name] = Scripted(machine, [cost * (1 + arm.delay) for cost in costs])
                    good[arm.name] = sum(outcomes)
                seconds = alternate(scripts, study.slice_tokens, machine.random, clock=machine.clock)
                arms = {arm: timing(spent, len(hits), good[arm]) for arm, spent in seconds.items()}
                add(run, study, timed_block(arms, name, temperature, pair, rate))
    return run


def add_texts(run, study, seed, pairs, hit_rate, run_length, repetition=0.0, spread=0.02, tokens=60, longer=((64, 0),)):
    chance = random.Random(seed)
    for name in study.sets:
        for pair in range(pairs):
            leaning = chance.gauss(0, spread)
            for temperature in study.temperatures:
                text = Text(tokens=tokens, entropy_bits=2.0, repetition=repetition, copied=0.1, cut_off=True)
                text.hit_rate = hit_rate(name, temperature) + leaning + chance.gauss(0, spread)
                text.hit_rate_so_far = [(length, text.hit_rate + gain) for length, gain in longer]
                text.lookup_runs = [
                    run_length(name) if chance.random() < 0.5 + 4 * leaning else -1 for _ in range(tokens)
                ]
                add(
                    run,
                    study,
                    AnswerBlock(set=name, temperature=temperature, pair=pair, category="ab"[pair < 2], text=text),
                )
    return run
