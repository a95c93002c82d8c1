"""Samplers alone, on rows that are in the cache, as a step has just left them."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

import decoder
from bench.experiments.peers.rounds import Arm, clocked, has_llama_cpp, timed_round
from bench.experiments.peers.spec import FLOOR, Peers
from bench.lab.lab import Lab
from bench.lab.rows import real_rows
from bench.runs.schedule import Task

_PEERS = ("llama.cpp", "transformers")
_USUAL = 151_936
_HARD: dict[str, tuple[str, dict[str, Any]]] = {
    "flat, top-p 0.9": ("flat", {"top_p": 0.9}),
    "flat, top-k 40": ("flat", {"top_k": 40}),
    "flat, min-p 0.05": ("flat", {"min_p": 0.05}),
    "near-flat, top-p 0.9": ("near-flat", {"top_p": 0.9}),
    "near-flat, top-p 1e-8": ("near-flat", {"top_p": 1e-8}),
    "tied in 16 levels, top-p 0.9": ("tied", {"top_p": 0.9}),
    "tied in 16 levels, top-k 40": ("tied", {"top_k": 40}),
}


def _over_rows(call: Callable[[Any, int], object], rows: Any) -> tuple[float, int]:
    call(rows[0], 0)
    fresh, seconds = np.empty_like(rows[0]), 0.0
    for step, row in enumerate(rows):
        fresh[:] = row
        seconds += clocked(partial(call, fresh, step), 1)[0]
    return seconds, len(rows)


def _arms(make_rows: Callable[[], Any], settings: dict[str, Any], names: list[str]) -> dict[str, Arm]:
    rows, sampling = make_rows(), decoder.Sampling(**settings)
    found = {
        name: Arm(partial(_over_rows, decoder.make_sampler(name, sampling), rows), is_peer=name in _PEERS)
        for name in names
        if name != "llama.cpp" or has_llama_cpp()
    }
    return found | {"one argmax": Arm(partial(_over_rows, lambda row, _: row.argmax(), rows), FLOOR)}


def on_real_rows(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    for size in lab.heads(study.model, study.vocabularies):
        rows = cache(partial(real_rows, lab, study, size, pair))
        for label in study.filters:
            make_arms = partial(_arms, rows, study.settings(label), ["fused", *_PEERS, "reference"])
            yield timed_round(lab, study, f"{label}, {size:,}", "call", pair, make_arms)


def _hard_rows(kind: str, size: int, pair: int) -> Any:
    noise = np.random.default_rng(pair).random((2, size), np.float32)
    return {"flat": noise * 0, "near-flat": noise * 1e-3, "tied": np.floor(noise * 16)}[kind]


def on_hard_rows(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    for label, (kind, settings) in _HARD.items():
        for size in (_USUAL, 10 * _USUAL):
            make_arms = partial(_arms, partial(_hard_rows, kind, size, pair), settings, ["fused", "llama.cpp"])
            yield timed_round(lab, study, f"{label}, {size:,}", "call", pair, make_arms)
