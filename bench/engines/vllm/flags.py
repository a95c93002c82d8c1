"""vLLM's releases and flags."""

import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from bench.engines.launching import Flags, Launching, named, split_off

VLLM, OLD_VLLM = "vLLM 0.35", "vLLM 0.11"  # the releases that the rules were checked against. Their drafts differ
LONGEST_VLLM_MATCH = 128  # each length up to it costs a pass over the request
_CONFIG = named("--speculative-config", "--speculative_config", "-sc")
_BY_LOAD, _LARGEST_BATCH = "num_speculative_tokens_per_batch_size", 4096


def vllm_flags(**config: str | int) -> str:
    return f"--speculative-config '{json.dumps(config)}'"


def _config(flags: Flags) -> dict[str, Any]:
    """Empty unless it is given as one JSON object."""
    with suppress(ValueError, TypeError):
        (*_, given) = split_off(flags, _CONFIG)[1]
        return dict(json.loads(given[given.index("{") :]))
    return {}


class VllmLaunching(Launching):
    counting = "--per-request-spec-decode-metrics", "summary"
    timed_length = 8
    timing = tuple(shlex.split(vllm_flags(method="ngram", num_speculative_tokens=timed_length)))
    shortens_by_load = True

    def draft_model(self, model: str) -> Flags:
        return "--speculative-config", json.dumps({"method": "draft_model", "model": model})

    def drafts_by_a_model(self, flags: Flags) -> bool:
        return bool(config := _config(flags)) and not str(config.get("method")).startswith(("ngram", "suffix"))

    def with_lengths(self, flags: Flags, lengths: Mapping[int, int]) -> Flags:
        config = {name: own for name, own in _config(flags).items() if name != _BY_LOAD}
        config["num_speculative_tokens"] = max(lengths.values())
        if len(set(lengths.values())) > 1:
            # A batch between two loads gets the higher one's length.
            loads = sorted(lengths)
            bounds = zip([0, *loads[:-1]], [*loads[:-1], _LARGEST_BATCH], loads, strict=True)
            config[_BY_LOAD] = [[below + 1, last, lengths[load]] for below, last, load in bounds]
        return *split_off(flags, _CONFIG)[0], "--speculative-config", json.dumps(config)
