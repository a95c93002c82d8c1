"""What the benchmarks need beyond the public names. Private, and free to change."""

import datetime
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from decoder import FunctionModel, _state
from decoder._batch import Batch
from decoder._cores import torch_threads, usable_cores
from decoder._generation import Generation, shared_prefill
from decoder._llamacpp import library as llama_cpp_library
from decoder._logits import Logits, Rows
from decoder._state import Prefill, State
from decoder.models import load_tokenizer
from decoder.models.base import Model
from decoder.models.chat import TODAY
from decoder.models.step import MAX_RIVALS, Cache, Step
from decoder.models.text_stream import text_pieces
from decoder.models.thinking import stops_inside_thinking
from decoder.models.tokenizer import Tokenizer
from decoder.sampling import make_sampler
from decoder.sampling.base import History, Row, Sampler
from decoder.sampling.batch import Draw, draw_together
from decoder.sampling.settings import Sampling
from decoder.sampling.tensors import CustomTensorSampler
from decoder.strategies.base import Strategy
from decoder.strategies.costs import MAX_DRAFT, best_length, fix_costs
from decoder.strategies.draft import fitted_row, readable
from decoder.strategies.optimistic import require_two_cores
from decoder.strategies.suffix import SuffixLookup

__all__ = [
    "MAX_DRAFT",
    "MAX_RIVALS",
    "Batch",
    "Generation",
    "History",
    "Prefill",
    "Row",
    "State",
    "Strategy",
    "Tokenizer",
    "best_length",
    "checkpoint_folder",
    "dated",
    "distribution_of",
    "draft_rows",
    "drafts_along",
    "draw_batch",
    "facts",
    "force_guesses",
    "generation_config",
    "gpu_uuid",
    "is_ended",
    "is_on_gpu",
    "is_thinking",
    "llama_cpp_context_arguments",
    "llama_cpp_library",
    "load_tokenizer",
    "most_guesses",
    "no_rivals",
    "no_rollback",
    "readable",
    "require_two_cores",
    "rows_along",
    "runs_on",
    "samples_on_gpu",
    "set_flash_attention",
    "shared_prefill",
    "step",
    "step_seconds",
    "takes_tensors",
    "teach",
    "text_pieces",
    "tokenizer",
    "torch_threads",
    "truly_batches",
    "usable_cores",
    "watch_draws",
    "with_head_sizes",
]

_SCORED_AT_ONCE = 48


def facts(model: Model) -> dict[str, Any]:
    return {
        "backend": model.backend,
        "vocab_size": model.vocab_size,
        "threads": model.threads,
        "cancels": model._capabilities.cancels,
        "same_logits_at_any_width": model._capabilities.same_logits_at_any_width,
        "same_logits_on_any_threads": model._capabilities.same_logits_on_any_threads,
        "gpu": model._device.label if model._device else None,
        **model._facts,
    }


def is_on_gpu(model: Model) -> bool:
    return bool(model._facts.get("device", "cpu") != "cpu")


def gpu_uuid(model: Model) -> str | None:
    return model._device.uuid if model._device else None


def samples_on_gpu(model: Model, sampler: Sampler) -> bool:
    return sampler._runs_on(model._device)


def runs_on(sampler: Sampler, device: str) -> bool:
    """The same with no model, for a device by its name."""
    from decoder._device import open_device

    return sampler._runs_on(open_device(device))


def takes_tensors(sampler: Sampler) -> bool:
    """Whether it is a user's under `on_device`, which draws for a batch in one call only if that has one seed."""
    return isinstance(sampler, CustomTensorSampler)


def checkpoint_folder(model: Model) -> Path | None:
    return model._folder


def set_flash_attention(model: Model, enabled: bool) -> None:
    """For a llama.cpp model's later generations."""
    model._flash_attention = int(enabled)  # type: ignore[attr-defined]


def llama_cpp_context_arguments(model: Any) -> tuple[Any, Any]:
    """A llama.cpp model's handle, and settings for a context like its generations' own."""
    settings = llama_cpp_library().llama_context_default_params()
    settings.offload_kqv = settings.op_offload = model._facts["device"] != "cpu"
    settings.flash_attn_type = model._flash_attention
    return model._weights.handle, settings


def generation_config(model: Model) -> Mapping[str, Any]:
    return model._generation_config


def tokenizer(model: Model) -> Tokenizer | None:
    return model._tokenizer


def is_ended(model: Model, prompt: Sequence[int]) -> bool:
    """Whether generation would add nothing, because `prompt` ends with an end token."""
    return len(prompt) > 0 and _state.is_ended(model, prompt, model.eos)


def no_rollback(model: Model) -> str | None:
    """Why the model allows only `Plain`, as a clause such as "its cache holds recurrent state"."""
    return model._capabilities.no_rollback


def no_rivals(model: Model) -> str | None:
    """Why `Optimistic` can make only one guess at a time on this model, as a clause."""
    return model._why_no_rivals()


def most_guesses(model: Model) -> int:
    """The largest `guesses` that `Optimistic` takes for this model."""
    return 1 if no_rivals(model) else MAX_RIVALS


def truly_batches(model: Model) -> bool:
    """Whether a batch's sequences share steps. Otherwise they run one after another."""
    return model._capabilities.batches


def dated(day: datetime.date) -> dict[str, Any]:
    """Template options, fit for JSON, under which a template that prints today's date prints `day`."""
    return {TODAY: day.strftime("%Y-%m-%d")}


def is_thinking(model: Model, tokens: Sequence[int], prompt_length: int) -> bool:
    """Whether the answer, which follows the prompt in `tokens`, stops inside its thinking."""
    prompt, answer = list(tokens[:prompt_length]), list(tokens[prompt_length:])
    return model._tokenizer is not None and stops_inside_thinking(model._tokenizer, prompt, answer)


def with_head_sizes(model: Model, sizes: Sequence[int]) -> list[Model]:
    return model._with_head_sizes(sizes)


def force_guesses(generation: Generation, answer: Sequence[int], right: bool) -> None:
    """A control: make every optimistic step a hit, or a miss, given the `answer` that is coming.

    The honest guesses are still found, and the step has a row for each, even where one of them was an end token.
    """
    state = generation.state
    vocabulary = range(state.prefill.logits.vocab_size)

    def forced(likeliest: list[int]) -> list[int]:
        coming = answer[min(state.new_tokens, len(answer) - 1)]
        candidates = chain(likeliest, (token for token in vocabulary if token not in likeliest))
        allowed = (token for token in candidates if token not in state.eos and (right or token != coming))
        guesses = list(islice(allowed, len(likeliest)))
        return [*guesses[:-1], coming] if right and coming not in guesses else guesses

    state.controls.guesses = forced


def watch_draws(generation: Generation, seen: Callable[[Row, int], None]) -> None:
    """Call `seen` with each row of logits that the sampler is given from now on, and the token that it draws."""
    generation.state.controls.on_draw = seen


def distribution_of(sampling: Sampling, prompt_length: int) -> Callable[[Row, Sequence[int]], Row]:
    """`probabilities`, but fast: a function of a row and the sequence before it."""
    sampler = make_sampler("fused-host", sampling)
    return lambda row, tokens: sampler._distribution(row, History(tokens, prompt_length))


def draw_batch(sampler: Sampler, rows: Rows, step: int, history: History, device: str = "cpu") -> list[int]:
    """An id for each of `rows`, as for the sequences of a batch whose logits are on `device`."""
    logits = Logits.of(rows)
    if device != "cpu":
        from decoder._device import open_device

        place = open_device(device)
        logits = Logits.of(place.send(rows), place)
    # Sequences that are given one seed and one step get the same noise from our own samplers.
    steps = [step if takes_tensors(sampler) else step * len(rows) + row for row in range(len(rows))]
    draw_together(draws := [Draw(sampler, logits.part(row, 1), at, history) for row, at in enumerate(steps)])
    return [draw.tokens[0] for draw in draws]


def step(model: Model, cache: Cache, tokens: Sequence[int], position: int, rows: int = 1) -> Rows:
    """The logits after each of the last `rows` of `tokens`, on the host."""
    return model._launch([Step(cache, tokens, position, rows)]).wait()[0].to_host()[0]


def rows_along(prefill: Prefill, answer: Sequence[int]) -> Iterator[Row]:
    """The logits from which each token of `answer` was drawn. Each is valid until the next is asked for."""
    yield from prefill.logits.to_host()[0]
    cache = prefill.cache()
    for start in range(0, len(answer) - 1, _SCORED_AT_ONCE):
        tokens = answer[start : min(start + _SCORED_AT_ONCE, len(answer) - 1)]
        yield from step(prefill.model, cache, tokens, len(prefill.prompt) + start, len(tokens))


def draft_rows(prefill: Prefill, draft: Model, answer: Sequence[int]) -> Iterator[Row]:
    """As `rows_along`, from a draft model, in the target's vocabulary."""
    start = prefill.through(draft, readable(draft, prefill.prompt))
    return (fitted_row(row, prefill.logits.vocab_size) for row in rows_along(start, readable(draft, answer)))


def step_seconds(model: Model, caches: Sequence[Cache], tokens: list[int], position: int) -> float:
    """The time of one step that scores each of `tokens` in each cache, as verifying a draft does."""
    pending = model._launch([Step(cache, tokens, position, len(tokens)) for cache in caches])
    pending.wait()
    return pending.seconds


def teach(drafter: SuffixLookup, prompt: Sequence[int], answer: Sequence[int]) -> None:
    """As if it had been passed to a generation that wrote `answer`."""
    request = drafter._memory.begin(prompt, len(answer), ())
    request.add(answer)
    request.finish()


def drafts_along(
    strategy: Strategy,
    prompt: Sequence[int],
    answer: Sequence[int],
    most: int,
    eos: Sequence[int],
    costs: Sequence[float],
) -> list[int]:
    """Each step's draft length, had `strategy` written `answer` where n drafted tokens cost `costs[n]` steps."""
    size = max(*prompt, *answer, *eos) + 1

    def scripted(ids: Sequence[int]) -> Row:
        row = np.zeros(size, np.float32)
        row[answer[min(len(ids) - len(prompt), len(answer) - 1)]] = 1
        return row

    model = FunctionModel(scripted)
    fix_costs(model, costs)
    generation = Generation(model, prompt, Sampling(temperature=0), most, eos, strategy=strategy)
    generation.start().stop_reason = None  # some templates end a prompt with an end token
    generation.advance(len(answer))
    return [step.drafted for step in generation.state.verifications]
