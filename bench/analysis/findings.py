"""Everything that a report draws on, each part worked out once."""

from dataclasses import dataclass
from functools import cached_property

from bench.analysis.compare import Comparison, compare_sets
from bench.analysis.curves import TextCell, text_cells
from bench.analysis.share import SamplerCost, sampler_costs
from bench.analysis.speedup import Curve, all_curves
from bench.results.run import Run


@dataclass(frozen=True)
class Findings:
    run: Run

    @property
    def command(self) -> str:
        return str(self.run.header["command"][0])

    @cached_property
    def costs(self) -> list[SamplerCost]:
        return sampler_costs(self.run)

    @cached_property
    def curves(self) -> list[Curve]:
        return all_curves(self.run)

    @property
    def guessing(self) -> list[Curve]:
        """Optimistic forward's curves, and those of plain `fused` that stand beside them."""
        studies = {curve.study.name for curve in self.curves if curve.guesses}
        if self.command in ("advise", "selfcheck"):
            return []
        return [curve for curve in self.curves if curve.study.name in studies]

    @property
    def drafting(self) -> list[Curve]:
        return [curve for curve in self.curves if curve.strategy in ("lookup", "draft")]

    @cached_property
    def texts(self) -> list[TextCell]:
        """The first study of curves, which covers every set."""
        return [cell for study in self.run.measured("curves")[:1] for cell in text_cells(self.run, study)]

    def is_realistic(self, prompt_set: str) -> bool:
        return not self.run.sets[prompt_set]["looks_synthetic"]

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Each set against the last one. In a general run, each synthetic set against `prose`."""
        names = list(dict.fromkeys(cell.prompt_set for cell in self.texts))
        if self.command == "compare" and self.texts:
            *stand_ins, real = self.texts[0].study.sets
        elif realistic := [name for name in names if self.is_realistic(name)]:
            real = "prose" if "prose" in realistic else realistic[-1]
            stand_ins = [name for name in names if name not in realistic]
        else:
            return []
        return [compare_sets(self.run, self.texts, self.curves, name, real) for name in stand_ins]
