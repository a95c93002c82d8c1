"""Show how a prompt file is read.

No model is loaded, so this is the quick way to check a file before a long run.
"""

import argparse
import json
import sys
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

from bench.printable import printable
from bench.prompts.files import ReadOptions
from bench.prompts.files.paths import paths_in
from bench.prompts.files.reading import Split
from bench.prompts.prompt import Prompt
from bench.prompts.sample import PromptFile, read_prompts

SHOWN_PROMPTS = 5
SHOWN_CHARS = 160


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a file of prompts, or a folder of them")
    add_reading_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the prompts as a JSON list")
    parser.add_argument("--limit", type=int, metavar="N", help="take a random sample of N prompts")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the sample's seed (default: 0)")


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags of every command that reads prompt files."""
    parser.add_argument(
        "--field", metavar="NAME", help="the field or column that holds the prompt, or a path such as a.b[0]"
    )
    parser.add_argument("--template", metavar="TEXT", help=r"build the prompt from fields: '{context}\n\n{question}'")
    parser.add_argument(
        "--answers",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a batch's output, joined by custom_id",
    )
    parser.add_argument(
        "--split",
        choices=get_args(Split),
        help="what one prompt is in plain text (default: a line; in a folder, a file)",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--chat", dest="chat", action="store_const", const=True, help="put prompts in the chat template")
    mode.add_argument("--raw", dest="chat", action="store_const", const=False, help="continue prompts as raw text")
    add_template_option(parser)


class _SetOption(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, args: argparse.Namespace, text: Any, _: Any = None) -> None:
        name, equals, value = text.partition("=")
        if not (name.isidentifier() and equals):
            raise argparse.ArgumentError(self, f"write it as NAME=VALUE, such as enable_thinking=false, not {text!r}")
        with suppress(ValueError):  # what is not JSON is text
            value = json.loads(value.lower() if value in ("True", "False") else value)
        args.template_options = args.template_options | {name: value}


def add_template_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--template-option",
        dest="template_options",
        action=_SetOption,
        default={},
        metavar="NAME=VALUE",
        help="for the model's chat template, such as enable_thinking=false; may repeat",
    )


def read_options(args: argparse.Namespace) -> ReadOptions:
    if args.field is not None and not args.field.strip():
        raise ValueError("--field is empty. Give the name of the field that holds the prompt.")
    if args.template is not None and not paths_in(args.template):
        raise ValueError(r"--template names no field. Write it as '{context}\n\n{question}'.")
    if args.template and args.field and not args.field.endswith("!"):  # 'Sheet2!' only picks a sheet
        raise ValueError("--field and --template both say where the prompt is. Give one of them.")
    return ReadOptions(args.field, args.split, args.template, tuple(args.answers), args.template_options)


def main(args: argparse.Namespace) -> None:
    if args.limit is not None and args.limit < 1:
        raise ValueError(f"--limit must be 1 or more, not {args.limit}.")
    # A preview must not hold a large file in memory, so without --limit it keeps only the first few.
    limit, seed = (args.limit, args.seed) if args.json or args.limit else (SHOWN_PROMPTS, None)
    found = read_prompts(args.file, read_options(args), limit, seed)
    if args.json:
        print(json.dumps([_as_json(prompt) for prompt in found.prompts], indent=2, default=str), flush=True)
    else:
        print("\n".join(map(_literal, _summary(found, args))), flush=True)
    for line in [*(_skips(found) if args.json else []), *(f"Note     {note}" for note in found.notes)]:
        print(_literal(line), file=sys.stderr)


def _summary(found: PromptFile, args: argparse.Namespace) -> list[str]:
    sampled = args.limit is not None and args.limit < found.total
    count = f"{found.total:,}" + (f", of which {args.limit:,} sampled with seed {args.seed}" if sampled else "")
    lines = [
        f"File     {args.file}",
        f"Kind     {found.kind}",
        *([f"Field    {found.field}"] if found.field else []),
        f"Mode     {_mode(found, args.chat)}",
        f"Prompts  {count}",
        *(_skips(found) or ["Skipped  none"]),
        "",
    ]
    if mix := found.mix.lines(found.total):
        lines += [*mix, ""]
    shown = found.prompts[:SHOWN_PROMPTS]
    lines += [f"{number}. {_preview(prompt)}" for number, prompt in enumerate(shown, start=1)]
    if rest := (args.limit if sampled else found.total) - len(shown):
        lines.append(f"... and {rest:,} more (--json prints them all)")
    return lines


def _mode(found: PromptFile, chat: bool | None) -> str:
    if chat is False:
        return "raw (--raw)"
    if chat:
        return "chat (--chat)"
    return "chat (the format implies it)" if found.chat else "chat (the default; --raw continues the text)"


def _skips(found: PromptFile) -> list[str]:
    return [f"Skipped  {count:,}: {reason}" for reason, count in found.skipped.items()]


def _preview(prompt: Prompt) -> str:
    labels = [prompt.category[:SHOWN_CHARS]] if prompt.category else []
    labels += [f"{len(prompt.messages)} turns"] if len(prompt.messages) > 1 else []
    labels += ["tools"] if prompt.tools else []
    text = prompt.text or f"{len(prompt.token_ids):,} token ids: {list(prompt.token_ids[:8])}"
    cut = f"... ({len(text):,} characters)" if len(text) > SHOWN_CHARS else ""
    return (f"({', '.join(labels)}) " if labels else "") + text[:SHOWN_CHARS] + cut


def _as_json(prompt: Prompt) -> dict[str, object]:
    entry = vars(prompt) | {"messages": prompt.messages and prompt.conversation()}
    if prompt.answer:
        answer = asdict(replace(prompt.answer, counted_tokens=None))
        entry["answer"] = {"text": ""} | {name: value for name, value in answer.items() if value}
    return {"text": ""} | {name: value for name, value in entry.items() if value}


def _literal(line: str) -> str:
    """One line that a terminal shows and does not obey, whatever its encoding."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(line).encode(encoding, "backslashreplace").decode(encoding)
