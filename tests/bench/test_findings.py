"""Every finding must follow the results, whichever way they go."""

import csv
import html
import math
import re
from pathlib import Path

import pytest
from msgspec.structs import replace
from simulation import SWEEP, Machine, add, add_texts, empty_run, found, simulate, timed_block, timing

import bench
import decoder
from bench.experiments.share.spec import InPlace, ShareBlock
from bench.experiments.speculation import advise, plans, spec
from bench.experiments.speculation.spec import Counted
from bench.printable import printable
from bench.render import terminal
from bench.render.document import Point, Table
from bench.render.write import markdown
from bench.report.pages import as_data, findings, first_page, for_terminal, tables, write_pages
from bench.runs.plan import PRESETS, Choices
from bench.runs.run import Run
from bench.stats.estimates import groups
from bench.studies import estimates, open_run

HOLDS, FAILS, OPEN = "holds", "doesn't hold here", "unresolved"
REFERENCE = Path(__file__).parents[2] / "results/reference"


@pytest.fixture(autouse=True)
def _fewer_resamples(monkeypatch):
    monkeypatch.setattr("bench.stats.bootstrap.RESAMPLES", 400)


def guessing(decay, models=("m",), pairs=30, sweep=SWEEP, **costs):
    plan = [
        spec.optimistic(model, model, "reference", ["original"], seconds=1, sets=(*decay,), temperatures=sweep)
        for model in models
    ]
    return simulate(empty_run(plan), Machine(0, 0.3), pairs, lambda name, t: math.exp(-decay[name] * t), **costs)


def rulings(run):
    return [row.verdict for row in found(run, "conclusion")]


def reply(run, number=0):
    return as_data(run)["replies"][number]


def test_the_original_findings_are_recognised():
    run = guessing({"filler": 0.15, "prose": 0.4}, ("m", "mm"), 80, hit=0.92, miss=1.9)
    assert rulings(run) == [HOLDS] * 8
    (crossover,) = found(run, "crossover", model="mm", prompt_set="prose")
    assert crossover.value == pytest.approx(-math.log(0.9 / 0.98) / 0.4, abs=0.03)
    assert f"decoder.Optimistic(max_temperature={round(crossover.low, 2)}, on_miss='wait')" in reply(run)["action"]
    assert reply(run, 1)["code"] == "misleads"


@pytest.mark.parametrize(("hit", "verdict"), [(0.975, "off"), (0.9, "on")])
def test_guessing_is_advised_only_for_a_gain_worth_having(hit, verdict):
    run = guessing({"prose": 0.1}, pairs=200, hit=hit, miss=1.9)
    assert found(run, "speedup")[0].found.verdict == "pays"
    assert found(run, "advice")[0].verdict == verdict


def test_the_opposite_findings_are_recognised():
    run = guessing({"filler": 3.0, "prose": 0.2}, ("m", "mm"), hit=0.6, miss=1.3)
    assert rulings(run) == [FAILS] * 8
    assert {row.verdict for row in found(run, "crossover", prompt_set="prose")} == {"pays throughout"}


@pytest.mark.parametrize(
    ("cost", "pairs", "outcome", "reason"),
    [(1.2, 30, "never pays", "slower"), (1.0, 30, "unresolved", "too_small"), (0.9, 1, "unresolved", "unclear")],
    ids=["a loss", "a tie", "too few pairs"],
)
def test_curves_with_no_gain_are_told_apart(cost, pairs, outcome, reason):
    run = guessing({"prose": 1}, pairs=pairs, hit=cost, miss=cost)
    assert found(run, "crossover")[0].verdict == outcome
    assert found(run, "advice")[0].reason == reason
    assert f"{found(run, 'speedup', temperature=0.7)[0].value:.2f}×" in reply(run)["answer"]


def test_one_pair_settles_no_conclusion():
    assert set(rulings(guessing({"filler": 1, "prose": 1}, pairs=1))) == {OPEN}


def test_a_sampler_that_is_timed_only_as_a_baseline_still_gets_its_cost():
    run = guessing({"prose": 1}, pairs=3)
    assert found(run, "baseline_sampler_share")[0].value == pytest.approx(0.1)
    assert [point.code for point in findings(run).verdict] == ["sampler"]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_reports_wherever_it_is_stopped(preset, monkeypatch):
    monkeypatch.setattr("bench.stats.bootstrap.RESAMPLES", 40)
    plan = [
        replace(study, max_new_tokens=8, temperatures=study.temperatures[:3])
        for study in plans.whole_run(Choices(preset))
    ]
    whole = simulate(empty_run(plan), Machine(0), 2, lambda _, t: math.exp(-t))
    for count in (0, 1, len(whole.blocks) // 3, len(whole.blocks)):
        run = Run(replace(whole.header, finished=count == len(whole.blocks)), whole.blocks[:count])
        codes = [element.code for element in first_page(run) if isinstance(element, Point)]
        assert ("partial" in codes) != run.header.finished


def test_no_advice_rests_on_synthetic_prompts():
    run = guessing({"filler": 0.1})
    assert found(run, "speedup")[0].verdict == "pays"
    assert (reply(run)["code"], reply(run)["action"]) == ("synthetic", "Run it again on prompts from real traffic.")


@pytest.mark.parametrize(
    ("cost", "ruling"),
    [
        (lambda model, size: size, HOLDS),
        (lambda model, size: 1e9 / size, FAILS),
        (lambda model, size: size * len(model) ** 0.7, FAILS),
    ],
)
def test_the_first_conclusion(cost, ruling):
    cells = {"models": ("m", "mm"), "sets": ("prose",), "samplers": ("reference",), "filters": ("temperature only",)}
    run = empty_run([study := InPlace(name="share", stage="", seconds=1, **cells)])
    for pair in range(5):
        for model in study.models:
            for size in (32_064, 151_936):
                sampler, step = cost(model, size) * 1e-8 * (1 + pair / 100), 0.01 * len(model)
                arms = {"reference/temperature only": timing(sampler + step, 2, sampler_seconds=sampler)}
                add(run, study, ShareBlock(model=model, vocabulary=size, pair=pair, resized=False, arms=arms))
    assert rulings(run) == [ruling] * 2


def compared(hit_gap=0.0, run_length=2, pairs=40, seed=0, names=("mine", "real"), sets=None, **texture):
    study = Counted(
        name="curves", stage="", models=("m",), compares=True, seconds=1, sets=names, temperatures=(0.2, 0.7, 1.0)
    )

    def hit_rate(name, temperature):
        return 0.8 - temperature / 3 + hit_gap * (name != "real")

    run = empty_run([study], sets)
    return add_texts(run, study, seed, pairs, hit_rate, lambda name: 2 if name == "real" else run_length, **texture)


def verdicts(run):
    return [model["verdicts"][0] for model in as_data(run)["by_model"].values()]


@pytest.mark.parametrize(
    ("change", "verdict", "code"),
    [
        ({"pairs": 120}, "fair", "fair"),
        ({"hit_gap": 0.15}, "overstates", "misleads"),
        ({"run_length": 0}, "understates", "misleads"),
        ({"hit_gap": -0.2, "run_length": 8}, "mixed", "misleads"),
        ({"pairs": 3, "spread": 0.05}, "unresolved", "unresolved"),
    ],
)
def test_each_verdict_on_a_stand_in(change, verdict, code):
    run = compared(**change)
    assert verdicts(run)[0]["verdict"] == verdict
    assert reply(run)["code"] == code
    assert found(run, "gap", measure="hit_rate")[0].value == pytest.approx(change.get("hit_gap", 0), abs=0.08)


def test_compare_answers_for_every_set_in_one_table():
    run = compared(hit_gap=0.2, names=("one", "two", "three", "real"))
    assert '"one", "two" and "three" can\'t stand in for the real prompts, "real"' in reply(run)["answer"]
    lines = as_data(run)["tables"]["sets-compared"]
    assert [(line["prompt_set"], line["verdict"]) for line in lines if line["strategy"] == "optimistic forward"] == [
        *((name, "overstates") for name in ("one", "two", "three")),
        ("real", "the real set"),
    ]


def test_two_halves_of_one_set_are_almost_never_called_biased():
    runs = (compared(pairs=12, seed=seed, spread=0.08, tokens=20) for seed in range(40))
    assert sum({row.verdict for row in found(run, "bias")} <= {"fair", "unresolved"} for run in runs) >= 37


def test_confounds_and_loops_are_warned_of():
    run = compared(sets={"mine": {"chat": True, "median_tokens": 20, "prompts": 3}}, repetition=0.9)
    assert as_data(run)["warning_codes"] == ["loops", "modes_differ", "lengths_differ", "few_prompts"]
    assert as_data(compared())["warning_codes"] == []


@pytest.mark.parametrize(("cost", "fastest", "verdict"), [(0.5, "Lookup()", "pays"), (1.5, "decoder.Plain()", "loses")])
def test_advise_names_the_fastest_clear_win(cost, fastest, verdict):
    plan = plans.advise(Choices(sampling={"top_p": 0.9}), 0.0, True)
    data = as_data(simulate(empty_run(plan), Machine(0), 20, lambda *_: 0.5, hit=cost, miss=cost))
    line = data["fastest"]["chat"]
    assert fastest in line
    assert len(eval(line, {"decoder": decoder, "model": decoder.BigramModel([[0]]), "prompt": [0]}).tokens) == 65
    assert data["replies"][0]["code"] == verdict


def test_advise_picks_the_best_number_of_guesses():
    run = simulate(empty_run(plans.advise(Choices(), 0.7, True)), Machine(0, 0.2), 12, lambda *_: 0.5, hit=1, miss=1)
    for block in run.blocks_of(next(study for study in run.studies if study.name == "advise on the sampler")):
        for arm, factor in {"cancel": 0.9, "cancel, 2 guesses": 0.8, "cancel, 4 guesses": 0.6}.items():
            block.arms[arm].seconds *= factor
    data = as_data(run)
    assert "decoder.Optimistic(max_temperature=0.7, on_miss='cancel', guesses=4)" in data["fastest"]["chat"]
    assert [choice["guesses"] for choice in data["strategies"] if choice["guesses"]] == [4]


def test_advice_allows_for_the_number_of_comparisons():
    def advises_a_change(seed):
        studies = plans.advise(Choices(sets=tuple("abcdefghijkl"), max_new_tokens=16), 0.0, overlaps=True)
        run = simulate(empty_run(studies), Machine(seed, noise=2), 6, lambda *_: 0.5, hit=1, miss=1)
        return any(map(advise.fastest, groups(estimates(run), "prompt_set").values()))

    assert sum(map(advises_a_change, range(20))) <= 1


@pytest.mark.parametrize("name", ["=1+1 <b>|[red]$x$ $\\bad$ *a* _u_", "- [x](http://a) \x1b[2J`&amp;", "@x\r=2+2"])
def test_users_names_stay_text(tmp_path, capsys, name):
    run = compared(hit_gap=0.2, names=(name, "real"), pairs=4)
    write_pages(run, tmp_path)
    page = (tmp_path / "index.html").read_text()
    assert f"<td>{html.escape(printable(name), quote=False)}</td>" in page
    assert not re.search(r"<b>|<em>|href=\"http|\x1b", page)
    with (tmp_path / "tables/prompt-sets.csv").open() as file:
        assert next(row for row in csv.reader(file) if "file" in row)[0] == f"'{printable(name)}"
    terminal.show([next(table for table in tables(run) if table.name == "prompt-sets"), Point(name, name)])
    assert capsys.readouterr().out.count(printable(name)) == 3


def test_a_default_comparison_has_prompts_enough_even_on_a_slow_machine():
    studies = plans.compare(Choices(sets=("filler", "prose")))
    assert [study.least_pairs for study in studies if isinstance(study, Counted) and study.compares] == [8, 8]


def test_no_figure_is_quoted_and_nothing_advised_from_answers_that_loop():
    plan = plans.crossover(Choices(sets=("edit",), temperatures=(0.0, 0.7)), "lookup")
    run = simulate(empty_run(plan), Machine(0), 8, lambda *_: 0.5, hit=0.5, miss=0.5)
    assert found(run, "speedup")[1].value == pytest.approx(2, rel=0.05)
    assert (reply(run)["code"], found(run, "advice")[0].verdict) == ("pays", "on")
    for block in run.blocks:
        block.text.repetition = 0.9
    run.worked_out.clear()
    assert (reply(run)["code"], found(run, "advice")[0].verdict) == ("loops", "unresolved")
    assert [line["speedup"] for line in as_data(run)["tables"]["drafts"]] == [None, None]


def test_one_temperature_gives_a_speedup_and_no_crossover():
    run = guessing({"prose": 0.01}, sweep=(0.7,))
    assert reply(run)["code"] == "pays"
    assert as_data(run)["crossovers"] == []


@pytest.mark.parametrize(("cost", "end", "shown"), [(0.7, 1.0, "above 0.5"), (1.3, 0.1, "below 0.5")])
def test_nothing_is_claimed_of_an_end_with_one_pair(cost, end, shown):
    run = guessing({"prose": 1}, sweep=(0.1, 0.5, 1.0), hit=cost, miss=cost)
    run = Run(run.header, [block for block in run.blocks if block.temperature != end or block.pair == 0])
    (crossover,) = found(run, "crossover")
    assert (crossover.verdict, crossover.estimate.show()) == ("bounded", shown)


def test_a_small_category_gets_bounds_that_can_occur():
    run = compared(pairs=3, spread=0.1)
    for quantity, least, most in (("category_hit_rate", 0, 1), ("category_lookup_tokens_per_step", 1, 9)):
        bounded = [row for row in found(run, quantity) if row.estimate.is_bounded]
        assert {row.category for row in bounded} == {"b"}  # "a" has one answer
        assert all(least <= row.low <= row.high <= most for row in bounded)


def test_answers_of_two_tokens_are_too_short_to_tell():
    assert verdicts(compared(tokens=2))[0]["strategies"]["lookup"] == "too short to tell"


def on_two_models(gaps):
    plan = [
        Counted(name=m, stage="", models=(m,), compares=True, seconds=1, sets=("mine", "real"), temperatures=(0.2, 0.7))
        for m in gaps
    ]
    run = empty_run(plan)
    for study, gap in zip(plan, gaps.values(), strict=True):
        add_texts(run, study, 0, 40, lambda name, t, gap=gap: 0.8 - t / 3 + gap * (name == "mine"), lambda _: 2)
    return run


def test_each_model_gets_its_own_verdict_and_a_disagreement_is_named():
    run = on_two_models({"small": 0, "large": 0.2})
    assert [verdict["strategies"] for verdict in verdicts(run)] == [
        {"optimistic": "fair", "lookup": "fair"},
        {"optimistic": "overstates", "lookup": "fair"},
    ]
    assert as_data(run)["models_disagree"] is True
    assert "pass yours with --model" in reply(run)["action"]
    assert as_data(on_two_models({"small": 0.2, "large": 0.2}))["models_disagree"] is False


def test_a_draft_that_never_loses_says_where_its_gain_ends():
    plan = plans.crossover(Choices(sets=("edit",), temperatures=(0.0, 0.5, 1.0)), "lookup")
    run = simulate(empty_run(plan), Machine(0, 0.2), 20, lambda _, t: 1 - t, hit=0.9, miss=0.99)
    assert found(run, "crossover")[0].value == math.inf
    (end,) = found(run, "gain_ends")
    assert end.low < 0.79 < end.high < 1  # where a token costs 1 / 1.03


@pytest.mark.parametrize(("control_seconds", "reason"), [(1.0, "clear"), (2.0, "within_noise")])
def test_a_gain_that_only_the_control_puts_in_doubt_says_so(control_seconds, reason):
    *_, study = plans.crossover(Choices(sets=("edit",), temperatures=(0.7,)), "lookup")
    run, seconds = empty_run([study]), {"best": 1.0, "lookup": 0.9, spec.CONTROL: control_seconds}
    for pair in range(4):
        add(run, study, timed_block({arm: timing(spent, 32) for arm, spent in seconds.items()}, "edit", pair=pair))
    (speedup,) = found(run, "speedup")
    assert (speedup.value, speedup.reason) == (pytest.approx(1 / 0.9), reason)
    assert ("differed from itself by" in reply(run)["answer"]) == (reason == "within_noise")


def test_the_batch_size_at_which_a_gain_ends():
    plan = plans.by_batch(Choices(sets=("edit",), temperatures=(0.7,), batches=(1, 4, 16)), None)
    run = empty_run(plan)
    for study, cost in zip(run.planned(spec.Timed), (0.5, 0.8, 1.2), strict=True):
        for block in simulate(empty_run([study]), Machine(0, 0.3), 8, lambda *_: 0.5, hit=cost, miss=cost).blocks:
            add(run, study, block)
    assert [row.verdict for row in found(run, "speedup", strategy="lookup")] == ["pays", "pays", "loses"]
    assert "prompt lookup pays up to a batch of 4, and loses from 16" in reply(run)["action"]
    # A sampler's tenth of a token, and a hit rate of a half for each of four sequences.
    best = found(run, "best_optimistic_speedup", concurrency=4)[0]
    assert best.value == pytest.approx(1 / (0.9 + 0.9 * (1 - found(run, "batch_hit_rate")[0].value ** 4)))


def test_the_first_page_answers_all_three_questions_in_plain_words(capsys):
    run = open_run(REFERENCE)
    assert len(findings(run).headlines) == 3
    text = markdown(first_page(run)).replace("run reference", "")
    assert not re.search(r"\b(arms?|rungs?|gates?|head|cells?|reserved|blocks?|reference)\b", text)
    terminal.show(element for element in for_terminal(run) if not isinstance(element, Table))
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 80


def test_estimates_are_public_and_a_report_can_be_written_from_python(tmp_path):
    run = bench.load(Path(__file__).parents[1] / "release/ccac70a/advise")
    table = run.estimates()
    keys = "model vocabulary prompt_set strategy guesses sampler temperature concurrency candidate"
    assert {"quantity", *keys.split(), "value", "low", "high", "pairs", "verdict", "basis"} <= {*table}
    assert {*table.basis} == {"timed", "counted", "corrected"}
    run.write_report(tmp_path)
    with (tmp_path / "tables/advice.csv").open() as file:
        reported = [float(line["Speed-up"]) for line in csv.DictReader(file)]
    assert table.query("quantity == 'speedup'").value.tolist() == pytest.approx(reported, rel=1e-4)
