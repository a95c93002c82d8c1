"""A packed matrix of any kind, as Python holds it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decoder.models.native import panels, quantised
from decoder.models.native.panels import CHUNK, Q8

Places = NDArray[np.int64]  # packed rows


@dataclass(frozen=True)
class Matrix:
    panels: NDArray[Any]
    kind: int
    columns: int
    bias: NDArray[np.float32] | None = None

    @property
    def chunks(self) -> int:
        return int(self.panels.shape[2])

    def describe(self, phase: Any, item_rows: int = CHUNK) -> None:
        phase["weights"], phase["kind"], phase["columns"] = self.panels.ctypes.data, self.kind, self.columns
        phase["chunks"], phase["steps"] = self.panels.shape[2:4]
        phase["items"] = self.chunks * CHUNK // item_rows
        phase["bias"] = 0 if self.bias is None else self.bias.ctypes.data

    def read(self, places: Places) -> NDArray[np.float32]:
        if self.kind == Q8:
            return quantised.unpack(self.panels, places)[:, : self.columns]
        return panels.widen(panels.unpack(self.panels, self.kind, places), self.kind)[:, : self.columns]

    def write(self, places: Places, bits: NDArray[Any], kind: int) -> None:
        """Rows whose `bits` are of `kind`, converted if the matrix is of another."""
        if self.kind == Q8:
            quantised.pack(panels.widen(bits, kind), places, self.panels)
        else:
            stored = bits if kind == self.kind else panels.narrow(panels.widen(bits, kind), self.kind)
            panels.pack(stored, places, self.kind, self.panels)
