"""llama-server's flags that can make it faster without changing the distribution of its answers."""

from collections.abc import Sequence

from bench.engines.launching import Lever, mentions, named
from bench.engines.records import Request, Server
from bench.engines.structure import is_structured

_PARALLEL = named("-np", "--parallel", "LLAMA_ARG_N_PARALLEL")
_AUTOMATIC_SLOTS = 4


def _has_a_cache_for_each_slot(server: Server, words: Sequence[str], requests: Sequence[Request]) -> bool:
    """Unless it is told how many slots to have, it takes four and unifies their cache (tools/server/server.cpp)."""
    return server.slots != 1 and (server.slots != _AUTOMATIC_SLOTS or mentions(words, _PARALLEL))


LEVERS = (
    Lever(
        flags=("--kv-unified",),
        short="-kvu",
        set_by=named("-kvu", "--kv-unified", "-no-kvu", "--no-kv-unified", "LLAMA_ARG_KV_UNIFIED"),
        can_help=_has_a_cache_for_each_slot,
        effect="lets one pass through the model serve all slots. They then share the whole context, where each had a "
        "fixed part of it. So a request may be longer than before, but if long ones fill the cache, all that "
        "are running fail.",
    ),
    Lever(
        flags=("--backend-sampling",),
        short="-bs",
        set_by=named("-bs", "--backend-sampling", "LLAMA_ARG_BACKEND_SAMPLING"),
        # A grammar turns it off for that request (common/sampling.cpp).
        can_help=lambda server, words, requests: not all(is_structured(request.extra) for request in requests),
        effect="moves sampling to the GPU, if the model runs on one. Requests with a schema, a grammar, logprobs or a "
        "reasoning budget are still sampled on the host. llama.cpp calls it experimental, and a seed may give another "
        "answer with it.",
    ),
)
