"""What a cell of the family table promises, for tiny and real checkpoints alike."""

import copy

import numpy as np
import pytest
from helpers import Stepper

import decoder
from decoder import DraftModel, InputError, Optimistic, PromptLookup, Sampling, _harness
from decoder.models.step import Step, keep_row

GREEDY = Sampling(temperature=0)


def stepwise_logits(model, prompt, answer):
    cache = Stepper(model)
    rows = [cache.step(prompt, 0)[0].copy()]
    return np.stack(rows + [cache.step([token], at)[0].copy() for at, token in enumerate(answer[:-1], len(prompt))])


def logits_after_rollbacks(model, prompt, answer):
    """In steps of five, each after a step on wrong tokens."""
    cache, rows = Stepper(model), []
    rows.append(cache.step(prompt, 0).copy())
    for at in range(0, len(answer) - 1, 5):
        tokens = answer[:-1][at : at + 5]
        cache.step([9] * (len(tokens) + 1), len(prompt) + at)
        rows.append(cache.step(tokens, len(prompt) + at, len(tokens)).copy())
    return np.concatenate(rows)


def logits_among_rivals(model, prompt, answer):
    """Each token is stepped on as one of three rivals, and kept."""
    cache = Stepper(model)
    rows = [cache.step(prompt, 0)[0].copy()]
    for position, token in enumerate(answer[:-1], len(prompt)):
        tokens = [9, 11]
        tokens.insert(position % 3, token)
        step = Step(cache.cache, tokens, position, 3, rivals=True)
        rows.append(keep_row(model._launch([step]), step, position % 3).to_host()[0][0].copy())
    return np.stack(rows)


def _half_right_draft(tokens, vocab_size):
    def logits(so_far):
        return np.arange(vocab_size) == tokens[len(so_far)] + (len(so_far) % 3 == 0)

    return decoder.FunctionModel(lambda so_far: logits(so_far).astype(float))


def on_one_thread(model):
    """A second thread only slows a tiny model."""
    alone = copy.copy(model)
    alone.threads = 1
    return alone


def assert_strategies_give(model, prompt, answer):
    alone = on_one_thread(model)
    prefill = _harness.shared_prefill(alone, prompt, len(answer))

    def stats_of(strategy, sampling=GREEDY, right=None):
        generation = _harness.Generation(model, prompt, sampling, len(answer), (), strategy=strategy)
        generation.start(prefill, threads=2 if isinstance(strategy, Optimistic) else 1)
        if right is not None:
            _harness.force_guesses(generation, answer, right)
        out = generation.finish()
        assert out.tokens == prompt + answer, strategy
        return out.stats

    stats = stats_of(DraftModel(_half_right_draft(prompt + answer, model.vocab_size), 4))
    assert stats.drafted > stats.accepted > 0
    assert stats_of(DraftModel(alone, 3)).accepted > 0
    assert stats_of(PromptLookup(3)).drafted > 0
    likeliest = Sampling(top_k=1)  # greedy, with the gate open
    assert stats_of(Optimistic(1), likeliest).hits > 0
    stats = stats_of(Optimistic(1), likeliest, right=False)
    assert stats.guesses > stats.hits == 0
    if model.backend == "llama.cpp":
        with pytest.raises(InputError, match=r"2 guesses at once, since llama\.cpp"):
            stats_of(Optimistic(1, guesses=2), likeliest)
    else:
        assert stats_of(Optimistic(1, guesses=2), likeliest).hits == len(answer) - 1


def assert_streams_as_it_decodes(model, prompt, ids):
    for special in (True, False):

        def decode(tokens, special=special):
            return model.decode(tokens, special=special)

        assert decode(prompt) + "".join(_harness.text_pieces(decode, prompt, ids)) == decode(prompt + ids)
