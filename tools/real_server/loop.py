"""Put `replay`'s projection beside what the server then measures."""

from pathlib import Path

from bench.commands.server import ServerOptions
from bench.engines import parse_rule
from bench.experiments.server.race import cells
from tools.real_server.projection import Row, project, publish
from tools.real_server.rig import TEMPERATURES, Rig

# Fixed before any was measured: the defaults, and shorter keys with a middling and a short draft.
RULES = ("llama.cpp/ngram-simple", "llama.cpp/ngram-simple:n=3,m=6", "llama.cpp/ngram-simple:n=2,m=2")


def main(rig: Rig) -> None:
    others, measured = rig.halves(["edit", "chat"])
    other_log = rig.file("loop-other.jsonl")
    with rig.llama.servers("") as urls:
        options = ServerOptions(urls=urls, prompts=others, temperatures=TEMPERATURES, save_log=(other_log,), pairs=10)
        rig.measure("server-loop-plain", options)
    costs = rig.time_drafts("server-loop-costs", others[0], minutes=3)
    logs = tuple(rig.file(f"loop-{number}.jsonl") for number in range(len(RULES) + 1))
    with rig.llama.servers("", *(parse_rule(rule).flags for rule in RULES)) as urls:
        options = ServerOptions(urls=urls, prompts=measured, temperatures=TEMPERATURES, save_log=logs, pairs=12)
        run = rig.measure("server-loop", options)

    other_set, rows = {Path(ours).name: Path(other).name for ours, other in zip(measured, others, strict=True)}, []
    for rule, url, log in zip(RULES, urls[1:], logs[1:], strict=True):
        from_others, from_own = (project(rig, "server-loop-replay", own, rule, costs) for own in (other_log, log))
        timed = [cell for cell in cells(run) if cell.server.name == url]
        rows += [Row.of(rule, cell, from_others, other_set[cell.prompt_set], from_own) for cell in timed]
    publish(rig, "server-loop-projection", run, rows)
