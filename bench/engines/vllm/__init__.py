"""vLLM."""

import ast
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import Struct, json

from bench.engines.base import Ask, Engine, numbers_and_switches
from bench.engines.generation_config import generation_config
from bench.engines.records import Reported, Request, Server, Setting, Streamed
from bench.engines.structure import at
from bench.engines.vllm.flags import OLD_VLLM, VLLM, VllmLaunching
from bench.engines.vllm.logprobs import VllmLogprobScorer
from bench.fields import Amount, Count

if TYPE_CHECKING:
    from bench.engines.drafting.simulator import DrafterSimulator


class _Drafts(Struct):
    num_draft_tokens: Count
    num_accepted_draft_tokens: Count
    acceptance_histogram: list[Count] = []


class _Metrics(Struct):
    generation_time_ms: Amount | None = None
    speculative_decoding: _Drafts | None = None


class _Chunk(Struct):
    metrics: _Metrics | None = None


def request_fields(request: Request) -> dict[str, Any]:
    """SGLang takes these too."""
    fields: dict[str, Any] = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}
    fields |= {"ignore_eos": True} if request.runs_past_its_end else {}
    return fields | ({"cache_salt": request.salt} if request.salt and not request.is_exercise else {})


def _samples(metrics: str, name: str) -> list[tuple[str, int]]:
    """The labels and value of each sample of a Prometheus metric."""
    found = re.findall(rf"^vllm:{name}({{.*}})? (\d+(?:\.\d+)?(?:e\+\d+)?)$", metrics, re.MULTILINE)
    return [(labels, round(float(count))) for labels, count in found]


def _counter(ask: Ask, *names: str) -> int | None:
    """The total of the first of these metrics that the server has."""
    metrics = str(ask("/metrics"))
    return next((sum(count for _, count in found) for name in names if (found := _samples(metrics, name))), None)


class Vllm(Engine):
    name, label, owner = "vllm", "vLLM", "vllm"
    defaults, order = {"temperature": 1.0}, {"min_p_first": True}
    logprob_scorer, launching = VllmLogprobScorer, VllmLaunching()
    can_skip_cache = salts_its_cache = counts_its_work = is_slowed_by_a_seed = pads_its_drafts = True
    how_to_count_drafts = "Start it with --per-request-spec-decode-metrics summary."
    how_to_time_steps = (
        "Start one with no drafter, and one with ngram, 8 speculative tokens and --per-request-spec-decode-metrics "
        "summary. Run decoder-bench server PLAIN NGRAM --concurrency LOAD --name costs, and give replay --costs "
        "results/costs."
    )

    def fields(self, request: Request, settings: Mapping[str, Any], server: Server) -> dict[str, Any]:
        return super().fields(request, settings, server) | request_fields(request) | {"return_token_ids": True}

    def reported(self, chunk: str) -> Reported | None:
        if not (metrics := json.decode(chunk, type=_Chunk).metrics):
            return None
        if not (counts := metrics.speculative_decoding):
            return Reported(milliseconds=metrics.generation_time_ms)
        drafts = counts.num_draft_tokens, counts.num_accepted_draft_tokens
        return Reported(milliseconds=metrics.generation_time_ms, drafts=drafts, histogram=counts.acceptance_histogram)

    def describe(self, server: Server, ask: Ask, listed: Mapping[str, Any]) -> None:
        """It never names its drafter. Its fingerprint holds a hash of its settings."""
        server.cannot_set += ("temperature_last",)
        if "vllm:spec_decode" in (metrics := str(ask("/metrics"))):
            server.drafts = True
        elif "vllm:" in metrics:
            server.drafter, server.remembers = "none", False

    def revealed_settings(self, ask: Ask, listed: Mapping[str, Any]) -> dict[str, Setting]:
        labels = "".join(labels for labels, _ in _samples(str(ask("/metrics")), "cache_config_info"))
        cache = re.findall(
            r'\b(block_size|cache_dtype|enable_prefix_caching|gpu_memory_utilization)="([\w.]+)"', labels
        )
        return dict(cache) | numbers_and_switches({"max_model_len": listed.get("max_model_len")})

    def work(self, ask: Ask) -> int | None:
        return _counter(ask, "generation_tokens_total", "spec_decode_num_drafts_total")

    def accepted(self, ask: Ask) -> int | None:
        return _counter(ask, "spec_decode_num_accepted_tokens_total")

    def accepted_by_position(self, ask: Ask) -> list[int]:
        totals = Counter[int]()
        for labels, count in _samples(str(ask("/metrics")), "spec_decode_num_accepted_tokens_per_pos_total"):
            if position := re.search(r'position="(\d+)"', labels):
                totals[int(position[1])] += count
        return [totals[position] for position in range(len(totals))]

    def sampling_defaults(
        self, ask: Ask, listed: Mapping[str, Any], output: str, chat: bool
    ) -> Mapping[str, Any] | None:
        """Its API doesn't show them. Its log does, whenever the model or a flag has changed them."""
        if logged := re.search(r"[Dd]efault [\w ]*sampling param[^\n{]*({.*})", output):
            with suppress(ValueError, SyntaxError, TypeError):
                return dict(ast.literal_eval(logged[1]))
        if "Starting vLLM" in output and "sampling param" not in output:
            return {}
        return generation_config(listed.get("root"))

    def tokenise_again(self, ask: Ask, request: Request, answer: Streamed) -> tuple[list[int], list[int]] | None:
        if answer.token_ids or answer.reasoning or answer.tool_calls:
            return None
        bodies = {**request.content}, {"prompt": answer.text, "add_special_tokens": False}
        prompt, written = (at(ask("/tokenize", body), "tokens") for body in bodies)
        return (prompt, written) if prompt and written else None

    def release_of(self, build: str) -> str | None:
        version = re.match(r"vllm-(\d+\.\d+)", build)
        known = {"0.35": VLLM, "0.36": VLLM, "0.11": OLD_VLLM}
        return known.get(version[1], f"vLLM {version[1]}") if version else None

    def sweep(self) -> Sequence["DrafterSimulator"]:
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
