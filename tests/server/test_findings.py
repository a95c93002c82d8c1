"""The whole measurement on simulated servers, whose true speed is known."""

import random
from functools import partial
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from bench.engines.records import Response, Round, Server, Streamed
from bench.experiments.server import spec
from bench.experiments.server.advice import advice_on
from bench.experiments.server.analyse import estimates, step_costs
from bench.experiments.server.measure import tasks
from bench.experiments.server.pairs import compare_tokens, measurements, pair_up
from bench.experiments.server.rounds import LiveServers
from bench.experiments.server.spec import RoundBlock, Step, WidthBlock
from bench.experiments.server.speedups import speedup_estimates
from bench.experiments.server.workload import workload_of
from bench.prompts.encoded import read_source
from bench.prompts.files import ReadOptions
from bench.report.pages import as_data, findings
from bench.runs.conditions import conditions_here
from bench.runs.plan import Choices
from bench.runs.records import Header
from bench.runs.run import Run
from bench.stats.advice import decide
from bench.stats.bootstrap import Bootstrap, Estimate
from bench.stats.compare import Comparison
from bench.stats.estimates import find

WORKLOADS = {name: workload_of(read_source(name, name, ReadOptions(), None), None) for name in ("filler", "chat")}
CONDITIONS = conditions_here({}, {name: workload.facts for name, workload in WORKLOADS.items()})


def response(token_seconds, tokens=51, **more):
    seconds = token_seconds * (tokens - 1)
    return Response(**{"tokens": tokens, "timed_tokens": tokens - 1, "seconds": seconds, "first_seconds": 0.1} | more)


def endpoint(run_round):
    return SimpleNamespace(run_round=run_round, warm_up=lambda *_: None)


def simulate(*paces, seed=0, noise=0.02, pairs=6, loads=(1,), client=0.0, widths=None, **choices):
    """Each pace gives a token's seconds from a request and the load. The machine drifts, and every round jitters."""
    draw, machine = random.Random(seed), SimpleNamespace(drift=1.0)

    def run_round(pace, traffic):
        requests = traffic.requests
        machine.drift *= draw.lognormvariate(0, noise / 2)
        slowness = machine.drift * draw.lognormvariate(0, noise)
        replies = [response(pace(request, traffic.load) * slowness, draw.randint(41, 61)) for request in requests]
        seconds = 0.1 + max(answer.seconds for answer in replies)
        return Round(replies=replies, seconds=seconds, client_seconds=client * seconds), [*map(Streamed, replies)]

    servers = [Server(name=name, engine="llama.cpp", model="m", remembers=False) for name in "ABC"[: len(paces)]]
    endpoints = {server.name: endpoint(partial(run_round, pace)) for server, pace in zip(servers, paces, strict=True)}
    studies = spec.for_servers(Choices(pairs=pairs, **choices), servers, loads, WORKLOADS, widths)
    run = Run(Header(name="run", command=["server"], started="", finished=True, conditions=CONDITIONS, studies=studies))
    for study in studies[:2]:
        for pair in range(pairs):
            for task in tasks(LiveServers(run, endpoints, WORKLOADS), study, pair):
                run.add(replace(task.measure(), study=study.name))
    return run


def steady(request, load):
    return 0.01


def drafting(request, load):
    """It breaks even at T = 0.8 alone, and greedy at a load of 3."""
    return 0.01 * (0.6 + 0.5 * request.settings["temperature"] + 0.2 * (load - 1))


def compared(run):
    """Quicker than all of its estimates."""
    return speedup_estimates(run.studies[0], run.blocks, by_kind=False)


def verdicts(run):
    return [row.verdict for row in find(compared(run), "speedup")]


def advice(run, **given):
    (study,) = run.studies
    return advice_on(compared(run), study, study.candidates[0], **given)


def test_intervals_cover_the_true_speedup_and_crossover():
    found = [estimates(simulate(steady, drafting, seed=seed, temperatures=(0.5, 1))) for seed in range(20)]
    assert sum(find(rows, "speedup")[0].estimate.includes(1 / 0.85) for rows in found) >= 17
    assert sum(find(rows, "crossover")[0].estimate.includes(0.8) for rows in found) >= 17


def test_the_temperature_and_the_load_at_which_the_gain_ends_are_found():
    data = as_data(simulate(steady, drafting, loads=(1, 2, 4), temperatures=(0, 0.5, 1)))
    found = {(cell["temperature"], cell["concurrency"]): cell["verdict"] for cell in data["cells"]}
    assert [found[cell] for cell in ((0, 1), (0.5, 1), (1, 1), (0, 2), (0, 4))] == [
        "pays",
        "pays",
        "loses",
        "pays",
        "loses",
    ]
    first = data["cells"][0]
    assert first["token_ms"].value < first["token_ms_p95"] < first["baseline"]["token_ms"].value
    ends = {end["along"]: end["crossover"] for end in reversed(data["gain_ends"])}
    assert (ends["temperature"].value, ends["concurrency"].value) == pytest.approx((0.8, 3), rel=0.15)
    assert "the gain ends at temperature 0." in data["summary"][0]


def ten_conditions(pace, seed=0):
    """The verdict in each, and the advice."""
    run = simulate(steady, pace, seed=seed, noise=0.1, pairs=5, loads=(1, 2), temperatures=(0, 0.3, 0.7, 1, 1.3))
    (study,), found = run.studies, compared(run)
    return [row.verdict for row in find(found, "speedup")], advice_on(found, study, study.candidates[0]).verdict


def test_identical_servers_are_mostly_unresolved_and_their_chance_wins_are_not_advised():
    runs = [ten_conditions(steady, seed) for seed in range(20)]
    assert sum(found.count("unresolved") for found, _ in runs) >= 180
    assert sum("pays" in found for found, _ in runs) >= 2
    assert [advised for _, advised in runs].count("on") <= 1


def test_one_clear_win_among_many_conditions_is_advised():
    def pace(request, load):
        return 0.003 if (load, request.settings["temperature"]) == (1, 0) else 0.01

    found, advised = ten_conditions(pace)
    assert found.count("pays") == 1
    assert advised == "on"


def test_many_narrow_wins_are_no_chance():
    narrow, level = Comparison(Estimate(1.1, 1.01, 1.2), 5), Comparison(Estimate(1, 0.9, 1.1), 5)
    found = [decide([narrow] * wins + [level] * (20 - wins)).verdict for wins in range(5)]
    assert found == ["unresolved"] * 3 + ["on"] * 2
    assert decide([narrow]).verdict == "on"


def test_a_gain_inside_the_controls_noise_is_unresolved():
    run = simulate(steady, lambda *_: 0.0098, noise=0, temperatures=(0,))
    assert verdicts(run) == ["pays"]
    for control in (block.arms["control"] for block in run.blocks if "control" in block.arms):
        control.replies[0].seconds *= 1.1
    assert verdicts(run) == ["unresolved"]


@pytest.mark.parametrize(("on_filler", "verdict"), [(0.004, "overstates"), (0.008, "fair"), (0.012, "understates")])
def test_filler_is_judged_against_the_real_set(on_filler, verdict):
    run = simulate(
        steady, lambda request, _: on_filler if "prompt" in request.content else 0.008, sets=("chat", "filler")
    )
    assert as_data(run)["set_verdicts"] == [
        {"candidate": "B", "stand_in": "filler", "real": "chat", "verdict": verdict}
    ]


@pytest.mark.parametrize(("client", "warned"), [(0.1, False), (0.9, True)])
def test_a_busy_client_is_warned_of(client, warned):
    assert ("busy_client" in as_data(simulate(steady, steady, client=client, pairs=2))["warning_codes"]) == warned


def test_tokens_that_wait_on_their_way_are_warned_of():
    run = simulate(steady, steady, pairs=2)
    for block in run.blocks:
        for name, share in (("A", 0.98), ("B", 0.5)):
            block.arms[name].replies[0].server_seconds = share * block.arms[name].replies[0].seconds
    (warning,) = [str(point) for point in findings(run).cautions if point.code == "clocks_disagree"]
    assert warning.startswith("B's own clock disagrees. Here its tokens took 2.00 times as long")


def test_rounds_are_shuffled_and_an_unknown_baseline_meets_a_prompt_before_its_control():
    run = simulate(steady, steady, pairs=12)
    assert len({tuple(block.arms) for block in run.blocks if "control" in block.arms}) >= 5
    (study,) = run.studies
    study.servers[0].engine = "other"
    round_ = Round(replies=[response(1)], seconds=1, client_seconds=0)
    endpoints = dict.fromkeys("AB", endpoint(lambda _: (round_, [Streamed()])))
    blocks = [
        task.measure() for pair in range(8) for task in tasks(LiveServers(run, endpoints, WORKLOADS), study, pair)
    ]
    assert {"".join(block.arms) for block in blocks} == {"AcontrolB", "ABcontrol", "BAcontrol", "AB", "BA"}


def test_a_drafter_that_remembers_is_not_run_past_its_fresh_prompts():
    servers = [
        Server(name="A", engine="sglang", model="m"),
        Server(name="B", engine="sglang", model="m", remembers=True),
    ]
    # A round takes two single requests, and two at once with three around them, at each of two temperatures.
    assert spec.for_servers(Choices(temperatures=(0, 1)), servers, (1, 2), WORKLOADS)[0].most_pairs == 3


def pair_of(ours, theirs):
    arms = {"ours": ours, "theirs": theirs}
    rounds = {name: Round(replies=responses, seconds=9, client_seconds=0) for name, responses in arms.items()}
    return pair_up(measurements([RoundBlock(pair=0, set="chat", concurrency=len(ours), arms=rounds)]), *arms)


def test_a_request_is_dropped_alone_only_if_it_lightens_both_loads():
    failed = Response(fault="prompt too long")
    assert pair_of([failed, response(1)], [failed, response(2)])["request"].tolist() == [1]
    assert pair_of([failed, response(1)], [response(2), response(2)]).empty


def test_a_pair_with_an_answer_from_a_buffer_is_timed_from_the_request():
    pairs = pair_of([response(0, first_seconds=10.2, held_back=True)], [response(0.1)])
    assert compare_tokens(pairs, Bootstrap(pairs["unit"], "")).speedup.value == pytest.approx(0.5)


def test_one_servers_costs_become_a_curve():
    def sampling(request, load):
        return 0.01 + 0.003 * (request.settings["top_p"] < 1) + 0.0005 * (request.settings["temperature"] > 0)

    run = simulate(sampling, noise=0, widths="drafts", sampling={"top_p": 0.9})
    extra = {row.setting: round(row.value) for row in find(estimates(run), "added_microseconds")}
    assert (extra["your settings"], extra["top-p 0.9"], extra["top-k 40"], extra["control"]) == (3500, 3500, 500, 0)
    for pair, (slowness, widths) in enumerate([(1, (1, 3, 9)), (3, (1, 3))]):  # width 9 is missing from the slow block
        arms = {str(width): Step(width, slowness * (0.008 + 0.002 * width)) for width in widths}
        run.add(WidthBlock(study="widths", pair=pair, concurrency=1, context_tokens=200, arms=arms))
    (curve,) = step_costs(run)
    assert {width.tokens: width.times * curve.step_seconds for width in curve.widths} == pytest.approx(
        {1: 0.02, 3: 0.028, 9: 0.052}
    )
    assert (curve.engine, curve.load, curve.sampler_seconds) == ("llama.cpp", 1, pytest.approx(0.0035))
    assert "--step-ms 20 --sampler-ms 3.5 --extra-token-ms 4" in findings(run).advice[-1].text


@pytest.mark.parametrize(
    ("pace", "expected"),
    [
        (lambda request, load: 0.005, ["on", "on", "on"]),
        (lambda request, load: 0.005 * load**2, ["off", "on", "off"]),
        (lambda request, load: 0.02, ["off", "off", "off"]),
    ],
)
def test_the_advice_follows_the_verdicts_overall_and_at_each_load(pace, expected):
    run = simulate(steady, pace, loads=(1, 2), temperatures=(0.7,))
    assert [advice(run, concurrency=load).verdict for load in (None, 1, 2)] == expected


def test_a_gain_at_one_load_does_not_excuse_a_likely_loss_at_another():
    run = simulate(steady, lambda _, load: 0.005 if load == 1 else 0.011, noise=0.2, loads=(1, 4), temperatures=(0,))
    assert verdicts(run) == ["pays", "unresolved"]
    assert advice(run).verdict == "unresolved"
    assert advice(run, concurrency=1).verdict == "on"


def test_a_kind_of_request_that_pays_for_the_others_gain_is_named():
    unlucky = [entry.content for entry in WORKLOADS["chat"].entries if entry.prompt.category == "advice"]

    def warnings(theirs):
        run = simulate(
            steady, lambda request, _: theirs if request.content in unlucky else 0.005, pairs=48, temperatures=(0,)
        )
        return [point.text for point in findings(run).cautions if point.code == "slower_kind"]

    assert "category 'advice' run at 0.5" in warnings(0.02)[0]
    assert warnings(0.005) == []


def drafted_run(seed, counts):
    """Each prompt has its own acceptance. A drafted token costs a fifth of a step, and more with the load."""
    draw, servers = (
        random.Random(seed),
        [Server(name=name, engine="llama.cpp", model="m", remembers=False) for name in "AB"],
    )

    def run_round(drafts, traffic):
        replies = []
        for request in traffic.requests:
            accepted = random.Random(f"{seed} {request.seed}").randint(0, 40) * drafts
            steps = 50 - accepted + (0.2 if traffic.load == 1 else 0.3) * 1.5 * accepted
            drafts_seen = {"drafted": round(1.5 * accepted), "accepted": accepted} if counts else {}
            replies.append(response(0.01 * steps / 50 * draw.lognormvariate(0, 0.02), **drafts_seen))
        return Round(replies=replies, seconds=1, client_seconds=0), [*map(Streamed, replies)]

    (study,) = spec.for_servers(Choices(temperatures=(0.7,)), servers, (1, 4), WORKLOADS)
    run = Run(Header(name="run", command=["server"], started="", conditions=CONDITIONS, studies=[study]))
    site = LiveServers(
        run, {"A": endpoint(partial(run_round, False)), "B": endpoint(partial(run_round, True))}, WORKLOADS
    )
    for task in (task for round_ in range(6) for task in tasks(site, study, round_)):
        run.add(replace(task.measure(), study=study.name))
    return compared(run)


def test_the_times_per_token_agree_with_the_speedup_beside_them():
    found = drafted_run(0, counts=True)
    before, after, speedups = (find(found, name) for name in ("baseline_token_ms", "token_ms", "speedup"))
    assert {row.basis for row in speedups} == {"corrected"}
    assert before[0].value == pytest.approx(10, rel=0.02)
    assert [a.value / b.value for a, b in zip(before, after, strict=True)] == pytest.approx([s.value for s in speedups])


def test_draft_counts_narrow_the_intervals_and_keep_their_cover():
    counted, timed = ([find(drafted_run(seed, counts), "speedup") for seed in range(15)] for counts in (True, False))
    for load, truth in enumerate((50 / (30 + 6), 50 / (30 + 9))):
        assert sum(rows[load].estimate.includes(truth) for rows in counted) >= 13
        widths = [sum(rows[load].high - rows[load].low for rows in runs) for runs in (counted, timed)]
        assert widths[0] < 0.8 * widths[1]


def test_one_requests_draft_is_charged_for_all_that_it_delays():
    run = simulate(steady, noise=0, pairs=1, loads=(1,), widths="drafts")
    arms = {"1": Step(1, 0.020), "3": Step(3, 0.025)}
    run.add(WidthBlock(study="widths", pair=0, concurrency=4, drafting=1, context_tokens=200, arms=arms))
    assert step_costs(run)[0].by_draft() == pytest.approx([0.02, 0.03, 0.04])
