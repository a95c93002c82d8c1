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
    assert "with 3 sequences" in found["summary"][0]
    assert "unless a batch size is named" in found["holds_for"]


def test_a_backend_that_does_not_batch_is_never_reported_as_batched(measure, monkeypatch):
    monkeypatch.setattr("bench.commands.measuring.write_pages", lambda *_: None)
    status, out, _ = measure("share", "--sampler", "fused", "--batch", "1,3", "--backend", "transformers", "--json")
    found = json.loads(out)
    assert (status, set(bench.load("results/tiny").frame("share").batch)) == (0, {1})
    assert "batches" not in found
    assert found["summary"][0].startswith("No batch was measured")
    assert "batch" not in found["holds_for"]
