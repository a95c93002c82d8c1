"""`share --against`, and engines' defaults."""

import json

import numpy as np
import pytest

from bench.cli import main, parse
from bench.engines.filters import GIVEN_SETTINGS
from bench.experiments.peers import spec as peers
from bench.experiments.share import measure as share
from bench.experiments.share import spec
from bench.stats import gate
from bench.stats.bootstrap import geometric_mean


def simulated(random, ratios, pairs):
    """The machine's speed drifts for both samplers, and now and then one of them is interrupted."""
    shape = 2, len(ratios), pairs
    noise = random.lognormal(0, 0.08, shape) * np.where(random.random(shape) < 0.03, 3, 1)
    new, old = noise * random.lognormal(0, 0.5, shape[1:])
    estimates = [
        geometric_mean(ratio * a / b).among(len(ratios), pairs) for ratio, a, b in zip(ratios, new, old, strict=True)
    ]
    return gate.overall(gate.outcome_of(estimate, 0.05) for estimate in estimates)


@pytest.mark.parametrize("pairs", [3, 30])
def test_a_sampler_at_the_limit_in_every_setting_seldom_fails(pairs):
    random = np.random.default_rng(0)
    assert np.mean([simulated(random, [1.05] * 10, pairs) == "slower" for _ in range(400)]) < 0.045


def test_one_slow_setting_among_fast_ones_fails():
    random = np.random.default_rng(0)
    assert np.mean([simulated(random, [0.5] * 9 + [1.5], 30) == "slower" for _ in range(100)]) > 0.95


def test_the_interval_by_hand():
    # Logarithms 0, 1 and 2 have a standard error of 1/√3, and t is 9.925 for a tail of 0.025/5.
    found = geometric_mean(np.exp([0, 1, 2])).among(5, 3)
    assert np.log([found.low, found.value, found.high]) == pytest.approx([1 - 5.730, 1, 1 + 5.730], abs=1e-3)
    assert not geometric_mean([9]).is_bounded


@pytest.mark.parametrize(
    ("against", "slowdowns", "status", "outcome"),
    [
        ("reference", [1.2, 1.21], 1, "slower"),
        ("reference", [1.02, 1.0201], 0, "within"),
        ("fused", [1.2, 3], 3, "unresolved"),
    ],
)
def test_the_exit_status_follows_the_interval(measure, monkeypatch, against, slowdowns, status, outcome):
    honest = share._measure

    def with_set_times(*cell):
        block = honest(*cell)
        for name, arm in block.arms.items():
            arm.sampler_seconds = 1e-5 * (slowdowns[block.pair] if name == "fused/top-p 0.9" else 1)
        return block

    monkeypatch.setattr(share, "_measure", with_set_times)
    monkeypatch.setattr("bench.commands.measuring.write_pages", lambda *_: None)
    found, out, _ = measure("share", "--sampler", "fused", "--against", against, "--max-slowdown", 0.05, "--json")
    shown = json.loads(out)["gate"]
    assert (found, shown["passed"], shown["outcome"]) == (status, not status, outcome)
    assert [cell["outcome"] for cell in shown["cells"]] == ["within", outcome]
    assert shown["cells"][1]["time_ratio"]["value"] == pytest.approx(np.prod(slowdowns) ** 0.5)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--sampler fused --max-slowdown 0.05", "needs --against"),
        ("--against fused", "needs --sampler"),
        ("--sampler fused --against fused --max-slowdown 0 --pairs 1", "could never fail"),
        ("--sampler fused --against never.py:make --max-slowdown 0", "every filter is declined"),
    ],
)
def test_a_gate_that_could_not_fail_is_refused(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "never.py").write_text("def make(sampling): raise ValueError('no')")
    assert main(["share", *words.split()]) == 2
    assert message in capsys.readouterr().err


def choices(words):
    return parse(words.split())[1].choices()


def test_a_peer_is_priced_first_at_its_own_defaults():
    for study in spec.plan(choices("share --sampler llama.cpp")):
        first = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "temperature_last": True}
        assert study.settings(study.filters[0]) == first
    assert peers.plan(choices("peers"))[0].filters[:2] == ("llama.cpp defaults", "transformers defaults")
    assert spec.plan(choices("share"))[0].filters[0] == "greedy"


def test_flags_lie_over_an_engines_defaults():
    study = spec.plan(choices("share --defaults transformers"))[0]
    assert study.filters[0] == "transformers defaults"
    assert GIVEN_SETTINGS not in study.filters
    study = spec.plan(choices("share --defaults transformers --top-p 0.5"))[0]
    assert study.settings(study.filters[-1]) == {"temperature": 1, "top_k": 50, "top_p": 0.5}
    assert choices("crossover --defaults ollama --top-k 0").sampling == {"top_p": 0.9, "temperature_last": True}
