import re
from typing import Any, Literal

from bench.fields import Amount, Count, Record, Seconds, Share, Size
from bench.lab.sweep import Sweep, sweep_cells
from bench.prompts.catalogue import REALISTIC
from bench.runs.plan import PRESETS, SMALL, Choices, Preset, Presets
from bench.runs.records import Block

_PROSE = ("prose",)


def _presets(quick: float, default: float, full: float, tokens: int = 16, **cells: Any) -> dict[str, Preset]:
    """From the seconds under each --preset. A part with none is left out."""
    seconds = zip(PRESETS, (quick, default, full), strict=True)
    cells.setdefault("sets", _PROSE)
    return {name: Preset(limit, tokens, **cells) for name, limit in seconds if limit}


_FILTERS = "greedy", "temperature only", "top-k 40", "top-p 0.9", "min-p 0.05", "all three filters"
_PRESETS: Presets = {
    "samplers": _presets(2, 0, 0, vocabularies=(151936,), filters=("top-p 0.9",))
    | _presets(0, 30, 30, vocabularies=(32064, 128256, 151936, 262144), filters=_FILTERS),
    "hard rows": _presets(1, 10, 10),
    "start-up": _presets(1, 20, 20),
    "agreement": _presets(1, 5, 5),
    "quality": _presets(1, 0, 0) | _presets(0, 40, 150, tokens=64, sets=REALISTIC),
    "shallow context": _presets(2, 50, 120, tokens=4),
    "batch": _presets(1, 35, 90, tokens=2),
    "widths": _presets(1, 15, 40),
    "peer widths": _presets(1, 25, 80),
    "short prefill": _presets(1, 45, 120),
    "transformers": _presets(1, 20, 60),
    "deep context": _presets(0, 20, 20, tokens=4),
    "long prefill": _presets(0, 50, 50),
    "answers": _presets(0, 80, 175, tokens=96, sets=("edit",)),
}

Unit = Literal["call", "token", "step"]
Part = Literal[
    "samplers",
    "hard rows",
    "start-up",
    "agreement",
    "shallow context",
    "deep context",
    "long prefill",
    "answers",
    "quality",
    "batch",
    "widths",
    "peer widths",
    "short prefill",
    "transformers",
]

STORED, Q8 = "", "q8_0"  # our engine's precisions
DEPTH, BATCH_SIZE = 128, 8
# The work and the arms that the analysis looks for. Stored runs hold these names.
DECODING, PREFILL, WIDTHS = f"decoding at depth {DEPTH}", f"prefill of {DEPTH}", "a step by width"
BATCH = f"{BATCH_SIZE} sequences at depth {DEPTH}"
FLOOR, ONE_AT_A_TIME = "Floor", "one at a time"
_STEP_NAME = re.compile(r"[1-9]\d*-token step")


def work_at(work: str, precision: str) -> str:
    return f"{work}, {precision}" if precision else work


def step_name(width: int) -> str:
    return f"{width}-token step"


def step_width(name: str) -> int:
    return int(name.partition("-")[0])


class ArmTime(Record):
    seconds: Seconds
    units: Size
    family: str  # of which only the fastest setting is shown
    is_peer: bool  # and not one of ours, or a floor

    @property
    def each(self) -> float:
        return self.seconds / self.units


class Agreement(Record):
    largest_error: Amount
    same_top_token: Share
    kl_divergence: Amount | None = None  # of its distribution from float32's, in nats a token
    tokens: Count = 0


class PeersBlock(Block, kw_only=True):
    """A timed round, whose first arm is ours or a single step; or the engines' agreement; or a start-up."""

    model: str
    work: str
    unit: Unit | None = None
    arms: dict[str, ArmTime] = {}
    engine: Literal["decoder", "llama.cpp"] = "decoder"  # whose steps were timed by width
    precision: str = STORED
    agreement: dict[str, Agreement] = {}
    first_token_seconds: Amount = 0.0
    peak_bytes: Count = 0


class Peers(Sweep[PeersBlock], kw_only=True, tag="peers"):
    block_type = PeersBlock
    part: Part

    def allows(self, block: PeersBlock) -> bool:
        results = (block.unit and block.arms) or block.agreement or (block.first_token_seconds and block.peak_bytes)
        if block.unit == "step" and not (step_name(1) in block.arms and all(map(_STEP_NAME.fullmatch, block.arms))):
            return False
        is_scored = all(scored.tokens and scored.kl_divergence is not None for scored in block.agreement.values())
        if self.part == "quality" and not is_scored:
            return False
        return block.model == self.model and bool(results)

    def describe(self, block: PeersBlock, arm: str | None) -> dict[str, Any]:
        return {"filters": None, "unit": block.unit, "sampler": arm if block.unit == "call" else None}


_PRICED = {"samplers": ("llama.cpp", "transformers")}

# A first round also fills caches, and must not use up the time of a part that needs many.
_LEAST_ROUNDS: dict[Part, int] = {
    "shallow context": 20,
    "batch": 20,
    "widths": 20,
    "short prefill": 8,
    "peer widths": 5,
    "quality": 10,
    "transformers": 3,
    "deep context": 10,
}


def plan(choices: Choices) -> list[Peers]:
    sizes = choices.sizes[: 1 if choices.preset == "quick" else 2]
    parts: list[tuple[Part, str, dict[str, Any]]] = [("samplers", sizes[0], {}), ("hard rows", sizes[0], {})]
    parts.append(("start-up", sizes[0], {"most_pairs": 3}))
    for size in sizes:
        parts.append(("agreement", size, {"least_pairs": 1, "most_pairs": 1}))
        parts += [(part, size, {"least_pairs": rounds}) for part, rounds in _LEAST_ROUNDS.items()]
    parts.append(("long prefill", sizes[0], {}))
    if choices.draft_model or not choices.models:
        parts.append(("answers", sizes[-1], {"draft_model": choices.draft_model or SMALL}))
    return [
        Peers(name=f"{part} on {model}", stage=f"{part} on {model}", part=part, models=(model,), **cells, **fields)
        for part, model, fields in parts
        if choices.preset in _PRESETS[part]
        and (cells := sweep_cells(_PRESETS[part][choices.preset], choices, part == "samplers", _PRICED.get(part, ())))
    ]
