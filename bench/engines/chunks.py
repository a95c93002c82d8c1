"""The parts of a streamed chunk that we read. Fields that an engine adds are read in its folder."""

from typing import Any

from msgspec import Struct

from bench.fields import Count


class Function(Struct):
    name: str | None = None
    arguments: str | None = None


class ToolCallPart(Struct):
    index: int = 0
    id: str | None = None
    function: Function | None = None


class ContentPart(Struct):
    text: str | None = None


class Delta(Struct):
    content: str | list[ContentPart] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None  # vLLM's and Ollama's name for it
    tool_calls: list[ToolCallPart] | None = None

    @property
    def text(self) -> str:
        parts = self.content if isinstance(self.content, list) else [ContentPart(self.content)]
        return "".join(part.text or "" for part in parts)


class ChunkChoice(Struct):
    delta: Delta | None = None
    text: str | None = None
    finish_reason: str | None = None
    token_ids: list[int] | None = None
    prompt_token_ids: list[int] | None = None


class UsageDetails(Struct):
    cached_tokens: Count | None = None
    reasoning_tokens: Count | None = None


class Usage(Struct):
    completion_tokens: Count | None = None
    prompt_tokens: Count | None = None
    total_tokens: Count | None = None
    prompt_tokens_details: UsageDetails | None = None
    completion_tokens_details: UsageDetails | None = None


class Chunk(Struct):
    choices: list[ChunkChoice] | None = None
    usage: Usage | None = None
    model: str | None = None
    system_fingerprint: str | None = None
    prompt_token_ids: list[int] | None = None
    error: Any = None
