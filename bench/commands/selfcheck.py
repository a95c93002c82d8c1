"""Check the instrument on this machine's clock. Exits 1 if a check fails, and 3 if it is too noisy to say."""

from dataclasses import dataclass

from bench.commands import measuring
from bench.commands.options import InProcess, Quantising, Temperatures, WithSampler
from bench.experiments.speculation.analyse import estimates
from bench.experiments.speculation.selfcheck import checks, studies


@dataclass(frozen=True, kw_only=True)
class SelfcheckOptions(InProcess, Quantising, WithSampler, Temperatures):
    first = "model", "minutes", "threads", "preset", "name"


def selfcheck(options: SelfcheckOptions) -> int:
    options.one_model()
    statuses = [check.status for check in checks(estimates(measuring.measure(options, studies(options.one_cell()))))]
    return 1 if "failed" in statuses else 0 if statuses == ["passed"] * 3 else 3
