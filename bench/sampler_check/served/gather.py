"""Have a server write answers, and have them scored."""

import json
import secrets
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count, cycle, islice
from typing import Any

from bench.engines.records import Question, Streamed
from bench.engines.serving.client import Calls, Unusable
from bench.engines.serving.endpoint import Endpoint
from bench.engines.structure import at, is_structured
from bench.engines.witness import Call, NoLogprobs, Witness, Written
from bench.sampler_check.served.position import Position, positions_of
from bench.sampler_check.served.structure import can_be_judged, is_valid

_GREEDY_EVERY, _STRUCTURE_EVERY = 6, 4  # answers
_GREEDY_TOKENS = 48
_MOST_FAILURES = 12  # in a row
_SHOWN_CHARACTERS = 60
_JUDGED_EXTRAS = ("repeat_last_n", "stop", "tool_choice", "parallel_tool_calls", "user")


class _Failed(Exception):
    """One request did, and the next may not."""

    def __init__(self, answer: Streamed) -> None:
        self.answer = answer


@dataclass
class Evidence:
    """It holds users' text, so it is never stored."""

    sampled: list[Position] = field(default_factory=list)
    greedy: list[list[Position]] = field(default_factory=list)
    openings: list[str] = field(default_factory=list)  # of the greedy answers
    controls: list[bool] = field(default_factory=list)  # whether a greedy answer stayed the same with no speculation
    valid: list[bool] = field(default_factory=list)
    valid_against: list[bool] = field(default_factory=list)
    accepted: int | None = None  # of all the tokens that were scored, those that came from drafts
    limits: list[str] = field(default_factory=list)


def _witness(endpoint: Endpoint) -> Witness:
    def fetch(calls: Sequence[Call]) -> list[Any]:
        answers = endpoint.client.turn(Calls([calls]), is_streamed=False)[1] if calls else []
        if failed := next((own for own in answers if own.reply.fault), None):
            raise _Failed(failed)
        return [own.whole for own in answers]

    return endpoint.engine.witness(endpoint.server, endpoint.engine.defaults, endpoint.call, fetch)


def _schedule(questions: Sequence[Question], witness: Witness) -> Iterator[tuple[Question, bool]]:
    """Each with whether it is for its structure. Sampled tokens get most of the time, as they need many."""
    settled = [*map(witness.settled, questions)]
    sampled = [own for own in settled if own.settings["temperature"] > 0] or settled
    # A cool answer's tokens are nearly certain, and show little. So every other one is among the warmest.
    warmest = max(own.settings["temperature"] for own in sampled)
    warm = [own for own in reversed(sampled) if 2 * own.settings["temperature"] >= warmest]
    hot = chain.from_iterable(zip(cycle(sampled), cycle(warm)))
    cold = cycle([own for own in settled if own.settings["temperature"] == 0] + settled)
    structured = cycle(own for own in questions if can_be_judged(own.extra))
    for number in count():
        if number % _STRUCTURE_EVERY == 0 and (own := next(structured, None)):
            yield replace(own, seed=number), True
        if number % _GREEDY_EVERY == 1:
            own = next(cold)
            own = replace(own, settings={**own.settings, "temperature": 0.0})
        else:
            own = next(hot)
        # A seed that came again would repeat its draws, which the tests take to be independent.
        settings = {name: value for name, value in own.settings.items() if name != "seed"}
        most = own.max_tokens if settings["temperature"] else min(own.max_tokens, _GREEDY_TOKENS)
        yield (
            replace(own, settings=settings, max_tokens=most, seed=secrets.randbelow(2**31), salt=secrets.token_hex(16)),
            False,
        )


class _Gathering:
    def __init__(self, endpoint: Endpoint, against: Endpoint | None) -> None:
        self.endpoint, self.evidence = endpoint, Evidence()
        self.writer = _witness(endpoint)
        self.judge = _witness(against) if against else self.writer
        self._has_two = against is not None
        if against and not (self.judge.scores_others and against.server.engine == endpoint.server.engine):
            raise NoLogprobs(
                "--against must be a llama-server or a vLLM, and the same engine as the one that is checked"
            )

    def _count_drafts(self, response: Any) -> None:
        if (reported := self.endpoint.engine.reported(json.dumps(response))) and reported.drafts:
            self.evidence.accepted = (self.evidence.accepted or 0) + reported.drafts[1]

    def _scored(self, question: Question, written: Written, otherwise: bool = False) -> list[Position]:
        return positions_of(question.settings, written, self.judge.score(question, written, otherwise))

    def _control(self, question: Question, written: Written, positions: Sequence[Position]) -> Iterator[bool]:
        if self._has_two:
            call = self.judge.writing(question)
            theirs = self.judge.written(call, self.judge.fetch([call])[0])
            scored = positions if theirs.tokens == written.tokens else self._scored(question, theirs)
            yield not any(own.margin for own in scored)
        elif self.judge.can_round_otherwise:
            again = self._scored(question, written, otherwise=True)
            yield [bool(own.margin) for own in positions] == [bool(own.margin) for own in again]

    def add_tokens(self, question: Question, call: Call, response: Any) -> None:
        positions = self._scored(question, written := self.writer.written(call, response))
        self._count_drafts(response)
        if question.settings["temperature"] > 0:
            self.evidence.sampled += positions
            return
        self.evidence.controls += self._control(question, written, positions)
        self.evidence.greedy.append(positions)
        text = (
            at(response, "content")
            or at(response, "choices", 0, "message", "content")
            or at(response, "choices", 0, "text")
        )
        self.evidence.openings.append(" ".join(str(text or "").split())[:_SHOWN_CHARACTERS])

    def add_structure(self, question: Question, response: Any) -> None:
        theirs = self.judge.fetch([self.judge.whole(question)]) if self._has_two else []
        for found, responses in ((self.evidence.valid, [response]), (self.evidence.valid_against, theirs)):
            found += [valid for own in responses if (valid := is_valid(question.extra, own)) is not None]

    def add(self, batch: Sequence[tuple[Question, bool]], load: int) -> Iterator[Streamed | None]:
        """Gives each request's failure, or None."""
        try:
            calls = [self.writer.whole(own) if is_whole else self.writer.writing(own) for own, is_whole in batch]
        except _Failed as failed:
            yield failed.answer
            return
        answers = self.endpoint.client.turn(Calls([[call] for call in calls], load), is_streamed=False)[1]
        for (question, is_whole), call, answer in zip(batch, calls, answers, strict=True):
            try:
                if answer.reply.fault:
                    raise _Failed(answer)
                if is_whole:
                    self.add_structure(question, answer.whole)
                else:
                    self.add_tokens(question, call, answer.whole)
                yield None
            except _Failed as failed:
                yield failed.answer


def gather(
    endpoint: Endpoint, against: Endpoint | None, questions: Sequence[Question], load: int, seconds: float
) -> Evidence:
    gathering, deadline = _Gathering(endpoint, against), time.monotonic() + seconds
    evidence, schedule = gathering.evidence, _schedule(questions, gathering.writer)
    before, failures, in_a_row = endpoint.engine.accepted(endpoint.client.ask), 0, 0
    while time.monotonic() < deadline or not (evidence.sampled or evidence.greedy):
        for failure in gathering.add(list(islice(schedule, 2 * load - 1)), load):
            failures, in_a_row = failures + bool(failure), in_a_row + 1 if failure else 0
            if failure and in_a_row == _MOST_FAILURES:
                raise Unusable(f"{endpoint.server.name} keeps failing: {endpoint.explain(failure)}")
            if failure:
                warnings.warn(f"{endpoint.server.name}: {endpoint.explain(failure)}", stacklevel=2)
            if time.monotonic() > deadline and (evidence.sampled or evidence.greedy):
                break
    if evidence.accepted is None and before is not None:
        evidence.accepted = (endpoint.engine.accepted(endpoint.client.ask) or before) - before
    evidence.limits += gathering.writer.limits
    unjudged = {name for own in questions if not is_structured(own.extra) for name in own.extra} - {*_JUDGED_EXTRAS}
    evidence.limits += [
        f"These fields were left out, as we have no rule for them: {', '.join(sorted(unjudged))}."
    ] * bool(unjudged)
    evidence.limits += [f"{failures:,} requests failed, and were left out."] * bool(failures)
    return evidence
