"""Measure one server, ask `replay` for the best flags, and measure those."""

from bench.experiments.server.race import cells
from bench.report.primer import as_data
from tools.real_server.projection import Row, project, publish
from tools.real_server.rig import TEMPERATURES, Rig


def main(rig: Rig) -> None:
    (seen,), (unseen,) = rig.halves(["edit"])
    log, ladder = rig.file("answers.jsonl"), ("--temperatures", TEMPERATURES)
    with rig.llama.servers("") as urls:
        rig.measure("server-plain", urls, "--prompts", seen, *ladder, "--save-log", log, length="--minutes 2")
    costs = rig.time_drafts("server-costs", seen, "--minutes 1.25")
    best = as_data(rig.run("server-replay", "replay", log, "--engine", "llama.cpp", "--costs", costs))["best"]
    choice, own_log = best[0], rig.file("best.jsonl")
    with rig.llama.servers("", choice["flags"], slots=2) as urls:
        given = "--prompts", "filler", unseen, *ladder, "--concurrency", "1,2"
        saving = "--save-log", rig.file("baseline.jsonl"), "--save-log", own_log
        run = rig.measure("server-best", urls, *given, *saving, length="--minutes 4.5")
    from_others = project(rig, "server-other-answers", log, choice["name"], costs)
    from_own = project(rig, "server-own-answers", own_log, choice["name"], costs)
    alone = [cell for cell in cells(run) if (cell.prompt_set, cell.concurrency) == (unseen.name, 1)]
    publish(rig, "server", run, [Row.of(choice["name"], cell, from_others, seen.name, from_own) for cell in alone])
