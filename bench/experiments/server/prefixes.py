"""The part of a prompt that earlier requests would have left in the server's cache, such as a system prompt."""

import json
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Content = Mapping[str, Any]

_LEAST_CHARACTERS, _CHARACTERS_A_TOKEN = 128, 4
# With a tenth or less in common, llama-server passes a slot over, and may restore an earlier copy of the whole prompt.
_LEAST_SHARE = 0.15
_MARK = 16  # characters past the shared part, by which llama-server finds the slot that holds such a copy


def _parts(content: Content) -> tuple[str, ...]:
    """In the order in which a template writes them. Contents that begin alike sort together."""
    if "messages" not in content:
        return ("", str(content["prompt"]))
    head = json.dumps({name: value for name, value in content.items() if name != "messages"})
    return head, *(
        f"{message.get('role')} {message.get('content')} {message.get('tool_calls')}" for message in content["messages"]
    )


def nearest_earlier(contents: Sequence[Content]) -> Iterator[Sequence[Content]]:
    """For each, the one or two before it among which is the longest common prefix. A repeat doesn't count as one."""
    keys, earlier = list[tuple[str, ...]](), list[tuple[Content, Sequence[Content]]]()
    for content in contents:
        at = bisect_left(keys, key := _parts(content))
        if keys[at : at + 1] != [key]:
            keys.insert(at, key)
            earlier.insert(at, (content, [neighbour for neighbour, _ in earlier[max(0, at - 1) : at + 1]]))
        yield earlier[at][1]


def _common(ours: Sequence[Any], theirs: Sequence[Any]) -> int:
    shorter = min(len(ours), len(theirs))
    return next((at for at in range(shorter) if ours[at] != theirs[at]), shorter)


def _opening(ours: Any, theirs: Any, mark: int) -> tuple[int, Any]:
    """How much they have in common, and that with a mark, which never reaches the end."""
    common = _common(ours, theirs) if type(ours) is type(theirs) else 0
    return common, ours[: common + min(mark, (len(ours) - common) // 2)]


def _shared(content: Content, other: Content) -> tuple[int, Content]:
    """The characters that they have in common, and content that holds those."""
    if "messages" not in content:
        size = 1 if isinstance(content["prompt"], str) else _CHARACTERS_A_TOKEN
        common, opening = _opening(content["prompt"], other.get("prompt"), _MARK // size)
        return common * size, {"prompt": opening}
    ours, theirs = _parts(content), _parts(other)
    if not (same := min(_common(ours, theirs), len(ours) - 1)):
        return 0, {}
    *messages, last = content["messages"][:same]
    their_last: Content = next(iter(other["messages"][same - 1 :]), {})
    text = last.get("content") if isinstance(last.get("content"), str) else ""
    common, opening = _opening(text, their_last.get("role") == last.get("role") and their_last.get("content"), _MARK)
    messages.append({**last, "content": opening or "."})
    if last.get("role") != "user":  # templates differ on any other ending
        messages.append({"role": "user", "content": "."})
    return sum(map(len, ours[:same])) + common, {**content, "messages": messages}


def primer_for(content: Content, earlier: Sequence[Content]) -> Content | None:
    """None where too little is shared to matter."""
    size, primer = max((_shared(content, other) for other in earlier), key=lambda found: found[0], default=(0, None))
    return primer if size >= max(_LEAST_CHARACTERS, _LEAST_SHARE * sum(map(len, _parts(content)))) else None
