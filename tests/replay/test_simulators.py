"""Each drafter simulator against counts recorded from its engine, by the scripts in tools/."""

import json
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

import decoder
from bench.costs import StepCosts
from bench.engines import ENGINES, parse_rule
from bench.engines.drafting.transcript import Transcript
from bench.engines.local.lookup import lookup_runs
from decoder.strategies.costs import MAX_DRAFT, fix_costs
from decoder.strategies.lookup import NgramIndex

SWEEP = [rule for engine in ENGINES.values() for rule in engine.sweep()]
RULES = {rule.name: type(rule) for rule in SWEEP}
RECORDED = Path(__file__).parent / "recorded"
SERVED = [json.loads(line) for line in (RECORDED / "llama-server.jsonl").read_text().splitlines()]
VLLM = json.loads((RECORDED / "vllm.json").read_text())


def counts(steps):
    return [int(steps.by_draft.sum()), int(steps.by_draft @ np.arange(len(steps.by_draft))), steps.accepted]


@pytest.mark.parametrize(
    ("rule", "served"),
    [(rule, list(served)) for rule, served in groupby(SERVED, lambda r: r["rule"])],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_llama_servers_own_counts(rule, served):
    server = parse_rule(rule).start()
    ours = [counts(server(Transcript(r["prompt_token_ids"], r["token_ids"], r["max_tokens"])))[1:] for r in served]
    assert ours == [[r["draft_n"], r["draft_n_accepted"] + r.get("uncounted_end_token", 0)] for r in served]
    assert any(accepted for _, accepted in ours)


@pytest.mark.parametrize("rule", VLLM["counts"])
def test_vllms_own_counts(rule):
    server = parse_rule(rule).start()
    assert [counts(server(Transcript(*request))) for request in VLLM["requests"]] == VLLM["counts"][rule]


def test_no_simulator_is_without_a_record():
    recorded = {rule.partition(":")[0] for rule in (*VLLM["counts"], *(request["rule"] for request in SERVED))}
    assert recorded == set(RULES) - {"decoder/lookup", "decoder/suffix"}


@pytest.mark.parametrize("length", [1, 3, 16])
def test_lookup_is_the_librarys(length):
    random = np.random.default_rng(length)
    logits = 2 * random.normal(size=(6, 6)) - [0, 0, 0, 0, 0, 3]
    for seed in range(20):
        prompt = [*random.integers(6, size=12).tolist(), 0]
        sampling, strategy = decoder.Sampling(seed=seed), decoder.PromptLookup(length)
        output = decoder.generate(decoder.BigramModel(logits), prompt, sampling, 40, eos=5, strategy=strategy)
        steps = parse_rule(f"decoder/lookup:k={length}").start()(Transcript(prompt, output.tokens[13:], 40, [5]))
        assert counts(steps) == [output.stats.steps, output.stats.drafted, output.stats.accepted]


@pytest.mark.parametrize("vocabulary", [1, 3, 30])
def test_stored_lookup_runs_follow_the_librarys_index(vocabulary):
    random = np.random.default_rng(0)
    prompt = random.integers(vocabulary, size=20).tolist()
    answer = [*random.integers(vocabulary, size=40).tolist(), *prompt, *[7, 8] * 15]
    index, expected = NgramIndex(prompt), []
    for place, token in enumerate(answer):
        coming = answer[place : place + MAX_DRAFT]
        expected.append(np.cumprod(np.equal(index.continuation(len(coming)), coming)).sum() if index.matched else -1)
        index.add(token)
    assert lookup_runs(prompt, answer) == expected


@pytest.mark.parametrize("length", [None, 3])
def test_suffix_is_the_librarys(length):
    random, costs = np.random.default_rng(0), StepCosts(step_seconds=1, extra_token_seconds=0.1)
    model = decoder.BigramModel(2 * random.normal(size=(6, 6)) - [0, 0, 0, 0, 0, 3])
    fix_costs(model, costs.by_draft()[: MAX_DRAFT + 1])
    strategy, server = decoder.SuffixLookup(length), parse_rule(f"decoder/suffix:k={length or 0}").start_at(costs)
    for seed in range(20):
        prompt = [*random.integers(6, size=12).tolist(), 0]
        output = decoder.generate(model, prompt, decoder.Sampling(seed=seed), 40, eos=5, strategy=strategy)
        steps = server(Transcript(prompt, output.tokens[13:], 40, [5]))
        assert counts(steps) == [output.stats.steps, output.stats.drafted, output.stats.accepted]


@pytest.mark.parametrize("name", RULES)
def test_every_token_is_written_once_whatever_the_requests_length(name):
    (rule, *_), random = (
        sorted((rule for rule in SWEEP if rule.name == name), key=lambda r: sum(r.settings.values())),
        np.random.default_rng(0),
    )
    server = rule.start()
    log = [
        ([7], [7] * 100_000),
        *([random.integers(3, size=size) for size in random.integers(1, 60, 2)] for _ in range(50)),
    ]
    for prompt, answer in log:
        steps, drafted, accepted = counts(server(Transcript(prompt, answer)))
        assert accepted <= drafted
        assert 1 + steps + accepted - len(answer) in (0, 1)  # an answer may end on an accepted token


def test_names_and_defaults():
    assert [parse_rule(str(rule)) for rule in SWEEP] == list(dict.fromkeys(SWEEP))
    assert {rule() for rule in RULES.values()} <= set(SWEEP)
    assert parse_rule("llama.cpp/ngram-mod").settings == {"match": 24, "min": 48, "max": 64}
    assert parse_rule("vllm/ngram:max=4").settings == {"min": 4, "max": 4, "k": 5}  # as vLLM takes one bound
    assert json.loads(parse_rule("vllm/ngram:min=2,max=4,k=3").flags.split("'")[1]) == {
        "method": "ngram",
        "num_speculative_tokens": 3,
        "prompt_lookup_min": 2,
        "prompt_lookup_max": 4,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sglang/ngram", "there is no rule"),
        ("vllm/ngram:n=3", "has no setting 'n'"),
        ("vllm/ngram:k=1,k=2", "given twice"),
        ("vllm/ngram:k=1.5", "whole number"),
        ("vllm/ngram:min=5,max=2", "min must be from 1 to 2"),
        ("llama.cpp/ngram-simple:m=0", "m must be from 1"),
    ],
)
def test_bad_rules(text, message):
    with pytest.raises(ValueError, match=message):
        parse_rule(text)
