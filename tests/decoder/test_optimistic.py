import subprocess
import sys
import threading

import numpy as np
import pytest

import decoder
from decoder import BigramModel, FunctionModel, Optimistic, Sampling
from decoder.models.native import scheduler
from decoder.models.native.pool import POOL
from decoder.sampling.fused.sampler import FusedSampler

TABLE = np.random.default_rng(0).normal(0, 2, (12, 12)).astype(np.float32)
both_modes = pytest.mark.parametrize("on_miss", ["wait", "cancel"])


@pytest.fixture(scope="module", params=["bigram", "reused buffer", "native", "transformers"])
def model(request, tiny_folder):
    buffer = np.zeros(12, np.float32)

    def reusing(tokens):
        buffer[:] = TABLE[tokens[-1]] + TABLE[sum(tokens) % 12]
        return buffer

    if request.param in ("native", "transformers"):
        return decoder.load(tiny_folder, request.param, threads=2)
    return BigramModel(TABLE) if request.param == "bigram" else FunctionModel(reusing)


def assert_nothing_is_running():
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("decoder-step")]
    states = POOL._board[scheduler.LINE + scheduler.STATE :: scheduler.LINE]
    assert set(states.tolist()) <= {scheduler.IDLE, scheduler.PARKED}
    assert not POOL.lock.locked()


@both_modes
@pytest.mark.parametrize("sampler", ["fused", "reference"])
def test_tokens_equal_plain(model, on_miss, sampler):
    sampling = Sampling(temperature=0.6, top_p=0.95, repetition_penalty=1.2, frequency_penalty=0.1, seed=3)
    plain, out = (
        decoder.generate(model, [3, 4], sampling, 40, (), sampler, strategy)
        for strategy in (decoder.Plain(), Optimistic(1, on_miss))
    )
    assert out.tokens == plain.tokens
    assert 0 < out.stats.hits < out.stats.guesses == 39
    assert out.stats.steps == 39 + out.stats.guesses - out.stats.hits


@pytest.mark.parametrize(("temperature", "is_open"), [(0, False), (0.01, True), (0.2, True), (0.21, False)])
def test_the_gate(temperature, is_open):
    out = decoder.generate(BigramModel(TABLE), [0], Sampling(temperature=temperature), strategy=Optimistic())
    assert (out.stats.guesses > 0) == is_open


def test_the_guess_is_made_after_penalties():
    sampling = Sampling(temperature=0.1, top_k=1, frequency_penalty=2)
    stats = decoder.generate(BigramModel(TABLE), [0], sampling, strategy=Optimistic()).stats
    assert stats.hits == stats.guesses > 0


def test_the_step_and_the_sampler_run_at_the_same_time(monkeypatch):
    meeting, met, draw = threading.Barrier(2, timeout=10), [], FusedSampler._draw

    def logits(tokens):
        if len(tokens) == 3:
            met.append(meeting.wait())
        return TABLE[tokens[-1]]

    def meeting_draw(self, row, step, history):
        if step == 1:
            met.append(meeting.wait())
        return draw(self, row, step, history)

    monkeypatch.setattr(FusedSampler, "_draw", meeting_draw)
    decoder.generate(FunctionModel(logits), [0], Sampling(temperature=0.1, top_k=1), 4, strategy=Optimistic())
    assert sorted(met) == [0, 1]


@both_modes
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_exception_in_the_sampler_leaves_the_model_usable(model, on_miss, error, monkeypatch):
    def run():
        return decoder.generate(model, [3], Sampling(), 12, (), strategy=Optimistic(1, on_miss)).tokens

    def failing(self, row, step, history):
        if step == 5:
            raise error
        return 1

    expected = run()
    with monkeypatch.context() as patch:
        patch.setattr(FusedSampler, "_draw", failing)
        with pytest.raises(error):
            run()
    assert_nothing_is_running()
    assert run() == expected


def test_an_exception_in_the_step_reaches_the_caller():
    def logits(tokens):
        if threading.current_thread() is not threading.main_thread():
            raise OSError("the engine fell over")
        return TABLE[0]

    with pytest.raises(OSError, match="fell over"):
        decoder.generate(FunctionModel(logits), [0], Sampling(temperature=0.1), strategy=Optimistic())
    assert_nothing_is_running()


def test_an_abandoned_stream_leaves_nothing_running(model):
    tokens = decoder.stream(model, [3], Sampling(), 50, (), strategy=Optimistic(1))
    first = [next(tokens) for _ in range(3)]
    assert decoder.generate(model, [3], Sampling(), 3, ()).tokens[1:] == first  # while the stream is still held
    del tokens
    assert_nothing_is_running()


def test_a_single_core_is_refused_only_while_the_gate_is_open(tiny_folder, monkeypatch):
    alone = decoder.load(tiny_folder, threads=1)
    with pytest.raises(ValueError, match=r"needs two cores.*threads is 1"):
        decoder.stream(alone, [3], Sampling(temperature=0.1), strategy=Optimistic())
    assert len(decoder.generate(alone, [3], Sampling(), 4, (), strategy=Optimistic()).tokens) == 5
    monkeypatch.setattr("decoder.strategies.optimistic.usable_cores", lambda: 1)
    with pytest.raises(ValueError, match="a single core"):
        decoder.stream(BigramModel(TABLE), [3], Sampling(temperature=0.1), strategy=Optimistic())


def test_the_process_exits_after_ctrl_c_with_streams_still_held(tiny_folder):
    program = f"""
import os, signal, threading, decoder
model, eager = decoder.load({str(tiny_folder)!r}, threads=2), decoder.Optimistic(9)
held = [decoder.stream(m, [0], eos=(), strategy=eager) for m in (model, decoder.BigramModel([[0, 0], [0, 0]]))]
[next(stream) for stream in held]
expected = decoder.generate(model, [3], eos=()).tokens
for attempt in range(20):
    try:
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
        while True:
            decoder.generate(model, [3], max_new_tokens=400, eos=(), strategy=eager)
    except KeyboardInterrupt:
        assert decoder.generate(model, [3], eos=(), strategy=eager).tokens == expected
print("done")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


@both_modes
def test_a_sampler_may_run_a_native_model_while_the_guess_is_in_flight(tiny_folder, on_miss):
    model, judge = (decoder.load(tiny_folder, threads=2) for _ in range(2))

    def make(sampling):
        def sample(logits, step, history, prompt_length):
            other = decoder.generate(judge, history[-2:], Sampling(temperature=0), 1, ()).tokens[-1]
            return logits.argmax() if step % 2 else other

        return sample

    plain, out = (
        decoder.generate(model, [3, 4], Sampling(), 12, (), make, strategy)
        for strategy in (decoder.Plain(), Optimistic(1, on_miss))
    )
    assert out.tokens == plain.tokens
    assert out.stats.hits >= 5
