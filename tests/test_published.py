"""What is committed for readers stays true: the reference report, and the docs' examples and links."""

import json
import re
from pathlib import Path

import pytest

from bench.cli import main, parse
from bench.render.document import Table
from bench.render.write import csv_text, markdown
from bench.report.pages import appendix, first_page, tables
from bench.studies import open_run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "prompts/README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNS = [ROOT / "results/reference", *sorted(ROOT.glob("examples/results/*"))]


@pytest.mark.parametrize("folder", RUNS, ids=lambda run: run.name)
def test_committed_reports_are_current(folder):
    run, report = open_run(folder), folder.parents[1] / "reports" / folder.name
    remedy = f"run `decoder-bench report {folder} --out {folder.parents[1]}`"
    pages = {"README.md": first_page(run), "appendix.md": appendix(run)}
    pages = {name: markdown([e for e in page if not isinstance(e, Table) or e.rows]) for name, page in pages.items()}
    assert pages == {path.name: path.read_text(encoding="utf-8") for path in report.glob("*.md")}, remedy
    written = {f"{table.name}.csv": csv_text(table) for table in tables(run)}
    assert written == {path.name: path.read_text(encoding="utf-8") for path in report.glob("tables/*.csv")}


def test_the_reference_page_is_short():
    assert len((ROOT / "reports/reference/README.md").read_text(encoding="utf-8").split()) < 2500


def test_predict_uses_the_reference_curves_by_default(capsys):
    assert main(["predict", "--step-ms", "4.535", "--sampler-ms", "1.009", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (round(found["sampler_share"], 3), round(found["break_even_hit_rate"], 3)) == (0.182, 0.806)
    assert "run reference" in found["curves"]
    assert {"filler", "prose"} <= {projection["prompt_set"] for projection in found["projections"]}


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_python_examples_run(page, capsys):
    exec("\n".join(examples(page)), {})
    assert capsys.readouterr().out.strip()


def test_commands_in_the_docs_parse():
    commands = [
        c for page in PAGES for c in re.findall(r"^decoder-bench (.*?)(?: +#.*)?$", page.read_text(), re.MULTILINE)
    ]
    assert len(commands) > 5
    for command in commands:
        parse(command.split())


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^):#]+)[)#]", page.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
