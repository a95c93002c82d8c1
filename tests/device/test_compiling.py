"""Every kernel compiles for real cards, and fits them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PRODUCTS = {"project", "add_to_residual", "score", "attend"}
KERNELS = PRODUCTS | {"embed", "rotate", "merge", "keep", "summarise", "propose", "weigh_likelier", "accept"}
KERNELS |= {"find_floor", "collect", "select"}


@pytest.mark.parametrize(
    ("capability", "shared_bytes"), [(80, 166_912), (89, 101_376), (90, 232_448)], ids=["A100", "RTX 4090", "H100"]
)
def test_every_kernel_compiles_and_fits(capability, shared_bytes):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("compile_for.py"), str(capability), str(shared_bytes)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    kernels = [json.loads(line) for line in done.stdout.splitlines()]
    assert {kernel["name"] for kernel in kernels} == KERNELS
    for kernel in kernels:
        assert kernel["shared"] <= shared_bytes, kernel
        assert "a fast cosine" not in kernel["uses"]  # which is far off at a long context's angles
        if kernel["name"] in PRODUCTS and kernel["dtype"] != "torch.float32":
            assert kernel["uses"] == ["tensor cores", "pipelined loads"], kernel
