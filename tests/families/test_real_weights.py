"""The family table's first row: the same checks on SmolLM2's own weights."""

import numpy as np
import pytest
import torch
import transformers
from families import checks
from helpers import SMOL, needs_llama_cpp

import decoder

MESSAGES = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def expected(smol):
    network = transformers.AutoModelForCausalLM.from_pretrained(smol._folder, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol._folder)
    prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=False)
    out = network.generate(
        torch.tensor([prompt]), max_new_tokens=20, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    return prompt, out.sequences[0, len(prompt) :].tolist(), torch.cat(out.logits).numpy()


@pytest.mark.parametrize(
    ("backend", "tolerance"),
    [("native", 1e-3), ("transformers", 1e-3), pytest.param("llama.cpp", 0.1, marks=needs_llama_cpp)],
)
def test_smollm2_answers_as_generate_does(backend, tolerance, expected, smol, tmp_path):
    if backend == "llama.cpp":
        from bench.engines.llama_cpp.to_gguf import write_gguf

        write_gguf(smol._folder, tmp_path / "smol.gguf", "F16")
        model = decoder.load(tmp_path / "smol.gguf", threads=2)
    else:
        model = smol if backend == "native" else decoder.load(SMOL, backend, threads=2, dtype="float32")
    prompt, answer, logits = expected
    assert model.encode(MESSAGES, chat=True) == prompt
    out = decoder.generate(model, prompt, checks.GREEDY)
    assert (out.tokens, out.stop_reason) == (prompt + answer, "eos")
    assert "Paris" in model.decode(answer)
    assert np.abs(checks.logits_after_rollbacks(model, prompt, answer) - logits).max() < tolerance
    checks.assert_strategies_give(model, prompt, answer)
    checks.assert_streams_as_it_decodes(model, prompt, answer + model.encode("a != b, 漢字 🙂"))
