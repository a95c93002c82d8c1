"""llama-server."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from bench.engines.base import Ask, Engine, Stepper, numbers_and_switches, speculation_hash
from bench.engines.llama_cpp.flags import BUILDS, LONG_DRAFTS, LlamaLaunching
from bench.engines.llama_cpp.logprobs import LlamaLogprobScorer
from bench.engines.llama_cpp.steps import LlamaTimings, rolls_back, stepper_for, tokenize
from bench.engines.records import Reported, Request, Server, Setting, Streamed, WidthMethod
from bench.engines.settings import ORDERS, SETTINGS
from bench.engines.structure import at

if TYPE_CHECKING:
    from bench.engines.drafting.simulator import DrafterSimulator

_PENALTY_WINDOW = 2**15  # tokens. It stands for the whole context, which newer builds have no setting for
_NAMES = {"top_k": "top_k", "min_p": "min_p", "repetition_penalty": "repeat_penalty"}
_SAMPLER_FIELDS = ("samplers", "dry_", "xtc_", "top_n_sigma", "typical_p", "mirostat", "dynatemp_")
_REMEMBERING = ("ngram-mod", "ngram-cache")


class _Chunk(msgspec.Struct):
    timings: LlamaTimings | None = None


class LlamaCpp(Engine):
    name, label, owner = "llama.cpp", "llama-server", "llamacpp"
    defaults = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "temperature_last": True}
    logprob_scorer, launching = LlamaLogprobScorer, LlamaLaunching()
    can_skip_cache = counts_its_work = True
    how_to_sample_on_device = (
        "Serve with --backend-sampling, if you don't already. It can delay the first token, and requests with a "
        "grammar stay on the host, so compare the two with decoder-bench server BEFORE AFTER."
    )
    how_to_time_steps = (
        f"Start it with {LONG_DRAFTS}, and run decoder-bench server URL --concurrency LOAD --name costs at your "
        "usual load. Then give replay --costs results/costs."
    )

    def fields(self, request: Request, settings: Mapping[str, Any], server: Server) -> dict[str, Any]:
        fields = {name: settings[ours] for ours, name in _NAMES.items() if ours in settings}
        fields["timings_per_token"] = True
        if request.is_exercise or not (request.follows or request.primer):  # otherwise the server's flags decide
            fields["cache_prompt"] = request.is_exercise
        fields |= {"ignore_eos": True} if request.runs_past_its_end else {}
        if ORDERS.keys().isdisjoint(settings) or any(name.startswith(_SAMPLER_FIELDS) for name in request.extra):
            return fields  # a logged request, which gets the server's order and defaults as it does in service
        filters = ["min_p", "top_k", "top_p"] if settings.get("min_p_first") else ["top_k", "top_p", "min_p"]
        order = [*filters, "temperature"] if settings.get("temperature_last") else ["temperature", *filters]
        has_penalty = any(settings.get(name, off) != off for name, off in SETTINGS.items() if name.endswith("penalty"))
        return fields | {
            "repeat_last_n": request.extra.get("repeat_last_n", _PENALTY_WINDOW if has_penalty else 0),
            "samplers": ["penalties", *order],  # which leaves out DRY, XTC and the like
            "mirostat": 0,
            "dynatemp_range": 0.0,
        }

    def reported(self, chunk: str) -> Reported | None:
        if not (timings := msgspec.json.decode(chunk, type=_Chunk).timings):
            return None
        drafts = None if timings.predicted_n is None else (timings.draft_n, timings.draft_n_accepted)
        return Reported(timings.predicted_n, timings.predicted_ms, drafts, timings.cache_n)

    def wrote(self, answer: Streamed) -> bool:
        return any(name == self.name and report.tokens_so_far for name, report in answer.reports)

    def describe(self, server: Server, ask: Ask, listed: Mapping[str, Any]) -> None:
        slots = ask("/slots")  # only a slot that has been used shows its settings
        every = [at(slot, "params") for slot in slots] if isinstance(slots, list) else []
        shown = [params for params in every if isinstance(params, dict)]
        props = ask("/props")
        defaults = at(props, "default_generation_settings", "params", "speculative.types")
        # Some builds show "none" there whatever their drafter.
        listings = [*(params.get("speculative.types") for params in shown), defaults != "none" and defaults]
        if types := next(filter(None, listings), None):
            server.drafter = ",".join(name for name in str(types).split(",") if name != "none") or "none"
        elif at(slots, 0, "speculative") is False:
            server.drafter = "none"
        if server.drafter:
            server.remembers = any(kind in server.drafter for kind in _REMEMBERING)
        server.configuration = next(map(speculation_hash, filter(None, shown)), None)
        if isinstance(count := at(props, "total_slots"), int) and count > 0:
            server.slots = count
        parameters, size = at(listed, "meta", "n_params"), at(listed, "meta", "size")
        if isinstance(parameters, int) and isinstance(size, int):
            server.model_size = f"{parameters:,} parameters in {size:,} bytes"

    def revealed_settings(self, ask: Ask, listed: Mapping[str, Any]) -> dict[str, Setting]:
        """Its defaults for a request. It doesn't show its threads, its cache's layout or its rotary settings."""
        props = ask("/props")
        defaults = at(props, "default_generation_settings")
        settings = numbers_and_switches(at(defaults, "params")) | numbers_and_switches({"n_ctx": at(defaults, "n_ctx")})
        settings = {name: value for name, value in settings.items() if name not in ("seed", "stream")}  # always sent
        if isinstance(template := at(props, "chat_template"), str):
            settings["chat_template"] = hashlib.sha256(template.encode(errors="replace")).hexdigest()[:8]
        return settings

    def sampling_on(self, server: Server, device: bool) -> dict[str, Any]:
        """Some builds silently sample on the host whenever they have a drafter (server-context.cpp)."""
        can_choose = "backend_sampling" in server.settings and not server.has_a_drafter
        return {"backend_sampling": device} if can_choose else {}

    def sampling_defaults(
        self, ask: Ask, listed: Mapping[str, Any], output: str, chat: bool
    ) -> Mapping[str, Any] | None:
        if not isinstance(params := at(ask("/props"), "default_generation_settings", "params"), dict):
            return None
        found = {name: round(value, 6) if isinstance(value, float) else value for name, value in params.items()}
        return {**self.defaults, **found, "repetition_penalty": found.get("repeat_penalty", 1.0)}

    def work(self, ask: Ask) -> int | None:
        if not isinstance(slots := ask("/slots"), list):
            return None
        return max((task + 1 for slot in slots if isinstance(task := at(slot, "id_task"), int)), default=0)

    def tokenise_again(self, ask: Ask, request: Request, answer: Streamed) -> tuple[list[int], list[int]] | None:
        if answer.reasoning or answer.tool_calls:  # their special tokens were parsed away
            return None
        prompt = request.content.get("prompt") or at(ask("/apply-template", {**request.content}), "prompt")
        end = at(ask("/props"), "eos_token") if answer.finish_reason == "stop" else ""
        if prompt is None or not isinstance(end, str):
            return None
        # A chunk holds one token, so the pieces keep the model's tokenisation, which a schema often makes unusual.
        written = tokenize(ask, [*answer.pieces, end]) if "".join(answer.pieces) == answer.text else None
        if not written or len(written) > answer.response.tokens:  # some vocabularies put a space before each piece
            written = tokenize(ask, answer.text + end)
        return tokenize(ask, prompt, add_special=True) or [], written or []

    def width_method(self, ask: Ask, server: Server) -> WidthMethod | None:
        if "draft" in (server.drafter or "") or not tokenize(ask, "a"):  # a step would include the draft model's
            return None
        if not rolls_back(ask):  # then a rejected draft is decoded twice, which no single step shows
            return None
        # It is the one drafter whose length doesn't depend on its past.
        return "drafts" if server.drafter == "ngram-simple" else "prompt"

    def stepper(self, ask: Ask, method: WidthMethod, copies: int, texts: Sequence[str], context: int) -> Stepper:
        return stepper_for(ask, method, copies, texts, context)

    def sweep(self) -> Sequence["DrafterSimulator"]:
        from bench.engines.llama_cpp.ngram_map import NgramMapK, NgramMapK4v, OldNgramMapK
        from bench.engines.llama_cpp.ngram_mod import NgramMod, OldNgramMod
        from bench.engines.llama_cpp.ngram_simple import NgramSimple

        return (
            NgramSimple(),
            *(NgramSimple(n, m) for n, m in ((1, 2), (2, 2), (2, 4), (2, 8), (3, 3), (3, 6), (3, 16))),
            *(NgramSimple(n, m) for n, m in ((4, 4), (4, 8), (4, 32), (6, 6), (8, 8), (8, 16))),
            NgramMapK(),
            *(NgramMapK(n, m) for n, m in ((2, 4), (3, 8), (6, 4), (6, 16))),
            NgramMapK4v(),
            *(NgramMapK4v(n, m, hits) for n, m, hits in ((2, 4, 1), (3, 8, 2), (6, 16, 1))),
            NgramMod(),
            *(NgramMod(key, 1, most) for key, most in ((3, 3), (4, 8), (6, 2), (8, 4), (8, 16), (16, 8), (16, 32))),
            OldNgramMapK(),
            *(OldNgramMapK(n, m) for n, m in ((3, 8), (6, 16))),
            OldNgramMod(),
            *(OldNgramMod(key, 1, most) for key, most in ((6, 2), (8, 4), (16, 16))),
        )

    def release_of(self, build: str) -> str:
        known = (release for release, marks in BUILDS.items() if any(mark in f"{build}-" for mark in marks))
        return next(known, f"llama-server {build or 'of an unknown build'}")
