"""`share --batch`."""

import json

import pytest

import bench


def test_a_batch_shares_its_steps_and_calls_the_sampler_for_each_sequence(measure):
    status, out, _ = measure("share", "--sampler", "fused", "--batch", 3, "--json")
    assert status == 0
    frame, found = bench.load("results/tiny").frame("share"), json.loads(out)
    assert set(zip(frame.batch, frame.steps, frame.tokens, strict=True)) == {(1, 6, 7), (3, 6, 21)}
    row = next(row for row in found["batches"] if (row["batch"], row["filter"]) == (3, "top-p 0.9"))
    totals = frame[(frame.batch == 3) & (frame.filters == "top-p 0.9")].sum(numeric_only=True)
    assert row["share"]["value"] == pytest.approx(totals.sampler_seconds / totals.seconds)
    assert row["microseconds_a_call"]["value"] == pytest.approx(1e6 * totals.sampler_seconds / (2 * 3 * 6))
    (answer,) = found["replies"]
    shares = [row for row in found["estimates"] if row["quantity"] == "sampler_share"]
    (quoted,) = [row for row in shares if (row["concurrency"], row["filters"]) == (3, "temperature only")]
    assert f"{quoted['value']:.1%} with 3 sequences" in answer["answer"]
    assert "unless a batch size is named" in found["holds_for"]


def test_a_backend_that_does_not_batch_is_refused_before_it_loads(measure, monkeypatch):
    monkeypatch.setattr("decoder.load", None)
    status, _, err = measure("share", "--batch", "1,3", "--backend", "transformers")
    assert (status, "--batch needs the native backend" in err) == (2, True)


@pytest.mark.filterwarnings("ignore:backend 'native'")
def test_so_is_one_that_auto_falls_back_to(measure):
    status, _, err = measure("share", "--batch", "1,3", "--dtype", "float32")
    assert (status, "--batch needs the native backend: transformers" in err) == (2, True)
