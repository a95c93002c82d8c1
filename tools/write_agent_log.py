"""Write an agent's log for timing `replay`, with text cut from the shipped prompts.

python -m tools.write_agent_log agent.jsonl [--conversations 100] [--turns 100] [--tokens 50000] [--resent]
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

from bench.prompts.prompt import Message, ToolCall
from tools.write_large_log import PIECE, shipped_pieces


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--conversations", type=int, default=100)
    parser.add_argument("--turns", type=int, default=100, help="of the assistant, in each")
    parser.add_argument("--tokens", type=int, default=50_000, help="in each")
    parser.add_argument("--resent", action="store_true", help="as a gateway logs it: each request with its history")
    args = parser.parse_args()
    tokenizer, pieces = shipped_pieces()
    texts, draw = [tokenizer.decode(piece) for piece in pieces], random.Random(0)
    each = args.tokens // args.turns // PIECE
    with args.file.open("w", encoding="utf-8") as file:
        for _ in range(args.conversations):
            turns, seen = list[dict[str, Any]](), list[str]()
            for number in range(args.turns):
                seen += (asked := draw.choices(texts, k=each - each // 3))
                turns.append(Message("user" if number % 2 == 0 else "tool", "".join(asked)).as_dict())
                text = "".join(draw.choice(draw.choice((seen, texts))) for _ in range(each // 3))  # half is copied
                call = ToolCall("search", json.dumps({"query": text}))
                said = Message("assistant", "", (call,)) if number % 2 == 0 else Message("assistant", text)
                if args.resent:
                    pair = {"request": {"messages": turns}, "response": {"choices": [{"message": said.as_dict()}]}}
                    file.write(json.dumps(pair) + "\n")
                turns.append(said.as_dict())
            if not args.resent:
                file.write(json.dumps({"messages": turns}) + "\n")


if __name__ == "__main__":
    main()
