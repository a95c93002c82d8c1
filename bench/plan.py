"""What a run sets out to measure. A plan is stored with the run, so the analysis needs nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["threads", "timed", "curves", "share", "isolated", "peers"]

CONTROL = "control"  # the arm that repeats a baseline, to show the noise floor


@dataclass(frozen=True)
class Arm:
    """One way of decoding. Threads are "best" for plain decoding, "reserved" (one fewer than all) or "all"."""

    name: str
    strategy: Literal["plain", "wait", "cancel", "lookup", "draft"]
    sampler: str
    threads: Literal["best", "reserved", "all"]
    # Controls: guesses that are all "right" or all "wrong", and time added as a share of the arm's own.
    guesses: Literal["right", "wrong"] | None = None
    delay: float = 0.0


@dataclass(frozen=True)
class Study:
    """Cells that are measured in rounds: each round adds one (prompt, seed) pair to every cell.

    Rounds go on while they fit in `seconds`, from `least_pairs` to `most_pairs` of them.
    Neighbouring studies of one `stage` take turns, so that they meet the same machine.
    """

    name: str
    kind: Kind
    stage: str
    models: tuple[str, ...]
    seconds: float
    least_pairs: int = 3
    most_pairs: int = 400
    draft_model: str | None = None
    sets: tuple[str, ...] = ()
    temperatures: tuple[float, ...] = ()
    sampling: Mapping[str, Any] = field(default_factory=dict)  # what differs from `Sampling`'s defaults
    max_new_tokens: int = 32
    slice_tokens: int = 8
    arms: tuple[Arm, ...] = ()
    comparisons: tuple[tuple[str, str], ...] = ()  # candidate and baseline; the first is the main one
    control_every: int = 1  # the control arm runs in every nth block
    # More pairs for another study, at the two rungs nearest its crossover.
    focuses: str | None = None
    # Hits and misses timed apart, for another study's cost model.
    calibrates: str | None = None
    samplers: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    vocabularies: tuple[int, ...] = ()  # each model's own is always added

    @property
    def model(self) -> str:
        return self.models[0]

    def arm(self, name: str) -> Arm:
        return next(arm for arm in self.arms if arm.name == name)

    def settings(self, label: str) -> dict[str, Any]:
        """The arguments of `Sampling` for one of `filters`."""
        if label != GIVEN_SETTINGS:
            return FILTERS[label]
        return {**self.sampling, "temperature": self.temperatures[0] if self.temperatures else _SERVED}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Study":
        fields: dict[str, Any] = {key: tuple(item) if isinstance(item, list) else item for key, item in stored.items()}
        fields["arms"] = tuple(Arm(**arm) for arm in stored["arms"])
        fields["comparisons"] = tuple(map(tuple, stored["comparisons"]))
        return cls(**fields)


_SERVED = 0.8  # a temperature that people serve
GIVEN_SETTINGS = "your settings"
# The settings whose cost is measured.
FILTERS: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0.0},
    "temperature only": {"temperature": _SERVED},
    "top-k 40": {"temperature": _SERVED, "top_k": 40},
    "top-p 0.9": {"temperature": _SERVED, "top_p": 0.9},
    "min-p 0.05": {"temperature": _SERVED, "min_p": 0.05},
    "all three filters": {"temperature": _SERVED, "top_k": 40, "top_p": 0.95, "min_p": 0.05},
}
