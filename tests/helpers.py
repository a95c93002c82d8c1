import importlib.util

import numpy as np
import pytest
from scipy import stats

from decoder import _harness

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

needs_llama_cpp = pytest.mark.skipif(
    not importlib.util.find_spec("llama_cpp"), reason="the llama-cpp-python extra is not installed (make llama)"
)


class Stepper:
    """One sequence, stepped through the seam, with its logits on the host."""

    def __init__(self, model, cache=None):
        self.model, self.cache = model, cache or model._new_cache()

    def step(self, tokens, position, rows=1):
        return _harness.step(self.model, self.cache, tokens, position, rows)

    def fork(self):
        return Stepper(self.model, self.cache.fork())


def logs(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(np.array(probabilities, np.float64)).astype(np.float32)


def fit(counts, probabilities):
    """The p-value of a chi-squared test. Any draw of an impossible outcome gives 0."""
    counts, probabilities = np.asarray(counts, float), np.asarray(probabilities, float)
    if counts[probabilities == 0].any():
        return 0.0
    expected = probabilities / probabilities.sum() * counts.sum()
    common, rare = expected >= 5, (expected < 5) & (expected > 0)
    seen, wanted = list(counts[common]), list(expected[common])
    if rare.any():
        seen, wanted = [*seen, counts[rare].sum()], [*wanted, expected[rare].sum()]
    return stats.chisquare(seen, wanted).pvalue if len(seen) > 1 else 1.0


def save_tiny(folder, family="llama", dtype="float32", seed=0, shard=None, **settings):
    """A random checkpoint whose sizes are no multiple of a vector, with biases and gains that matter."""
    import torch
    import transformers

    sizes = {"vocab_size": 203, "hidden_size": 72, "intermediate_size": 101, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 6, "num_key_value_heads": 2, "max_position_embeddings": 512}
    sizes |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(seed)
    network = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **sizes | settings)
    )
    with torch.no_grad():
        for name, weight in network.named_parameters():
            weight.normal_(1.0 if "norm" in name else 0.0, 0.15)
    network.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard or "1GB")
    return folder


def save_tokenizer(folder, template, marks=(), start="<s>", end="</s>", adds_start=False):
    """A byte-level tokenizer: an unknown token, `start`, `end` and `marks`, then the bytes and a few merges."""
    import tokenizers
    import transformers
    from tokenizers import decoders, pre_tokenizers

    special = list(dict.fromkeys(["<unk>", start, end, *marks]))
    merges = [("t", "h"), ("th", "e"), ("Ġ", "the"), ("Ġ", "!"), ("Ġ", ".")]
    pieces = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({piece: at for at, piece in enumerate(pieces)}, merges))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    inner.add_special_tokens(special)
    if adds_start:
        inner.post_processor = tokenizers.processors.TemplateProcessing(f"{start} $A", special_tokens=[(start, 1)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token=start, eos_token=end, chat_template=template
    )
    tokenizer.save_pretrained(folder)
    return tokenizer
