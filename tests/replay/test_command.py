"""`replay` on logs of token ids, whose counts can be worked out by hand."""

import re

import pytest

import bench
from bench.cli import main
from bench.costs import StepCosts, Width
from bench.stats.estimates import find, keys_of
from bench.studies import estimates, open_run

LOOKUP, PADDED = ("--rule", "decoder/lookup:k=4"), ("--rule", "vllm/ngram:min=1,max=1,k=4")


def copying(number, length=21, **fields):
    """The answer is the start of the prompt, so drafts of 4 give 5 tokens a step."""
    prompt = list(range(1000 * number, 1000 * number + 100))
    return {"prompt_token_ids": prompt, "token_ids": prompt[:length], **fields}


def novel(number, **fields):
    return copying(number) | {"token_ids": list(range(1000 * number + 500, 1000 * number + 521)), **fields}


def test_counts_and_speedup_by_hand(log, found):
    path = log([copying(1, temperature=0), novel(2, temperature=1), {"prompt_token_ids": [1, 2]}])
    data = found(path, *LOOKUP, *PADDED, "--step-ms", 10, "--sampler-ms", 1, "--extra-token-ms", 0.5)
    lookup, padded = data["rules"]
    assert [lookup[key] for key in ("rule", "settings", "tokens", "steps", "drafted", "accepted")] == [
        "decoder/lookup",
        {"k": 4},
        40,
        24,
        16,
        16,
    ]
    assert lookup["tokens_per_step"]["value"] == pytest.approx(40 / 24)
    assert lookup["speedup"]["value"] == pytest.approx(440 / (240 + 16 * 0.5 + 40))
    assert (padded["drafted"], padded["speedup"]["value"]) == (96, pytest.approx(440 / (240 + 96 * 0.5 + 40)))
    assert padded["break_even_ms"]["value"] == pytest.approx(160 / 96)
    assert data["skipped"] == {"no answer": 1}
    by_temperature = [row for row in data["breakdown"] if row["by"] == "temperature"][:2]
    assert [(row["value"], row["tokens_per_step"]["value"]) for row in by_temperature] == [("0", 5), ("1", 1)]


def test_it_ends_with_the_flags_or_with_off(log, replay):
    costs = "--engine", "vllm", "--step-ms", 10, "--extra-token-ms", 0.2
    status, out, _ = replay(log(copying(number, 97) for number in range(8)), *costs)
    assert status == 0
    assert re.fullmatch(r""" *--speculative-config '\{.*"num_speculative_tokens": 16.*\}'""", out.splitlines()[-1])
    assert "projected" in out
    _, out, _ = replay(log(map(novel, range(8))), *costs)
    assert out.splitlines()[-1].endswith("leave it off.")
    assert "--speculative-config" not in out
    _, out, _ = replay(log([copying(1)]), *costs)
    assert "A longer log" in " ".join(out.split())


def test_the_choice_is_reported_on_requests_that_did_not_make_it(log, found):
    """One request gains from long drafts and the other from short ones, so each chooses wrongly for the other."""
    rules = "--rule", "vllm/ngram:min=1,k=1", *PADDED
    data = found(log([copying(1), novel(2)]), *rules, "--step-ms", 1, "--extra-token-ms", 0.1)
    (best,) = data["best"]
    assert best["requests"] == 1
    outcomes = {1: 20 / 11, 4: 1 / 1.4}  # short drafts on the copy, and long ones on new text
    assert best["speedup"]["value"] == pytest.approx(outcomes[best["settings"]["k"]])


def test_repeats_are_counted_and_flagged(log, found):
    data = found(log([novel(1), novel(2), novel(1)]), "--rule", "vllm/suffix", *LOOKUP)
    assert data["repeated"] == 1
    accepted = [row for row in data["estimates"] if row["quantity"] == "accepted" and not (row["by"] or row["release"])]
    assert [row["warning"] for row in accepted] == ["repeated_requests", None]
    assert [row["value"] > 0 for row in accepted] == [True, False]
    assert "repeated_requests" in data["warning_codes"]
    assert data["rules"][0]["speedup"] is None


def test_two_logs(log, found, tmp_path):
    def mixed(tenths, name):
        return log([(copying if number % 10 < tenths else novel)(number) for number in range(510)], f"{name}.jsonl")

    data = found(mixed(8, 1), mixed(3, 2), mixed(1, 3), mixed(3, 4), *LOOKUP)
    assert [stand_in["verdict"] for stand_in in data["stand_ins"]] == ["overstates", "fair", "understates"]
    assert data["rules"] == data["by_log"]["4.jsonl"]["rules"]
    assert data["requests"] == 510  # in two blocks
    rows = find(estimates(open_run(tmp_path / "results/own")))
    assert len({(row.quantity, *keys_of(row).items()) for row in rows}) == len(rows)


def test_a_log_whose_figure_holds_can_still_pick_the_wrong_setting(log, found):
    """Short drafts are best on the first, and give about as much on the second, where long ones give far more."""

    def in_pieces(number):
        """Each piece of three begins with the token that the model writes itself, in place of the draft's third."""
        prompt = copying(number)["prompt_token_ids"]
        pieces = [token for start in range(0, 96, 8) for token in prompt[start : start + 3]]
        return {"prompt_token_ids": prompt, "token_ids": [*pieces, prompt[96]]}

    logs = log(map(in_pieces, range(8)), "pieces.jsonl"), log(copying(number, 37) for number in range(8))
    data = found(
        *logs, "--rule", "decoder/lookup:k=2", "--rule", "decoder/lookup:k=12", "--step-ms", 1, "--extra-token-ms", 0.05
    )
    (stand_in,) = data["stand_ins"]
    assert stand_in["name"] == "decoder/lookup:k=2"
    assert stand_in["forgone"]["value"] == pytest.approx((12 * 1.1) / (3 * 1.6))
    assert stand_in["verdict"] == "picks a slower setting"
    assert data["replies"][0]["answer"].startswith("Yes: pieces.jsonl picks a slower setting")


@pytest.fixture
def timed_run(log, replay, tmp_path, monkeypatch):
    replay(log([copying(1)]), *LOOKUP)
    curves = [
        StepCosts(
            engine="decoder",
            model="small",
            load=load,
            step_seconds=0.01,
            widths=(Width(1, 1, 3), Width(3, 1.2, 3), Width(7, 2 * load, 3)),
        )
        for load in (4, 1)
    ]
    monkeypatch.setattr("bench.experiments.peers.analyse.step_costs", lambda run: curves)
    return (tmp_path / "results/own").rename(tmp_path / "timed")


def test_a_curve_prices_only_its_own_engine_and_widths(log, found, replay, timed_run):
    path = log([copying(1)])
    data = found(path, *LOOKUP, "--rule", "decoder/lookup:k=8", *PADDED, "--costs", timed_run)
    assert [rule["speedup"] and rule["speedup"]["value"] for rule in data["rules"]] == [
        pytest.approx(50 / 16),
        None,
        None,
    ]
    assert {"drafts_too_long", "engine_not_timed"} <= set(data["warning_codes"])
    busy = found(path, *LOOKUP, "--costs", timed_run, "--load", 4)
    assert busy["rules"][0]["speedup"]["value"] == pytest.approx(50 / 46)
    assert "4 requests decoded together" in busy["holds_for"]
    status, _, err = replay(path, "--engine", "vllm", "--costs", timed_run)
    assert status == 2
    assert "no step times of vllm" in err


def test_the_run_is_stored_without_tokens_and_reported_again(log, replay, tmp_path):
    path = log(copying(number, category="<b>x") for number in (987654, 987655, 987656))
    assert replay(path, *LOOKUP, *PADDED, with_report=True)[0] == 0
    results, report = tmp_path / "results/own", tmp_path / "reports/own"
    assert not any("98765" in (results / name).read_text() for name in ("run.json", "blocks.jsonl"))
    assert "&lt;b&gt;x" in "".join(page.read_text() for page in report.glob("*.html"))
    first = (report / "README.md").read_text()
    (report / "README.md").unlink()
    assert main(["report", str(results), "--out", str(tmp_path)]) == 0
    assert (report / "README.md").read_text() == first
    assert bench.load(results).frame("replayed")["steps"].tolist() == [[4, 4, 4]] * 2


@pytest.mark.parametrize(
    ("record", "flags", "message"),
    [
        ({"prompt": "Name a river."}, "", "holds no answers"),
        ({"prompt": "Name a river.", "token_ids": [1, 2]}, "", "needs --tokenizer"),
        ({"prompt_token_ids": [1], "token_ids": [2]}, "", "an answer of one token"),
        (copying(1), "--extra-token-ms 1", "there is no --step-ms"),
        (copying(1), "--costs x --step-ms 1", "--step-ms would do nothing"),
        (copying(1), "--engine vllm", "is not a drafter of --engine vllm"),
        (copying(1), "--temperature 1", "every log has its own answers"),
    ],
)
def test_refusals_leave_nothing(log, replay, tmp_path, record, flags, message):
    status, _, err = replay(log([record]), *LOOKUP, *flags.split())
    assert status == 2
    assert message in err
    assert not (tmp_path / "results/own").exists()
