import argparse
import json
import subprocess
import sys

import pytest

from bench.commands import prompts


def parse(*argv):
    parser = argparse.ArgumentParser()
    prompts.add_arguments(parser)
    return parser.parse_args([str(argument) for argument in argv])


@pytest.fixture
def run(capsys):
    def run(*argv):
        prompts.main(parse(*argv))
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
    assert json.loads(out) == [{"text": "a", "category": "c", "messages": turns}, {"text": "b"}]
    assert err == "Skipped  1: empty prompt\n"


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
