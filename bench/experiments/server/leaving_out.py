"""The things in a request that may cost time, and the same request without each."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from bench.engines.records import Request
from bench.engines.settings import ORDERS, SETTINGS
from bench.engines.structure import STRUCTURE_FIELDS, is_structured

SCHEMA = "the JSON schema or grammar"
_OFF = {name: off for name, off in SETTINGS.items() if name not in ORDERS} | {"temperature": 0.0}
_SETTINGS = {name.replace("_", "-" if "penalty" not in name else " "): name for name in _OFF}
# Each with how its fields' names begin.
_FIELDS = {
    SCHEMA: (*STRUCTURE_FIELDS, "tool_choice"),
    "logit bias": ("logit_bias",),
    "logprobs": ("logprobs", "top_logprobs", "n_probs"),
    "banned words": ("bad_words",),
    "DRY": ("dry_",),
    "XTC": ("xtc_",),
    "top-n-sigma": ("top_n_sigma",),
    "typical-p": ("typical_p",),
    "mirostat": ("mirostat",),
    "dynamic temperature": ("dynatemp_",),
}


def without(question: Request, thing: str) -> Request:
    """A setting is switched off, since a server that isn't told applies its own."""
    if name := _SETTINGS.get(thing):
        is_on = question.settings.get(name, _OFF[name]) != _OFF[name]
        return replace(question, settings={**question.settings, name: _OFF[name]}) if is_on else question
    if thing == SCHEMA and not is_structured(question.extra):
        return question
    kept = {name: own for name, own in question.extra.items() if not (own and name.startswith(_FIELDS[thing]))}
    return replace(question, extra=kept)


def with_only(question: Request, thing: str) -> Request:
    """The temperature stays, since a greedy request's filters are never looked at."""
    return reduce(without, {*_SETTINGS, *_FIELDS} - {thing, "temperature"}, question)


def uses(question: Request, thing: str) -> bool:
    return without(question, thing) != question


def used_by(questions: Iterable[Request]) -> list[str]:
    every = list(questions)
    return [thing for thing in (*_SETTINGS, *_FIELDS) if any(uses(own, thing) for own in every)]
