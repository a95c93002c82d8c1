"""What every measuring command does: check, load, measure, store, report."""

import argparse
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

import decoder
from bench.commands.loading import load_model, note
from bench.commands.locations import locations_of, model_digest, name_of, repeatable
from bench.commands.options import request_of
from bench.commands.prompts import read_options
from bench.experiments import measurer
from bench.experiments.lab import Lab, sampling_of
from bench.experiments.threads.spec import searches_for
from bench.prompts.catalogue import set_names
from bench.prompts.encoded import Source, read_source
from bench.render import as_json, terminal
from bench.render.document import Element
from bench.render.write import write_report
from bench.report import primer
from bench.runs.foreign_load import LoadGuard
from bench.runs.progress import progress_bars
from bench.runs.read import read_run
from bench.runs.records import Block, Study
from bench.runs.run import Run
from bench.runs.schedule import run_studies
from bench.runs.store import check_name, open_store
from bench.samplers import BUILT_IN, imports_digest, resolve, sha256
from decoder import _harness


def run_name(args: argparse.Namespace) -> str:
    return check_name(args.name or datetime.now().strftime("%Y-%m-%d-%H%M%S"))


def seconds_left(args: argparse.Namespace) -> float | None:
    """Of --minutes. A slow start takes no more than half."""
    minutes, spent = float(args.minutes or 0), float(time.monotonic() - args.started)
    return max(60 * minutes - spent, 30 * minutes) if minutes else None


def read_sources(args: argparse.Namespace, names: Sequence[str]) -> dict[str, Source]:
    given, options = set_names(args.prompts), read_options(args)
    return {name: read_source(name, given.get(name, name), options, args.chat) for name in dict.fromkeys(names)}


def _refuse_early(args: argparse.Namespace, studies: Sequence[Study[Any]]) -> None:
    resolve(args.sampler or "fused")
    for study in studies:
        for temperature in study.temperatures or [1.0]:
            sampling = sampling_of(study, temperature)
            if args.sampler and (study.temperatures or study.sampling):
                decoder.make_sampler(resolve(args.sampler), sampling)
        if any(arm.way.guesses for arm in getattr(study, "arms", ())):
            _harness.require_two_cores(args.threads or 2)


def report(args: argparse.Namespace, run: Run, shown: Callable[[Run], list[Element]] = primer.for_terminal) -> None:
    """The answer is printed first, so that a full disk can't keep it from the user."""
    if args.json:
        as_json.print_json(primer.as_data(run))
    else:
        terminal.show(shown(run))
    run = Run(run.header, run.blocks) if run.locations else run  # a report names no folder
    results, pages = (args.out / kind / run.name for kind in ("results", "reports"))
    try:
        write_report(primer.primer(run), pages)
    except OSError as stop:
        command = shlex.join(["decoder-bench", "report", str(results), "--out", str(args.out)])
        stop.add_note(f"The results are whole, and only the report is missing. Write it with: {command}")
        raise
    note(f"Results: {results}")
    note(f"Report: {pages / 'index.html'}")


def measure(
    args: argparse.Namespace,
    planned: Sequence[Study[Any]],
    loaded: Mapping[str, decoder.Model] | None = None,
    sources: Mapping[str, Source] | None = None,
    ready: Sequence[Block] = (),
    is_open: Callable[[Run], bool] = lambda _: False,
) -> Run:
    name, locations = run_name(args), locations_of(args)
    studies = [*searches_for(planned), *request_of(args).fit(planned)]
    _refuse_early(args, studies)
    sources = sources or read_sources(args, [name for study in studies for name in study.sets])
    folder, models = args.out / "results" / name, dict(loaded or {})
    with open_store(folder, args.overwrite) as store:
        wanted = [*(model for study in studies for model in study.models), *(study.draft_model for study in studies)]
        lab = Lab(
            store, {own: models.get(own) or load_model(args, own) for own in dict.fromkeys(wanted) if own}, locations
        )
        lab.prepare(studies := lab.possible(studies), sources)
        conditions = lab.conditions()
        conditions.files = {own: model_digest(locations[own]) for own in lab.models if own in locations}
        for typed in (args.sampler, getattr(args, "against", None)):
            if typed and typed not in BUILT_IN:
                conditions.samplers[own := name_of(args, typed)] = str(sha256(typed))
                conditions.files[own] = imports_digest(typed)
        store.begin(repeatable(args), studies, conditions)
        if store.run.blocks:
            note(f"Resuming after {len(store.run.blocks)} stored blocks")
        store.add_missing(ready)
        guard = LoadGuard(max(model.threads for model in lab.models.values()))
        try:
            with progress_bars() as bars, _harness.torch_threads(1):  # set once, so that no sampler call pays for it
                run_studies(
                    store,
                    lambda study, pair: measurer(study).tasks(lab, study, pair),
                    guard,
                    bars,
                    seconds_left(args),
                    is_open,
                )
        except (KeyboardInterrupt, OSError, ValueError) as stop:
            resume = f"Repeat the command with --name {shlex.quote(name)} to resume."
            stop.add_note(f"What was measured is kept in {folder}. {resume}")
            raise
    run = read_run(folder)
    run.locations = locations if args.command == "advise" else {}  # its line of Python must run
    report(args, run)
    return run
