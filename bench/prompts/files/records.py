"""Find where a record, of any file format, keeps its prompts."""

from typing import Any

from bench.prompts.files.conversations import ROLES, conversation, is_conversation, speaker, text_of
from bench.prompts.files.fields import LIST_FIELDS, PROMPT_FIELDS, Fields, listed, missing, parsed, plain, quoted, root
from bench.prompts.files.paths import Place, as_text, fill, places, strings_in
from bench.prompts.files.reading import BadInput, Reading, ReadOptions, Skip
from bench.prompts.files.requests import PROMPT_IDS, Found, requests_of
from bench.prompts.files.responses import check_is_traffic
from bench.prompts.files.settings import token_ids
from bench.prompts.files.unused import Kind, text_paths
from bench.prompts.prompt import Message, Prompt
from bench.prompts.turns import Last

_ENVELOPES = ("request", "body", "params", "request_body")


class Extraction:
    """What the prompts use is taken out of `record`, or else listed in `used`."""

    def __init__(self, record: dict[str, Any], options: ReadOptions, reading: Reading) -> None:
        self.record, self._options, self._reading = record, options, reading
        self.used: set[str] = set()
        self.found: set[str] = set()  # the flags' paths that led somewhere
        self.field = self.template = ""  # where the prompt was, and the template that would give it
        self.style: str | None = None  # the name of the format, where it implies a chat
        self._turns: list[Message] = []
        self._around: tuple[dict[str, Any], ...] = (record,)
        self._request, self._prefix = Fields(record), ""
        while PROMPT_FIELDS.isdisjoint(self._request.places) and (inner := self._request.get(*_ENVELOPES, kind=dict)):
            name = next(key for own, key in self._request.places.values() if own[key] is inner)
            self._around, self._prefix, self._request = (inner, *self._around), f"{self._prefix}{name}.", Fields(inner)

    def requests(self) -> list[Last]:
        options, found = self._options, list[Found]()
        if options.template:
            found.append(Found([fill(options.template, self._text_at)], self._turns, self._around))
        for place in [] if options.template else self._at(options.field) if options.field else self._usual():
            self._turns = []
            found.append(Found(self._values(place, several=bool(options.field)), self._turns, place.around))
        self.template = options.template or self.template or f"{{{self.field}}}"
        named = zip(self._named(options.answer_field, found), self._named(options.settings_field, found), strict=True)
        texts = {*self.used}
        found = [Found(*own[:3], texts, *pair) for own, pair in zip(found, named, strict=True)]
        requests = [last for own in found for last in requests_of(own, self.used, self._reading)]
        self.style = self.style or ("chat" if any(last.prompt.messages for last in requests) else None)
        return requests or [Last(Prompt(""))]

    def _named(self, path: str | None, found: list[Found]) -> list[Any]:
        """What a flag's path leads to, for each prompt."""
        values = [place.value for place in places(self.record, path)] if path else []
        self.found.update([path] if path and values else ())
        self.used.update(strings_in(values))
        if len(values) not in (0, 1, len(found)):
            raise BadInput(f"{quoted(path)} gives {len(values)} values for {len(found)} prompts. Give one for each.")
        return values if len(values) == len(found) else (values or [None]) * len(found)

    def _at(self, path: str) -> list[Place]:
        if not Fields(self.record).has(path, root(path)) and not any(places(self.record, path)):
            raise self.lacks(path)
        self.field = path
        return [*places(self.record, path)]

    def _usual(self) -> list[Place]:
        request = self._request
        names = [name for name in request.places if name in PROMPT_FIELDS]
        if len(names) > 1:
            # Alpaca's `text` is its other fields again. The Responses API's `text` and `conversation` are no prompts.
            beside = ["input", "text"] if {"instruction", "input"} <= {*names} else []
            beside += ["conversation"] * (not request.get("conversation", kind=list))
            names = [name for name in names if name not in beside]
            names = [name for name in names if request.get(name, kind=str | list)] or names[:1]
        if len(names) > 1:
            raise BadInput(f"the prompt could be in any of {listed(names)}. Pick with --field or --template.")
        names = names or [name for name in map(plain, PROMPT_IDS) if name in request.places]
        if not names or isinstance(request.get(names[0]), dict):
            return self._at(self._by_shape())
        holder, key = request.places[names[0]]
        self.field = self._prefix + key
        if names == ["instruction"] and isinstance(holder[key], str):
            extra = "input" if request.has("input") else "context"  # the second is Dolly's name for it
            parts = (holder[key], as_text(request.take(extra, kind=object)))
            self.style = "Alpaca" if request.has(extra, "output") else None
            self.template = rf"{{{self.field}}}\n\n{{{self._prefix}{extra}}}" if parts[1] else ""
            holder[key] = "\n\n".join(part for part in parts if part.strip())
        return [Place(holder, key, self._around)]

    def _by_shape(self) -> str:
        """The path of the record's conversation, or of records that it holds under their ids."""
        check_is_traffic(Fields(*self._around), [], len(self._around) > 1)
        found = {path: None for path, kind in text_paths(self.record) if kind == Kind.CONVERSATION}
        if len(found) > 1 and all(isinstance(own, dict) for own in self.record.values()):
            found = {"*." + path.partition(".")[2]: None for path in found}
        if len(found) > 1:
            raise BadInput(f"{listed(found)} each hold a conversation. Pick with --field.")
        shared = PROMPT_FIELDS.intersection(*(Fields(own).places for own in self.record.values()))
        if not found and not (len(shared) == 1 and len(self.record) > 1):
            raise self.lacks(None)
        return next(iter(found), f"*.{min(shared, default='')}")

    def _text_at(self, path: str) -> str:
        texts = []
        for place in (place for place in places(self.record, path) if place.value is not None):
            self.found.add(path)
            is_turns = is_conversation(parsed(place.value))
            self.used.update(() if is_turns else strings_in(place.value))
            texts += self._values(place, several=False) if is_turns else [place.value]
        return as_text(texts)

    def _values(self, place: Place, several: bool) -> list[Any]:
        """Texts, or lists of token ids. A conversation gives its last user turn."""
        name, value = plain(str(place.key)), place.value
        if isinstance(value, str) and (name in LIST_FIELDS or is_conversation(parsed(value))):
            value = place.holder[place.key] = Fields({name: value}).get(name, kind=list) or value
        if isinstance(value, str | None) or value == []:
            self.used.add(value or "")
            return [value or ""]
        if isinstance(value, list):
            if isinstance(value[0], int):
                place.holder[place.key] = None  # or each id would be searched for prose
                return [token_ids(value)]
            if name == "turns" and isinstance(value[0], str):
                self.style, self.template = "MT-Bench", f"{{{self.field}[0]}}"
                return self._values(Place(value, 0, place.around), several=False)
            if name == "content" and isinstance(value[0], dict) and not speaker(value[0]):
                return [text_of(value)]
            if isinstance(value[0], dict) or (isinstance(value[0], list) and value[0] and speaker(value[0][0])):
                place.holder[place.key] = None if name == "history" else value  # or it would be read again
                return [self._converse([turn for own in value for turn in (own if isinstance(own, list) else [own])])]
            if several or name == "prompt":  # the completions API takes several prompts at once
                return [own for at in range(len(value)) for own in self._values(Place(value, at, ()), several=False)]
        what = "a list" if isinstance(value, list) else "an object" if isinstance(value, dict) else "a number"
        raise BadInput(f"{quoted(self.field)} holds {what}, not text. Pick from {listed(self._paths())} with --field.")

    def _converse(self, turns: list[Any]) -> str:
        self.style = "ShareGPT" if Fields(turns[0]).has("from") else "OpenAI chat"
        if len(turns) > 1 and (speaker(turns[-1]) or "user") not in ROLES:
            turns.pop().clear()
            self._reading.skipped["a closing turn of an unknown role"] += 1
        self._turns = conversation(turns)
        if not (said := [turn for role in ("tool", "user") for turn in self._turns if turn.role == role]):
            raise Skip("no user turn")
        return said[-1].content

    def _paths(self) -> dict[str, None]:
        """Each of them works as --field."""
        return {path: None for path, kind in sorted(text_paths(self.record), key=lambda own: own[1])}

    def lacks(self, field: str | None) -> BadInput:
        return missing(self._paths(), field)
