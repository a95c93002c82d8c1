"""Answer them on this machine, and write a report.

decoder-bench run                  10 minutes on two cores
decoder-bench run --preset quick   2 minutes, with wide intervals
"""

from dataclasses import dataclass

from bench.commands import measuring
from bench.commands.options import InProcess, Quantising, Temperatures, WithDraftModel, WithSampler
from bench.experiments.share import spec as share
from bench.experiments.speculation import plans
from bench.runs.run import Run


@dataclass(frozen=True, kw_only=True)
class RunOptions(InProcess, Quantising, WithDraftModel, WithSampler, Temperatures):
    first = "preset", "model", "prompts", "minutes", "name"


def run(options: RunOptions) -> Run:
    choices = options.choices()
    return measuring.measure(options, [*share.in_a_run(choices), *plans.whole_run(choices)])
