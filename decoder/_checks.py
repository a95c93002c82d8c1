"""Checks of arguments. Each error names the argument, its value and what is allowed."""

import numbers
import reprlib
import sys
from collections.abc import Callable, Collection
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from decoder._errors import InputError


def refuse(name: str, value: object, allowed: str) -> NoReturn:
    raise InputError(f"{name} must be {allowed}, not {reprlib.repr(value)}")


def whole_number(name: str, value: object, least: int, most: int = 2**63 - 1) -> int:
    if type(value) is int and least <= value <= most:  # the checks below would show in a sampler's time
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        refuse(name, value, f"a whole number of at least {least}")
    if int(value) > most:
        refuse(name, value, f"a whole number from {least} to {most}")
    return int(value)


def real_number(name: str, value: object, allowed: str, holds: Callable[[float], bool]) -> float:
    """`holds` must be false for NaN, as any comparison is."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not holds(float(value)):
        refuse(name, value, allowed)
    return float(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        refuse(name, value, "one of " + ", ".join(map(repr, choices)))
    return value


def as_array(name: str, values: Any, allowed: str) -> NDArray[Any]:
    """A list, array or tensor as a numpy array of numbers, sharing its memory where it can."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    try:
        array = np.asarray(values)
    except (ValueError, TypeError):
        refuse(name, values, allowed)
    if array.dtype.kind not in "fiu":
        refuse(name, values, allowed)
    return array


def logits_row(values: Any, name: str = "logits") -> NDArray[Any]:
    row = as_array(name, values, "one row of numbers")
    if row.ndim != 1 or row.size == 0:
        raise InputError(f"{name} must be one row with a number for each token, not of shape {row.shape}")
    return row


def token_ids(name: str, values: Any, vocab_size: int | None) -> list[int]:
    allowed = "a flat sequence of whole-number token ids"
    ids = as_array(name, values, allowed + (" (see model.encode)" if isinstance(values, str) else ""))
    if ids.ndim != 1 or (ids.size and ids.dtype.kind == "f"):
        refuse(name, values, allowed)
    outside = ids < 0 if vocab_size is None else (ids < 0) | (ids >= vocab_size)
    if outside.any():
        span = "start at 0" if vocab_size is None else f"run from 0 to {vocab_size - 1}"
        raise InputError(f"{name} has the id {ids[outside][0]}, which is outside the vocabulary: ids {span}")
    return list(ids.tolist())
