"""What in a log would overstate a drafter's gain: echoes, padding, runaway answers and repeats."""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from bench.engines.drafting.index import Ints
from bench.engines.drafting.transcript import Transcript

_LEAST_ECHO = 4  # tokens. An answer may well begin with a shorter prompt
_LEAST_PADDING = 4
_RUN = 4  # tokens
_LEAST_LOOP, _LOOP_RUN = 128, 16
_LEAST_RAMBLE, _RAMBLE_SHARE = 512, 0.8
_SKETCH, _LEAST_SKETCH, _ALIKE_SHARE = 16, 8, 0.7
_MIXER = 0x2545F4914F6CDD1D


def without_echo(prompt: Sequence[int] | Ints, answer: Sequence[int]) -> Sequence[int]:
    """Some servers, and transformers' `generate`, return the prompt before the answer."""
    for echo in (prompt, prompt[1:]):  # it may lack the start token
        rest = answer[len(echo) :]
        if len(echo) >= _LEAST_ECHO and len(rest) > 1 and list(answer[: len(echo)]) == list(echo):
            return answer if list(rest[:_LEAST_ECHO]) == list(echo[:_LEAST_ECHO]) else rest  # that would be a loop
    return answer


def without_padding(answer: Sequence[int], special_ids: Collection[int]) -> Sequence[int]:
    """Keeps one end token. With no tokenizer, padding is known as a closing run of an id that came nowhere before."""
    end = len(answer)
    while end > 1 and answer[end - 1] in special_ids and answer[end - 2] in special_ids:
        end -= 1
    first = answer.index(answer[end - 1]) if end else 0
    is_padded = first > 0 and end - first >= _LEAST_PADDING and len(set(answer[first:end])) == 1
    return answer[: first + 1 if is_padded else end]


def _is_looping(request: Transcript) -> bool:
    """Whether a long stretch goes round at least three times."""
    places, latest = request.places, request.repeats(_LOOP_RUN).latest[request.start : -1]
    edges = np.flatnonzero(np.diff(latest > request.start, prepend=False, append=False))
    stretches = (slice(start, stop) for start, stop in edges.reshape(-1, 2) if stop - start >= _LEAST_LOOP - _LOOP_RUN)
    return any(span.stop - span.start >= 2 * (places[span] - latest[span]).max() for span in stretches)


def is_runaway(request: Transcript, is_cut_off: bool) -> bool:
    """A loop, or an answer that said much the same until it reached its limit."""
    if len(request.places) < _LEAST_LOOP:
        return False
    repeated = np.mean(request.repeats(_RUN).latest[request.start : -1] > request.start)
    rambles = is_cut_off and len(request.places) >= _LEAST_RAMBLE and repeated > _RAMBLE_SHARE
    return bool(rambles) or _is_looping(request)


def digest(tokens: Ints) -> bytes:
    return hashlib.sha256(tokens.astype(np.int32).data).digest()[:16]


def _sketch(request: Transcript) -> Ints:
    """A fixed sample, by their hashes, of the answer's runs that are not in its prompt."""
    is_new = request.repeats(_RUN).earliest[request.start :] >= request.start + _RUN
    return np.unique(request.hashes(_RUN, _MIXER)[request.start :][is_new] * _MIXER)[:_SKETCH].copy()


class Originals:
    """Numbers requests in order. One with an earlier one's prompt, or with much the same answer, gets its number."""

    def __init__(self) -> None:
        self._exact: dict[bytes, int] = {}
        self._holders: dict[int, int] = {}  # of each run in a sketch
        self._sketches: list[Ints] = []

    def _alike(self, sketch: Ints) -> int | None:
        holders = Counter(self._holders[run] for run in sketch.tolist() if run in self._holders)
        for number, _ in holders.most_common(3) if len(sketch) >= _LEAST_SKETCH else ():
            if np.isin(sketch, self._sketches[number]).mean() >= _ALIKE_SHARE:
                return number
        return None

    def number(self, request: Transcript, prompt_digest: bytes) -> int:
        keys = [b"prompt" + prompt_digest]
        keys += [digest(request.tokens[request.start :])] if len(request.places) >= _LEAST_SKETCH else []
        number = next((self._exact[key] for key in keys if key in self._exact), None)
        if number is None and (number := self._alike(sketch := _sketch(request))) is None:
            number = len(self._sketches)
            self._sketches.append(sketch)
            self._holders.update((run, number) for run in sketch.tolist() if run not in self._holders)
        self._exact.update(dict.fromkeys(keys, number))
        return number
