"""Ollama."""

from collections.abc import Mapping
from typing import Any

from bench.engines.base import BEYOND_OPENAI, Ask, Engine
from bench.engines.records import Server, Streamed
from bench.engines.structure import at

_USUAL_CONTEXT = 4096


class Ollama(Engine):
    name, label = "ollama", "Ollama"
    defaults = {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "temperature_last": True}
    settings_come_from = "its Modelfile"

    def wrote(self, answer: Streamed) -> bool:
        return answer.fingerprint == "fp_ollama"

    def refusal(self, content: Mapping[str, Any]) -> str | None:
        if "prompt" in content:
            return "puts raw prompts in the chat template too: give --chat, or leave out --raw and any raw set"
        return "ignores options for the chat template: leave them out" if "chat_template_kwargs" in content else None

    def describe(self, server: Server, ask: Ask, listed: Mapping[str, Any]) -> None:
        server.cannot_set = BEYOND_OPENAI  # it takes those fields and ignores them
        server.remembers, server.version = False, None  # its fingerprint never changes
        models = at(ask("/api/ps"), "models") or ()
        loaded = [model for model in models if listed.get("id") in (None, at(model, "name"))]
        context = at(loaded, 0, "context_length")
        server.context = context if isinstance(context, int) and context > 0 else _USUAL_CONTEXT
        super().describe(server, ask, listed)
