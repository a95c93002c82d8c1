"""A model's own sampling defaults, which vLLM and SGLang apply to what a request leaves out."""

import json
from pathlib import Path
from typing import Any


def generation_config(model: Any) -> dict[str, Any] | None:
    """`model` is a folder or a hub id, as its server names it. None unless its files are on this machine."""
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(model, str):
        return None
    try:
        cached = Path(model, "config.json") if Path(model).is_dir() else try_to_load_from_cache(model, "config.json")
        if not isinstance(cached, str | Path):
            return None
        path = Path(cached).with_name("generation_config.json")
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (OSError, ValueError, TypeError):
        return None
