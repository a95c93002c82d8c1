"""transformers under graphs, and the families that can't be captured."""

import warnings

import numpy as np
import pytest
import torch
import transformers
from families import checks
from families.catalogue import FAMILIES
from families.tiny import save_checkpoint
from helpers import Stepper, save_tiny

import decoder
import decoder.models.transformers
from decoder import Optimistic, Sampling, _harness
from decoder.models import static_cache

TOKENS = np.random.default_rng(0).integers(3, 200, 60).tolist()
EAGER = {"LFM2": "recurrent", "Phi-4-mini": "rotary frequencies change"}


def load(folder):
    return decoder.load(folder, "transformers", device="cuda", dtype="float32")


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "gpt-oss"])  # whose 4 bits need a kernel
def test_each_family_matches_its_eager_self(tmp_path, family):
    network, _ = save_checkpoint(FAMILIES[family], tmp_path)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model = load(tmp_path)
    reason = _harness.facts(model).get("eager")
    assert any("without CUDA graphs" in str(each.message) for each in said) == bool(reason)
    if family in EAGER:
        assert EAGER[family] in reason
    elif "MoE" not in family:  # float32 experts are picked by reading from the card
        assert reason is None
    prompt, answer = TOKENS[:19], TOKENS[19:31]
    exact = network(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1].numpy()
    assert np.abs(checks.stepwise_logits(model, prompt, answer) - exact).max() < 2e-3
    if not _harness.no_rollback(model):
        assert np.abs(checks.logits_after_rollbacks(model, prompt, answer) - exact).max() < 2e-3
        assert _harness.no_rivals(model) is None
        assert np.abs(checks.logits_among_rivals(model, prompt, answer) - exact).max() < 2e-3


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    folder = save_tiny(tmp_path_factory.mktemp("gpt2"), "gpt2", max_position_embeddings=60)
    with torch.no_grad():
        exact = transformers.AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([TOKENS])).logits[0].numpy()
    return folder, exact


def test_sequences_take_turns_in_a_slot_and_move_up_as_they_grow(gpt2, monkeypatch):
    monkeypatch.setattr(static_cache, "SHORTEST_SLOT", 32)
    model, exact = load(gpt2[0]), gpt2[1]
    first = Stepper(model)
    first.step(TOKENS[:6], 0)
    second = first.fork()
    for at in range(6, 60, 3):  # the last step's padding lies past the learnt positions
        second.step([9, 9, 9], at)
        assert np.abs(first.step(TOKENS[at : at + 3], at, 3) - exact[at : at + 3]).max() < 1e-3
    assert sorted(model._slots._slots) == [32, 64, 128]


@pytest.mark.parametrize("guesses", [1, 3])
def test_a_step_is_a_replay_even_when_it_runs_late(gpt2, simulated, guesses):
    model, sampling = load(gpt2[0]), Sampling(temperature=0.1 * guesses)
    expected = decoder.generate(model, [3], sampling, 12, (), "reference").tokens
    decoder.generate(model, [3], sampling, 1, (), "reference", Optimistic(1, guesses=guesses))  # captures, and no step
    model._network, before = None, simulated.replays
    with simulated.running_late():
        out = decoder.generate(model, [3], sampling, 12, (), "reference", Optimistic(1, guesses=guesses))
    assert out.tokens == expected
    assert 0 < out.stats.hits < out.stats.guesses
    assert simulated.replays - before == 1 + out.stats.steps


@pytest.mark.parametrize(
    ("read", "reason"),
    [(lambda positions: int(positions[0, 0]) * 0, "can't be captured"), (None, "logits differ")],
    ids=["reads from the card", "counts in Python"],
)
def test_a_network_that_graphs_would_break_runs_eagerly(gpt2, monkeypatch, read, reason):
    real = decoder.models.transformers.TransformersModel._static_forward

    def forward(self, ids, state, positions, *rest):
        return real(self, ids, state, positions + read(positions) if read else positions * 0, *rest)

    monkeypatch.setattr(decoder.models.transformers.TransformersModel, "_static_forward", forward)
    with pytest.warns(UserWarning, match=f"without CUDA graphs.*{reason}"):
        model = load(gpt2[0])
    assert np.abs(Stepper(model).step(TOKENS, 0, 60) - gpt2[1]).max() < 1e-3


def test_cudnns_attention_is_off_in_a_step_and_on_again_after(gpt2):
    model, seen = load(gpt2[0]), []
    model._network.register_forward_pre_hook(lambda *_: seen.append(torch.backends.cuda.cudnn_sdp_enabled()))
    Stepper(model).step(TOKENS[:30], 0)
    assert (seen, torch.backends.cuda.cudnn_sdp_enabled()) == ([False], True)
