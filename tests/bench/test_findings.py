"""Every sentence must follow the results, whichever way they go."""

import csv
import html
import math
import re
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from msgspec.structs import replace
from simulation import LADDER, Machine, add, add_texts, empty_run, simulate, timed_block, timing

import decoder
from bench.costs import GuessCosts, StepCosts
from bench.experiments.share.spec import InPlace, ShareBlock
from bench.experiments.speculation import advice, optimistic, plans, spec
from bench.experiments.speculation.analyse import all_curves
from bench.experiments.speculation.counted import tables, verdicts
from bench.experiments.speculation.counted.analyse import texts
from bench.experiments.speculation.counted.compare import comparisons
from bench.experiments.speculation.counted.spec import Curves
from bench.printable import printable
from bench.render import terminal
from bench.render.document import Plot, Point, Table
from bench.render.write import csv_text, markdown
from bench.report import conclusions
from bench.report.predict import drafting_speedup
from bench.report.primer import appendix, as_data, for_terminal, primer, replies, write_pages
from bench.runs.plan import PRESETS, Choices
from bench.runs.run import Run
from bench.studies import open_run

HOLDS, FAILS, OPEN = "holds", "doesn't hold here", "unresolved"


def guessing(decay, models=("m",), pairs=30, sets=("filler", "prose"), rungs=LADDER, **costs):
    plan = [
        spec.optimistic(m, m, "reference", ["wait", "cancel", "fused"], seconds=1, sets=sets, temperatures=rungs)
        for m in models
    ]
    return simulate(empty_run(plan), Machine(0, 0.3), pairs, lambda name, t: math.exp(-decay[name] * t), **costs)


def text_of(findings):
    return markdown([*primer(findings), *appendix(findings)])


def test_the_original_findings_are_recognised():
    findings = guessing({"filler": 0.15, "prose": 0.4}, ("m", "mm"), 80, hit=0.92, miss=1.9)
    assert [row[-1] for row in conclusions.judged(findings)] == [HOLDS] * 8
    text = text_of(findings)
    assert re.search(r"On prose it stops paying at T = 0\.2\d", text)
    low = re.search(r"On prose it stops paying at T = 0\.2\d \((0\.\d\d) to", text)[1]
    assert f"Use optimistic forward on mm only below T = {low}" in text


@pytest.mark.parametrize(("hit", "is_advised"), [(0.965, False), (0.9, True)])
def test_guessing_is_advised_only_for_a_gain_worth_having(hit, is_advised):
    findings = guessing({"prose": 0.1}, pairs=200, sets=("prose",), hit=hit, miss=1.9)
    curve = next(curve for curve in all_curves(findings) if curve.baseline == "reserved")
    assert curve.rungs[0].verdict == "pays"
    assert curve.crossover.temperature.low > curve.temperatures[0]
    assert ("Use optimistic forward" in text_of(findings)) == is_advised


def test_the_opposite_findings_are_recognised():
    findings = guessing({"filler": 3.0, "prose": 0.2}, ("m", "mm"), hit=0.6, miss=1.3)
    assert [row[-1] for row in conclusions.judged(findings)] == [FAILS] * 8
    assert "On prose it pays throughout" in text_of(findings)


def test_a_loss_and_a_tie_are_told_apart():
    loss, tie = (text_of(guessing({"filler": 1, "prose": 1}, hit=cost, miss=cost)) for cost in (1.2, 1.0))
    assert "On prose it never pays" in loss
    assert "Leave optimistic forward on m off" in loss
    assert "On prose it shows no clear crossover" in tie
    assert "give it more --minutes" in text_of(guessing({"filler": 1, "prose": 1}, pairs=1))
    assert {ruling for *_, ruling in conclusions.judged(guessing({"filler": 1, "prose": 1}, pairs=1))} == {OPEN}


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_reports_wherever_it_is_stopped(preset, monkeypatch):
    monkeypatch.setattr("bench.stats.bootstrap.RESAMPLES", 40)
    plan = [replace(study, max_new_tokens=8) for study in plans.whole_run(Choices(preset))]
    whole = simulate(empty_run(plan), Machine(0), 2, lambda _, t: math.exp(-t))
    for count in (0, 1, len(whole.blocks) // 3, len(whole.blocks)):
        run = empty_run(plan)
        run.header.finished = count == len(whole.blocks)
        for block in whole.blocks[:count]:
            run.add(block)
        assert ("This run is partial" in text_of(run)) != run.header.finished


def test_no_gate_rests_on_synthetic_prompts():
    text = text_of(guessing({"filler": 0.1}, sets=("filler",)))
    assert "Use optimistic forward" not in text
    assert "filler looks synthetic" in text


@pytest.mark.parametrize(
    ("cost", "ruling"),
    [
        (lambda model, size: size, HOLDS),
        (lambda model, size: 1e9 / size, FAILS),
        (lambda model, size: size * len(model) ** 0.7, FAILS),
    ],
)
def test_the_first_conclusion(cost, ruling):
    study = InPlace(
        name="share",
        stage="",
        models=("m", "mm"),
        sets=("prose",),
        seconds=1,
        samplers=("reference",),
        filters=("temperature only",),
    )
    run = empty_run([study])
    for pair in range(5):
        for model in study.models:
            for size in (32_064, 151_936):
                sampler, step = cost(model, size) * 1e-8 * (1 + pair / 100), 0.01 * len(model)
                arms = {"reference/temperature only": timing(sampler + step, 2, sampler_seconds=sampler)}
                add(run, study, ShareBlock(model=model, vocabulary=size, pair=pair, resized=False, arms=arms))
    assert conclusions.judged(run)[0][-1] == ruling


def compared(hit_gap=0.0, run_length=2, pairs=40, seed=0, names=("mine", "real"), sets=None, **texture):
    study = Curves(
        name="curves", stage="", models=("m",), compares=True, seconds=1, sets=names, temperatures=(0.2, 0.7, 1.0)
    )
    run = empty_run([study], sets)
    hit_rate, runs = (
        (lambda name, t: 0.8 - t / 3 + hit_gap * (name != "real")),
        (lambda name: 2 if name == "real" else run_length),
    )
    return add_texts(run, study, seed, pairs, hit_rate, runs, **texture)


@pytest.mark.parametrize(
    ("change", "judgement", "sentence"),
    [
        ({}, "fair", "is a fair stand-in for real"),
        ({"hit_gap": 0.15}, "overstates", r"overstates speculation on real: hit rate \+0\.1"),
        ({"run_length": 0}, "understates", "understates speculation on real: prompt lookup's tokens per step 0.5"),
        ({"hit_gap": -0.2, "run_length": 8}, "mixed", "overstates .* and understates"),
        ({"pairs": 3, "spread": 0.05}, "unresolved", "Too few prompts of mine"),
    ],
)
def test_each_verdict_on_a_stand_in(change, judgement, sentence):
    findings = compared(**change)
    assert comparisons(findings)[0].judgement == judgement
    assert re.search(sentence, text_of(findings))


def test_two_halves_of_one_set_are_almost_never_called_biased():
    found = [comparisons(compared(pairs=12, seed=seed, spread=0.08))[0].judgement for seed in range(60)]
    assert found.count("fair") + found.count("unresolved") >= 56


def test_confounds_and_loops_are_warned_of():
    text = text_of(compared(sets={"mine": {"chat": True, "median_tokens": 20, "prompts": 3}}, repetition=0.9))
    for warning in ("mine goes through the chat template", "20 tokens in mine", "too few prompts (3)", "Output loops"):
        assert warning in text
    assert "There are no warnings" in text_of(compared())


@pytest.mark.parametrize(("cost", "fastest"), [(0.5, "Lookup()"), (1.5, "decoder.Plain()")])
def test_advise_names_the_fastest_clear_win(cost, fastest, capsys):
    plan = plans.advise(Choices(sampling={"top_p": 0.9}), 0.0, True)
    findings = simulate(empty_run(plan), Machine(0), 20, lambda *_: 0.5, hit=cost, miss=cost)
    line = advice.fastest_lines(findings)["chat"]
    assert fastest in line
    assert len(eval(line, {"decoder": decoder, "model": decoder.BigramModel([[0]]), "prompt": [0]}).tokens) == 65
    terminal.show(advice.served_advice(findings))
    printed = capsys.readouterr().out
    assert f"{'Pays' if cost < 1 else 'Loses'}: prompt lookup gives" in printed
    assert max(map(len, printed.splitlines())) <= 80


def test_projections_by_hand():
    costs = StepCosts(step_seconds=4.535, sampler_seconds=1.009)
    ideal = costs.guesses(excess=0)
    assert (round(costs.sampler_share, 3), round(ideal.break_even_hit_rate, 3)) == (0.182, 0.778)
    assert ideal.speedup(ideal.break_even_hit_rate) == pytest.approx(1)
    given = StepCosts(step_seconds=4, sampler_seconds=1, miss_seconds=0.5, guess_seconds=0.25)
    assert given.guesses().break_even_hit_rate == pytest.approx(0.5)
    assert StepCosts(step_seconds=1, sampler_seconds=4).guesses(excess=0).break_even_hit_rate == 0
    cell = next(cell for cell in texts(compared(spread=0)) if cell.prompt_set == "real")
    free = drafting_speedup(cell, StepCosts(step_seconds=1, extra_token_seconds=0), "lookup")
    assert free[0] == pytest.approx(cell.tokens_per_step("lookup")[0])


@pytest.mark.parametrize("name", ["=1+1 <b>|[red]$x$ $\\bad$ *a* _u_", "- [x](http://a) \x1b[2J`&amp;", "@x\r=2+2"])
def test_users_names_stay_text(tmp_path, capsys, name):
    findings = compared(hit_gap=0.2, names=(name, "real"))
    write_pages(findings, tmp_path)
    page = (tmp_path / "index.html").read_text()
    assert f"<td>{html.escape(printable(name), quote=False)}</td>" in page
    assert not re.search(r"<b>|<em>|href=\"http|\x1b", page)
    assert (
        next(row for row in csv.reader((tmp_path / "tables/prompt-sets.csv").open()) if "file" in row)[0]
        == f"'{printable(name)}"
    )
    terminal.show([tables.sets(findings), Point(name, name)])
    assert capsys.readouterr().out.count(printable(name)) == 3


def test_a_default_comparison_has_prompts_enough_even_on_a_slow_machine():
    compared = [own for own in plans.compare(Choices(sets=("filler", "prose"))) if getattr(own, "compares", False)]
    assert [own.least_pairs for own in compared] == [8, 8]


def test_no_figure_is_quoted_and_nothing_advised_from_answers_that_loop():
    plan = plans.crossover(Choices(sets=("edit",), temperatures=(0.0, 0.7)), "lookup")
    run = simulate(empty_run(plan), Machine(0), 8, lambda *_: 0.5, hit=0.5, miss=0.5)
    (reply,) = as_data(run)["replies"]
    assert ("gives 2.0" in reply["answer"], "switch on" in reply["action"]) == (True, True)
    for block in run.blocks:
        block.text.repetition = 0.9
    run.worked_out.clear()
    assert not re.search(r"\d×", markdown(primer(run)))
    assert "not advised yet. It pays only where many answers loop" in as_data(run)["replies"][0]["action"]


def test_one_temperature_is_named_and_not_called_throughout():
    text = text_of(guessing({"prose": 0.01}, sets=("prose",), rungs=(0.7,)))
    assert ("On prose it pays at T = 0.7" in text, "throughout" in text) == (True, False)


@pytest.mark.parametrize(
    ("cost", "end", "said"), [(0.7, 1.0, "temperature above 0.5"), (1.3, 0.1, "temperature below 0.5")]
)
def test_nothing_is_claimed_of_an_end_with_one_pair(cost, end, said):
    run = guessing({"prose": 1}, sets=("prose",), rungs=(0.1, 0.5, 1.0), hit=cost, miss=cost)
    run = Run(run.header, [block for block in run.blocks if block.temperature != end or block.pair == 0])
    assert f"On prose it stops paying at a {said}" in text_of(run)


def test_a_small_category_gets_bounds_that_can_occur():
    table = tables.categories(texts(compared(pairs=3, spread=0.1)))
    for row in table.rows:
        hit_rate, _, per_step = row[5:8]
        assert not per_step.is_bounded or 1 <= per_step.low <= per_step.high <= 9
        assert not hit_rate.is_bounded or 0 <= hit_rate.low <= hit_rate.high <= 1
    assert {row[7].is_bounded for row in table.rows} == {True, False}
    assert "inf" not in csv_text(table)


def test_a_figure_shows_each_interval_whole():
    run = guessing({"filler": 0.1, "prose": 0.1}, pairs=2)
    next(element for element in optimistic.section(run) if isinstance(element, Plot)).draw(figure := Figure())
    speedups = [rung.speedup for curve in all_curves(run)[:2] for rung in curve.rungs[:2]]
    low, high = figure.axes[0].get_ylim()
    assert low <= min(found.low for found in speedups) < max(found.high for found in speedups) <= high


def test_answers_of_two_tokens_are_too_short_to_tell():
    (found,) = comparisons(compared(tokens=2))
    assert found.by_strategy["lookup"] == "too short to tell"
    assert "too short to tell" in verdicts.judgement(found)


def test_a_name_that_the_font_lacks_gets_a_key_under_the_figure(tmp_path, recwarn):
    write_pages(compared(names=("提示词.txt", "real")), tmp_path)
    assert "In the figure, [1] stands for 提示词." in (tmp_path / "appendix.html").read_text()
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


def on_two_models(gaps):
    plan = [
        Curves(name=m, stage="", models=(m,), compares=True, seconds=1, sets=("mine", "real"), temperatures=(0.2, 0.7))
        for m in gaps
    ]
    run = empty_run(plan)
    for study, gap in zip(plan, gaps.values(), strict=True):
        add_texts(run, study, 0, 40, lambda name, t, gap=gap: 0.8 - t / 3 + gap * (name == "mine"), lambda _: 2)
    return run


def test_each_model_gets_its_own_verdict_and_a_disagreement_comes_first():
    run = on_two_models({"small": 0, "large": 0.2})
    data = as_data(run)
    assert [own["verdicts"][0]["strategies"] for own in data["by_model"].values()] == [
        {"optimistic": "fair", "lookup": "fair"},
        {"optimistic": "overstates", "lookup": "fair"},
    ]
    assert re.match(r"The models disagree\..*pass your own with --model", data["summary"][0])
    assert re.match(
        r"Yes, but the models disagree: on large .* 20 points \(\d+ to 2\d\) above .* On small, \w+ is fair",
        data["replies"][0]["answer"],
    )
    assert "disagree" not in " ".join(as_data(on_two_models({"small": 0.2, "large": 0.2}))["summary"])


def test_a_draft_that_never_loses_says_where_its_gain_fades():
    plan = plans.crossover(Choices(sets=("edit",), temperatures=(0.0, 0.5, 1.0)), "lookup")
    run = simulate(empty_run(plan), Machine(0, 0.2), 20, lambda _, t: 1 - t, hit=0.9, miss=0.99)
    (curve,) = all_curves(run)
    assert curve.crossover.temperature.value == math.inf
    assert curve.fades.temperature.low < 0.79 < curve.fades.temperature.high < 1  # where a token costs 1 / 1.03


@pytest.mark.parametrize(("control_seconds", "lead"), [(1.0, "Yes at"), (2.0, "Too close to call at")])
def test_a_gain_that_only_the_control_puts_in_doubt_says_so(control_seconds, lead):
    *_, study = plans.crossover(Choices(sets=("edit",), temperatures=(0.7,)), "lookup")
    run, seconds = empty_run([study]), {"best": 1.0, "lookup": 0.9, spec.CONTROL: control_seconds}
    for pair in range(4):
        add(run, study, timed_block({arm: timing(own, 32) for arm, own in seconds.items()}, "edit", pair=pair))
    text = text_of(run)
    assert f"{lead} temperature 0.7:** prompt lookup" in text
    assert "gives 1.11× (1.11 to 1.11)" in text
    assert ("differed from itself by" in text) == (control_seconds != 1)


def test_the_batch_size_at_which_a_gain_ends():
    plan = plans.by_batch(Choices(sets=("edit",), temperatures=(0.7,), batches=(1, 4, 16)), None)
    run = empty_run(plan)
    for study, cost in zip(run.planned(spec.Timed), (0.5, 0.8, 1.2), strict=True):
        for block in simulate(empty_run([study]), Machine(0, 0.3), 8, lambda *_: 0.5, hit=cost, miss=cost).blocks:
            add(run, study, block)
    assert "prompt lookup pays up to a batch of 4, and loses from 16" in text_of(run)
    assert GuessCosts.ideal(0.2).speedup(0.5**2) == pytest.approx(1 / 1.4)


def test_the_first_screen_has_none_of_our_private_words(capsys):
    run = open_run(Path(__file__).parents[2] / "results/reference")
    assert len(replies(run)) == 3
    first_screen = markdown(primer(run)).replace("run reference", "")
    assert not re.search(r"\b(arms?|rungs?|gates?|head|cells?|reserved|blocks?|reference)\b", first_screen)
    terminal.show(for_terminal(run))
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 120
    terminal.show(element for element in for_terminal(run) if not isinstance(element, Table))
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 80
