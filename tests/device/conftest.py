"""These tests run on a card if there is one, and otherwise on a simulated one. They need a process of their own."""

import os

import pytest
import torch

ON_A_CARD = torch.cuda.is_available()
if not ON_A_CARD:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported


@pytest.fixture(scope="session", autouse=True)
def gpu():
    if ON_A_CARD:
        from decoder._device import open_device

        yield open_device("cuda")
        return
    from device.simulated import install

    with pytest.MonkeyPatch.context() as patch:
        # This fills new tensors with NaN, so that a read of memory that was never written fails every time.
        torch.use_deterministic_algorithms(True, warn_only=True)
        yield install(patch)


@pytest.fixture
def simulated(gpu):
    if ON_A_CARD:
        pytest.skip("it looks inside the simulated GPU")
    return gpu
