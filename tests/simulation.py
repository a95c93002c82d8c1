"""Made-up runs with known answers, timed by the real pairing loop on a fake clock."""

import math
import random
from collections import defaultdict
from dataclasses import asdict

from bench.analysis.speedup import rungs_near_crossover
from bench.experiments.pairing import alternate
from bench.results.run import FORMAT_VERSION, Run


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


def empty_run(studies, command="run", sets=None):
    names = dict.fromkeys(name for study in studies for name in study.sets)
    facts = {"chat": False, "prompts": 48, "total": 48, "skipped": {}, "notes": [], "sha256": "0" * 64}
    facts |= {"median_tokens": 128, "distinct_word_ratio": 0.7, "compressibility": 0.4}
    model = {"backend": "native", "dtype": "bfloat16", "device": "cpu", "threads": 2, "cancels": True, "revision": None}
    conditions = {
        "machine": {"cpu": "Fake", "cores": 2, "memory_gib": 1, "system": "none"},
        "software": {"commit": "abc"},
        "environment": {},
        "models": {name: model | {"weight_bytes": len(name)} for study in studies for name in study.models},
        "sets": {
            name: facts | {"origin": "file", "looks_synthetic": name == "filler"} | (sets or {}).get(name, {})
            for name in names
        },
    }
    header = {"format_version": FORMAT_VERSION, "name": "made-up", "command": [command], "finished": True}
    return Run(header | {"conditions": conditions, "studies": [asdict(study) for study in studies]}, list(studies))


def add(run, study, **fields):
    run.add({"id": str(len(run.blocks)), "study": study.name, "category": None, "wall_seconds": 1.0} | fields)


def simulate(run, machine, pairs, hit_rate, hit=0.87, miss=1.75):
    """Fill the timed studies. `hit_rate(set, T)` is the truth, and each prompt strays from it."""
    leanings = defaultdict(lambda: machine.random.uniform(0.6, 1.4))
    for study in (study for study in run.studies if study.kind == "timed"):
        first = 1000 if study.focuses else 2000 if study.calibrates else 0  # as real runs number them
        for name in study.sets:
            rungs = rungs_near_crossover(run, study, name) if study.focuses else study.temperatures
            for pair in range(first, first + pairs):
                for temperature in rungs:
                    truth = hit_rate(name, temperature)
                    own = truth + (leanings[name, pair] - 1) * min(truth, 1 - truth)
                    hits = [machine.random.random() < own for _ in range(study.max_new_tokens)]
                    scripts = {}
                    for arm in study.arms:
                        outcomes = [arm.guesses == "right"] * len(hits) if arm.guesses else hits
                        costs = [1.0 if arm.strategy == "plain" else hit if good else miss for good in outcomes]
                        scripts[arm.name] = Scripted(machine, [cost * (1 + arm.delay) for cost in costs])
                    seconds = alternate(scripts, study.slice_tokens, machine.random, clock=machine.clock)
                    counts = {"tokens": len(hits), "steps": len(hits), "guesses": len(hits), "hits": sum(hits)}
                    counts |= {"drafted": len(hits), "accepted": sum(hits), "cut_off": False}
                    arms = {arm: counts | {"seconds": s, "sampler_seconds": s / 10} for arm, s in seconds.items()}
                    text = {"tokens": len(hits), "hit_rate": own, "repetition": 0.0}
                    add(run, study, set=name, temperature=temperature, pair=pair, arms=arms, text=text)
    return run


def add_texts(run, study, seed, pairs, hit_rate, run_length, repetition=0.0, spread=0.02):
    chance = random.Random(seed)
    for name in study.sets:
        for pair in range(pairs):
            leaning = chance.gauss(0, spread)
            for temperature in study.temperatures:
                text = {"tokens": 60, "entropy_bits": 2.0, "repetition": repetition, "copied": 0.1, "cut_off": True}
                text["hit_rate"] = hit_rate(name, temperature) + leaning + chance.gauss(0, spread)
                text["lookup_runs"] = [
                    run_length(name) if chance.random() < 0.5 + 4 * leaning else -1 for _ in range(60)
                ]
                add(run, study, set=name, temperature=temperature, pair=pair, text=text)
    return run
