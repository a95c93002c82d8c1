"""The settings of a request that may cost time, and the same request without each."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from bench.engines.records import Request
from bench.engines.settings import ORDERS, SETTINGS
from bench.engines.structure import STRUCTURE_FIELDS, is_structured

SCHEMA, HOST_SAMPLER = "the JSON schema or grammar", "the sampler on the host"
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


def without(request: Request, setting: str) -> Request:
    """A setting is switched off, since a server that isn't told applies its own."""
    if name := _SETTINGS.get(setting):
        is_on = request.settings.get(name, _OFF[name]) != _OFF[name]
        return replace(request, settings={**request.settings, name: _OFF[name]}) if is_on else request
    if setting == SCHEMA and not is_structured(request.extra):
        return request
    kept = {name: value for name, value in request.extra.items() if not (value and name.startswith(_FIELDS[setting]))}
    return replace(request, extra=kept)


def with_only(request: Request, setting: str) -> Request:
    """The temperature stays, since a greedy request's filters are never looked at."""
    return reduce(without, {*_SETTINGS, *_FIELDS} - {setting, "temperature"}, request)


def without_host_only_fields(request: Request) -> Request:
    """For a request that could be sampled on the device. Tools bring a grammar of their own."""
    content = {name: value for name, value in request.content.items() if name != "tools"}
    return reduce(without, _FIELDS, replace(request, content=content))


def uses(request: Request, setting: str) -> bool:
    return without(request, setting) != request


def used_by(requests: Iterable[Request]) -> list[str]:
    every = list(requests)
    return [setting for setting in (*_SETTINGS, *_FIELDS) if any(uses(request, setting) for request in every)]
