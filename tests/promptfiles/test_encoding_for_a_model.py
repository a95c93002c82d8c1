"""From a file to a model's tokens, and on into a run."""

import datetime
import json

import pytest
from helpers import save_tiny, save_tokenizer

import decoder
from bench.cli import main
from bench.prompts.encoded import encode_set, read_source
from bench.prompts.files import ReadOptions

TURNS = "{% for turn in messages %}{{ turn.content }}|{% endfor %}"
TEMPLATE = "{{ strftime_now('%Y-%m-%d') }} {{ enable_thinking }} {{ tools | tojson }} " + TURNS + "<|assistant|>"
DAY = datetime.date(2025, 1, 31)
CALLS = [
    {"role": "user", "content": "Dim."},
    {"role": "assistant", "tool_calls": [{"function": {"name": "dim", "arguments": "{}"}}]},
    {"role": "tool", "content": "Done."},
]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """As Phi-3's does, its template ends with one of its end tokens."""
    folder = tmp_path_factory.mktemp("dated")
    tokenizer = save_tokenizer(folder, TEMPLATE, ["<|assistant|>"])
    save_tiny(folder, vocab_size=len(tokenizer), max_position_embeddings=256, eos_token_id=[2, 3])
    return str(folder)


@pytest.fixture(scope="module")
def model(folder):
    return decoder.load(folder, threads=1)


@pytest.fixture
def encoded(model, write):
    def encoded(*records, chat=None, **options):
        path = write("a.json", json.dumps(records))
        return encode_set(read_source("mine", str(path), ReadOptions(**options), chat), model, 4, DAY)

    return encoded


def test_the_template_gets_tools_options_and_the_runs_date(model, encoded):
    found = encoded({"prompt": "Dim.", "tools": [{"name": "dim"}]}, template_options={"enable_thinking": False})
    tools = json.dumps([{"type": "function", "function": {"name": "dim"}}])
    assert model.decode(found.prompts[0]) == f"2025-01-31 False {tools} Dim.|<|assistant|>"
    assert found.prompts[0][-1] in model.eos
    assert found.facts.notes == ["the chat template was given enable_thinking=false"]


def test_what_a_template_or_raw_text_leaves_out_is_in_the_notes(encoded):
    record = {"messages": CALLS, "chat_template_kwargs": {"effort": "low"}}
    never_read, calls = encoded(record).facts.notes
    assert "never reads 'effort'" in never_read
    assert "leaves out tool calls" in calls
    assert "no place for tools" in encoded(record, chat=False).facts.notes[0]


def test_token_ids_go_in_as_they_are(encoded):
    found = encoded({"prompt": [40, 50]}, {"prompt": [10**6]})
    assert (found.prompts, found.facts.skipped) == ([[40, 50]], {"token ids outside the vocabulary of 265": 1})


def test_a_sampled_file_says_so(encoded):
    with pytest.warns(UserWarning, match="mine: 400 of the 480 prompts were sampled"):
        facts = encoded(*map(str, range(480)), chat=False).facts
    assert (facts.prompts, facts.total, "400 of the 480" in facts.notes[0]) == (400, 480, True)


def test_advise_takes_the_logs_commonest_settings(folder, write, monkeypatch, capsys):
    planned = []
    monkeypatch.setattr("bench.commands.measuring.measure", lambda _, *given: planned.append(given))
    requests = [{"prompt": "a", "temperature": 0.3, "top_p": 0.8, "top_k": 5, "seed": n} for n in range(3)]
    log = write("log.json", json.dumps([*requests, {"prompt": "b", "temperature": 1}]))
    words = ["advise", "--model", folder, "--threads", "1", "--prompts", str(log), "--top-k", "9"]
    assert main(words) == main([*words, "--temperature", "0.5"]) == 0
    settings = [(studies[-1].temperatures, studies[-1].sampling) for studies, _, _ in planned]
    assert settings == [((0.3,), {"top_k": 9, "top_p": 0.8}), ((0.5,), {"top_k": 9})]
    assert capsys.readouterr().err.count("75% of requests (3 of 4)") == 1
    assert "75% of requests" in planned[0][2]["log.json"].file.notes[0]


def test_generate_passes_template_options(folder, model, capsys):
    words = ["generate", "Hi", "--model", folder, "--threads", "1", "--max-new-tokens", "2"]
    assert main([*words, "--template-option", "enable_thinking=false"]) == 0
    length = len(model.encode("Hi", chat=True, template_options={"enable_thinking": False}))
    assert f" {length} tokens, and setting up" in capsys.readouterr().err
    assert main([*words, "--raw", "--template-option", "a=1"]) == 2
