"""Every assistant turn is a request, and counts once however often later requests send it again."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, count, groupby
from typing import NamedTuple

from bench.prompts.prompt import Answer, Message, Prompt, joined

_MOST_REMEMBERED = 200_000  # keys, three to a request
_MOST_WAITING_CHARS, _LEAST_CHARS = 32_000_000, 4000  # of requests that a later one's history may answer


class Last(NamedTuple):
    """A conversation's last request, or a plain prompt."""

    prompt: Prompt
    is_transcript: bool = False  # the answer was only the conversation's closing turn
    response_id: str | None = None  # by which the Responses API links requests
    continues: str | None = None


class _Keys(NamedTuple):
    """Ways to know an exchange again, the surest first. Clients drop old turns, and change system turns and answers."""

    whole: int
    last_two_turns: int
    prompt: int


class _Queued(NamedTuple):
    prompt: Prompt
    chars: int = _LEAST_CHARS
    waits_as: int | None = None  # the key of its prompt, if it has no answer yet


def _gist(turn: Message) -> tuple[object, ...]:
    """What stays the same when a client sends a turn back."""
    return turn.role, turn.content.strip(), *(call.name for call in turn.tool_calls)


def _answers_in(turns: Sequence[Message]) -> list[tuple[int, Message]]:
    """Each with where it starts. A greeting that no one asked for is none."""
    found, place, is_asked = [], 0, False
    for role, group in groupby(turns, lambda turn: turn.role):
        own = [*group]
        found += [(place, own[0] if len(own) == 1 else joined(own))] if role == "assistant" and is_asked else []
        place, is_asked = place + len(own), is_asked or role in ("user", "tool")
    return found


def _earlier_request(last: Prompt, start: int, said: Message) -> Prompt:
    turns = last.messages[:start]
    text = next(turn.content for role in ("user", "tool") for turn in reversed(turns) if turn.role == role)
    started = turns[-1].time if said.time else None
    return replace(last, text=text, messages=turns, answer=Answer.of(said), started=started, ended=said.time)


class RequestQueue:
    """Takes each record's last request, and gives all requests in their order."""

    def __init__(self) -> None:
        self._conversations: OrderedDict[object, str | None] = OrderedDict()  # None for a prompt's shared examples
        self._queue: OrderedDict[int, _Queued] = OrderedDict()
        self._waiting: dict[int, list[int]] = {}
        self._numbers, self._names, self._chars = count(), count(1), 0

    def _remember(self, keys: Sequence[object], conversation: str | None) -> None:
        for key in keys:
            self._conversations[key] = conversation
            self._conversations.move_to_end(key)
        while len(self._conversations) > _MOST_REMEMBERED:
            self._conversations.popitem(last=False)

    def _enqueue(self, queued: _Queued) -> None:
        self._queue[number := next(self._numbers)] = queued
        self._chars += queued.chars
        if queued.waits_as is not None:
            self._waiting.setdefault(queued.waits_as, []).append(number)

    def _answer(self, key: int, said: Message) -> str | None:
        """Returns the conversation of the request that waited."""
        asked = self._queue[number := self._stop_waiting(key)]
        self._queue[number] = _Queued(replace(asked.prompt, answer=Answer.of(said)), asked.chars)
        return asked.prompt.conversation

    def _stop_waiting(self, key: int) -> int:
        number = self._waiting[key].pop(0)
        if not self._waiting[key]:
            del self._waiting[key]
        return number

    def add(self, last: Last) -> None:
        prompt, turns = last.prompt, last.prompt.messages
        chars = _LEAST_CHARS + len(prompt.text) + sum(len(turn.content) for turn in turns)
        if not (turns or last.response_id or last.continues):
            return self._enqueue(_Queued(prompt, chars))
        tools = hash(repr(prompt.tools))
        before = [*accumulate(map(_gist, turns), lambda key, gist: hash((key, gist)), initial=tools)]

        def keys(start: int, said: Message) -> _Keys:
            asked = _gist(turns[start - 1]) if start else prompt.text
            return _Keys(hash((before[start], _gist(said))), hash((asked, _gist(said))), before[start])

        history, new, known = _answers_in(turns), list[tuple[int, Message]](), self._conversations.get(last.continues)
        for start, said in reversed(history):
            if seen := [key for key in keys(start, said) if key in self._conversations]:
                is_awaited = before[start] in self._waiting
                known = self._answer(before[start], said) if is_awaited else known or self._conversations[seen[0]]
                break
            new.append((start, said))
        prompt = replace(prompt, conversation=prompt.conversation or known or f"#{next(self._names)}")
        # Token ids are exact, and the history has none.
        for start, said in reversed([] if prompt.token_ids else new):
            self._enqueue(_Queued(_earlier_request(prompt, start, said)))
        if new and not last.is_transcript:
            self._remember([keys(*new[0]).whole], None)
        own = keys(len(turns), prompt.answer.as_message()) if prompt.answer else (before[-1],)
        links = [last.response_id] if last.response_id else []
        self._remember([*(own[:1] if last.is_transcript else own if turns else ()), *links], prompt.conversation)
        return self._enqueue(_Queued(prompt, chars, before[-1] if turns and not prompt.answer else None))

    def ready(self, is_the_end: bool = False) -> Iterator[Prompt]:
        while self._queue:
            number, (prompt, chars, key) = next(iter(self._queue.items()))
            if key is not None:
                if self._chars <= _MOST_WAITING_CHARS and not is_the_end:
                    return
                self._stop_waiting(key)
            del self._queue[number]
            self._chars -= chars
            yield prompt
