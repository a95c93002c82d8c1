from bench.lab.threads import best_threads
from bench.render import words
from bench.render.document import Findings
from bench.runs.run import Run


def findings(run: Run) -> Findings:
    best = {words.short(model): count for model in run.conditions.models if (count := best_threads(run, model))}
    found = [f"{words.counted(count, 'thread')} for {model}" for model, count in best.items()]
    return Findings(checks=[f"Plain decoding was fastest on {words.listed(found)}."] if found else [])
