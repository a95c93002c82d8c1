"""What a run says of the machine's cards. The driver is a stand-in."""

import json
from types import SimpleNamespace

import pynvml
import pytest

from bench.runs import gpus
from bench.runs.records import Gpu


@pytest.fixture
def driver(monkeypatch):
    answers = SimpleNamespace(processes=["ours"])
    calls = {
        "nvmlInit": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "580.1",
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByIndex": lambda index: "handle",
        "nvmlDeviceGetHandleByUUID": lambda uuid: "handle",
        "nvmlDeviceGetName": lambda handle: "NVIDIA L4",
        "nvmlDeviceGetComputeRunningProcesses": lambda handle: answers.processes,
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)
    gpus.gpus_here.cache_clear()
    yield answers
    gpus.gpus_here.cache_clear()


def test_other_processes_are_counted_where_the_driver_tells(driver):
    assert gpus.gpus_here() == [Gpu("NVIDIA L4", "580.1")]
    for driver.processes, others in [(["ours"], 0), (["ours", "a", "b"], 2), ([], None)]:
        assert gpus.other_processes("GPU-1") == others


def test_a_run_on_the_cpu_says_how_to_use_the_card(command, driver):
    status, out, err = command("share", "--batch", "1,2", "--json")
    assert status == 0
    (warning,) = [warning for warning in json.loads(out)["warnings"] if "NVIDIA L4" in warning]
    assert "add --device cuda" in warning
    assert warning in err  # before the wait, too
