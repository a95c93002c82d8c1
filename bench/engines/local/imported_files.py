"""The files that a user's module depends on. They are found in its source, so imports inside functions count too."""

import ast
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from importlib.machinery import all_suffixes
from pathlib import Path

_LIBRARIES = (".so", ".dylib", ".dll")


def _modules(folder: Path, dotted: str) -> Iterator[Path]:
    """The module, and each package that contains it."""
    for part in filter(str.isidentifier, dotted.split(".")):
        folder = folder / part
        yield from (folder / "__init__.py", *(folder.with_name(part + suffix) for suffix in all_suffixes()))


def _named_in(file: Path, folders: Sequence[Path]) -> Iterator[Path]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except SyntaxError:  # then it imports nothing
        return
    for node in nodes:
        names, places = list[str](), folders
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
            places = file.parents[node.level - 1 : node.level] if node.level else folders
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.endswith(_LIBRARIES):
            yield from (file.parent / node.value, file.with_suffix(Path(node.value).suffix or node.value))  # for ctypes
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and len(node.value) < 100:
            names, places = [node.value], folders[:1]  # for `import_module`
        yield from (path for place in places for name in names for path in _modules(place, name))


def imported_files(file: Path, folder: Path) -> set[Path]:
    """The file and all that it imports, directly or not, apart from Python's library, installed packages and ours."""
    excluded = [Path(sysconfig.get_path(kind)).resolve() for kind in ("stdlib", "purelib", "platlib")]
    excluded += [Path(__file__).resolve().parents[3] / name for name in ("bench", "decoder")]
    package = [parent for parent in file.resolve().parents if (parent / "__init__.py").exists()]

    def is_the_users(path: Path) -> bool:
        return any(map(path.is_relative_to, package)) or not any(map(path.is_relative_to, excluded))

    folders, found, waiting = [folder, *map(Path, sys.path)], set[Path](), [file.resolve()]
    while waiting:
        found.add(current := waiting.pop())
        if current.suffix == ".py":
            named = {path.resolve() for path in _named_in(current, folders) if path.is_file()}
            waiting += filter(is_the_users, named - found)
    return found
