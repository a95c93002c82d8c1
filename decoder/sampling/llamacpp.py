"""The `llama.cpp` sampler: its own chain, over the candidate array that its `llama_sampler_sample` builds."""

import ctypes
import threading
import weakref
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from decoder._jit.compile import kernel
from decoder._llamacpp import library
from decoder.sampling.base import History, Row, Sampler, refuse_row
from decoder.sampling.settings import Sampling

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
_SEEDS = 2**32 - 1  # the last value asks for a random seed


@kernel
def _fill(row: Row, candidates: NDArray[Any]) -> bool:
    """Also says whether the row has a valid token, which llama.cpp doesn't check."""
    faulty, finite = False, False
    for token in range(len(row)):
        candidate, logit = candidates[token], row[token]
        candidate["id"], candidate["logit"], candidate["p"] = token, logit, 0.0
        faulty, finite = faulty | (not logit < np.inf), finite | (logit > -np.inf)
    return finite and not faulty


class LlamaCppSampler(Sampler):
    _has_distribution = False

    def __init__(self, sampling: Sampling) -> None:
        super().__init__(sampling)
        self._llama = llama = library()
        links = []
        if sampling.temperature > 0:
            links += [llama.llama_sampler_init_top_k(min(sampling.top_k, 2**31 - 1))] if sampling.top_k else []
            links += [llama.llama_sampler_init_top_p(sampling.top_p, 1)] if sampling.top_p < 1 else []
            if sampling.min_p:
                links.insert(
                    0 if sampling.min_p_first else len(links), llama.llama_sampler_init_min_p(sampling.min_p, 1)
                )
            links.insert(
                len(links) if sampling.temperature_last else 0, llama.llama_sampler_init_temp(sampling.temperature)
            )
        self._chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
        for link in links:
            llama.llama_sampler_chain_add(self._chain, link)
        weakref.finalize(self, llama.llama_sampler_free, self._chain)
        self._lock = threading.Lock()
        self._candidates = np.zeros(0, _CANDIDATE)

    def _draw(self, row: Row, step: int, history: History) -> int:
        # Penalties are ours: llama.cpp's count the prompt for presence and frequency too.
        llama, row = self._llama, self._penalised(row, history)
        with self._lock:
            if len(self._candidates) != len(row):
                self._candidates = np.zeros(len(row), _CANDIDATE)
                self._pointer = self._candidates.ctypes.data_as(llama.llama_token_data_p)
            if not _fill(row, self._candidates):
                refuse_row(row)
            array = llama.llama_token_data_array(self._pointer, len(row), -1, False)
            llama.llama_sampler_apply(self._chain, ctypes.byref(array))
            # A fresh last link each time, so that a draw depends on the step and not on earlier calls.
            if self._sampling.temperature == 0:
                last = llama.llama_sampler_init_greedy()
            else:
                last = llama.llama_sampler_init_dist((self._sampling.seed + step) % _SEEDS)
            llama.llama_sampler_apply(last, ctypes.byref(array))
            llama.llama_sampler_free(last)
            return int(array.data[array.selected].id)

    def _distribution(self, row: Row, history: History) -> NoReturn:
        raise NotImplementedError("llama.cpp's chain gives a token only; strategies check `_has_distribution`")
