"""The thread count at which plain decoding is fastest: the `best` baseline."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from msgspec import Meta

from bench.fields import NOT_EMPTY
from bench.lab.records import Timing
from bench.runs.records import Block, Study
from bench.runs.run import Run


class ThreadsBlock(Block, kw_only=True):
    model: str
    arms: dict[Annotated[str, Meta(pattern=r"^[1-9]\d*$")], Timing]  # by thread count


class Threads(Study[ThreadsBlock], kw_only=True, tag="threads"):
    block_type = ThreadsBlock
    models: Annotated[tuple[str, ...], NOT_EMPTY]

    def allows(self, block: ThreadsBlock) -> bool:
        return block.model == self.model

    def on_gpu(self, samples_there: Callable[[str], bool]) -> None:
        return None

    def describe(self, block: ThreadsBlock, arm: str | None) -> dict[str, Any]:
        return {"strategy": "plain", "sampler": "fused", "temperature": 0.0, "filters": "greedy"}


def searches_for(studies: Sequence[Study[Any]]) -> list[Threads]:
    models = dict.fromkeys(model for study in studies if study.needs_best_threads for model in study.models)
    cells: dict[str, Any] = {"seconds": 3, "least_pairs": 2, "most_pairs": 6, "max_new_tokens": 9}
    return [Threads(name=f"threads for {name}", stage="best thread count", models=(name,), **cells) for name in models]


def best_threads(run: Run, model: str) -> int | None:
    seconds: Counter[int] = Counter()
    for study in run.measured(Threads):
        for block in run.blocks_of(study) if study.model == model else ():
            seconds.update({int(threads): arm.seconds for threads, arm in block.arms.items()})
    return min(seconds, key=seconds.__getitem__, default=None)
