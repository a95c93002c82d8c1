"""Ollama."""

from collections.abc import Mapping
from typing import Any

from bench.engines.base import BEYOND_OPENAI, Ask, Engine
from bench.engines.records import Server, Streamed


class Ollama(Engine):
    name, label = "ollama", "Ollama"
    defaults = {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "temperature_last": True}
    settings_come_from = "its Modelfile"

    def wrote(self, answer: Streamed) -> bool:
        return answer.fingerprint == "fp_ollama"

    def describe(self, server: Server, ask: Ask, listed: Mapping[str, Any]) -> None:
        server.cannot_set = BEYOND_OPENAI  # it takes those fields and ignores them
        server.remembers, server.version = False, None  # its fingerprint never changes
        super().describe(server, ask, listed)
