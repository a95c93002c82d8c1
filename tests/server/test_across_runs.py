"""Two runs of one server on different days, paired by request."""

import pytest

from bench.experiments.server.across_runs import estimates
from bench.stats.estimates import rows_of
from bench.studies import open_run


@pytest.fixture
def measured(serve, paced, tmp_path, monkeypatch):
    monkeypatch.setattr("bench.experiments.server.spec._sampling_costs", lambda *_: [])

    def measure(name, *flags, temperatures="0", pairs=4, **server):
        serve(paced(**server), *flags, name=name, pairs=pairs, temperatures=temperatures)
        return open_run(tmp_path / "results" / name)

    return measure


def changes(old, new):
    return {row.quantity: row for row in rows_of(estimates(old, new))}


def test_speed_acceptance_length_and_greedy_answers_are_compared(measured):
    old, new = measured("old", drafter="ngram-simple"), measured("new", token_ms=4.5, pairs=6, drafter="ngram-simple")
    for block in new.blocks:
        next(iter(block.arms.values())).replies[0].accepted = 1  # of 6, where it was 4
    found = changes(old, new)
    assert found["time_ratio"].value == pytest.approx(1.5, rel=0.02)
    assert found["time_ratio"].pairs == 4
    assert found["time_ratio"].warning is None
    assert found["acceptance_change"].value == pytest.approx(-0.5)
    assert found["answer_length_ratio"].value == 1
    assert (found["greedy_unchanged"].value, found["greedy_unchanged"].answers) == (1, 4)


@pytest.mark.parametrize(
    ("temperatures", "text", "warning"),
    [
        ("0", lambda _, words: words[:20] + words[20:][::-1], None),  # as rounding changes them
        ("0.7", lambda _, words: words[::-1], "other_openings"),
        ("0", lambda _, words: words[:12], "other_length"),
        ("0.7", lambda body, words: words if body["max_tokens"] <= 16 else [], "more_failures"),
    ],
)
def test_only_answers_of_another_kind_are_warned_of(measured, temperatures, text, warning):
    old, new = measured("old", temperatures=temperatures), measured("new", temperatures=temperatures, text=text)
    assert changes(old, new)["time_ratio"].warning == warning


def test_a_run_with_no_digests_is_paired_by_what_it_has(measured):
    old, new = measured("old"), measured("new", token_ms=6)
    for block in old.blocks:
        block.openings, block.kinds[0].digest = {}, None
        next(iter(block.arms.values())).replies[0].digest = None
    found = changes(old, new)
    assert found["time_ratio"].value == pytest.approx(2, rel=0.02)
    assert "greedy_unchanged" not in found


def test_runs_of_other_requests_have_nothing_in_common(measured):
    assert estimates(measured("old", pairs=2), measured("new", "--prompts", "edit", pairs=2)).empty


def test_one_answer_to_two_prompts_has_two_digests(measured):
    run = measured("run", text=lambda *_: [" Yes", "."])
    assert len({round_.replies[0].digest for block in run.blocks for round_ in block.arms.values()}) == 4
