"""Each setting as a point: what it saves against what it drafts."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from bench.experiments.replay.analyse import Replayed
from bench.experiments.replay.choice import Choice
from bench.render import style
from bench.runs.run import grouped

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#332288", "#56B4E9", "#E69F00")


def draw_settings(log: Replayed, found: Sequence[Choice], figure: Figure) -> None:
    whole, by_engine = log.whole, grouped(log.study.settings, lambda setting: setting.engine)
    chosen = {choice.setting.name for choice in found if choice.advice.verdict == "on"}
    panels = figure.subplots(1, len(by_engine), sharey=True, squeeze=False)[0]
    for axes, (engine, settings) in zip(panels, by_engine.items(), strict=True):
        for number, (rule, own) in enumerate(grouped(settings, lambda setting: setting.rule).items()):
            steps, drafted = (np.array([whole.total(s, field) for s in own]) for field in ("steps", "drafted"))
            x, y = drafted / steps, whole.tokens / steps
            look = style.MARKERS[number % len(style.MARKERS)]
            axes.plot(x, y, look, color=_COLOURS[number % len(_COLOURS)], ms=5, label=rule.partition("/")[2])
            for marked, ring in (([s.is_default for s in own], "s"), ([s.name in chosen for s in own], "o")):
                axes.plot(x[marked], y[marked], ring, mfc="none", mec="black" if ring == "o" else "#999999", ms=12)
        axes.set_xscale("symlog", linthresh=1)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        widest = max(axes.get_xlim()[1], 1)
        axes.set_xticks([tick for tick in (0, 0.5, 1, 2, 4, 8, 16, 32, 64, 256, 1024) if tick <= widest])
        axes.set(title=engine, xlabel="Tokens drafted a step")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, fontsize=8)
    panels[0].set_ylabel("Tokens written a step")
