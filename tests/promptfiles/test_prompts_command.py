import json
import subprocess
import sys

import pytest

from bench import cli
from bench.commands import prompts


def parse(*argv):
    return cli.parse(["prompts", *map(str, argv)])[1]


@pytest.fixture
def run(capsys):
    def run(*argv):
        prompts.prompts(parse(*argv))
        return capsys.readouterr()

    return run


def test_the_summary_shows_the_first_prompts(write, run):
    path = write("a.csv", "id,prompt\n0,\n" + "".join(f"{n},p{n}\n" for n in range(1, 51)))
    assert run(path, "--raw").out.splitlines()[1:] == [
        "Kind     CSV",
        "Field    prompt",
        "Mode     raw (--raw)",
        "Prompts  50",
        "Skipped  1: empty prompt",
        "",
        *(f"{n}. p{n}" for n in range(1, 6)),
        "... and 45 more (--json prints them all)",
    ]
    assert "Mode     chat" in run(path).out
    assert "50, of which 3 sampled with seed 7" in run(path, "--limit", 3, "--seed", 7).out
    assert len(json.loads(run(path, "--json", "--limit", 3).out)) == 3


def test_user_text_stays_literal(write, run):
    path = write("a.json", json.dumps([{"prompt": "[red]<b>\x1b[2J\u202e\nx", "category": "\x07"}]))
    assert run(path).out.splitlines()[-1] == r"1. (\x07) [red]<b>\x1b[2J\u202e\nx"


def test_json_goes_to_stdout_and_skips_to_stderr(write, run):
    turns = [{"role": "user", "content": "a"}]
    path = write("a.json", json.dumps([{"messages": turns, "category": "c"}, "b", ""]))
    out, err = run(path, "--json")
    assert json.loads(out) == [{"text": "a", "category": "c", "messages": turns, "conversation": "#1"}, {"text": "b"}]
    assert err == "Skipped  1: empty prompt\n"


def test_notes_go_to_stderr_and_say_when_a_file_is_sampled(write, run):
    path = write("a.jsonl", '{"context": "It leaves at nine.", "question": "When?"}\n' * 3)
    assert run(path, "--json", "--limit", 2).err.splitlines() == [
        "Note     2 of the 3 prompts were sampled at random, with seed 0.",
        "Note     Text in 'context' (3 of 3 records) is not in the prompts. "
        r"--template '{context}\n\n{question}' includes it.",
    ]
    assert "'context'" in run(path).err
    assert run(path, "--template", r"{context}\n\n{question}").err == ""


def test_a_log_shows_its_mix(write, run):
    requests = [{"prompt": "x" * n, "temperature": 0.7, "seed": n, "token_ids": [1] * n} for n in range(1, 8)]
    requests += [{"prompt": "x" * 8, "temperature": 0, "max_tokens": 9}, {"prompt": "x" * 9}, {"prompt": "x" * 10}]
    path = write("a.json", json.dumps(requests))
    assert run(path).out.splitlines()[7:12] == [
        "Temperature  0.7 (70%), not set (20%), 0 (10%)",
        "Commonest    temperature=0.7: 70% of requests (7 of 10)",
        "Prompt       median 5 characters, 10th to 90th percentile 1 to 9",
        "Answer       median 4 tokens, 10th to 90th percentile 1 to 7 (in 7)",
        "Limit        median 9 tokens, 10th to 90th percentile 9 to 9 (in 1)",
    ]
    assert json.loads(run(path, "--json").out)[7] == {"text": "x" * 8, "sampling": {"temperature": 0}, "max_tokens": 9}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--seed", 3], "--seed would do nothing"),
        (["--template-option", "enable_thinking"], "NAME=VALUE"),
        (["--field", " "], "--field is empty"),
        (["--template", "plain"], "--template names no field"),
        (["--template", "{a}", "--field", "a"], "Give one of them"),
    ],
)
def test_flags_that_make_no_sense(write, run, flags, message):
    with pytest.raises(ValueError, match=message):
        run(write("a.txt", "a"), *flags)


def test_template_options_are_json_or_else_text():
    flags = [f"--template-option={option}" for option in ("a=false", "b=False", "c=low", "today=2025-01-31", "e=2")]
    assert parse("a", *flags).read_options().template_options == {
        "a": False,
        "b": False,
        "c": "low",
        "today": "2025-01-31",
        "e": 2,
    }


def test_chat_and_raw_exclude_each_other():
    assert [parse("a", *flags).chat for flags in ([], ["--chat"], ["--raw"])] == [None, True, False]
    with pytest.raises(SystemExit):
        parse("a", "--chat", "--raw")


def test_reading_a_csv_imports_nothing_slow(write):
    script = (
        "import pathlib, sys; from bench.commands import prompts;"
        "prompts.read_prompts(pathlib.Path(sys.argv[1]));"
        "print({'torch', 'pandas', 'numba', 'pyarrow', 'openpyxl'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", script, write("a.csv", "prompt\na\n")]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "set()\n"
