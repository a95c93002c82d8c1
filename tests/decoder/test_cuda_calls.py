"""The order of our calls to CUDA, against a stand-in for torch.cuda. It can't show what a card makes of them."""

import gc
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch

from decoder import _device
from decoder._logits import Logits


@pytest.fixture
def card(monkeypatch):
    """Its clock counts the milliseconds of work that have been queued."""
    card = SimpleNamespace(now=0.0, mode=0, log=[])

    class Event:
        def __init__(self, enable_timing):
            self.synchronize = lambda: None

        def record(self, stream):
            self.at = card.now

        def elapsed_time(self, end):
            return end.at - self.at

    @contextmanager
    def graph(graph, pool, stream, capture_error_mode):
        card.log.append(("begin", pool, torch.is_inference_mode_enabled(), gc.isenabled(), card.mode))
        try:
            yield
        finally:
            card.log.append(("end", pool, torch.is_inference_mode_enabled(), gc.isenabled(), card.mode))

    calls = {
        "Event": Event,
        "graph": graph,
        "CUDAGraph": lambda: SimpleNamespace(pool=lambda: "first's", replay=print),
        "Stream": lambda place, priority=0: priority,
        "stream": nullcontext,
        "device": nullcontext,
        "current_stream": lambda place: None,
        "get_device_name": lambda place: "a card",
        "get_device_capability": lambda place: (7, 5),
        "get_device_properties": lambda place: SimpleNamespace(uuid="12"),
        "get_sync_debug_mode": lambda: card.mode,
        "set_sync_debug_mode": lambda mode: setattr(card, "mode", mode),
    }
    for name, call in calls.items():
        monkeypatch.setattr(torch.cuda, name, call)
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None, raising=False)
    card.device = _device.CudaDevice(torch.device("cpu"))
    return card


def test_an_old_card_says_why_triton_is_not_used(card):
    assert (card.device.uuid, card.device.why_no_triton[-17:]) == ("GPU-12", "this card has 7.5")


def test_a_capture_follows_a_warm_up_and_forbids_reading_back(card):
    with torch.inference_mode():
        assert len(card.device.capture([lambda: card.log.append(card.mode)] * 2)) == 2
    assert card.log == [
        entry
        for pool in (None, "first's")
        for entry in (0, ("begin", pool, False, False, 0), "error", ("end", pool, False, False, 0))
    ]


def test_a_failed_capture_puts_everything_back(card):
    with pytest.raises(ZeroDivisionError):
        card.device.capture([lambda: 1 / (card.mode == 0)])
    assert (card.log[-1][0], card.mode, gc.isenabled()) == ("end", 0, True)


def test_a_copy_is_timed_without_the_step_before_it_and_made_once_for_a_batch(card, monkeypatch):
    def pinned(shape, dtype, pin_memory):
        card.now += 0.25
        return torch.zeros(shape, dtype=dtype)

    monkeypatch.setattr(torch, "empty", pinned)
    first, second = Logits.of(torch.tensor([[1.0], [2.0]]), card.device).split([1, 1])
    card.now += 5  # the step
    assert [(rows.tolist(), seconds) for rows, seconds in (first.to_host(), second.to_host())] == [
        ([[1]], 0.00025),
        ([[2]], 0),
    ]
