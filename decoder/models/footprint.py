"""Say how large a model is before the wait, and refuse one that can't fit."""

import logging
from typing import TYPE_CHECKING

import psutil

from decoder._errors import InputError
from decoder._limits import memory_limit

if TYPE_CHECKING:
    from decoder._device import Device

_LONG_DOWNLOAD_BYTES = 10**8
_LONG_LOAD_BYTES = 10**9

# Python prints a warning on stderr even where logging is not set up.
_log = logging.getLogger("decoder")


def size_text(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


def require_room(name: str, weight_bytes: int, device: "Device | None" = None) -> None:
    """Only the weights count, so a model that is refused could never have run from memory. None is the host."""
    remedy = "choose a smaller model, or a quantised .gguf file of this one"
    if device is None and weight_bytes > (limit := memory_limit()):
        raise InputError(
            f"model {name!r} needs {size_text(weight_bytes)} of memory for its weights, "
            f"and this process can have {size_text(limit)}: {remedy}"
        )
    if device and (free := device.free_bytes()) is not None and weight_bytes > free:
        raise device.no_room(f"the weights of model {name!r}", weight_bytes, remedy)


def announce(name: str, weight_bytes: int, on_host: bool, download_bytes: int = 0) -> None:
    size = size_text(weight_bytes)
    if download_bytes >= _LONG_DOWNLOAD_BYTES:
        _log.warning("%s: downloading %s; its weights take %s of memory", name, size_text(download_bytes), size)
    elif weight_bytes >= _LONG_LOAD_BYTES:
        _log.warning("%s: its weights take %s of memory", name, size)
    if on_host and weight_bytes > (free := psutil.virtual_memory().available):
        _log.warning("%s needs %s, and only %s of memory is free: close other programs", name, size, size_text(free))
