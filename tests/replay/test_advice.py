"""`replay` says "on" only from sound answers and from costs that were measured or given."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import SMOL

RULE = "--rule", "vllm/ngram:min=1,max=4,k=5"
COSTS = "--step-ms", 10, "--extra-token-ms", 1
TEXT = "--tokenizer", SMOL, *RULE, *COSTS
TIMED_DRAFTS = Path(__file__).parent / "timed-drafts"
WORDS = """river stone cloud paper window garden engine yellow winter market doctor forest silver letter bridge animal
summer coffee planet castle mirror bottle island pocket candle ladder rabbit violin hammer blanket desert pepper"""


def sentence(draw, words):
    return " ".join(draw.choices(WORDS.split(), k=words)) + "."


def exchanges(count=24):
    """Answers that owe nothing to their prompts, so that drafting loses."""
    draw = random.Random(0)
    return [(sentence(draw, 60), sentence(draw, 40)) for _ in range(count)]


def logged(prompt, response, **more):
    return {"request": {"messages": [{"role": "user", "content": prompt}]}, "response": response, **more}


def whole(text, **more):
    return {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}], **more}


def streamed(text):
    deltas = [{"delta": {"content": " " * bool(n) + word}} for n, word in enumerate(text.split())]
    chunks = [{"id": "c", "choices": [choice]} for choice in (*deltas, {"delta": {}, "finish_reason": "stop"})]
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


def ids(count=40, copied=0.0):
    draw, records = random.Random(1), []
    for _ in range(count):
        prompt = draw.sample(range(10, 50_000), 80)
        answer = prompt[5 : 5 + round(60 * copied)] + draw.sample(range(10, 50_000), round(60 * (1 - copied)))
        records.append({"prompt_token_ids": prompt, "token_ids": answer})
    return records


def best(data):
    return data["best"][0]["verdict"], data["best"][0]["speedup"]["value"]


def test_without_costs_there_is_no_verdict_and_nothing_to_paste(found, replay, log):
    file = log(ids(copied=0.5))
    (choice,) = found(file, "--engine", "vllm")["best"]
    assert (choice["verdict"], choice["speedup"]) == ("unresolved", None)
    first, *_, last = choice["by_cost"]
    assert (first["from_share"], last["name"]) == (0, None)
    assert first["speedup"]["value"] > 1.5
    status, out, _ = replay(file, "--engine", "vllm")
    assert status == 0
    assert "--speculative-config" not in out
    assert "Measure your costs" in out
    assert best(found(file, "--rule", "vllm/ngram-old", *COSTS))[0] == "on"


def costs_with(tmp_path, change):
    folder = shutil.copytree(TIMED_DRAFTS, tmp_path / "costs")
    change(header := json.loads((folder / "run.json").read_text()))
    (folder / "run.json").write_text(json.dumps(header))
    return folder


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (lambda header: None, "on"),
        (lambda header: header.update(finished=False, blocks=None), "unresolved"),
        (lambda header: header["studies"][-1].update(method="prompt"), "unresolved"),
    ],
    ids=["sound", "partial", "too cheap"],
)
def test_measured_costs_keep_their_caveats_and_their_build(found, log, tmp_path, change, verdict):
    choices = found(log(ids(copied=0.9)), "--engine", "llama.cpp", "--costs", costs_with(tmp_path, change))["best"]
    assert [(choice["release"], choice["verdict"]) for choice in choices] == [("llama-server b9222", verdict)]


def test_prompts_padded_with_filler_get_no_advice(found, replay, log):
    file = log([logged(f"Copy this. {'the ' * 300}{answer}", whole(answer)) for _, answer in exchanges()])
    assert best(found(file, *TEXT))[0] == "unresolved"
    status, out, _ = replay(file, *TEXT)
    assert (status, out.splitlines()[-1].split(": ")[-1]) == (0, "change nothing yet.")


def test_nor_does_filler_that_is_logged_as_ids(found, log):
    records, flags = ids(copied=0.9), ("--rule", "vllm/ngram-old", *COSTS)
    assert best(found(log(records), *flags))[0] == "on"
    for record in records:
        record["prompt_token_ids"] = [260] * 1000 + record["prompt_token_ids"]
    assert best(found(log(records), *flags))[0] == "unresolved"


def test_the_spread_of_a_peers_runs_costs_reaches_the_interval(found, log):
    """Every request gains alike, so the interval is the costs' own."""
    costs = Path(__file__).parents[1] / "release/c63779a/peers"
    (rule,) = found(log(ids(copied=0.9)), "--rule", "decoder/lookup:k=3", "--costs", costs)["rules"]
    assert rule["speedup"]["high"] > 1.01 * rule["speedup"]["low"]


def test_a_small_estimate_with_a_wide_interval_is_unresolved(found, log):
    records = ids(9)
    records[0]["token_ids"] = records[0]["prompt_token_ids"][5:25] + records[0]["token_ids"][:5]
    (choice,) = found(log(records), "--rule", "vllm/ngram-old", *COSTS)["best"]
    assert choice["speedup"]["value"] < 1.03 < choice["speedup"]["high"]
    assert choice["verdict"] == "unresolved"


@pytest.fixture
def clean(found, log):
    verdict, speedup = best(found(log([logged(p, whole(a)) for p, a in exchanges()], "clean.jsonl"), *TEXT))
    assert verdict == "off"
    return verdict, pytest.approx(speedup, rel=0.01)


def test_an_event_stream_gives_the_figure_of_its_answer(found, log, clean):
    assert best(found(log([logged(p, streamed(a)) for p, a in exchanges()]), *TEXT)) == clean


def test_error_pages_are_skipped_and_counted(found, log, clean):
    page = "<html><body><h1>502 Bad Gateway</h1>" + "<!-- padding to disable a friendly error page -->" * 6
    errors = [logged(f"Question {number}?", page, status=502) for number in range(12)]
    data = found(log([logged(p, whole(a), status=200) for p, a in exchanges()] + errors), *TEXT)
    assert (best(data), data["requests"], sum(data["skipped"].values())) == (clean, 24, 12)


@pytest.mark.parametrize("spoil", [lambda p, a: p + a, lambda p, a: a + "<|im_end|>" * 50], ids=["echo", "padding"])
def test_an_echo_or_padding_is_not_answer(found, log, clean, spoil):
    assert best(found(log([logged(p, whole(spoil(p, a))) for p, a in exchanges()]), *TEXT)) == clean


@pytest.mark.parametrize("spoil", [lambda p, a: p + a, lambda p, a: a + [2] * 90], ids=["echo", "padding"])
def test_an_echo_or_padding_in_token_ids_is_not_answer(found, log, spoil):
    records = [record | {"token_ids": spoil(record["prompt_token_ids"], record["token_ids"])} for record in ids()]
    assert best(found(log(records), *RULE, *COSTS)) == ("off", pytest.approx(1 / 1.5, abs=0.01))


def test_the_verdict_leaves_out_runaway_answers_and_names_them(found, log):
    records = ids()
    for at in (4, 30):
        records[at]["token_ids"] += [7, 8, 9] * 1300
    data = found(log(records), *RULE, *COSTS)
    assert best(data) == ("off", pytest.approx(1 / 1.5, abs=0.01))
    assert data["runaways"] == [5, 31]
    assert "runaway_answers" in data["warning_codes"]


def test_an_answer_that_comes_again_is_a_repeat(found, log):
    records = [first | {"prompt_token_ids": [n, *first["prompt_token_ids"]]} for n in range(1, 9) for first in ids(10)]
    data = found(log(records), "--rule", "vllm/suffix", *COSTS)
    assert (best(data)[0], data["repeated"]) == ("off", 70)


@pytest.mark.parametrize(("times", "verdict"), [(1, "on"), (1.3, "unresolved")])
def test_the_wrong_tokenizer_is_caught_by_the_usage(found, log, smol, times, verdict):
    def usage(text):
        return {"completion_tokens": round(times * (len(smol.encode(text)) + 1))}

    records = [logged(f"Copy this: {p} Thanks.", whole(p, usage=usage(p))) for p, _ in exchanges()]
    data = found(log(records), *TEXT)
    assert best(data)[0] == verdict
    assert ("wrong_tokenizer" in data["warning_codes"]) == (verdict != "on")


def test_ids_that_were_tokenised_again_are_marked(found, serve, fake, tmp_path, monkeypatch):
    server = fake("llama.cpp")
    pages, handle = {"/tokenize": {"tokens": [5, 6, 7]}, "/apply-template": {"prompt": "a"}}, server.RequestHandlerClass
    send = handle.send

    def send_pages(handler, *response):
        return send(handler, *((200, pages[handler.path]) if handler.path in pages else response))

    monkeypatch.setattr(handle, "send", send_pages)
    assert serve(server, fake("llama.cpp"), "--save-log", tmp_path / "saved.jsonl").status == 0
    assert json.loads((tmp_path / "saved.jsonl").read_text().splitlines()[0])["token_ids"] == [5, 6, 7]
    assert any("tokenised again" in warning for warning in found(tmp_path / "saved.jsonl", *RULE)["warnings"])


def test_a_bad_id_gives_the_message_and_no_traceback(log, tmp_path):
    records = ids(8)
    records[3]["token_ids"][2] = -5
    command = [sys.executable, "-m", "bench", "replay", log(records), *RULE, "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "line 4" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
