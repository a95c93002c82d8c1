"""A model's sampling defaults, which vLLM and SGLang apply to what a request leaves out."""

import json
from pathlib import Path
from typing import Any

_FILE = "generation_config.json"


def generation_config(model: Any) -> dict[str, Any] | None:
    """`model` is a folder or a hub id, as its server names it. None unless its files are on this machine."""
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(model, str):
        return None
    try:
        path = Path(model, _FILE) if Path(model).is_dir() else try_to_load_from_cache(model, _FILE)
        if path is None:
            return None
        # The hub's cache also remembers that a model has no such file.
        return dict(json.loads(Path(path).read_bytes())) if isinstance(path, str | Path) and Path(path).exists() else {}
    except (OSError, ValueError, TypeError):
        return None
