"""What the experiments of one run share: its models, its encoded prompts, and what is stored so far."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

import decoder
from bench.engines.local import samplers
from bench.engines.local.strategies import Arm
from bench.errors import InputError
from bench.lab.records import Timing
from bench.lab.threads import best_threads
from bench.printable import note
from bench.prompts.encoded import PromptSet, Source, encode_set
from bench.runs.conditions import conditions_here
from bench.runs.gpus import other_processes
from bench.runs.records import Block, Conditions, ModelFacts, SetFacts, Study
from bench.runs.schedule import Task
from bench.runs.store import Store
from decoder import _harness

# `seed + step` makes neighbouring seeds overlap, and torch keeps 32 bits of one.
_SEED_SPACING, _SEEDS = 1_000_003, 2**32


def seed_of(pair: int) -> int:
    return (pair + 1) * _SEED_SPACING % _SEEDS


def sampling_of(study: Study[Any], temperature: float, pair: int = 0) -> decoder.Sampling:
    settings: dict[Any, Any] = study.sampling
    return decoder.Sampling(**settings, temperature=temperature, seed=seed_of(pair))


def _timing(run: _harness.Generation | _harness.Batch, seconds: float) -> Timing:
    states, stats = (run.states, run.stats) if isinstance(run, _harness.Batch) else ([run.state], run.state.stats)
    counts = {name: value for name, value in asdict(stats).items() if name not in ("prefill_seconds", "decode_seconds")}
    checked = [step for state in states for step in state.verifications if step.drafted]
    return Timing(
        seconds=seconds,
        tokens=sum(state.new_tokens for state in states),
        threads=states[0].cache.threads,
        sampled_on_gpu=_harness.samples_on_gpu(states[0].model, states[0].sampler),
        cut_off=states[0].stop_reason != "eos",
        drafts=[(step.position, step.drafted, step.accepted) for step in checked],
        **counts,
    )


def timings(
    runs: Mapping[str, _harness.Generation | _harness.Batch], seconds: Mapping[str, float]
) -> dict[str, Timing]:
    return {name: _timing(run, seconds[name]) for name, run in runs.items()}


def _with_what_they_serve(studies: Sequence[Study[Any] | None]) -> list[Study[Any]]:
    names = {study.name for study in studies if study}
    return [study for study in studies if study and (study.builds_on or study.name) in names]


def refuse_batches(studies: Sequence[Study[Any]], backend: str) -> None:
    if any(study.largest_batch > 1 for study in studies):
        raise InputError(f"--batch needs the native backend: {backend} decodes one sequence after another")


def any_guesses(studies: Sequence[Study[Any]]) -> bool:
    return any(arm.traits.is_optimistic for study in studies for arm in study.decodes_with)


@dataclass
class Lab:
    store: Store
    models: dict[str, decoder.Model]
    locations: Mapping[str, str] = field(default_factory=dict)  # of local models and samplers, by their names
    sets: dict[tuple[str, str], PromptSet] = field(default_factory=dict)  # by model and name
    kept: dict[tuple[str, str], Any] = field(default_factory=dict)  # what an experiment loads once, by kind and model
    _prefills: dict[decoder.Model, dict[tuple[tuple[int, ...], int], _harness.Prefill]] = field(default_factory=dict)
    _rehearsed: set[str] = field(default_factory=set)  # studies, by name

    def located(self, name: str) -> str:
        return self.locations.get(name, name)

    def _samples_on_gpu(self, study: Study[Any], sampler: str) -> bool:
        sampling = sampling_of(study, study.temperatures[0] if study.temperatures else 1.0)
        try:
            made = decoder.make_sampler(samplers.resolve(self.located(sampler)), sampling)
        except decoder.InputError:  # it declines these settings or is broken, which whoever uses it will say
            return False
        return _harness.samples_on_gpu(self.models[study.model], made)

    def _for_the_gpu(self, studies: Sequence[Study[Any]]) -> list[Study[Any]]:
        moved = [study.on_gpu(partial(self._samples_on_gpu, study)) for study in studies]
        kept = _with_what_they_serve(moved)
        if any_guesses(studies) and not any_guesses(kept):
            reason = "optimistic forward hides a sampler on the host, and this one runs on the GPU"
            if not any(study.uses_the_clock and study.sets for study in kept):
                raise InputError(f"{reason}: give another --sampler, such as reference or fused-host")
            note(f"warning: {reason}, so it is left out")
            # The answers that were to be counted near its crossovers go with it.
            kept = [study for study in kept if study.uses_the_clock or not study.builds_on]
        return kept

    def _with_one_guess(self, study: Study[Any]) -> Study[Any] | None:
        """Where its model allows no more."""
        if any(arm.guesses > 1 for arm in study.decodes_with) and (why := _harness.no_rivals(self.models[study.model])):
            warnings.warn(f"optimistic forward on {study.model} makes one guess at a time, since {why}", stacklevel=1)
            return study.with_one_guess()
        return study

    def possible(self, studies: Sequence[Study[Any]], may_guess_less: bool = True) -> list[Study[Any]]:
        """With only the arms that its models can run, where they run."""
        limited = {name for name, model in self.models.items() if _harness.no_rollback(model)}
        kept = _with_what_they_serve(
            [study.without_rollback() if limited & {*study.models, study.draft_model} else study for study in studies]
        )
        if not any(study.sets for study in kept):
            name = min(limited)
            raise InputError(f"{name} allows only plain decoding, since {_harness.no_rollback(self.models[name])}")
        if may_guess_less:
            kept = _with_what_they_serve([*map(self._with_one_guess, kept)])
        return self._for_the_gpu(kept) if any(map(_harness.is_on_gpu, self.models.values())) else kept

    def watched(self, study: Study[Any], tasks: Iterable[Task]) -> Iterator[Task]:
        """One round's tasks. On a GPU, each timed block also records who else is using the card.

        A study's first round is taken twice there, since the arm that first needs a kernel or a buffer pays for it.
        """
        model = self.models[study.model]
        if not (study.uses_the_clock and study.sets and _harness.is_on_gpu(model)):
            yield from tasks
            return
        tasks = list(tasks)
        unrehearsed = set() if study.name in self._rehearsed else {task.cell for task in tasks}

        def measured(task: Task) -> Block:
            if task.cell in unrehearsed:
                unrehearsed.remove(task.cell)
                self._rehearsed.add(study.name)
                task.measure()
            return replace(task.measure(), other_gpu_processes=other_processes(_harness.gpu_uuid(model)))

        yield from (Task(task.cell, partial(measured, task)) for task in tasks)

    def prepare(self, studies: Sequence[Study[Any]], sources: Mapping[str, Source]) -> None:
        """Encode the prompts, and refuse now whatever a later study would."""
        day = datetime.fromisoformat(self.store.started).astimezone().date()  # so that it can resume tomorrow
        for owner, name in dict.fromkeys((m, s) for study in studies for m in study.models for s in study.sets):
            new_tokens = max(study.max_new_tokens for study in studies if owner in study.models and name in study.sets)
            self.sets[owner, name] = encode_set(sources[name], self.models[owner], new_tokens, day)
        for study in studies:
            for model in (self.models[name] for name in study.models):
                if not _harness.truly_batches(model):
                    refuse_batches([study], model.backend)
            drafting = [Arm("", "draft", "fused", "all")] if study.draft_model else []
            for temperature in study.temperatures:
                for arm in (*study.decodes_with, *drafting):
                    self.generation(study, arm, [0], sampling := sampling_of(study, temperature))
                    samplers.require_repeatable(
                        self.located(arm.sampler), sampling, self.models[study.model].vocab_size or 2
                    )

    def conditions(self) -> Conditions:
        sets: dict[str, SetFacts] = {}
        for (_, name), prompt_set in self.sets.items():
            sets.setdefault(name, prompt_set.facts)  # as the first model that uses it encodes it
        models = {
            name: ModelFacts(**_harness.facts(model), no_rollback=_harness.no_rollback(model))
            for name, model in self.models.items()
        }
        return conditions_here(models, sets)

    def prompt(self, model: str, name: str, pair: int) -> tuple[list[int], str | None]:
        prompt_set = self.sets[model, name]
        index = pair % len(prompt_set.prompts)
        return prompt_set.prompts[index], prompt_set.categories[index]

    def prefills(self, model: decoder.Model, prompts: list[list[int]], new_tokens: int) -> list[_harness.Prefill]:
        """The last are kept, since a pair's cells follow one another. So is that of a set with a single prompt."""
        lone = {tuple(encoded.prompts[0]) for encoded in self.sets.values() if len(encoded.prompts) == 1}
        wanted = [(tuple(prompt), new_tokens) for prompt in prompts]
        known = {key: kept for key, kept in self._prefills.get(model, {}).items() if key in wanted or key[0] in lone}
        self._prefills[model] = known
        for key in wanted:
            known[key] = known.get(key) or _harness.shared_prefill(model, list(key[0]), new_tokens)
        return [known[key] for key in wanted]

    def heads(self, name: str, vocabularies: Sequence[int]) -> dict[int, decoder.Model]:
        """The model at its own vocabulary and at each of these. Only its own, where a head can't be resized."""
        model = self.models[name]
        known = self.kept.setdefault(("heads", name), {model.vocab_size: model})
        if missing := [size for size in vocabularies if size not in known]:
            known |= zip(missing, _harness.with_head_sizes(model, missing), strict=False)
        return {size: known[size] for size in sorted(known) if size in vocabularies or known[size] is model}

    def threads(self, model: str, choice: str) -> int:
        threads = self.models[model].threads
        if choice == "best":
            return best_threads(self.store.run, model) or threads
        return threads - 1 if choice == "reserved" else threads

    def generation(
        self,
        study: Study[Any],
        arm: Arm,
        prompt: list[int],
        sampling: decoder.Sampling,
        model: Any = None,
        strategy: Any = None,
    ) -> _harness.Generation:
        """With any gate forced open. `model` stands in for the study's own, such as with a resized head."""
        model = model or self.models[study.model]
        strategy = strategy or arm.build(self.models.get(study.draft_model or ""))
        sampler = samplers.resolve(self.located(arm.sampler))
        return _harness.Generation(model, prompt, sampling, study.max_new_tokens, None, sampler, strategy)
