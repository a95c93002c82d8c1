"""Choose on one half, and report on the other: the best of forty settings looks better than it is."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Mask = NDArray[np.bool_]


def fastest(seconds: ArrayLike, among: Mask) -> int:
    """`seconds` has a row for each setting, and a column for each request."""
    return int(np.argmin(np.asarray(seconds) @ among))


def cross_chosen(seconds: ArrayLike, first: Mask, second: Mask) -> NDArray[np.float64]:
    """Each half's seconds under the setting that is fastest on the other. A lone half chooses for itself."""
    table = np.asarray(seconds, float)
    for_first, for_second = (
        fastest(table, other if other.any() else half) for half, other in ((first, second), (second, first))
    )
    return np.asarray(np.where(first, table[for_first], table[for_second]), np.float64)
