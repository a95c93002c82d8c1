"""The options of every command that reads prompts."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from bench.commands.flags import Options, flag, template_options
from bench.errors import InputError
from bench.prompts.files import ReadOptions
from bench.prompts.files.paths import paths_in
from bench.prompts.files.reading import Split


@dataclass(frozen=True, kw_only=True)
class FileLayout(Options):
    """Reading prompts"""

    field: str | None = flag(None, "the field or column that holds the prompt, or a path such as a.b[0]", "NAME")
    template: str | None = flag(None, r"build the prompt from fields: '{context}\n\n{question}'", "TEXT")
    answer_field: str | None = flag(None, "where a record keeps its answer, if that is not detected", "PATH")
    settings_field: str | None = flag(None, "where a record keeps its settings, if that is not detected", "PATH")
    answers: tuple[Path, ...] = flag((), "a batch's output, matched by custom_id", "FILE", "file", type=Path)
    split: Split | None = flag(
        None, "what one prompt is in plain text (default: a line; in a folder, a file)", choices=get_args(Split)
    )


@dataclass(frozen=True, kw_only=True)
class Templating(Options):
    """Reading prompts"""

    chat: bool | None = flag(None, "put prompts in the model's chat template (the default for files)")
    template_option: tuple[str, ...] = flag((), "a chat template variable, such as enable_thinking=false", "NAME=VALUE")


@dataclass(frozen=True, kw_only=True)
class PromptReading(FileLayout, Templating):
    def read_options(self) -> ReadOptions:
        if self.field is not None and not self.field.strip():
            raise InputError("--field is empty. Give the name of the field that holds the prompt.")
        if self.template is not None and not paths_in(self.template):
            raise InputError(r"--template names no field. Write it as '{context}\n\n{question}'.")
        # With a template, --field may still pick a sheet ('Sheet2!') or the items that each give a prompt ('qas[*]').
        if self.template and self.field and not (self.field.endswith("!") or "[*]" in self.field):
            raise InputError("--field and --template both say where the prompt is. Give one of them.")
        for_chat = template_options(self.template_option)
        return ReadOptions(
            self.field, self.split, self.template, self.answers, for_chat, self.answer_field, self.settings_field
        )
