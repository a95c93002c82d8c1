"""Have a server generate answers, and get the logprobs of their tokens from it or from a second server."""

import json
import secrets
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, count, cycle, islice
from typing import Any, NamedTuple

from bench.engines.logprobs import (
    FILTERS,
    PENALTIES,
    Call,
    LogprobScorer,
    NoLogprobs,
    RequestFailed,
    Untestable,
    Written,
    switched_on,
)
from bench.engines.records import Request, Streamed
from bench.engines.serving.client import Calls, Unusable
from bench.engines.serving.endpoint import Endpoint
from bench.engines.structure import STRUCTURE_FIELDS, at, is_structured
from bench.runs.deadline import OutOfTime
from bench.sampler_check.served.position import Position, positions_of
from bench.sampler_check.served.structure import can_be_judged, is_valid

_GREEDY_EVERY, _STRUCTURE_EVERY = 6, 4  # answers
_GREEDY_TOKENS = 48
_MOST_FAILURES = 12  # in a row
_SHOWN_CHARACTERS = 60
_STRUCTURE = "a schema or a required tool call"
# Logprobs don't show what a grammar allows. So a structured request is sent twice: as it is, to check the answer's
# structure, and without these fields, to check its tokens.
_NOT_SCORED = (*STRUCTURE_FIELDS, "tool_choice", "logprobs", "top_logprobs", "n_probs")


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
    waiting: set[str] = field(default_factory=set)  # the kinds of request of which no answer has been judged yet
    obstacles: dict[str, None] = field(default_factory=dict)  # reasons why it can't pass, however long it runs
    limits: list[str] = field(default_factory=list)


class _Trial(NamedTuple):
    sent: Request  # with the user's own settings
    resolved: Request | None  # with the server's defaults filled in. None if only the structure is checked

    @property
    def temperature(self) -> float:
        return float(self.resolved.settings["temperature"]) if self.resolved else 0.0

    @property
    def kind(self) -> str:
        if not self.resolved:
            return _STRUCTURE
        used = switched_on(self.resolved.settings, (*FILTERS, *PENALTIES) if self.temperature else PENALTIES)
        return ", ".join(["a temperature" if self.temperature else "temperature 0", *used])


def _scorer(endpoint: Endpoint, chat: bool) -> LogprobScorer:
    def fetch(calls: Sequence[Call]) -> list[Any]:
        answers = endpoint.client.run_round(Calls([calls]), is_streamed=False)[1] if calls else []
        if failed := next((answer for answer in answers if answer.response.fault), None):
            raise RequestFailed(failed)
        return [answer.whole for answer in answers]

    return endpoint.engine.logprob_scorer(
        endpoint.server, cache(endpoint.sampling_defaults), chat, endpoint.call, fetch
    )


def _schedule(trials: Sequence[_Trial], scorer: LogprobScorer) -> Iterator[_Trial]:
    """One of each kind first. Then sampled tokens get most of the time, as they need many."""
    scored = [trial for trial in trials if trial.resolved]
    sampled = [trial for trial in scored if trial.temperature] or scored
    # At a low temperature most tokens are nearly certain and show little, so every other request has a high one.
    warmest = max((trial.temperature for trial in sampled), default=0)
    warm = [trial for trial in reversed(sampled) if 2 * trial.temperature >= warmest]
    sampling = chain.from_iterable(zip(cycle(sampled), cycle(warm)))
    greedy = cycle([trial for trial in scored if not trial.temperature] + scored)
    structured = cycle(trial for trial in trials if not trial.resolved)
    yield from {trial.kind: trial for trial in trials}.values()
    for number in count(1):
        if number % _STRUCTURE_EVERY == 0 or not scored:
            yield from islice(structured, 1)
        if scored and number % _GREEDY_EVERY == 1:
            sent = next(greedy).sent
            sent = replace(
                sent, settings={**sent.settings, "temperature": 0.0}, max_tokens=min(sent.max_tokens, _GREEDY_TOKENS)
            )
            yield _Trial(sent, scorer.resolved(sent))
        elif scored:
            yield next(sampling)


def _with_a_new_seed(trial: _Trial) -> _Trial:
    """A seed that came again would repeat its draws, which the tests take to be independent."""
    settings = {name: value for name, value in trial.sent.settings.items() if name != "seed"}
    sent = replace(trial.sent, settings=settings, seed=secrets.randbelow(2**31), salt=secrets.token_hex(16))
    return trial._replace(sent=sent)


class _Gathering:
    def __init__(self, endpoint: Endpoint, against: Endpoint | None, chat: bool, evidence: Evidence) -> None:
        self.endpoint, self.evidence = endpoint, evidence
        self.writer = _scorer(endpoint, chat)
        self.judge = _scorer(against, chat) if against else self.writer
        self._has_second_server, self._has_counts = against is not None, False

    def trials(self, requests: Sequence[Request], most_tokens: int) -> Iterator[_Trial]:
        """A request that can't be tested is left out, never altered, and then the server can't pass."""
        for request in requests:
            if can_be_judged(request.extra):
                yield _Trial(request, None)
            elif is_structured(request.extra):
                self.evidence.obstacles["Requests with a grammar, a regex or a list of choices can't be tested."] = None
            extra = {name: value for name, value in request.extra.items() if name not in _NOT_SCORED}
            sent = replace(request, extra=extra, max_tokens=min(request.max_tokens, most_tokens))
            try:
                yield _Trial(sent, self.writer.resolved(sent))
            except Untestable as reason:
                self.evidence.obstacles[str(reason)] = None

    def _count_drafts(self, response: Any) -> None:
        if (reported := self.endpoint.engine.reported(json.dumps(response))) and reported.drafts:
            so_far = (self.evidence.accepted or 0) if self._has_counts else 0  # these replace a count from /metrics
            self.evidence.accepted = so_far + reported.drafts[1]
            self._has_counts = True

    def _scored(self, request: Request, written: Written, as_control: bool = False) -> list[Position]:
        scores = self.judge.score(request, written, as_control)
        return positions_of(request.settings, written, scores, self.judge.measures_top_p_first)

    def _control(self, request: Request, written: Written, positions: Sequence[Position]) -> Iterator[bool]:
        """Whether the greedy answer holds up without speculation. It shows how much rounding alone changes."""
        if self._has_second_server:
            call = self.judge.generation_call(request)
            theirs = self.judge.written(call, self.judge.fetch([call])[0])
            scored = positions if theirs.tokens == written.tokens else self._scored(request, theirs)
            yield not any(position.margin for position in scored)
        elif self.judge.has_rounding_control:
            again = self._scored(request, written, as_control=True)
            yield [bool(first.margin) for first in positions] == [bool(second.margin) for second in again]

    def add_tokens(self, request: Request, call: Call, response: Any) -> None:
        positions = self._scored(request, written := self.writer.written(call, response))
        self._count_drafts(response)
        if request.settings["temperature"] > 0:
            self.evidence.sampled += positions
            return
        self.evidence.controls += self._control(request, written, positions)
        self.evidence.greedy.append(positions)
        choice = at(response, "choices", 0)
        text = at(response, "content") or at(choice, "message", "content") or at(choice, "text")
        self.evidence.openings.append(" ".join(str(text or "").split())[:_SHOWN_CHARACTERS])

    def add_structure(self, request: Request, response: Any) -> None:
        theirs = self.judge.fetch([self.judge.unstreamed_call(request)]) if self._has_second_server else []
        for found, responses in ((self.evidence.valid, [response]), (self.evidence.valid_against, theirs)):
            found += [valid for answer in responses if (valid := is_valid(request.extra, answer)) is not None]

    def add(self, batch: Sequence[_Trial], load: int) -> Iterator[Streamed | None]:
        """Gives each request's failure, or None."""
        try:
            calls = [
                self.writer.generation_call(sent) if resolved else self.writer.unstreamed_call(sent)
                for sent, resolved in batch
            ]
        except RequestFailed as failed:
            yield failed.answer
            return
        answers = self.endpoint.client.run_round(Calls([[call] for call in calls], load), is_streamed=False)[1]
        for trial, call, answer in zip(batch, calls, answers, strict=True):
            try:
                if answer.response.fault:
                    raise RequestFailed(answer)
                if trial.resolved:
                    self.add_tokens(trial.resolved, call, answer.whole)
                else:
                    self.add_structure(trial.sent, answer.whole)
                if trial.resolved or self.evidence.valid:
                    self.evidence.waiting.discard(trial.kind)
                yield None
            except RequestFailed as failed:
                yield failed.answer

    def run(self, trials: Sequence[_Trial], load: int, is_done: Callable[[], bool]) -> None:
        endpoint, evidence, in_a_row = self.endpoint, self.evidence, 0
        evidence.waiting.update(trial.kind for trial in trials)
        schedule = map(_with_a_new_seed, _schedule(trials, self.writer))
        before = endpoint.engine.accepted(endpoint.client.ask)
        while trials:
            for failure in self.add(list(islice(schedule, 2 * load - 1)), load):
                in_a_row = in_a_row + 1 if failure else 0
                if failure:
                    warnings.warn(f"{endpoint.server.name}: {endpoint.explain(failure)}", stacklevel=2)
                if failure and in_a_row == _MOST_FAILURES:
                    raise RequestFailed(failure)
                if before is not None and not self._has_counts:
                    evidence.accepted = (endpoint.engine.accepted(endpoint.client.ask) or before) - before
                if not failure and is_done():
                    return


def gather(
    endpoint: Endpoint,
    against: Endpoint | None,
    requests: Sequence[Request],
    load: int,
    most_tokens: int,
    is_done: Callable[[Evidence], bool],
) -> Evidence:
    """Our unusual requests may be what makes a server fail here, so a failure gives "untested" and never "wrong"."""
    evidence = Evidence()
    gathering = _Gathering(endpoint, against, "messages" in requests[0].content, evidence)
    try:
        with suppress(OutOfTime):
            gathering.run([*gathering.trials(requests, most_tokens)], load, lambda: is_done(evidence))
    except NoLogprobs as cause:
        evidence.obstacles[f"No token could be scored: {cause}."] = None
    except RequestFailed as failed:  # the server's message may quote a prompt, so it is only in the warning
        evidence.obstacles[f"The server keeps failing the check's requests: {failed.answer.response.fault}."] = None
    except Unusable as error:
        warnings.warn(str(error), stacklevel=2)
        evidence.obstacles["The server stopped answering the check's requests."] = None
    evidence.limits += gathering.writer.limits | gathering.judge.limits
    return evidence
