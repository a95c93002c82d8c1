"""The whole measurement on simulated servers, whose true speed is known."""

import random
from functools import partial
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from bench.engines.records import Response, Round, Server, Streamed
from bench.experiments.server import spec
from bench.experiments.server.analyse import filter_costs, step_costs
from bench.experiments.server.measure import tasks
from bench.experiments.server.paired import matches
from bench.experiments.server.race import cells, lines
from bench.experiments.server.spec import Step, Turns, WidthBlock
from bench.experiments.server.turns import Site
from bench.experiments.server.workload import workload_of
from bench.prompts.encoded import read_source
from bench.prompts.files import ReadOptions
from bench.render.document import Plot
from bench.render.style import render_png
from bench.report.primer import as_data, findings
from bench.runs.conditions import conditions_here
from bench.runs.plan import Choices
from bench.runs.records import Header
from bench.runs.run import Run
from bench.stats.advice import decide
from bench.stats.bootstrap import Estimate
from bench.stats.compare import Comparison

WORKLOADS = {name: workload_of(read_source(name, name, ReadOptions(), None), None) for name in ("filler", "chat")}
CONDITIONS = conditions_here({}, {name: own.facts for name, own in WORKLOADS.items()})


def reply(token_seconds, tokens=51, **more):
    seconds = token_seconds * (tokens - 1)
    return Response(**{"tokens": tokens, "timed_tokens": tokens - 1, "seconds": seconds, "first_seconds": 0.1} | more)


def endpoint(turn):
    return SimpleNamespace(turn=turn, warm_up=lambda *_: None)


def simulate(*paces, seed=0, noise=0.02, pairs=6, loads=(1,), client=0.0, widths=None, **request):
    """Each pace gives a token's seconds from a question and the load. The machine drifts, and every turn jitters."""
    draw, machine = random.Random(seed), SimpleNamespace(drift=1.0)

    def turn(pace, traffic):
        questions = traffic.questions
        machine.drift *= draw.lognormvariate(0, noise / 2)
        slowness = machine.drift * draw.lognormvariate(0, noise)
        replies = [reply(pace(question, traffic.load) * slowness, draw.randint(41, 61)) for question in questions]
        seconds = 0.1 + max(own.seconds for own in replies)
        return Round(replies=replies, seconds=seconds, client_seconds=client * seconds), [*map(Streamed, replies)]

    servers = [Server(name=name, engine="llama.cpp", model="m", remembers=False) for name in "ABC"[: len(paces)]]
    endpoints = {own.name: endpoint(partial(turn, pace)) for own, pace in zip(servers, paces, strict=True)}
    studies = spec.for_servers(Choices(pairs=pairs, **request), servers, loads, WORKLOADS, widths)
    run = Run(Header(name="run", command=["server"], started="", finished=True, conditions=CONDITIONS, studies=studies))
    for study in studies[:2]:
        for pair in range(pairs):
            for task in tasks(Site(run, endpoints, WORKLOADS), study, pair):
                run.add(replace(task.measure(), study=study.name))
    return run


def steady(question, load):
    return 0.01


def drafting(question, load):
    """It breaks even at T = 0.8 alone, and greedy at a load of 3."""
    return 0.01 * (0.6 + 0.5 * question.settings["temperature"] + 0.2 * (load - 1))


def test_intervals_cover_the_true_speedup_and_crossover():
    found = [cells(simulate(steady, drafting, seed=seed, temperatures=(0.5, 1))) for seed in range(40)]
    crossings = [lines(own, "temperature")[0].crossing for own in found]
    assert sum(own[0].speedup.low < 1 / 0.85 < own[0].speedup.high for own in found) >= 35
    assert sum(crossing.low < 0.8 < crossing.high for crossing in crossings) >= 35


def test_the_temperature_and_the_load_at_which_the_gain_ends_are_found():
    data = as_data(run := simulate(steady, drafting, loads=(1, 2, 4), temperatures=(0, 0.5, 1)))
    verdicts = {(cell["temperature"], cell["concurrency"]): cell["verdict"] for cell in data["cells"]}
    assert [verdicts[cell] for cell in ((0, 1), (0.5, 1), (1, 1), (0, 2), (0, 4))] == [
        "pays",
        "pays",
        "loses",
        "pays",
        "loses",
    ]
    first = data["cells"][0]
    assert first["token_ms"].value < first["token_ms_p95"] < first["baseline"]["token_ms"].value
    ends = {own["along"]: own["crossover"] for own in reversed(data["gain_ends"])}
    assert (ends["temperature"].value, ends["concurrency"].value) == pytest.approx((0.8, 3), rel=0.15)
    assert "the gain ends at temperature 0." in data["summary"][0]
    (plot,) = (element for element in findings(run).details if isinstance(element, Plot))
    assert render_png(plot)[0].startswith(b"\x89PNG")


def test_identical_servers_are_unresolved_in_nine_cells_of_ten():
    runs = [simulate(steady, steady, seed=seed, noise=0.1, pairs=3 + seed % 4, loads=(1, 2)) for seed in range(20)]
    verdicts = [cell.verdict for run in runs for cell in cells(run)]
    assert (len(verdicts), verdicts.count("unresolved") >= 108) == (120, True)


def ten_cells(pace, seed=0):
    run = simulate(steady, pace, seed=seed, noise=0.1, pairs=5, loads=(1, 2), temperatures=(0, 0.3, 0.7, 1, 1.3))
    return run, [cell for cell in cells(run) if cell.verdict == "pays"]


def verdict_on(run):
    return as_data(run)["advice"][0]["verdict"]


def test_a_chance_win_of_an_identical_server_is_not_advised():
    lucky = [run for run, wins in (ten_cells(steady, seed) for seed in range(60)) if wins]
    assert len(lucky) >= 4
    assert [*map(verdict_on, lucky)].count("on") <= 2


def test_one_clear_win_among_many_cells_is_advised():
    run, wins = ten_cells(lambda question, load: 0.003 if (load, question.settings["temperature"]) == (1, 0) else 0.01)
    assert len(wins) == 1
    assert verdict_on(run) == "on"


def test_many_narrow_wins_are_no_chance():
    narrow, level = Comparison(Estimate(1.1, 1.01, 1.2), 5), Comparison(Estimate(1, 0.9, 1.1), 5)
    found = [decide([narrow] * wins + [level] * (20 - wins)).verdict for wins in range(5)]
    assert found == ["unresolved"] * 3 + ["on"] * 2
    assert decide([narrow]).verdict == "on"


def test_a_gain_inside_the_controls_noise_is_unresolved():
    run = simulate(steady, lambda *_: 0.0098, noise=0, temperatures=(0,))
    assert cells(run)[0].verdict == "pays"
    for control in (block.arms["control"] for block in run.blocks if "control" in block.arms):
        control.replies[0].seconds *= 1.1
    assert cells(Run(run.header, run.blocks))[0].verdict == "unresolved"


@pytest.mark.parametrize(("on_filler", "verdict"), [(0.004, "overstates"), (0.008, "fair"), (0.012, "understates")])
def test_filler_is_judged_against_the_real_set(on_filler, verdict):
    run = simulate(
        steady, lambda question, _: on_filler if "prompt" in question.content else 0.008, sets=("chat", "filler")
    )
    assert as_data(run)["set_verdicts"] == [
        {"candidate": "B", "stand_in": "filler", "real": "chat", "verdict": verdict}
    ]


@pytest.mark.parametrize(("client", "warned"), [(0.1, False), (0.9, True)])
def test_a_busy_client_is_warned_of(client, warned):
    assert ("bottleneck" in " ".join(as_data(simulate(steady, steady, client=client, pairs=2))["warnings"])) == warned


def test_tokens_that_wait_on_their_way_are_warned_of():
    run = simulate(steady, steady, pairs=2)
    for block in run.blocks:
        for name, share in (("A", 0.98), ("B", 0.5)):
            block.arms[name].replies[0].server_seconds = share * block.arms[name].replies[0].seconds
    (warning,) = [own for own in as_data(run)["warnings"] if "clock" in own]
    assert warning.startswith("B's own clock disagrees. Here its tokens took 2.00 times as long")


def test_turns_are_shuffled_and_an_unknown_baseline_meets_a_prompt_before_its_control():
    run = simulate(steady, steady, pairs=12)
    assert len({tuple(block.arms) for block in run.blocks if "control" in block.arms}) >= 5
    (study,) = run.studies
    study.servers[0].engine = "other"
    turn = Round(replies=[reply(1)], seconds=1, client_seconds=0)
    endpoints = dict.fromkeys("AB", endpoint(lambda _: (turn, [Streamed()])))
    blocks = [task.measure() for pair in range(8) for task in tasks(Site(run, endpoints, WORKLOADS), study, pair)]
    assert {"".join(block.arms) for block in blocks} == {"AcontrolB", "ABcontrol", "BAcontrol", "AB", "BA"}


def test_a_drafter_that_remembers_is_not_run_past_its_fresh_prompts():
    servers = [
        Server(name="A", engine="sglang", model="m"),
        Server(name="B", engine="sglang", model="m", remembers=True),
    ]
    # A round takes two single requests, and two at once with three around them, at each of two temperatures.
    assert spec.for_servers(Choices(temperatures=(0, 1)), servers, (1, 2), WORKLOADS)[0].most_pairs == 3


def pair_of(ours, theirs):
    arms = {name: Round(replies=own, seconds=9, client_seconds=0) for name, own in (("ours", ours), ("theirs", theirs))}
    return matches([Turns(pair=0, set="chat", concurrency=len(ours), arms=arms)], "ours", "theirs")


def test_a_request_is_dropped_alone_only_if_it_lightens_both_loads():
    failed = Response(fault="prompt too long")
    assert pair_of([failed, reply(1)], [failed, reply(2)])[0].indexes == [1]
    assert pair_of([failed, reply(1)], [reply(2), reply(2)]) == []


def test_a_pair_with_an_answer_from_a_buffer_is_timed_from_the_request():
    (match,) = pair_of([reply(0, first_seconds=10.2, held_back=True)], [reply(0.1)])
    assert match.their_seconds / match.our_seconds == pytest.approx(0.5)


def test_one_servers_costs_become_a_curve():
    def sampling(question, load):
        return 0.01 + 0.003 * (question.settings["top_p"] < 1) + 0.0005 * (question.settings["temperature"] > 0)

    run = simulate(sampling, noise=0, widths="drafts", sampling={"top_p": 0.9})
    extra = {cost.name: round(cost.extra_microseconds.value) for cost in filter_costs(run)}
    assert (extra["your settings"], extra["top-p 0.9"], extra["top-k 40"], extra["control"]) == (3500, 3500, 500, 0)
    for pair, (slowness, widths) in enumerate([(1, (1, 3, 9)), (3, (1, 3))]):  # width 9 is missing from the slow block
        arms = {str(width): Step(width, slowness * (0.008 + 0.002 * width)) for width in widths}
        run.add(WidthBlock(study="widths", pair=pair, concurrency=1, context_tokens=200, arms=arms))
    (curve,) = step_costs(run)
    assert {own.tokens: own.times * curve.step_seconds for own in curve.widths} == pytest.approx(
        {1: 0.02, 3: 0.028, 9: 0.052}
    )
    assert (curve.engine, curve.load, curve.sampler_seconds) == ("llama.cpp", 1, pytest.approx(0.0035))
    assert "--step-ms 20 --sampler-ms 3.5 --extra-token-ms 4" in findings(run).advice[-1].text


@pytest.mark.parametrize(
    ("pace", "advice"),
    [
        (lambda question, load: 0.005, "serve with its flags, once"),
        (lambda question, load: 0.005 * load**2, "So keep the baseline."),
        (lambda question, load: 0.02, "So keep the baseline."),
    ],
)
def test_the_advice_follows_the_verdicts(pace, advice):
    run = simulate(lambda question, load: 0.01, pace, loads=(1, 2), temperatures=(0.7,))
    assert advice in as_data(run)["summary"][-1]


def test_a_gain_at_one_load_does_not_excuse_a_likely_loss_at_another():
    run = simulate(steady, lambda _, load: 0.005 if load == 1 else 0.011, noise=0.2, loads=(1, 4), temperatures=(0,))
    assert [cell.verdict for cell in cells(run)] == ["pays", "unresolved"]
    assert as_data(run)["advice"][0]["reasons"][0].startswith("It may be slower: 0.")


def test_a_kind_of_request_that_pays_for_the_others_gain_is_named():
    unlucky = [entry.content for entry in WORKLOADS["chat"].entries if entry.prompt.category == "advice"]

    def warnings(theirs):
        run = simulate(steady, lambda own, _: theirs if own.content in unlucky else 0.005, pairs=48, temperatures=(0,))
        return [own for own in as_data(run)["warnings"] if own.startswith("Some requests get slower")]

    assert ("category 'advice' run at 0.5" in warnings(0.02)[0], warnings(0.005)) == (True, [])


def drafted_run(seed, counts):
    """Each prompt has its own acceptance. A drafted token costs a fifth of a step, and more with the load."""
    draw, servers = (
        random.Random(seed),
        [Server(name=name, engine="llama.cpp", model="m", remembers=False) for name in "AB"],
    )

    def turn(drafts, traffic):
        replies = []
        for question in traffic.questions:
            accepted = random.Random(f"{seed} {question.seed}").randint(0, 40) * drafts
            steps = 50 - accepted + (0.2 if traffic.load == 1 else 0.3) * 1.5 * accepted
            own = {"drafted": round(1.5 * accepted), "accepted": accepted} if counts else {}
            replies.append(reply(0.01 * steps / 50 * draw.lognormvariate(0, 0.02), **own))
        return Round(replies=replies, seconds=1, client_seconds=0), [*map(Streamed, replies)]

    (study,) = spec.for_servers(Choices(temperatures=(0.7,)), servers, (1, 4), WORKLOADS)
    run = Run(Header(name="run", command=["server"], started="", conditions=CONDITIONS, studies=[study]))
    site = Site(run, {"A": endpoint(partial(turn, False)), "B": endpoint(partial(turn, True))}, WORKLOADS)
    for task in (task for round_ in range(6) for task in tasks(site, study, round_)):
        run.add(replace(task.measure(), study=study.name))
    return [cell.speedup for cell in cells(run)]


def test_draft_counts_narrow_the_intervals_and_keep_their_cover():
    counted, timed = ([drafted_run(seed, counts) for seed in range(30)] for counts in (True, False))
    for load, truth in enumerate((50 / (30 + 6), 50 / (30 + 9))):
        assert sum(own[load].includes(truth) for own in counted) >= 27
        widths = [sum(own[load].high - own[load].low for own in runs) for runs in (counted, timed)]
        assert widths[0] < 0.8 * widths[1]


def test_identical_servers_are_not_advised_in_nineteen_runs_of_twenty():
    runs = [simulate(steady, steady, seed=seed, noise=0.1, loads=(1, 4), temperatures=(0.7,)) for seed in range(60)]
    assert [*map(verdict_on, runs)].count("on") <= 3


def test_one_requests_draft_is_charged_for_all_that_it_delays():
    run = simulate(steady, noise=0, pairs=1, loads=(1,), widths="drafts")
    arms = {"1": Step(1, 0.020), "3": Step(3, 0.025)}
    run.add(WidthBlock(study="widths", pair=0, concurrency=4, drafting=1, context_tokens=200, arms=arms))
    assert step_costs(run)[0].by_draft() == pytest.approx([0.02, 0.03, 0.04])
