"""Fetch a model's files from the Hugging Face hub, and say what to do when that fails."""

import difflib
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import RepoFile, errors
from huggingface_hub.utils.tqdm import tqdm

from decoder._errors import InputError
from decoder.models.footprint import size_text

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference


class _NoBar(tqdm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"disable": True})  # type: ignore[no-untyped-call]


def _spelling_hint(name: str) -> str:
    folders = Path(huggingface_hub.constants.HF_HUB_CACHE).glob("models--*/snapshots")
    cached = {folder.parent.name.removeprefix("models--").replace("--", "/") for folder in folders} - {name}
    close = difflib.get_close_matches(name, cached, 1, cutoff=0.8)
    return f" ({close[0]!r} is in the local cache)" if close else ""


@contextmanager
def _explained(name: str, revision: str | None) -> Iterator[None]:
    unknown = f"model {name!r} is neither a folder nor a model that the Hugging Face hub offers"
    try:
        yield
    except errors.HFValidationError as error:
        raise InputError(f"{unknown}: give a folder, or an id such as 'owner/name'") from error
    except errors.GatedRepoError as error:
        raise InputError(
            f"model {name!r} is gated: accept its terms at https://huggingface.co/{name}, "
            "then run `hf auth login` or set HF_TOKEN"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"model {name!r} has no revision {revision!r}") from error
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if getattr(response, "status_code", None) in (401, 403, 404):
            raise InputError(
                f"{unknown}: check the spelling{_spelling_hint(name)}, and run `hf auth login` if it is private"
            ) from error
        raise InputError(
            f"model {name!r} is not in the local cache and the hub can't be reached: "
            f"check the network and HF_HUB_OFFLINE, or give a folder{_spelling_hint(name)}"
        ) from error
    except Exception as error:  # a full disk, or a lost connection in whichever HTTP library the hub's client uses
        raise InputError(f"model {name!r} could not be downloaded: {error}") from error


def _sizes(name: str, revision: str | None) -> dict[str, int]:
    """Asks for the revision as the user gave it. `snapshot_download` asks for its commit, which some mirrors refuse."""
    entries = huggingface_hub.HfApi().list_repo_tree(name, revision=revision, recursive=True)
    return {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile) and "/" not in entry.path}


def _matching(files: Iterable[str], *patterns: str) -> list[str]:
    return sorted(file for file in files if any(fnmatchcase(file, pattern) for pattern in patterns))


def fetch_small_files(name: str, revision: str | None) -> Path:
    """The configs and the tokenizer. The folder is named after the commit."""
    with _explained(name, revision):
        try:
            files = _matching(_sizes(name, revision), *_SMALL_FILES)
        except Exception:  # the call below takes the cached copy, or raises the cause in a form that we explain
            options: dict[str, Any] = {"allow_patterns": _SMALL_FILES, "ignore_patterns": "*/*", "tqdm_class": _NoBar}
            return Path(huggingface_hub.snapshot_download(name, revision=revision, **options))
        folder = None
        for file in files:
            commit = folder.name if folder else revision  # so that all come from one commit
            folder = Path(huggingface_hub.hf_hub_download(name, file, revision=commit, tqdm_class=_NoBar)).parent
    if folder is None:
        raise InputError(f"model {name!r} has no config.json and no tokenizer. {gguf_advice(name)}")
    return folder


@dataclass(frozen=True)
class Download:
    name: str
    commit: str
    files: list[str]
    stored_bytes: int
    missing_bytes: int

    def check_disk(self) -> None:
        cache = huggingface_hub.constants.HF_HUB_CACHE
        if self.missing_bytes > (free := shutil.disk_usage(cache).free):
            raise InputError(
                f"model {self.name!r} is a download of {size_text(self.missing_bytes)}, and {cache} has "
                f"{size_text(free)} free: make room, or set HF_HOME to a folder on another disk"
            )

    def run(self) -> None:
        with _explained(self.name, self.commit):
            for file in self.files:
                huggingface_hub.hf_hub_download(self.name, file, revision=self.commit)


def plan_download(name: str, revision: str | None, folder: Path) -> Download:
    """Asks the hub for the weights' sizes, and fetches nothing. `folder` is that of `fetch_small_files`."""
    with _explained(name, revision):
        sizes = _sizes(name, revision)
    for pattern in _WEIGHTS:
        if files := _matching(sizes, pattern):
            missing = sum(sizes[file] for file in files if not (folder / file).is_file())
            return Download(name, folder.name, files, sum(sizes[file] for file in files), missing)
    raise InputError(f"model {name!r} has no weights named {' or '.join(_WEIGHTS)}. {gguf_advice(name)}")


def gguf_advice(name: str) -> str:
    return f"If it holds .gguf files, fetch one with `hf download {name} FILE.gguf`, and give the path that this prints"
