"""Comparisons with transformers' own `generate`. It is slow, so they have few rounds."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import decoder
from bench.engines.local.strategies import STRATEGIES, drafters
from bench.experiments.peers import engines
from bench.experiments.peers.loaded import Engines, engines_of
from bench.experiments.peers.rounds import Arm, rounds_so_far, timed_round
from bench.experiments.peers.spec import DECODING, DEPTH, PREFILL, STORED, Peers
from bench.lab.lab import Lab
from bench.runs.schedule import Task
from decoder import _harness

_DTYPES = ("float32", "bfloat16")
_LOOKUP_TOKENS = 10


def _decode(loaded: Engines, dtype: str, prompt: list[int], tokens: int) -> tuple[float, int]:
    arrivals = loaded.generate(dtype, prompt, tokens + 1, min_new_tokens=tokens + 1)
    return arrivals[-1][0] - arrivals[1][0], tokens


def _prefill(loaded: Engines, dtype: str, prompt: list[int]) -> tuple[float, int]:
    arrivals = loaded.generate(dtype, prompt, 1)
    return arrivals[1][0] - arrivals[0][0], len(prompt)


def _transformers_arms(loaded: Engines, dtypes: Sequence[str], run: Callable[..., Any], *work: Any) -> dict[str, Arm]:
    return {f"transformers {dtype}": Arm(partial(run, loaded, dtype, *work), "transformers", True) for dtype in dtypes}


def _faster_dtype(lab: Lab, work: str) -> str:
    """transformers' better dtype at `work` so far. The other can be far slower, so long comparisons leave it out."""
    names = {dtype: f"transformers {dtype}" for dtype in _DTYPES}
    times = [block.arms for block in rounds_so_far(lab, work) if set(names.values()) <= set(block.arms)]
    return min(_DTYPES, key=lambda dtype: sum(arms[names[dtype]].seconds for arms in times))


def _ours_and_theirs(
    lab: Lab, study: Peers, ours: Callable[..., Any], theirs: Callable[..., Any], *more: int
) -> dict[str, Arm]:
    loaded, work = engines_of(lab, study.model), (engines.text(lab, study, DEPTH), *more)
    return engines.arms_of(loaded, [STORED], ours, *work) | _transformers_arms(loaded, _DTYPES, theirs, *work)


def shallow(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    decoders = partial(_ours_and_theirs, lab, study, engines.decode, _decode, study.max_new_tokens)
    yield timed_round(lab, study, DECODING, "token", pair, decoders)
    prefillers = partial(_ours_and_theirs, lab, study, engines.prefill, _prefill)
    yield timed_round(lab, study, PREFILL, "token", pair, prefillers)


def _long_prefillers(lab: Lab, study: Peers) -> dict[str, Arm]:
    loaded, prompt = engines_of(lab, study.model), engines.text(lab, study, engines.DEEP)
    theirs = _transformers_arms(loaded, [_faster_dtype(lab, PREFILL)], _prefill, prompt)
    return engines.prefillers(lab, study, STORED, engines.DEEP) | theirs


def long_prefill(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    if engines.has_room(lab, study):
        make_arms = partial(_long_prefillers, lab, study)
        yield timed_round(lab, study, f"prefill of {engines.DEEP:,}", "token", pair, make_arms)


def _answerers(lab: Lab, study: Peers, pair: int) -> dict[str, Arm]:
    loaded, small = engines_of(lab, study.model), engines_of(lab, str(study.draft_model))
    prompt, tokens = lab.prompt(study.model, study.sets[0], pair)[0], study.max_new_tokens
    dtype = _faster_dtype(lab, DECODING)

    def ours(strategy: _harness.Strategy) -> tuple[float, int]:
        out = decoder.generate(loaded.ours, prompt, engines.GREEDY, tokens, strategy=strategy)
        return out.stats.prefill_seconds + out.stats.decode_seconds, len(out.tokens) - len(prompt)

    def theirs(**options: Any) -> tuple[float, int]:
        arrivals = loaded.generate(dtype, prompt, tokens, **options)
        return arrivals[-1][0] - arrivals[0][0], sum(size for _, size in arrivals[1:])

    strategies = {
        name: STRATEGIES[name].build(draft_model=small.ours) for name in ("plain", *drafters(remembering=False))
    }
    found = {f"{loaded.name}, {name}": Arm(partial(ours, strategy)) for name, strategy in strategies.items()}
    modes: dict[str, dict[str, Any]] = {"plain": {}, "lookup": {"prompt_lookup_num_tokens": _LOOKUP_TOKENS}}
    for mode, options in (modes | {"assisted": {"assistant_model": small.network(dtype)}}).items():
        found[f"transformers {dtype}, {mode}"] = Arm(partial(theirs, **options), is_peer=True)
    return found


def answers(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    work = f"greedy answers to {study.sets[0]}, prefill included"
    yield timed_round(lab, study, work, "token", pair, partial(_answerers, lab, study, pair))
