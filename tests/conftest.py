import gc
import os
import shutil
import signal
from types import SimpleNamespace

import hypothesis
import pytest
from helpers import SMOL, save_tiny

import decoder

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and so would every process that a test of Ctrl-C starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Two processes run the tests, so a thread that spins while it waits takes the other's core.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(scope="session", autouse=True)
def few_collections():
    """With every test's imports in the process, the full collection that begins each run takes half a second."""
    gc.freeze()
    gc.set_threshold(50_000)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bench.render.write.FIGURE_FORMATS", ())
        patch.setattr("bench.runs.schedule.gc", SimpleNamespace(collect=int, freeze=int, unfreeze=int))
        yield


@pytest.fixture(scope="session")
def smol():
    return decoder.load(SMOL, threads=2)


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def talking_folders(tmp_path_factory, smol):
    """Two tiny random models of different sizes, with a real tokenizer and chat template."""
    folders = []
    for layers in (1, 2):
        folder = tmp_path_factory.mktemp(f"talker{layers}-")
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": layers}
        save_tiny(folder, dtype="bfloat16", vocab_size=smol.vocab_size, max_position_embeddings=1024, **sizes)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copy(smol._folder / name, folder)
        folders.append(str(folder))
    return folders
