"""Add the rest of a record to its prompt: earlier turns, tools, settings, times and the answer."""

import re
from collections.abc import Iterator
from copy import deepcopy
from functools import lru_cache
from itertools import chain, repeat
from typing import Any, NamedTuple

from bench.prompts.files import responses, settings
from bench.prompts.files.conversations import conversation, speaker, text_of, tools_of
from bench.prompts.files.fields import LIST_FIELDS, PROMPT_FIELDS, Fields, parsed, plain, plain_names
from bench.prompts.files.history import Logged
from bench.prompts.files.paths import as_text, strings_in
from bench.prompts.files.reading import Reading
from bench.prompts.prompt import Answer, Message, Prompt, joined

PROMPT_IDS = ("prompttokenids", "inputids")
_SYSTEM = ("system", "system_prompt", "instructions", "system_instruction")
# For speed, each part of a request is read only if the record has one of its field names.
_EARLIER = plain_names((*_SYSTEM, "history"))
_REQUEST_FIELDS = {"model", *settings.GROUPS, *settings.SETTINGS, *settings.API_FIELDS}
_OPTIONS = _REQUEST_FIELDS | plain_names("tools functions function tool_config chat_template_kwargs")
_METADATA = settings.LOG_FIELDS - {"id", "model"} | plain_names("conversation previous_response_id created path")
_KNOWN = _EARLIER | _OPTIONS | _METADATA | {*PROMPT_IDS} | responses.NAMES
_NOT_EXTRA = (_KNOWN | PROMPT_FIELDS | {"id", "category", "contents"}) - settings.API_FIELDS
_COMPLETIONS = re.compile(r"(?<!chat)/completions?\b|text_completion")
_TEMPLATED = re.compile(r"\s*(<s>|<bos>)?\s*(<[|\uff5c][\w\u2581]+[|\uff5c]>|\[INST\]|<start_of_turn>)")


class Found(NamedTuple):
    values: list[Any]  # texts, or lists of token ids
    turns: list[Message]  # for a conversation. `values` then holds its last user turn
    around: tuple[dict[str, Any], ...]  # the request, then the objects around it
    texts: set[str]  # the record's texts that are in the prompts already


def _category(label: object) -> str | None:
    return (as_text(label).replace("\n", ", ") if isinstance(label, list) else as_text(label)).strip() or None


@lru_cache(maxsize=256)
def _is_bare(key: str, keys: tuple[str, ...]) -> bool:
    others = {plain(other) for other in keys if other not in (key, "category")}
    is_alone = others.isdisjoint(_KNOWN | PROMPT_FIELDS | responses.SIGNS | {"category"})
    return is_alone and key in keys and plain(key) not in {*_KNOWN, *LIST_FIELDS, "instruction", "category"}


def bare_prompt(record: dict[str, Any], key: str) -> Prompt | None:
    """A fast path for a record whose only useful field is `key`, as in most large data sets."""
    if not (_is_bare(key, tuple(record)) and isinstance(text := record[key], str)) or text.lstrip()[:1] == "[":
        return None
    record[key], category = None, _category(record.pop("category")) if "category" in record else None
    return Prompt(text, category=category, raw=bool(_TEMPLATED.match(text)))


def _earlier_turns(found: Found, request: Fields, used: set[str]) -> list[Message]:
    """The system turn and the history, where they have fields of their own."""
    given = request.get(*_SYSTEM, kind=list) or request.get(*_SYSTEM)
    given = Fields(given).get("parts") or given
    is_text = isinstance(given, str) or (isinstance(given, list) and isinstance(given[0], dict))
    system = text_of(deepcopy(given)) if is_text else ""
    is_new = system.strip() and system not in found.texts and Message("system", system) not in found.turns
    earlier = [Message("system", system)] if is_new else []
    history = request.get("history", kind=list) or []
    if all(isinstance(pair, list) and [type(text) for text in pair] == [str, str] for pair in history):
        earlier += [Message(*turn) for pair in history for turn in zip(("user", "assistant"), pair, strict=True)]
    else:
        earlier += conversation(deepcopy(history := history if all(map(speaker, history)) else []))
    used.update(strings_in([given if is_text else None, history]))
    return earlier


def _options(layers: tuple[Any, ...], found: Found, used: set[str], reading: Reading) -> dict[str, Any]:
    """The prompt's tools, settings and other fields. `layers` are the request's objects."""
    inner, request = Fields(*layers), Fields(*layers, *found.around[1:])
    tools = request.get("tools", "functions", "function", kind=list) or [request.get("function", kind=dict)]
    tools = [*tools, *(Fields(request.get("tool_config", kind=dict)).get("tools", kind=list) or ())]
    sampling, options = settings.settings_of(request, reading), request.get("chat_template_kwargs", kind=dict) or {}
    is_request, extra = len(found.around) > 1 or layers[0] or not _REQUEST_FIELDS.isdisjoint(inner.places), {}
    is_row = len(found.around) == 1 and reading.container.startswith(("CSV", "TSV", "xlsx"))  # may have any columns
    for name in [name for name in inner.places if is_request and (not is_row or name in settings.API_FIELDS)]:
        holder, key = inner.places[name]
        is_other = name not in _NOT_EXTRA or (name == "text" and isinstance(holder[key], dict))  # an output's format
        if is_other and (value := holder[key]) not in (None, "", *found.texts) and not name.startswith("litellm"):
            extra[key] = value
            used.update(strings_in(value) if name in settings.API_FIELDS else ())
    used.update(strings_in([tools, options]) if any(tools) or options else ())
    limit, defined = sampling.pop("max_tokens", None), tuple(tools_of(filter(None, tools)))
    return {"tools": defined, "max_tokens": limit, "sampling": sampling, "template_options": options, "extra": extra}


def _split(turns: list[Message], text: str) -> tuple[list[Message], list[Message]]:
    """The turns that follow the last user turn or tool result are the answer."""
    end = max([place for place, turn in enumerate(turns, start=1) if turn.role in ("user", "tool")])
    while end < len(turns) and turns[end].role == "system":
        end += 1
    for last_user_turn in [turn for turn in turns if turn.role == "user"][-1:]:
        last_user_turn.content = text  # which a template may have changed
    return turns[:end], turns[end:]


def _metadata(outer: Fields, response: list[Any], used: set[str], reading: Reading) -> dict[str, Any]:
    """The prompt's conversation and times, and whether it was a completion."""
    body, kept = Fields(*response), outer.get("conversation", kind=str | dict) if outer.has("input") else None
    if kept or outer.get("previous_response_id"):
        reading.remarks["The history was kept on the server, and is not in the log"] += 1
    used.update(strings_in(kept))
    name = as_text(Fields(kept).get("id") or kept or outer.get(*settings.CONVERSATION_IDS))
    endpoint = f"{outer.get('url', 'endpoint', 'path')} {body.get('object')}"
    is_raw = _COMPLETIONS.search(endpoint) or Fields(*body.get("choices", kind=list) or ()).has("text")
    times = settings.times_of(Fields(*outer.objects, *response), reading)
    return {"conversation": name or None, "raw": bool(is_raw), **times}


def requests_of(found: Found, answered: Any, set_by: Any, used: set[str], reading: Reading) -> Iterator[Logged]:
    """One for each choice. `answered` and `set_by` are what --answer-field and --settings-field lead to."""
    outer = Fields(*found.around) if answered is None else Fields({"response": answered}, *found.around)
    names, is_log, shared, links = outer.places, len(found.around) > 1, {}, []
    response = [] if responses.NAMES.isdisjoint(names) else responses.response_of(outer)
    if response or is_log or not responses.SIGNS.isdisjoint(names):
        responses.require_generation(outer, response, is_log)
    if response or not _METADATA.isdisjoint(names):
        shared, body = _metadata(outer, response, used, reading), Fields(*response)
        links = [body.get("object") == "response" and str(body.get("id")), outer.get("previous_response_id", kind=str)]
    if is_log or set_by or not _OPTIONS.isdisjoint(names):
        groups = [outer.get(name, kind=dict) for name in names if name in settings.GROUPS]
        shared |= _options((parsed(set_by), found.around[0], *groups), found, used, reading)
    if "category" in names:
        shared["category"] = _category(label := outer.get("category"))
        used.update(strings_in(label))
    earlier = [] if _EARLIER.isdisjoint(names) else _earlier_turns(found, outer, used)
    listed = Fields(*response).get("choices", "candidates", kind=list) if response else None
    choices: list[list[Any]] = [[*responses.inwards(choice), *response] for choice in listed] if listed else [response]
    # Given several prompts, the completions API returns the same number of choices for each.
    values = [value for value in found.values for _ in range(len(choices) // len(found.values) or 1)]
    for value, choice in zip(values, chain(choices, repeat([])), strict=False):
        fields, text = Fields(*choice, *outer.objects) if choice else outer, value if isinstance(value, str) else ""
        ids = value if value is not text else fields.get(*PROMPT_IDS, kind=list) or outer.get(*PROMPT_IDS, kind=list)
        answer = responses.answer_of(choice, fields, reading)
        answer = answer or (Answer(as_text(answered)) if answered not in (None, "") and not response else None)
        turns, closing = _split(found.turns, text) if found.turns else ([], [])
        turns = earlier + (turns or [Message("user", text)]) if earlier or shared.get("tools") else turns
        prompt = Prompt(text, tuple(turns), token_ids=settings.token_ids(ids), answer=answer, **shared)
        prompt.raw = bool(text and not turns and (prompt.raw or _TEMPLATED.match(text)))
        if is_transcript := bool(closing) and not answer:
            closing_turn = joined([turn for turn in closing if turn.role == "assistant"])
            prompt.answer = answer = Answer.of(closing_turn)
            if closing_turn.time:
                prompt.started, prompt.ended = turns[-1].time, closing_turn.time
        if [turn for turn in closing if turn.content not in (answer.text if answer else "")]:
            reading.remarks["A turn after the last user turn was left out"] += 1
        yield Logged(prompt, is_transcript, *links)
