"""The section on servers."""

import msgspec

from bench.engines import engine_named
from bench.experiments.server import costs_section, race_section, tables
from bench.experiments.server.cautions import cautions, client_share
from bench.experiments.server.race import cells
from bench.experiments.server.spec import Race
from bench.render import words
from bench.render.document import Element, Findings, Point
from bench.runs.run import Run


def _holds_for(study: Race) -> Point:
    served = words.listed(
        [*dict.fromkeys(f"{own.model} on {engine_named(own.engine).build(own)}" for own in study.servers)]
    )
    loads = words.listed([*map(str, study.concurrency)])
    answers = f"answers of up to {study.max_new_tokens} tokens ({words.filters(study.sampling)})"
    if study.as_logged:
        flags = f", but for {words.filters(study.sampling)}" if study.sampling else ""
        logged = f"the requests of {words.listed(study.as_logged)} as they were logged{flags}"
        answers = logged if study.as_logged == study.sets else f"{logged}, and otherwise {answers}"
    return Point("This holds for", f"{served}, with {answers}, at concurrency {loads}, as measured by a client.")


def findings(run: Run) -> Findings:
    if not run.planned(Race):
        return Findings()
    (study,) = run.planned(Race)
    found = Findings(holds_for=[_holds_for(study)], data={"servers": msgspec.to_builtins(study.servers), "cells": []})
    if not run.blocks_of(study):
        return found
    if study.candidates or cells(run):
        found += (race_section if study.candidates else costs_section).findings(run, study)
    if study.candidates:
        found += costs_section.widths(run)
    share = client_share(run, study)
    checks: list[Element] = [tables.servers(study), f"At its busiest load, this program used {share:.1%} of one core."]
    return found + Findings(cautions=cautions(run, study), checks=checks, data={"client_share": share})
