"""The benchmark suite. Its public surface is the command line and `load`; every module here is private."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bench.report.results import Results

__all__ = ["load"]


def load(folder: str | PathLike[str]) -> "Results":
    """Open a stored run of any format, such as "results/reference". Raises ValueError if it is damaged."""
    from bench.report.results import Results  # pandas would slow every command's start

    return Results(folder)
