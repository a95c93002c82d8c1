"""What any run's figures hold for, how far to trust them, and how to make them again."""

import shlex
from collections.abc import Sequence

import msgspec

from bench.lab.records import AnswerBlock, often_loops
from bench.prompts.catalogue import DESCRIPTIONS
from bench.render import words
from bench.render.charts import basis_of
from bench.render.document import Code, Column, Element, Plot, Point, Table
from bench.runs.records import Conditions, ModelFacts
from bench.runs.run import Run, grouped


def _ran_on(run: Run, facts: ModelFacts) -> str:
    if facts.device == "cpu":
        return f"cpu, {words.counted(facts.threads, 'thread')}"
    return (facts.gpu or facts.device) + "".join(f", driver {gpu.driver}" for gpu in run.conditions.machine.gpus[:1])


def _mentions_t(element: Element) -> bool:
    if isinstance(element, Table):
        return any(column.name == "T" for column in element.columns)
    return isinstance(element, str | Point) and "T = " in str(element)


def legend(run: Run, page: Sequence[Element]) -> str:
    """What a new reader needs before the first figure."""
    sentences = ["Ranges in brackets are 95% intervals."]
    if any(map(_mentions_t, page)):
        sentences.append("T is the sampling temperature.")
    if not run.conditions.models and any(study.kind in ("server", "tune") for study in run.studies):
        sentences.append("Concurrency is the number of requests in flight at once.")
    points = (row for plot in page if isinstance(plot, Plot) for panel in plot.panels for row in panel.rows)
    if "projected" in map(basis_of, points):
        sentences.append("A hollow point in a figure is a projection, and was not timed itself.")
    if shipped := [f'"{name}" is {DESCRIPTIONS[name]}' for name in run.sets if name in DESCRIPTIONS]:
        sentences.append(f"Of the built-in prompts, {'; '.join(shipped)}.")
    if files := [name for name, facts in run.sets.items() if facts.origin == "file"]:
        sentences.append(f"Your own prompts are {words.quoted(files)}.")
    return " ".join(sentences)


def holds_for(run: Run) -> Point:
    facts, machine = next(iter(run.conditions.models.values())), run.conditions.machine
    engine = "decoder-bench's own engine" if facts.backend == "native" else f"{facts.backend}, run by decoder-bench"
    setup = f"{facts.dtype}, {_ran_on(run, facts)}, {'beside ' * bool(run.gpu)}{machine.cpu}"
    models = words.listed([words.short(name) for name in run.conditions.models])
    is_batched = any(study.largest_batch > 1 for study in run.studies)
    load = "one request at a time" + (" unless a batch size is named" if is_batched else "")
    files = [name for name, facts in run.sets.items() if facts.origin == "file"]
    sources = [f"the prompts of {words.quoted(files)}"] if files else []
    prompts = " and with ".join(sources + ["built-in prompts"] * (len(files) < len(run.sets)))
    each = " Each figure is for the model that it names." if len(run.conditions.models) > 1 else ""
    text = f"{models} on {engine} ({setup}), with {prompts}, {load}.{each}"
    return Point("This holds for", text)


def partial_run(run: Run) -> list[Point]:
    text = f"It stopped after {len(run.blocks)} blocks. Repeat its command with the same --name to resume."
    return [] if run.header.finished else [Point("This run is partial.", text, "partial")]


def _load(run: Run) -> list[Point]:
    loads = [block.foreign_cores or 0 for block in run.blocks if block.disturbed]
    timed = sum(block.foreign_cores is not None for block in run.blocks)
    text = (
        f"Other processes or the hypervisor took up to {max(loads, default=0):.2f} cores during {len(loads)} of "
        f"{timed} timings, which still count. That slows optimistic forward most, and the intervals don't "
        "show it. Stop them and measure again."
    )
    return [Point("Other load.", text, "other_load")] if loads else []


def _others_on_the_gpu(run: Run) -> list[int]:
    """How many other processes there were, in each block for which the driver told."""
    return [block.other_gpu_processes for block in run.blocks if block.other_gpu_processes is not None]


def _gpu_load(run: Run) -> list[Point]:
    others = _others_on_the_gpu(run)
    text = (
        f"Up to {max(others, default=0)} were using it during {sum(map(bool, others))} of {len(others)} timed blocks. "
        "Their work slows the step and not a sampler on the host. Stop them and measure again."
    )
    return [Point("Other processes shared the GPU.", text, "shared_gpu")] if any(others) else []


def unused_gpu(conditions: Conditions) -> list[Point]:
    """For models that run on the CPU of a machine that has one."""
    if not conditions.machine.gpus or {facts.device for facts in conditions.models.values()} != {"cpu"}:
        return []
    text = "To measure on it, add --device cuda"
    if (conditions.software.torch or "").endswith("+cpu"):
        text += ", after installing a build of torch for CUDA"
    return [
        Point(
            f"This run is on the CPU, though the machine has a GPU, {conditions.machine.gpus[0].name}.",
            f"{text}.",
            "unused_gpu",
        )
    ]


def _loops(run: Run) -> list[Point]:
    answers = (b for b in run.blocks if isinstance(b, AnswerBlock) and run.is_realistic(b.set))
    models = {study.name: study.models[:1] for study in run.studies}
    cells = grouped(answers, lambda block: (models[block.study], block.set, block.temperature))
    looping = grouped(
        sorted({cell[1:] for cell, blocks in cells.items() if len(blocks) > 1 and often_loops(b.text for b in blocks)}),
        lambda cell: cell[0],
    )
    where = "; ".join(f"{name} at {words.temperatures([at for _, at in places])}" for name, places in looping.items())
    text = (
        f"On {where}, a quarter or more of a model's answers mostly repeat themselves. Any speculation wins on a "
        "loop, so the speed-ups there leave the looping answers out. A repetition penalty may stop the loops."
    )
    return [Point("Some answers loop.", text, "loops")] if looping else []


def _thinking(run: Run) -> list[Point]:
    answers = [block.text for block in run.blocks if isinstance(block, AnswerBlock)]
    count = sum(text.cut_off_thinking for text in answers)
    text = (
        f"{count} of {len(answers)} reached the token limit while the model was still thinking, so the figures are for "
        "its thinking. Raise --max-new-tokens, or switch it off with --template-option enable_thinking=false."
    )
    return [Point("Answers were cut off inside their thinking.", text, "thinking")] if count else []


def cautions(run: Run) -> list[Point]:
    """Each with its cause, and what to do about it."""
    points = [*unused_gpu(run.conditions), *_load(run), *_gpu_load(run), *_loops(run), *_thinking(run)]
    if run.header.out_of_time:
        stages = dict.fromkeys(study.stage for study in run.studies if study.name in run.header.out_of_time)
        text = f"The timing of {words.quoted(stages)} was cut short. For more precision, rerun with a larger --minutes."
        points.insert(0, Point("The time ran out.", text, "out_of_time"))
    for name, model in run.conditions.models.items():
        if model.eager:
            text = f"That is since {model.eager}. Its step is mostly Python's time, so a sampler's share looks small."
            points.append(Point(f"{words.short(name)} ran without CUDA graphs.", text, "eager"))
        if model.no_rollback:
            text = f"It can't take a wrong guess back, since {model.no_rollback}. The rest was measured."
            points.append(Point(f"Speculation was left out on {words.short(name)}.", text, "no_rollback"))
    for name, facts in run.sets.items():
        if skipped := [f"{count} ({reason})" for reason, count in facts.skipped.items()]:
            points.append(Point(f"Skipped in {name}:", f"{words.listed(skipped)}.", "skipped"))
        points += [Point(f"Note on {name}:", f"{note.rstrip('.')}.", "note") for note in facts.notes]
        if facts.origin == "file" and facts.looks_synthetic:
            advice = "No advice is drawn from it, and figures on it may mislead. Use prompts from real traffic."
            points.append(Point(f"{name} looks synthetic.", advice, "synthetic"))
    return points


def how_to_repeat(run: Run) -> list[Element]:
    conditions, machine = run.conditions, run.conditions.machine
    minutes, versions = sum(block.wall_seconds for block in run.blocks) / 60, msgspec.to_builtins(conditions.software)
    is_a_client = any(study.kind == "server" for study in run.studies)
    rows = {
        "Started": run.header.started,
        "Time measuring": f"{minutes:.1f} minutes, in {len(run.blocks)} blocks",
        "Client's machine"
        if is_a_client
        else "Machine": f"{machine.cpu}, {machine.cores} cores, {machine.memory_gib} GiB, {machine.system}",
        "Software": ", ".join(f"{name} {version}" for name, version in versions.items() if version),
        "Environment": ", ".join(f"{name}={value}" for name, value in conditions.environment.items()) or "nothing set",
    }
    if loads := [block.foreign_cores for block in run.blocks if block.foreign_cores is not None]:
        mean, repeats = sum(loads) / len(loads), sum(block.repeats > 0 for block in run.blocks)
        rows["Other load"] = f"{mean:.3f} cores on average; {repeats} blocks were repeated because of it"
    if machine.gpus:
        rows["GPUs"] = ", ".join(gpu.name for gpu in machine.gpus) + f", driver {machine.gpus[0].driver}"
    if run.gpu:
        others = _others_on_the_gpu(run)
        rows["Other processes on the GPU"] = f"at most {max(others)}" if others else "not known"
    for name, facts in conditions.models.items():
        revision = f", revision {facts.revision[:12]}" if facts.revision else ""
        rows[name] = f"{facts.backend}, {facts.dtype}, {_ran_on(run, facts)}{revision}"
    rows |= {f"Sampler {name}": f"SHA-256 {digest[:12]}" for name, digest in conditions.samplers.items()}
    table = Table(
        "conditions", "Conditions", [Column("what", "What"), Column("in_this_run", "In this run")], list(rows.items())
    )
    return [table, "To measure this again:", Code(shlex.join(["decoder-bench", *run.header.command]))]
