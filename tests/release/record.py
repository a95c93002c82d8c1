"""Record a release: small runs stored by it, and their figures.

PYTHONPATH=RELEASE_CHECKOUT:tests python tests/release/record.py tests/release/COMMIT
"""

import json
import random
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from helpers import SMOL, save_tiny
from interface import figures

import decoder
from bench.cli import main
from bench.engines.llama_cpp.flags import LONG_DRAFTS
from bench.engines.llama_cpp.launch import Llama
from tools import llama_server as launch

TINY = "--model tiny --threads 2 --max-new-tokens 12"
RUNS = {
    "run": f"run {TINY} --model small --draft-model tiny --preset quick --pairs 2 --temperatures 0,0.2,1",
    "crossover": f"crossover {TINY} --pairs 2 --temperatures 0.2,0.7,1 --top-k 40",
    "compare": f"compare filler mine.jsonl {TINY} --preset quick --pairs 4 --temperatures 0.7 --json",
    "advise": f"advise {TINY} --draft-model small --temperature 0.7 --top-p 0.9 --pairs 3 --json",
    "selfcheck": f"selfcheck {TINY} --pairs 3",
    "peers": f"peers {TINY} --preset quick --pairs 2",
    "predict": f"predict {TINY} --step-ms 4 --sampler-ms 1 --extra-token-ms 0.1 --prompts b.jsonl --pairs 2",
    "gate": f"share {TINY} --sampler fused --against reference --max-slowdown 0.05 --batch 1,2 --pairs 2",
    "batches": f"crossover {TINY} --batch 1,2 --pairs 2 --preset quick",
    "server": "server {plain} {drafting} --prompts filler mine.jsonl --temperatures 0,0.7 --pairs 2 --max-new-tokens 8",
    "server-alone": "server {drafting} --prompts mine.jsonl --pairs 2 --max-new-tokens 8",
    "replay": "replay a.jsonl b.jsonl --rule llama.cpp/ngram-simple:n=3,m=6 --costs results/server-alone",
    "replay-line": "replay b.jsonl --rule vllm/ngram-old --step-ms 10 --sampler-ms 1 --extra-token-ms 0.5",
}


def make_inputs():
    source = decoder.load(SMOL)._folder
    for layers, name in enumerate(("tiny", "small"), 1):
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": layers}
        save_tiny(name, dtype="bfloat16", vocab_size=49152, max_position_embeddings=1024, **sizes)
        for file in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copy(source / file, name)
    records = [{"messages": [{"role": "user", "content": f"Question {n}?"}], "category": "ab"[n % 2]} for n in range(4)]
    Path("mine.jsonl").write_text("\n".join(map(json.dumps, records)))
    draw = random.Random(0)
    for name, copied in (("a", 20), ("b", 6)):
        prompts = [draw.sample(range(10, 5000), 60) for _ in range(12)]
        lines = [
            {"prompt_token_ids": p, "token_ids": p[3 : 3 + copied] + draw.sample(range(5000), 20)} for p in prompts
        ]
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))


def record(target):
    make_inputs()
    with Llama(launch.program(), launch.gguf_of(SMOL, "Q8_0"), 1).servers("", LONG_DRAFTS) as (plain, drafting):
        for name, command in RUNS.items():
            main([*command.format(plain=plain, drafting=drafting).split(), "--name", name])
            shutil.copytree(f"results/{name}", target / name, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
            tables = {
                path.stem: figures(path.read_text()) for path in sorted(Path("reports", name).glob("tables/*.csv"))
            }
            (target / name / "figures.json").write_text(json.dumps(tables, indent=1) + "\n")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        record(folder)
