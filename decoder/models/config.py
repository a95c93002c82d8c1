"""Read a checkpoint's JSON files. Every fault is a ValueError that names its file."""

import json
from pathlib import Path
from typing import Any

from decoder._errors import InputError

# In order of preference.
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_SIZES = """
    vocab_size hidden_size num_hidden_layers num_attention_heads num_key_value_heads max_position_embeddings
"""


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} can't be read as JSON: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object")
    return content


def read_optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def cause(error: Exception) -> str:
    """On one line, and with its type, without which a KeyError says nothing."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def rotary_settings(config: Any) -> list[dict[str, Any]]:
    """One for the whole model, one for each kind of layer, or none."""
    rope = getattr(config.get_text_config(decoder=True), "rope_parameters", None) or {}
    return [rope] if "rope_type" in rope else [each for each in rope.values() if isinstance(each, dict)]


def _check_sizes(path: Path, stored: dict[str, Any]) -> None:
    for name in _SIZES.split():
        if isinstance(stored.get(name), int | float) and stored[name] < 1:
            raise InputError(f"{path} sets {name} to {stored[name]}, and it must be at least 1")
    if isinstance(stored.get("text_config"), dict):
        _check_sizes(path, stored["text_config"])


def read_config(name: str, folder: Path) -> Any:
    """transformers' own, which costs the import of torch."""
    import transformers
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    path = folder / "config.json"
    stored = read_json(path)
    model_type = stored.get("model_type")
    if not isinstance(model_type, str) or model_type not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"model {name!r} has model_type {model_type!r} in its config.json, which transformers "
            f"{transformers.__version__} doesn't know, and a checkpoint's own code is never run"
        )
    _check_sizes(path, stored)
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # each family's class fails in its own way
        raise InputError(f"transformers rejects {path} ({cause(error)})") from error
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise InputError(f"model {name!r} is a {config.model_type}, not a causal language model")
    known = ["default", *ROPE_INIT_FUNCTIONS]
    for rope in rotary_settings(config):
        if rope.get("rope_type", "default") not in known:
            raise InputError(f"{path} sets rope_type to {rope['rope_type']!r}, which is not one of {', '.join(known)}")
    return config


def read_generation_config(folder: Path) -> dict[str, Any]:
    return read_optional_json(folder / "generation_config.json")


def listed_ends(folder: Path, config: Any) -> tuple[int, ...]:
    eos, source = read_generation_config(folder).get("eos_token_id"), "generation_config.json"
    if eos is None:
        eos, source = getattr(config, "eos_token_id", None), "config.json"
    ends = () if eos is None else tuple(eos) if isinstance(eos, list | tuple) else (eos,)
    if not all(isinstance(end, int) for end in ends):
        raise InputError(f"{folder / source} sets eos_token_id to {eos!r}, and it must be an id or a list of ids")
    return ends


def weight_files(folder: Path) -> list[Path]:
    """The files that hold the weights, or that the index says should. Empty if there is neither."""
    for name in WEIGHT_FILES:
        if (folder / name).exists():
            return [folder / name]
        if (index := folder / f"{name}.index.json").exists():
            shards = read_json(index).get("weight_map")
            if not (isinstance(shards, dict) and shards and all(isinstance(file, str) for file in shards.values())):
                raise InputError(f"{index} has no weight_map of tensors to files: download it again")
            return [folder / file for file in sorted(set(shards.values()))]
    return []
