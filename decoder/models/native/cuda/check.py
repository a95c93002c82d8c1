"""The same network in plain torch, in float32, against which the kernels are checked on each card and checkpoint."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import silu

from decoder.models.native.architecture import Architecture
from decoder.models.native.cuda.weights import Layer, Linear, Weights

_ROWS_AT_ONCE = 8192  # of a matrix, so that its float32 copy stays small


def _linear(inputs: Tensor, linear: Linear) -> Tensor:
    outputs = torch.cat([inputs @ part.float().T for part in torch.split(linear.weight, _ROWS_AT_ONCE)], -1)
    return outputs if linear.bias is None else outputs + linear.bias


def _norm(values: Tensor, gain: Tensor | None, epsilon: float) -> Tensor:
    return values if gain is None else values * (values.square().mean(-1, keepdim=True) + epsilon).rsqrt() * gain


def _rotated(heads: Tensor, shape: Architecture) -> Tensor:
    frequencies = torch.from_numpy(shape.frequencies).to(heads.device)
    angles = torch.arange(len(heads), device=heads.device)[:, None, None] * frequencies
    cos, sin, pairs = angles.cos() * shape.rotary_scale, angles.sin() * shape.rotary_scale, len(frequencies)
    low, high, rest = heads[..., :pairs], heads[..., pairs : 2 * pairs], heads[..., 2 * pairs :]
    return torch.cat([low * cos - high * sin, high * cos + low * sin, rest], -1)


def _attention(inputs: Tensor, layer: Layer, window: int, shape: Architecture) -> Tensor:
    heads = _linear(inputs, layer.qkv).view(len(inputs), -1, shape.head_size)
    queries, keys, values = torch.split(heads, [shape.heads, shape.kv_heads, shape.kv_heads], 1)
    queries = _rotated(_norm(queries, layer.query_gain, shape.epsilon), shape)
    keys = _rotated(_norm(keys, layer.key_gain, shape.epsilon), shape)
    keys, values = (each.repeat_interleave(shape.heads // shape.kv_heads, 1) for each in (keys, values))
    positions = torch.arange(len(inputs), device=inputs.device)
    distance = positions[:, None] - positions
    scores = torch.einsum("qhd,khd->hqk", queries, keys) * shape.head_size**-0.5
    shares = scores.masked_fill((distance < 0) | (distance >= window), -torch.inf).softmax(-1)
    return _linear(torch.einsum("hqk,khd->qhd", shares, values).flatten(1), layer.out)


def plain_logits(shape: Architecture, weights: Weights, tokens: Sequence[int]) -> Tensor:
    """After each of `tokens`."""
    residual = weights.embedding[list(tokens)].float()
    for layer, window in zip(weights.layers, shape.windows, strict=True):
        residual = residual + _attention(_norm(residual, layer.attention_gain, shape.epsilon), layer, window, shape)
        gate, up = _linear(_norm(residual, layer.mlp_gain, shape.epsilon), layer.gate_up).chunk(2, -1)
        residual = residual + _linear(silu(gate) * up, layer.down)
    return _linear(_norm(residual, weights.final_gain, shape.epsilon), weights.head)
