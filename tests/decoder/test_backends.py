"""Real models, the transformers and llama.cpp backends, and loading."""

import json
import shutil
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from helpers import SMOL, Stepper, needs_llama_cpp, save_tiny

import decoder
from decoder import DraftModel, Optimistic, PromptLookup, Sampling, _harness
from decoder.models.step import StepCancelled

GREEDY = Sampling(temperature=0)
EDIT = "Fix the spelling: Teh ferry leaves at nine, and teh next one is at noon on weekdays."
TOKENS = np.random.default_rng(0).integers(3, 200, 40).tolist()


@pytest.fixture(scope="module")
def gpt2():
    with pytest.warns(UserWarning, match="model_type 'gpt2'"):
        return decoder.load("distilbert/distilgpt2", threads=2)


def test_native_matches_transformers_on_a_real_model(smol):
    prompt = smol.encode("What is the capital of France?", chat=True)
    out = decoder.generate(smol, prompt, GREEDY, 20)
    assert "Paris" in smol.decode(out.tokens[len(prompt) :])
    with torch.no_grad():
        exact = transformers.AutoModelForCausalLM.from_pretrained(smol._folder, dtype="float32")(
            torch.tensor([out.tokens])
        )
    assert np.abs(Stepper(smol).step(out.tokens, 0, len(out.tokens)) - exact.logits[0].numpy()).max() < 1e-3


def test_strategies_equal_plain_on_a_real_model(smol, talking_folders):
    prompt = smol.encode(EDIT, chat=True)
    for sampling, strategies in [
        (GREEDY, [PromptLookup(), DraftModel(smol, 3), DraftModel(decoder.load(talking_folders[0]))]),
        (Sampling(temperature=0.7, top_p=0.9), [PromptLookup(4), Optimistic(1), Optimistic(1, "wait")]),
    ]:
        plain = decoder.generate(smol, prompt, sampling, 32).tokens
        for strategy in strategies:
            out = decoder.generate(smol, prompt, sampling, 32, strategy=strategy)
            assert out.tokens == plain
            assert out.stats.drafted or out.stats.guesses


def test_distilgpt2_equals_its_own_generate_under_every_strategy(gpt2):
    prompt = gpt2.encode("One, two, three, four. One, two, three,")
    expected = gpt2._network.generate(torch.tensor([prompt]), max_new_tokens=10, do_sample=False)[0].tolist()
    for strategy in (decoder.Plain(), PromptLookup(3), DraftModel(gpt2, 2), Optimistic(1)):
        assert decoder.generate(gpt2, prompt, Sampling(top_k=1), 10, strategy=strategy).tokens == expected
    with pytest.raises(ValueError, match="needs a chat template"):
        gpt2.encode("hello", chat=True)


def test_different_tokenizers_are_refused(smol, gpt2):
    with pytest.raises(ValueError, match="must share the model's tokenizer"):
        decoder.stream(smol, [5], strategy=DraftModel(gpt2))


def assert_rolls_back_after_a_cancelled_step(model, tolerance):
    fresh, cache = Stepper(model).step(TOKENS, 0, 5), Stepper(model)
    cache.step([*TOKENS[:35], 9, 9, 9], 0)
    cache.cache.cancelled.set()
    with pytest.raises(StepCancelled):
        cache.step([9], 38)
    cache.cache.cancelled.clear()
    assert np.abs(cache.fork().step(TOKENS[35:], 35, 5) - fresh).max() < tolerance
    assert np.abs(cache.step(TOKENS[35:], 35, 5) - fresh).max() < tolerance
    return fresh


def test_a_full_sliding_window_rolls_back(tmp_path):
    model = decoder.load(save_tiny(tmp_path, "mistral", sliding_window=6, head_dim=12), "transformers")
    fresh = assert_rolls_back_after_a_cancelled_step(model, 1e-4)
    with torch.no_grad():
        assert np.abs(model._network(torch.tensor([TOKENS])).logits[0, -5:].numpy() - fresh).max() < 1e-4


SHARING = {
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
}
SHARING |= {"sliding_window": 6, "head_dim": 12, "vocab_size_per_layer_input": 203, "hidden_size_per_layer_input": 8}


@pytest.mark.parametrize(
    ("family", "settings"),
    [("gemma4_text", {"global_head_dim": 24}), ("gemma3n_text", {"activation_sparsity_pattern": [0.9, 0.0, 0.0, 0.0]})],
)
def test_layers_that_share_keys_and_values_roll_back(tmp_path, family, settings):
    model = decoder.load(save_tiny(tmp_path, family, **SHARING | settings), "transformers", threads=1)
    assert _harness.no_rollback(model) is None
    fresh = assert_rolls_back_after_a_cancelled_step(model, 1e-3)
    with torch.no_grad():
        assert np.abs(model._network(torch.tensor([TOKENS])).logits[0, -5:].numpy() - fresh).max() < 1e-3


@pytest.mark.parametrize("family", ["phi3", "llama"])  # generate runs Phi's sequence again, and keeps Llama's keys
def test_longrope_equals_generate_on_both_sides_of_the_original_context(tmp_path, family):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 32}
    rope |= {"short_factor": [1.0] * 6, "long_factor": [2.0, 4.0, 8.0, 16.0, 32.0, 64.0]}
    save_tiny(tmp_path, family, rope_parameters=rope, original_max_position_embeddings=32)
    model = decoder.load(tmp_path, "transformers", threads=1)
    options = {"do_sample": False, "eos_token_id": [], "output_logits": True, "return_dict_in_generate": True}
    for length in (28, 32, 33):
        out = model._network.generate(torch.tensor([TOKENS[:length]]), max_new_tokens=16, **options)
        tokens, exact = out.sequences[0].tolist(), torch.cat(out.logits).numpy()
        assert decoder.generate(model, tokens[:length], GREEDY, 16, ()).tokens == tokens
        cache = Stepper(model)
        assert np.abs(cache.step(tokens[:length], 0) - exact[0]).max() < 1e-3
        for at in range(length, length + 8):  # a step that goes too far, then one that may span the boundary
            cache.step([9] * 7, at)
            cache.step([9], at + 7)
            cache = cache.fork()
            assert np.abs(cache.step(tokens[at : at + 3], at, 3) - exact[at - length + 1 :][:3]).max() < 1e-3


def test_recurrent_state_decodes_plainly_and_refuses_to_roll_back(tmp_path):
    save_tiny(tmp_path, "lfm2", layer_types=["conv", "full_attention"], block_auto_adjust_ff_dim=False)
    model = decoder.load(tmp_path, "transformers")
    expected = model._network.generate(torch.tensor([TOKENS]), max_new_tokens=6, do_sample=False)[0].tolist()
    assert decoder.generate(model, TOKENS, GREEDY, 6).tokens == expected
    for strategy in (Optimistic(1), PromptLookup(), DraftModel(model)):
        with pytest.raises(ValueError, match="must roll back"):
            decoder.stream(model, [3], strategy=strategy)


def test_any_of_several_end_tokens_stops(tiny_folder, tmp_path):
    tokens = decoder.generate(decoder.load(tiny_folder), [3], Sampling(), 5, ()).tokens
    folder = shutil.copytree(tiny_folder, tmp_path / "copy")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, tokens[3], 1]}))
    assert decoder.generate(decoder.load(folder), [3], Sampling(), 5).tokens == tokens[:4]


def test_a_start_token_is_never_doubled(talking_folders, tmp_path):
    folder = shutil.copytree(talking_folders[0], tmp_path / "copy")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_bos_token, tokenizer.chat_template = True, "{{ bos_token }}{{ messages[0].content }}"
    tokenizer.save_pretrained(folder)
    model, start = decoder.load(folder), tokenizer.bos_token_id
    for ids in (model.encode("hi"), model.encode("hi", chat=True), model.encode(tokenizer.bos_token + "hi")):
        assert (ids[0], ids.count(start)) == (start, 1)


def test_bad_loads_are_named(tiny_folder, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mine", "auto_map": {"AutoConfig": "evil.Config"}}))
    for arguments, message in [
        ({"model": "not a/model/id"}, "neither a folder nor"),
        ({"model": tmp_path}, "own code is never run"),
        ({"model": tiny_folder / "config.json"}, "is a file"),
        ({"backend": "vllm"}, "backend must be one of"),
        ({"threads": 0}, "threads must be"),
        ({"device": "abacus"}, "device 'abacus' can't be used"),
        ({"dtype": "int3"}, "dtype must be one of"),
        ({"context_length": 513}, "at most the model's 512"),
        ({"model": "x.gguf", "backend": "native"}, "for a .gguf file"),
    ]:
        with pytest.raises(ValueError, match=message):
            decoder.load(**{"model": tiny_folder} | arguments)


def test_no_network_is_named_and_a_cached_model_still_loads(monkeypatch, smol):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ValueError, match="not in the local cache and the hub can't be reached"):
        decoder.load("example/never-downloaded")
    assert decoder.load(SMOL).vocab_size == smol.vocab_size


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    from decoder._llamacpp import library

    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    with pytest.raises(ValueError, match="pip install llama-cpp-python"):
        library.__wrapped__()


def as_gguf(folder, target):
    from bench.engines.llama_cpp.to_gguf import write_gguf

    write_gguf(folder, target, "F32")
    return decoder.load(target, threads=2)


@needs_llama_cpp
@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_llama_cpp_agrees_rolls_back_and_cancels(tmp_path, family):
    folder = save_tiny(tmp_path, family, hidden_size=96, head_dim=16, max_position_embeddings=2048)
    model, native = as_gguf(folder, tmp_path / "tiny.gguf"), decoder.load(folder)
    fresh = assert_rolls_back_after_a_cancelled_step(model, 0.05)  # its cache is float16
    assert np.abs(fresh - Stepper(native).step(TOKENS, 0, 5)).max() < 0.05
    long, cache = TOKENS * 15, Stepper(model)
    cache.step(long[:10], 0)
    assert np.abs(cache.step(long[10:], 10, 200) - Stepper(native).step(long, 0, 200)).max() < 0.1
    plain, eager = (decoder.generate(model, [3], strategy=strategy) for strategy in (decoder.Plain(), Optimistic(9)))
    assert plain.tokens == eager.tokens


@needs_llama_cpp
def test_a_gguf_file_brings_its_tokenizer_and_template(talking_folders, tmp_path, smol):
    model, text = as_gguf(Path(talking_folders[0]), tmp_path / "talker.gguf"), "Kde je nádraží? 12 km."
    assert model.encode(text, chat=True) == smol.encode(text, chat=True)
    assert model.decode(model.encode(text)) == text
    assert set(smol.eos) <= set(model.eos)
    assert decoder.generate(
        model, [5], GREEDY, 4, (), strategy=DraftModel(decoder.load(talking_folders[0]), 2)
    ).stats.drafted
    (tmp_path / "junk.gguf").write_text("not a model")
    with pytest.raises(ValueError, match="can't load model"):
        decoder.load(tmp_path / "junk.gguf")
