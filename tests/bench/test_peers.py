"""The peers' targets, cost curves and quality, on made-up runs with known answers, and llama.cpp's batch."""

import math
import random

import numpy as np
import pytest
from helpers import logs, needs_llama_cpp, save_tiny
from release.interface import RELEASE
from simulation import add, empty_run

import decoder
from bench.experiments.peers import spec
from bench.experiments.peers.agreement import compared
from bench.experiments.peers.analyse import estimates, step_costs
from bench.experiments.peers.rounds import far_behind
from bench.experiments.peers.section import findings
from bench.experiments.peers.spec import Agreement, ArmTime, Peers, PeersBlock
from bench.stats.estimates import find
from bench.studies import open_run


def run_of(part, blocks):
    study = Peers(
        name=part,
        stage=part,
        part=part,
        models=("owner/model",),
        seconds=1,
        sets=("prose",),
        filters=(),
        vocabularies=(),
    )
    run = empty_run([study])
    for block in blocks:
        add(run, study, block)
    return run


def rounds(work, seconds, unit="token", count=30, **fields):
    """The machine's speed differs by up to three times between rounds, and by 3% between arms."""
    chance = random.Random(0)
    for pair in range(count):
        speed = chance.uniform(1, 3)
        arms = {
            name: ArmTime(4 * each * speed * chance.gauss(1, 0.03), 4, name.partition(",")[0], "llama" in name)
            for name, each in seconds.items()
        }
        yield PeersBlock(pair=pair, model="owner/model", work=work, unit=unit, arms=arms, **fields)


def test_a_target_is_judged_by_its_whole_interval_against_the_peers_fastest_setting():
    decoding = {"native q8_0": 10, "native": 18, "llama.cpp Q8_0": 15, "llama.cpp Q8_0, flash": 12, "Floor": 8}
    prefill = {"native q8_0": 10, "llama.cpp": 20, "llama.cpp Q4_0": 9}
    run = run_of(
        "shallow context",
        [
            *rounds(spec.work_at(spec.DECODING, spec.Q8), decoding),
            *rounds(spec.work_at(spec.PREFILL, spec.Q8), prefill),
            *rounds(spec.work_at(spec.WIDTHS, spec.Q8), {"1-token step": 10, "4-token step": 12}, "step"),
        ],
    )
    assert [(row.baseline, round(row.value, 1), row.verdict) for row in find(estimates(run), "against_target")] == [
        ("ours as stored", 1.8, "met"),
        ("llama.cpp Q8_0", 1.2, "missed"),
        ("reading weights", 0.8, "unsure"),
        ("a single step", 1.2, "met"),
        ("llama.cpp's best", 0.9, "missed"),
    ]
    assert findings(run).verdict[1].text.startswith("2 of 5 are met on model. Missed: ")


def test_only_a_setting_far_behind_its_own_family_is_dropped():
    seconds = {"native": 1, "llama.cpp, F16": 5, "llama.cpp, F16 flash": 5.5, "llama.cpp, BF16": 9, "Floor": 0.5}
    assert far_behind(list(rounds("work", seconds, count=3))) == {"llama.cpp, BF16"}


def test_each_engine_and_precision_has_its_own_cost_curve():
    ours, theirs = {"1-token step": 1, "4-token step": 1.2}, {"1-token step": 2, "65-token step": 40}
    run = run_of(
        "widths", [*rounds("a", ours, "step"), *rounds("b", theirs, "step", engine="llama.cpp", precision="Q8_0")]
    )
    first, second = step_costs(run)
    assert [(curve.engine, curve.model) for curve in (first, second)] == [
        ("decoder", "model, bfloat16 on native"),
        ("llama.cpp", "model, Q8_0"),
    ]
    assert first.by_draft()[3] / first.step_seconds == pytest.approx(1.2, rel=0.03)
    assert second.by_draft()[64] / second.step_seconds == pytest.approx(20, rel=0.03)
    (released,) = step_costs(open_run(RELEASE / "peers"))
    assert (released.engine, [width.tokens for width in released.widths]) == ("decoder", [1, 2, 4, 8])


def test_divergence_is_from_the_exact_distribution():
    found = compared(logs([[0.25, 0.75], [0.9, 0.1]]) + 3, logs([[0.5 + 1e-6, 0.5], [0.9, 0.1]]))
    assert (found.tokens, found.same_top_token) == (2, 0.5)
    assert found.kl_divergence == pytest.approx((math.log(2) + math.log(2 / 3)) / 2 / 2, rel=1e-3)


def test_quality_weighs_each_token_alike():
    def block(pair, tokens, divergence):
        ours, theirs = Agreement(1, 0.95, 2 * divergence, tokens), Agreement(1, 0.955, divergence, tokens)
        found = {"native q8_0": ours, "llama.cpp Q8_0": theirs}
        return PeersBlock(pair=pair, model="owner/model", work="quality", agreement=found)

    run = run_of("quality", [block(0, 30, 0.001), block(1, 10, 0.005), block(2, 40, 0.002)])
    assert [row.value for row in find(estimates(run), "kl_divergence")] == pytest.approx([0.004, 0.002])
    targets = find(estimates(run), "against_target")
    assert [(round(row.value, 2), row.verdict) for row in targets] == [(2, "missed"), (0.5, "met")]


@needs_llama_cpp
def test_each_sequence_of_llama_cpps_batch_continues_the_prompt_as_it_would_alone(tmp_path):
    from bench.engines.llama_cpp.to_gguf import write_gguf
    from bench.experiments.peers.llama_batch import LlamaBatch

    folder, prompt, greedy = save_tiny(tmp_path), np.arange(3, 23).tolist(), decoder.Sampling(temperature=0)
    write_gguf(folder, tmp_path / "tiny.gguf", "F32")
    native, batch = (
        decoder.load(folder, threads=1),
        LlamaBatch(decoder.load(tmp_path / "tiny.gguf", threads=1), prompt, 3, 4),
    )
    expected = [decoder.generate(native, [*prompt, first], greedy, 4, ()).tokens[-1] for first in (5, 6, 7)]
    for _ in range(2):
        assert batch.advance([5, 6, 7], 4) == expected
        batch.rewind()


def test_a_folder_with_no_weights_gives_no_gguf(tmp_path):
    from bench.engines.llama_cpp.to_gguf import write_gguf

    with pytest.raises(ValueError, match="has no weights"):
        write_gguf(tmp_path, tmp_path / "empty.gguf", "F32")
