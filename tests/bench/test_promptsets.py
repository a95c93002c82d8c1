import json

import pytest

import decoder
from bench.prompts import texture
from bench.prompts.catalogue import REALISTIC, SYNTHETIC
from bench.prompts.encoded import encode_set, read_source
from bench.prompts.files import ReadOptions


def encoded(model, source, chat=None, new_tokens=32):
    return encode_set(read_source("set", str(source), ReadOptions(), chat), model, new_tokens)


@pytest.mark.parametrize("name", [name for name in SYNTHETIC if name != "filler-chat"])
def test_synthetic_sets_have_an_exact_length(smol, name):
    found = encoded(smol, name)
    assert {len(prompt) for prompt in found.prompts} == {128}
    assert texture.looks_synthetic(smol.decode(found.prompts[0]))


def test_filler_is_the_originals(smol):
    assert smol.decode(encoded(smol, "filler").prompts[0]) == "Continue this text." + " the" * 124
    as_a_turn = smol.decode(encoded(smol, "filler-chat").prompts[0])
    assert f"user\nContinue this text.{' the' * 124}<|im_end|>" in as_a_turn


@pytest.mark.parametrize("name", REALISTIC)
def test_shipped_sets(smol, name):
    found = encoded(smol, name)
    assert len({tuple(prompt) for prompt in found.prompts}) >= 40
    assert (found.facts.origin, found.facts.looks_synthetic, found.facts.skipped) == (
        "model-written",
        False,
        {},
    )
    assert name != "prose" or 110 <= found.facts.median_tokens <= 146


def test_long_prompts_are_counted_and_conversations_kept_whole(talking_folders, tmp_path):
    turns = [
        {"role": role, "content": word} for role, word in (("user", "alpha"), ("assistant", "beta"), ("user", "gamma"))
    ]
    path = tmp_path / "mine.jsonl"
    path.write_text(
        "\n".join(json.dumps({"messages": m}) for m in (turns, [{"role": "user", "content": "long " * 2000}]))
    )
    model = decoder.load(talking_folders[0])
    found = encoded(model, path)
    assert found.prompts == [model.encode(turns[:end], chat=True) for end in (1, 3)]
    assert found.facts.skipped == {"too long for the context of 1024 with 32 new tokens": 1}
    assert model.decode(encoded(model, path, chat=False).prompts[1]) == "alpha\n\nbeta\n\ngamma"
    with pytest.raises(ValueError, match="no usable prompt: too long"):
        encoded(model, path, new_tokens=1020)


def test_measures_by_hand():
    assert texture.distinct_word_ratio("The the cat, the") == 0.5
    assert texture.repetition([1, 2] * 4) == 1 - 2 / 5
    assert texture.copied([1, 2, 3, 4], [1, 2, 3, 4, 5]) == 0.5
