"""The `transformers` sampler: its own logits processors and `multinomial`, as its `generate` runs them."""

import torch
import transformers

from decoder._cores import torch_threads
from decoder._errors import InputError
from decoder.sampling.base import History, Row, Sampler, refuse_row
from decoder.sampling.settings import Sampling


class TransformersSampler(Sampler):
    def __init__(self, sampling: Sampling) -> None:
        if sampling.presence_penalty or sampling.frequency_penalty:
            raise InputError(
                "sampler 'transformers' has no presence_penalty or frequency_penalty: use 'fused' or 'reference'"
            )
        super().__init__(sampling)
        self._processors = transformers.LogitsProcessorList()
        if sampling.repetition_penalty != 1:
            self._processors.append(transformers.RepetitionPenaltyLogitsProcessor(sampling.repetition_penalty))
        if sampling.temperature == 0:
            return
        warpers: list[transformers.LogitsProcessor] = []
        if sampling.top_k:
            warpers.append(transformers.TopKLogitsWarper(sampling.top_k))
        if sampling.top_p < 1:
            warpers.append(transformers.TopPLogitsWarper(sampling.top_p))
        if sampling.min_p:
            warpers.insert(0 if sampling.min_p_first else len(warpers), transformers.MinPLogitsWarper(sampling.min_p))
        if sampling.temperature != 1:
            place = len(warpers) if sampling.temperature_last else 0
            warpers.insert(place, transformers.TemperatureLogitsWarper(sampling.temperature))
        self._processors.extend(warpers)

    def _scores(self, row: Row, history: History) -> torch.Tensor:
        scores = torch.from_numpy(row)[None]
        if not scores.max().isfinite():
            refuse_row(row)
        tokens = torch.tensor(history.tokens if self._penalties else (), dtype=torch.int64)[None]
        # Called one by one: the list inspects each signature on every call, which is not sampling.
        for processor in self._processors:
            scores = processor(tokens, scores)
        return scores[0]

    def _probabilities(self, row: Row, history: History) -> torch.Tensor:
        scores = self._scores(row, history)
        if self._sampling.temperature == 0:
            return torch.zeros_like(scores).index_fill(0, scores.argmax(), 1.0)
        probabilities = scores.softmax(0)
        if probabilities[0].isnan():
            raise InputError(f"temperature {self._sampling.temperature} overflows sampler 'transformers': raise it")
        return probabilities

    def _distribution(self, row: Row, history: History) -> Row:
        with torch_threads(1):
            return self._probabilities(row, history).numpy()

    def _draw(self, row: Row, step: int, history: History) -> int:
        with torch_threads(1):
            if self._sampling.temperature == 0:
                return int(self._scores(row, history).argmax())
            generator = torch.Generator().manual_seed(self._sampling.seed + step)
            return int(torch.multinomial(self._probabilities(row, history), 1, generator=generator))
