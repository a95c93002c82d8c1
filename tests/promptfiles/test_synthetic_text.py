"""A prompt is judged natural or synthetic by all of its length."""

import json
import random

import pytest

from bench.experiments.replay.encoding import Encoder
from bench.experiments.replay.log import TokenLog
from bench.prompts.catalogue import shipped_file
from bench.prompts.files import PromptStream
from bench.prompts.texture import looks_synthetic

WORDS = " ".join(prompt.text for prompt in PromptStream(shipped_file("prose"))).split()
RANDOM = [f"w{number}" for number in random.Random(0).sample(range(10**5), 1000)]


@pytest.mark.parametrize(
    ("words", "is_synthetic"),
    [
        (WORDS[:50] + ["the"] * 1000, True),
        (WORDS[:150] + ["the", "river", "runs"] * 400 + WORDS[150:200], True),
        (WORDS[:150] + RANDOM, True),
        (WORDS[:3000], False),
        (["the"] * 100 + WORDS[:3000], False),
    ],
)
def test_filler_is_seen_wherever_it_stands(words, is_synthetic):
    assert looks_synthetic(" ".join(words)) == is_synthetic


def test_a_log_is_judged_past_its_prompts_starts(write):
    path = write("a.jsonl", json.dumps({"prompt": " ".join(WORDS[:2500] + ["the"] * 20_000)}))
    assert TokenLog("padded", PromptStream(path), Encoder(None)).facts_before.looks_synthetic
