"""A prompt with all that its record holds of the request and the response."""

import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from itertools import chain, repeat
from typing import Any, NamedTuple

from bench.prompts.files import responses, settings
from bench.prompts.files.conversations import conversation, speaker, text_of, tools_of
from bench.prompts.files.fields import PROMPT_FIELDS, TEXT_FIELDS, Fields, parsed, plain, plain_names
from bench.prompts.files.paths import as_text, strings_in
from bench.prompts.files.reading import Reading
from bench.prompts.prompt import Answer, Message, Prompt, joined
from bench.prompts.turns import Last

PROMPT_IDS = plain_names("prompt_token_ids input_ids")
_SYSTEM = ("system", "system_prompt", "instructions", "system_instruction")
# Each part of a record is read only where one of its names is there.
_EARLIER = plain_names((*_SYSTEM, "history"))
_OF_A_REQUEST = {"model", *settings.GROUPS, *settings.SETTINGS, *settings.API_FIELDS}
_OPTIONS = _OF_A_REQUEST | plain_names("tools functions function tool_config chat_template_kwargs")
_CIRCUMSTANCES = settings.OF_THE_LOG - {"id", "model"} | plain_names("conversation previous_response_id created path")
_BESIDE = _EARLIER | _OPTIONS | _CIRCUMSTANCES | PROMPT_IDS | responses.NAMES
_NOT_EXTRA = (_BESIDE | PROMPT_FIELDS | {"id", "category", "contents"}) - settings.API_FIELDS
_COMPLETIONS = re.compile(r"(?<!chat)/completions?\b|text_completion")
_TEMPLATED = re.compile(r"\s*(<s>|<bos>)?\s*(<[|\uff5c][\w\u2581]+[|\uff5c]>|\[INST\]|<start_of_turn>)")


class Found(NamedTuple):
    values: list[Any]  # texts, or lists of token ids
    turns: list[Message]  # the conversation whose last user turn the one text is
    around: tuple[dict[str, Any], ...]  # the request, then the objects around it


def _category(label: object) -> str | None:
    return (as_text(label).replace("\n", ", ") if isinstance(label, list) else as_text(label)).strip() or None


@lru_cache(maxsize=256)
def _is_bare(key: str, keys: tuple[str, ...]) -> bool:
    others = {plain(other) for other in keys if other not in (key, "category")}
    is_alone = others.isdisjoint(_BESIDE | PROMPT_FIELDS | responses.SIGNS | {"category"})
    return is_alone and key in keys and plain(key) in {*TEXT_FIELDS} - {"instruction"}


def bare_prompt(record: dict[str, Any], key: str) -> Prompt | None:
    """Takes the text under `key`, if nothing else can add to it. Most large files are so, and need no search."""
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
    is_new = system.strip() and system not in used and Message("system", system) not in found.turns
    earlier = [Message("system", system)] if is_new else []
    history = request.get("history", kind=list) or []
    if all(speaker(turn) for turn in history):
        earlier += conversation(deepcopy(history))
    elif all(isinstance(pair, list) and [type(text) for text in pair] == [str, str] for pair in history):
        earlier += [Message(*turn) for pair in history for turn in zip(("user", "assistant"), pair, strict=True)]
    else:
        history = []
    used.update(strings_in([given if is_text else None, history]))
    return earlier


def _options(layers: tuple[Any, ...], found: Found, used: set[str], reading: Reading) -> dict[str, Any]:
    """The prompt's tools, settings and other fields. `layers` are the request's objects."""
    inner, request = Fields(*layers), Fields(*layers, *found.around[1:])
    tools = request.get("tools", "functions", "function", kind=list) or [request.get("function", kind=dict)]
    tools = [*tools, *(Fields(request.get("tool_config", kind=dict)).get("tools", kind=list) or ())]
    sampling, options = settings.settings_of(request, reading), request.get("chat_template_kwargs", kind=dict) or {}
    is_request, extra = len(found.around) > 1 or layers[0] or not _OF_A_REQUEST.isdisjoint(inner.places), {}
    for name, (holder, key) in inner.places.items() if is_request else ():
        is_other = name not in _NOT_EXTRA or (name == "text" and isinstance(holder[key], dict))  # an output's format
        if is_other and (value := holder[key]) not in (None, "", *found.values) and not name.startswith("litellm"):
            extra[key] = value
            used.update(strings_in(value) if name in settings.API_FIELDS else ())
    used.update(strings_in([tools, options]) if any(tools) or options else ())
    limit, defined = sampling.pop("max_tokens", None), tuple(tools_of(filter(None, tools)))
    return {"tools": defined, "max_tokens": limit, "sampling": sampling, "template_options": options, "extra": extra}


def _split(turns: list[Message], text: str) -> tuple[list[Message], list[Message]]:
    """The turns that follow the last question, or the last result of a tool, are the answer."""
    end = max([place for place, turn in enumerate(turns, start=1) if turn.role in ("user", "tool")])
    while end < len(turns) and turns[end].role == "system":
        end += 1
    asked = max([place for place, turn in enumerate(turns) if turn.role == "user"], default=None)
    if asked is not None and turns[asked].content != text:  # as a template made it
        turns = [*turns[:asked], replace(turns[asked], content=text), *turns[asked + 1 :]]
    return turns[:end], turns[end:]


def requests_of(found: Found, answered: Any, set_by: Any, used: set[str], reading: Reading) -> Iterator[Last]:
    """One for each choice. `answered` and `set_by` are what --answer-field and --settings-field lead to."""
    around = found.around if answered is None else ({"response": answered}, *found.around)
    outer, is_log, shared, links = Fields(*around), len(found.around) > 1, dict[str, Any](), list[Any]()
    response = [] if responses.NAMES.isdisjoint(outer.places) else responses.response_of(outer)
    whole, choices, is_completion = outer, [response], False
    if response or is_log or not responses.SIGNS.isdisjoint(outer.places):
        responses.check_is_traffic(outer, response, is_log)
    if response or not _CIRCUMSTANCES.isdisjoint(outer.places):
        whole, body, choices = Fields(*around, *response), Fields(*response), responses.choices_of(response)
        links = [body.get("id", kind=str) if body.get("object") == "response" else None]
        links += [outer.get("previous_response_id", kind=str)]
        if (kept := outer.get("conversation", kind=str | dict) if outer.has("input") else None) or links[1]:
            reading.remarks["The history was kept on the server, and is not in the log"] += 1
        used.update(strings_in(kept))
        name = as_text(Fields(kept).get("id") or kept or outer.get(*settings.CONVERSATION_IDS))
        shared = {"conversation": name or None, **settings.times_of(whole, reading)}
        is_completion = bool(_COMPLETIONS.search(f"{outer.get('url', 'endpoint', 'path')} {body.get('object')}"))
        is_completion |= Fields(*body.get("choices", kind=list) or ()).has("text")
    if is_log or set_by or not _OPTIONS.isdisjoint(outer.places):
        groups = [outer.get(name, kind=dict) for name in settings.GROUPS if name in outer.places]
        shared |= _options((parsed(set_by), found.around[0], *groups), found, used, reading)
    if "category" in outer.places:
        shared["category"] = _category(label := outer.get("category"))
        used.update(strings_in(label))
    earlier = [] if _EARLIER.isdisjoint(outer.places) else _earlier_turns(found, outer, used)
    ids = settings.token_ids(whole.take("prompt_token_ids", "input_ids", kind=list))
    # The completions API answers each of several prompts as often.
    values = [value for value in found.values for _ in range(max(1, len(choices) // len(found.values)))]
    for value, choice in zip(values, chain(choices, repeat([])), strict=False):
        text, given = (value, ()) if isinstance(value, str) else ("", value)
        given = given or (choice and settings.token_ids(Fields(*choice).take(*PROMPT_IDS, kind=list))) or ids
        answer = responses.answer_of(choice, Fields(*choice, *around) if choice else outer, reading)
        answer = answer or (Answer(as_text(answered)) if answered not in (None, "") and not response else None)
        turns, closing = _split(found.turns, text) if found.turns else ([], [])
        turns = earlier + (turns or [Message("user", text)]) if earlier or shared.get("tools") else turns
        if is_transcript := bool(closing) and not answer:
            answer = Answer.of(said := joined([turn for turn in closing if turn.role == "assistant"]))
            shared |= {"started": turns[-1].time, "ended": said.time} if said.time else {}
        responses.check_is_whole([written := answer.text if answer else "", text, *[turn.content for turn in turns]])
        if closing and any(turn.content not in written for turn in closing):
            reading.remarks["A turn after the last question was left out"] += 1
        raw = bool(text and not turns and (is_completion or _TEMPLATED.match(text)))
        yield Last(Prompt(text, tuple(turns), token_ids=given, answer=answer, raw=raw, **shared), is_transcript, *links)
