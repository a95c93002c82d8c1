"""`--minutes` as a limit. Whatever waits for a server gives up at the deadline, so no answer can overrun it."""

import math
import time
from dataclasses import dataclass
from typing import Self

_REPORTING_SECONDS, _REPORTING_SHARE = 5.0, 0.2


class OutOfTime(Exception):
    """The work in hand was dropped. What was finished before it stands."""


@dataclass(frozen=True)
class Deadline:
    at: float = math.inf  # by `time.monotonic`

    @classmethod
    def of(cls, minutes: float | None, started: float) -> Self:
        """Early enough to stop a server and write the report within `minutes`."""
        if minutes is None:
            return cls()
        return cls(started + 60 * minutes - min(_REPORTING_SECONDS, _REPORTING_SHARE * 60 * minutes))

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.at - time.monotonic())

    def check(self) -> None:
        if not self.seconds_left:
            raise OutOfTime


NO_DEADLINE = Deadline()
