"""The control: two identical servers should come out unresolved."""

from bench.commands.server import ServerOptions
from bench.experiments.server.race import cells
from tools.real_server.rig import Rig


def main(rig: Rig) -> None:
    with rig.llama.servers("", "", slots=2) as urls:
        ladder = 0, 0.3, 0.7, 1, 1.3
        options = ServerOptions(urls=urls, prompts=("chat", "prose"), temperatures=ladder, concurrency=(1, 2), pairs=5)
        found = cells(rig.measure("server-same", options))
    speedups, unresolved = [cell.speedup.value for cell in found], sum(cell.verdict == "unresolved" for cell in found)
    print(
        f"Two identical servers: {unresolved} of {len(found)} cells are unresolved. Their speed-ups run from "
        f"{min(speedups):.3f}× to {max(speedups):.3f}×, and the noise floor is at most "
        f"±{max(cell.gain.floor for cell in found):.1%}."
    )
