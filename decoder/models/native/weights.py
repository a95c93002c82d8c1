"""Turn a checkpoint's tensors into packed matrices, and the list of phases that points at them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decoder._jit.memory import aligned_zeros
from decoder.models.native import records
from decoder.models.native.architecture import Architecture, UnsupportedError
from decoder.models.native.layout import Layout, Linear, StoredLayer
from decoder.models.native.matrix import Matrix, Places
from decoder.models.native.panels import CHUNK, PANEL, Q8, STORAGE, packed_shape, round_up, widen
from decoder.models.native.tensors import Tensor


@dataclass(frozen=True)
class Weights:
    phases: NDArray[Any]
    embedding: Matrix
    head: Matrix
    arrays: Sequence[object]  # everything that `phases` holds the address of
    stored_bytes: int


def _floats(tensors: Sequence[Tensor]) -> NDArray[np.float32]:
    return np.concatenate([widen(piece[:, 0], tensor.kind) for tensor in tensors for _, piece in tensor.pieces()])


class _Packer:
    def __init__(self, quantises: bool) -> None:
        self._quantises = quantises
        self.arrays: list[object] = []
        self.stored_bytes = 0
        self._arena = aligned_zeros(0, np.uint8)

    def _allocate(self, rows: int, columns: int, kind: int) -> NDArray[Any]:
        """From large blocks, which the system can back with huge pages."""
        shape = packed_shape(rows, columns, kind)
        size = math.prod(shape) * np.dtype(STORAGE[kind]).itemsize
        if size > len(self._arena):
            self._arena = aligned_zeros(max(size, 1 << 29), np.uint8)
        block, self._arena = self._arena[:size], self._arena[round_up(size, 64) :]
        self.stored_bytes += size
        return np.reshape(block.view(STORAGE[kind]), shape)

    def gain(self, tensor: Tensor | None) -> int:
        if tensor is None:
            return 0
        self.arrays.append(values := _floats([tensor]))
        return values.ctypes.data

    def matrix(self, linear: Linear, places: Places, multiple: int = CHUNK) -> Matrix:
        """Row i of `linear` becomes row `places[i]` of a packed matrix. Rows that none fills stay zero."""
        tensors, columns = linear.weights, linear.weights[0].shape[1]
        kind = Q8 if self._quantises else tensors[0].kind
        if kind != Q8 and any(tensor.kind != kind for tensor in tensors):
            raise UnsupportedError(f"{' and '.join(each.name for each in tensors)} are stored in different dtypes")
        rows, bias = round_up(int(places.max()) + 1, multiple), None
        if linear.biases:
            bias = np.zeros(rows, np.float32)
            bias[places] = _floats(linear.biases)
        self.arrays.append(matrix := Matrix(self._allocate(rows, columns, kind), kind, columns, bias))
        for tensor in tensors:
            for first, piece in tensor.pieces():
                matrix.write(places[first : first + len(piece)], piece, tensor.kind)
            places = places[tensor.shape[0] :]
        return matrix


def _pack_layer(packer: _Packer, shape: Architecture, layer: StoredLayer, phases: NDArray[Any]) -> None:
    qkv, _, out, expand, contract = phases
    width = round_up(shape.head_size, CHUNK)
    head_rows = np.arange((shape.heads + 2 * shape.kv_heads) * shape.head_size)
    head_places = head_rows // shape.head_size * width + head_rows % shape.head_size
    # A chunk is a panel of gate rows and the matching panel of up rows, so one item finishes its outputs.
    gate_places = np.arange(shape.intermediate) // PANEL * CHUNK + np.arange(shape.intermediate) % PANEL
    in_order = np.arange(shape.hidden)
    packer.matrix(layer.qkv, head_places, width).describe(qkv, width)
    packer.matrix(layer.out, in_order).describe(out)
    packer.matrix(layer.gate_up, np.concatenate([gate_places, gate_places + PANEL])).describe(expand)
    packer.matrix(layer.down, in_order).describe(contract)
    qkv["gain"], expand["gain"] = packer.gain(layer.attention_gain), packer.gain(layer.mlp_gain)
    qkv["query_gain"], qkv["key_gain"] = packer.gain(layer.query_gain), packer.gain(layer.key_gain)


def pack_weights(shape: Architecture, layout: Layout, quantises: bool) -> Weights:
    packer = _Packer(quantises)
    phases = np.zeros(len(shape.windows) * records.HEAD + 1, records.PHASE)
    for index, (layer, window) in enumerate(zip(layout.layers, shape.windows, strict=True)):
        block = phases[index * records.HEAD : (index + 1) * records.HEAD]
        block["operation"], block["layer"], block["window"] = range(records.HEAD), index, window
        _pack_layer(packer, shape, layer, block)
    in_order = np.arange(shape.vocab_size)
    embedding = packer.matrix(layout.embedding, in_order)
    head = packer.matrix(layout.head, in_order) if layout.head else embedding
    head.describe(phases[-1])
    phases[-1]["operation"], phases[-1]["gain"] = records.HEAD, packer.gain(layout.final_gain)
    return Weights(phases, embedding, head, packer.arrays, packer.stored_bytes)
