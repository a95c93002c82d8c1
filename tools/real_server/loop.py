"""Put `replay`'s projection beside what the server then measures."""

from bench.experiments.replay.rules import parse_rule
from bench.experiments.server.race import cells
from tools.real_server.projection import Row, project, publish
from tools.real_server.rig import TEMPERATURES, Rig

# Fixed before any was measured: the defaults, and shorter keys with a middling and a short draft.
RULES = ("llama.cpp/ngram-simple", "llama.cpp/ngram-simple:n=3,m=6", "llama.cpp/ngram-simple:n=2,m=2")


def main(rig: Rig) -> None:
    others, measured = rig.halves(["edit", "chat"])
    other_log, ladder = rig.file("loop-other.jsonl"), ("--temperatures", TEMPERATURES)
    with rig.llama.servers("") as urls:
        words_given = "--prompts", *others, *ladder, "--save-log", other_log
        rig.measure("server-loop-plain", urls, *words_given, length="--pairs 10", shown=False)
    costs = rig.time_drafts("server-loop-costs", others[0], "--pairs 10")
    logs = [rig.file(f"loop-{number}.jsonl") for number in range(len(RULES) + 1)]
    with rig.llama.servers("", *(parse_rule(rule).flags for rule in RULES)) as urls:
        saving = [word for log in logs for word in ("--save-log", log)]
        run = rig.measure(
            "server-loop", urls, "--prompts", *measured, *ladder, *saving, length="--pairs 12", shown=False
        )
    other_set, rows = {ours.name: other.name for ours, other in zip(measured, others, strict=True)}, []
    for rule, url, log in zip(RULES, urls[1:], logs[1:], strict=True):
        from_others, from_own = (project(rig, "server-loop-replay", own, rule, costs) for own in (other_log, log))
        timed = [cell for cell in cells(run) if cell.server.name == url]
        rows += [Row.of(rule, cell, from_others, other_set[cell.prompt_set], from_own) for cell in timed]
    publish(rig, "server-loop-projection", run, rows)
