"""No key goes to the wrong host, and no log or run is lost."""

import pytest


def keys_sent(server):
    return {key for _, key, _ in server.seen}


def test_the_usual_key_goes_to_the_first_host_alone(serve, fake, monkeypatch):
    first, same_host, other_host = fake(), fake(), fake()
    monkeypatch.setenv("OPENAI_API_KEY", "sk-first")
    assert serve(first, same_host, other_host.url.replace("127.0.0.1", "localhost"), pairs=1).status == 0
    assert [*map(keys_sent, (first, same_host, other_host))] == [{"Bearer sk-first"}, {"Bearer sk-first"}, {None}]


def test_each_server_may_have_its_own_key(serve, fake, monkeypatch):
    servers = fake(), fake(), fake()
    for name in ("OPENAI_API_KEY", "ONE", "TWO"):
        monkeypatch.setenv(name, f"sk-{name}")
    assert serve(*servers, "--api-key-env", "ONE", "--api-key-env", "", "--api-key-env", "TWO", pairs=1).status == 0
    assert [*map(keys_sent, servers)] == [{"Bearer sk-ONE"}, {None}, {"Bearer sk-TWO"}]
    done = serve(*servers, "--api-key-env", "sk-pasted-here", name="other")
    assert done.status == 2
    assert "sk-pasted-here" not in done.err


def test_an_old_log_stays_until_there_is_an_answer(serve, fake, tmp_path):
    (old := tmp_path / "old.jsonl").write_text("precious\n")
    failing = fake(script=lambda number, _: (500, {}) if number else None)
    assert serve(failing, "--save-log", old, "--overwrite").status != 0
    assert old.read_text() == "precious\n"
    assert serve(fake(), "--save-log", old, "--overwrite").status == 0
    assert len(old.read_text().splitlines()) == 3


def test_a_folder_as_the_log_is_refused_before_the_run_is_replaced(serve, fake, tmp_path):
    assert serve(fake()).status == 0
    before = (tmp_path / "results/run/blocks.jsonl").read_bytes()
    assert serve(fake(), "--save-log", tmp_path, "--overwrite").status == 2
    assert (tmp_path / "results/run/blocks.jsonl").read_bytes() == before


def test_a_resume_refuses_the_log_of_another_run(serve, fake, tmp_path):
    answers = {"left": 10**6}
    server, others = fake(script=lambda number, _: (401, {}) if number >= answers["left"] else None), tmp_path / "a"
    assert serve(server, "--save-log", others, name="other").status == 0
    answers["left"], before = len(server.bodies) + 2, others.read_bytes()
    assert serve(server, "--save-log", tmp_path / "b").status == 1
    answers["left"] = 10**6
    done = serve(server, "--save-log", others)
    assert (done.status, others.read_bytes()) == (2, before)
    assert "is not this run's log" in done.err


@pytest.mark.parametrize("full", ["results/run/.run.json.part", "reports/run/README.md"])
def test_a_full_disk_is_reported_with_its_folder(serve, fake, tmp_path, full):
    (path := tmp_path / full).parent.mkdir(parents=True)
    path.symlink_to("/dev/full")
    done = serve(fake(), fake(), pairs=1, report=True)
    assert done.status == 1
    assert f"{path.parent} can't be written (No space left on device)" in done.err
