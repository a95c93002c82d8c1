import copy
import gc
import json
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from checkpoints import CHECKPOINTS, rope
from helpers import Stepper, save_tiny
from safetensors.torch import load_file, save_file

import decoder
from decoder.models.native import scheduler
from decoder.models.step import Step

TOKENS = np.random.default_rng(0).integers(3, 200, 300).tolist()


@pytest.mark.parametrize("settings", CHECKPOINTS.values(), ids=CHECKPOINTS)
def test_logits_match_transformers(tmp_path, settings):
    model = decoder.load(save_tiny(tmp_path, **settings), "native", context_length=400)
    with torch.no_grad():
        exact = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype="float32")(torch.tensor([TOKENS]))
    logits = Stepper(model).step(TOKENS, 0, len(TOKENS))
    assert np.abs(logits - exact.logits[0].numpy()).max() < 1e-3
    cache = Stepper(model)
    assert all((cache.step([token], at)[0] == logits[at]).all() for at, token in enumerate(TOKENS))


def test_logits_are_bit_identical_for_any_threads_width_and_rollback(tiny_folder):
    expected = Stepper(decoder.load(tiny_folder, threads=1)).step(TOKENS, 0, len(TOKENS))
    random = np.random.default_rng(1)
    for threads in (2, 3, 5):
        cache, at = Stepper(decoder.load(tiny_folder, threads=threads)), 0
        while at < len(TOKENS):
            tokens = TOKENS[at : at + random.integers(1, 18)]
            cache.step([7] * 9, at)
            assert (cache.step(tokens, at, len(tokens)) == expected[at : at + len(tokens)]).all()
            cache, at = cache.fork(), at + len(tokens)


def test_threads_can_share_a_model(tiny_folder):
    model = decoder.load(tiny_folder, threads=2)

    def run(seed):
        return decoder.generate(model, [3], decoder.Sampling(seed=seed), 60, (), strategy=decoder.Optimistic(9)).tokens

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(8))) == [run(seed) for seed in range(8)]


def test_a_deep_copy_outlives_its_original_and_pickling_is_refused(tiny_folder):
    model = decoder.load(tiny_folder, threads=1)
    expected, twin = decoder.generate(model, [3], eos=()).tokens, copy.deepcopy({"model": model})["model"]
    for holder in (model, decoder.DraftModel(model)):
        with pytest.raises(TypeError, match=r"call decoder\.load in each process"):
            pickle.dumps(holder)
    del model, holder
    gc.collect()
    assert decoder.generate(twin, [3], eos=()).tokens == expected


@pytest.mark.parametrize("cancel", [True, False])
def test_a_miss_stops_the_step_only_when_cancelling(smol, cancel):
    cache = Stepper(smol)
    cache.step([5, 6], 0)
    shares = 2 if cancel else 1
    finished_in_head = (len(smol._weights.phases) - 1) * (shares + 1) * scheduler.LINE
    reached_the_head = []
    for _ in range(5):  # this thread may lose its core for a whole step, but not five times running
        smol._launch([Step(cache.cache, [9], 2)], "cancel" if cancel else "wait").cancel()
        reached_the_head.append(smol._workspace._buffers["counters"][finished_in_head] > 0)
    assert all(reached_the_head) != cancel


def test_idle_workers_park(tiny_folder):
    from decoder.models.native.pool import POOL

    decoder.generate(decoder.load(tiny_folder, threads=2), [3], max_new_tokens=3)
    for _ in range(500):
        if POOL._board[scheduler.LINE + scheduler.STATE] == scheduler.PARKED:
            return
        threading.Event().wait(0.01)
    pytest.fail("the worker is still spinning")


def edited(source, target, config=None, tensors=None):
    shutil.copytree(source, target)
    (target / "config.json").write_text(json.dumps(json.loads((source / "config.json").read_text()) | (config or {})))
    save_file(load_file(source / "model.safetensors") | (tensors or {}), target / "model.safetensors", {"format": "pt"})
    return target


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"config": {"hidden_act": "gelu"}}, "hidden_act 'gelu'"),
        ({"config": rope("dynamic", factor=2.0)}, "rope_type 'dynamic'"),
        ({"config": {"sliding_window": 8}}, "sliding_window"),
        ({"config": {"is_causal": False}}, "is_causal"),
        ({"tensors": {"model.layers.0.extra.weight": torch.zeros(2)}}, "model.layers.0.extra.weight"),
    ],
)
def test_a_missing_feature_is_never_ignored(tiny_folder, tmp_path, change, reason):
    folder = edited(tiny_folder, tmp_path / "edited", **change)
    with pytest.warns(UserWarning, match=reason):
        assert decoder.load(folder).backend == "transformers"
    with pytest.raises(ValueError, match=reason):
        decoder.load(folder, "native")


def test_other_refusals(tiny_folder, tmp_path):
    quantised = edited(tiny_folder, tmp_path / "quantised", {"quantization_config": {"quant_method": "gptq"}})
    misshapen = edited(tiny_folder, tmp_path / "misshapen", {"intermediate_size": 50})
    cut = edited(tiny_folder, tmp_path / "cut")
    (cut / "model.safetensors").write_bytes((cut / "model.safetensors").read_bytes()[:-9])
    long = save_tiny(tmp_path / "long", **CHECKPOINTS["longrope"])
    for folder, message in [
        (quantised, "quantization_config"),
        (misshapen, "has shape"),
        (cut, "damaged"),
        (long, "context_length=400"),
    ]:
        with pytest.raises(ValueError, match=message):
            decoder.load(folder, "native")
    with pytest.raises(ValueError, match="keeps weights as stored"):
        decoder.load(tiny_folder, "native", dtype="float16")


def test_a_resized_head_keeps_real_rows_and_adds_a_varied_light_tail(smol):
    prompt = smol.encode("The harbour was empty by the time we")
    real = Stepper(smol).step(prompt, 0)[0]
    cut, wide = (Stepper(model).step(prompt, 0)[0] for model in smol._with_head_sizes([32_064, 100_001]))
    assert (len(cut), len(wide)) == (32_064, 100_001)
    assert (cut == real[:32_064]).all()
    assert (wide[: len(real)] == real).all()
    assert len(set(wide[len(real) :].tolist())) > 0.95 * (len(wide) - len(real))
    assert decoder.probabilities(wide, decoder.Sampling())[len(real) :].sum() < 1e-3
