"""Turns share their start: the result is that of separate requests, for less work."""

import json
import random

import numpy as np
import pytest
from helpers import save_tokenizer

from bench.engines import ENGINES
from bench.engines.drafting.index import Index
from bench.engines.drafting.transcript import Transcript
from bench.experiments.replay import checkpoint, measure
from bench.experiments.replay.analyse import logs
from bench.experiments.replay.encoding import Encoder
from bench.prompts.files import PromptStream
from bench.studies import open_run
from decoder import _harness

RULES = {rule.name: rule for engine in ENGINES.values() for rule in reversed(engine.sweep())}
SHORT_KEYS = {"match": 3, "min": 1, "max": 6, "n": 2, "m": 3}


def turns_as_ids(draw):
    """They mostly go on from the last, and sometimes take a little of it back or begin afresh."""
    tokens = []
    for _ in range(60):
        kept = draw.choice([len(tokens)] * 6 + [max(len(tokens) - draw.randrange(60), 0), draw.randrange(5)])
        prompt = tokens[:kept] + draw.choices(range(6), k=draw.randrange(1, 50))
        copied = prompt[draw.randrange(len(prompt)) :][: draw.randrange(40)]
        tokens = prompt + (answer := copied + draw.choices(range(6), k=draw.randrange(2, 60)))
        yield prompt, answer


@pytest.mark.parametrize("name", RULES)
def test_a_shared_index_changes_no_count(name):
    rule = RULES[name].of({key: value for key, value in SHORT_KEYS.items() if key in RULES[name].settings})
    shared, apart, index, drafted = rule.start(), rule.start(), Index(), 0
    for prompt, answer in (request for seed in range(5) for request in turns_as_ids(random.Random(seed))):
        ours, expected = shared(Transcript(prompt, answer, index=index)), apart(Transcript(prompt, answer))
        assert (ours.by_draft.tolist(), ours.accepted) == (expected.by_draft.tolist(), expected.accepted)
        drafted += ours.accepted
    assert drafted > 50


def conversation(draw, answers):
    def text():
        return " ".join(draw.choices(["river", "stone", "cloud", "paper", "winter", "market"], k=12))

    turns = [{"role": "system", "content": text()}, {"role": "user", "content": text()}]
    for number in range(answers):
        calls = [{"id": "c", "function": {"name": "look", "arguments": "{}"}}] * (number % 3 > 0)
        turns += [{"role": "assistant", "content": text(), "reasoning_content": text(), "tool_calls": calls}]
        turns += [{"role": "tool" if calls else "user", "content": text()}]
    return {"messages": turns[:-1]}


LAST_USER_TURN = "{% set last = messages | map(attribute='role') | list %}"
LAST_USER_TURN += "{% set last = last | length - 1 - last[::-1].index('user') %}"
EACH_TURN = "{% for m in messages %}[{{ m.role }}]BEFORE{{ m.content }}</s>{% endfor %}"
EACH_TURN += "{% if add_generation_prompt %}[assistant]{% endif %}"
TEMPLATES = {
    "plain": EACH_TURN.replace("BEFORE", ""),
    "drops old reasoning": LAST_USER_TURN
    + EACH_TURN.replace("BEFORE", "{% if loop.index0 > last %}{{ m.reasoning_content }}{% endif %}"),
    "moves the system turn": LAST_USER_TURN
    + EACH_TURN.replace("BEFORE", "{% if loop.index0 == last %}{{ messages[0].content }}{% endif %}"),
}


@pytest.mark.parametrize("template", TEMPLATES)
def test_each_prompt_is_what_the_template_makes_of_it_whole(log, tmp_path, monkeypatch, template):
    save_tokenizer(tmp_path, TEMPLATES[template])
    tokenizer, rendered = _harness.load_tokenizer(tmp_path), []
    prompts = [*PromptStream(log([conversation(random.Random(0), 80)]))]
    whole = [Encoder(tokenizer).prompt(prompt) for prompt in prompts]
    encode, encoder = tokenizer.encode_chat, Encoder(tokenizer)
    monkeypatch.setattr(
        tokenizer, "encode_chat", lambda turns, *more: rendered.append(len(turns)) or encode(turns, *more)
    )
    assert all(np.array_equal(encoder.prompt(prompt), ids) for prompt, ids in zip(prompts, whole, strict=True))
    is_linear = sum(rendered) < 15 * len(prompts[-1].messages)  # each whole would take 40 times
    assert is_linear == (template != "moves the system turn")


@pytest.fixture
def chats(log, tmp_path):
    save_tokenizer(folder := tmp_path / "tokenizer", TEMPLATES["plain"])
    draw = random.Random(1)
    return log([conversation(draw, 5) for _ in range(8)]), "--tokenizer", folder


def test_a_conversation_is_one_draw(chats, found, tmp_path):
    assert found(*chats, "--engine", "vllm")["requests"] == 40
    [replayed] = logs(open_run(tmp_path / "results/own"))
    groups = replayed.groups.reshape(8, 5)
    assert (groups == groups[:, :1]).all()
    assert len(set(groups[:, 0])) == 8


@pytest.mark.parametrize("keeps_checkpoint", [True, False])
def test_a_stopped_replay_goes_on_from_what_it_had_done(chats, found, replay, tmp_path, monkeypatch, keeps_checkpoint):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(measure, "_BLOCK_REQUESTS", 7)
    monkeypatch.setattr(checkpoint, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_MOST_SHARE", float("inf"))
    flags = [*chats, *(f"--rule={rule}" for rule in ("vllm/suffix:k=4,corpus=999", "llama.cpp/ngram-map-k:n=2,m=3"))]
    expected, block, made = found(*flags, name="whole")["rules"], measure._block, []

    def stopping(log, number, *more):
        made.append(number)
        if made == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return block(log, number, *more)

    monkeypatch.setattr(measure, "_block", stopping)
    assert replay(*flags)[0] == 130
    [saved] = (tmp_path / "cache/decoder-bench/replays").iterdir()
    if not keeps_checkpoint:
        saved.unlink()
    status, out, _ = replay(*flags, "--json", overwrite=False)
    assert (status, json.loads(out)["rules"]) == (0, expected)
    assert made[4:] == [*range(3 if keeps_checkpoint else 0, 6)]
    assert not saved.exists()
