"""The kernels of one pass, in order, and the buffers between them."""

from typing import Any

import torch
import triton
from torch import Tensor

from decoder._device import Device
from decoder._triton import launch
from decoder.models.native.architecture import Architecture
from decoder.models.native.cuda import attention, plan, products
from decoder.models.native.cuda.tiles import tile_for
from decoder.models.native.cuda.weights import Layer, Linear, Weights

MAX_ROWS = 256  # in one pass, by when a product is bound by arithmetic
_NO_WINDOW = 2**30  # so that every window is a 32-bit argument


def _padded(size: int) -> int:
    return max(16, int(triton.next_power_of_2(size)))


def queue_keep(spans: Tensor, place: int, position: int) -> None:
    """Behind a step of rivals in the cache `spans`, so that the one at `place` stands at `position`."""
    _, layers, heads, _, size = spans.shape
    launch(attention.keep, (layers * heads,), spans, place, position, size, _padded(size), num_warps=1)


class Network:
    def __init__(self, shape: Architecture, weights: Weights, device: Device) -> None:
        self._shape, self._weights, self._shared_memory_bytes = shape, weights, device.shared_memory_bytes()
        stored, attended = weights.embedding.dtype, shape.heads * shape.head_size

        def zeros(*sizes: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(sizes, dtype=dtype, device=device.place)

        self.plan = zeros(plan.HEADER.value + MAX_ROWS * plan.FIELDS.value, dtype=torch.int64)
        self.cancelled = zeros(1, dtype=torch.int64) - 1  # the number of the last pass that was
        self._frequencies = torch.from_numpy(shape.frequencies).to(device.place)
        self._gains = [gain for layer in weights.layers for gain in (layer.attention_gain, layer.mlp_gain)]
        self._gains.append(weights.final_gain)
        self._squares = zeros(len(self._gains), MAX_ROWS, dtype=torch.int64)
        self._residual, self._gained = zeros(MAX_ROWS, shape.hidden), zeros(MAX_ROWS, shape.hidden, dtype=stored)
        self._qkv = zeros(MAX_ROWS, (shape.heads + 2 * shape.kv_heads) * shape.head_size)
        self._queries, self._attended = zeros(MAX_ROWS, attended, dtype=stored), zeros(MAX_ROWS, attended, dtype=stored)
        self._log_masses = zeros(MAX_ROWS, shape.heads, attention.SPLITS.value)
        self._partial_means = zeros(*self._log_masses.shape, shape.head_size)
        self._expanded = zeros(MAX_ROWS, shape.intermediate, dtype=stored)

    def _product(self, kernel: Any, product: str, rows: int, inputs: Tensor, linear: Linear, *rest: Any) -> None:
        outputs, depth = linear.weight.shape
        columns = outputs // 2 if product == "gate_up" else outputs
        tile = tile_for(product, rows, inputs.element_size(), self._shared_memory_bytes)
        grid = triton.cdiv(rows, tile.rows), triton.cdiv(columns, tile.columns)
        operands = self.plan, inputs, linear.weight, linear.bias, rows, columns, depth
        launch(kernel, grid, *operands, *rest, tile.rows, tile.columns, tile.depth, num_stages=tile.stages)

    def _norm_begun(self, norm: int) -> tuple[Tensor, ...]:
        """Where a kernel leaves the residual stream, ready for this norm."""
        return self._residual, self._gains[norm], self._gained, self._squares[norm]

    def _attention(self, rows: int, index: int, layer: Layer, cancellable: bool) -> None:
        shape, place = self._shape, (len(self._weights.layers), index)
        sizes = shape.heads, shape.kv_heads, shape.head_size, _padded(shape.head_size)
        window, group = min(shape.windows[index], _NO_WINDOW), _padded(shape.heads // shape.kv_heads)
        turning = layer.query_gain, layer.key_gain, self._frequencies, shape.rotary_scale, shape.epsilon
        parts = self.plan, self._queries, self._partial_means, self._log_masses
        launch(
            attention.rotate,
            (rows, shape.heads + 2 * shape.kv_heads),
            *(self.plan, self.cancelled, self._qkv, self._queries, *turning, *place),
            *(len(shape.frequencies), cancellable, *sizes),
            num_warps=1,
        )
        launch(
            attention.attend,
            (rows, shape.kv_heads, attention.SPLITS.value),
            *parts,
            *place,
            window,
            group,
            cancellable,
            *sizes,
            num_warps=2 if shape.head_size <= 64 else 4,
            num_stages=2,
        )
        launch(attention.merge, (rows, shape.heads), *parts, self._attended, *place, window, *sizes, num_warps=1)

    def queue_pass(self, rows: int, head: Linear, cancellable: bool) -> None:
        """On the first `rows` of the plan. It allocates nothing and reads nothing back, so a graph can hold it."""
        project, add, epsilon = products.project, products.add_to_residual, self._shape.epsilon
        self._squares.zero_()
        launch(
            products.embed,
            (triton.cdiv(rows, 16), triton.cdiv(self._shape.hidden, 64)),
            self.plan,
            self._weights.embedding,
            *self._norm_begun(0),
            rows,
            self._shape.hidden,
            16,
            64,
        )
        for index, layer in enumerate(self._weights.layers):
            norm = 2 * index
            to_qkv = self._squares[norm], epsilon, self._qkv, False
            to_expanded = self._squares[norm + 1], epsilon, self._expanded, True
            self._product(project, "qkv", rows, self._gained, layer.qkv, *to_qkv, cancellable)
            self._attention(rows, index, layer, cancellable)
            self._product(add, "residual", rows, self._attended, layer.out, *self._norm_begun(norm + 1), cancellable)
            self._product(project, "gate_up", rows, self._gained, layer.gate_up, *to_expanded, cancellable)
            self._product(add, "residual", rows, self._expanded, layer.down, *self._norm_begun(norm + 2), cancellable)
        self._product(products.score, "head", rows, self._gained, head, self._squares[-1], epsilon, cancellable)
