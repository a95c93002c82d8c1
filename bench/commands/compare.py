"""Say whether benchmark prompts stand in fairly for real ones. The last set is taken as real.

decoder-bench compare filler my_prompts.jsonl
decoder-bench compare random chat my_prompts.csv --no-timing --json

The answer depends on the model. Repeat --model for several; the default is SmolLM2's 135M and 360M.
"""

from dataclasses import dataclass

from bench.commands import measuring
from bench.commands.flags import argument, flag
from bench.commands.options import InProcess, Quantising, Temperatures, WithDraftModel, WithSampler
from bench.errors import InputError
from bench.experiments.speculation import plans
from bench.prompts.catalogue import SET_HELP
from bench.runs.run import Run


@dataclass(frozen=True, kw_only=True)
class CompareOptions(InProcess, Quantising, WithDraftModel, WithSampler, Temperatures):
    first = "model", "no_timing", "temperatures", "minutes", "json"

    prompts: tuple[str, ...] = argument("SET", SET_HELP, "file", nargs="+")
    no_timing: bool = flag(False, "only what needs no clock")


def compare(options: CompareOptions) -> Run:
    if len(options.prompts) < 2:
        raise InputError("compare needs at least two prompt sets, with the real one last")
    if options.no_timing:
        options.refuse("sampler", since="nothing is timed")
    choices = options.choices()
    if options.no_timing:
        studies = [plans.counted_only("no timing", choices, model, compares=True) for model in choices.compared_models]
        return measuring.measure(options, studies)
    return measuring.measure(options, plans.compare(choices))
