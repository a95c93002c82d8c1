"""One request, in each engine's own fields. Every setting is sent, since no two engines have the same defaults."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bench.engine_defaults import SETTINGS
from bench.experiments.server.spec import Server

BEYOND_OPENAI = ("top_k", "min_p", "repetition_penalty")
_PENALTY_WINDOW = 2**15  # tokens. Other engines look at the whole context, which newer llama-servers have no value for


@dataclass(frozen=True)
class Question:
    content: Mapping[str, Any]  # `messages` with any `tools`, or `prompt`
    settings: Mapping[str, Any]  # the temperature, and whatever else is switched on
    seed: int
    max_tokens: int
    is_exercise: bool = False  # only its steps matter, so it may use the prompt cache and run past an end token

    @property
    def path(self) -> str:
        return "chat/completions" if "messages" in self.content else "completions"


def _llama_cpp(question: Question, settings: dict[str, Any]) -> dict[str, Any]:
    filters = ["min_p", "top_k", "top_p"] if settings["min_p_first"] else ["top_k", "top_p", "min_p"]
    order = [*filters, "temperature"] if settings["temperature_last"] else ["temperature", *filters]
    has_penalty = any(settings[name] != off for name, off in SETTINGS.items() if name.endswith("penalty"))
    return {
        "top_k": settings["top_k"],
        "min_p": settings["min_p"],
        "repeat_penalty": settings["repetition_penalty"],
        "repeat_last_n": _PENALTY_WINDOW if has_penalty else 0,
        "samplers": ["penalties", *order],  # which leaves out DRY, XTC and the like
        "mirostat": 0,
        "dynatemp_range": 0.0,
        "cache_prompt": question.is_exercise,
        "ignore_eos": question.is_exercise,
        "timings_per_token": True,
    }


def _beyond_openai(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in BEYOND_OPENAI} | {"top_k": settings["top_k"] or -1}


def _vllm(question: Question, settings: dict[str, Any]) -> dict[str, Any]:
    fields = _beyond_openai(settings) | {"ignore_eos": question.is_exercise}
    fields["stream_options"] = {"include_usage": True, "continuous_usage_stats": True}
    return fields | ({} if question.is_exercise else {"cache_salt": secrets.token_hex(16)})


def body_of(question: Question, server: Server, model: str | None) -> dict[str, Any]:
    settings = SETTINGS | dict(question.settings)
    body = {
        **({"model": model} if model else {}),
        **question.content,
        **{name: settings[name] for name in ("temperature", "top_p", "presence_penalty", "frequency_penalty")},
        "seed": question.seed,
        "max_tokens": question.max_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if server.engine == "llama.cpp":
        return body | _llama_cpp(question, settings)
    if server.engine == "vllm":
        return body | _vllm(question, settings) | {"return_token_ids": True}
    if server.engine == "sglang":
        return body | _vllm(question, settings) | {"return_spec_tokens_details": True}
    return body | {name: value for name, value in _beyond_openai(settings).items() if name not in server.cannot_set}
