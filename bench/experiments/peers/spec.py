import re
from typing import Any, Literal

from bench.fields import Amount, Count, Record, Seconds, Share, Size
from bench.lab.sweep import Sweep, sweep_cells
from bench.prompts.catalogue import REALISTIC
from bench.runs.plan import SMALL, Choices, Preset, Presets
from bench.runs.records import Block

_PROSE = ("prose",)
_PRESETS: Presets = {
    "samplers": {
        "quick": Preset(2, 16, _PROSE, vocabularies=(151936,), filters=("top-p 0.9",)),
        "default": Preset(
            30,
            16,
            _PROSE,
            vocabularies=(32064, 128256, 151936, 262144),
            filters=("greedy", "temperature only", "top-k 40", "top-p 0.9", "min-p 0.05", "all three filters"),
        ),
        "full": Preset(
            30,
            16,
            _PROSE,
            vocabularies=(32064, 128256, 151936, 262144),
            filters=("greedy", "temperature only", "top-k 40", "top-p 0.9", "min-p 0.05", "all three filters"),
        ),
    },
    "hard rows": {"quick": Preset(1, 16, _PROSE), "default": Preset(10, 16, _PROSE), "full": Preset(10, 16, _PROSE)},
    "start-up": {"quick": Preset(1, 16, _PROSE), "default": Preset(20, 16, _PROSE), "full": Preset(20, 16, _PROSE)},
    "agreement": {"quick": Preset(1, 16, _PROSE), "default": Preset(5, 16, _PROSE), "full": Preset(5, 16, _PROSE)},
    "quality": {
        "quick": Preset(1, 16, _PROSE),
        "default": Preset(40, 64, REALISTIC),
        "full": Preset(150, 64, REALISTIC),
    },
    "shallow context": {
        "quick": Preset(2, 4, _PROSE),
        "default": Preset(50, 4, _PROSE),
        "full": Preset(120, 4, _PROSE),
    },
    "batch": {"quick": Preset(1, 2, _PROSE), "default": Preset(35, 2, _PROSE), "full": Preset(90, 2, _PROSE)},
    "widths": {"quick": Preset(1, 16, _PROSE), "default": Preset(15, 16, _PROSE), "full": Preset(40, 16, _PROSE)},
    "peer widths": {"quick": Preset(1, 16, _PROSE), "default": Preset(25, 16, _PROSE), "full": Preset(80, 16, _PROSE)},
    "short prefill": {
        "quick": Preset(1, 16, _PROSE),
        "default": Preset(45, 16, _PROSE),
        "full": Preset(120, 16, _PROSE),
    },
    "transformers": {"quick": Preset(1, 16, _PROSE), "default": Preset(20, 16, _PROSE), "full": Preset(60, 16, _PROSE)},
    "deep context": {"default": Preset(20, 4, _PROSE), "full": Preset(20, 4, _PROSE)},
    "long prefill": {"default": Preset(50, 16, _PROSE), "full": Preset(50, 16, _PROSE)},
    "answers": {"default": Preset(80, 96, sets=("edit",)), "full": Preset(175, 96, sets=("edit",))},
}

Unit = Literal["call", "token", "step"]
Contest = Literal[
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
# Works and contestants that the analysis looks for. Stored runs hold these names.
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


class Lap(Record):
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
    """A race, whose first arm is ours or a single step; or the engines' agreement; or a start-up."""

    model: str
    work: str
    unit: Unit | None = None
    arms: dict[str, Lap] = {}
    engine: Literal["decoder", "llama.cpp"] = "decoder"  # whose steps, in a race between widths
    precision: str = STORED
    agreement: dict[str, Agreement] = {}
    first_token_seconds: Amount = 0.0
    peak_bytes: Count = 0


class Peers(Sweep[PeersBlock], kw_only=True, tag="peers"):
    block_type = PeersBlock
    part: Contest

    def allows(self, block: PeersBlock) -> bool:
        results = (block.unit and block.arms) or block.agreement or (block.first_token_seconds and block.peak_bytes)
        if block.unit == "step" and not (step_name(1) in block.arms and all(map(_STEP_NAME.fullmatch, block.arms))):
            return False
        if self.part == "quality" and not all(
            own.tokens and own.kl_divergence is not None for own in block.agreement.values()
        ):
            return False
        return block.model == self.model and bool(results)

    def describe(self, block: PeersBlock, arm: str | None) -> dict[str, Any]:
        return {"filters": None, "sampler": arm if block.unit == "call" else None}


_PRICED = {"samplers": ("llama.cpp", "transformers")}

# A first round also fills caches, and must not use up the time of a contest that needs many.
_LEAST_ROUNDS: dict[Contest, int] = {
    "shallow context": 20,
    "batch": 20,
    "widths": 20,
    "short prefill": 8,
    "peer widths": 5,
    "quality": 10,
    "transformers": 3,
    "deep context": 10,
}


def contests(request: Choices) -> list[Peers]:
    sizes = request.sizes[: 1 if request.preset == "quick" else 2]
    parts: list[tuple[Contest, str, dict[str, Any]]] = [("samplers", sizes[0], {}), ("hard rows", sizes[0], {})]
    parts.append(("start-up", sizes[0], {"most_pairs": 3}))
    for size in sizes:
        parts.append(("agreement", size, {"least_pairs": 1, "most_pairs": 1}))
        parts += [(part, size, {"least_pairs": rounds}) for part, rounds in _LEAST_ROUNDS.items()]
    parts.append(("long prefill", sizes[0], {}))
    if request.draft_model or not request.models:
        parts.append(("answers", sizes[-1], {"draft_model": request.draft_model or SMALL}))
    return [
        Peers(name=f"{part} on {model}", stage=f"{part} on {model}", part=part, models=(model,), **cells, **fields)
        for part, model, fields in parts
        if request.preset in _PRESETS[part]
        and (cells := sweep_cells(_PRESETS[part][request.preset], request, part == "samplers", _PRICED.get(part, ())))
    ]
