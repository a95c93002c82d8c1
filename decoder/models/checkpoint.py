"""Find a checkpoint, on disk or on the hub, and read what every backend needs of it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from decoder._errors import InputError
from decoder.models import hub
from decoder.models.base import Model
from decoder.models.config import (
    WEIGHT_FILES,
    cause,
    listed_ends,
    read_config,
    read_generation_config,
    read_json,
    read_optional_json,
    weight_files,
)
from decoder.models.footprint import announce, require_room
from decoder.models.hub_tokenizer import HubTokenizer
from decoder.models.plain_config import read_plain_config
from decoder.models.plain_tokenizer import read_plain_tokenizer
from decoder.models.tokenizer_class import AUTO, tokenizer_class
from decoder.models.transformers_tokenizer import TransformersTokenizer

if TYPE_CHECKING:
    from decoder._device import Device

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "tekken.json", "spiece.model")


@dataclass(frozen=True)
class Checkpoint:
    """Its weights may still be on the hub, until `fetch_weights` has returned."""

    name: str
    folder: Path
    revision: str | None  # a commit on the hub, or None for a folder
    config: Any  # a PlainConfig, or else transformers' own
    asked_revision: str | None  # the branch, tag or commit that the user gave

    def describe(self, model: Model, context_length: int | None, **facts: Any) -> None:
        """Set what doesn't depend on the backend."""
        config = self.config.get_text_config(decoder=True)
        model._folder, model._tokenizer = self.folder, find_tokenizer(self.folder, config)
        model._generation_config = read_generation_config(self.folder)
        model.eos = model._tokenizer.eos if model._tokenizer else listed_ends(self.folder, config)
        model.vocab_size = config.vocab_size
        model.context_length = context_length or self.longest_context
        model._facts = {"revision": self.revision, **facts}

    @property
    def longest_context(self) -> int | None:
        return getattr(self.config.get_text_config(decoder=True), "max_position_embeddings", None)

    def is_widened_on(self, device: "Device | None") -> bool:
        """MXFP4, gpt-oss's format, runs on a CPU only through a kernel from the hub, and we run no such code."""
        quantisation = getattr(self.config, "quantization_config", None)
        return device is None and isinstance(quantisation, dict) and quantisation.get("quant_method") == "mxfp4"

    def _weight_count(self) -> int:
        import torch
        import transformers

        config = read_config(self.name, self.folder)
        try:
            with torch.device("meta"):
                network = transformers.AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
        except Exception as error:  # each family's class fails in its own way
            raise InputError(f"transformers rejects {self.folder / 'config.json'} ({cause(error)})") from error
        return int(network.num_parameters())

    def fetch_weights(self, device: "Device | None", bytes_per_weight: float | None, weight_count: int | None) -> None:
        """Refuses weights that can't fit, before any download.

        `bytes_per_weight` is None if they stay as stored. Without `weight_count`, transformers counts them.
        """
        files, download = weight_files(self.folder), None
        if files and all(file.is_file() for file in files):
            stored = sum(file.stat().st_size for file in files)
        elif self.revision is not None:
            download = hub.plan_download(self.name, self.asked_revision, self.folder)
            stored = download.stored_bytes
        elif files:
            missing = next(file for file in files if not file.is_file())
            raise InputError(f"{missing} is missing, though the index beside it lists it: download it again")
        else:
            raise InputError(f"model {self.name!r} has no weights: {self.folder} lacks {' or '.join(WEIGHT_FILES)}")
        bytes_per_weight = bytes_per_weight or (2 if self.is_widened_on(device) else None)
        needed = stored if bytes_per_weight is None else int((weight_count or self._weight_count()) * bytes_per_weight)
        require_room(self.name, needed, device)
        if download:
            download.check_disk()
        announce(self.name, needed, device is None, download.missing_bytes if download else 0)
        if download:
            download.run()


def _lightest_tokenizer(folder: Path) -> HubTokenizer:
    class_name, plain = AUTO, None
    with suppress(Exception):  # the tokenizers library raises nothing narrower, and transformers will name the fault
        class_name = tokenizer_class(folder)
        plain = read_plain_tokenizer(folder, class_name)
    return plain or TransformersTokenizer(folder, class_name)


def find_tokenizer(folder: Path, config: Any) -> HubTokenizer | None:
    """Its end tokens are the generation config's and its own, since many fine-tunes change only the second."""
    if not any((folder / name).exists() for name in _TOKENIZER_FILES):
        return None  # transformers would build an empty tokenizer, and say nothing
    tokenizer = _lightest_tokenizer(folder)
    tokenizer.eos = listed_ends(folder, config)
    with suppress(ValueError):  # a model with a broken tokenizer still runs on ids, and `encode` names the fault
        end = tokenizer.eos_id
        if end is not None and end not in tokenizer.eos and end < getattr(config, "vocab_size", end + 1):
            tokenizer.eos += (end,)
    return tokenizer


def open_checkpoint(name: str, revision: str | None) -> Checkpoint:
    folder, commit = Path(name).expanduser(), None
    if folder.is_dir():
        if revision is not None:
            raise InputError(f"revision {revision!r} applies to a hub id, but model {name!r} is a folder")
    elif folder.exists():
        raise InputError(f"model {name!r} is a file: give the folder that holds config.json and the weights")
    else:
        folder = hub.fetch_small_files(name, revision)
        commit = folder.name
    if not (folder / "config.json").is_file():
        problem = f"model {name!r} has no config.json, so it is not a transformers checkpoint"
        if gguf := min(folder.glob("*.gguf"), default=None):
            raise InputError(f"{problem}: give a file in it, such as {gguf}")
        raise InputError(f"{problem}. {hub.gguf_advice(name)}" if commit else problem)
    config = read_plain_config(folder, read_json(folder / "config.json")) or read_config(name, folder)
    return Checkpoint(name, folder, commit, config, revision)


def open_tokenizer(name: str) -> HubTokenizer | None:
    """Needs no weights, and no config that transformers knows."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = hub.fetch_small_files(name, None)
    config = read_optional_json(folder / "config.json")
    return find_tokenizer(folder, SimpleNamespace(**config | (config.get("text_config") or {})))
