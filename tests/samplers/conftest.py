import pytest

from bench.cli import main


@pytest.fixture
def measure(tmp_path, talking_folders, capsys, monkeypatch):
    """A measuring command on a tiny model, in a temporary folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bench.runs.foreign_load._MOST_REPEATS", 0)

    def run(*words, pairs=2):
        tiny = ["--model", talking_folders[0], "--preset", "quick", "--pairs", pairs, "--max-new-tokens", 6]
        return main([*map(str, [*words, *tiny, "--threads", 2, "--name", "tiny"])]), *capsys.readouterr()

    return run
