"""vLLM's releases and flags."""

import json
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from bench.engines.launching import LONGEST_MODEL_DRAFT, Flags, Launching, Lever, split_off
from bench.engines.structure import is_structured

VLLM, OLD_VLLM = "vLLM 0.35", "vLLM 0.11"  # the releases that the drafter simulators were checked against
LONGEST_VLLM_MATCH = 128  # each length up to it costs a pass over the request
_CONFIG = re.compile(r"(?:--speculative[-_]config|-sc)(?:\.(?P<keys>.+))?|--spec[-_](?P<short>method|model|tokens)")
_PRIME_LENGTH = 7  # a head that takes only multiples of some length refuses this one, and says which
_BY_LOAD, _LARGEST_BATCH = "num_speculative_tokens_per_batch_size", 4096


# vllm/config/structured_outputs.py has the backends. The default, "auto", prefers xgrammar.
LEVERS = (
    Lever(
        flags=("--structured-outputs-config.backend", "guidance"),
        set_by=re.compile(r"--structured[-_]outputs[-_]config(\.backend)?|--guided[-_]decoding[-_]backend"),
        can_help=lambda server, words, requests: any(is_structured(request.extra) for request in requests),
        effect="enforces schemas with llguidance in place of xgrammar. The two may allow different whitespace in JSON, "
        "and a schema that llguidance can't compile is then refused.",
    ),
)


def vllm_flags(**config: str | int) -> str:
    return f"--speculative-config '{json.dumps(config)}'"


def _config(flags: Flags) -> dict[str, Any]:
    """From one JSON object, from dotted keys, and from the short flags."""
    config: dict[str, Any] = {}
    words = iter(split_off(flags, _CONFIG)[1])
    for word in words:
        name, equals, text = word.partition("=")
        value: Any = text if equals else next(words, "")
        with suppress(ValueError):
            value = json.loads(value)
        if not (flag := _CONFIG.fullmatch(name)):
            continue
        path = (flag["keys"] or flag["short"] or "").replace("-", "_")
        for key in reversed(path.split(".")) if path else ():
            value = {"num_speculative_tokens" if key == "tokens" else key: value}
        for key, item in value.items() if isinstance(value, dict) else ():
            is_nested = isinstance(item, dict) and isinstance(config.get(key), dict)
            config[key] = config[key] | item if is_nested else item
    return config


class VllmLaunching(Launching):
    levers = LEVERS
    counting = "--per-request-spec-decode-metrics", "summary"
    timed_length = 8
    timing = tuple(shlex.split(vllm_flags(method="ngram", num_speculative_tokens=timed_length)))
    switching_off = "--speculative-config", "None"
    shortens_by_load = True

    def draft_model(self, model: str) -> Flags:
        return "--speculative-config", json.dumps({"method": "draft_model", "model": model}, ensure_ascii=False)

    def drafts_by_a_model(self, flags: Flags) -> bool:
        return bool(config := _config(flags)) and not str(config.get("method")).startswith(("ngram", "suffix"))

    def longest_draft(self, flags: Flags) -> int:
        return LONGEST_MODEL_DRAFT if _config(flags).get("method") == "draft_model" else _PRIME_LENGTH

    def accepted_lengths(self, output: str) -> list[int]:
        if not (said := re.search(r"(?:divisible by|multiple of)\D{0,20}([1-9]\d*)", output)):
            return []
        step = int(said[1])
        return [length for length in range(1, LONGEST_MODEL_DRAFT + 1) if length < step or length % step == 0]

    def with_lengths(self, flags: Flags, lengths: Mapping[int, int]) -> Flags:
        config = {name: value for name, value in _config(flags).items() if name != _BY_LOAD}
        config["num_speculative_tokens"] = max(lengths.values())
        if len(set(lengths.values())) > 1:
            # A batch between two loads gets the higher one's length.
            loads = sorted(lengths)
            bounds = zip([0, *loads[:-1]], [*loads[:-1], _LARGEST_BATCH], loads, strict=True)
            config[_BY_LOAD] = [[below + 1, last, lengths[load]] for below, last, load in bounds]
        return *split_off(flags, _CONFIG)[0], "--speculative-config", json.dumps(config, ensure_ascii=False)
