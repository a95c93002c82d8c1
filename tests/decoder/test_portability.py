import os
import subprocess
import sys
from pathlib import Path

from decoder._jit.target import LANES


def test_kernels_without_vector_extensions_and_at_a_width_that_this_cpu_does_not_use():
    here = Path(__file__).parent
    tests = [here / "test_kernels.py", f"{here / 'test_sampling_cases.py'}::test_distribution"]
    tests.append(f"{here / 'test_sampling_properties.py'}::test_fused_draws_fit_on_long_tails[tied-0.9]")
    whole = f"{here / 'test_native.py'}::test_logits_match_transformers"
    runs = [
        subprocess.Popen(
            [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *tests, f"{whole}[qwen3]", f"{whole}[float16]"],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            text=True,
        )
        for variables in ({"NUMBA_CPU_NAME": "generic"}, {"_DECODER_LANES": "8" if LANES == 16 else "16"})
    ]
    outputs = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], "\n".join(outputs)
