"""Time this checkout's CPU engine against another's, in turns, and check that their tokens agree.

python -m tools.time_engines OTHER_CHECKOUT [PAIRS]
"""

import json
import os
import random
import subprocess
import sys
from itertools import product
from pathlib import Path

from bench.render.words import times
from bench.runs.plan import SMALL
from bench.stats.bootstrap import geometric_mean

_SEEDS = 5
_WORKER = f"""
import json, sys, time
import decoder
from decoder import DraftModel, Optimistic, Plain, PromptLookup, Sampling

model = decoder.load({SMALL!r})
prompt = model.encode("Fix the spelling: Teh ferry leaves at nine, and teh last one comes back at six.", chat=True)
CASES = {{
    "plain, fused": (1, "fused", Plain()),
    "plain, reference": (1, "reference", Plain()),
    "optimistic, wait": (1, "reference", Optimistic(1, "wait")),
    "optimistic, cancel": (1, "reference", Optimistic(1, "cancel")),
    "lookup": (1, "fused", PromptLookup(4)),
    "draft model": (1, "fused", DraftModel(model, 2)),
    "batch of 8": (8, "fused", Plain()),
}}
print(json.dumps(list(CASES)), flush=True)
for line in sys.stdin:
    case, seed = json.loads(line)
    size, sampler, strategy = CASES[case]
    samplings = [Sampling(temperature=0.7, top_p=0.9, seed=1000 * seed + index) for index in range(size)]
    outputs = decoder.generate_batch(model, [prompt] * size, samplings, 16, (), sampler, strategy)
    time.sleep(0.01)  # until its workers have parked
    print(json.dumps([outputs[0].stats.decode_seconds, [out.tokens for out in outputs]]), flush=True)
"""


Seconds = dict[str, float]  # by case


def _one_pair(checkouts: list[Path], first_seed: int) -> tuple[list[Seconds], bool]:
    """Two new processes, since where its weights lie in memory can move one's speed by a few percent."""
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", _WORKER],
            cwd=checkout,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for checkout in checkouts
    ]
    cases, _ = (json.loads(worker.stdout.readline()) for worker in workers)
    totals, same = [dict.fromkeys(cases, 0.0) for _ in workers], True
    for seed, case in product(range(first_seed, first_seed + _SEEDS), cases):
        tokens = []
        for side in random.sample(range(2), 2):
            print(json.dumps([case, seed]), file=workers[side].stdin, flush=True)
            seconds, answers = json.loads(workers[side].stdout.readline())
            totals[side][case] += seconds * (seed > first_seed)  # the first only warms up
            tokens.append(answers)
        same &= tokens[0] == tokens[1]
    for worker in workers:
        worker.communicate()
    return totals, same


def main(other: Path, pairs: int) -> None:
    found = [_one_pair([other.resolve(), Path(__file__).parents[1]], pair * _SEEDS) for pair in range(pairs)]
    for case in found[0][0][0]:
        print(f"{case}: {times(geometric_mean([theirs[case] / ours[case] for (theirs, ours), _ in found]))} as fast")
    print("The tokens are the same." if all(same for _, same in found) else "The tokens DIFFER.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 10)
