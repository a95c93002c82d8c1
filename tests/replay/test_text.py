"""Logs of text, logs with no answers, and `predict` on a log."""

import json
from pathlib import Path

import pytest
from helpers import save_tiny, save_tokenizer

from bench.cli import main
from bench.experiments.replay.encoding import Encoder
from bench.prompts.prompt import Answer, Prompt, ToolCall
from decoder import _harness

TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<call>{{ call.function.name }}</call>{% endfor %}</s> {% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
LOOKUP = "--rule", "decoder/lookup:k=4"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tokenizer with no weights beside it."""
    save_tokenizer(folder := tmp_path_factory.mktemp("tokenizer"), TEMPLATE, adds_start=True)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    save_tokenizer(folder := tmp_path_factory.mktemp("model"), TEMPLATE)
    return str(save_tiny(folder, vocab_size=300))


def exchange(prompt, answer):
    return {"messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]}


@pytest.mark.parametrize(
    ("answer", "max_tokens", "written"),
    [
        (Answer("Nile"), None, "Nile</s>"),
        (Answer("Nile", finish_reason="length"), None, "Nile"),
        (Answer("Nile"), 4, "Nile"),
        (Answer(tool_calls=(ToolCall("dim", "{}"),)), None, "<call>dim</call></s>"),
        (Answer("Nile", reasoning="Hm"), None, "Hm\nNile</s>"),  # which this template would drop
    ],
)
def test_an_answer_becomes_what_the_model_wrote(folder, answer, max_tokens, written):
    encoder = Encoder(tokenizer := _harness.load_tokenizer(folder))
    prompt = Prompt("River?", answer=answer, max_tokens=max_tokens)
    ids = encoder.prompt(prompt)
    assert tokenizer.decode(ids) == "[user]River?</s> [assistant]"
    assert tokenizer.decode(encoder.answer(prompt, ids)) == written


def test_text_needs_no_weights_and_is_not_stored(log, found, folder, tmp_path):
    data = found(log([exchange("Copy: QWZXJKVBPY", "QWZXJKVBPY")]), "--tokenizer", folder, *LOOKUP)
    assert [data["rules"][0][key] for key in ("tokens", "steps")] == [10, 2]
    assert any("tokenised again" in warning for warning in data["warnings"])
    assert not any("QWZX" in path.read_text() for path in (tmp_path / "results/own").iterdir())


def test_a_model_answers_a_log_that_has_no_answers(log, found, model):
    records = [{"prompt": "Name a river.", "temperature": 0.5, "max_tokens": 9}] * 3
    data = found(log(records), "--model", model, "--backend", "transformers", "--requests", 2, *LOOKUP)
    assert (data["requests"], data["rules"][0]["tokens"]) == (2, 16)
    assert data["breakdown"][0]["value"] == "0.5"
    assert any("1 left" in warning for warning in data["warnings"])


def test_predict_replays_a_logs_own_answers(log, found, model, tmp_path, capsys, monkeypatch):
    text = "The ferry leaves the north pier at nine, and {} people are expected aboard before it does."
    path = log(exchange(f"Repeat: {text.format(number)}", text.format(number)) for number in range(12))
    costs = ["--step-ms", "10", "--sampler-ms", "1", "--extra-token-ms", "0.5"]
    tiny = [
        "--model",
        model,
        "--pairs",
        "2",
        "--max-new-tokens",
        "4",
        "--temperatures",
        "1",
        "--backend",
        "transformers",
    ]
    monkeypatch.setattr("bench.commands.measuring.write_pages", lambda *_: None)
    assert (
        main(["predict", *costs, *tiny, "--prompts", str(path), "--json", "--out", str(tmp_path), "--name", "p"]) == 0
    )
    optimistic, lookup = json.loads(capsys.readouterr().out)["projections"]
    assert (optimistic["is_logged"], lookup["is_logged"], lookup["supported"]) == (False, True, [True])
    rule = f"decoder/lookup:k={lookup['best_draft_lengths'][0]}"
    (replayed,) = found(path, "--tokenizer", model, "--rule", rule, *costs)["rules"]
    assert lookup["speedups"][0]["value"] == pytest.approx(replayed["speedup"]["value"])
    assert replayed["speedup"]["value"] > 2  # the model's own answers, which are random, would give 1


def test_predict_gives_no_figure_from_too_few_answers(capsys):
    curves = str(Path(__file__).parents[1] / "release/d016277/predict")
    assert main(["predict", "--step-ms", "10", "--sampler-ms", "1", "--extra-token-ms", "0.5", "--curves", curves]) == 0
    out = capsys.readouterr().out
    assert "Best draft length" not in out
    assert "Too few answers" in out
