from bench.runs.measurements import measurements
from bench.stats.estimates import estimate, table_of
from toys.lengths.spec import Lengths


def estimates(run):
    lengths = measurements(run, run.measured(Lengths))["tokens"]
    return table_of([estimate("longest_prompt_tokens", int(lengths.max()), "counted")])
