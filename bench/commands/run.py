"""Answer them on this machine, and write a report.

decoder-bench run                  under 25 minutes on two cores
decoder-bench run --preset quick   under 3 minutes, with wide intervals
"""

from dataclasses import dataclass

from bench.commands import measuring
from bench.commands.options import InProcess, Ladder, Quantising, WithDraftModel, WithSampler
from bench.experiments.share import spec as share
from bench.experiments.speculation import plans
from bench.experiments.speculation.counted import spec as counted
from bench.runs.run import Run


@dataclass(frozen=True, kw_only=True)
class RunOptions(InProcess, Quantising, WithDraftModel, WithSampler, Ladder):
    first = "preset", "model", "prompts", "minutes", "name"


def run(options: RunOptions) -> Run:
    choices = options.choices()
    return measuring.measure(options, [*counted.plan(choices), *share.plan(choices), *plans.whole_run(choices)])
