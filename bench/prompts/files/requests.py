"""A prompt with all that its record holds of the request and the response."""

import re
from collections.abc import Collection, Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import chain, repeat, takewhile
from typing import Any, NamedTuple

from bench.prompts.files import responses, settings
from bench.prompts.files.conversations import conversation, speaker, text_of, tools_of
from bench.prompts.files.fields import Fields, parsed, plain
from bench.prompts.files.paths import as_text, strings_in
from bench.prompts.files.reading import Reading
from bench.prompts.prompt import Answer, Message, Prompt, joined
from bench.prompts.turns import Last

PROMPT_IDS = ("prompt_token_ids", "input_ids")
_SYSTEM = ("system", "system_prompt", "instructions", "system_instruction")
_TOOLS = ("tools", "functions", "function")
_OTHERS = ("history", "tool_config", "chat_template_kwargs", "previous_response_id", *responses.ANSWERS)
_READ = (*PROMPT_IDS, *_SYSTEM, *_TOOLS, *_OTHERS)
_OF_A_REQUEST = {"model", *map(plain, settings.GROUPS), *settings.SETTINGS, *settings.API_FIELDS}
_BESIDE = {*_OF_A_REQUEST, *map(plain, _READ), *settings.OF_THE_LOG, "conversation"} - {"id"}
_COMPLETIONS = re.compile(r"(?<!chat)/completions?\b|text_completion")
_TEMPLATED = re.compile(r"\s*(<s>|<bos>)?\s*(<[|\uff5c][\w\u2581]+[|\uff5c]>|\[INST\]|<start_of_turn>)")


class Found(NamedTuple):
    values: list[Any]  # texts, or lists of token ids
    turns: list[Message]  # the conversation whose last user turn the one text is
    around: tuple[dict[str, Any], ...]  # the request, then the objects around it
    texts: Collection[str] = ()  # of the record, that are in the prompts already
    answer: Any = None  # where flags say that these are
    settings: Any = None


def _earlier_turns(found: Found, used: set[str]) -> list[Message]:
    """The system turn and the history, where they have fields of their own."""
    request = Fields(*found.around)
    given = request.get(*_SYSTEM, kind=list) or request.get(*_SYSTEM)
    given = Fields(given).get("parts") or given
    is_text = isinstance(given, str) or (isinstance(given, list) and isinstance(given[0], dict))
    system = text_of(deepcopy(given)) if is_text else ""
    is_new = system.strip() and system not in found.texts and Message("system", system) not in found.turns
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


def _with_settings(prompt: Prompt, found: Found, used: set[str], reading: Reading) -> Prompt:
    inner, outer = found.around[0], Fields(*found.around)
    groups = [parsed(found.settings), *(outer.get(name, kind=dict) for name in settings.GROUPS)]
    own, request = Fields(groups[0], inner, *groups), Fields(groups[0], inner, *groups, *found.around)
    tools = request.get(*_TOOLS, kind=list) or Fields(request.get("tool_config", kind=dict)).get("tools", kind=list)
    tools = tools or [request.get("function", kind=dict)]
    sampling, options = settings.settings_of(request, reading), request.get("chat_template_kwargs", kind=dict) or {}
    is_request = len(found.around) > 1 or found.settings or not _OF_A_REQUEST.isdisjoint(own.places)
    extra = settings.other_fields(own, [*_READ, "category"]) if is_request else {}
    extra = {name: value for name, value in extra.items() if not (isinstance(value, str) and value in found.texts)}
    used.update(strings_in([tools, options, *(extra[name] for name in extra if plain(name) in settings.API_FIELDS)]))
    limit, defined = sampling.pop("max_tokens", None), tuple(tools_of(tools))
    return replace(prompt, tools=defined, max_tokens=limit, sampling=sampling, template_options=options, extra=extra)


def _split(turns: list[Message], text: str) -> tuple[list[Message], list[Message]]:
    """The turns that follow the last question, or the last result of a tool, are the answer."""
    asked = max((place for place, turn in enumerate(turns) if turn.role == "user"), default=None)
    end = max(place for place, turn in enumerate(turns) if turn.role in ("user", "tool")) + 1
    end += len(list(takewhile(lambda turn: turn.role == "system", turns[end:])))
    asking = [replace(turn, content=text) if place == asked else turn for place, turn in enumerate(turns[:end])]
    return asking, turns[end:]


def _with_turns(prompt: Prompt, found: Found, used: set[str], reading: Reading) -> Last:
    turns, closing = _split(found.turns or [Message("user", "")], prompt.text)
    earlier = _earlier_turns(found, used)
    last = joined([turn for turn in closing if turn.role == "assistant"])
    said = prompt.answer.as_message() if prompt.answer else last
    responses.check_is_whole([said.all_text(), *(turn.content for turn in (*earlier, *turns))])
    if any(turn.content not in said.content for turn in closing):
        reading.remarks["A turn after the last question was left out"] += 1
    if found.turns or earlier or prompt.tools:
        prompt = replace(prompt, messages=(*earlier, *turns), raw=False)
    if prompt.answer or not closing:
        return Last(prompt)
    if last.time:
        prompt = replace(prompt, started=turns[-1].time, ended=last.time)
    return Last(replace(prompt, answer=Answer.of(last)), is_transcript=True)


def _exchanges(prompts: list[Prompt], found: Found, used: set[str], reading: Reading) -> Iterator[Last]:
    """One for each choice. The completions API answers each of several prompts as often."""
    around = ({"response": found.answer}, *found.around) if found.answer is not None else found.around
    response = responses.response_of(outer := Fields(*around))
    responses.check_is_traffic(outer, response, len(found.around) > 1)
    body, choices = Fields(*response), responses.choices_of(response)
    continues, kept = outer.get("previous_response_id", kind=str), outer.get("conversation", kind=str | dict)
    if continues or (kept := kept if outer.has("input") else None):
        reading.remarks["The history was kept on the server, and is not in the log"] += 1
    used.update(strings_in(kept))
    group = as_text(Fields(kept).get("id") or kept or outer.get(*settings.CONVERSATION_IDS)) or None
    started, ended = settings.times_of(Fields(*around, *response))
    if started is None and outer.get(*settings.STARTS):
        reading.remarks["The time is neither ISO 8601 nor Unix time, and was left out"] += 1
    names_completions = _COMPLETIONS.search(f"{outer.get('url', 'endpoint', 'path')} {body.get('object')}")
    is_raw = bool(names_completions or Fields(*body.get("choices", kind=list) or ()).has("text"))
    response_id = body.get("id", kind=str) if body.get("object") == "response" else None
    prompts = [own for own in prompts for _ in range(max(1, len(choices) // len(prompts)))]
    ids = settings.token_ids(Fields(*around, *response).take(*PROMPT_IDS, kind=list))
    for prompt, choice in zip(prompts, chain(choices, repeat([])), strict=False):
        answer = responses.answer_of(choice, around, reading)
        prompt = replace(
            _with_settings(prompt, found, used, reading),
            token_ids=prompt.token_ids or settings.token_ids(Fields(*choice).take(*PROMPT_IDS, kind=list)) or ids,
            answer=answer or Answer.of(Message("assistant", as_text(found.answer))),
            raw=bool(prompt.text) and (prompt.raw or is_raw),
            conversation=group,
            started=started,
            ended=ended,
        )
        yield _with_turns(prompt, found, used, reading)._replace(response_id=response_id, continues=continues)


def requests_of(found: Found, used: set[str], reading: Reading) -> Iterator[Last]:
    outer = Fields(*found.around)
    label = outer.get("category")
    category = (as_text(label).replace("\n", ", ") if isinstance(label, list) else as_text(label)).strip() or None
    used.update(strings_in(label))
    prompts = [
        Prompt(own, category=category, raw=bool(_TEMPLATED.match(own)))
        if isinstance(own, str)
        else Prompt("", category=category, token_ids=own)
        for own in found.values
    ]
    is_bare = not (found.turns or found.answer or found.settings) and _BESIDE.isdisjoint(outer.places)
    return map(Last, prompts) if is_bare and len(found.around) == 1 else _exchanges(prompts, found, used, reading)
