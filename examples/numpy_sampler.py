"""A sampler in numpy, with every setting.

decoder-bench check-sampler examples/numpy_sampler.py:make
"""

import numpy as np


def penalised(logits, sampling, history, prompt_length):
    scores = logits.astype(np.float64)  # a copy: the row is not ours to write into
    seen, penalty = np.array(history, np.int64), sampling.repetition_penalty
    if penalty != 1:
        scores[seen] = np.where(scores[seen] > 0, scores[seen] / penalty, scores[seen] * penalty)
    if sampling.presence_penalty or sampling.frequency_penalty:
        ids, counts = np.unique(seen[prompt_length:], return_counts=True)
        scores[ids] -= sampling.presence_penalty + sampling.frequency_penalty * counts
    return scores


def survivors(scores, sampling):
    """The ids that pass the filters."""
    ids = np.arange(len(scores))
    if 0 < sampling.top_k < len(ids):
        ids = np.argpartition(-scores, sampling.top_k)[: sampling.top_k]
    temperature = 1.0 if sampling.temperature_last else sampling.temperature
    floor = scores.max() + temperature * np.log(sampling.min_p) if sampling.min_p else -np.inf
    if sampling.min_p_first:
        ids = ids[scores[ids] >= floor]
    if sampling.top_p < 1:
        ids = ids[np.argsort(-scores[ids])]
        running = np.exp((scores[ids] - scores[ids[0]]) / temperature).cumsum()
        ids = ids[: running.searchsorted(sampling.top_p * running[-1]) + 1]
    return ids[scores[ids] >= floor] if sampling.min_p else ids


def make(sampling):
    random = np.random.default_rng(sampling.seed)

    def sample(logits, step, history=(), *, prompt_length=0):
        scores = penalised(logits, sampling, history, prompt_length)
        if sampling.temperature == 0:
            return scores.argmax()
        ids = survivors(scores, sampling)
        running = np.exp((scores[ids] - scores.max()) / sampling.temperature).cumsum()
        return ids[running.searchsorted(random.random() * running[-1], side="right")]

    return sample
