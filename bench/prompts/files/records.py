"""Find where a record, of any file format, keeps its prompts."""

from typing import Any

from bench.prompts.files.conversations import ROLES, conversation, is_conversation, role_of, speaker, text_of
from bench.prompts.files.fields import LIST_FIELDS, PROMPT_FIELDS, Fields, listed, missing, parsed, plain, quoted
from bench.prompts.files.history import Logged
from bench.prompts.files.paths import Place, as_text, each_of, fill, for_each, paths_in, places, strings_in
from bench.prompts.files.reading import BadInput, Reading, ReadOptions, Skip
from bench.prompts.files.requests import PROMPT_IDS, Found, requests_of
from bench.prompts.files.responses import require_generation
from bench.prompts.files.settings import token_ids
from bench.prompts.files.unused import CONVERSATION, purpose_of, text_paths
from bench.prompts.prompt import Message, Prompt

_ENVELOPES = ("request", "body", "params", "request_body")
_NOTICES = ("info", "warning", "error")  # status lines that agents log among the turns


class Extraction:
    """The requests in one record.

    Text that reaches a prompt is removed from `record` or added to `used`, so that any other text can be reported.
    """

    def __init__(self, record: dict[str, Any], options: ReadOptions, reading: Reading) -> None:
        self.record, self._options, self._reading, self.used = record, options, reading, set[str]()
        self.field, self.template = options.field or "", ""  # where the prompt was, and the template that gives it
        self.style: str | None = None  # the name of the format, where it implies a chat
        self._turns: list[Message] = []
        self._around: tuple[dict[str, Any], ...] = (record,)
        self._request, self._prefix = Fields(record), ""
        while PROMPT_FIELDS.isdisjoint(self._request.places) and (inner := self._request.get(*_ENVELOPES, kind=dict)):
            name = next(key for holder, key in self._request.places.values() if holder[key] is inner)
            self._around, self._prefix, self._request = (inner, *self._around), f"{self._prefix}{name}.", Fields(inner)

    def requests(self) -> list[Logged]:
        options, found, requests, texts = self._options, [], list[Logged](), set[str]()
        if template := options.template:
            for path in {path for path in paths_in(template) if not self._flagged(path)}:
                self._reading.remarks[f"The template's {quoted(path)} is missing, and was left empty"] += 1
            for pinned, around in for_each(self.record, options.field or each_of(template), template):
                found.append(Found([fill(pinned, self._text_at)], self._turns, around or self._around, texts))
        elif options.field and not self._flagged(options.field):
            raise Skip(f"has no {quoted(options.field)}")
        for place in [] if template else self._flagged(options.field) if options.field else self._detected():
            self._turns = []
            found.append(Found(self._values(place, several=bool(options.field)), self._turns, place.around, texts))
        self.template = template or self.template or f"{{{self.field}}}"
        texts.update(self.used)
        answers, settings = (
            self._for_each_prompt(options.answer_field, found),
            self._for_each_prompt(options.settings_field, found),
        )
        for prompts, answer, setting in zip(found, answers, settings, strict=True):
            requests.extend(requests_of(prompts, answer, setting, self.used, self._reading))
        for logged in requests if template else ():
            logged.prompt.token_ids = ()  # the log's ids are for the text before the template
        self.style = self.style or ("chat" if requests and requests[0].prompt.messages else None)
        return requests or [Logged(Prompt(""))]

    def _flagged(self, path: str) -> list[Place]:
        """Where a flag's path leads. The file is refused only if no record has it."""
        if (found := [*places(self.record, path)]) or path not in self._reading.refusals:
            self._reading.refusals[path] = None if found else self._not_found(path)
        return found

    def _for_each_prompt(self, path: str | None, found: list[Found]) -> list[Any]:
        """What a flag's path leads to, for each prompt."""
        if not (values := path and [place.value for place in self._flagged(path)]):
            return [None] * len(found)
        self.used.update(strings_in(values))
        if len(values) not in (1, len(found)):
            raise BadInput(f"{quoted(path)} gives {len(values)} values for {len(found)} prompts. Give one for each.")
        return values if len(values) == len(found) else values * len(found)

    def _detected(self) -> list[Place]:
        """Where the prompt is, when no flag says."""
        request = self._request
        if len(names := [name for name in request.places if name in PROMPT_FIELDS]) > 1:
            # Alpaca's `text` repeats its other fields. The Responses API's `text` and `conversation` aren't prompts.
            ignored = ["input", "text"] if "instruction" in names and "input" in names else []
            ignored += ["conversation"] * (not request.get("conversation", kind=list))
            names = [name for name in names if name not in ignored]
            names = [name for name in names if request.get(name, kind=str | list)] or names[:1]
        if len(names) > 1:
            paths = [self._prefix + request.places[name][1] for name in names]
            raise BadInput(f"the prompt could be in any of {listed(paths)}. Pick with --field or --template.")
        names = names or [name for name in ("contents", *PROMPT_IDS) if name in request.places]
        if not names or isinstance(request.get(names[0]), dict):
            self.field = self._by_shape()
            return [*places(self.record, self.field)]
        holder, key = request.places[names[0]]
        self.field = self._prefix + key
        if names == ["contents"]:  # Gemini's clients keep the rest of a request apart
            holder |= request.take("config", kind=dict) or {}
        if names == ["instruction"] and isinstance(holder[key], str):
            extra = "input" if "input" in request.places else "context"  # the second is Dolly's name for it
            parts = (holder[key], as_text(request.take(extra, kind=object)))
            self.style = "Alpaca" if request.has(extra, "output") else None
            self.template = rf"{{{self.field}}}\n\n{{{self._prefix}{extra}}}" if parts[1] else ""
            holder[key] = "\n\n".join([part for part in parts if part.strip()])
        return [Place(holder, key, holder[key], self._around)]

    def _by_shape(self) -> str:
        """Where no field has a known name: the path to a conversation, or to records that are keyed by id."""
        require_generation(Fields(*self._around), [], len(self._around) > 1)
        found = {path: None for path, kind in text_paths(self.record) if kind == CONVERSATION}
        if len(found) > 1 and all(isinstance(value, dict) for value in self.record.values()):
            found = {"*." + path.partition(".")[2]: None for path in found}
        if len(found) > 1:
            raise BadInput(f"{listed(found)} each hold a conversation. Pick with --field.")
        shared = PROMPT_FIELDS.intersection(*(Fields(value).places for value in self.record.values()))
        if not found and not (len(shared) == 1 and len(self.record) > 1):
            raise self._not_found(None)
        return next(iter(found), f"*.{min(shared, default='')}")

    def _text_at(self, path: str) -> str:
        texts = []
        for place in (place for place in places(self.record, path) if place.value is not None):
            is_turns = is_conversation(parsed(place.value))
            self.used.update(() if is_turns else strings_in(place.value))
            texts += self._values(place, several=False) if is_turns else [place.value]
        return as_text(texts)

    def _values(self, place: Place, several: bool) -> list[Any]:
        """Texts, or lists of token ids. A conversation gives its last user turn."""
        name, value = plain(str(place.key)), place.value
        if isinstance(value, str) and (name in LIST_FIELDS or is_conversation(parsed(value))):
            value = place.holder[place.key] = Fields({name: value}).get(name, kind=list) or value
        if isinstance(value, str | None) or value == [] or (several and isinstance(value, int | float)):
            self.used.add(text := as_text(value))
            return [text]
        if not isinstance(value, list):
            raise self._not_found(None, f"holds {'an object' if isinstance(value, dict) else 'a number'}, not text")
        if isinstance(first := value[0], int):
            place.holder[place.key] = None  # so that the ids aren't searched for unused text
            return [token_ids(value)]
        if name == "turns" and isinstance(first, str):
            self.style, self.template = "MT-Bench", f"{{{self.field}[0]}}"
            return self._values(Place(value, 0, first, place.around), several=False)
        is_part = name == "contents" or (name == "content" and isinstance(first, dict))
        if is_part and not (speaker(first) or Fields(first).has("parts")):
            return [text_of(value)]
        if isinstance(first, list) and first and speaker(first[0]):
            turns = [turn for item in value for turn in (item if isinstance(item, list) else [item])]
            return [
                self._read_conversation(turns if "assistant" in map(role_of, turns) else first)
            ]  # later turns need answers
        if isinstance(first, dict):
            text = self._read_conversation(value)
            place.holder[place.key] = value if any(value) and name != "history" else None  # so it is read once
            return [text]
        if not (several or name == "prompt"):  # the completions API takes several prompts at once
            raise self._not_found(None, "holds a list, not text")
        return [text for item in enumerate(value) for text in self._values(Place(value, *item, ()), several)]

    def _read_conversation(self, turns: list[Any]) -> str:
        self.style = "ShareGPT" if "from" in turns[0] else "OpenAI chat"
        for notice in [item for item in turns if isinstance(item, dict) and item.get("type") in _NOTICES]:
            turns.remove(notice)
            self._reading.skipped["not a turn"] += 1
        if len(turns) > 1 and (speaker(turns[-1]) or "user") not in ROLES:
            turns.pop().clear()
            self._reading.skipped["a closing turn of an unknown role"] += 1
        self._turns = conversation(turns)
        if not (inputs := [turn for role in ("tool", "user") for turn in self._turns if turn.role == role]):
            raise Skip("no user turn")
        return inputs[-1].content

    def _not_found(self, field: str | None, problem: str = "") -> BadInput:
        """An error that lists the record's text fields. Each path that it lists works as --field."""
        shows_answers = field and field == self._options.answer_field
        found = sorted(text_paths(self.record), key=lambda pair: pair[1])
        paths = {
            path: 0 for path, kind in found if shows_answers or kind == CONVERSATION or purpose_of(path) != "silent"
        }
        return missing(paths, field, problem=problem and f"{quoted(self.field)} {problem}")
