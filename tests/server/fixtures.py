import json
import random
import time
from types import SimpleNamespace

import pytest
from server.fakes import Fake, draft_counts, finish, token, usage

from bench.cli import main
from bench.commands import measuring
from bench.engines.serving import client


@pytest.fixture
def fake():
    started = []

    def start(*args, **kwargs):
        started.append(Fake(*args, **kwargs))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def serve(tmp_path, capsys, monkeypatch):
    """Run the command. The report is slow to draw, so it is written only on request."""
    monkeypatch.setattr(client, "RETRY_SECONDS", (0, 0, 0))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    write_report = measuring.write_pages

    def run(*words, pairs=3, temperatures="0", report=False, as_json=True, name="run"):
        monkeypatch.setattr(measuring, "write_pages", write_report if report else lambda *_: None)
        flags = ["--out", tmp_path, "--name", name, *["--pairs", pairs] * bool(pairs)]
        flags += ["--temperatures", temperatures] * bool(temperatures)
        status = main(
            ["server", *(str(getattr(word, "url", word)) for word in (*words, *flags)), *["--json"] * as_json]
        )
        out, err = capsys.readouterr()
        data = json.loads(out) if out and as_json else {}
        warnings = "\n".join(data.get("warnings", ()))
        found = {"cells": data.get("cells"), "warnings": warnings, "codes": data.get("warning_codes")}
        return SimpleNamespace(status=status, out=out, err=err, data=data, **found)

    return run


@pytest.fixture
def paced(fake, monkeypatch):
    """Servers of known speed. Each event says when it is due, and the client's clock is made to agree."""
    clock, together = SimpleNamespace(now=0.0), client.Client._held

    async def stamped(self, calls):
        exchanges = await together(self, calls)
        for exchange in exchanges:
            events = b"".join(data for _, data in exchange.reads).split(b"\n\n")
            if b'"due"' in events[0]:
                times = [json.loads(event[6:])["due"] for event in events if b'"due"' in event]
                exchange.reads = [(times[min(n, len(times) - 1)], event + b"\n\n") for n, event in enumerate(events)]
        clock.now += max([exchange.reads[-1][0] for exchange in exchanges if exchange.reads], default=0.001)
        return exchanges

    monkeypatch.setattr(client.Client, "_held", stamped)
    faked = SimpleNamespace(perf_counter=lambda: clock.now, thread_time=lambda: 0.0, sleep=time.sleep)
    monkeypatch.setattr(client, "time", faked)

    def start(
        token_ms=3, first_ms=6, text=lambda body, words: words, chunk=1, engine="llama.cpp", drafter=None, **more
    ):
        """`text` may change an answer's words. Each word is a token. `token_ms` may depend on the request's body."""
        noise = random.Random(f"{callable(token_ms) or token_ms} {first_ms} {chunk} {drafter}")

        def script(number, body):
            writer = random.Random(json.dumps([body.get("messages"), body.get("temperature") and body.get("seed")]))
            words = text(
                body, [" " + "".join(writer.choices("abcdefghij", k=4)) for _ in range(min(60, body["max_tokens"]))]
            )
            pace = (token_ms(body) if callable(token_ms) else token_ms) * noise.gauss(1, 0.01) / 1e3
            due, events = 0.001, []
            for at in range(0, len(words), chunk):
                due = first_ms / 1e3 + pace * (min(at + chunk, len(words)) - 1)
                events.append(token("".join(words[at : at + chunk]), due=due))
            last = usage(len(words), due=due, **draft_counts(engine, drafter))
            last.get("timings", {}).update(predicted_n=len(words), predicted_ms=1e3 * pace * len(words))
            return [*events, finish() | {"due": due}, last, "[DONE]"]

        return fake(engine, drafter, script, **more)

    return start
