"""A user's sampler that takes tensors, here on the CPU."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import decoder
from bench.sampler_check import checks
from bench.sampler_check.examine import alpha_per_row, examine, prepared
from decoder import BigramModel, Sampling

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/torch_sampler.py"))["make"]
TABLE = np.random.default_rng(0).normal(0, 2, (12, 12)).astype(np.float32)


def recording(calls):
    @decoder.on_device
    def make(sampling):
        def sample(logits, step):
            calls.append((step, tuple(logits.shape), logits.dtype))
            tokens = logits.argmax(-1)
            logits.zero_()  # they are its own
            return tokens

        return sample

    return make


@pytest.mark.parametrize("strategy", [decoder.Plain(), decoder.Optimistic(9), decoder.PromptLookup(3)], ids=str)
def test_it_is_called_once_for_each_token_on_penalised_logits(strategy):
    calls, penalties = [], {"repetition_penalty": 1.5, "presence_penalty": 0.3, "frequency_penalty": 0.2}
    out = decoder.generate(BigramModel(TABLE), [0, 1], Sampling(**penalties), 30, (), recording(calls), strategy)
    assert out.tokens == decoder.generate(BigramModel(TABLE), [0, 1], Sampling(temperature=0, **penalties), 30).tokens
    assert calls == [(step, (1, 12), torch.float32) for step in range(30)]


def test_sequences_with_the_same_settings_share_a_call(tiny_folder):
    calls, model, prompts = [], decoder.load(tiny_folder, threads=1), [[3], [4, 5], [6]]
    outputs = decoder.generate_batch(
        model, prompts, [Sampling(), Sampling(seed=1), Sampling()], 2, (), recording(calls)
    )
    greedy = decoder.generate_batch(model, prompts, Sampling(temperature=0), 2, ())
    assert [out.tokens for out in outputs] == [out.tokens for out in greedy]
    assert [(step, shape[0]) for step, shape, _ in calls] == [(0, 2), (0, 1), (1, 2), (1, 1)]


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (lambda logits, step: 3, "returned 3: it must return a tensor"),
        (lambda logits, step: logits.argmax(-1).float(), r"returned torch.float32 of shape \[1\]"),
        (lambda logits, step: logits.argsort(-1), r"of shape \[1, 12\]: it must return int64 of shape \[1\]"),
        (lambda logits, step: torch.tensor([12]), "returned 12, which is no valid id"),
        (lambda logits, step: 1 / 0, "at step 0, raised ZeroDivisionError"),
    ],
)
def test_a_broken_one_is_named(sample, message):
    with pytest.raises(ValueError, match=message):
        decoder.generate(BigramModel(TABLE), [0], sampler=decoder.on_device(lambda _: sample))


def failed_batch_checks(make):
    chosen = [replace(check, cases=check.cases[:1]) for check in prepared(checks.batch_checks())]
    verdict = examine(make, chosen, alpha_per_row(chosen))
    assert verdict.passed
    return {failure.check for failure in verdict.failures}


def test_faults_that_only_a_batch_shows_are_caught():
    @decoder.on_device
    def shares_its_noise(sampling):
        sample = EXAMPLE(sampling)
        return lambda logits, step: (
            sample(logits, step)[:1].expand(len(logits)) if logits.std() == 0 else sample(logits, step)
        )

    @decoder.on_device
    def min_p_over_the_whole_batch(sampling):
        sample = EXAMPLE(sampling)
        floor = np.log(sampling.min_p) if sampling.min_p else -np.inf
        return lambda logits, step: sample(logits.where(logits >= logits.max() + floor, -1e9), step)

    assert failed_batch_checks(EXAMPLE) == set()
    assert failed_batch_checks(shares_its_noise) == {"neighbouring rows"}
    assert failed_batch_checks(min_p_over_the_whole_batch) == {"min-p in a batch"}
