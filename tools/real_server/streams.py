"""Is the client the bottleneck at 64 streams? Its clock is set against the server's own."""

import sys
from pathlib import Path
from typing import Any

from bench.engines.records import Question
from bench.engines.serving.address import parse_address
from bench.engines.serving.client import Client
from bench.engines.serving.endpoint import connect
from bench.engines.serving.launcher import serving
from bench.render import words
from bench.render.document import Column, Table
from tools.real_server.rig import Rig, print_table

_STREAMS, _TURNS, _PACED_TOKENS = 64, 3, 256
_PACES_MS = (20, 5, 2)  # as on a GPU, and beyond


def _row(name: str, url: str, tokens: int, turns: int) -> list[Any]:
    endpoint = connect(Client(parse_address(url, "", 1), timeout_seconds=300), url, None, chat=True)
    asking = {"messages": [{"role": "user", "content": "Tell me a long story."}]}
    questions = [Question(asking, {"temperature": 0.7}, seed, tokens, is_exercise=True) for seed in range(_STREAMS)]
    done = [endpoint.turn(questions)[0] for _ in range(turns)]
    replies = [reply for turn in done for reply in turn.replies if not reply.fault]
    seconds, timed = sum(turn.seconds for turn in done), sum(reply.timed_tokens for reply in replies)
    return [
        name,
        len(replies),
        sum(reply.tokens for reply in replies) / seconds,
        1e3 * sum(reply.server_seconds or 0 for reply in replies) / sum(reply.tokens - 1 for reply in replies),
        1e3 * sum(reply.seconds for reply in replies) / timed,
        sum(turn.client_seconds for turn in done) / seconds,
    ]


def main(rig: Rig) -> None:
    turns = rig.pairs or _TURNS
    with rig.llama.servers("", slots=_STREAMS, context=256) as (url,):
        rows = [_row("llama-server", url, rig.tokens, turns)]
    for pace in _PACES_MS:
        with serving([sys.executable, str(Path(__file__).with_name("paced.py")), str(pace)]) as url:
            rows.append(_row(f"a control paced at {pace} ms", url, _PACED_TOKENS, turns))
    names = [
        Column("server", "Server"),
        Column("answers", "Answers"),
        Column("tokens_a_second", "Tokens a second", "{:,.0f}"),
        Column("its_ms_a_token", "Its ms a token", "{:.2f}"),
    ]
    names += [
        Column("the_client", "The client's", "{:.2f}"),
        Column("client_share_of_a_core", "Client's share of a core", words.PERCENT),
    ]
    print_table(Table("server-streams", f"{_STREAMS} streams at once", names, rows))
