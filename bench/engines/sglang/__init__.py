"""SGLang."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, json

from bench.engines.base import Ask, Engine, speculation_hash
from bench.engines.generation_config import generation_config
from bench.engines.launching import Flags, Launching
from bench.engines.records import Reported, Request, Server
from bench.engines.sglang.logprobs import SglangLogprobScorer
from bench.engines.structure import at
from bench.engines.vllm import request_fields
from bench.fields import Count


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

    def fields(self, question: Request, settings: Mapping[str, Any], server: Server) -> dict[str, Any]:
        own = request_fields(question) | {"return_spec_tokens_details": True}
        return super().fields(question, settings, server) | own

    def reported(self, chunk: str) -> Reported | None:
        extras = json.decode(chunk, type=_Chunk).sglext
        if not (extras and (details := extras.spec_tokens_details)):
            return None
        own = details[0] if isinstance(details, list) else details
        accepted = own.spec_num_correct_drafts or own.spec_accepted_drafts or 0
        return Reported(drafts=(max(own.spec_num_proposed_drafts or own.spec_proposed_drafts or 0, accepted), accepted))

    def describe(self, server: Server, ask: Ask, listed: Mapping[str, Any]) -> None:
        super().describe(server, ask, listed)
        if isinstance(info := ask("/server_info"), dict) and "speculative_algorithm" in info:
            server.drafter, server.configuration = str(info["speculative_algorithm"] or "none"), speculation_hash(info)
            server.remembers = server.drafter in ("NGRAM", "SUFFIX")

    def sampling_defaults(
        self, ask: Ask, listed: Mapping[str, Any], output: str, chat: bool
    ) -> Mapping[str, Any] | None:
        info = ask("/server_info")
        if not chat or at(info, "sampling_defaults") == "openai":
            return {}
        return generation_config(at(info, "model_path"))
