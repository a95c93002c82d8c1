"""The verdict of a tuning run in words: the answer, what to do, and the command to paste."""

from collections.abc import Iterator, Mapping, Sequence

from bench.engines import engine_named
from bench.engines.records import Server
from bench.engines.serving.command import PORT, shell_line, without_speculation
from bench.render import words
from bench.render.document import Code, Element, Point
from bench.runs.run import grouped
from bench.stats.verdict import WORTH_HAVING
from bench.tune.analyse import Outcome, Tuned
from bench.tune.redaction import FOLDER, HIDDEN
from bench.tune.spec import AS_CONFIGURED, name_of

_SERVE = "Start your server with:"
MANY_PASSES = 2  # through the same prompts. Then more time adds little
_AT_A_LOAD = {"pays": "pays", "unresolved": "is unresolved", "loses": "loses", "failed": "failed"}


def baseline_server(tuning: Tuned) -> Server | None:
    return tuning.baseline.server if tuning.baseline else None


def typed_flags(tuning: Tuned, outcome: Outcome) -> str:
    return name_of(tuning.as_typed(outcome.candidate.flags))


def times_sent(tuning: Tuned) -> float:
    """How often each prompt that was timed came round."""
    by_block = [{kind.session for kind in block.kinds} - {None} for block in tuning.blocks]
    return sum(map(len, by_block)) / max(1, len(set().union(*by_block)))


def verdicts_by_load(outcome: Outcome) -> list[str]:
    """As in "It pays at concurrency 1 (1.24×), and loses at 32 (0.78×)", where the loads don't agree."""
    clauses: list[str] = []
    in_order = sorted(outcome.speedups, key=lambda row: [*_AT_A_LOAD].index(row.verdict))
    for verdict, rows in grouped(in_order, lambda row: row.verdict).items():
        loads = [f"{row.concurrency} ({words.TIMES.format(row.value)})" for row in rows]
        clauses.append(f"{_AT_A_LOAD[verdict]} at {'' if clauses else 'concurrency '}{words.listed(loads)}")
    return [f"It {', '.join(clauses[:-1])}, and {clauses[-1]}."] if len(clauses) > 1 else []


def _explained(tuning: Tuned, flags: Sequence[str]) -> Iterator[Point]:
    """What these flags do, as far as that is known."""
    server = baseline_server(tuning)
    for lever in engine_named(server.engine if server else "").launching.levers:
        if {*lever.flags} <= {*flags}:
            yield Point(name_of(lever.flags), lever.effect)
        elif lever.short in flags:
            yield Point(lever.short, f"is short for {name_of(lever.flags)}. It {lever.effect}")
    if any(candidate.origin == "replay" and candidate.flags == flags for candidate in tuning.search.candidates):
        yield Point("The speculation flags", "turn on an n-gram drafter, which guesses tokens by copying earlier text.")


def _differences(tuning: Tuned, flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """The flags that a command with these adds to the user's own, and those that it removes."""
    theirs, levers = without_speculation(tuning.study.command)[1], tuning.search.levers
    if theirs and tuple(flags[-len(theirs) :]) == theirs:
        flags, theirs = flags[: -len(theirs)], ()
    elif tuple(flags) in ((), levers):
        flags = (*tuning.search.switching_off, *flags)
    return [word for word in tuning.as_typed(tuple(flags)) if word != AS_CONFIGURED], [*tuning.as_typed(theirs)]


def _to_paste(tuning: Tuned, flags: tuple[str, ...]) -> list[Element]:
    remarks = {
        HIDDEN: f"This page doesn't hold the values marked {HIDDEN}: take them from your own command.",
        FOLDER: "Put your own folder in place of each '…'.",
        PORT: f"Put your port in place of {PORT}.",
    }
    line = shell_line(tuning.command_with(flags))
    changes = zip(("adds", "removes"), _differences(tuning, flags), strict=True)
    differs = " and ".join(f"{verb} {shell_line(changed)}" for verb, changed in changes if changed)
    return [
        Code(line),
        *(remark for mark, remark in remarks.items() if mark in line),
        f"Compared with your command, it {differs}." if differs else "That is your command as it stands.",
        *_explained(tuning, flags),
    ]


def _at_each_load(speedups: Mapping[int, float]) -> str:
    return words.listed([f"{words.TIMES.format(value)} at concurrency {load}" for load, value in speedups.items()])


def projected_gains(outcome: Outcome) -> list[str]:
    speedups = {projected.load: projected.value for projected in outcome.candidate.projected}
    return [f"Its speculation flags are projected to add {_at_each_load(speedups)}."] if speedups else []


def _why_not(tuning: Tuned, best: Outcome) -> str:
    """Why the most promising candidate isn't advised."""
    flags, advice = typed_flags(tuning, best), tuning.advice
    if best.failure:
        return f"With {flags}: {advice.reasons[0]}"
    if not best.rounds and advice.verdict == "unresolved":
        timed = ["Nothing that was timed is faster."] if tuning.rounds else []
        return " ".join([*timed, f"There was no time left to time {flags}.", *projected_gains(best)])
    subject = f"The best that was {'timed' if best.rounds else 'projected'} is {flags}."
    by_load = verdicts_by_load(best)
    if _where_it_helps(best):
        slower, worst = "is" if advice.verdict == "off" else "may be", min(best.speedups, key=lambda row: row.value)
        return f"{subject} {by_load[0]} It is not advised, because it {slower} slower at {worst.concurrency}."
    if len(best.rounds) == 1 and advice.code == "unclear":
        seen = _at_each_load({row.concurrency: row.value for row in best.speedups})
        return f"{subject} It gave {seen}, but in only one round of timing, which may be chance."
    return " ".join([subject, advice.reasons[0], *by_load])


def _where_it_helps(outcome: Outcome) -> list[str]:
    """The other loads, where it pays at some load and is only held back by looking slower at another."""
    others = [row for row in outcome.speedups if row.verdict != "loses" and WORTH_HAVING * row.value >= 1]
    is_held_back = outcome.advice.code in ("slower", "may_be_slower", "bias") and len(others) < len(outcome.speedups)
    return [str(row.concurrency) for row in others] if is_held_back and "pays" in {r.verdict for r in others} else []


def drafter_left_untimed(tuning: Tuned) -> Outcome | None:
    """The most promising, where none was timed and the verdict is about something else."""
    drafters = [outcome for outcome in tuning.outcomes if outcome.candidate.origin == "replay"]
    if tuning.best in drafters or any(outcome.rounds for outcome in drafters):
        return None
    return next((o for o in drafters if o.advice.verdict == "unresolved" and not o.failure), None)


def verdict_of(tuning: Tuned) -> tuple[Point, str, list[Element]]:
    """The answer, what to do, and any command that goes with that."""
    advice, best, keep = tuning.advice, tuning.best, "Keep your command as it is."
    if best and best.is_faster:
        gains = [f"{words.times(row.estimate)} as fast at concurrency {row.concurrency}" for row in best.speedups]
        gain, pasted = f"Tokens come {words.listed(gains)}.", _to_paste(tuning, best.candidate.flags)
        gain += "" if tuning.baseline_title == "your command" else f" That is against {tuning.baseline_title}."
        if advice.verdict == "on":
            return Point("Use the command below.", gain, advice.code), _SERVE, pasted
        action = "Keep your command as it is until that is tested. The faster one is:"
        return Point("Unresolved.", f"{gain} {advice.reasons[0]}", advice.code), action, pasted
    if not best or advice.code == "out_of_time":
        return Point("Unresolved.", advice.reasons[0], advice.code), keep, []
    text, explained = _why_not(tuning, best), list[Element](_explained(tuning, best.candidate.flags))
    if loads := _where_it_helps(best):
        keep += (
            f" If you only serve at concurrency {words.listed(loads)}, tune again with --concurrency {','.join(loads)}."
        )
        keep += " A larger --minutes would leave time to try speculation too." if drafter_left_untimed(tuning) else ""
    if advice.verdict == "unresolved":
        remedy = "A longer log" if times_sent(tuning) >= MANY_PASSES else "A larger --minutes, or a longer log,"
        action = keep if best.failure or loads else f"{keep} {remedy} could settle it."
        return Point("Unresolved.", text, advice.code), action, explained
    answer = Point("Keep your own setting." if tuning.baseline_drafts else "Leave it off.", text, advice.code)
    if tuning.command != tuning.as_typed(tuning.study.command):
        return answer, _SERVE, _to_paste(tuning, ())
    return answer, keep, explained
