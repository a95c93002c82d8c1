"""What every measuring command does: check, load, measure, store, report."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import decoder
from bench.commands.loading import load_model
from bench.commands.locations import command_line, locations_of, model_digest, name_of
from bench.commands.options import InProcess, Measuring, Saving
from bench.commands.reading import FileLayout
from bench.engines.local.samplers import BUILT_IN, imports_digest, resolve, sha256
from bench.lab.lab import Lab, any_guesses, refuse_batches, sampling_of
from bench.lab.threads import searches_for
from bench.printable import note
from bench.prompts.catalogue import is_named, set_names
from bench.prompts.encoded import Source, read_source
from bench.render import as_json, terminal
from bench.render.document import Element
from bench.report import pages
from bench.report.conditions import unused_gpu
from bench.report.pages import write_pages
from bench.runs.lifecycle import complete
from bench.runs.records import Block, Study
from bench.runs.run import Run
from bench.runs.store import open_store
from bench.studies import STUDIES, measurer
from decoder import _harness


def read_sources(options: Measuring, names: Sequence[str]) -> dict[str, Source]:
    if all(map(is_named, options.prompts)):
        options.refuse(FileLayout, *["chat"] * isinstance(options, InProcess), since="no prompt set is a file")
    given, reading = set_names(options.prompts), options.read_options()
    return {name: read_source(name, given.get(name, name), reading, options.chat) for name in dict.fromkeys(names)}


def _refuse_early(options: InProcess, studies: Sequence[Study[Any]], samplers: Sequence[str]) -> None:
    for sampler in map(resolve, samplers[:1]):
        for study in (study for study in studies if study.temperatures or study.sampling):
            for temperature in study.temperatures or [1.0]:
                decoder.make_sampler(sampler, sampling_of(study, temperature))
    backend = "llama.cpp" if any(name.lower().endswith(".gguf") for name in options.model) else options.backend
    if backend not in ("auto", "native"):
        refuse_batches(studies, backend)
    if any_guesses(studies) and not options.on_gpu:
        _harness.require_two_cores(options.threads or 2)


def report(options: Saving, run: Run, shown: Callable[[Run], list[Element]] = pages.for_terminal) -> None:
    """The answer is printed first, so that a full disk can't keep it from the user."""
    if options.json:
        as_json.print_json(pages.as_data(run))
    else:
        terminal.show(shown(run))
    run = Run(run.header, run.blocks) if run.locations else run  # a report names no folder
    results, folder = (options.out / kind / run.name for kind in ("results", "reports"))
    try:
        write_pages(run, folder)
    except OSError as stop:
        command = shlex.join(["decoder-bench", "report", str(results), "--out", str(options.out)])
        stop.add_note(f"The results are whole, and only the report is missing. Write it with: {command}")
        raise
    note(f"Results: {results}")
    note(f"Report: {folder / 'index.html'}")


def measure(
    options: InProcess,
    planned: Sequence[Study[Any]],
    loaded: Mapping[str, decoder.Model] | None = None,
    sources: Mapping[str, Source] | None = None,
    ready: Sequence[Block] = (),
    is_open: Callable[[Run], bool] = lambda _: False,
) -> Run:
    folder, locations, models = options.folder, locations_of(options), dict(loaded or {})
    studies = [*searches_for(planned), *options.choices().fit(planned)]
    samplers = [value for option, value in options.given() if option.metadata["names"] == "sampler"]
    sources = sources or read_sources(options, [name for study in studies for name in study.sets])
    _refuse_early(options, studies, samplers)
    with open_store(folder, options.overwrite, STUDIES) as store:
        wanted = [*(model for study in studies for model in study.models), *(study.draft_model for study in studies)]
        models = {name: models.get(name) or load_model(options, name) for name in dict.fromkeys(wanted) if name}
        lab = Lab(store, models, locations)
        lab.prepare(studies := lab.possible(studies, may_guess_less=not options.choices().guesses), sources)
        conditions = lab.conditions()
        for point in unused_gpu(conditions):
            note(str(point))
        conditions.files = {name: model_digest(locations[name]) for name in lab.models if name in locations}
        for typed in (sampler for sampler in samplers if sampler not in BUILT_IN):
            conditions.samplers[name := name_of(options, typed)] = str(sha256(typed))
            conditions.files[name] = imports_digest(typed)
        with _harness.torch_threads(1):  # set once, so that no sampler call pays for it
            run = complete(
                store,
                command_line(options),
                studies,
                conditions,
                tasks=lambda study, pair: lab.watched(study, measurer(study).tasks(lab, study, pair)),
                ready=ready,
                limit_seconds=options.seconds_left(),
                is_open=is_open,
            )
    run.locations = locations  # so that advice's line of Python runs
    report(options, run)
    return run
