"""The samplers that draw on the device.

The interpreter is too slow for the 130,000 draws of `check-sampler`. So each kernel's draw must equal the same race
in numpy, token for token, on every row that is checked, and that race must pass the checks in full.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch

import decoder
from bench.sampler_check import checks, rows
from bench.sampler_check.case import Case, Drawing
from bench.sampler_check.examine import alpha_per_row, examine, prepared
from bench.sampler_check.rules import Rules
from decoder import Sampling, _harness
from decoder.sampling.fused.cuda import draw
from decoder.sampling.fused.noise import noise_word

ON_A_CARD = torch.cuda.is_available()
CHECKS = [*checks.all_checks(), *checks.batch_checks()]
ORDERS = [{}, {"temperature_last": True}, {"min_p_first": True}]


def gumbel(noise, race, ids):
    word = np.uint64(noise) + ((ids + 1) * 256 + race).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return -np.log(-np.log1p(-(word + 0.5) / 2.0**64))


def racing(case):
    """The kernels' draw at any step, from the rules in float64."""
    sampling, block, method = case.sampling, draw.BLOCK, draw.method_for(case.sampling)
    exact = Rules(case).probabilities()[1]
    unfiltered = Rules(replace(case, sampling=replace(sampling, top_p=1))).probabilities()[1]
    masses = np.add.reduceat(unfiltered, np.arange(0, len(exact), block))

    def winner(weights, noise, race, ids):
        with np.errstate(divide="ignore"):
            return ids[(np.log(weights[ids]) + gumbel(noise, race, ids)).argmax()]

    def at(step):
        noise = noise_word(sampling.seed, step)
        for attempt in range(0 if method == "selection" else draw.ATTEMPTS):
            first = block * winner(masses, noise, 2 * attempt, np.arange(len(masses)))
            token = winner(unfiltered, noise, 2 * attempt + 1, np.arange(first, min(first + block, len(exact))))
            if exact[token]:
                return token
        return winner(exact, noise, 255, np.flatnonzero(exact))

    return at


def on_the_device(case, count, sampler="fused"):
    made, history = decoder.make_sampler(sampler, case.sampling), _harness.History(case.history, case.prompt_length)
    return _harness.draw_batch(made, np.tile(case.logits, (count, 1)), 0, history, "cuda")


def assert_races_as_numpy(case, count):
    assert on_the_device(case, count) == [*map(racing(case), range(count))], case.sampling


@pytest.mark.parametrize("check", prepared(checks.all_checks()), ids=lambda check: check.name)
def test_every_checked_row_gives_the_races_tokens(check, monkeypatch):
    for case in check.cases:
        is_long = len(case.logits) > 1000
        if is_long and not ON_A_CARD:
            monkeypatch.setattr(draw, "BLOCK", 16384)
            monkeypatch.setattr(draw, "CHUNK", 16384)
        assert_races_as_numpy(case, 64 if ON_A_CARD else 1 if is_long else 4)


@pytest.mark.parametrize("seed", range(12))
def test_random_rows_and_settings_give_the_races_tokens(seed, monkeypatch):
    """Logits are coarse, so that many tie, and the draw is hot, so that a wrong edge changes the winner."""
    random = np.random.default_rng(seed)
    monkeypatch.setattr(draw, "BLOCK", 256)
    monkeypatch.setattr(draw, "CHUNK", 128)
    logits = (random.normal(0, 2, random.integers(300, 1100)) * 4).round().astype(np.float32) / 4
    settings = {"top_k": [0, 3, 40][seed % 3], "top_p": [1, 0.4, 0.6, 0.9][seed % 4], "min_p": [0, 0.03][seed // 6]}
    sampling = Sampling(temperature=random.choice([0.7, 2.5]), seed=seed, **settings, **ORDERS[random.integers(3)])
    assert_races_as_numpy(Case(sampling, logits, 0), 64 if ON_A_CARD else 6)


def test_the_shipped_block_size_on_a_real_vocabulary():
    for settings in ({"top_p": 0.9}, {"top_k": 50, "top_p": 0.9}):
        assert_races_as_numpy(Case(Sampling(**settings), rows.power_law(49_152).values, 0), 1)


def test_a_row_whose_proposals_all_miss_is_drawn_by_selection(monkeypatch):
    monkeypatch.setattr(draw, "ATTEMPTS", 2)
    case, methods, queue = Case(Sampling(top_p=0.5), rows.flat(16).values, 0), [], draw.queue_draws
    monkeypatch.setattr(draw, "queue_draws", lambda *given: methods.append(given[-1]) or queue(*given))
    assert_races_as_numpy(case, 12)
    assert methods[-2:] == ["rejection", "selection"]


@pytest.mark.parametrize("half", [0, 1])
def test_the_race_passes_the_checks(half):
    def make(sampling):
        known = {}

        def sample(logits, step, history=(), *, prompt_length=0):
            key = logits[:8].tobytes()  # a row that changes is a short one
            if key not in known:
                known[key] = racing(Case(sampling, logits.copy(), 0, tuple(history), prompt_length))
            return known[key](step)

        return sample

    chosen = prepared(checks.all_checks())[half::2]
    verdict = examine(make, chosen, alpha_per_row(CHECKS))
    assert (verdict.failures, verdict.differences, len(verdict.passed)) == ([], {}, len(chosen))


@pytest.mark.parametrize("sampler", ["fused", "reference-device"])
def test_the_checks_pass_on_the_device(sampler):
    """In full on a card. The interpreter gets the checks of a batch, on their short rows, with fewer draws."""
    chosen = prepared(CHECKS)
    if not ON_A_CARD:
        batches = [check for check in chosen if check.cases[0].drawing is Drawing.BATCH]
        chosen = [replace(check, cases=(replace(check.cases[0], draws=32),)) for check in batches]
    verdict = examine(sampler, chosen, alpha_per_row(CHECKS), device="cuda")
    assert (verdict.failures, len(verdict.passed)) == ([], len(chosen))


def test_reference_draws_the_same_tokens_from_a_batch_as_from_its_rows(simulated):
    for check in prepared(checks.all_checks()):
        case = check.cases[0]
        host = decoder.make_sampler("reference", case.sampling)
        expected = [host(case.logits, step, case.history, prompt_length=case.prompt_length) for step in range(8)]
        assert on_the_device(case, 8, "reference-device") == expected, check.name


@pytest.mark.parametrize("sampler", ["fused", "reference-device"])
@pytest.mark.parametrize("settings", [{"temperature": 0}, {}, {"top_p": 0.9}, {"top_k": 2}], ids=str)
def test_a_row_with_no_valid_token_is_refused_by_name(sampler, settings):
    for logits, fault in [([0, np.nan, 1], "NaN at id 1"), ([0, 1, np.inf], r"\+inf at id 2"), ([-np.inf] * 3, "all")]:
        with pytest.raises(ValueError, match=fault):
            on_the_device(Case(Sampling(**settings), np.array(logits, np.float32), 0), 1, sampler)


@pytest.mark.parametrize("temperature", [1e-40, 1e40])
def test_temperatures_past_float32(temperature):
    for settings in ({}, {"top_p": 0.9}, {"top_k": 2}):
        case = Case(Sampling(temperature=temperature, **settings), np.array([1, -np.inf, 3], np.float32), 0)
        assert set(on_the_device(case, 16)) == ({2} if temperature < 1 else {0, 2})
