"""Where a replay had got to, so that a killed one goes on from there.

What drafters remember is made of the log's tokens, which results never hold. So it lies in the user's cache, for
them alone, until the replay ends.
"""

import hashlib
import os
import pickle
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

_LEAST_SECONDS, _MOST_SHARE = 3, 0.05  # between two, and of the time
_ABANDONED_SECONDS = 7 * 24 * 3600


class Checkpoint:
    def __init__(self, run_folder: Path, is_resuming: bool) -> None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "decoder-bench" / "replays"
        self._path = cache / hashlib.sha256(os.fsencode(run_folder.resolve())).hexdigest()[:16]
        self._due = time.monotonic() + _LEAST_SECONDS
        with suppress(OSError):
            for path in cache.iterdir():
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
        if not is_resuming:
            self.remove()

    def load(self) -> Any:
        """None if there is none, and then the work is done again."""
        with suppress(OSError), self._path.open("rb") as file:
            return pickle.load(file)
        return None

    def save_if_due(self, state: object) -> None:
        if (started := time.monotonic()) < self._due:
            return
        with suppress(OSError):  # a full or read-only cache must not stop the replay
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with (draft := self._path.with_suffix(".part")).open("wb") as file:
                pickle.dump(state, file, pickle.HIGHEST_PROTOCOL)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
        self._due = time.monotonic() + max(_LEAST_SECONDS, (time.monotonic() - started) / _MOST_SHARE)

    def remove(self) -> None:
        with suppress(OSError):
            for path in (self._path, self._path.with_suffix(".part")):
                path.unlink(missing_ok=True)
