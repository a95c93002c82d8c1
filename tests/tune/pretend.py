"""A server to launch, whose flags set its speed and its faults. It starts a worker that leaves its group."""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from server.fakes import Fake, finish, token, usage

parser = argparse.ArgumentParser()
parser.add_argument("journal", type=Path)
parser.add_argument("--port", type=int)
parser.add_argument("--spec-ms", type=float, default=4)
parser.add_argument("--fault")
args, others = parser.parse_known_args()
worker = subprocess.Popen(["sleep", "600"], start_new_session=True)
with args.journal.open("a") as file:
    file.write(json.dumps({"pids": [os.getpid(), worker.pid], "words": sys.argv[2:]}) + "\n")
if args.fault == "start":
    sys.exit(f"can't read {args.journal} with {' '.join(others)}")

SURE = {"token": "a", "top_logprobs": [{"token": "a", "logprob": -0.001}, {"token": "b", "logprob": -9.0}]}
SURE_OF_ITSELF = {"choices": [{"message": {"content": "a"}, "logprobs": {"content": [SURE] * 200}}]}


def paced(body):
    for word in random.Random(str(body["messages"])).sample(range(1000), 10):
        time.sleep(args.spec_ms / 1e3)
        yield token(f" {word}")
    yield from (finish(), usage(10), "[DONE]")


def script(number, body):
    if number == 3 and args.fault == "crash":
        print("out of memory", flush=True)
        os._exit(9)
    if number >= 3 and args.fault == "hang":
        return ["stall"]
    return paced(body) if body["stream"] else (200, SURE_OF_ITSELF)


Fake(script=script, port=args.port).closing.wait()
