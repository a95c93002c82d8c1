"""Runs a command, and ends it with all that it started once our standard input closes.

The system closes it even when our parent is killed outright. This file is run by its path, and imports nothing of ours.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil

_STOP_SECONDS = 10
_PR_SET_CHILD_SUBREAPER = 36


def _end_descendants() -> None:
    for signal_number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        for child in (children := psutil.Process().children(recursive=True)):
            with suppress(psutil.Error):
                child.send_signal(signal_number)
        psutil.wait_procs(children, _STOP_SECONDS)


def main(command: list[str]) -> int:
    if sys.platform == "linux":  # so that a worker whose parent has died is still ours
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    is_over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: is_over.set())
    try:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}")
        return 127

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        is_over.set()

    for wait in (lambda: os.read(0, 1), server.wait):
        threading.Thread(target=end_after, args=(wait,), daemon=True).start()
    is_over.wait()
    status = server.returncode
    _end_descendants()
    return 128 - status if status and status < 0 else status or 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
