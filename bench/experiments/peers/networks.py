"""The contests that transformers' own `generate` enters. Its turns are long, so they have few rounds."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import decoder
from bench.engines.local.strategies import STRATEGIES, drafters
from bench.experiments.peers import engines
from bench.experiments.peers.field import Field, field_of
from bench.experiments.peers.race import Contestant, race, rounds_so_far
from bench.experiments.peers.spec import DECODING, DEPTH, PREFILL, STORED, Peers
from bench.lab.lab import Lab
from bench.runs.schedule import Task
from decoder import _harness

_DTYPES = ("float32", "bfloat16")
_LOOKUP_TOKENS = 10


def _decode(field: Field, dtype: str, prompt: list[int], tokens: int) -> tuple[float, int]:
    arrivals = field.generate(dtype, prompt, tokens + 1, min_new_tokens=tokens + 1)
    return arrivals[-1][0] - arrivals[1][0], tokens


def _prefill(field: Field, dtype: str, prompt: list[int]) -> tuple[float, int]:
    arrivals = field.generate(dtype, prompt, 1)
    return arrivals[1][0] - arrivals[0][0], len(prompt)


def _entered(field: Field, dtypes: Sequence[str], run: Callable[..., Any], *work: Any) -> dict[str, Contestant]:
    return {f"transformers {own}": Contestant(partial(run, field, own, *work), "transformers", True) for own in dtypes}


def _faster_dtype(lab: Lab, work: str) -> str:
    """transformers' better dtype at `work` so far. The other can be far slower, so long contests leave it out."""
    names = {dtype: f"transformers {dtype}" for dtype in _DTYPES}
    laps = [block.arms for block in rounds_so_far(lab, work) if set(names.values()) <= set(block.arms)]
    return min(_DTYPES, key=lambda dtype: sum(arms[names[dtype]].seconds for arms in laps))


def _duel(
    lab: Lab, study: Peers, ours: Callable[..., Any], theirs: Callable[..., Any], *more: int
) -> dict[str, Contestant]:
    field, work = field_of(lab, study.model), (engines.text(lab, study, DEPTH), *more)
    return engines.entered(field, [STORED], ours, *work) | _entered(field, _DTYPES, theirs, *work)


def shallow(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    decoders = partial(_duel, lab, study, engines.decode, _decode, study.max_new_tokens)
    yield race(lab, study, DECODING, "token", pair, decoders)
    yield race(lab, study, PREFILL, "token", pair, partial(_duel, lab, study, engines.prefill, _prefill))


def _long_prefillers(lab: Lab, study: Peers) -> dict[str, Contestant]:
    field, prompt = field_of(lab, study.model), engines.text(lab, study, engines.DEEP)
    theirs = _entered(field, [_faster_dtype(lab, PREFILL)], _prefill, prompt)
    return engines.prefillers(lab, study, STORED, engines.DEEP) | theirs


def long_prefill(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    if engines.has_room(lab, study):
        yield race(lab, study, f"prefill of {engines.DEEP:,}", "token", pair, partial(_long_prefillers, lab, study))


def _answerers(lab: Lab, study: Peers, pair: int) -> dict[str, Contestant]:
    field, small = field_of(lab, study.model), field_of(lab, str(study.draft_model))
    prompt, tokens = lab.prompt(study.model, study.sets[0], pair)[0], study.max_new_tokens
    dtype = _faster_dtype(lab, DECODING)

    def ours(strategy: _harness.Strategy) -> tuple[float, int]:
        out = decoder.generate(field.ours, prompt, engines.GREEDY, tokens, strategy=strategy)
        return out.stats.prefill_seconds + out.stats.decode_seconds, len(out.tokens) - len(prompt)

    def theirs(**options: Any) -> tuple[float, int]:
        arrivals = field.generate(dtype, prompt, tokens, **options)
        return arrivals[-1][0] - arrivals[0][0], sum(size for _, size in arrivals[1:])

    strategies = {
        name: STRATEGIES[name].build(draft_model=small.ours) for name in ("plain", *drafters(remembering=False))
    }
    found = {f"{field.name}, {name}": Contestant(partial(ours, strategy)) for name, strategy in strategies.items()}
    modes: dict[str, dict[str, Any]] = {"plain": {}, "lookup": {"prompt_lookup_num_tokens": _LOOKUP_TOKENS}}
    for mode, options in (modes | {"assisted": {"assistant_model": small.network(dtype)}}).items():
        found[f"transformers {dtype}, {mode}"] = Contestant(partial(theirs, **options), is_peer=True)
    return found


def answers(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    work = f"greedy answers to {study.sets[0]}, prefill included"
    yield race(lab, study, work, "token", pair, partial(_answerers, lab, study, pair))
