"""SGLang."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct, json

from bench.engines.base import Ask, Engine, numbers_and_switches, speculation_hash
from bench.engines.generation_config import generation_config
from bench.engines.launching import Flags, Launching
from bench.engines.records import Reported, Request, Server, Setting
from bench.engines.sglang.logprobs import SglangLogprobScorer
from bench.engines.structure import at
from bench.engines.vllm import request_fields
from bench.fields import Count

# /server_info also has keys, paths, ports, a random seed and live statistics.
_SHOWN_SETTINGS = re.compile(r"(enable|disable|speculative|cuda_graph|chunked)_\w+|\w+_size|max_running_requests")
_NAMED_SETTINGS = (
    "attention_backend",
    "sampling_backend",
    "grammar_backend",
    "dtype",
    "kv_cache_dtype",
    "quantization",
)


class _Drafts(Struct):
    spec_num_proposed_drafts: Count | None = None
    spec_num_correct_drafts: Count | None = None
    spec_proposed_drafts: Count | None = None  # the older names
    spec_accepted_drafts: Count | None = None


class _Extras(Struct):
    spec_tokens_details: _Drafts | list[_Drafts] | None = None


class _Chunk(Struct):
    sglext: _Extras | None = None


class _Launching(Launching):
    def draft_model(self, model: str) -> Flags:
        return "--speculative-algorithm", "STANDALONE", "--speculative-draft-model-path", model


class Sglang(Engine):
    logprob_scorer, launching = SglangLogprobScorer, _Launching()
    name, label, owner = "sglang", "SGLang", "sglang"
    can_skip_cache = salts_its_cache = is_slowed_by_a_seed = True

    def fields(self, request: Request, settings: Mapping[str, Any], server: Server) -> dict[str, Any]:
        added = request_fields(request) | {"return_spec_tokens_details": True}
        return super().fields(request, settings, server) | added

    def reported(self, chunk: str) -> Reported | None:
        extras = json.decode(chunk, type=_Chunk).sglext
        if not (extras and (details := extras.spec_tokens_details)):
            return None
        counts = details[0] if isinstance(details, list) else details
        accepted = counts.spec_num_correct_drafts or counts.spec_accepted_drafts or 0
        drafted = counts.spec_num_proposed_drafts or counts.spec_proposed_drafts or 0
        return Reported(drafts=(max(drafted, accepted), accepted))

    def describe(self, server: Server, ask: Ask, listed: Mapping[str, Any]) -> None:
        super().describe(server, ask, listed)
        if isinstance(info := ask("/server_info"), dict) and "speculative_algorithm" in info:
            server.drafter, server.configuration = str(info["speculative_algorithm"] or "none"), speculation_hash(info)
            server.remembers = server.drafter in ("NGRAM", "SUFFIX")

    def revealed_settings(self, ask: Ask, listed: Mapping[str, Any]) -> dict[str, Setting]:
        info = ask("/server_info")
        shown = {name: value for name, value in numbers_and_switches(info).items() if _SHOWN_SETTINGS.fullmatch(name)}
        return shown | {name: value for name in _NAMED_SETTINGS if (value := str(at(info, name) or "")).isidentifier()}

    def sampling_defaults(
        self, ask: Ask, listed: Mapping[str, Any], output: str, chat: bool
    ) -> Mapping[str, Any] | None:
        info = ask("/server_info")
        if not chat or at(info, "sampling_defaults") == "openai":
            return {}
        return generation_config(at(info, "model_path"))
