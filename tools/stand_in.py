"""A checkpoint with a large model's shapes and SmolLM2-135M's text, for a machine that can download nothing larger.

python -m tools.stand_in 1.5B FOLDER

Every added weight reads from a zero or writes through one. So the logits are the small model's, up to rounding, and a
step costs what the large one's does. Each added token is the mean of two of the least likely ones.
"""

import json
import math
import shutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file

import decoder
from bench.runs.plan import SMALL
from decoder import _harness


class Shape(NamedTuple):
    """The 135M's 30 layers, its head size of 64 and its three heads to a key all stay."""

    hidden: int
    heads: int
    intermediate: int
    vocabulary: int


SHAPES = {"1.5B": Shape(1536, 24, 8192, 151_936), "7B": Shape(3840, 60, 16384, 151_936)}
_TEXT = "The ferry left at nine, and nobody on the quay waved.\n\ndef area(r):\n    return 3.14 * r * r\n"
_UNLIKELY_TOKENS = 100


def _unlikely_tokens(small: decoder.Model) -> torch.Tensor:
    ids = small.encode(_TEXT)
    rows = _harness.step(small, small._new_cache(), ids, 0, len(ids))
    return torch.tensor(rows).log_softmax(-1).amax(0).topk(_UNLIKELY_TOKENS, largest=False).indices


def _grown(name: str, values: torch.Tensor, config: dict[str, Any], shape: Shape, rare: torch.Tensor) -> torch.Tensor:
    module, random = name.split(".")[-2].removesuffix("_proj"), torch.Generator().manual_seed(0)
    if values.ndim == 1:  # a norm's mean now runs over the added zeros too
        gain = values.float() * math.sqrt(config["hidden_size"] / shape.hidden)
        return torch.cat([gain, torch.ones(shape.hidden - len(values))]).to(values.dtype)
    queries = shape.heads * config["hidden_size"] // config["num_attention_heads"]
    keys = queries * config["num_key_value_heads"] // config["num_attention_heads"]
    outputs = {"q": queries, "k": keys, "v": keys, "gate": shape.intermediate, "up": shape.intermediate}
    if module == "embed_tokens":
        grown = values.new_zeros(shape.vocabulary, shape.hidden)
        pairs = torch.randint(len(rare), (2, shape.vocabulary - len(values)), generator=random)
        grown[len(values) :, : values.shape[1]] = values[rare[pairs]].float().mean(0)
    elif module in outputs:
        # Not zeros, which a card multiplies with less power, and so at a higher clock. One row's worth repeats.
        noise = torch.randn(outputs[module] + shape.hidden, generator=random).mul(0.02).to(values.dtype)
        grown = noise.unfold(0, shape.hidden, 1)[: outputs[module]].contiguous()
    else:
        grown = values.new_zeros(shape.hidden, queries if module == "o" else shape.intermediate)
    grown[: values.shape[0], : values.shape[1]] = values
    return grown


def write_stand_in(small: decoder.Model, shape: Shape, target: Path) -> Path:
    source = _harness.checkpoint_folder(small)
    assert source is not None
    config, rare = json.loads((source / "config.json").read_text()), _unlikely_tokens(small)
    stored = load_file(source / "model.safetensors")
    target.mkdir(parents=True, exist_ok=True)
    weights = {name: _grown(name, values, config, shape, rare) for name, values in stored.items()}
    save_file(weights, target / "model.safetensors", {"format": "pt"})
    for name in ("tokenizer_config.json", "special_tokens_map.json", "generation_config.json"):
        if (source / name).exists():
            shutil.copyfile(source / name, target / name)
    tokenizer = json.loads((source / "tokenizer.json").read_text(encoding="utf-8"))
    known = tokenizer["model"]["vocab"]
    known |= {f"<added{token}>": token for token in range(len(known), shape.vocabulary)}
    (target / "tokenizer.json").write_text(json.dumps(tokenizer))
    config |= {
        "head_dim": config["hidden_size"] // config["num_attention_heads"],
        "num_key_value_heads": shape.heads * config["num_key_value_heads"] // config["num_attention_heads"],
        "rms_norm_eps": config["rms_norm_eps"] * config["hidden_size"] / shape.hidden,
        "num_attention_heads": shape.heads,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.intermediate,
        "vocab_size": shape.vocabulary,
    }
    (target / "config.json").write_text(json.dumps(config))
    return target


if __name__ == "__main__":
    write_stand_in(decoder.load(SMALL), SHAPES[sys.argv[1]], Path(sys.argv[2]))
