import math

from bench.render import words, write
from bench.render.charts import Panel, chart
from bench.render.document import Column, Heading, Table
from bench.render.table_files import csv_text, latex_text
from bench.stats.bootstrap import Estimate
from bench.stats.estimates import estimate, table_of


def table(*rows):
    return Table("gains", "Gains\n\\input{x}", [Column("name", "Name_1"), words.SPEEDUP], rows)


def test_an_estimate_is_three_numbers_in_csv():
    text = csv_text(table(["a,b", Estimate(1.5, 1.25, 2)], ["=1", Estimate(0.5, -math.inf, 0.75)], ["c", None]))
    assert text.splitlines() == [
        "Name_1,Speed-up,Speed-up low,Speed-up high",
        '"a,b",1.5,1.25,2',
        "'=1,0.5,,0.75",
        "c,,,",
    ]


def test_users_text_stays_text_in_latex():
    lines = latex_text(table(["[a] --b $&%#^~{}\\x<|>", Estimate(1.5, 1.25, 2)])).splitlines()
    assert lines[0] == r"% Gains\textbackslash{}n\textbackslash{}input\{x\}"
    assert lines[2:] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"Name\_1 & Speed-up \\",
        r"\midrule",
        r"{[}a] -{}-b \$\&\%\#\textasciicircum{}\textasciitilde{}\{\}\textbackslash{}x\textless{}\textbar{}"
        r"\textgreater{} & 1.50$\times$ (1.25 to 2.00) \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_a_report_has_each_format_and_a_later_one_removes_only_those(tmp_path, monkeypatch):
    def files():
        return sorted(path.name for path in tmp_path.glob("*/*"))

    monkeypatch.setattr(write, "FIGURE_FORMATS", ("png", "svg", "pdf"))
    points = table_of([estimate("speedup", 1.1, "timed", temperature=0)])
    figure = chart("sweep", "Does it pay?", [Panel("日本", points, words.TEMPERATURE, words.SPEEDUP)])
    write.write_report([Heading("A run", 1), *figure, table(["a", 1.0])], tmp_path)
    assert files() == ["gains.csv", "gains.tex", "sweep.pdf", "sweep.png", "sweep.svg"]
    assert "In the figure, [1] stands for 日本." in (tmp_path / "index.html").read_text()

    (tmp_path / "tables/gains.tex").write_text("edited for a paper")
    write.write_report([Heading("A run", 1)], tmp_path)
    assert files() == ["gains.tex"]
