"""Record what a freshly started vLLM sends, for the tests of its streams and of replay's drafter simulators.

  python -m tools.record_vllm URL RULE > tests/server/recorded/NAME.json

RULE is its drafter, as replay's --rule names it, or "none".
Start one that drafts with --per-request-spec-decode-metrics summary.
"""

import json
import os
import sys
import urllib.request
from typing import Any

from bench.engines.records import Request
from bench.engines.serving.address import parse_address
from bench.engines.serving.client import Client
from bench.engines.serving.endpoint import connect

_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_SCHEMA = {"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": _CITY}}}
_PROOF = "Correct the spelling: The ferry leeves at nine, and the last bus leeves at ten."
_TIMEOUT_SECONDS = 300


def _chat(text: str) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": text}]}


_REQUESTS = (
    Request({"prompt": "red green blue red green blue red green"}, {"temperature": 0.0}, 1, 14),
    Request(_chat(_PROOF), {"temperature": 0.0}, 2, 24),
    Request(_chat(_PROOF.replace("nine", "six")), {"temperature": 0.7}, 3, 24),
    Request(_chat("I live in Leeds. Where do I live?"), {"temperature": 0.0}, 4, 16, _SCHEMA),
)


def _fetched(url: str, body: Any = None) -> str:
    request = urllib.request.Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
        return str(response.read().decode())


def main(url: str, rule: str) -> None:
    address = parse_address(url, os.environ.get("OPENAI_API_KEY", ""), 1)
    endpoint = connect(Client(address, _TIMEOUT_SECONDS), url, None, chat=True)
    streams = []
    for request in _REQUESTS:
        path, body = endpoint.call(request)
        text = _fetched(address.url(path), body)
        streams.append({"max_tokens": request.max_tokens, "has_schema": bool(request.extra), "text": text})
    counters = [line for line in _fetched(address.url("/metrics")).splitlines() if line.startswith("vllm:")]
    metrics = "\n".join(line for line in counters if "_total{" in line)
    models = json.loads(_fetched(address.url("models")))
    print(json.dumps({"rule": rule, "models": models, "metrics": metrics, "streams": streams}, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
