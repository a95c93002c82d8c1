"""The optional llama.cpp library, started once and kept quiet."""

import ctypes
from collections import deque
from functools import cache
from typing import Any

from decoder._errors import InputError
from decoder._openmp import Workers, workers_of

_ERROR_LEVEL = 4  # GGML_LOG_LEVEL_ERROR

recent_errors: deque[str] = deque(maxlen=3)


def _log(level: int, text: bytes, _: object) -> None:
    if level == _ERROR_LEVEL:
        recent_errors.append(text.decode(errors="replace").strip())


# Kept here, because llama.cpp holds only its address.
_LOG_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(_log)


@cache
def library() -> Any:
    try:
        import llama_cpp
    except ImportError as error:
        raise InputError(
            "llama.cpp is an optional extra: install it with `pip install llama-cpp-python gguf`, "
            "or in a checkout `pip install '.[llama-cpp-python]'`"
        ) from error
    llama_cpp.llama_log_set(_LOG_CALLBACK, ctypes.c_void_p())
    llama_cpp.llama_backend_init()
    return llama_cpp


@cache
def workers() -> Workers:
    return workers_of(library().llama_cpp._lib._name)
