"""Read a prompt file from end to end.

The stages are generators: `formats` gives records, `joins` and `tracers` put them in a plain shape, `records` finds
each one's requests, and `history` links those into conversations.
"""

import gzip
import hashlib
import json
import re
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bench.errors import InputError
from bench.printable import printable
from bench.prompts.files.fields import TEXT_FIELDS, has_broken_unicode, plain, quoted
from bench.prompts.files.formats import open_records
from bench.prompts.files.history import Logged, requests_in
from bench.prompts.files.joins import is_output, with_answers, with_turns_joined
from bench.prompts.files.paths import paths_in
from bench.prompts.files.reading import CUT, MAX_RECORD_CHARS, TOO_LARGE, BadInput, Reading, ReadOptions, Records, Skip
from bench.prompts.files.records import Extraction
from bench.prompts.files.requests import bare_prompt
from bench.prompts.files.tracers import as_pairs
from bench.prompts.files.unused import Unused
from bench.prompts.prompt import Message, Prompt

_DEFAULTS = ReadOptions()
_REDACTED = re.compile(r"\s*([\[<]redacted[\]>]|redacted.by.litell?m)\s*", re.IGNORECASE)


class PromptStream:
    """A file's prompts in their order of arrival, with one record in memory at a time. Each pass reads it again.

    The attributes are complete once a pass has ended. Any bad input raises ValueError, with a message that names the
    file, the place and the remedy.
    """

    def __init__(self, path: Path, options: ReadOptions = _DEFAULTS) -> None:
        self.path, self._options, self.total = path, options, 0
        self.kind = self.field = ""  # how the file was read, in words
        self.style: str | None = None  # the name of the format, where it implies a chat
        self.skipped: Counter[str] = Counter()  # by reason
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[Prompt]:
        options, reading, named = self._options, Reading(), self._options.field or ""
        self.total, self.field, self.skipped = 0, "", reading.skipped
        with _explained(self.path):
            field = named if "[*]" in named else named + "".join(paths_in(options.template or "")[:1])
            records = open_records(self.path, field or None, options.split, reading)
            if reading.container == "xlsx":
                field, options = field.rpartition("!")[2], replace(options, field=named.rpartition("!")[2])
            records = with_answers(records, _records([self.path, *options.answers]), reading)
            records = with_turns_joined(as_pairs(records, field, reading), field, reading)
            for prompt in requests_in(self._logged_requests(records, options, reading)):
                if prompt.text.strip() or prompt.answer or prompt.token_ids or prompt.messages[-1].role == "tool":
                    self.total += 1
                    yield prompt
                else:
                    self.skipped["empty prompt"] += 1  # its history may still have given requests
            if not self.total and any(is_output(record) for _, record in _records([self.path], options)):
                raise BadInput("this is a batch's output. Give its input file, and this one with --answers.")
            if not self.total:
                counts = ", ".join(f"{reason}: {count:,}" for reason, count in self.skipped.items())
                raise BadInput(f"no prompts were found{counts and f' (skipped {counts})'}. {reading.remedy}")
        self.kind = f"{reading.container} ({reading.tool or self.style})".removesuffix(" (None)")

    def fingerprint(self) -> str:
        """A hash of its files' bytes, and of the flags that they are read with."""
        whole = hashlib.sha256(ascii(replace(self._options, answers=())).encode())
        for path in filter(Path.is_file, (self.path, *sorted(self.path.rglob("*")), *self._options.answers)):
            with path.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
        return whole.hexdigest()

    def _logged_requests(self, records: Records, options: ReadOptions, reading: Reading) -> Iterator[Logged]:
        unused, count, for_text = Unused(), 0, replace(options, field=None)
        may_be_bare = not (options.template or options.answer_field or options.settings_field)
        for count, (where, value) in enumerate(records, start=1):  # noqa: B007
            is_named = isinstance(value, dict)
            record, key = (value, self.field) if is_named else ({"text": value}, "text")
            try:
                if may_be_bare and (prompt := bare_prompt(record, key)):
                    yield from [Logged(prompt)] if _is_usable(prompt, reading) else ()
                    unused.add(record, (), f"{{{key}}}")
                    continue
                found = Extraction(record, options if is_named else for_text, reading)
                requests = [logged for logged in found.requests() if _is_usable(logged.prompt, reading)]
                self.style, self.field = self.style or found.style, self.field or (found.field if is_named else "")
                # In a data set, a record whose text is under another name is usually not a prompt at all.
                names = {plain(found.field), plain(self.field)} if is_named and "model" not in record else set()
                if len(names) > 1 and names <= {*TEXT_FIELDS}:
                    problem = f"this record has {quoted(found.field)} where earlier ones have {quoted(self.field)}."
                    raise BadInput(f"{problem} Use one name throughout.")
                unused.add(record, found.used, found.template)
                yield from requests
            except Skip as reason:
                self.skipped[str(reason)] += 1
            except BadInput as error:
                raise BadInput(str(error), where) from error
        if refusal := next(filter(None, reading.refusals.values()), None):
            raise refusal
        ignored = ["--split"] if options.split and "one prompt a" not in reading.container else []
        ignored += ["--field"] if options.field and not self.field else []
        ignored += ["--answers"] if options.answers and not reading.is_joined else []
        # One command may read several files with the same flags, so this is no error.
        reading.notes.update(f"{flag} does not apply to this file, and was not used." for flag in ignored)
        remarks = [f"{text} ({times:,} of {count:,} records)." for text, times in sorted(reading.remarks.items())]
        self.notes = [printable(note) for note in (*unused.notes(count), *sorted(reading.notes), *remarks)]


def stream_logs(paths: Sequence[Path], options: ReadOptions = _DEFAULTS) -> list[PromptStream]:
    """A stream for each file. The output files of batches get none, and are joined to their inputs."""
    outputs = [path for path in paths if all(is_output(record) for _, record in _records([path], options))]
    options = replace(options, answers=(*options.answers, *outputs))
    return [PromptStream(path, options) for path in [path for path in paths if path not in outputs] or paths]


def _records(paths: Iterable[Path], options: ReadOptions = _DEFAULTS) -> Records:
    for path in paths:
        with _explained(path):
            yield from open_records(path, options.field, options.split, Reading())


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Turns whatever goes wrong in reading into a message with the file, the place and the remedy."""
    try:
        yield
    except BadInput as error:
        raise InputError(printable(f"{path}{error.where and ', '}{error.where}: {error}")) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(printable(f"{path}: the gzip data is damaged or cut short. Copy the file again.")) from error
    except sqlite3.OperationalError as error:
        raise InputError(printable(f"{path}: {error}. Set TMPDIR to a folder with room to sort a copy.")) from error
    except OSError as error:
        problem = f"cannot be read ({error.strerror or error}). Check the path and its permissions."
        raise InputError(printable(f"{error.filename or path}: {problem}")) from error


def _is_usable(prompt: Prompt, reading: Reading) -> bool:
    answer = prompt.answer.as_message().all_text() if prompt.answer else ""
    if answer and has_broken_unicode(answer):
        prompt.answer, answer = None, ""
        reading.remarks["The answer holds broken Unicode, and was left out"] += 1
    text = "".join(map(Message.all_text, prompt.messages)) if prompt.messages else prompt.text
    text += answer + (prompt.category or "")
    text += json.dumps(prompt.tools, ensure_ascii=False, default=str) if prompt.tools else ""
    if len(text) > MAX_RECORD_CHARS:
        raise BadInput(TOO_LARGE)
    is_marked = "edacted" in text or "EDACTED" in text  # far quicker than the pattern
    if is_marked and any(map(_REDACTED.fullmatch, (prompt.text, answer, *[turn.content for turn in prompt.messages]))):
        raise Skip("redacted in the log")
    if "(litellm_truncated " in text or "<truncated due to size" in text:
        raise Skip(CUT)
    is_empty = not (prompt.text.strip() or prompt.token_ids or len(prompt.messages) > 2)
    if is_skipped := is_empty or has_broken_unicode(text):
        reading.skipped["empty prompt" if is_empty else "broken Unicode"] += 1
    return not is_skipped
