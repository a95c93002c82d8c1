"""A stall in `share` is taken again, unless it is the sampler's own."""

from pathlib import Path

import pytest

import bench

STALLING = """
import time

stalled = []


def make(sampling):
    def sample(logits, step, history, prompt_length):
        if step == 3 and sampling.top_p == 1 and ({always} or not stalled):
            stalled.append(time.sleep(0.2))
        return logits.argmax()

    return sample
"""


@pytest.mark.parametrize("always", [False, True], ids=["the machine's", "its own"])
def test_only_a_stall_that_comes_back_counts(measure, always):
    Path("stalling.py").write_text(STALLING.format(always=always))
    status, _, _ = measure("share", "--sampler", "stalling.py:make", "--against", "fused", pairs=1)
    frame = bench.load("results/tiny").frame("share").set_index("arm")
    arm = frame.loc["stalling.py:make/temperature only"]
    assert (status, arm.sampler_seconds > 0.2) == (0, always)
    assert arm.stalls >= 1
    assert "1 had to be taken again" in "".join(page.read_text() for page in Path("reports/tiny").glob("*.md"))
