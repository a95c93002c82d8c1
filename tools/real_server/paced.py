"""A control with no model: it streams a token at a fixed pace, and reports its own clock as llama-server does."""

import argparse
import asyncio
import json
import time

from aiohttp import web

_TOKEN = json.dumps({"choices": [{"index": 0, "delta": {"content": " word"}}], "padding": "." * 400})  # a usual size


async def _stream(token_seconds: float, request: web.Request) -> web.StreamResponse:
    tokens, response = (await request.json())["max_tokens"], web.StreamResponse()
    await response.prepare(request)
    started = time.perf_counter()
    for index in range(tokens):
        if index:
            await asyncio.sleep(started + index * token_seconds - time.perf_counter())
        await response.write(f"data: {_TOKEN}\n\n".encode())
    timings = {"predicted_n": tokens, "predicted_ms": 1e3 * (time.perf_counter() - started)}
    last = {"choices": [{"finish_reason": "length"}], "usage": {"completion_tokens": tokens}, "timings": timings}
    await response.write(f"data: {json.dumps(last)}\n\ndata: [DONE]\n\n".encode())
    return response


async def _health(request: web.Request) -> web.Response:
    return web.json_response({})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("token_ms", type=float)
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, required=True)
    args, app = parser.parse_args(), web.Application()
    app.router.add_get("/health", _health)
    app.router.add_post("/v1/chat/completions", lambda request: _stream(args.token_ms / 1e3, request))
    web.run_app(app, host=args.host, port=args.port)
