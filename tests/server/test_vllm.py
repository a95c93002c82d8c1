"""What a real vLLM 0.35.0 sent, as `tools/record_vllm.py` recorded it."""

import numpy as np
import pytest
from server.fakes import VLLM

from bench.engines import engine_named, parse_rule
from bench.engines.drafting.transcript import Transcript
from bench.engines.records import Request, Server
from bench.engines.serving.stream import read_answer
from bench.engines.vllm import request_fields

END = 2


def answer_of(stream):
    return read_answer([(1 + at, f"{event}\n\n".encode()) for at, event in enumerate(stream["text"].split("\n\n"))])


@pytest.mark.parametrize("name", ["plain", "ngram", "suffix"])
def test_its_streams_are_read_whole(name):
    first, *_, last = answers = [*map(answer_of, VLLM[name]["streams"])]
    for answer in answers:
        assert answer.response.fault is None
        assert len(answer.token_ids) == answer.response.tokens
        assert len(answer.prompt_token_ids) == answer.response.prompt_tokens
    assert first.text.startswith(" green green gr")
    assert first.response.timed_tokens == 13
    assert (first.response.drafted is None) == (name == "plain")
    assert first.fingerprint.startswith("vllm-0.35.0")
    assert last.text.startswith("{")


@pytest.mark.parametrize("name", ["plain", "ngram", "suffix"])
def test_its_counters_say_whether_it_drafts(name):
    engine, ask = engine_named("vllm"), lambda _: VLLM[name]["metrics"]
    engine.describe(server := Server(name="", engine="vllm", model=""), ask, VLLM[name]["models"]["data"][0])
    assert server.drafter == ("none" if name == "plain" else None)
    assert (engine.accepted(ask) is None) == (name == "plain")
    tokens = sum(answer_of(stream).response.tokens for stream in VLLM[name]["streams"])
    assert 0 < engine.work(ask) - tokens <= 8  # its first answer isn't recorded


@pytest.mark.parametrize("name", ["ngram", "suffix"])
def test_replay_gives_its_counts(name):
    server = parse_rule(VLLM[name]["rule"]).start()
    for stream in VLLM[name]["streams"]:
        answer = answer_of(stream)
        steps = server(Transcript(answer.prompt_token_ids, answer.token_ids, stream["max_tokens"], [END]))
        drafted = steps.by_draft @ np.arange(len(steps.by_draft))
        theirs = sum(answer.reports[-1][1].histogram)
        assert (steps.by_draft.sum(), answer.response.steps, drafted) == (theirs, theirs, answer.response.drafted)


def test_it_is_never_sent_an_empty_salt_which_it_refuses():
    salts = [request_fields(Request({}, {}, 0, 1, salt=salt)).get("cache_salt") for salt in ("", "a")]
    assert salts == [None, "a"]
