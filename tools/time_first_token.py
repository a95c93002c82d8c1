"""Time two checkouts from starting Python to a chat's first token, in turns, and print the ratio.

  python tools/time_first_token.py BASELINE CANDIDATE [--model MODEL] [--pairs N]

A first run of each, which is not counted, downloads the model and compiles the kernels.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

_PROGRAM = """
import json, sys, time
import decoder
model = decoder.load(sys.argv[1])
prompt = model.encode("What is the capital of France?", chat=True)
token = next(decoder.stream(model, prompt))
print(json.dumps([time.time(), decoder.__file__, [*prompt, token]]))
"""


def first_token(checkout: Path, model: str) -> tuple[float, list[int]]:
    """The seconds that it took, and the prompt with that token."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"}
    started = time.time()
    printed = subprocess.check_output([sys.executable, "-c", _PROGRAM, model], env=environment)
    finished, imported, tokens = json.loads(printed)
    if Path(imported).parents[1] != checkout:
        sys.exit(f"{checkout} is not a checkout: Python imported {imported}")
    return finished - started, tokens


def _spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("candidate", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--pairs", type=int, default=10)
    args = parser.parse_args()
    if args.pairs < 1:
        parser.error("--pairs must be at least 1")
    checkouts = {"baseline": args.baseline.resolve(), "candidate": args.candidate.resolve()}
    tokens = {arm: first_token(checkout, args.model)[1] for arm, checkout in checkouts.items()}
    if tokens["baseline"] != tokens["candidate"]:
        sys.exit(f"the tokens differ: {tokens}")
    seconds: dict[str, list[float]] = {arm: [] for arm in checkouts}
    for pair in range(args.pairs):
        for arm in sorted(checkouts, reverse=pair % 2 == 1):
            seconds[arm].append(first_token(checkouts[arm], args.model)[0])
    speedups = [before / after for before, after in zip(seconds["baseline"], seconds["candidate"], strict=True)]
    print(f"Medians and ranges of {args.pairs} pairs, with the same tokens")
    for arm, values in seconds.items():
        print(f"{arm} seconds: {_spread(values)}")
    print(f"speed-up: {_spread(speedups)}")


if __name__ == "__main__":
    main()
