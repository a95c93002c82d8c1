import json

import pytest

from bench.cli import main


@pytest.fixture
def log(tmp_path):
    def write(records, name="log.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return tmp_path / name

    return write


@pytest.fixture
def replay(tmp_path, capsys, monkeypatch):
    """The command's status, output and errors. Only `with_report` draws the report, which is the slow part."""

    def run(*words, with_report=False, name="own", overwrite=True):
        with monkeypatch.context() as patch:
            if not with_report:
                patch.setattr("bench.commands.measuring.write_pages", lambda *_: None)
            status = main(
                [*map(str, ["replay", *words, "--out", tmp_path, "--name", name]), *["--overwrite"] * overwrite]
            )
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def found(replay):
    def run(*words, **how):
        status, out, err = replay(*words, "--json", **how)
        assert status == 0, err
        return json.loads(out)

    return run
