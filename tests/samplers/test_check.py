import json
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import needs_llama_cpp
from scipy.stats import binom

import decoder
from bench.cli import main
from bench.engines.local.samplers import resolve
from bench.sampler_check import rows
from bench.sampler_check.binomial import LISTED, Limits
from bench.sampler_check.case import Case
from bench.sampler_check.checks import all_checks
from bench.sampler_check.examine import FALSE_ALARMS, alpha_per_row, examine, prepared
from bench.sampler_check.rules import Rules
from decoder import Sampling

FAULTS = Path(__file__).with_name("faults.py")
CHECKS = {check.name: check for check in prepared(all_checks())}
ALPHA = alpha_per_row(list(CHECKS.values()))


def examined(sampler, *names, most=None):
    """With the limits of a whole run."""
    return examine(resolve(sampler), [CHECKS[name] for name in names], ALPHA, most)


@pytest.fixture
def check(monkeypatch, capsys):
    def run(sampler, names, *flags):
        monkeypatch.setattr("bench.sampler_check.checks.all_checks", lambda: [CHECKS[name] for name in names])
        return main(["check-sampler", str(sampler), *map(str, flags)]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"temperature": 0.5}, [9, 1, 4, 16]),
        ({"top_k": 2}, [3, 0, 0, 4]),
        ({"top_p": 0.75}, [3, 0, 2, 4]),
        ({"top_k": 3, "top_p": 0.75}, [3, 0, 0, 4]),
        ({"min_p": 0.4}, [3, 0, 2, 4]),
        ({"min_p": 0.4, "temperature": 0.5}, [9, 0, 0, 16]),
        ({"min_p": 0.4, "temperature": 0.5, "temperature_last": True}, [9, 0, 4, 16]),
        ({"repetition_penalty": 2}, [3**0.5, 1, 2, 2]),
        ({"presence_penalty": np.log(2)}, [3, 1, 2, 2]),
        ({"frequency_penalty": np.log(2)}, [3, 1, 2, 1]),
        ({"temperature": 0}, [0, 0, 0, 1]),
    ],
)
def test_the_rules_by_hand(settings, expected):
    case = Case(Sampling(**settings), np.log([3, 1, 2, 4]).astype(np.float32), 1, (0, 3, 3), 1)
    assert Rules(case).probabilities()[1] == pytest.approx(np.divide(expected, sum(expected)), abs=1e-6)


def test_fused_passes_the_whole_check(capsys):
    assert main(["check-sampler", "fused", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["passed"] == list(CHECKS)
    assert found["failures"] == found["differences"] == found["not_checked"] == []


def test_false_alarms_by_arithmetic_and_by_simulation():
    """Counts come straight from the right distribution, so that 4,000 whole runs take a second."""
    random, bound, alarms = np.random.default_rng(0), 0.0, np.zeros(4000, bool)
    for case in (case for check in CHECKS.values() for case in check.cases):
        limits, exact = Limits(rules := Rules(case), ALPHA), rules.probabilities()[1]
        bound += binom.cdf(limits.least - 1, case.draws, limits.probabilities).sum()
        bound += binom.sf(limits.most, case.draws, limits.probabilities).sum()
        # Tokens that lie in the same groups are drawn as one.
        _, first, kind = np.unique(2 ** np.arange(len(limits.names)) @ limits.members, True, True)
        counts = random.multinomial(case.draws, np.bincount(kind, exact) / (1 + 1e-9), len(alarms))
        counts = counts @ limits.members[:, first].T
        alarms |= ((counts < limits.least) | (counts > limits.most)).any(axis=1)
    assert 0 < bound <= FALSE_ALARMS < 1 / 1000
    assert alarms.mean() < 1 / 1000


def test_no_short_row_has_a_token_at_a_filters_edge():
    for check in prepared(all_checks(), temperature_last=True) + list(CHECKS.values()):
        for case in (case for case in check.cases if len(case.logits) <= LISTED):
            low, _, high = Rules(case).probabilities()
            assert np.array_equal(low > 0, high > 0), check.name


@pytest.mark.parametrize("scale", [0.95, 1.05])
def test_a_temperature_five_percent_off_is_all_but_never_missed(scale):
    case = CHECKS["temperature to within 5%"].cases[-1]
    limits = Limits(Rules(case), ALPHA)
    top = decoder.probabilities(case.logits, Sampling(temperature=case.sampling.temperature * scale))[0]
    group = limits.names.index("id 0")
    assert np.diff(binom.cdf([limits.least[group] - 1, limits.most[group]], case.draws, top)) < 1e-6


@pytest.mark.parametrize(
    ("fault", "name", "cause"),
    [
        ("FivePercentHot", "temperature to within 5%", "about 1.0[456] times"),
        ("TopKPlusOne", "top-k", r"k \+ 1"),
        ("IgnoresMinP", "min-p", "min_p is ignored"),
        ("LlamaCppOrder", "temperature with top-p", "--temperature-last"),
        ("NotRenormalised", "top-k with top-p", "not renormalised"),
        ("TopPStopsShort", "top-p", "drops the token"),
        ("AbsoluteMinP", "min-p", "probability itself"),
        ("HalfPrecisionLogits", "low temperature", "half precision"),
        ("NoShift", "large logits", "Subtract the largest"),
        ("LastOfTies", "greedy ties", "highest id"),
        ("DividesNegatives", "repetition penalty", "negative logits"),
        ("CountsThePrompt", "presence penalty", "count the prompt"),
        ("UnmasksInfinity", "-inf", "never be drawn"),
        ("ReusesNoise", "neighbouring steps", "used twice"),
        ("IgnoresSeed", "seeds", "sampling.seed"),
        ("StaleRow", "a row that changes", "earlier row"),
    ],
)
def test_a_planted_fault_is_caught_on_its_smallest_row_and_named(fault, name, cause):
    # A row that passes rules out the wrong rules that it would have shown.
    others = ["top-k of 1", "top-p below the top token", "high temperature"] if " with " in name else []
    (failure,) = examined(f"{FAULTS}:{fault}", name, *others).failures
    assert (failure.check, len(failure.case.logits)) == (name, 4)
    assert re.search(cause, failure.cause), failure.cause


def test_a_tail_lost_to_half_precision_is_outside_the_limits():
    """Drawn in one go: 2,500 calls on this row would take seconds."""
    case = CHECKS["thin tails"].cases[-1]
    weights = np.exp(case.logits.astype(np.float16)).astype(np.float64)
    ids = np.random.default_rng(0).choice(len(weights), case.draws, p=weights / weights.sum())
    assert any(tally.is_wrong for tally in Limits(Rules(case), ALPHA).tallies(ids))


def test_a_failure_is_printed_with_its_row(check, tmp_path):
    names = ["top-k", "top-k of 1", "greedy ties"]
    status, out, _ = check(f"{FAULTS}:TopKPlusOne", names, "--save-rows", tmp_path / "rows.npz")
    assert status == 1
    assert max(map(len, out.splitlines())) <= 80
    for expected in ("2 of 3 checks", "top_k=2", "[-1.9, -0.69, -2.3, -1.39]", "✗ id 0", "Also fails    top-k of 1"):
        assert expected in " ".join(out.splitlines())
    assert np.array_equal(np.load(tmp_path / "rows.npz")["top-k"], rows.from_probabilities(0.15, 0.5, 0.1, 0.25).values)
    first = json.loads(check(f"{FAULTS}:TopKPlusOne", names, "--json")[1])["failures"][0]["counts"][0]
    assert (first["tokens"], first["expected"], first["observed"]) == ("id 0", 0, pytest.approx(1 / 6, abs=0.03))


def test_a_flag_accepts_llama_cpps_order(check):
    names = ["temperature with min-p"]
    assert check(f"{FAULTS}:LlamaCppOrder", names, "--temperature-last")[0] == 0
    assert check("fused", names, "--temperature-last")[0] == 0


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("return lambda logits, *_, **__: 1 / 0", 1, "ZeroDivisionError"),
        ("return lambda logits, *_, **__: len(logits)", 1, "no valid id"),
        ("return lambda logits, *_, **__: logits.sort()", 1, "must not write"),
        ("raise ValueError('never')", 2, "declines every setting"),
    ],
)
def test_a_broken_sampler_never_passes(check, tmp_path, body, status, message):
    (tmp_path / "broken.py").write_text(f"def make(sampling):\n    {body}\n")
    found, out, err = check(f"{tmp_path}/broken.py:make", ["top-k", "greedy"])
    assert found == status
    assert message in " ".join((out + err).split())


def test_transformers_declines_a_penalty_and_keeps_ties(check):
    status, out, _ = check("transformers", ["presence penalty", "ties at top-k's edge"], "--max-vocabulary", 4)
    assert status == 0
    for expected in ("as far as it was checked", "keeps every tied token", "has no presence_penalty", "longer rows"):
        assert expected in " ".join(out.split())


@needs_llama_cpp
def test_llama_cpp_passes_with_every_filter():
    assert examined("llama.cpp", "every filter", most=300).passed == ["every filter"]
