"""Streamed ids as text."""

from collections.abc import Callable, Iterable, Iterator, Sequence

_CONTEXT_TOKENS = 8


def text_pieces(decode: Callable[[list[int]], str], prompt: Sequence[int], ids: Iterable[int]) -> Iterator[str]:
    """Yield text as soon as it is whole: a character may be split across tokens.

    Each token is decoded after those before it, since some tokenizers drop a leading space otherwise.
    """
    context, pending = list(prompt[-_CONTEXT_TOKENS:]), []
    for token in ids:
        pending.append(token)
        text = decode(context + pending)
        if not text.endswith("\ufffd"):
            yield text[len(decode(context)) :]
            context, pending = pending, []
    if pending:
        yield decode(context + pending)[len(decode(context)) :]
