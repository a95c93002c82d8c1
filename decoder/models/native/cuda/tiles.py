"""How each product is cut into programs."""

from typing import NamedTuple

NARROW_ROWS = 16


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    stages: int  # of the pipeline that loads the weights


# For passes of up to 16 rows, and for wider ones. Products that end in the residual stream have few columns, so they
# need narrow tiles to fill the card.
TILES = {
    "qkv": (Tile(16, 32, 128, 5), Tile(64, 64, 128, 4)),
    "residual": (Tile(16, 16, 256, 4), Tile(64, 32, 128, 5)),
    "gate_up": (Tile(16, 64, 128, 4), Tile(64, 64, 64, 4)),
    "head": (Tile(16, 64, 128, 5), Tile(64, 64, 64, 4)),
}


def tile_for(product: str, rows: int, number_bytes: int, shared_memory_bytes: int) -> Tile:
    """With as many stages as the card has room for. Neither they nor the depth change the order of a sum."""
    tile = TILES[product][rows > NARROW_ROWS]
    depth = tile.depth * 2 // number_bytes
    stage_bytes = (tile.rows + tile.columns * (2 if product == "gate_up" else 1)) * depth * number_bytes
    return tile._replace(depth=depth, stages=max(2, min(tile.stages, shared_memory_bytes // stage_bytes)))
