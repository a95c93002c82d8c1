"""A list of transformers' logits processors as a sampler. Add your own to the list.

decoder-bench share --sampler examples/logits_processors.py:make
"""

import torch
import transformers


def make(sampling):
    if sampling.presence_penalty or sampling.frequency_penalty or sampling.temperature_last or sampling.min_p_first:
        raise ValueError("no presence_penalty, frequency_penalty, temperature_last or min_p_first")
    processors = []
    if sampling.repetition_penalty != 1:
        processors.append(transformers.RepetitionPenaltyLogitsProcessor(sampling.repetition_penalty))
    if sampling.temperature > 0:
        processors.append(transformers.TemperatureLogitsWarper(sampling.temperature))
        if sampling.top_k:
            processors.append(transformers.TopKLogitsWarper(sampling.top_k))
        if sampling.top_p < 1:
            processors.append(transformers.TopPLogitsWarper(sampling.top_p))
        if sampling.min_p:
            processors.append(transformers.MinPLogitsWarper(sampling.min_p))
    generator = torch.Generator().manual_seed(sampling.seed)

    def sample(logits, step, history=(), *, prompt_length=0):
        scores = torch.tensor(logits)[None]  # a copy, since some processors work in place
        ids = torch.tensor(history, dtype=torch.int64)[None]
        for processor in processors:
            scores = processor(ids, scores)
        if sampling.temperature == 0:
            return int(scores.argmax())
        return int(torch.multinomial(scores.softmax(-1), 1, generator=generator))

    return sample
