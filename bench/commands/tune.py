"""From a log and a launch command to the command to deploy, or "leave it off".

  decoder-bench tune requests.jsonl -- llama-server -m model.gguf -np 4
  decoder-bench tune requests.jsonl --concurrency 1,8,32 -- vllm serve MODEL --tensor-parallel-size 2

It starts your command on loopback, once at a time, so stop any server that holds the GPU. It replays the log under
every n-gram drafter, times the best on other requests, and checks the winner's sampling.
"""

import os
import shlex
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from bench.commands import measuring
from bench.commands.flags import argument, flag, number, numbers
from bench.commands.locations import command_line
from bench.commands.options import Filtering, Saving, switched_on
from bench.commands.reading import PromptReading
from bench.commands.servers import MOST_STREAMS, read_workloads, timeout_flag
from bench.engines.launching import Flags, split_off
from bench.engines.serving.address import addresses_of
from bench.experiments.server.workload import Workload
from bench.printable import note
from bench.render import words
from bench.report.primer import findings
from bench.runs.conditions import conditions_here
from bench.runs.lifecycle import complete
from bench.runs.run import Run
from bench.runs.store import open_store
from bench.studies import STUDIES
from bench.tune import section
from bench.tune.rig import Rig
from bench.tune.spec import Tuning
from bench.tune.stages import Stages
from bench.tune.words import Disguise

_USUAL_MINUTES, _USUAL_LOADS = 10, (1, 4)


@dataclass(frozen=True, kw_only=True)
class TuneOptions(Saving, Filtering, PromptReading):
    """The server"""

    first = "concurrency", "minutes", "draft_model", "try_"

    log: str = argument("LOG", "your requests, with or without their answers", "file")
    command: Flags = field(default=())  # what follows --
    concurrency: tuple[int, ...] = flag(
        (), "requests at once (default: the log's own, or 1,4)", "N", type=numbers(int, 1, MOST_STREAMS)
    )
    minutes: float | None = flag(
        None, "time to spend (default: 10, and any slow launches)", "M", type=number(float, 0, True, 10**6)
    )
    draft_model: str | None = flag(None, "a smaller model, as your server names one", "MODEL", "model")
    try_: tuple[str, ...] = flag((), "another candidate's flags, in quotes", "FLAGS")
    api_key_env: tuple[str, ...] = flag((), "the variable that holds its key, if the command doesn't", "NAME")
    timeout: float = timeout_flag()


def _tries(options: TuneOptions) -> list[Flags]:
    try:
        tries = [tuple(shlex.split(own)) for own in options.try_]
    except ValueError as error:
        raise ValueError(f"--try can't be read as flags: {str(error).lower()}") from None
    if not all(tries):
        raise ValueError("--try is empty: give it flags, such as '--spec-type ngram-mod'")
    return tries


def _loads(options: TuneOptions, workload: Workload) -> tuple[int, ...]:
    return tuple(sorted({min(own, MOST_STREAMS) for own in options.concurrency or workload.loads or _USUAL_LOADS}))


@contextmanager
def _stopped_by_signals() -> Iterator[None]:
    """As by Ctrl-C, so that we end only once the server has."""
    signals = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    before = {
        own: signal.signal(own, signal.default_int_handler)
        for own in signals
        if signal.getsignal(own) == signal.SIG_DFL
    }
    try:
        yield
    finally:
        for own, handler in before.items():
            signal.signal(own, handler)


def tune(options: TuneOptions) -> Run:
    begun, tries = time.monotonic(), _tries(options)
    if not options.command:
        raise ValueError("give the command that starts your server after --, as in: tune LOG -- llama-server -m FILE")
    (address,) = addresses_of(["http://127.0.0.1"], options.api_key_env or [""], os.environ)
    ((name, workload),) = read_workloads(options, [options.log], options).items()
    models = [options.draft_model] if options.draft_model else []
    disguise = Disguise([*options.command, *(word for own in tries for word in own), *models])
    study = Tuning(
        seconds=60 * (options.minutes or _USUAL_MINUTES),
        sets=(name,),
        sampling=switched_on(options.settings()),  # type: ignore[arg-type]
        draft_model=next(iter(disguise.stored(models)), None),
        command=disguise.stored(options.command),
        tries=tuple(map(disguise.stored, tries)),
        concurrency=_loads(options, workload),
    )
    plain, own_flags = split_off(options.command)
    rig = Rig(plain, disguise, next(iter(address.secrets), ""), options.timeout, workload.facts.chat)
    typed = command_line(replace(options, try_=tuple(map(shlex.join, study.tries))))
    with _stopped_by_signals(), open_store(options.folder, options.overwrite, STUDIES) as store:
        stages = Stages(store, study, rig, disguise.stored(own_flags), workload, bool(options.minutes), begun)
        loads = words.listed([*map(str, study.concurrency)])
        note(
            f"The plan, for {study.seconds / 60:g} minutes at concurrency {loads}: "
            f"choose settings on half of the {workload.facts.prompts:,} requests, time the best on the rest, and check "
            "the winner's sampling. One server runs at a time."
        )
        conditions = conditions_here({}, {name: workload.facts})
        run = complete(store, [*typed, "--", *study.command], [study], conditions, ready=stages)
    run.locations = disguise.locations
    measuring.report(options, run, lambda run: section.for_terminal(run, findings(run).cautions))
    return run
