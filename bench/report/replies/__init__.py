"""A report's first screen: the three questions, each answered from whichever experiments the run holds."""

from bench.render.document import Code, Element, Headline, Point
from bench.report.replies import prompts, speculation
from bench.runs.run import Run, once

QUESTIONS = prompts, speculation


@once
def replies(run: Run) -> list[Headline]:
    return [reply for question in QUESTIONS if (reply := question.reply(run))]


def what_next(run: Run) -> list[Element]:
    if not replies(run):
        return []
    text = "These figures don't carry over, since their samplers, drafting rules and costs differ. Measure yours:"
    command = "decoder-bench tune requests.jsonl -- YOUR LAUNCH COMMAND"
    return [Point("Serving with vLLM or llama-server?", text), Code(command)]
