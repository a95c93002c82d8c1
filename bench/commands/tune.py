"""From a log and a launch command to the command to deploy, or "leave it off".

  decoder-bench tune requests.jsonl -- llama-server -m model.gguf -np 4
  decoder-bench tune requests.jsonl --concurrency 1,8,32 -- vllm serve MODEL --tensor-parallel-size 2

It starts your command on loopback, one server at a time, so stop any that holds the GPU. It tries the engine's flags
that leave the answers' distribution unchanged, and chooses a drafter on top of them. Then it times the whole command
on other requests, and checks its sampling.
Behind a shell's -c or in a container, write {port} where the server's port goes.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from bench.commands import measuring
from bench.commands.flags import argument, flag, number, numbers
from bench.commands.locations import command_line, model_digest
from bench.commands.options import Filtering, Saving, switched_on
from bench.commands.reading import PromptReading
from bench.commands.servers import MOST_STREAMS, read_workloads, timeout_flag
from bench.engines.launching import Flags
from bench.engines.serving.address import addresses_of
from bench.engines.serving.command import check_launchable, self_contained, without_speculation, words_in
from bench.errors import InputError
from bench.experiments.server.workload import Workload
from bench.printable import note
from bench.render import words
from bench.report.pages import findings
from bench.runs.conditions import conditions_here
from bench.runs.deadline import Deadline
from bench.runs.lifecycle import complete
from bench.runs.run import Run
from bench.runs.store import open_store
from bench.studies import STUDIES
from bench.tune import section
from bench.tune.launcher import Launcher
from bench.tune.redaction import Redactor
from bench.tune.spec import Tuning
from bench.tune.stages import Stages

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
        None, "the limit (default: about 10, and any slow launches)", "M", type=number(float, 0, True, 10**6)
    )
    draft_model: str | None = flag(None, "a smaller model, as your server names one", "MODEL", "model")
    try_: tuple[str, ...] = flag((), "another candidate's flags, in quotes", "FLAGS")
    model: str | None = flag(None, "the name that requests ask for (default: the first that it lists)", "NAME", "model")
    api_key_env: tuple[str, ...] = flag((), "the variable that holds its key, if the command doesn't", "NAME")
    timeout: float = timeout_flag()


def _tries(options: TuneOptions) -> list[Flags]:
    try:
        tries = [tuple(shlex.split(flags)) for flags in options.try_]
    except ValueError as error:
        raise InputError(f"--try can't be read as flags: {str(error).lower()}") from None
    if not all(tries):
        raise InputError("--try is empty: give it flags, such as '--spec-type ngram-mod'")
    return tries


def _loads(options: TuneOptions, workload: Workload) -> tuple[int, ...]:
    return tuple(sorted({min(load, MOST_STREAMS) for load in options.concurrency or workload.loads or _USUAL_LOADS}))


@contextmanager
def _stopped_by_signals() -> Iterator[None]:
    """As by Ctrl-C, so that we end only once the server has."""
    signals = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    before = {
        kind: signal.signal(kind, signal.default_int_handler)
        for kind in signals
        if signal.getsignal(kind) == signal.SIG_DFL
    }
    try:
        yield
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)


def _identity(typed: Sequence[str], salt: str) -> str:
    """Hidden values count too. The hash is a slow one, so that it can't be used to guess them."""
    return hashlib.scrypt(json.dumps(typed).encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=8).hex()


def _file_digests(typed: Sequence[str]) -> Iterator[str]:
    """Of each program, file and model folder that is named, with its whole path."""
    for word in typed:
        for piece in filter(None, {word, word.partition("=")[2], *re.split(r"""[\s=:,"']""", word)}):
            path = os.path.expanduser(shutil.which(piece) or piece)
            if os.path.isfile(path) or os.path.isfile(os.path.join(path, "config.json")):
                yield model_digest(path)


def tune(options: TuneOptions) -> Run:
    begun, tries, redactor = time.monotonic(), _tries(options), Redactor()
    check_launchable(options.command)
    command = self_contained(options.command, os.environ)
    (address,) = addresses_of(["http://127.0.0.1"], options.api_key_env or [""], os.environ)
    ((name, workload),) = read_workloads(options, [options.log], options).items()
    study = Tuning(
        seconds=60 * (options.minutes or _USUAL_MINUTES),
        sets=(name,),
        sampling=switched_on(options.settings()),  # type: ignore[arg-type]
        command=redactor.command(command),
        tries=tuple(map(redactor.flags, tries)),
        draft_model=options.draft_model and redactor.model(options.draft_model),
        concurrency=_loads(options, workload),
    )
    plain, speculation_flags = without_speculation(command)
    speculation_flags, model = redactor.flags(speculation_flags), options.model and redactor.model(options.model)
    stored = replace(options, try_=tuple(map(shlex.join, study.tries)), draft_model=study.draft_model, model=model)
    typed = [
        *words_in(command),
        *(word for flags in tries for word in flags),
        options.draft_model or "",
        options.model or "",
    ]
    key, deadline = next(iter(address.secrets), ""), Deadline.of(options.minutes, begun)
    launcher = Launcher(plain, redactor.originals, workload, key, options.model, options.timeout, deadline)
    with _stopped_by_signals(), open_store(options.folder, options.overwrite, STUDIES) as store:
        study.identity = _identity(typed, store.started)
        stages = Stages(store, study, launcher, speculation_flags, lambda: set(_file_digests(typed)), begun)
        loads = words.listed([*map(str, study.concurrency)])
        note(
            f"The plan, for {study.seconds / 60:g} minutes at concurrency {loads}: "
            f"choose flags on half of the {workload.facts.prompts:,} requests, time the best on the rest, and check "
            "the winner's sampling. One server runs at a time."
        )
        conditions = conditions_here({}, {name: workload.facts})
        run = complete(store, [*command_line(stored), "--", *study.command], [study], conditions, ready=stages)
    run.locations = redactor.originals
    measuring.report(options, run, lambda run: section.for_terminal(run, findings(run).cautions))
    return run
