"""The Triton engine, against transformers and against itself."""

import shutil
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import transformers
from checkpoints import CHECKPOINTS
from helpers import Stepper, save_tiny

import decoder
from decoder import DraftModel, Optimistic, Sampling, _harness
from decoder.models.native.cuda import model as cuda_model
from decoder.models.native.cuda import network, runner
from decoder.models.step import Step, keep_row
from decoder.strategies.base import Strategy
from decoder.strategies.verify import Draft, Drafter

ON_A_CARD = torch.cuda.is_available()
TOKENS = np.random.default_rng(0).integers(3, 200, 1200).tolist()
GREEDY = Sampling(temperature=0)
SMALL = {"hidden_size": 24, "intermediate_size": 40, "num_attention_heads": 2, "num_key_value_heads": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("small"), max_position_embeddings=2048, **SMALL)


@pytest.fixture(scope="module")
def model(folder):
    return decoder.load(folder, device="cuda")


def exact_logits(folder, tokens):
    with torch.no_grad():
        network = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
        return network(torch.tensor([tokens])).logits[0].numpy()


@pytest.mark.parametrize("settings", CHECKPOINTS.values(), ids=CHECKPOINTS)
def test_logits_match_transformers(tmp_path, settings):
    tokens = TOKENS[: 300 if ON_A_CARD else 22]
    if "sliding_window" in settings and not ON_A_CARD:
        settings = settings | {"sliding_window": 4}
    model = decoder.load(save_tiny(tmp_path, **settings), "native", device="cuda", context_length=400)
    cache = Stepper(model)
    logits = np.concatenate([cache.step(tokens[:-2], 0, len(tokens) - 2), cache.step(tokens[-2:], len(tokens) - 2, 2)])
    exact = exact_logits(tmp_path, tokens)
    tolerance = {"bfloat16": 0.03, "float16": 0.005}.get(settings.get("dtype"), 1e-4)
    assert np.linalg.norm(logits - exact) / np.linalg.norm(exact) < tolerance


def test_a_long_prompt_takes_several_passes_and_grows_its_cache(folder, model, monkeypatch):
    tokens = TOKENS if ON_A_CARD else TOKENS[:75]
    if not ON_A_CARD:
        monkeypatch.setattr(runner, "MAX_ROWS", 32)
    cache = Stepper(model)
    cache.step(tokens[:5], 0)
    assert np.abs(cache.step(tokens[5:], 5, 40) - exact_logits(folder, tokens)[-40:]).max() < 1e-3


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_logits_are_bit_identical_at_any_width_and_in_any_company(tmp_path, dtype):
    model = decoder.load(save_tiny(tmp_path, dtype=dtype, **SMALL | {"hidden_size": 160}), device="cuda")
    length = 200 if ON_A_CARD else 18
    texts = [TOKENS[first : first + length] for first in (0, 300)]
    expected = [Stepper(model).step(text, 0, length) for text in texts]
    caches, reached, random = [model._new_cache() for _ in texts], [0, 0], np.random.default_rng(2)
    while unfinished := [index for index in random.permutation(2) if reached[index] < length]:
        steps = []
        for index in unfinished:
            tokens = texts[index][reached[index] :][: random.choice([1, 1, 3, 7, length // 2])]
            steps.append(Step(caches[index], tokens, reached[index], int(random.integers(len(tokens))) + 1))
            reached[index] += len(tokens)
        for index, step, logits in zip(unfinished, steps, model._launch(steps).wait(), strict=True):
            assert (logits.to_host()[0] == expected[index][reached[index] - step.rows : reached[index]]).all()


def test_rivals_are_bit_identical_to_single_steps(tmp_path):
    """Their places cross the edge of a span, and of the context."""
    length = 64 if ON_A_CARD else 16
    settings = {"sliding_window": 5, "max_position_embeddings": length, "dtype": "bfloat16"}
    model = decoder.load(save_tiny(tmp_path, "mistral", **SMALL | settings), device="cuda")
    expected, cache = Stepper(model).step(TOKENS[:length], 0, length), Stepper(model)
    cache.step(TOKENS[: length - 4], 0)
    for position, (count, row) in enumerate([(6, 5), (2, 0), (3, 1), (5, 4)], length - 4):
        tokens = TOKENS[100 : 100 + count]
        tokens[row] = TOKENS[position]
        step = Step(cache.cache, tokens, position, count, rivals=True)
        assert (keep_row(model._launch([step], "cancel"), step, row).to_host()[0] == expected[position]).all()


def test_a_fork_is_independent_and_a_cache_rolls_back(model):
    expected, cache = Stepper(model).step(TOKENS[:7], 0, 2), Stepper(model)
    cache.step([*TOKENS[:5], 9, 9], 0)
    twin = cache.fork()
    cache.step([8, 8], 1)
    assert (twin.step(TOKENS[5:7], 5, 2) == expected).all()
    with pytest.raises(ValueError, match="no step from 9 to 10"):
        twin.step([3], 9)


def test_a_step_is_one_replay_with_no_python_in_it(model, simulated, monkeypatch):
    expected = Stepper(model).step(TOKENS[:4], 0, 4)
    monkeypatch.setattr(network.Network, "queue_pass", None)
    before, cache = simulated.replays, Stepper(model)
    assert all((cache.step([token], at)[0] == expected[at]).all() for at, token in enumerate(TOKENS[:4]))
    assert simulated.replays == before + 4


@pytest.mark.parametrize("guesses", [[9], [9, 8, 4]])
def test_a_cancelled_step_stops_and_spoils_nothing(model, simulated, guesses):
    expected, cache = Stepper(model).step([5, 6, 7], 0), Stepper(model)
    cache.step([5, 6], 0)
    with simulated.running_late():
        for overlap, is_written in [("cancel", False), ("wait", True)]:
            pending = model._launch([Step(cache.cache, guesses, 2, len(guesses), len(guesses) > 1)], overlap)
            written = pending._logits[0].block.values
            simulated.is_ahead = True
            written.fill_(torch.nan)
            simulated.is_ahead = False
            pending.cancel()
            assert bool(written.isfinite().all()) == is_written
        assert (cache.step([7], 2) == expected).all()


def test_no_plan_is_written_over_before_its_graph_has_run(model, simulated, monkeypatch):
    monkeypatch.setattr(runner, "MAX_ROWS", 4)
    expected = Stepper(model).step(TOKENS[:10], 0)
    with simulated.running_late():
        assert (Stepper(model).step(TOKENS[:10], 0) == expected).all()


@pytest.mark.parametrize("on_miss", ["wait", "cancel"])
def test_optimistic_forward_gives_plains_tokens_on_one_core(folder, on_miss):
    model, sampling = decoder.load(folder, device="cuda", threads=1), Sampling(temperature=0.3, repetition_penalty=1.2)
    plain, out = (
        decoder.generate(model, [3, 4], sampling, 12, (), "reference", strategy)
        for strategy in (decoder.Plain(), Optimistic(1, on_miss))
    )
    assert out.tokens == plain.tokens
    assert 0 < out.stats.hits < out.stats.guesses == 11
    assert 0 < plain.stats.copy_seconds < plain.stats.sampler_seconds


def test_several_guesses_give_plains_tokens_even_when_steps_run_late(model, gpu):
    sampling = Sampling(temperature=2, top_k=6, seed=100)
    expected = decoder.generate(model, [3, 4], sampling, 9, (), "reference").tokens
    with nullcontext() if ON_A_CARD else gpu.running_late():
        out = decoder.generate(model, [3, 4], sampling, 9, (), "reference", Optimistic(2, guesses=3))
    assert out.tokens == expected
    assert 0 < out.stats.hits < out.stats.guesses == 8


def test_the_gate_stays_shut_for_a_sampler_on_the_gpu(model):
    stats = decoder.generate(model, [3], Sampling(temperature=0.1), 3, (), "fused", Optimistic()).stats
    assert (stats.guesses, stats.steps, stats.copy_seconds) == (0, 2, 0)
    assert decoder.generate(model, [3], Sampling(temperature=0.1), 3, (), "fused-host", Optimistic()).stats.guesses == 2


class Misremembering(Strategy):
    """Drafts two tokens of each sequence's coming text, with every third one wrong."""

    def __init__(self, texts):
        self.texts = texts

    def _start(self, state):
        drafted = [token + (at % 3 == 0) for at, token in enumerate(self.texts[state.tokens[0]])]

        class Drafting(Drafter):
            def propose(self, most):
                return Draft([token % 203 for token in drafted[len(state.tokens) :][: min(most, 2)]])

        return Drafting(state).round


@pytest.mark.parametrize("sampler", ["fused", "reference-device", "reference"])
def test_drafts_and_batches_give_plains_tokens(model, sampler):
    prompts = [[3, 4, 3, 4, 3], [7], [5, 5, 5]]
    samplings = [Sampling(temperature=0.05, seed=1), Sampling(top_k=3, frequency_penalty=2), Sampling(top_p=0.6)]
    alone = [decoder.generate(model, *each, 7, (), sampler).tokens for each in zip(prompts, samplings, strict=True)]
    strategy = Misremembering({tokens[0]: tokens for tokens in alone})
    together = decoder.generate_batch(model, prompts, samplings, 7, (), sampler, strategy)
    assert [out.tokens for out in together] == alone
    assert sum(out.stats.drafted for out in together) > sum(out.stats.accepted for out in together) > 0


def test_a_draft_model_works_from_either_side(folder, model):
    on_the_host = decoder.load(folder, threads=1)
    expected = decoder.generate(on_the_host, [3], GREEDY, 6, ()).tokens
    for target, draft in [(model, on_the_host), (on_the_host, model)]:
        out = decoder.generate(target, [3], GREEDY, 6, (), strategy=DraftModel(draft, 2))
        assert (out.tokens, out.stats.accepted) == (expected, out.stats.drafted)
    sampled = decoder.generate(model, [3], Sampling(), 6, (), strategy=DraftModel(model, 2)).stats
    assert sampled.accepted == sampled.drafted > 0


def test_resized_heads_are_the_cpus(folder, model):
    sizes = [100, 384]
    on_the_host = _harness.with_head_sizes(decoder.load(folder, threads=1), sizes)
    for ours, theirs in zip(_harness.with_head_sizes(model, sizes), on_the_host, strict=True):
        tokens = [5, ours.vocab_size - 1]  # under the wider head, the last has no embedding of its own
        assert np.abs(Stepper(ours).step(tokens, 0) - Stepper(theirs).step(tokens, 0)).max() < 1e-3
    assert Stepper(model).step([5], 0).shape == (1, 203)


def test_wrong_kernels_are_caught_at_load(folder, monkeypatch):
    monkeypatch.setattr(network, "_NO_WINDOW", 2)  # attention then sees only the last token
    with pytest.warns(UserWarning, match=r"differ from plain torch's by \d+.\d%; using 'transformers'"):
        assert decoder.load(folder, device="cuda").backend == "transformers"
    with pytest.raises(ValueError, match="differ from plain torch's"):
        decoder.load(folder, "native", device="cuda")


def test_without_triton_it_says_so_and_samples_on_the_host(folder, gpu, monkeypatch):
    monkeypatch.setattr(gpu, "why_no_triton", "its kernels need the triton package")
    with pytest.warns(UserWarning, match="need the triton package; using 'transformers'"):
        model = decoder.load(folder, device="cuda")
    assert decoder.generate(model, [3], max_new_tokens=2).stats.copy_seconds > 0


def test_what_does_not_fit_is_refused_with_its_size(folder, model, gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "free_bytes", lambda: 20_000)
    with pytest.raises(ValueError, match=r"no room for the weights .* \(0.0\d+ MB\) on .* has 0.02 MB free"):
        decoder.load(shutil.copytree(folder, tmp_path / "copy"), device="cuda")

    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(cuda_model.Tensor, "new_empty", full)
    with pytest.raises(ValueError, match=r"no room for a cache of 1,024 tokens \(0.2 MB\) on .* has 0.02 MB free"):
        decoder.generate(model, [3], max_new_tokens=1023)
