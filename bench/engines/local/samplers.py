"""Samplers by name: ours, or a user's as FILE.py:NAME or MODULE:NAME. Reading a stored run never loads one."""

import hashlib
import importlib
import operator
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from bench.engines.local.imported_files import imported_files
from bench.errors import InputError

if TYPE_CHECKING:
    from decoder import Sampling
    from decoder.sampling.custom import Benchmarked

BUILT_IN = ("fused", "fused-host", "reference", "reference-device", "transformers", "llama.cpp")
HELP = f"{', '.join(BUILT_IN)}, or your own as FILE.py:NAME or MODULE:NAME"


class _Loaded(NamedTuple):
    factory: "Benchmarked"
    sha256: str
    file: Path | None
    folder: Path  # where its neighbours are


class _Neighbours:
    """Finds the modules that lie beside a sampler. It is asked last, so a `decoder.py` there can't replace ours."""

    def __init__(self) -> None:
        self._folders: list[str] = []
        self._found: list[str] = []

    def look_in(self, folder: Path) -> None:
        """Two versions of a sampler must each get their own neighbours, or a gate would time one of them twice."""
        if self not in sys.meta_path:
            sys.meta_path.append(self)
        if self._folders[:1] != [str(folder)]:
            for name in [name for name in sys.modules if name.partition(".")[0] in self._found]:
                del sys.modules[name]
            self._folders, self._found = [str(folder), *self._folders], []
        importlib.invalidate_caches()

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, self._folders) if path is None else None
        if spec:
            self._found.append(name)
        return spec


_NEIGHBOURS = _Neighbours()


def _module_name(path: Path) -> str:
    return f"sampler_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"


def _run_file(path: Path) -> ModuleType:
    _NEIGHBOURS.look_in(path.parent)
    module = ModuleType(_module_name(path))
    module.__file__, sys.modules[module.__name__] = str(path), module
    # Compiled from source, since cached bytecode can miss an edit made within the second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


@cache
def _load(name: str, here: Path) -> _Loaded:
    from decoder.sampling.custom import Benchmarked, SamplerError, described

    place, _, attribute = name.rpartition(":")
    if not (place and attribute):
        raise SamplerError(f"sampler must be one of {HELP}, not {name!r}")
    path = (here / Path(place).expanduser()).resolve()
    if place.endswith(".py") and not path.is_file():
        raise SamplerError(f"sampler {name!r} can't be loaded: there is no file {place}")
    # The row is read-only on purpose, and writes through torch are caught.
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    try:
        if place.endswith(".py"):
            module = _run_file(path)
        else:
            _NEIGHBOURS.look_in(here)
            module = importlib.import_module(place)
        make = operator.attrgetter(attribute)(module)
    except (Exception, SystemExit) as error:
        cause = described(error).replace(f"module {_module_name(path)!r}", place)
        raise SamplerError(f"sampler {name!r} can't be loaded: {cause}") from error
    if not callable(make):
        raise SamplerError(f"sampler {name!r} must be a function of the settings, not a {type(make).__name__}")
    source = getattr(module, "__file__", None)
    digest = hashlib.sha256(Path(source).read_bytes() if source else b"").hexdigest()
    return _Loaded(
        Benchmarked(name, make), digest, source and Path(source), path.parent if place.endswith(".py") else here
    )


def resolve(name: str) -> "str | Benchmarked":
    """What `decoder` takes as a sampler."""
    return name if name in BUILT_IN else _load(name, Path.cwd()).factory


def sha256(name: str) -> str | None:
    """The hash of a user's sampler's file, or None for a built-in one."""
    return None if name in BUILT_IN else _load(name, Path.cwd()).sha256


def imports_digest(name: str) -> str:
    loaded = _load(name, Path.cwd())
    files = sorted(imported_files(loaded.file, loaded.folder)) if loaded.file else []
    return hashlib.sha256(b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files)).hexdigest()[:16]


def as_python(name: str) -> str:
    """An expression for `sampler=`, which needs no import before it."""
    place, _, attribute = name.rpartition(":")
    if name in BUILT_IN:
        return repr(name)
    if not place.endswith(".py"):
        return f"__import__('pkgutil').resolve_name({name!r})"
    first, dot, rest = attribute.partition(".")
    return f"__import__('runpy').run_path({place!r})[{first!r}]{dot}{rest}"


def require_repeatable(name: str, sampling: "Sampling", vocab_size: int) -> None:
    """Strategies are timed against each other on the same text, so two samplers with one seed must agree."""
    if name in BUILT_IN:
        return
    import numpy as np

    import decoder

    twins = [decoder.make_sampler(resolve(name), sampling) for _ in range(2)]
    row, history = np.zeros(vocab_size, np.float32), [0]
    for step in range(16):
        first, second = (twin(row, step, history, prompt_length=1) for twin in twins)
        if first != second:
            raise InputError(
                f"sampler {name!r} drew different tokens from the same logits and seed, so strategies can't be timed "
                "on the same text: give each sampler its own generator, seeded with sampling.seed. "
                "`share` and `check-sampler` don't need that"
            )
        history.append(first)
