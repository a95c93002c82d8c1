"""The verdict of `make server` on a projection."""

from types import SimpleNamespace

import pytest

from bench.stats.bootstrap import Estimate
from tools.real_server.projection import _verdict


def row(low, high):
    return SimpleNamespace(error_points=lambda source: Estimate((low + high) / 2, low, high))


@pytest.mark.parametrize(
    ("rows", "lead", "figures"),
    [
        ([row(-3, 3), row(-4, 6)], "Yes, within the noise.", "0 of 2 rows. Their difference is known to about ±4 "),
        ([row(-30, 40), row(-20, 30)], "Too noisy to say.", "0 of 2 rows. Their difference is known to about ±30 "),
        ([row(-3, 3), row(-20, -10)], "Not always.", "1 of 2 rows"),
    ],
)
def test_agreement_needs_a_narrow_interval(rows, lead, figures):
    verdict = _verdict(rows)
    assert verdict.lead == lead
    assert figures in verdict.text
