"""The inference engines that we know. Each one's folder has its API's details, drafter simulators and flags."""

import re
from dataclasses import fields
from typing import TYPE_CHECKING

from bench.engines.base import Engine
from bench.engines.llama_cpp import LlamaCpp
from bench.engines.local import Local
from bench.engines.ollama import Ollama
from bench.engines.sglang import Sglang
from bench.engines.vllm import Vllm
from bench.errors import InputError

if TYPE_CHECKING:
    from bench.engines.drafting.simulator import DrafterSimulator


class Transformers(Engine):
    """transformers' `generate`, of which only the sampling defaults matter here."""

    name = label = "transformers"
    defaults = {"temperature": 1.0, "top_k": 50}


ENGINES: dict[str, Engine] = {
    engine.name: engine for engine in (Vllm(), LlamaCpp(), Sglang(), Transformers(), Ollama(), Local())
}


def engine_named(name: str) -> Engine:
    return ENGINES.get(name, Engine())


def parse_rule(text: str) -> "DrafterSimulator":
    """The drafter simulator that a --rule names, such as `llama.cpp/ngram-simple:n=3,m=6`."""
    kinds = {simulator.name: type(simulator) for engine in ENGINES.values() for simulator in engine.sweep()}
    name, _, listed = (part.strip() for part in text.partition(":"))
    if name not in kinds:
        raise InputError(f"there is no rule {name!r}. The rules are {', '.join(kinds)}")
    known, given = [field.name for field in fields(kinds[name])], {}
    for setting in listed.split(",") if listed else ():
        key, _, value = (part.strip() for part in setting.partition("="))
        if key not in known:
            raise InputError(f"{name} has no setting {key!r}. It has {', '.join(known)}")
        if key in given:
            raise InputError(f"{name}: {key} is given twice")
        if not re.fullmatch(r"-?[0-9]{1,18}", value):
            raise InputError(f"{name}: {key} must be a whole number, not {value!r}")
        given[key] = int(value)
    return kinds[name].of(given)
