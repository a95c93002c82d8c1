"""Its studies are timed ones, so `speedup` measures them."""

from msgspec.structs import replace

from bench.engines.local.strategies import Arm
from bench.experiments.speculation.spec import Timed, optimistic, plain, timed
from bench.runs.plan import USUAL_SAMPLER, Choices, Preset, Presets

_PRESETS: Presets = {
    "delay": {
        "quick": Preset(6, 16, temperatures=(0.7,), sets=("prose",)),
        "default": Preset(100, 32, temperatures=(0.7,), sets=("prose",)),
        "full": Preset(220, 32, temperatures=(0.7,), sets=("prose",)),
    },
    "wrong guesses": {
        "quick": Preset(2, 16, temperatures=(0.7,), sets=("prose",)),
        "default": Preset(40, 32, temperatures=(0.7,), sets=("prose",)),
        "full": Preset(40, 32, temperatures=(0.7,), sets=("prose",)),
    },
    "slices": {
        "quick": Preset(3, 16, temperatures=(0.2,), sets=("prose",)),
        "default": Preset(50, 32, temperatures=(0.2,), sets=("prose",)),
        "full": Preset(110, 32, temperatures=(0.2,), sets=("prose",)),
    },
}
_INJECTED_DELAY = 0.03


def checks(request: Choices) -> list[Timed]:
    model, sampler = request.model, request.sampler or USUAL_SAMPLER
    cells = {
        name: _PRESETS[name][request.preset].cells(request) | {"purpose": name}
        for name in ("delay", "wrong guesses", "slices")
    }
    arms = [plain("best", sampler), Arm("delayed", "plain", sampler, "best", delay=_INJECTED_DELAY)]
    delay = timed("delay", model, arms, [("delayed", "best")], control_every=8, **cells["delay"])
    wrong = optimistic("wrong guesses", model, sampler, ["wait", "cancel"], control_every=1, **cells["wrong guesses"])
    wrong.arms = tuple(replace(arm, guesses="wrong") if arm.traits.is_optimistic else arm for arm in wrong.arms)
    cells["slices"] |= {"sampling": {"top_p": 0.9}, "stage": "slices and wholes", "control_every": 8}
    slices = optimistic("slices", model, sampler, ["cancel"], **cells["slices"])
    return [delay, wrong, slices, replace(slices, name="wholes", purpose="wholes", slice_tokens=slices.max_new_tokens)]
