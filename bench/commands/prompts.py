"""Show how a prompt file is read.

No model is loaded, so this is the quick way to check a file before a long run.
"""

import json
import sys
from dataclasses import asdict, dataclass, replace

from bench.commands.flags import argument, flag, number
from bench.commands.reading import PromptReading
from bench.printable import printable
from bench.prompts.catalogue import SetArgument, parse_set
from bench.prompts.prompt import Prompt
from bench.prompts.sample import PromptFile, read_prompts

SHOWN_PROMPTS = 5
SHOWN_CHARS = 160


@dataclass(frozen=True, kw_only=True)
class PromptsOptions(PromptReading):
    """More"""

    first = "field", "template", "json", "limit"

    file: str = argument("FILE", "a file or folder of prompts, as [NAME=]FILE[:raw|:chat]")
    json: bool = flag(False, "print the prompts as a JSON list")
    limit: int | None = flag(None, "take a random sample of N prompts", "N", type=number(int, 1))
    seed: int = flag(0, "the sample's seed (default: 0)", "N", type=int)


def _summary(found: PromptFile, given: SetArgument, options: PromptsOptions) -> list[str]:
    sampled = options.limit is not None and options.limit < found.total
    count = f"{found.total:,}" + (f", of which {options.limit:,} sampled with seed {options.seed}" if sampled else "")
    lines = [
        *([f"Name     {given.name}"] if given.name else []),
        f"File     {given.source}",
        f"Kind     {found.kind}",
        *([f"Field    {found.field}"] if found.field else []),
        f"Mode     {_mode(found, given, options.chat)}",
        f"Prompts  {count}",
        *(_skips(found) or ["Skipped  none"]),
        "",
    ]
    if mix := found.mix.lines(found.total):
        lines += [*mix, ""]
    shown = found.prompts[:SHOWN_PROMPTS]
    lines += [f"{number}. {_preview(prompt)}" for number, prompt in enumerate(shown, start=1)]
    if rest := min(options.limit or found.total, found.total) - len(shown):
        lines.append(f"... and {rest:,} more (--json prints them all)")
    return lines


def _mode(found: PromptFile, given: SetArgument, chat: bool | None) -> str:
    if given.chat is not None:
        return "chat (:chat)" if given.chat else "raw (:raw)"
    if chat is not None:
        return "chat (--chat)" if chat else "raw (--raw)"
    if found.mix.raw:
        return f"raw for {found.mix.raw:,} completions, and chat for any others (--chat templates them all)"
    return "chat (the format implies it)" if found.chat else "chat (the default; --raw continues the text)"


def _skips(found: PromptFile) -> list[str]:
    return [f"Skipped  {count:,}: {reason}" for reason, count in found.skipped.items() if count]


def _preview(prompt: Prompt) -> str:
    labels = [prompt.category[:SHOWN_CHARS]] if prompt.category else []
    labels += [f"{len(prompt.messages)} turns"] if len(prompt.messages) > 1 else []
    labels += ["tools"] if prompt.tools else []
    text = prompt.text or f"{len(prompt.token_ids):,} token ids: {list(prompt.token_ids[:8])}"
    cut = f"... ({len(text):,} characters)" if len(text) > SHOWN_CHARS else ""
    return (f"({', '.join(labels)}) " if labels else "") + text[:SHOWN_CHARS] + cut


def _as_json(prompt: Prompt) -> dict[str, object]:
    entry = vars(prompt) | {"messages": prompt.messages and prompt.turns()}
    if prompt.answer:
        answer = asdict(replace(prompt.answer, counted_tokens=None))
        entry["answer"] = {"text": ""} | {name: value for name, value in answer.items() if value}
    return {"text": ""} | {name: value for name, value in entry.items() if value}


def _escaped(line: str) -> str:
    """Escapes control characters, and any character that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(line).encode(encoding, "backslashreplace").decode(encoding)


def prompts(options: PromptsOptions) -> None:
    if options.limit is None:
        options.refuse("seed", since="there is no --limit")
    # A preview must not hold a large file in memory, so without --limit it keeps only the first few.
    limit, seed = (options.limit, options.seed) if options.json or options.limit else (SHOWN_PROMPTS, None)
    given = parse_set(options.file)
    found = read_prompts(given.path, options.read_options(), limit, seed)
    if options.json:
        print(json.dumps([_as_json(prompt) for prompt in found.prompts], indent=2, default=str), flush=True)
    else:
        print("\n".join(map(_escaped, _summary(found, given, options))), flush=True)
    for line in [*(_skips(found) if options.json else []), *(f"Note     {note}" for note in found.notes)]:
        print(_escaped(line), file=sys.stderr)
