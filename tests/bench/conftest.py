import pytest

from bench.cli import main


@pytest.fixture
def command(tmp_path, talking_folders, capsys, monkeypatch):
    monkeypatch.setattr("bench.runs.foreign_load._MOST_REPEATS", 0)  # the other test process is other load
    monkeypatch.setattr("bench.stats.bootstrap.RESAMPLES", 200)

    def run(*words, model=talking_folders[1], pairs=2):
        tiny = ["--model", model, "--preset", "quick", "--pairs", pairs, "--max-new-tokens", 10, "--threads", 2]
        status = main([*map(str, [*words, *tiny, "--out", tmp_path, "--name", "tiny"])])
        return status, *capsys.readouterr()

    return run
