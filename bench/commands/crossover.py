"""Find the temperature at which a strategy stops paying.

decoder-bench crossover --prompts filler my_prompts.jsonl
decoder-bench crossover --on-miss cancel --top-p 0.9
decoder-bench crossover --guesses 1,2,4,8 --prompts prose
decoder-bench crossover --strategy draft --model BIG --draft-model SMALL
decoder-bench crossover --batch 1,4,16
"""

from dataclasses import dataclass

from bench.commands import measuring
from bench.commands.flags import flag
from bench.commands.options import Batching, Guessing, InProcess, Quantising, Temperatures, WithDraftModel, WithSampler
from bench.engines.local.strategies import drafters
from bench.errors import InputError
from bench.experiments.speculation import plans
from bench.runs.run import Run

_NO_GUESSES = "optimistic forward doesn't guess in a shared step"


@dataclass(frozen=True, kw_only=True)
class CrossoverOptions(InProcess, Quantising, WithDraftModel, WithSampler, Temperatures, Batching, Guessing):
    """The strategy"""

    first = "strategy", "guesses", "prompts", "model", "batch", "minutes"

    strategy: str | None = flag(
        None, "default: draft with --draft-model, else optimistic", choices=("optimistic", *drafters())
    )
    on_miss: str | None = flag(None, "spend all the time on this one mode", choices=("wait", "cancel"))


def crossover(options: CrossoverOptions) -> Run:
    options.one_model()
    choices, strategy = options.choices(), options.strategy or ("draft" if options.draft_model else "optimistic")
    if strategy != "optimistic":
        options.refuse("on_miss", "guesses", since=f"the strategy is {strategy}")
    if strategy in ("optimistic", *drafters(has_draft_model=False)):
        options.refuse("draft_model", since=f"the strategy is {strategy}")
    if max(choices.batches, default=1) == 1:
        return measuring.measure(options, plans.crossover(choices, strategy, options.on_miss))
    if options.strategy == "optimistic":
        raise InputError(
            f"--strategy optimistic can't be timed with --batch, since {_NO_GUESSES}: leave one of them out"
        )
    options.refuse("on_miss", "guesses", since=_NO_GUESSES)
    return measuring.measure(options, plans.by_batch(choices, options.strategy))
