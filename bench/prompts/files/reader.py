"""Read a prompt file from end to end."""

import gzip
import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bench.printable import printable
from bench.prompts.files.fields import TEXT_FIELDS, is_broken, plain, quoted
from bench.prompts.files.formats import open_records
from bench.prompts.files.joins import is_output, with_answers, with_turns_joined
from bench.prompts.files.known import as_pairs
from bench.prompts.files.paths import paths_in
from bench.prompts.files.reading import MAX_RECORD_CHARS, TOO_LARGE, BadInput, Located, Reading, ReadOptions, Skip
from bench.prompts.files.records import Extraction
from bench.prompts.files.unused import Unused
from bench.prompts.prompt import Message, Prompt
from bench.prompts.turns import RequestQueue

_DEFAULTS = ReadOptions()


class PromptStream:
    """A file's prompts in their order of arrival, with one record in memory at a time. Each pass reads it again.

    The attributes are whole once a pass has ended. Any bad input raises ValueError, with a message that names the
    file, the place and the remedy.
    """

    def __init__(self, path: Path, options: ReadOptions = _DEFAULTS) -> None:
        self.path, self._options = path, options
        self.total = 0
        self.kind = self.field = ""  # how the file was read, in words
        self.style: str | None = None  # the name of the format, where it implies a chat
        self.skipped: Counter[str] = Counter()  # by reason
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[Prompt]:
        options, reading = self._options, Reading()
        self.total, self.field, self.skipped = 0, "", reading.skipped
        with _explained(self.path):
            field = (options.field or "") + "".join(paths_in(options.template or "")[:1]) or None
            records = open_records(self.path, field, options.split, reading)
            records = with_answers(records, _records([self.path, *options.answers]), reading)
            records = records if field else with_turns_joined(as_pairs(records, reading), reading)
            for prompt in self._prompts(records, reading):
                self.total += 1
                yield prompt
            if not self.total and any(is_output(own) for _, own in _records([self.path], options)):
                raise BadInput("this is a batch's output. Give its input file, and this one with --answers.")
            if not self.total:
                counts = ", ".join(f"{reason}: {count:,}" for reason, count in self.skipped.items())
                raise BadInput(f"no prompts were found{counts and f' (skipped {counts})'}. {reading.remedy}")
        self.kind = f"{reading.container} ({reading.tool or self.style})".removesuffix(" (None)")

    def fingerprint(self) -> str:
        """Of its files' bytes, and of the flags that they are read with."""
        whole = hashlib.sha256(ascii(replace(self._options, answers=())).encode())
        for path in filter(Path.is_file, (self.path, *sorted(self.path.rglob("*")), *self._options.answers)):
            with path.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
        return whole.hexdigest()

    def _prompts(self, records: Iterable[Located], reading: Reading) -> Iterator[Prompt]:
        options = self._options
        if options.field and reading.container == "xlsx":
            options = replace(options, field=options.field.rpartition("!")[2])
        in_template = {*paths_in(options.template or "")}
        paths = in_template | {path for path in (options.answer_field, options.settings_field) if path}
        unused, turns, found, count = Unused(), RequestQueue(), set[str](), 0
        for count, (where, value) in enumerate(records, start=1):  # noqa: B007
            try:
                if is_named := isinstance(value, dict):
                    own = Extraction(value, options, reading)
                else:
                    own = Extraction(
                        {"text": value}, replace(options, field=None) if options.field else options, reading
                    )
                requests = [last for last in own.requests() if _is_usable(last.prompt, reading)]
                if own.field != self.field or own.style:
                    self._agree(own, is_named)
            except Skip as reason:
                self.skipped[str(reason)] += 1
                continue
            except BadInput as error:
                raise BadInput(str(error), where) from error
            for path in in_template - own.found:
                reading.remarks[f"The template's {quoted(path)} is missing, and was left empty"] += 1
            found |= own.found
            unused.add(own.record, own.used, own.template)
            for last in requests:
                turns.add(last._replace(prompt=replace(last.prompt, token_ids=())) if options.template else last)
            yield from turns.ready()
        yield from turns.ready(is_the_end=True)
        if paths - found and self.total + self.skipped["empty prompt"]:
            raise own.lacks(min(paths - found))
        idle = ["--split"] if options.split and "one prompt a" not in reading.container else []
        idle += ["--field"] if options.field and not self.field else []
        idle += ["--answers"] if options.answers and not reading.is_joined else []
        # One command may read several files with the same flags, so this is no error.
        reading.notes.update(f"{flag} does not apply to this file, and was not used." for flag in idle)
        remarks = [f"{text} ({times:,} of {count:,} records)." for text, times in sorted(reading.remarks.items())]
        self.notes = [printable(note) for note in (*unused.notes(count), *sorted(reading.notes), *remarks)]

    def _agree(self, own: Extraction, is_named: bool) -> None:
        """Outside a log of requests, a change of field is more often a record of another sort than a prompt."""
        self.style, self.field = self.style or own.style, self.field or (own.field if is_named else "")
        names = {plain(own.field), plain(self.field)}
        if is_named and len(names) > 1 and names <= {*TEXT_FIELDS} and "model" not in own.record:
            problem = f"this record has {quoted(own.field)} where earlier ones have {quoted(self.field)}."
            raise BadInput(f"{problem} Use one name throughout.")


def stream_logs(paths: Sequence[Path], options: ReadOptions = _DEFAULTS) -> list[PromptStream]:
    """A stream for each file. The output files of batches get none, and are joined to their inputs."""
    outputs = [path for path in paths if all(is_output(own) for _, own in _records([path], options))]
    options = replace(options, answers=(*options.answers, *outputs))
    return [PromptStream(path, options) for path in [path for path in paths if path not in outputs] or paths]


def _records(paths: Iterable[Path], options: ReadOptions = _DEFAULTS) -> Iterator[Located]:
    for path in paths:
        with _explained(path):
            yield from open_records(path, options.field, options.split, Reading())


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise ValueError(printable(f"{path}{error.where and ', '}{error.where}: {error}")) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(printable(f"{path}: the gzip data is damaged or cut short. Copy the file again.")) from error
    except OSError as error:
        problem = f"cannot be read ({error.strerror or error}). Check the path and its permissions."
        raise ValueError(printable(f"{error.filename or path}: {problem}")) from error


def _is_usable(prompt: Prompt, reading: Reading) -> bool:
    parts = [prompt.category or "", json.dumps(prompt.tools, ensure_ascii=False, default=str) if prompt.tools else ""]
    turns = [*prompt.messages, *([prompt.answer.as_message()] if prompt.answer else ())]
    text = "".join([*parts, "" if prompt.messages else prompt.text, *map(Message.all_text, turns)])
    if len(text) > MAX_RECORD_CHARS:
        raise BadInput(TOO_LARGE)
    is_empty = not (prompt.text.strip() or prompt.token_ids or len(prompt.messages) > 2)
    if is_skipped := is_empty or is_broken(text):
        reading.skipped["empty prompt" if is_empty else "broken Unicode"] += 1
    return not is_skipped
