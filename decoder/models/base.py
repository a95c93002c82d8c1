"""What strategies need of a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from decoder._checks import refuse, token_ids
from decoder._errors import InputError
from decoder.models.chat import Conversation, TemplateOptions, Tools
from decoder.models.step import BlockingCache, Cache, Overlap, Pending, Step
from decoder.models.tokenizer import Tokenizer

if TYPE_CHECKING:
    from decoder._device import Device


@dataclass(frozen=True)
class Capabilities:
    """What a backend can do with one model."""

    batches: bool = False  # several sequences can share a step
    cancels: bool = False  # a step in flight can be stopped
    queues_steps: bool = False  # a GPU runs a launched step by itself, so overlapping the sampler takes no core
    no_rollback: str | None = None  # why its cache can't roll back, if it can't
    no_rivals: str | None = "its backend lacks them"  # why a step can't have rows that share a position, if it can't
    same_logits_at_any_width: bool = True
    same_logits_on_any_threads: bool = True


class Model(ABC):
    """Weights that any number of generations can share.

    `vocab_size` and `context_length` are None where unknown or unbounded. `eos` holds the end tokens.
    `threads` is all the cores that a generation may use, the sampler's included.
    """

    backend: str
    vocab_size: int | None
    context_length: int | None
    eos: tuple[int, ...]
    threads: int

    _tokenizer: Tokenizer | None = None
    _folder: Path | None = None  # of its checkpoint
    _device: "Device | None" = None  # where its steps leave their logits, or None for the host
    _capabilities = Capabilities()
    _facts: Mapping[str, Any] = {}  # what a benchmark records of it
    _generation_config: Mapping[str, Any] = {}

    @abstractmethod
    def _new_cache(self) -> Cache: ...

    def _launch(self, steps: Sequence[Step], overlap: Overlap | None = None) -> Pending:
        """One step for all of `steps`, of which only a backend that batches takes several.

        With `overlap` it returns at once, and leaves the caller a core. Without, it may take the step first.
        """
        (step,) = steps
        return cast(BlockingCache, step.cache).launch(step, overlap)

    def _why_no_rivals(self) -> str | None:
        """A backend that has to try them to know does so here, so that only those who use them pay for it."""
        return self._capabilities.no_rollback or self._capabilities.no_rivals

    def _with_head_sizes(self, sizes: Sequence[int]) -> "list[Model]":
        """This model's body under output heads of these sizes, for timing. Empty if the backend can't."""
        return []

    def _require_tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise InputError(f"this {self.backend} model has no tokenizer: work with token ids")
        return self._tokenizer

    def encode(
        self,
        text: str | Conversation,
        chat: bool = False,
        tools: Tools = None,
        template_options: TemplateOptions = None,
    ) -> list[int]:
        """Token ids of raw text. With `chat`, of one user turn or a list of `role` and `content` messages.

        The chat template also gets `tools`, as JSON schemas, and `template_options` such as `enable_thinking`.
        """
        tokenizer = self._require_tokenizer()
        if chat:
            messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
            return tokenizer.encode_chat(messages, tools, template_options)
        if not isinstance(text, str):
            refuse("text", text, "a string or, with chat=True, a list of messages with 'role' and 'content'")
        if tools or template_options:
            raise InputError("tools and template_options go to the chat template, so they need chat=True")
        return tokenizer.encode(text)

    def decode(self, ids: Any, *, special: bool = True) -> str:
        """The text of `ids`, without markers such as the end token if `special` is false."""
        return self._require_tokenizer().decode(token_ids("ids", ids, self.vocab_size), special)


def end_tokens(eos: Any, vocab_size: int | None) -> tuple[int, ...]:
    """One id or several, as a tuple."""
    ids = sorted(eos) if isinstance(eos, set | frozenset) else eos
    is_several = isinstance(ids, list | tuple | range) or getattr(ids, "ndim", 0) > 0
    return tuple(token_ids("eos", ids if is_several else [ids], vocab_size))
