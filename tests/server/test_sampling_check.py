"""`check-sampler URL`, on a simulated model whose faults are known, and on servers that give little."""

import numpy as np
import pytest

import decoder
from bench.cli import main
from bench.engines.logprobs import Scores, Written
from bench.engines.records import Server
from bench.sampler_check.served.gather import Evidence
from bench.sampler_check.served.position import positions_of
from bench.sampler_check.served.structure import is_valid
from bench.sampler_check.served.verdict import judged

SIZE, LISTED, LENGTH = 120, 20, 60
DRAFTING = Server(name="s", engine="vllm", model="m", drafter="ngram")
_RANDOM = np.random.default_rng(0)
# Rows from nearly certain to flat, as a real model's are.
LOGITS = np.array([_RANDOM.permutation(-_RANDOM.uniform(1, 3) * np.log(1 + np.arange(SIZE))) for _ in range(SIZE)])
LOGPROBS = LOGITS - np.log(np.exp(LOGITS).sum(axis=1, keepdims=True))
TOP = [{int(token): float(row[token]) for token in np.argsort(-row)[:LISTED]} for row in LOGPROBS]


def answer(settings, fault, random, faked=0.0, rounding=0.08):
    """The generating and the scoring logits differ by rounding. `faked` is the share of copies taken unverified."""
    sampling, tokens, followers = decoder.Sampling(**settings | fault), [int(random.integers(SIZE))], {}
    for _ in range(LENGTH):
        logits = LOGITS[tokens[-1]] + random.normal(0, rounding, SIZE)
        token = int(
            random.choice(SIZE, p=(p := np.array(decoder.probabilities(logits, sampling, tokens[1:]), float)) / p.sum())
        )
        token = followers[tokens[-1]] if tokens[-1] in followers and random.random() < faked else token
        followers[tokens[-1]] = token
        tokens.append(token)
    return positions_of(settings, Written(tokens[:1], tokens[1:], None), Scores([TOP[token] for token in tokens[:-1]]))


def check(settings, fault=None, seed=0, answers=30, **more):
    random = np.random.default_rng(seed)
    sampled = [position for _ in range(answers) for position in answer(settings, fault or {}, random, **more)]
    return judged(Evidence(sampled=sampled, accepted=500), DRAFTING)


HOT = {"temperature": 0.8}
RIGHT = [
    HOT,
    HOT | {"top_k": 5, "min_p": 0.05},
    HOT | {"top_p": 0.8, "presence_penalty": 0.7},
    {"temperature": 1.3, "top_k": 40, "top_p": 0.9},
    HOT | {"top_k": 40, "top_p": 0.95, "min_p": 0.05, "temperature_last": True},
]


@pytest.mark.parametrize("settings", RIGHT, ids=str)
def test_a_right_server_passes_despite_rounding(settings):
    assert [check(settings, seed=seed, answers=10).verdict for seed in range(3)] == ["right"] * 3


@pytest.mark.parametrize(
    ("settings", "fault", "said"),
    [
        (HOT | {"min_p": 0.1, "top_k": 40}, {"min_p": 0}, "Min-p is ignored"),
        (HOT | {"top_p": 0.7}, {"top_p": 1}, "Top-p is ignored"),
        (HOT | {"top_k": 3, "top_p": 0.99}, {"top_k": 0}, "Top-k is ignored"),
        (HOT, {"temperature": 0}, "It is greedy"),
        (HOT, {"temperature": 0.68}, "It samples at about T = 0.6"),
        (HOT, {"temperature": 0.94}, "It samples at about T = 0.9"),
        (HOT | {"presence_penalty": 0.7}, {"presence_penalty": 0}, "The penalties are ignored"),
    ],
)
def test_a_fault_is_named(settings, fault, said):
    found = check(settings, fault)
    assert (found.verdict, [reason[: len(said)] for reason in found.reasons]) == ("wrong", [said])


@pytest.mark.parametrize(("settings", "faked"), [(HOT, 0.4), (HOT | {"top_k": 3}, 0.4)])
def test_drafts_that_are_not_verified_are_named(settings, faked):
    assert check(settings, faked=faked).reasons[0].startswith("Drafts are accepted too often")


def test_a_greedy_departure_is_judged_by_its_margin():
    def greedy(rounding):
        random = np.random.default_rng(0)
        answers = [answer({"temperature": 0.0}, {}, random, rounding=rounding) for _ in range(4)]
        return judged(Evidence(greedy=answers, accepted=50), DRAFTING)

    tipped, broken = greedy(0.3), greedy(1.0)
    assert (tipped.verdict, broken.verdict) == ("right", "wrong")
    assert tipped.greedy_identical[0] < 4


def test_too_few_tokens_are_no_pass():
    assert check(HOT, answers=3).verdict == "untested"


def test_a_drafter_that_never_drafted_is_no_pass():
    sampled = [position for seed in range(4) for position in answer(HOT, {}, np.random.default_rng(seed))]
    plain = Server(name="s", engine="vllm", model="m", drafter="none")
    for server, verdict in ((DRAFTING, "untested"), (plain, "right")):
        found = judged(Evidence(sampled=sampled, accepted=0), server)
        assert found.verdict == verdict
        assert not found.tests_speculation


SCHEMA = {"response_format": {"type": "json_schema", "json_schema": {"schema": {"required": ["a"]}}}}
CALL = [{"function": {"arguments": "{}"}}]


@pytest.mark.parametrize(
    ("extra", "message", "reason", "valid"),
    [
        (SCHEMA, {"content": '{"a": 1}'}, "stop", True),
        (SCHEMA, {"content": '{"b": 1}'}, "stop", False),
        (SCHEMA, {"content": '{"a": '}, "length", None),
        (SCHEMA, {"content": "I am sorry to"}, "length", False),
        ({"json_schema": {"$ref": "other.json"}}, {"content": "{}"}, "stop", None),
        ({"tool_choice": "required"}, {"tool_calls": CALL}, "tool_calls", True),
        ({"tool_choice": "required"}, {"content": "No."}, "stop", False),
    ],
)
def test_structure(extra, message, reason, valid):
    assert is_valid(extra, {"choices": [{"message": message, "finish_reason": reason}]}) is valid


def with_logprobs(top):
    content = [{"token": "a", "top_logprobs": [{"token": name, "logprob": value} for name, value in top.items()]}] * 200
    whole = {"choices": [{"message": {"content": "a"}, "logprobs": {"content": content} if top else None}]}
    return lambda _, body: None if body["stream"] else (200, whole)


@pytest.mark.parametrize(
    ("script", "status", "said"),
    [
        (with_logprobs({}), 3, "it gives no logprobs"),
        (with_logprobs({"a": 0.0}), 3, "missing or all 0"),
        (with_logprobs({"a": -0.001, "b": -7.0}), 0, "this says nothing of speculation"),
        (with_logprobs({"a": -0.5, "b": -1.0}), 1, "Sampling is wrong"),
        (lambda number, _: (500, {}) if number else None, 3, "keeps failing"),
        (lambda *_: (401, {}), 2, "answered 401"),
    ],
)
def test_a_server_with_only_openais_api(fake, capsys, monkeypatch, script, status, said):
    monkeypatch.setattr("bench.engines.serving.client.RETRY_SECONDS", ())
    assert main(["check-sampler", fake(script=script).url, "--minutes", "0.001"]) == status
    assert said in " ".join("".join(capsys.readouterr()).split())


def test_a_flag_for_the_other_kind_of_check_is_refused(capsys):
    assert (
        main(["check-sampler", "fused", "--top-k", "5"])
        == main(["check-sampler", "http://127.0.0.1:1", "--seed", "1"])
        == 2
    )
    assert capsys.readouterr().err.count("would do nothing") == 2
