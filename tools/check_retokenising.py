"""How far replaying an answer's text differs from replaying the tokens that were produced.

  python tools/check_retokenising.py LOG TOKENIZER

LOG holds the server's own token ids, as `check_llama_rules.py --save` writes them, or `server --save-log` on vLLM.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.engines import ENGINES
from bench.engines.drafting.transcript import Transcript
from bench.experiments.replay.encoding import Encoder
from bench.prompts.files import PromptStream
from bench.prompts.prompt import Answer
from decoder import _harness


def tokens_per_step(log: list[Transcript]) -> np.ndarray:
    """Under each setting of the sweep."""
    steps = [
        sum(counts.by_draft.sum() for counts in map(rule.start(), log))
        for rule in (rule for engine in ENGINES.values() for rule in engine.sweep())
    ]
    return sum(len(request.places) - 1 for request in log) / np.array(steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("tokenizer")
    args = parser.parse_args()
    tokenizer = _harness.load_tokenizer(args.tokenizer)
    encoder, by_temperature = Encoder(tokenizer), defaultdict(list)
    for prompt in PromptStream(args.log):
        if prompt.answer and prompt.answer.retokenised:
            parser.error(f"{args.log} has ids that were made from its text, so they can't show how the two differ")
        if prompt.answer and len(produced := prompt.answer.token_ids) > 1:
            reason = "stop" if produced[-1] in tokenizer.eos else "length"
            as_text = replace(prompt, answer=Answer(tokenizer.decode(produced, special=False), finish_reason=reason))
            ids = encoder.prompt(prompt)
            both = [Transcript(ids, answer, prompt.max_tokens) for answer in (produced, encoder.answer(as_text, ids))]
            by_temperature[prompt.sampling.get("temperature")].append(both)
    for temperature, pairs in by_temperature.items():
        differing = sum(not np.array_equal(first.tokens, second.tokens) for first, second in pairs)
        exact, again = (tokens_per_step(list(log)) for log in zip(*pairs, strict=True))
        print(
            f"T = {temperature}: {differing} of {len(pairs)} answers differ, "
            f"and no setting's tokens per step moves by more than {np.abs(again / exact - 1).max():.2%}"
        )


if __name__ == "__main__":
    main()
