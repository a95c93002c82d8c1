"""Run a check on a real llama-server, which is fetched if there is none on the PATH.

tour      measure one server, ask `replay` for the best flags, and measure those
loop      put `replay`'s projection beside the measurement
same      measure two identical servers, as a control
streams   set the client's clock against the server's at 64 streams
install   only fetch llama-server
"""

import argparse
import os
import signal
import sys
from importlib import import_module
from pathlib import Path

from bench.commands.flags import number
from bench.engines.llama_cpp.launch import Llama
from bench.runs.plan import SMALL
from tools.real_server import launch
from tools.real_server.rig import Rig

_TOKENS = {"tour": 96, "loop": 128, "same": 32, "streams": 16, "install": 0}


def main() -> int:
    verbatim = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("python -m tools.real_server", description=__doc__, formatter_class=verbatim)
    parser.add_argument("check", nargs="?", choices=_TOKENS, default="tour")
    parser.add_argument("--model", default=SMALL, help="a SmolLM2 on the hub, or any .gguf file")
    parser.add_argument("--precision", choices=("Q8_0", "F16", "BF16", "F32"), default="Q8_0")
    parser.add_argument("--threads", type=number(int, 1), metavar="N", help="default: llama-server's")
    parser.add_argument("--max-new-tokens", type=number(int, 2), metavar="N")
    parser.add_argument("--pairs", type=number(int, 1), metavar="N", help="for every run, in place of its own length")
    parser.add_argument("--out", type=Path, default=Path(), metavar="DIR", help="the root of results/ and reports/")
    args = parser.parse_args()
    os.environ.pop("OPENAI_API_KEY", None)  # these servers have no use for it
    for stop in (signal.SIGTERM, signal.SIGHUP):  # so that the servers are stopped then too
        signal.signal(stop, signal.default_int_handler)
    try:
        program = launch.program()
        if args.check != "install":
            llama = Llama(program, launch.gguf_of(args.model, args.precision), args.threads)
            rig = Rig(llama, Path(args.out), args.max_new_tokens or _TOKENS[args.check], args.pairs)
            import_module(f"tools.real_server.{args.check}").main(rig)
    except (ValueError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
