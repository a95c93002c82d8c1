"""What a step costs by the tokens in it, which decides whether an engine's drafts pay."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from bench.experiments.peers import engines
from bench.experiments.peers.loaded import Engine, engines_of
from bench.experiments.peers.rounds import Arm, timed_round
from bench.experiments.peers.spec import DEPTH, WIDTHS, Peers, PeersBlock, step_name, work_at
from bench.lab.lab import Lab
from bench.runs.schedule import Task
from decoder import _harness

# Each ends at the engine's longest draft and one token more. llama.cpp multiplies some types four tokens at a
# time, so its widths lie on both sides of a multiple of four.
_OUR_WIDTHS = (1, 2, 4, 8, 17)
_LLAMA_CPP_WIDTHS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 17, 33, 49, 65)
_LEAST_TOKENS = 4  # in a round, so narrow steps are repeated


def _steps(lab: Lab, study: Peers, engine: Engine, widths: tuple[int, ...]) -> dict[str, Arm]:
    prompt = engines.text(lab, study, DEPTH)
    cache = engines_of(lab, study.model).prefill(engine, prompt, widths[-1]).cache()
    for width in (widths[-1], widths[-1], 1):  # buffers grow now, off the clock
        _harness.step_seconds(engine.model, [cache], prompt[:width], DEPTH)

    def steps(width: int) -> tuple[float, int]:
        repeats = max(1, _LEAST_TOKENS // width)
        return sum(_harness.step_seconds(engine.model, [cache], prompt[:width], DEPTH) for _ in range(repeats)), repeats

    return {step_name(width): Arm(partial(steps, width)) for width in widths}


def _task(lab: Lab, study: Peers, pair: int, precision: str, widths: tuple[int, ...], work: str) -> Task:
    def measure() -> PeersBlock:
        engine = engines_of(lab, study.model).at(precision)[-1]  # with flash attention, as llama-server runs
        block = timed_round(lab, study, work, "step", pair, partial(_steps, lab, study, engine, widths)).measure()
        assert isinstance(block, PeersBlock)
        return replace(block, engine="llama.cpp" if engine.is_peer else "decoder", precision=precision)

    return Task((work, pair), measure)


def ours(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    for precision in engines_of(lab, study.model).our_precisions:
        yield _task(lab, study, pair, precision, _OUR_WIDTHS, work_at(WIDTHS, precision))


def llama_cpp(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    for precision in ("Q8_0", "Q4_0", "F16") if engines_of(lab, study.model).has_llama_cpp_engine else ():
        yield _task(lab, study, pair, precision, _LLAMA_CPP_WIDTHS, work_at(WIDTHS, f"llama.cpp {precision}"))
