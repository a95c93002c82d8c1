"""A conversation's prompts as token ids, at the cost of each one's new turns alone.

A template may rewrite the last few turns when more follow. So the change is worked out on a short copy of the
conversation, and checked against the whole whenever that has doubled.
"""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bench.engines.drafting.index import Ints, shared_start
from bench.prompts.prompt import Message, Prompt

_MOST_CONVERSATIONS = 128  # that may take turns in a log
_LEAST_TURNS = 6


class _Latest(NamedTuple):
    prompt: Prompt
    ids: Ints
    checked_turns: int


def _last_place(turns: tuple[Message, ...], role: str, before: int) -> int:
    return next((place for place in range(before - 1, -1, -1) if turns[place].role == role), 0)


class Growing:
    def __init__(self, render: Callable[[Prompt], Ints]) -> None:
        self._render = render
        self._latest: OrderedDict[str | None, _Latest] = OrderedDict()
        self._checked: set[bool] = set()  # with a new user message, and with only tools' results
        self._is_sound = True  # not for a template that moves the system turn or the tools along

    def _extended(self, latest: _Latest, prompt: Prompt, asks_again: bool) -> Ints | None:
        turns, known = prompt.messages, len(latest.prompt.messages)
        # Reasoning is dropped from the turns since the user's last message, once there is another.
        start = _last_place(turns, "assistant", _last_place(turns, "user", known) if asks_again else known)
        opening = next(
            place for place, turn in enumerate((*turns[:known], Message("assistant", ""))) if turn.role == "assistant"
        )
        if start < max(opening, 1):
            return None
        stubs = tuple(replace(turn, content="a") for turn in turns[:opening])
        short = replace(prompt, tools=prompt.tools[:1])
        before, after = (self._render(replace(short, messages=stubs + turns[start:end])) for end in (known, len(turns)))
        shared = shared_start(before, after)
        return np.concatenate([latest.ids[: len(latest.ids) - len(before) + shared], after[shared:]])

    def ids(self, prompt: Prompt) -> Ints:
        latest, turns, ids = self._latest.pop(prompt.conversation, None), prompt.messages, None
        known, asks_again = len(latest.prompt.messages) if latest else 0, False
        if latest and self._is_sound and known >= _LEAST_TURNS and latest.prompt.messages == turns[:known]:
            asks_again = any(turn.role == "user" for turn in turns[known:])
            is_alike = (latest.prompt.tools, latest.prompt.template_options) == (prompt.tools, prompt.template_options)
            ids = self._extended(latest, prompt, asks_again) if is_alike else None
        if ids is not None and latest and asks_again in self._checked and len(turns) < 2 * latest.checked_turns:
            self._latest[prompt.conversation] = _Latest(prompt, ids, latest.checked_turns)
            return ids
        whole = self._render(prompt)
        if ids is not None:
            self._is_sound = np.array_equal(ids, whole)
            self._checked.add(asks_again)
        self._latest[prompt.conversation] = _Latest(prompt, whole, len(turns))
        if len(self._latest) > _MOST_CONVERSATIONS:
            self._latest.popitem(last=False)
        return whole
