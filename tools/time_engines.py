"""Time this checkout's CPU engine against another's, in turns, and check that their tokens agree.

python -m tools.time_engines OTHER_CHECKOUT [ROUNDS]
"""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

from bench.render.words import times
from bench.runs.plan import SMALL
from bench.stats.bootstrap import geometric_mean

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


def main(other: Path, rounds: int) -> None:
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", _WORKER],
            cwd=checkout,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for checkout in (other.resolve(), Path(__file__).parents[1])
    ]

    def answer(worker: subprocess.Popen, case: str, seed: int) -> tuple[float, list]:
        print(json.dumps([case, seed]), file=worker.stdin, flush=True)
        return json.loads(worker.stdout.readline())

    cases, _ = (json.loads(worker.stdout.readline()) for worker in workers)
    for case in cases:
        ratios, same = [], True
        for seed in range(rounds + 1):
            found = {worker: answer(worker, case, seed) for worker in random.Random(seed).sample(workers, 2)}
            (theirs, their_tokens), (ours, our_tokens) = (found[worker] for worker in workers)
            ratios.append(theirs / ours)
            same &= our_tokens == their_tokens
        print(f"{case}: {times(geometric_mean(ratios[1:]))} as fast, with {'the same' if same else 'OTHER'} tokens")
    for worker in workers:
        worker.communicate()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 60)
