"""Rivals in a transformers network: they take the cache's next places, under one position id and a mask of ours."""

import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_FULL, _SLIDING = "full_attention", "sliding_attention"


def _setting(network: Any, name: str) -> Any:
    """A config.json may carry settings that its family doesn't declare, and then the network never reads them."""
    config = network.config.get_text_config()
    return getattr(config, name, None) if hasattr(type(config), name) else None


def why_no_mask(network: Any) -> str | None:
    """Why `rival_options` can't describe this network's attention, if it can't."""
    takes_positions = "position_ids" in inspect.signature(network.forward).parameters
    if not (takes_positions and network.is_backend_compatible()):
        return "its attention may go by a token's place in the cache, and not by a mask and position ids alone"
    if others := set(_setting(network, "layer_types") or ()) - {_FULL, _SLIDING}:
        return f"it has layers of the type {min(others)!r}"
    return None


def rival_options(network: Any, position: Tensor, count: int, cache_length: int) -> dict[str, Any]:
    """For its forward pass on `count` rivals. `position` is a tensor, so that one graph serves every step."""
    places = torch.arange(cache_length, device=position.device)
    is_itself = places == position + torch.arange(count, device=position.device)[:, None]

    def mask(window: int | None) -> Tensor:
        is_past = (places < position) & (places > position - (window or cache_length))
        zeros = torch.zeros(1, 1, count, cache_length, dtype=network.dtype, device=position.device)
        return zeros.masked_fill(~(is_past | is_itself), torch.finfo(network.dtype).min)

    window, layer_types = _setting(network, "sliding_window"), _setting(network, "layer_types")
    masks = {_FULL: mask(None), _SLIDING: mask(window)} if layer_types else mask(window)
    return {"attention_mask": masks, "position_ids": position.repeat(1, count)}


def keep_rival(keys_and_values: Iterable[Tensor], position: int, row: int) -> None:
    """Each tensor is [1, heads, places, head size]."""
    if row:  # the first rival's place is the position itself
        with torch.inference_mode():
            for held in keys_and_values:
                held[:, :, position] = held[:, :, position + row]
