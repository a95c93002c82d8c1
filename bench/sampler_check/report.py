"""A verdict as lines for the terminal, and as JSON."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from typing import Any

from bench.printable import printable
from bench.render import words
from bench.runs.run import grouped
from bench.sampler_check.binomial import LISTED
from bench.sampler_check.case import Case, Drawing
from bench.sampler_check.examine import FALSE_ALARMS, Examination, Failure
from decoder import Sampling

_WIDTH = 80
_LONGEST_IN_JSON = 300


def _wrapped(text: str, first: str = "", indent: int | None = None) -> list[str]:
    rest = " " * (len(first) if indent is None else indent)
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.wrap(printable(text), _WIDTH, initial_indent=first, subsequent_indent=rest, **options)


def _settings(case: Case) -> dict[str, Any]:
    usual = asdict(Sampling())
    return {
        name: value for name, value in asdict(case.sampling).items() if name == "temperature" or value != usual[name]
    }


def _logits(case: Case) -> str:
    if len(case.logits) > LISTED:
        return f"{len(case.logits):,} of them: {case.recipe}"
    return "[" + ", ".join(f"{value:g}" for value in case.logits) + "]"


def _history(case: Case) -> str:
    runs = [(token, len(list(run))) for token, run in groupby(case.history)]
    ids = ", ".join(
        f"{token} × {count}" if count > LISTED else ", ".join([str(token)] * count) for token, count in runs
    )
    return f"[{ids}], with prompt_length={case.prompt_length}"


def _counts(failure: Failure) -> Iterator[str]:
    draws, whole = failure.case.draws, len(failure.case.logits) <= LISTED
    yield f"  {f'In {draws:,} draws':<28}{'expected':>9}{'observed':>10}{'times':>8}  allowed"
    for tally in failure.tallies:
        if whole or tally.is_wrong:
            figures = f"{tally.probability:>9.4f}{tally.drawn / draws:>10.4f}{tally.drawn:>8,}"
            allowed = f"{tally.least:,} to {tally.most:,}" if tally.least < tally.most else f"{tally.most:,}"
            yield f"{'✗' if tally.is_wrong else ' '} {tally.tokens:<28}{figures}  {allowed}"


def _failure(failures: list[Failure]) -> Iterator[str]:
    """Failures that share a cause are shown once, on the smallest row among them."""
    failure = min(failures, key=lambda candidate: len(candidate.case.logits))
    case, others = failure.case, [other.check for other in failures if other is not failure]
    yield from ("", f"FAILED: {failure.check}")
    yield from _wrapped(failure.cause, "  Likely cause  " if failure.tallies else "  Error         ")
    settings = ", ".join(f"{name}={value!r}" for name, value in _settings(case).items())
    yield from _wrapped(settings, "  Settings      ")
    yield from _wrapped(_logits(case), "  Logits        ")
    if case.history:
        yield from _wrapped(_history(case), "  History       ")
    if case.drawing is not Drawing.STEPS:
        yield from _wrapped(case.drawing.value, "  Drawn         ")
    if failure.tallies:
        yield from _counts(failure)
    if others:
        yield from _wrapped("; ".join(others), "  Also fails    ")


def _headline(name: str, verdict: Examination) -> str:
    checked = len(verdict.passed) + len(verdict.failures)
    if verdict.failures:
        return f"{name} is wrong: it fails {len(verdict.failures)} of {words.counted(checked, 'check')}."
    partly = ", as far as it was checked" if verdict.not_checked else ""
    return (
        f"{name} draws from the right distribution{partly}. It passes {words.counted(checked, 'check')}: "
        f"{verdict.draws:,} draws from rows of {min(verdict.sizes)} to {max(verdict.sizes):,} logits."
    )


def lines(name: str, verdict: Examination) -> Iterator[str]:
    yield from _wrapped(_headline(name, verdict))
    for failures in grouped(verdict.failures, lambda failure: failure.cause).values():
        yield from _failure(failures)
    if verdict.differences:
        yield from ("", "Differs from decoder's rule, as other engines do, which is no failure:")
        for check, convention in verdict.differences.items():
            yield from _wrapped(f"{check}: {convention}", "  ", 4)
    for reason, checks in grouped(verdict.not_checked, verdict.not_checked.__getitem__).items():
        yield from ("", *_wrapped(f"Not checked ({reason}):"), *_wrapped("; ".join(checks), "  "))


def _failure_as_data(failure: Failure) -> dict[str, Any]:
    case = failure.case
    is_short = len(case.logits) <= _LONGEST_IN_JSON
    return {
        "check": failure.check,
        "cause": failure.cause,
        "settings": _settings(case),
        "vocabulary": len(case.logits),
        "row": _logits(case),
        "logits": [float(str(value)) for value in case.logits] if is_short else None,  # -inf becomes null
        "history": case.history,
        "prompt_length": case.prompt_length,
        "drawing": case.drawing.value,
        "draws": case.draws,
        "counts": [
            {
                "tokens": tally.tokens,
                "expected": tally.probability,
                "observed": tally.drawn / case.draws,
                "drawn": tally.drawn,
                "allowed": [tally.least, tally.most],
                "wrong": tally.is_wrong,
            }
            for tally in failure.tallies
        ],
    }


def as_data(name: str, verdict: Examination) -> dict[str, Any]:
    return {
        "sampler": name,
        "right": not verdict.failures,
        "summary": _headline(name, verdict),
        "false_alarm_rate": FALSE_ALARMS,
        "draws": verdict.draws,
        "passed": verdict.passed,
        "failures": [_failure_as_data(failure) for failure in verdict.failures],
        "differences": [{"check": check, "convention": text} for check, text in verdict.differences.items()],
        "not_checked": [{"check": check, "reason": text} for check, text in verdict.not_checked.items()],
    }
