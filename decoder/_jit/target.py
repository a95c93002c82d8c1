"""What the CPU that numba compiles for can do."""

import os
import platform

import numba
from numba.core.codegen import get_host_cpu_features

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")

_requested = numba.config.CPU_FEATURES
_FEATURES = set((get_host_cpu_features() if _requested is None else _requested).split(","))

CONVERTS_HALF = "+f16c" in _FEATURES or not IS_X86

# Floats in a vector. LLVM splits or joins registers to fit, so tests can force any width on any CPU.
LANES = int(os.environ.get("_DECODER_LANES") or (16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4))
REGISTERS = 32 if LANES == 16 else 16  # of vectors
