"""What every run stores. Each experiment's `spec.py` adds its own kinds of study and block."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

from msgspec.structs import replace

from bench.fields import NOT_EMPTY, Amount, Count, Record, Share, Size

FORMAT_VERSION = 4
HEADER_FILE, BLOCKS_FILE, PYPERF_FILE = "run.json", "blocks.jsonl", "pyperf.json"

SettingName = Literal[
    "top_k",
    "top_p",
    "min_p",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
    "temperature_last",
    "min_p_first",
]


class Block(Record, kw_only=True, omit_defaults=True):
    """One cell measured on one (prompt, seed) pair. The scheduler fills in all but `pair`."""

    id: str = ""
    study: str = ""
    pair: Count
    wall_seconds: Amount = -1.0
    foreign_cores: Amount | None = None  # None where no clock was used
    repeats: Count = 0
    disturbed: bool = False
    other_gpu_processes: Count | None = None  # None on a CPU, and where the driver doesn't say


B = TypeVar("B", bound=Block)


class Study(Record, Generic[B], kw_only=True, tag_field="kind"):
    """Cells that are measured in rounds: each round adds one pair to every cell.

    Rounds go on while they fit in `seconds`, from `least_pairs` to `most_pairs` of them.
    Neighbouring studies of one `stage` take turns, so that they meet the same machine.
    """

    block_type: ClassVar[type[Block]]
    uses_the_clock: ClassVar[bool] = True
    needs_best_threads: ClassVar[bool] = False

    name: str  # unique in its run
    stage: str
    models: tuple[str, ...]
    seconds: Amount
    least_pairs: Size = 3
    most_pairs: Size = 400
    draft_model: str | None = None
    sets: tuple[str, ...] = ()
    temperatures: tuple[Amount, ...] = ()
    sampling: dict[SettingName, Any] = {}  # what differs from `Sampling`'s defaults
    max_new_tokens: Size = 32

    def __post_init__(self) -> None:
        if not all(isinstance(value, int | float) for value in self.sampling.values()):
            raise ValueError("a sampling setting is not a number")

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def model(self) -> str:
        return self.models[0]

    @property
    def builds_on(self) -> str | None:
        """The name of another study that this one only serves."""
        return None

    @property
    def decodes_with(self) -> tuple[Any, ...]:
        """The strategies and samplers that it times in this process, as arms."""
        return ()

    @property
    def largest_batch(self) -> int:
        return 1

    def pairs_a_round(self) -> int:
        return 1

    def most_stretches(self) -> int:
        """A study whose question is still open at the end of its time may go on for as long again."""
        return 1

    def without_rollback(self) -> Self | None:
        """What is left of it for a model that can't take a token back, as a recurrent one can't."""
        return replace(self, draft_model=None)

    def with_one_guess(self) -> Self | None:
        """What is left of it for a model that can't step on several guesses at once."""
        return self

    def on_gpu(self, samples_there: Callable[[str], bool]) -> Self | None:
        """What it becomes for a model on a GPU. `samples_there` tells whether a named sampler runs there too."""
        return self

    def allows(self, block: B) -> bool:
        """Whether this study could have made `block`."""
        return True

    def describe(self, block: B, arm: str | None) -> dict[str, Any]:
        """Columns for a row of a frame that the block itself doesn't hold."""
        return {}


class Gpu(Record):
    name: str
    driver: str


class Machine(Record):
    cpu: str
    cores: Size
    memory_gib: Count
    system: str
    host_hash: str
    gpus: list[Gpu] = []  # whether or not the run used one


class Software(Record, rename="kebab"):
    commit: str | None
    python: str
    decoder_bench: str | None
    torch: str | None
    transformers: str | None
    numba: str | None
    numpy: str | None
    pyperf: str | None
    llama_cpp_python: str | None


class ModelFacts(Record):
    backend: str
    vocab_size: Size
    threads: Size
    cancels: bool
    same_logits_at_any_width: bool
    same_logits_on_any_threads: bool
    revision: str | None
    dtype: str
    device: str
    weight_bytes: Count
    no_rollback: str | None = None  # why it allows only plain decoding
    gpu: str | None = None  # the card's name
    eager: str | None = None  # why it ran on a GPU without CUDA graphs


class SetFacts(Record):
    origin: Literal["synthetic", "model-written", "file"]
    chat: bool
    prompts: Size
    total: Size
    skipped: dict[str, Count]
    notes: list[str]
    sha256: str
    median_tokens: Amount
    distinct_word_ratio: Share
    compressibility: Share
    looks_synthetic: bool


class Conditions(Record):
    machine: Machine
    software: Software
    environment: dict[str, str]
    models: dict[str, ModelFacts]
    sets: dict[str, SetFacts]
    samplers: dict[str, str] = {}  # the SHA-256 of each user's file
    files: dict[str, str] = {}  # for each sampler, a hash of what it imports, and for each local model, of its files


S = TypeVar("S")


class Header(Record, Generic[S], kw_only=True):
    format_version: int = FORMAT_VERSION
    name: str
    command: Annotated[list[str], NOT_EMPTY]
    started: str
    finished: bool = False
    blocks: Count | None = None  # once it is finished
    out_of_time: list[str] = []  # the studies that --minutes ended before their least pairs
    conditions: Conditions
    studies: Annotated[list[S], NOT_EMPTY]
