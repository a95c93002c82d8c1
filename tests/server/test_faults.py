"""Each fault gets a clear message or a counted retry, and no secret gets out."""

import base64
import json
import socket

import pytest
from server.fakes import finish, token, usage

from bench.cli import main

KEY, PASSWORD = "sk-test-4f9a1c77e2", "hunter2-open"


def always(outcome):
    return lambda *_: outcome


def on(numbers, outcome):
    return lambda number, _: outcome if number in numbers else None


def everything_written(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file()).decode(errors="replace")


def test_a_refused_connection(serve, tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        done = serve(f"http://me:{PASSWORD}@127.0.0.1:{unheard.getsockname()[1]}/v1")
    assert (done.status, "connection refused" in done.err, PASSWORD in done.err) == (2, True, False)
    assert not (tmp_path / "results/run").exists()


@pytest.mark.parametrize(
    ("outcome", "said", "requests"),
    [
        ((401, {"error": "no"}), "set OPENAI_API_KEY", 1),
        ((404, {"error": {"message": "no model x"}}), "no model x", 1),
        ((429, {"error": "slow down"}), "rate limit (429: slow down)", 4),
        ((503, b"<h1>Loading</h1>"), "server error (503", 8),
        ((200, {"choices": []}), "not as a stream", 2),
        ([token("a"), token("b"), finish(), "[DONE]"], "no usage", 1),
        ([token("a")], "cut short", 5),  # it may have choked on a field, so barer requests are tried
    ],
)
def test_a_server_that_cannot_be_measured_is_refused_at_once(serve, fake, outcome, said, requests):
    done = serve(fake(), broken := fake(script=always(outcome)))
    assert (done.status, len(broken.bodies)) == (2, requests)
    assert said in done.err
    assert broken.url in done.err.splitlines()[-1]


@pytest.mark.parametrize("status", [429, 500])
def test_a_request_that_was_turned_away_is_sent_again_and_counted(serve, fake, status):
    done = serve(fake(), fake(script=on({1, 2}, (status, {}))))
    assert (done.cells[0]["pairs"], done.cells[0]["dropped"]) == (3, 0)
    assert "was retried 2 times" in done.warnings


def test_retry_after_is_honoured_up_to_a_bound(serve, fake, monkeypatch):
    waits, asked = [], {1: "7", 2: "86400", 3: "Wed, 21 Oct 2026 07:28:00 GMT"}
    monkeypatch.setattr("bench.engines.serving.client.time.sleep", waits.append)
    serve(fake(), fake(script=lambda n, _: (429, {}, {"Retry-After": asked[n]}) if n in asked else None), pairs=1)
    assert waits == [7, 30, 0]


@pytest.mark.parametrize(
    ("fault", "numbers", "outcome"),
    [
        ("cut short", {2}, [token("a"), token("b")]),
        ("stall", {2}, [token("a"), "stall"]),
        ("empty answer", {2}, [finish("stop"), usage(0), "[DONE]"]),
        ("no usage", {2}, [token("a"), token("b"), finish(), "[DONE]"]),
        ("prompt too long", {2}, (400, {"error": {"message": "This model's maximum context length is 8 tokens"}})),
        ("server error", {2, 3, 4, 5}, (500, {})),
    ],
)
def test_a_failed_answer_takes_its_pair_out_of_both_arms(serve, fake, fault, numbers, outcome):
    baseline, candidate = fake("llama.cpp", "ngram-simple"), fake(script=on(numbers, outcome))
    done = serve(baseline, candidate, "--timeout", 1 if fault == "stall" else 60)
    (cell,) = done.cells
    assert (cell["pairs"], cell["dropped"], cell["baseline"]["drafted"]) == (2, 1, 2 * 6)
    assert f"{candidate.url} failed 1 of 3 requests: {fault}." in done.warnings


def test_a_stream_that_never_ends_is_cut_off(serve, fake):
    def endless():
        while True:
            yield token("a" * 2**20)

    done = serve(fake(), fake(script=lambda number, _: endless() if number == 2 else None))
    assert "1 of 3 requests: endless answer" in done.warnings


def test_one_answer_that_trips_the_server_does_not_end_the_run(serve, fake):
    def tripping():
        error = [token("a"), {"error": {"message": "failed to parse"}}]
        return fake("llama.cpp", script=lambda _, body: error if body["seed"] == 1_000_003 else None)

    done = serve(tripping(), tripping(), temperatures="0,1")
    assert [(cell["pairs"], cell["dropped"]) for cell in done.cells] == [(2, 1), (2, 1)]
    assert done.err.count("server error (failed to parse)") == 2


def test_prompts_that_are_all_too_long_give_no_result(serve, fake):
    def server():
        return fake(script=lambda number, _: (400, {"error": "prompt is too long"}) if number else None)

    few, many = serve(server(), server()), serve(server(), last := server(), name="many", pairs=400)
    assert (few.status, few.cells[0]["verdict"], "prompt too long" in few.warnings) == (2, "failed", True)
    assert (many.status, "keeps failing: prompt too long" in many.err, len(last.bodies) < 15) == (1, True, True)


def test_a_run_stops_when_a_server_keeps_failing_and_resumes_with_its_log(serve, fake, tmp_path):
    baseline, candidate = fake(), fake(script=lambda number, _: (502, {}) if number > 2 else None)
    words, log = (baseline, candidate, "--save-log", tmp_path / "log.jsonl"), tmp_path / "log.jsonl"
    stopped = serve(*words, pairs=6)
    assert (stopped.status, "--name run to resume" in stopped.err) == (1, True)
    candidate.script = always(None)
    for notes in ("my notes", "my\nnotes\n"):
        (other := tmp_path / "notes.txt").write_text(notes)
        assert "not this run's log" in serve(baseline, candidate, "--save-log", other, pairs=6).err
        assert other.read_text() == notes
    log.write_text(log.read_text() + log.read_text()[:30])
    before = len(candidate.bodies)
    (cell,) = serve(*words, pairs=6).cells
    assert (cell["pairs"], cell["dropped"], len(candidate.bodies) - before) == (4, 2, 1 + 2)
    assert (
        len({json.loads(line)["id"] for line in log.read_text().splitlines()}) == len(log.read_text().splitlines()) == 6
    )


def test_a_run_is_not_resumed_on_a_server_with_other_flags(serve, fake):
    baseline, candidate = fake(), fake("llama.cpp", "ngram-simple", on({2}, (401, {})))
    assert serve(baseline, candidate).status == 1
    candidate.drafter = "ngram-mod"
    assert "drafter was ngram-simple, and is now ngram-mod" in serve(baseline, candidate).err


def test_no_redirect_is_followed_and_no_proxy_is_used(serve, fake, monkeypatch):
    elsewhere = fake()
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, elsewhere.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    done = serve(fake(script=always((307, {}, {"Location": f"{elsewhere.url}/chat/completions"}))))
    assert (done.status, "redirect" in done.err, elsewhere.seen) == (2, True, [])


def test_secrets_and_text_reach_the_server_and_nothing_else(serve, fake, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    (prompts := tmp_path.parent / "private.txt").write_text("".join(f"Where do llamas sleep {n}?\n" for n in range(4)))
    keyed = fake(script=on({1}, (400, {"error": f"Where do llamas sleep? {KEY}"})))
    locked = fake(models=[f"{PASSWORD}-model"])
    url = locked.url.replace("//", f"//me:{PASSWORD}@") + "?token=in-the-query"
    done = serve(keyed, url, "--prompts", prompts, report=True)
    basic = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
    assert {header for _, header, _ in keyed.seen} == {f"Bearer {KEY}"}
    assert {(path.partition("?")[2], header) for path, header, _ in locked.seen} == {
        ("token=in-the-query", f"Basic {basic}")
    }
    assert done.cells[0]["candidate"] == locked.url
    written = done.out + done.err + everything_written(tmp_path)
    assert locked.url in everything_written(tmp_path / "reports")
    assert [word for word in (KEY, PASSWORD, basic, "in-the-query", "Zebras") if word in written] == []
    assert ("llamas" in done.err, "llamas" in done.out + everything_written(tmp_path)) == (True, False)


@pytest.mark.parametrize("status", [400, 401, 404, 500])
def test_a_key_that_a_server_repeats_is_hidden(serve, fake, monkeypatch, status):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    done = serve(fake(script=always((status, {"error": "x" * 285 + KEY}))))
    assert (done.status, KEY[:7] in done.err) == (2, False)


@pytest.mark.parametrize("url", [f"me:{PASSWORD}@127.0.0.1:1", f"http://me:{PASSWORD}/x@127.0.0.1:1", "http://", "a b"])
def test_a_bad_url_is_not_repeated(serve, url):
    done = serve(url)
    assert (done.status, "server 1's URL" in done.err, PASSWORD in done.err) == (2, True, False)


@pytest.mark.parametrize("flag", [["--prompts", "chat"], ["--pairs", "2"]])
def test_a_url_in_the_wrong_place_does_not_show_its_password(capsys, fake, flag):
    url = fake().url
    with pytest.raises(SystemExit, match="2"):
        raise SystemExit(main(["server", url, *flag, url.replace("//", f"//me:{PASSWORD}@")]))
    err = capsys.readouterr().err
    assert (url in err, PASSWORD in err) == (True, False)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--top-p", "2"], "top_p"),
        (["--model", "a", "--model", "b"], "--model once"),
        (["--save-log", "a", "--save-log", "b"], "at most once"),
        (["--save-log", "{prompts}"], "exists"),
        (["--save-log", "{prompts}", "--prompts", "{prompts}", "--overwrite"], "would replace"),
    ],
)
def test_bad_flags_are_refused_before_any_request(serve, fake, tmp_path, flags, said):
    (prompts := tmp_path / "prompts.txt").write_text("Name a river.\n")
    done = serve(server := fake(), *(flag.format(prompts=prompts) for flag in flags))
    assert (done.status, said in done.err, server.seen) == (2, True, [])
