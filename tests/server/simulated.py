"""A vLLM or an SGLang around a table of logits, so that its sampling is known. Its flags set its faults.

It can be run as a program, for `tune` to launch. Each event says when it is due, for the `paced` fixture's clock.
"""

import argparse
import functools
import json
import math
import os
import random
import sys
import time
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from server.fakes import Fake, Handler, event, finish, token, usage

SIZE = 200


@functools.cache
def ranked(previous):
    """Ids with their logprobs, from the likeliest down. The tail is heavy, so the filters' order shows."""
    total = math.log(sum(1 / rank for rank in range(1, SIZE + 1)))
    return [
        (id_, -math.log(rank) - total) for rank, id_ in enumerate(random.Random(previous).sample(range(SIZE), SIZE), 1)
    ]


def draw(previous, settings, is_sglang, noise):
    if not settings["temperature"]:
        return ranked(previous)[0][0]
    weights = [math.exp(logprob / settings["temperature"]) for _, logprob in ranked(previous)]
    kept = weights[: settings["top_k"] if settings["top_k"] > 0 else None]
    mass, count = settings["top_p"] * sum(weights if is_sglang else kept), 0
    while count < len(kept) and mass > 0:
        mass, count = mass - kept[count], count + 1
    return noise.choices(ranked(previous)[:count], kept[:count])[0][0]


def parse(words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--engine", default="vllm")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--speculative-config")
    parser.add_argument("--per-request-spec-decode-metrics")
    parser.add_argument("--config", type=Path, help="a file that holds a --speculative-config")
    parser.add_argument("--served-model-name", nargs="+", default=["org/tiny"])
    parser.add_argument("--root", default="/no/such/model")
    parser.add_argument("--max-logprobs", type=int, default=20)
    parser.add_argument("--defaults", type=json.loads, default={})
    parser.add_argument("--n-predict", type=int, default=1)
    parser.add_argument("--real-ms", type=float, default=0, help="that a token really takes")
    parser.add_argument("--fault", nargs="+", default=[])
    args, others = parser.parse_known_args(words)
    dotted = {flag.partition(".")[2]: value for flag, value in pairwise(others) if "-config." in flag}
    given = args.speculative_config or (args.config and args.config.read_text())
    args.drafter = dotted or (json.loads(given) if given and given != "None" else None)
    args.length = int((args.drafter or {}).get("num_speculative_tokens", 3))
    return args


class Answering(Handler):
    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        server.seen.append((self.path, self.headers["Authorization"], body))
        if self.path == "/tokenize":
            return self.send(404, {})
        if server.args.drafter and "refuses-min-p" in server.args.fault and body.get("min_p") and body["temperature"]:
            return self.send(400, {"error": {"message": "min_p is not supported with speculative decoding"}})
        if self.path == "/generate" or "prompt_logprobs" in body:
            return self.send(*server.scores(body))
        if not body["stream"]:
            return self.send(200, server.whole(body))
        self.send(200, b"", {"Content-Type": "text/event-stream"})
        for chunk in server.chunks(body):
            self.wfile.write(event(chunk))
            time.sleep(server.args.real_ms / 1e3)
        return None


class Simulated(Fake):
    def __init__(self, *words):
        self.args, self.noise, self.by_position = parse([*map(str, words)]), random.Random(0), [0] * 16
        super().__init__(self.args.engine, self.args.drafter and "EAGLE", port=self.args.port, handler=Answering)

    def pages(self):
        listed = [{"id": name, "owned_by": self.engine, "root": self.args.root} for name in self.args.served_model_name]
        name = "vllm:spec_decode_num_accepted_tokens"
        counters = [f'{name}_per_pos_total{{position="{at}"}} {count}' for at, count in enumerate(self.by_position)]
        counters = [f"{name}_total {sum(self.by_position)}", *counters[: self.args.length]] * bool(self.drafter)
        return super().pages() | {
            "/v1/models": {"data": listed},
            "/metrics": "\n".join(["vllm:num_requests_running 0", *counters]).encode(),
            "/server_info": {"speculative_algorithm": self.drafter, "model_path": self.args.root},
        }

    def write(self, body):
        """The ids of the prompt and of the answer, and each step's accepted tokens. A draft is right for three."""
        words = (body["prompt"] if "prompt" in body else body["messages"][-1]["content"]).split()
        prompt, tokens, steps = [sum(word.encode()) % SIZE for word in words], [], []
        settings = {"temperature": 1.0, "top_k": 0, "top_p": 1.0} | self.args.defaults | body
        if self.drafter and "hot" in self.args.fault and settings["temperature"]:
            settings["temperature"] = 1.0
        if self.drafter and "greedy-unless-told" in self.args.fault and "temperature" not in body:
            settings["temperature"] = 0.0
        while len(tokens) < body["max_tokens"]:
            tokens.append(draw([*prompt, *tokens][-1], settings, self.engine == "sglang", self.noise))
        while (left := len(tokens) - 1 - len(steps) - sum(steps)) > 0:
            steps.append(min(3, self.args.length, left - 1) if self.drafter else 0)
            for position in range(steps[-1]):
                self.by_position[position] += 1
        return prompt, tokens, steps

    def counts(self, steps):
        drafted, histogram = self.args.length * len(steps), [steps.count(count) for count in range(4)]
        if self.drafter and self.engine == "sglang":
            return {"sglext": {"spec_tokens_details": {"spec_num_correct_drafts": sum(steps)}}}
        counts = {
            "num_draft_tokens": drafted,
            "num_accepted_draft_tokens": sum(steps),
            "acceptance_histogram": histogram,
        }
        return {"metrics": {"speculative_decoding": counts}} if self.args.per_request_spec_decode_metrics else {}

    def chunks(self, body):
        """A step takes 10 ms, and 0.5 more for each drafted token."""
        (prompt, tokens, steps), sent = self.write(body), 0
        step_seconds = (0.01 + 0.0005 * self.args.length * bool(self.drafter)) * self.noise.gauss(1, 0.002)
        for number, accepted in enumerate([0, *steps]):
            ids, sent, due = tokens[sent : sent + 1 + accepted], sent + 1 + accepted, 0.005 + number * step_seconds
            chunk = token("".join(f" w{id_}" for id_ in ids), due=due, prompt_token_ids=prompt * (not number))
            chunk["choices"][0]["token_ids"] = ids
            yield chunk
        yield from (finish() | {"due": due}, usage(len(tokens), due=due, **self.counts(steps)), "[DONE]")

    def whole(self, body):
        prompt, tokens, steps = self.write(body)
        choice = {"message": {"content": "text"}, "finish_reason": "length"}
        if body.get("return_token_ids") and "no-ids" not in self.args.fault:
            choice |= {
                "prompt_token_ids": prompt,
                "token_ids" if self.engine == "vllm" else "response_token_ids": tokens,
            }
        if body.get("logprobs"):
            rows = (
                [{"token": str(id_), "logprob": logprob} for id_, logprob in ranked(before)[:20]]
                for before in [prompt[-1], *tokens]
            )
            choice["logprobs"] = {
                "content": [{"token": str(id_), "top_logprobs": row} for id_, row in zip(tokens, rows, strict=False)]
            }
        return {"choices": [choice], **self.counts(steps)}

    def scores(self, body):
        if "crashes-on-scoring" in self.args.fault:
            os._exit(9)
        if self.engine == "sglang":
            before = body["input_ids"][body["logprob_start_len"] : -1]
            rows = [
                [[logprob, id_, None] for id_, logprob in ranked(one)[: body["top_logprobs_num"]]] for one in before
            ]
            return 200, {"meta_info": {"input_top_logprobs": [None, *rows]}}
        if (wanted := body["prompt_logprobs"]) > self.args.max_logprobs:
            said = f"Requested prompt logprobs of {wanted}, which is greater than max allowed: {self.args.max_logprobs}"
            return 400, {"error": {"message": said}}
        rows = ",".join(_prompt_row(before, wanted) for before in body["prompt"][:-1])
        return 200, f'{{"choices": [{{"prompt_logprobs": [null, {rows}]}}]}}'.encode()


@functools.cache
def _prompt_row(previous, count):
    listed = enumerate(ranked(previous)[:count], 1)
    return json.dumps(
        {id_: {"logprob": logprob, "rank": rank, "decoded_token": " word"} for rank, (id_, logprob) in listed}
    )


def main(words):
    args = parse(words)
    if "old" in args.fault and args.per_request_spec_decode_metrics:
        sys.exit("vllm: error: unrecognized arguments: --per-request-spec-decode-metrics summary")
    if args.drafter and "no-drafter-starts" in args.fault:
        sys.exit("out of memory")
    if (
        args.drafter
        and args.drafter["method"] == "mtp"
        and args.length > args.n_predict
        and args.length % args.n_predict
    ):
        sys.exit(f"num_speculative_tokens:{args.length} must be divisible by n_predict={args.n_predict}")
    if args.defaults:
        print(f"Default vLLM sampling parameters have been overridden by the model's config: `{args.defaults}`.")
    print("Starting vLLM server", flush=True)
    Simulated(*words).closing.wait()


if __name__ == "__main__":
    main(sys.argv[1:])
