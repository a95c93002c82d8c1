"""A checkpoint's weights on the device: matrices as stored, and gains and biases in float32."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from safetensors import safe_open
from torch import Tensor

from decoder.models.native import layout, resize, tensors


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None = None


Layer = layout.Layer[Tensor, Linear]


@dataclass(frozen=True)
class Weights:
    embedding: Tensor
    layers: list[Layer]
    final_gain: Tensor
    head: Linear


def load_weights(stored: layout.Layout, place: torch.device) -> Weights:
    def joined(parts: Sequence[tensors.Tensor]) -> Tensor:
        loaded = []
        for part in parts:
            with safe_open(part.path, "pt") as file:
                loaded.append(file.get_tensor(part.name).to(place, copy=True))
        return loaded[0] if len(loaded) == 1 else torch.cat(loaded)

    def linear(parts: layout.Linear) -> Linear:
        return Linear(joined(parts.weights), joined(parts.biases).float() if parts.biases else None)

    def gain(tensor: tensors.Tensor) -> Tensor:
        return joined([tensor]).float()

    def layer(parts: layout.StoredLayer) -> Layer:
        return layout.Layer(
            attention_gain=gain(parts.attention_gain),
            qkv=linear(parts.qkv),
            query_gain=gain(parts.query_gain) if parts.query_gain else None,
            key_gain=gain(parts.key_gain) if parts.key_gain else None,
            out=linear(parts.out),
            mlp_gain=gain(parts.mlp_gain),
            gate_up=linear(parts.gate_up),
            down=linear(parts.down),
        )

    embedding = linear(stored.embedding)
    head = linear(stored.head) if stored.head else embedding
    return Weights(embedding.weight, [*map(layer, stored.layers)], gain(stored.final_gain), head)


def widened_head(head: Linear, rows: int) -> Linear:
    real = head.weight
    rows = max(rows, len(real))
    weight = real.new_empty(rows, real.shape[1])
    weight[: len(real)] = real
    for places, sources in resize.added_rows(len(real), rows):
        weight[places[0] : places[-1] + 1] = real[torch.from_numpy(sources).to(real.device)].float().mean(0)
    return Linear(weight, torch.from_numpy(resize.handicaps(len(real), rows)).to(real.device))
