"""The control: two identical servers should come out unresolved."""

from bench.experiments.server.race import cells
from tools.real_server.rig import Rig


def main(rig: Rig) -> None:
    with rig.llama.servers("", "", slots=2) as urls:
        grid = "--prompts", "chat", "prose", "--temperatures", "0,0.3,0.7,1,1.3", "--concurrency", "1,2"
        found = cells(rig.measure("server-same", urls, *grid, length="--pairs 5", shown=False))
    speedups, unresolved = [cell.speedup.value for cell in found], sum(cell.verdict == "unresolved" for cell in found)
    print(
        f"Two identical servers: {unresolved} of {len(found)} cells are unresolved. Their speed-ups run from "
        f"{min(speedups):.3f}× to {max(speedups):.3f}×, and the noise floor is at most "
        f"±{max(cell.gain.floor for cell in found):.1%}."
    )
