"""Run `tune` on the example log with a real llama-server, which is fetched if there is none on the PATH.

python -m tools.llama_server [tune's flags]
python -m tools.llama_server install
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from bench.render.words import short
from bench.runs.plan import SMALL

WORK = Path(__file__).parents[1] / "build" / "server"
LOG = Path(__file__).parents[1] / "examples" / "requests.jsonl"
BUILD = "9222"
_INSTALLED = WORK / "llama.cpp"


def found_program() -> str | None:
    return shutil.which("llama-server") or shutil.which("llama-server", path=_INSTALLED / "bin")


def program() -> str:
    if found := found_program():
        return found
    if not (conda := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)):
        raise ValueError("put llama-server on the PATH, or install micromamba or conda, which can fetch it")
    print(f"Installing llama.cpp {BUILD} from conda-forge in {_INSTALLED}", file=sys.stderr)
    where = ["--prefix", str(_INSTALLED), "--override-channels", "--channel", "conda-forge"]
    if subprocess.run(
        [conda, "create", "--yes", "--quiet", *where, f"llama.cpp={BUILD}"], stdout=sys.stderr
    ).returncode:
        raise ValueError("llama.cpp could not be installed: put a llama-server of your own on the PATH")
    return str(_INSTALLED / "bin" / "llama-server")


def gguf_of(model: str, precision: str = "Q8_0") -> Path:
    target = WORK / f"{short(model)}-{precision}.gguf"
    if not target.exists():
        from bench.engines.llama_cpp.to_gguf import write_gguf
        from decoder.models.checkpoint import open_checkpoint

        print(f"Writing {target}", file=sys.stderr)
        WORK.mkdir(parents=True, exist_ok=True)
        (checkpoint := open_checkpoint(model, None)).fetch_weights(None, None, None)
        write_gguf(checkpoint.folder, draft := target.with_suffix(".part"), precision)
        draft.replace(target)
    return target


def main(flags: list[str]) -> None:
    try:
        server = program()
    except ValueError as error:
        sys.exit(str(error))
    if flags != ["install"]:
        tune = [sys.executable, "-m", "bench", "tune", str(LOG), *flags]
        os.execv(sys.executable, [*tune, "--", server, "-m", str(gguf_of(SMALL)), "-np", "8", "-c", "8192"])


if __name__ == "__main__":
    main(sys.argv[1:])
