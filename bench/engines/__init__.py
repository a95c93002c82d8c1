"""The table of engines. Each has a folder, which holds its dialect, its drafting rules and its flags."""

import re
from dataclasses import fields
from typing import TYPE_CHECKING

from bench.engines.base import Engine
from bench.engines.llama_cpp import LlamaCpp
from bench.engines.local import Local
from bench.engines.ollama import Ollama
from bench.engines.sglang import Sglang
from bench.engines.transformers import Transformers
from bench.engines.vllm import Vllm
from bench.errors import InputError

if TYPE_CHECKING:
    from bench.engines.drafting.simulator import DrafterSimulator

ENGINES: dict[str, Engine] = {
    own.name: own for own in (Vllm(), LlamaCpp(), Sglang(), Transformers(), Ollama(), Local())
}


def engine_named(name: str) -> Engine:
    return ENGINES.get(name, Engine())


def parse_rule(text: str) -> "DrafterSimulator":
    """`llama.cpp/ngram-simple:n=3,m=6`, or any other rule's name with any of its settings."""
    rules = {rule.name: type(rule) for engine in ENGINES.values() for rule in engine.sweep()}
    name, _, listed = (part.strip() for part in text.partition(":"))
    if name not in rules:
        raise InputError(f"there is no rule {name!r}. The rules are {', '.join(rules)}")
    known, given = [field.name for field in fields(rules[name])], {}
    for setting in listed.split(",") if listed else ():
        key, _, value = (part.strip() for part in setting.partition("="))
        if key not in known:
            raise InputError(f"{name} has no setting {key!r}. It has {', '.join(known)}")
        if key in given:
            raise InputError(f"{name}: {key} is given twice")
        if not re.fullmatch(r"-?[0-9]{1,18}", value):
            raise InputError(f"{name}: {key} must be a whole number, not {value!r}")
        given[key] = int(value)
    return rules[name].of(given)
