"""[NAME=]SET[:raw|:chat] on the command line."""

import json
from pathlib import Path

import pytest
from replay.fixtures import replay
from server.fixtures import fake, serve

from bench.cli import main, parse
from bench.commands.locations import command_line
from bench.commands.measuring import read_sources
from bench.errors import InputError
from bench.prompts.catalogue import SetArgument, parse_set, set_names
from bench.studies import open_run

__all__ = ["fake", "replay", "serve"]


@pytest.fixture(autouse=True)
def files(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.txt", "b.txt", "t=0.7.txt", "x=b.txt", "odd:raw", "secret/a.txt", "secret/chat", "day=1/a.txt"):
        write(name, "Name a river.\nName a hill.\n")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("mine=a.txt", SetArgument("a.txt", "mine")),
        ("my prompts=secret/a.txt:raw", SetArgument("secret/a.txt", "my prompts", chat=False)),
        ("prose:chat", SetArgument("prose", chat=True)),
        ("x=b.txt", SetArgument("x=b.txt")),
        ("day=1/a.txt:chat", SetArgument("day=1/a.txt", chat=True)),
        ("warm=t=0.7.txt", SetArgument("t=0.7.txt", "warm")),
        ("odd:raw", SetArgument("odd:raw")),
        ("odd:raw:chat", SetArgument("odd:raw", chat=True)),
        ("secret/gone=a.txt", SetArgument("secret/gone=a.txt")),
    ],
)
def test_a_file_that_exists_is_never_taken_for_a_name_or_a_mode(typed, expected):
    assert parse_set(typed) == expected


def test_names_are_distinct_and_a_chosen_one_is_kept():
    typed = ["a.txt", "secret/a.txt", "a.txt:raw", "secret/chat", "chat", "b.txt", "b.txt=a.txt", "code=a.txt"]
    expected = ["a.txt", "a.txt (2)", "a.txt:raw", "chat (2)", "chat", "b.txt (2)", "b.txt", "code"]
    assert list(set_names(typed)) == expected


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (["mine=gone.txt:raw"], "'gone.txt' is neither a file"),
        (["mine="], "'' is neither a file"),
        (["=a.txt"], "can't be a prompt set's name"),
        (["mine=a.txt", "mine=b.txt"], "two prompt sets are named 'mine'"),
        (["filler=a.txt"], "built-in synthetic set"),
    ],
)
def test_bad_sets_are_refused(typed, message):
    with pytest.raises(InputError, match=message):
        set_names(typed)


def test_a_suffix_overrides_the_flag_and_a_built_in_sets_mode():
    options = parse(["compare", "one=a.txt", "two=a.txt:chat", "chat", "three=chat:raw", "loop:chat", "--raw"])[1]
    modes = {name: source.chat for name, source in read_sources(options, options.choices().sets).items()}
    assert modes == {"one": False, "two": True, "chat": True, "three": False, "loop:chat": True}


def test_the_stored_command_keeps_names_and_modes_but_no_folder(tmp_path):
    options = parse(["compare", "filler:chat", "day=1/a.txt", f"mine={tmp_path}/secret/a.txt:raw"])[1]
    assert command_line(options) == ["compare", "filler:chat", "a.txt", "mine=a.txt:raw"]


def test_a_server_gets_each_set_in_its_mode(serve, fake):
    done = serve(server := fake(), fake(), "--prompts", "asked=a.txt", "continued=secret/a.txt:raw", pairs=1)
    assert done.status == 0
    sets = open_run(Path("results/run")).sets
    assert {name: facts.chat for name, facts in sets.items()} == {"asked": True, "continued": False}
    assert {"prompt" in body for body in server.bodies if "Name a" in json.dumps(body)} == {True, False}


def test_a_saved_log_never_replaces_a_named_set(serve, fake):
    done = serve(fake(), "--prompts", "mine=a.txt", "--save-log", "a.txt", "--overwrite")
    assert done.status == 2
    assert Path("a.txt").read_text() == "Name a river.\nName a hill.\n"


def test_replay_takes_a_named_log(replay, write):
    write("secret/log.jsonl", json.dumps({"prompt_token_ids": [1, 2, 3], "token_ids": [1, 2, 3, 4]}))
    status, _, errors = replay("monday=secret/log.jsonl", "--rule", "decoder/lookup:k=4", name="named")
    assert status == 0, errors
    assert list(open_run(Path("results/named")).sets) == ["monday"]


def test_the_prompts_command_shows_the_name_and_the_mode(capsys):
    assert main(["prompts", "mine=a.txt:raw"]) == 0
    assert {"Name     mine", "File     a.txt", "Mode     raw (:raw)"} <= set(capsys.readouterr().out.splitlines())
