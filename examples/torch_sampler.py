"""A sampler that takes a batch of logits as a tensor, on whatever device the model is.

decoder-bench check-sampler examples/torch_sampler.py:make --device cuda
decoder-bench share --sampler examples/torch_sampler.py:make --batch 1,8,64 --device cuda
"""

import functools

import torch

import decoder


@decoder.on_device
def make(sampling: decoder.Sampling):
    if sampling.top_k or sampling.top_p < 1 or sampling.temperature_last:
        raise ValueError("it has only a temperature and min-p")

    @functools.cache
    def generator_on(device: torch.device) -> torch.Generator:
        return torch.Generator(device).manual_seed(sampling.seed)

    def sample(logits: torch.Tensor, step: int) -> torch.Tensor:
        if sampling.temperature == 0:
            return logits.argmax(-1)
        weights = ((logits - logits.amax(-1, keepdim=True)) / sampling.temperature).exp()
        weights = weights.where(weights >= sampling.min_p, 0)
        # A race of exponential clocks draws as `multinomial` does, and reads nothing back from the device.
        # On CUDA, float32 clocks are too coarse for a thin tail.
        clocks = torch.empty_like(weights, dtype=torch.float64).exponential_(generator=generator_on(logits.device))
        return (weights / clocks).argmax(-1)

    return sample
