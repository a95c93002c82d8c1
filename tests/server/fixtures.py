import json
from types import SimpleNamespace

import pytest
from server.fakes import Fake

from bench.cli import main
from bench.commands import measuring
from bench.engines.serving import client


@pytest.fixture
def fake():
    started = []

    def start(*args, **kwargs):
        started.append(Fake(*args, **kwargs))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def serve(tmp_path, capsys, monkeypatch):
    """Run the command. The report is slow to draw, so it is written only on request."""
    monkeypatch.setattr(client, "RETRY_SECONDS", (0, 0, 0))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    write_report = measuring.write_pages

    def run(*words, pairs=3, temperatures="0", report=False, as_json=True, name="run"):
        monkeypatch.setattr(measuring, "write_pages", write_report if report else lambda *_: None)
        flags = ["--out", tmp_path, "--name", name, *["--pairs", pairs] * bool(pairs)]
        flags += ["--temperatures", temperatures] * bool(temperatures)
        status = main(
            ["server", *(str(getattr(word, "url", word)) for word in (*words, *flags)), *["--json"] * as_json]
        )
        out, err = capsys.readouterr()
        data = json.loads(out) if out and as_json else {}
        warnings = "\n".join(data.get("warnings", ()))
        return SimpleNamespace(status=status, out=out, err=err, data=data, cells=data.get("cells"), warnings=warnings)

    return run
