"""transformers' `generate`."""

from bench.engines.base import Engine


class Transformers(Engine):
    name = label = "transformers"
    defaults = {"temperature": 1.0, "top_k": 50}
