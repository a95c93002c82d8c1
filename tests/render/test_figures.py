"""Declared charts, checked on what matplotlib really draws."""

import math
import random
import re
from itertools import combinations, product

import matplotlib
import numpy as np
import pytest
from matplotlib.text import Text

from bench.render import words
from bench.render.charts import Panel, chart
from bench.render.document import Column
from bench.render.figures import layout, looks, scales
from bench.stats.bootstrap import Estimate
from bench.stats.estimates import estimate, table_of

VOCABULARY, CONCURRENCY = Column("vocabulary", "Vocabulary", "{:,}"), Column("concurrency", "Requests at once")
SHARE, MICROSECONDS = Column("share", "Share of a token", "{:.1%}"), Column("microseconds", "Time, µs", "{:,.0f}")
NUMBER = re.compile(r"[-+]?\d[\d,]*(\.\d+)?[%×]?")
PLACES = {
    words.TEMPERATURE: (0, 0.05, 0.1, 0.2, 0.7, 1, 1.5),
    VOCABULARY: (32000, 49152, 128256, 151936, 262144),
    CONCURRENCY: (1, 2, 4, 8, 32, 64),
    words.SAMPLER: ("fused", "W" * 70, "a/long/path/" * 12 + "one.py", "a/long/path/" * 12 + "two.py"),
}


def point(value, basis="timed", margin=0.02, **keys):
    return estimate("speedup", Estimate(value, value - margin, value + margin), basis, **keys)


def sweep(*rows, x=words.TEMPERATURE, **more):
    return Panel("A panel", table_of(rows), x, words.SPEEDUP, [words.PROMPT_SET], **{"level": 1} | more)


def drawn(*panels, formats=()):
    plots = chart("name", "A question that is long enough to need a second line of its own? " * 2, panels)
    return layout.draw(plots[0], looks.named_colours(plots), formats)


def legend_of(figure):
    return [text.get_text() for legend in figure.legends for text in legend.get_texts()]


def markers(axes):
    """Each point's place, with the line that draws it."""
    lines = [line for line in axes.lines if line.get_marker() != "None"]
    return {(x, y): line for line in lines for x, y in line.get_xydata().tolist() if not math.isnan(x)}


def random_panels(chance, sets):
    syllables = ("question", "_", "WW", " ", "$x$", "-", ".jsonl", "日本語", "é", "\n")
    names = ["".join(chance.choices(syllables, k=chance.choice([2, 9, 30]))) + str(n) for n in range(sets)]
    x, y = [*PLACES][sets % 4], chance.choice([words.SPEEDUP, SHARE, MICROSECONDS])
    size, spread = {words.SPEEDUP: 1, SHARE: 0.05, MICROSECONDS: 900}[y], chance.choice([0.002, 0.2, 1.5])
    for title in chance.choices(names, k=chance.choice([1, 2, 3, 4])):
        rows = []
        for name, place in product(names, chance.sample(PLACES[x], chance.randint(1, len(PLACES[x])))):
            value = size * chance.lognormvariate(0, spread)
            usual = Estimate(value, value / (1 + spread / 4), value * (1 + spread / 4))
            found = chance.choice([usual] * 5 + [value, Estimate(value, -math.inf, math.inf), None]) if rows else usual
            keys = {"prompt_set": name, x.key: place, "resized": chance.random() < 0.3}
            rows.append(estimate(y.key, found, chance.choice(["timed", "projected"]), **keys))
        level = 1 if y is words.SPEEDUP else None
        yield Panel(title, table_of(rows), x, y, [words.PROMPT_SET], level, log_y=y is MICROSECONDS)


@pytest.mark.parametrize("sets", range(1, 9))
def test_ticks_are_numbers_and_no_text_is_cut_or_overlaps(sets):
    figure = drawn(*random_panels(random.Random(sets), sets)).figure
    with matplotlib.rc_context({"text.hinting": "no_hinting"}):
        figure.draw_without_rendering()
        texts = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
        boxes = [(text.get_text(), text.get_window_extent()) for text in texts]
    boxes += [("a panel", axes.bbox) for axes in figure.axes]

    assert [name for name, box in boxes if not all(figure.bbox.contains(*corner) for corner in box.corners())] == []
    assert [(one[0], other[0]) for one, other in combinations(boxes, 2) if one[1].overlaps(other[1])] == []
    assert len({*legend_of(figure)}) == len(legend_of(figure)) >= sets - 1
    first = figure.axes[0]
    for axis in [first.xaxis] if first.yaxis_inverted() else [first.xaxis, first.yaxis]:
        labels = [label.get_text() for label in axis.get_ticklabels()]
        assert labels
        assert all(map(NUMBER.fullmatch, labels)), labels
        numbers = [float(label.rstrip("%×").replace(",", "")) / (100 if "%" in label else 1) for label in labels]
        assert numbers == pytest.approx(axis.get_ticklocs())


def test_panels_share_their_axes_and_points_sit_at_their_true_places():
    near = sweep(point(1.1, temperature=0.1, prompt_set="a"), point(1.2, temperature=0.1, prompt_set="b"))
    far = sweep(point(0.5, temperature=1.5, prompt_set="a"))
    left, right = drawn(near, far).figure.axes
    assert (left.get_xlim(), left.get_ylim()) == (right.get_xlim(), right.get_ylim())
    assert left.get_xlim()[0] < 0
    assert [*markers(left)] == [(0.1, 1.1), (0.1, 1.2)]


def test_lines_of_one_point_each_are_listed_down_the_side():
    (axes,) = drawn(sweep(*(point(1.1, temperature=0.7, prompt_set=name) for name in "ab"))).figure.axes
    assert axes.get_title() == "A panel, T = 0.7"
    assert [*markers(axes)] == [(1.1, 0), (1.1, 1)]


def test_a_key_on_a_log_scale_has_ticks_at_the_measured_values():
    (axes,) = drawn(sweep(*(point(1.1, vocabulary=size) for size in (32064, 49152, 151936)), x=VOCABULARY)).figure.axes
    assert axes.get_xscale() == "log"
    assert [label.get_text() for label in axes.get_xticklabels()] == ["32,064", "49,152", "151,936"]


def test_names_are_listed_down_the_side_with_their_points_apart():
    rows = [point(1.1, sampler=name, prompt_set=prompts) for name in ("slow", "fast") for prompts in "ab"]
    (axes,) = drawn(sweep(*rows, x=words.SAMPLER)).figure.axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["slow", "fast"]
    assert sorted(round(y) for _, y in markers(axes)) == [0, 0, 1, 1]


@pytest.mark.parametrize("is_log", [False, True])
@pytest.mark.parametrize("values", [(0.5, 1.02), (0.97, 6.0), (0.999, 1.001), (0.1, 1.3)])
def test_a_speedup_axis_has_ticks_on_both_sides_of_one(values, is_log):
    panel = sweep(*(point(value, margin=0, temperature=value) for value in values), log_y=is_log)
    ticks = scales.value_scale([panel], 2.5, is_upright=True).ticks
    assert min(ticks) < 1 < max(ticks)


def test_neither_a_far_level_nor_one_wide_interval_squashes_the_data():
    rows = [point(6 + step / 10, temperature=step) for step in range(3)]
    figure = drawn(sweep(*rows, point(6, margin=500, temperature=3))).figure
    assert np.ptp(figure.axes[0].get_ylim()) < 1
    assert legend_of(figure) == [
        "95% interval",
        "interval runs off the axis",
        "1× is below the range shown",
    ]


@pytest.mark.parametrize(
    ("row", "is_hollow", "shape", "explained"),
    [
        ({}, False, "o", []),
        ({"basis": "corrected", "pairs": 4}, False, "o", []),
        ({"basis": "corrected", "pairs": 0}, True, "o", ["timed", "projected"]),
        ({"basis": "projected", "pairs": 4}, True, "o", ["timed", "projected"]),
        ({"basis": "counted"}, False, "o", ["timed", "counted"]),
        ({"resized": True}, False, "^", ["resized vocabulary"]),
        ({"warning": "loops"}, False, "x", ["many answers loop"]),
    ],
)
def test_a_marker_says_what_its_point_rests_on(row, is_hollow, shape, explained):
    figure = drawn(sweep(point(1.1, temperature=0), point(0.9, temperature=1, **row))).figure
    marker = markers(figure.axes[0])[1, 0.9]
    assert marker.get_marker() == shape
    assert (marker.get_markerfacecolor() == "white") == is_hollow
    assert [name for name in legend_of(figure) if name != "95% interval"] == explained


def test_a_crossover_is_marked_on_the_level_with_its_interval():
    found = {"a": Estimate(0.5, 0.4, 0.7), "b": Estimate(math.inf, math.inf, math.inf)}
    crossovers = table_of(estimate("crossover", at, "timed", prompt_set=name) for name, at in found.items())
    rows = [point(1.1 - step / 5, temperature=step, prompt_set="a") for step in (0, 1)]
    (axes,) = drawn(sweep(*rows, crossovers=crossovers)).figure.axes
    assert [place for place, line in markers(axes).items() if line.get_marker() == "D"] == [(0.5, 1)]
    assert [[0.4, 1], [0.7, 1]] in [line.get_xydata()[:2].tolist() for line in axes.lines]


def test_a_set_keeps_its_colour_in_all_of_a_reports_figures():
    def plot(*names):
        return chart("", "", [sweep(*(point(n + 1, temperature=n, prompt_set=name) for n, name in enumerate(names)))])

    plots = [*plot("mine", "yours", "prose"), *plot("yours")]
    first, second = (markers(layout.draw(p, looks.named_colours(plots), ()).figure.axes[0]) for p in plots)
    assert second[0, 1].get_color() == first[1, 2].get_color()
    assert len({line.get_color() for line in first.values()}) == 3


def test_rows_with_no_value_give_no_figure():
    assert chart("", "", [sweep(estimate("speedup", None, "timed", temperature=0)), sweep()]) == []


def test_files_hold_text_as_text_and_have_no_date(monkeypatch):
    panel = sweep(point(1.1, temperature=0, prompt_set="_$a$<b>日本"))
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    first = drawn(panel, formats=("png", "svg", "pdf"))
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1000000000")
    assert drawn(panel, formats=("png", "svg", "pdf")).files == first.files
    assert b">_$a$&lt;b&gt;[1]</text>" in first.files["svg"]
    assert first.marks == {"日本": "[1]"}
    assert b"/FontFile2" in first.files["pdf"]
