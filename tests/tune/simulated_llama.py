"""A llama-server with a 7B model on an H100, in this process and on a clock of its own.

The costs are fitted to the runs in tests/release/ccac70a/gpu-*. Steps are split into passes as llama-batch.cpp does.
It shares no code with the projections that it is there to test.
"""

import argparse
import functools
import json
import random
import re
import time
import zlib
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

from bench.engines.llama_cpp import LlamaCpp
from bench.engines.llama_cpp.ngram_simple import NgramSimple
from bench.engines.serving import client
from bench.engines.serving.address import parse_address
from bench.engines.serving.launcher import NotStarted
from bench.runs.deadline import OutOfTime
from bench.sampler_check.served.verdict import SamplingCheck

# In milliseconds.
PASS, SEQUENCE, FURTHER_TOKEN, NEW_SHAPE = 5.8, 0.35, 0.04, 2.0
HOST_SAMPLER, GRAMMAR, NEW_REQUEST, NEW_GRAMMAR = 0.2, 3.4, 15.0, 40.0
START_SECONDS, LAUNCH_SPREAD, STEP_SPREAD = 2.4, 0.01, 0.05
THE = 7
SETTINGS = NgramSimple(), *(NgramSimple(n, m) for n, m in ((2, 2), (2, 8), (4, 8), (8, 8), (8, 16)))


LOG = Path(__file__).parents[2] / "examples/requests.jsonl"
REQUESTS = [json.loads(line) for line in LOG.read_text().splitlines()]
CATEGORIES = {request["messages"][-1]["content"]: request["category"] for request in REQUESTS}
# The share of an answer that is copied from its prompt, and its usual length.
ANSWERS = {"chat": (0.1, 96), "extract": (0.3, 59), "rewrite": (0.75, 115), "summary": (0.45, 92)}
DEFAULT_SYSTEM = {"content": " ".join(f"default{number}" for number in range(16))}


@functools.cache
def tokens_of(text):
    """A token is a word. The server's own words spell out their ids."""
    return [
        THE
        if word == "the"
        else int(word[1:])
        if re.fullmatch(r"w\d+", word)
        else 100 + zlib.crc32(word.encode()) % 9000
        for word in text.split()
    ]


def templated(messages):
    turns = messages if messages[0]["role"] == "system" else [DEFAULT_SYSTEM, *messages]
    return " ".join(f"<start> role : {turn['content']} <end> ." for turn in turns) + " <start> assistant :"


@functools.cache
def answer_to(text, temperature, limit):
    """Runs that are copied from the prompt, among new words. Nothing is copied at a high temperature."""
    written = []
    prompt, draw, (copying, usual) = tokens_of(text), random.Random(text), ANSWERS[CATEGORIES.get(text, "chat")]
    count = min(limit, round(usual * draw.uniform(0.8, 1.2)))
    while len(written) < count:
        start, length = draw.randrange(len(prompt)), draw.randint(4, 24)
        is_copied = draw.random() < copying and temperature <= 1
        written += prompt[start : start + length] if is_copied else draw.sample(range(10000, 50000), length)
    return tuple(written[:count])


def shared_length(first, second):
    if first[:1] != second[:1]:
        return 0
    return next(
        (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )


@functools.cache
def steps_of(prompt, answer, n, m, limit):
    """The tokens that each step after the first drafts and writes, under ngram-simple. n is 0 for no drafter."""
    history, at, indexed, latest, steps = [*prompt, *answer], len(prompt) + 1, 1, {}, []
    while at < len(history):
        while n and indexed + n < at - 1:
            latest[tuple(history[indexed : indexed + n])], indexed = indexed + n, indexed + 1
        source = latest.get(tuple(history[at - n : at])) if at > n + m + 2 else None
        draft = history[source : min(source + m, at - 1)] if source else []
        draft = draft[: limit - (at - len(prompt)) - 1] if len(draft) >= n else []
        accepted = shared_length(draft, history[at : at + len(draft)])
        steps.append((len(draft), 1 + accepted))
        at += 1 + accepted
    return steps


def passes_of(widths):
    """Without a unified cache, a pass holds equally many tokens of each of some neighbouring slots."""
    left, passes = dict(sorted(widths.items())), []
    while left:
        slots = [next(iter(left))]
        while slots[-1] + 1 in left:
            slots.append(slots[-1] + 1)
        width = min(left[slot] for slot in slots)
        passes.append((len(slots), len(slots) * width))
        for slot in slots:
            left[slot] -= width
            if not left[slot]:
                del left[slot]
    return passes


@dataclass
class Task:
    body: dict
    prompt: list
    answer: list
    steps: deque
    sent: float
    sampling_ms: float
    first: float | None = None
    last: float = 0.0
    cached: int = 0
    drafted: int = 0
    accepted: int = 0

    @property
    def timings(self):
        counts = {"cache_n": self.cached, "prompt_n": len(self.prompt) - self.cached, "predicted_n": len(self.answer)}
        counts |= {"draft_n": self.drafted, "draft_n_accepted": self.accepted} if self.drafted else {}
        return counts | {"predicted_ms": 1e3 * (self.last - self.first)}

    def reads(self):
        """The first token, and then all the others in one chunk, which is far quicker to parse."""

        def event(tokens, **more):
            choice = {"delta": {"content": "".join(f" w{token}" for token in tokens)}} | more.pop("choice", {})
            return f"data: {json.dumps({'choices': [choice], 'system_fingerprint': 'b0-f5e6915', **more})}\n\n".encode()

        usage = {"prompt_tokens": len(self.prompt), "completion_tokens": len(self.answer)}
        rest = event(self.answer[1:], choice={"finish_reason": "length"}, usage=usage, timings=self.timings)
        first = event(self.answer[:1], timings={"predicted_n": 1})
        return [(self.first - self.sent, first), (self.last - self.sent, rest + b"data: [DONE]\n\n")]


@dataclass
class Clock:
    now: float = 0.0


class Llama:
    def __init__(self, words, clock, noise, draft_ms=0.0):
        """`draft_ms` is a cost of each drafted token in real answers, which no timing of single steps can see."""
        parser = argparse.ArgumentParser(allow_abbrev=False)
        parser.add_argument("-np", type=int, default=4)
        parser.add_argument("-kvu", "--kv-unified", action="store_true")
        parser.add_argument("-bs", "--backend-sampling", action="store_true")
        parser.add_argument("--spec-type", default="none")
        parser.add_argument("--spec-ngram-simple-size-n", type=int, default=12, dest="n")
        parser.add_argument("--spec-ngram-simple-size-m", type=int, default=48, dest="m")
        self.args = parser.parse_known_args(words)[0]
        self.clock, self.noise, self.draft_ms = clock, noise, draft_ms
        self.pace, self.shape = noise.gauss(1, LAUNCH_SPREAD), None
        self.caches = {slot: [] for slot in range(self.args.np)}  # of the free slots, in the order that they were freed

    def task(self, body, prompt=None):
        limit = body.get("max_tokens") or body["n_predict"]
        if prompt is None:
            prompt = tokens_of(templated(body["messages"]))
            answer = answer_to(body["messages"][-1]["content"], body["temperature"], limit)
        else:
            answer = (THE,) * min(2, limit)
        has_grammar = "response_format" in body
        on_device = body.get("backend_sampling", self.args.backend_sampling) and not has_grammar
        n = self.args.n * (self.args.spec_type != "none")
        steps = deque(steps_of(tuple(prompt), answer, n, self.args.m, limit))
        return Task(body, prompt, answer, steps, self.clock.now, HOST_SAMPLER * (not on_device) + GRAMMAR * has_grammar)

    def slot_for(self, task):
        """The first whose cache holds a tenth of the prompt, or else the one that has been free for longest."""
        shared = {slot: shared_length(cache, task.prompt) for slot, cache in self.caches.items() if cache}
        likest = max(sorted(shared), key=shared.get, default=None)
        is_like = shared.get(likest, 0) > len(task.prompt) / 10
        slot = task.body.get("id_slot", likest if is_like else next(iter(self.caches)))
        task.cached = shared_length(self.caches.pop(slot), task.prompt[:-1]) * task.body.get("cache_prompt", True)
        return slot

    def step(self, running):
        """Returns the slots whose answers have ended."""
        widths, milliseconds = {}, 0.0
        for slot, task in running.items():
            if task.first is None:
                widths[slot] = len(task.prompt) - task.cached
                milliseconds += NEW_REQUEST * (not task.cached) + NEW_GRAMMAR * ("response_format" in task.body)
                milliseconds += task.sampling_ms
                continue
            drafted, written = task.steps.popleft()
            widths[slot], task.drafted, task.accepted = 1 + drafted, task.drafted + drafted, task.accepted + written - 1
            milliseconds += task.sampling_ms * written + self.draft_ms * drafted * ("stream" in task.body)
        for shape in [(len(widths), sum(widths.values()))] if self.args.kv_unified else passes_of(widths):
            sequences, tokens = shape
            milliseconds += PASS + SEQUENCE * sequences + FURTHER_TOKEN * (tokens - sequences)
            milliseconds, self.shape = milliseconds + NEW_SHAPE * (shape != self.shape), shape
        self.clock.now += milliseconds * self.pace * self.noise.gauss(1, STEP_SPREAD) / 1e3
        for task in running.values():
            task.first, task.last = task.first or self.clock.now, self.clock.now
        return [slot for slot, task in running.items() if not task.steps]

    def serve(self, senders, is_over=lambda: False):
        """Each sender gives its next task once its last has ended."""
        waiting, running, sender_of = deque(senders), {}, {}
        while (waiting or running) and not is_over():
            while waiting and self.caches:
                if task := next(sender := waiting.popleft(), None):
                    slot = self.slot_for(task)
                    running[slot], sender_of[slot] = task, sender
            for slot in self.step(running) if running else ():
                self.caches[slot] = running.pop(slot).prompt
                waiting.append(sender_of[slot])
        self.caches |= {slot: task.prompt for slot, task in running.items()}

    def page(self, path, body):
        if path == "/completion":
            are_several = isinstance(body["prompt"][0], list)
            tasks = [self.task(body, prompt) for prompt in (body["prompt"] if are_several else [body["prompt"]])]
            self.serve([iter([task]) for task in tasks])
            return [{"timings": task.timings} for task in tasks] if are_several else {"timings": tasks[0].timings}
        if path == "/tokenize":
            return {"tokens": tokens_of("".join(body["content"]))}
        if path == "/apply-template":
            return {"prompt": templated(body["messages"])}
        settings = {"speculative.types": self.args.spec_type, "backend_sampling": self.args.backend_sampling}
        return {
            "models": {"data": [{"id": "m7B.gguf", "owned_by": "llamacpp"}]},
            "/slots": [{"id": 0, "params": settings}],
            "/props": {"total_slots": self.args.np, "default_generation_settings": {"params": settings}},
        }.get(path, {})

    def exchanges(self, calls):
        """As `Client._held` gives them."""
        path, body = calls.sessions[0][0]
        if not (body and body.get("stream")):
            reads = [(0.001, json.dumps(self.page(path, body)).encode())]
            return [client._Exchange((path, body), status=200, reads=reads, fault=None)]
        sessions = deque([client._Exchange(call) for call in session] for session in calls.sessions)
        exchanges = [exchange for session in sessions for exchange in session]
        leads, tails, unfinished = iter(calls.lead), cycle(calls.tail), [len(sessions)]

        def sending(exchange):
            yield (task := self.task(exchange.call[1]))
            exchange.sent, exchange.status, exchange.fault = task.sent, 200, None
            exchange.reads, exchange.first_token = task.reads(), task.first - task.sent

        def sender():
            if lead := next(leads, None):
                yield self.task(lead[1])
            while sessions:
                for exchange in sessions.popleft():
                    yield from sending(exchange)
                unfinished[0] -= 1
            yield from (self.task(tail[1]) for tail in tails)

        self.serve([sender() for _ in range(calls.load)], lambda: not unfinished[0])
        return exchanges


def steady_tasks(words, load, bodies, draft_ms):
    """One launch answers them all. Those at each end, which had a lighter load, are left out."""
    server, tasks, queue = Llama(words, Clock(), random.Random(0), draft_ms), [], iter(bodies)
    server.pace = 1

    def sender():
        for body in queue:
            tasks.append(server.task(body | {"cache_prompt": False, "stream": True}))
            yield tasks[-1]

    server.serve([sender() for _ in range(load)])
    return tasks[load:-load]


def token_ms(words, load, laps=2, draft_ms=0.0, is_fresh=False):
    """The truth: the mean time per token over the whole log, in one long stream or else on freshly started servers."""
    bodies = random.Random(1).sample(REQUESTS * laps, laps * len(REQUESTS))
    starts = range(0, len(bodies), load)
    streams = [(2 * bodies)[start : start + 3 * load] for start in starts] if is_fresh else [bodies]
    tasks = [task for stream in streams for task in steady_tasks(words, load, stream, draft_ms)]
    return 1e3 * sum(task.last - task.first for task in tasks) / sum(len(task.answer) - 1 for task in tasks)


@dataclass
class Machine:
    """`tune` launches its servers here. Their sampling is taken to be right, since they have no logits."""

    seed: int = 0
    lacks: str = ""  # a flag that this build doesn't have
    turns_slow: str = ""  # a flag that doubles every time, from the launch after its first
    draft_ms: float = 0.0
    clock: Clock = field(default_factory=Clock)
    launched: list = field(default_factory=list)
    launch_times: list = field(default_factory=list)
    checked_loads: list = field(default_factory=list)

    @contextmanager
    def serving(self, command, *_):
        self.launched.append(command)
        self.launch_times.append(self.clock.now)
        if self.lacks in command:
            raise NotStarted("ended with status 1", f"error: invalid argument: {self.lacks}", has_ended=True)
        self.clock.now += START_SECONDS
        self.server = Llama(command[1:], self.clock, random.Random(f"{self.seed} {len(self.launched)}"), self.draft_ms)
        if self.turns_slow in command and any(self.turns_slow in earlier for earlier in self.launched[:-1]):
            self.server.pace *= 2
        yield SimpleNamespace(address=parse_address("http://127.0.0.1:1/v1", ""), output=str, has_ended=bool)

    def check(self, endpoint, against, questions, load, seconds, *_):
        self.checked_loads.append(load)
        self.clock.now += seconds
        return SamplingCheck(verdict="right", reasons=[]), []

    def install(self, monkeypatch):
        async def held(caller, calls):
            exchanges = self.server.exchanges(calls)
            if self.clock.now > caller.deadline.at:
                self.clock.now = caller.deadline.at
                raise OutOfTime
            return exchanges

        monkeypatch.setattr(time, "monotonic", lambda: self.clock.now)
        monkeypatch.setattr(client, "time", SimpleNamespace(perf_counter=time.monotonic, thread_time=float))
        monkeypatch.setattr(client.Client, "_held", held)
        monkeypatch.setattr("bench.tune.launcher.serving", self.serving)
        monkeypatch.setattr("bench.tune.stages.check_server", self.check)
        monkeypatch.setattr(LlamaCpp, "sweep", lambda _: SETTINGS)
        return self
