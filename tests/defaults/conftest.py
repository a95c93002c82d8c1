import json
import random
import time
from types import SimpleNamespace

import pytest
from replay.fixtures import found, log, replay
from server.fakes import draft_counts, finish, token, usage
from server.fixtures import fake, serve

from bench.engines.serving import client

__all__ = ["fake", "found", "log", "replay", "serve"]


@pytest.fixture
def paced(fake, monkeypatch):
    """Servers of known speed. Each event says when it is due, and the client's clock is made to agree."""
    clock, together = SimpleNamespace(now=0.0), client.Client._held

    async def stamped(self, calls):
        exchanges = await together(self, calls)
        for own in exchanges:
            events = b"".join(data for _, data in own.reads).split(b"\n\n")
            if b'"due"' in events[0]:
                times = [json.loads(event[6:])["due"] for event in events if b'"due"' in event]
                own.reads = [(times[min(n, len(times) - 1)], event + b"\n\n") for n, event in enumerate(events)]
        clock.now += max([own.reads[-1][0] for own in exchanges if own.reads], default=0.001)
        return exchanges

    monkeypatch.setattr(client.Client, "_held", stamped)
    faked = SimpleNamespace(perf_counter=lambda: clock.now, thread_time=lambda: 0.0, sleep=time.sleep)
    monkeypatch.setattr(client, "time", faked)

    def start(token_ms=3, first_ms=6, text=lambda body, words: words, chunk=1, engine="llama.cpp", drafter=None):
        """`text` may change an answer's words. Each word is a token."""
        noise = random.Random(f"{token_ms} {first_ms} {chunk} {drafter}")

        def script(number, body):
            writer = random.Random(json.dumps([body.get("messages"), body.get("seed")]))
            words = text(body, [" " + "".join(writer.choices("abcdefghij", k=4)) for _ in range(60)])
            pace, due, events = token_ms * noise.gauss(1, 0.01) / 1e3, 0.001, []
            for at in range(0, len(words), chunk):
                due = first_ms / 1e3 + pace * (min(at + chunk, len(words)) - 1)
                events.append(token("".join(words[at : at + chunk]), due=due))
            last = usage(len(words), due=due, **draft_counts(engine, drafter))
            last.get("timings", {}).update(predicted_n=len(words), predicted_ms=1e3 * pace * len(words))
            return [*events, finish() | {"due": due}, last, "[DONE]"]

        return fake(engine, drafter, script)

    return start
