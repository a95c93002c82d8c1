"""A server for faults. As vLLM it sends what a real one did, and as SGLang what the docs give."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

WORDS = ["Zebras", " graze", " near", " the", " old", " mill", " every", " day"]
VLLM = {path.stem[5:]: json.loads(path.read_text()) for path in Path(__file__).parent.glob("recorded/vllm-*")}
OWNERS = {"llama.cpp": "llamacpp", "vllm": "vllm", "sglang": "sglang", "ollama": "library", "other": "someone"}


def event(chunk):
    return f"data: {chunk if isinstance(chunk, str) else json.dumps(chunk)}\n\n".encode()


def token(text, **more):
    return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": None}], **more}


def finish(reason="length"):
    return {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}


def usage(tokens, cached=None, **more):
    details = None if cached is None else {"cached_tokens": cached}
    return {
        "choices": [],
        "usage": {"prompt_tokens": 9, "completion_tokens": tokens, "prompt_tokens_details": details},
    } | more


def draft_counts(engine, drafts):
    if engine == "llama.cpp":
        counts = {"draft_n": 6, "draft_n_accepted": 4} if drafts else {}
        return {"timings": {"cache_n": 0, "prompt_n": 9, "predicted_n": 8, "predicted_ms": 70.0, **counts}}
    if engine == "vllm" and drafts:
        metrics = json.loads(VLLM["suffix"]["streams"][0]["text"].split("data: ")[-2])["metrics"]
        counts = {"acceptance_histogram": [0, 0, 2], "num_draft_tokens": 6, "num_accepted_draft_tokens": 4}
        return {"metrics": metrics | {"speculative_decoding": metrics["speculative_decoding"] | counts}}
    if engine == "sglang" and drafts:
        counts = {"spec_verify_ct": 2, "spec_num_proposed_drafts": 6, "spec_num_correct_drafts": 4}
        return {"sglext": {"spec_tokens_details": counts}}
    return {}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, content, headers=()):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Authorization"], None))
        page = self.server.pages().get(self.path.partition("?")[0])
        self.send(404 if page is None else 200, page)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_warm_up = "Say it all again" in json.dumps(body)
        with self.server.lock:
            (self.server.warm_ups if is_warm_up else self.server.seen).append(
                (self.path, self.headers["Authorization"], body)
            )
            number = len(self.server.bodies) - 1
        if not self.path.startswith("/v1/"):
            return self.send(404, {})
        outcome = None if is_warm_up else self.server.script(number, body)
        if outcome == "hang up":
            return None
        if isinstance(outcome, tuple):
            return self.send(*outcome)
        self.send(200, b"", {"Content-Type": "text/event-stream"})
        for chunk in self.server.chunks(body) if outcome is None else outcome:
            if chunk == "stall":
                self.wfile.write(b": keep-alive\n\n")
                return self.server.closing.wait()
            self.wfile.write(event(chunk))
        return None


class Fake(ThreadingHTTPServer):
    """`script(number, body)` gives None for a sound answer, a list of chunks, or a status with its content."""

    request_queue_size = 128

    def __init__(
        self,
        engine="other",
        drafter=None,
        script=lambda *_: None,
        models=("org/tiny",),
        words=WORDS,
        cached=None,
        port=0,
        handler=Handler,
        props=None,
    ):
        super().__init__(("127.0.0.1", port), handler)
        self.engine, self.drafter, self.script, self.models = engine, drafter, script, models
        self.words, self.cached, self.seen, self.closing = words, cached, [], threading.Event()
        self.warm_ups, self.lock = [], threading.Lock()  # those at a load get a sound answer, and no number
        self.props = props or {}  # further keys for llama-server's /props
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.002,), daemon=True).start()

    @property
    def bodies(self):
        """Of requests for an answer. The first is the warm-up."""
        return [body for path, _, body in self.seen if body and path.startswith("/v1/")]

    def pages(self):
        by_engine = {
            "llama.cpp": {
                "/slots": [{"id": 0}, {"id": 1, "params": {"speculative.types": f"none,{self.drafter or 'none'}"}}],
                "/props": {"total_slots": 2} | self.props,
            },
            "vllm": {"/metrics": VLLM["suffix" if self.drafter else "plain"]["metrics"].encode()},
            "sglang": {"/server_info": {"speculative_algorithm": self.drafter}},
        }
        listing = {"data": [{"id": name, "owned_by": OWNERS[self.engine]} for name in self.models]}
        return {"/v1/models": listing, "/health": {}} | by_engine.get(self.engine, {})

    def chunks(self, body):
        chunks = [
            token(word, system_fingerprint="fp_ollama" if self.engine == "ollama" else None) for word in self.words
        ]
        if "prompt" in body:
            chunks = [chunk | {"choices": [{"text": word}]} for chunk, word in zip(chunks, self.words, strict=True)]
        if body.get("return_token_ids"):
            chunks[0]["prompt_token_ids"] = [7, 8, 9]
            for index, chunk in enumerate(chunks):
                chunk["choices"][0]["token_ids"] = [100 + index]
        last = usage(len(chunks), self.cached, **draft_counts(self.engine, self.drafter))
        return [*chunks, finish(), last, "[DONE]"]

    def handle_error(self, *_):
        """The client may hang up."""

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()
