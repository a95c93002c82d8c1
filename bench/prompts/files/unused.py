"""Find where a record has text, so that a note can name any prose that did not reach a prompt."""

import re
import shlex
from collections import Counter
from collections.abc import Container, Iterator
from functools import lru_cache
from typing import Any

from bench.prompts.files.conversations import is_conversation
from bench.prompts.files.fields import PROMPT_FIELDS, listed, parsed, root
from bench.prompts.files.paths import paths_in

Used = Container[str]  # the texts that reached a prompt
_MAY_HOLD_TEXT = (str, dict, list, tuple)
_ANSWERS = "(answer|output|response|completion|solution|reference|target|rationale|explanation|test|ground_?truth)s?"
# These fields hold the answer as often as part of the prompt. A note names them, but leaves them out of its template.
_DOUBTFUL = "gold|ideal|expected|correct|best|chosen|rejected|label|reply|result|prediction|generated|generation|tgt"
_DOUBTFUL += "|assistant|reasoning|cot|proof|summary|summarie|highlight|translation|code|sql|patch"
_MAY_ANSWER = re.compile(rf"(?<![a-z])({_ANSWERS}|({_DOUBTFUL})s?)(?![a-z])")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|\s+")
_NAMES = {
    # Under these names even one word or a number is part of the prompt.
    "part": r"[a-e]|(answer_)?(option|choice|ending)(s|_?\w)|context|passage|hint|" + "|".join(PROMPT_FIELDS),
    "silent": rf"(.*[_.-])?({_ANSWERS})(_?body)?([.\[].*)?|headers|error",
    "label": r"(.*[_-])?(id|date|label|category|type|subject|topic|tag|name|model|source|level|difficulty|ms)s?",
}
_MONTH_OR_DAY = r"(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\b"
_DATE = rf"(?=.*\d)([\d\s,./:+-]|{_MONTH_OR_DAY}|[ap]m|utc|gmt|[tz]){{1,60}}"
# From U+0E00 on lie the scripts that put no space between words.
_WORD_OR_DATE = re.compile(rf"[^\s\u0e00-\U0010ffff]*(?<![.?!])|\w{{1,6}}|(?i:{_DATE})")
_MOST_COUNTED, _LONGEST_NOTE = 20, 230  # fields, and characters
CONVERSATION, PROSE, WORD = range(3)  # the kinds of text


@lru_cache(maxsize=1024)
def purpose_of(name: str) -> str:
    name = _WORD_BREAK.sub("_", name.strip()).casefold()
    return next((purpose for purpose, names in _NAMES.items() if re.fullmatch(names, name)), "unknown")


def text_paths(value: Any, used: Used | None = None, path: str = "", purpose: str = "") -> Iterator[tuple[str, int]]:
    """Each path to text, with its kind. Given `used`, only unused text, by paths that work in a template."""
    if used is None and is_conversation(value := parsed(value)):
        yield path, CONVERSATION
    elif isinstance(value, dict) and not (used is not None and path and value.get("role") == "assistant"):
        for key, item in value.items():
            # A key that is a sentence, as some quizzes' choices are, is text itself.
            if used is not None and path and key.count(" ") > 2 and key not in used:
                yield path, PROSE
            elif item and isinstance(item, _MAY_HOLD_TEXT) and (used is None or purpose_of(key) != "silent"):
                inner = text_paths(item, used, f"{path}.{key}" if path else key, purpose_of(key))
                is_spelt = used is None or not (path and re.search(r'[{}"]', key))
                yield from inner if is_spelt else ((path, kind) for _, kind in inner)
    elif isinstance(value, list | tuple):
        for item in [item for item in value if item and isinstance(item, _MAY_HOLD_TEXT)]:
            yield from text_paths(item, used, path if isinstance(item, str) else f"{path}[*]", purpose)
    elif isinstance(value, str) and (text := value.strip()) and value not in (used or ()):
        is_label = purpose == "label" and len(text) < 40 and text.count(" ") < 3 and text[-1] not in ".?!。？"
        yield path, WORD if is_label or (purpose != "part" and _WORD_OR_DATE.fullmatch(text)) else PROSE


def prose_paths(value: Any, used: Used = ()) -> list[str]:
    return [*{path: None for path, kind in text_paths(value, used) if kind == PROSE}]


class Unused:
    """Counts the records in which each field held unused prose, and suggests a template that includes it."""

    def __init__(self) -> None:
        self._counts, self._template = Counter[str](), ""
        self._leads: dict[str, bool] = {}  # whether each stands before the prompt in its record

    def add(self, record: dict[str, Any], used: Used, template: str) -> None:
        for path in prose_paths(record, used) if any(record.values()) else ():
            if path not in self._counts and len(self._counts) <= _MOST_COUNTED:
                self._template, self._counts[path] = max(self._template, template, key=len), 0
                prompt = "".join(paths_in(template)[:1])
                first = next((name for name in map(root, record) if name in (root(path), root(prompt))), None)
                is_outer = root(path) == root(prompt) and path.count("[*]") < prompt.count("[*]")
                self._leads[path] = first != root(prompt) or is_outer
            self._counts.update({path} & self._counts.keys())

    def _note(self, named: list[str], records: int) -> str:
        more, times = " and more fields" * (len(self._counts) > len(named)), max(self._counts[path] for path in named)
        hinted = [path for path in named if not _MAY_ANSWER.search(_WORD_BREAK.sub("_", path).casefold())]
        turns = self._template[1:-1].removesuffix("[0]")  # a path through all of them includes the first
        prompt = [] if any(path.partition("[*][*]")[0] == turns for path in hinted) else [self._template]
        before, after = ([f"{{{path}}}" for path in hinted if self._leads[path] == side] for side in (True, False))
        template = shlex.quote(r"\n\n".join([*before, *prompt, *after]))
        hint = f" --template {template} includes {'it' if hinted == named else listed(hinted)}." if hinted else ""
        text = "Text after the first item of" if named == [turns] and self._template.endswith("[0]}") else "Text in"
        return f"{text} {listed(named)}{more} ({times:,} of {records:,} records) is not in the prompts.{hint}"

    def notes(self, records: int) -> list[str]:
        notes = [self._note([*self._counts][:count], records) for count in range(len(self._counts), 0, -1)]
        return [note for note in notes if len(note) <= _LONGEST_NOTE][:1] or notes[-1:]
