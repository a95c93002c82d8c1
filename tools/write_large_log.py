"""Write a log for timing `replay`: 1,000 prompt and 300 answer tokens a request, cut from the shipped prompts.

python tools/write_large_log.py large.jsonl [--requests 10000] [--text]
"""

import argparse
import json
import random
from pathlib import Path

from bench.prompts.catalogue import REALISTIC, shipped_file
from bench.prompts.files import PromptStream
from bench.runs.plan import SMALL
from decoder import _harness

PIECE = 20  # tokens


def shipped_pieces() -> tuple[_harness.Tokenizer, list[list[int]]]:
    tokenizer = _harness.load_tokenizer(SMALL)
    texts = [prompt.text for name in REALISTIC for prompt in PromptStream(shipped_file(name))]
    corpus = tokenizer.encode("\n".join(texts))
    return tokenizer, [corpus[start : start + PIECE] for start in range(len(corpus) - PIECE)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--text", action="store_true", help=f"as text for {SMALL}'s tokenizer, not as ids")
    args = parser.parse_args()
    (tokenizer, pieces), draw = shipped_pieces(), random.Random(0)
    with args.file.open("w", encoding="utf-8") as file:
        for _ in range(args.requests):
            asked = draw.choices(pieces, k=1000 // PIECE)
            answered = [draw.choice(draw.choice((asked, pieces))) for _ in range(300 // PIECE)]  # half are copied
            prompt, answer = ([token for piece in side for token in piece] for side in (asked, answered))
            record: dict[str, object] = {"prompt_token_ids": prompt, "token_ids": answer}
            if args.text:
                turns = ("user", prompt), ("assistant", answer)
                record = {"messages": [{"role": role, "content": tokenizer.decode(ids)} for role, ids in turns]}
            file.write(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
