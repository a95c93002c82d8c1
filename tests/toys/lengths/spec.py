from bench.runs.records import Block, Study


class Length(Block, kw_only=True):
    tokens: int


class Lengths(Study[Length], kw_only=True, tag="lengths"):
    block_type, uses_the_clock = Length, False
