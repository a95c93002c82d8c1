"""How every Triton kernel of ours is launched."""

from typing import Any


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """The compiler may not fuse a product with a sum, since it could do so for one tile size and not for another."""
    kernel[grid](*arguments, enable_fp_fusion=False, **options)
