import errno
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numba
import psutil
import pytest
import torch
from helpers import needs_llama_cpp, save_tiny

import decoder
from decoder import _cores, _limits, _openmp
from decoder._jit import compile as jit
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


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """A host of 32 cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(32)), raising=False)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 32)
    monkeypatch.setattr(_limits, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(_limits, "HIERARCHY", tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    return write


def version_1(quota):
    files = {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": "100000"}
    return files | {"membership": "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n0::/"}


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 32),
        ({"membership": "0::/", "cpu.max": "200000 100000"}, 2),
        ({"membership": "0::/", "cpu.max": "max 100000"}, 32),
        ({"membership": "0::/", "cpu.max": "50000 100000"}, 1),
        ({"membership": "0::/", "cpu.max": "6400000 100000"}, 32),
        ({"membership": "0::/pod/app", "pod/cpu.max": "175000 50000", "pod/app/cpu.max": "800000 100000"}, 3),
        (version_1("200000"), 2),
        (version_1("-1"), 32),
    ],
)
def test_threads_keep_within_a_cpu_quota(cgroups, files, threads):
    cgroups(files)
    assert _cores.default_threads() == threads


def test_memory_is_the_least_of_the_machines_and_the_groups(cgroups):
    cgroups({"membership": "0::/app", "app/memory.max": "max"})
    assert _limits.memory_limit() == psutil.virtual_memory().total
    cgroups({"memory.max": "5000"})
    assert _limits.memory_limit() == 5000
    cgroups({"membership": "3:memory:/app", "memory/app/memory.limit_in_bytes": "7000"})
    assert _limits.memory_limit() == 7000


@pytest.mark.parametrize("name", ["register_at_fork", "sched_yield"])
def test_a_system_without_posix_threads_falls_back_and_says_why(tiny_folder, monkeypatch, name):
    monkeypatch.delattr(os, name)
    monkeypatch.setitem(sys.modules, "decoder.models.native.model", None)  # there, importing it would fail
    with pytest.warns(UserWarning, match=f"need os.{name}, which this operating system lacks"):
        model = decoder.load(tiny_folder, threads=1)
    assert model.backend == "transformers"
    assert len(decoder.generate(model, [3], max_new_tokens=2, eos=()).tokens) == 3


def doubled(number):
    return 2 * number


@pytest.fixture
def kernel_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_cache_folder", lambda: str(tmp_path / "kernels"))
    jit._warn_once.cache_clear()
    return tmp_path / "kernels"


def is_loaded_from_disk():
    compiled = jit.kernel(doubled)
    assert compiled(21) == 42
    return bool(compiled.stats.cache_hits)


def test_a_damaged_kernel_cache_is_compiled_again_and_mended(kernel_cache):
    assert not is_loaded_from_disk()
    for pattern, kept in (("*.nb?", 0), ("*.nbc", 0), ("*.nbi", 40), ("*.nbc", 40)):
        for path in kernel_cache.rglob(pattern):
            path.write_bytes(path.read_bytes()[:kept])
        assert [is_loaded_from_disk(), is_loaded_from_disk()] == [False, True]


def test_a_full_cache_disk_costs_only_the_compiling(kernel_cache, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "_save_data", full)
    with pytest.warns(UserWarning, match="No space left.*NUMBA_CACHE_DIR") as caught:
        assert [is_loaded_from_disk(), is_loaded_from_disk()] == [False, False]
    assert len(caught) == 1


def test_code_is_kept_nowhere_else_when_its_folder_cannot_be_made(kernel_cache):
    kernel_cache.touch()
    assert [is_loaded_from_disk(), is_loaded_from_disk()] == [False, False]


def in_a_forked_child(work):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(work()))
    child.start()
    try:
        assert ours.poll(60), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["native", "transformers", pytest.param("llama.cpp", marks=needs_llama_cpp)])
def test_a_forked_child_generates_after_its_parent_has_on_two_threads(tmp_path, backend):
    path = save_tiny(tmp_path, hidden_size=192, intermediate_size=512, num_hidden_layers=1)  # wide enough to share
    if backend == "llama.cpp":
        from bench.engines.llama_cpp.to_gguf import write_gguf

        write_gguf(tmp_path, path := tmp_path / "tiny.gguf", "F32")
    model, prompt = decoder.load(path, backend, threads=2), list(range(3, 200))
    expected = decoder.generate(model, prompt, max_new_tokens=4, eos=()).tokens
    held = decoder.stream(model, prompt, max_new_tokens=4, eos=(), strategy=decoder.Optimistic(9))
    begun = [*prompt, next(held)]

    def work():
        return decoder.generate(model, prompt, max_new_tokens=4, eos=()).tokens, begun + list(held)

    assert in_a_forked_child(work) == (expected, expected) == work()


def test_an_openmp_that_cannot_survive_a_fork_says_so():
    workers = _openmp.Workers(torch._C.__file__)
    workers._lose()
    workers.require(2)  # the parent had started no threads
    workers._lose()
    workers.require(1)
    with pytest.raises(ValueError, match=r"forked after .* 'spawn'"):
        workers.require(2)
