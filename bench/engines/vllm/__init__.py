"""vLLM."""

import re
import secrets
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct, json

from bench.engines.base import Ask, Engine
from bench.engines.records import Question, Reported, Server
from bench.fields import Amount, Count

if TYPE_CHECKING:
    from bench.engines.drafting.rule import Rule


class _Drafts(Struct):
    num_draft_tokens: Count
    num_accepted_draft_tokens: Count


class _Metrics(Struct):
    generation_time_ms: Amount | None = None
    speculative_decoding: _Drafts | None = None


class _Chunk(Struct):
    metrics: _Metrics | None = None


def request_fields(question: Question) -> dict[str, Any]:
    """SGLang takes these too."""
    own = {
        "ignore_eos": question.is_exercise,
        "stream_options": {"include_usage": True, "continuous_usage_stats": True},
    }
    return own | ({} if question.is_exercise else {"cache_salt": secrets.token_hex(16)})


class Vllm(Engine):
    name, label, owner = "vllm", "vLLM", "vllm"
    defaults, order = {"temperature": 1.0}, {"min_p_first": True}
    can_skip_cache = counts_its_work = True
    how_to_count_drafts = "Start it with --per-request-spec-decode-metrics summary."
    how_to_time_steps = (
        "Run `decoder-bench server URL --temperatures 1.5 --prompts prose` with no drafter, and again with ngram and 5 "
        "speculative tokens, which pads every step. The first time per token is --step-ms, and a fifth of the "
        "difference is --extra-token-ms, if few drafts were accepted."
    )

    def fields(self, question: Question, settings: Mapping[str, Any], server: Server) -> dict[str, Any]:
        return super().fields(question, settings, server) | request_fields(question) | {"return_token_ids": True}

    def reported(self, chunk: str) -> Reported | None:
        if not (metrics := json.decode(chunk, type=_Chunk).metrics):
            return None
        own = metrics.speculative_decoding
        drafts = (own.num_draft_tokens, own.num_accepted_draft_tokens) if own else None
        return Reported(milliseconds=metrics.generation_time_ms, drafts=drafts)

    def describe(self, server: Server, ask: Ask, listed: Mapping[str, Any]) -> None:
        """It never names its drafter. Its fingerprint holds a hash of its settings."""
        server.cannot_set += ("temperature_last",)
        if "vllm:" in (metrics := str(ask("/metrics"))) and "vllm:spec_decode" not in metrics:
            server.drafter, server.remembers = "none", False

    def work(self, ask: Ask) -> int | None:
        metrics = str(ask("/metrics"))
        for name in ("generation_tokens_total", "spec_decode_num_drafts_total"):
            if counts := re.findall(rf"^vllm:{name}(?:{{.*}})? (\d+(?:\.\d+)?(?:e\+\d+)?)$", metrics, re.MULTILINE):
                return round(sum(map(float, counts)))
        return None

    def sweep(self) -> Sequence["Rule"]:
        from bench.engines.vllm.ngram import OldVllmNgram, VllmNgram
        from bench.engines.vllm.suffix import VllmSuffix

        return (
            VllmNgram(),
            *(VllmNgram(1, 4, k) for k in (1, 2, 3, 5, 8)),
            *(VllmNgram(1, 8, k) for k in (3, 5, 8, 16)),
            VllmNgram(2, 4, 5),
            VllmSuffix(),
            *(VllmSuffix(k=k) for k in (1, 2, 4, 16)),
            OldVllmNgram(),
            *(OldVllmNgram(n, 8, k) for n, k in ((1, 2), (1, 5), (2, 3), (2, 8), (3, 3), (3, 8), (5, 3), (5, 16))),
        )
