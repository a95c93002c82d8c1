"""Draw for all the sequences of a step, on the host or where their logits are, and time it."""

from array import array
from collections.abc import Hashable, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, cast

from decoder._logits import Logits
from decoder.sampling.base import History, Sampler, TensorRow, TensorSampler, refuse_row

if TYPE_CHECKING:
    from torch import Tensor


class Draw:
    """What one sequence wants: a token from each row of `logits`, for as long as they agree with `draft`.

    `draw_together` fills in `tokens`, with the seconds of the sampler and of any copy to the host.
    """

    __slots__ = ("copy_seconds", "draft", "history", "logits", "sampler", "seconds", "step", "tokens")

    def __init__(
        self, sampler: Sampler, logits: Logits, step: int, history: History, draft: Sequence[int] = ()
    ) -> None:
        self.sampler, self.logits, self.step, self.history, self.draft = sampler, logits, step, history, draft
        self.tokens: list[int] = []
        self.seconds = self.copy_seconds = 0.0

    @property
    def wants_more(self) -> bool:
        count = len(self.tokens)
        return not count or (count < len(self.logits) and self.tokens[-1] == self.draft[count - 1])

    def history_at(self, row: int) -> History:
        if not row:
            return self.history
        return History(array("q", self.history.tokens) + array("q", self.draft[:row]), self.history.prompt_length)


def _on_the_host(draw: Draw) -> None:
    rows, draw.copy_seconds = draw.logits.to_host()
    started = perf_counter()
    while draw.wants_more:
        row = len(draw.tokens)
        draw.tokens.append(draw.sampler._draw(rows[row], draw.step + row, draw.history_at(row)))
    draw.seconds = perf_counter() - started


def _as_one_tensor(rows: Sequence[tuple[Draw, int]]) -> "Tensor":
    """With no copy where they are neighbours in one step's logits, as a batch's usually are."""
    import torch

    (first, offset), count = rows[0], len(rows)
    start = first.logits.start + offset
    if all(
        draw.logits.block is first.logits.block and draw.logits.start + row == place
        for place, (draw, row) in enumerate(rows, start)
    ):
        return first.logits.part(offset, count).tensor()
    return torch.cat([draw.logits.part(row, 1).tensor() for draw, row in rows])


def _as_tensors(draws: Sequence[Draw]) -> None:
    """A sampler with no state draws every row of a draft at once. Another is called for each token in turn."""
    from decoder._device import open_device

    sampler, device = cast(TensorSampler, draws[0].sampler), draws[0].logits.device or open_device("cpu")
    while draws:
        if sampler._is_stateless:
            rows = [(draw, row) for draw in draws for row in range(len(draw.logits))]
        else:
            rows = [(draw, len(draw.tokens)) for draw in draws]
        wanted = [TensorRow(draw.sampler._sampling, draw.step + row, draw.history_at(row)) for draw, row in rows]
        with device.current():
            logits = sampler._lent(_as_one_tensor(rows))
            stopwatch = device.stopwatch()
            tokens = sampler._draw_tensor(logits, wanted, device, stopwatch)
        seconds = stopwatch.seconds / len(rows)
        for (draw, row), token in zip(rows, tokens, strict=True):
            draw.seconds += seconds
            if draw.wants_more:
                if token < 0:
                    refuse_row(draw.logits.to_host()[0][row])
                draw.tokens.append(token)
        draws = [draw for draw in draws if draw.wants_more]


def _takes_a_tensor(sampler: Sampler, logits: Logits) -> bool:
    return isinstance(sampler, TensorSampler) and sampler._takes_tensors_from(logits.device)


def draw_together(draws: Sequence[Draw]) -> None:
    """A call that several sequences share is timed once, and each gets its part."""
    alike: dict[Hashable, list[Draw]] = {}
    for draw in draws:
        if _takes_a_tensor(draw.sampler, draw.logits):
            alike.setdefault(cast(TensorSampler, draw.sampler)._batch_key(draw.step), []).append(draw)
        else:
            _on_the_host(draw)
    for group in alike.values():
        _as_tensors(group)


def warm_up(sampler: Sampler, logits: Logits, history: History) -> None:
    """Load code and buffers now, off the decoding clock."""
    if not sampler._runs_on(logits.device):
        sampler._guess(logits.to_host()[0][0], history)
        if logits.device:  # a buffer for the copy is slow to get, the first time
            Logits.of(logits.tensor(), logits.device).to_host()
    if spare := sampler._spare():
        first = Draw(spare, logits, 0, history)
        draw_together([first])
        if spare is not sampler:  # only its second call has an answer to penalise
            answered = History(array("q", [*history.tokens, *first.tokens]), history.prompt_length)
            draw_together([Draw(spare, logits, 1, answered)])
