"""Real logits to time a sampler on."""

from typing import Any

import numpy as np

import decoder
from bench.engines.filters import FILTERS
from bench.lab.lab import Lab
from bench.lab.sweep import Sweep
from decoder import _harness

ROWS = 8


def prompt_for(lab: Lab, study: Sweep[Any], name: str, pair: int) -> list[int]:
    """Without the ids that the smallest head lacks, so that every vocabulary gets the same prompt."""
    smallest = min(lab.heads(name, study.vocabularies))
    return [token for token in lab.prompt(name, study.sets[0], pair)[0] if token < smallest] or [0]


def real_rows(lab: Lab, study: Sweep[Any], size: int, pair: int) -> Any:
    model, prompt = lab.heads(study.model, study.vocabularies)[size], prompt_for(lab, study, study.model, pair)
    generation = _harness.Generation(model, prompt, decoder.Sampling(**FILTERS["temperature only"]), ROWS, ())
    rows = []
    _harness.watch_draws(generation, lambda row, _: rows.append(row.copy()))
    generation.finish()
    return np.stack(rows)
