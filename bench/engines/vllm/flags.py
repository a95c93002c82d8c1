"""vLLM's releases and flags."""

import json

VLLM, OLD_VLLM = "vLLM 0.35", "vLLM 0.11"  # the releases that the rules were checked against. Their drafts differ
LONGEST_VLLM_MATCH = 128  # each length up to it costs a pass over the request


def vllm_flags(**config: str | int) -> str:
    return f"--speculative-config '{json.dumps(config)}'"
