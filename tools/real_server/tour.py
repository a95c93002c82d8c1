"""Measure one server, ask `replay` for the best flags, and measure those."""

from pathlib import Path

from bench.commands.server import ServerOptions
from bench.experiments.server.race import cells
from bench.report.primer import as_data
from tools.real_server.projection import Row, project, publish
from tools.real_server.rig import TEMPERATURES, Rig


def main(rig: Rig) -> None:
    (seen,), (unseen,) = rig.halves(["edit"])
    log, own_log = rig.file("answers.jsonl"), rig.file("best.jsonl")
    with rig.llama.servers("") as urls:
        options = ServerOptions(urls=urls, prompts=(seen,), temperatures=TEMPERATURES, save_log=(log,), minutes=2)
        rig.measure("server-plain", options, is_shown=True)
    costs = rig.time_drafts("server-costs", seen, minutes=1.25)
    choice = as_data(rig.replay("server-replay", log, costs))["best"][0]
    with rig.llama.servers("", choice["flags"], slots=2) as urls:
        options = ServerOptions(
            urls=urls,
            prompts=("filler", unseen),
            temperatures=TEMPERATURES,
            concurrency=(1, 2),
            save_log=(rig.file("baseline.jsonl"), own_log),
            minutes=4.5,
        )
        run = rig.measure("server-best", options, is_shown=True)
    from_others = project(rig, "server-other-answers", log, choice["name"], costs)
    from_own = project(rig, "server-own-answers", own_log, choice["name"], costs)
    alone = [cell for cell in cells(run) if (cell.prompt_set, cell.concurrency) == (Path(unseen).name, 1)]
    publish(
        rig, "server", run, [Row.of(choice["name"], cell, from_others, Path(seen).name, from_own) for cell in alone]
    )
