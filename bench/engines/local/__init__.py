"""`decoder` itself, in this process: its strategies, its samplers, and its drafters' simulators for `replay`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bench.engines.base import Engine

if TYPE_CHECKING:
    from bench.engines.drafting.simulator import DrafterSimulator


class Local(Engine):
    name = label = "decoder"
    how_to_time_steps = "Run decoder-bench advise --model MODEL --name costs, and give replay --costs results/costs."

    def sweep(self) -> Sequence["DrafterSimulator"]:
        from bench.engines.local.lookup import Lookup
        from bench.engines.local.suffix import Suffix

        return [*(Lookup(k) for k in (1, 2, 3, 4, 6, 8, 16)), Suffix()]
