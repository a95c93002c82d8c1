"""Options are dataclass fields. These functions declare them, parse their values and spell them as flags."""

import json
import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterator
from dataclasses import Field, dataclass, field, fields
from typing import Any, ClassVar, Literal

from bench.errors import InputError

# What an option's value names. Such a value may hold a folder or a secret, which is removed before it is stored.
Place = Literal["file", "model", "sampler", "url"]


def flag(default: Any, help: str, metavar: str | None = None, names: Place | None = None, **parsing: Any) -> Any:
    """A flag may be repeated if its default is a tuple. `parsing` is for argparse."""
    return field(default=default, metadata={"parsing": {"help": help, "metavar": metavar, **parsing}, "names": names})


def argument(metavar: str, help: str, names: Place | None = None, **parsing: Any) -> Any:
    return field(kw_only=False, metadata={"parsing": {"help": help, "metavar": metavar, **parsing}, "names": names})


def required(help: str, metavar: str, **parsing: Any) -> Any:
    return field(metadata={"parsing": {"help": help, "metavar": metavar, "required": True, **parsing}, "names": None})


def spelling(name: str, value: Any = None) -> str:
    return "--raw" if (name, value) == ("chat", False) else "--" + name.rstrip("_").replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Options:
    """A subclass's first line of docstring is the title of its flags in --help."""

    first: ClassVar[tuple[str, ...]] = ()  # the flags that --help lists first

    def given(self) -> Iterator[tuple[Field[Any], Any]]:
        """The options that differ from their defaults, with their values."""
        for option in fields(self):
            if option.metadata and (value := getattr(self, option.name)) != option.default:
                yield option, value

    def refuse(self, *unused: "str | type[Options]", since: str) -> None:
        """Raises if a flag was given that can't change the result. A class stands for all of its flags."""
        names = [name for item in unused for name in ([item] if isinstance(item, str) else item.__dataclass_fields__)]
        for option, value in self.given():
            if option.name in names:
                raise InputError(f"{spelling(option.name, value)} would do nothing, since {since}")


def number(kind: type, least: float, exclusive: bool = False, most: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not (least < value if exclusive else least <= value) or value == math.inf:
            what = "whole" if kind is int else "finite"
            raise ArgumentTypeError(
                f"must be a {what} number {'above' if exclusive else 'of at least'} {least}, not {text!r}"
            )
        if value > most:
            raise ArgumentTypeError(f"must be at most {most:,}, not {text!r}")
        return value

    return parse


def numbers(kind: type, least: float, most: float = math.inf) -> Callable[[str], list[Any]]:
    return lambda text: [number(kind, least, most=most)(part) for part in text.split(",")]


def device_name(text: str) -> str:
    if not re.fullmatch(r"(cpu|cuda|mps|xpu|npu|hpu)(:[0-9]+)?", text):
        raise ArgumentTypeError(f"must be a device such as cpu, cuda, cuda:1 or mps, not {text!r}")
    return text


def template_options(texts: tuple[str, ...]) -> dict[str, Any]:
    options = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not (name.isidentifier() and equals):
            raise InputError(f"write --template-option as NAME=VALUE, such as enable_thinking=false, not {text!r}")
        try:
            options[name] = json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            options[name] = value
    return options
