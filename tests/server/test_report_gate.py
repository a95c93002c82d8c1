"""`report OLD NEW --max-slowdown` on runs of servers of known speed."""

import json

import pytest

from bench.cli import main


@pytest.fixture
def compared(serve, paced, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("bench.experiments.server.spec._sampling_costs", lambda *_: [])
    monkeypatch.setattr("bench.render.write.FIGURE_FORMATS", ())

    def compare(old, new):
        for name, servers in (("old", old), ("new", new)):
            serve(*(paced(**server) for server in servers), name=name, pairs=4)
        folders = [str(tmp_path / "results" / name) for name in ("old", "new")]
        status = main(["report", *folders, "--max-slowdown", "0.1", "--json", "--out", str(tmp_path)])
        return status, json.loads(capsys.readouterr().out)

    return compare


@pytest.mark.parametrize(
    ("new", "status", "reason", "time_ratio"),
    [
        ({"first_ms": 7}, 0, "times", 1),
        ({"token_ms": 4.5}, 1, "times", 1.5),
        ({"token_ms": 1.5, "text": lambda _, words: words[::-1]}, 3, "other_answers", 0.5),
    ],
)
def test_only_a_server_that_is_as_fast_and_answers_alike_passes(compared, new, status, reason, time_ratio):
    exited, data = compared([{}], [new])
    assert (exited, data["gate"]["reason"]) == (status, reason)
    (cell,) = data["gate"]["cells"]
    assert cell["time_ratio"]["value"] == pytest.approx(time_ratio, rel=0.03)
    assert cell["time_ratio"]["high"] > 1.03 * cell["time_ratio"]["value"]


def test_a_second_server_is_judged_whatever_its_title(compared):
    status, data = compared([{}, {"drafter": "ngram-simple"}], [{}, {"drafter": "ngram-map-k", "token_ms": 6}])
    assert status == 1
    assert {cell.get("candidate"): cell["outcome"] for cell in data["gate"]["cells"]} == {
        None: "within",
        "server 2": "slower",
    }
