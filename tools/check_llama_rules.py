"""Check replay's llama.cpp simulators against a real llama-server's own draft counts.

  python tools/check_llama_rules.py llama-server model.gguf [--old] [--rule RULE]... [--save FILE]

Each gets a fresh server on loopback, started with the flags that `replay` prints. Exits 1 if any count differs.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.engines import parse_rule
from bench.engines.drafting.simulator import DrafterSimulator
from bench.engines.drafting.transcript import Transcript
from bench.engines.llama_cpp.launch import Llama
from bench.engines.serving.address import parse_address
from bench.engines.serving.client import Client

SETTINGS = {
    "ngram-simple": ("", "n=3,m=6", "n=1,m=2"),
    "ngram-map-k": ("", "n=2,m=4", "n=4,m=8"),
    "ngram-map-k4v": ("", "n=3,m=6", "n=1,m=2,hits=2"),
    "ngram-mod": ("", "match=3,min=1,max=6", "match=8,min=4,max=16"),
}
OLD_NAMES = {"ngram-simple": "ngram-simple", "ngram-map-k": "ngram-map-k-old", "ngram-mod": "ngram-mod-old"}
PROMPTS = Path(__file__).parents[1] / "prompts"
TEMPERATURES = (0.0, 0.7, 1.0)


def prompts() -> list[str]:
    """30 requests. Ten come twice, so that a drafter that remembers has something to remember."""
    texts = []
    for name, count in (("edit", 14), ("chat", 3), ("code", 3)):
        lines = (PROMPTS / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
        texts += [json.loads(line)["text"] for line in lines[:count]]
    return texts + texts[::2]


def record(url: str, max_tokens: int) -> Iterator[dict[str, Any]]:
    ask = Client(parse_address(url), timeout_seconds=600).ask
    for seed, text in enumerate(prompts()):
        chat = ask("/apply-template", {"messages": [{"role": "user", "content": text}]})["prompt"]
        prompt = ask("/tokenize", {"content": chat})["tokens"]
        temperature = TEMPERATURES[seed % len(TEMPERATURES)]
        body = {"prompt": prompt, "n_predict": max_tokens, "temperature": temperature, "seed": seed}
        response = ask("/completion", body | {"return_tokens": True})
        yield {
            "prompt_token_ids": prompt,
            "token_ids": response["tokens"],
            "max_tokens": max_tokens,
            "temperature": temperature,
            "draft_n": response["timings"].get("draft_n", 0),
            "draft_n_accepted": response["timings"].get("draft_n_accepted", 0),
        }


def check(simulator: DrafterSimulator, records: list[dict[str, Any]]) -> bool:
    replayed, exact, at_the_end = simulator.start(), 0, 0
    for number, logged in enumerate(records):
        steps = replayed(Transcript(logged["prompt_token_ids"], logged["token_ids"], logged["max_tokens"]))
        ours = int(steps.by_draft @ np.arange(len(steps.by_draft))), steps.accepted
        theirs = logged["draft_n"], logged["draft_n_accepted"]
        # Where the end token was itself drafted, b9222 goes on accepting past it, and f5e6915 may leave it uncounted.
        ended_in_a_draft = 1 + steps.by_draft.sum() + steps.accepted > len(logged["token_ids"])
        if ours == theirs:
            exact += 1
        elif ended_in_a_draft and ours[0] == theirs[0] and ours[1] - 1 <= theirs[1]:
            at_the_end += 1
        else:
            print(f"  request {number}: drafted and accepted {ours}, but the server counted {theirs}")
    drafted, accepted = (sum(logged[key] for logged in records) for key in ("draft_n", "draft_n_accepted"))
    print(
        f"{simulator}: {exact} of {len(records)} exact, {at_the_end} more but for the answer's end "
        f"({drafted} drafted, {accepted} accepted)",
        flush=True,
    )
    return drafted > 0 and exact + at_the_end == len(records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("model")
    parser.add_argument("--rule", action="append", help="default: three settings of each rule")
    parser.add_argument("--old", action="store_true", help="the simulators of build 9222")
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--save", type=Path, help="append the requests and counts here, as JSON lines")
    args = parser.parse_args()
    names = OLD_NAMES if args.old else {kind: kind for kind in SETTINGS}
    every = [f"llama.cpp/{name}:{settings}" for kind, name in names.items() for settings in SETTINGS[kind]]
    agreed = True
    for simulator in map(parse_rule, args.rule or every):
        with Llama(args.program, Path(args.model), threads=1).servers(simulator.flags, context=2048) as (url,):
            records = list(record(url, args.max_tokens))
        if args.save:
            with args.save.open("a", encoding="utf-8") as file:
                file.writelines(json.dumps({"rule": str(simulator)} | logged) + "\n" for logged in records)
        agreed &= check(simulator, records)
    sys.exit(0 if agreed else 1)


if __name__ == "__main__":
    main()
