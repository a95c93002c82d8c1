"""The steps of a drafter that keeps no state: its draft at each place is a copy from earlier in the request."""

import numpy as np

from bench.engines.drafting.index import Ints
from bench.engines.drafting.simulator import Steps
from bench.engines.drafting.transcript import Transcript
from decoder._jit.compile import kernel


@kernel
def _walk(tokens: Ints, start: int, sources: Ints, lengths: Ints, loops: bool, by_draft: Ints) -> int:
    place, accepted = start + 1, 0
    while place < len(tokens):
        source, length = sources[place - start], lengths[place - start]
        agreed = 0
        while agreed < min(length, len(tokens) - place):
            # A loop's next turn is the tokens that were just accepted.
            copied = source + agreed if loops else min(source + agreed, place - 1)
            if tokens[copied] != tokens[place + agreed]:
                break
            agreed += 1
        by_draft[length] += 1
        accepted += agreed
        place += agreed + 1
    return accepted


def copied_drafts(request: Transcript, sources: Ints, lengths: Ints, longest: int, *, loops: bool = False) -> Steps:
    """Each place in the answer drafts `lengths` tokens, from 0 to `longest`, starting at `sources`.

    A copy that reaches the newest token repeats that token, or with `loops` starts again.
    """
    by_draft = np.zeros(longest + 1, np.int64)
    return Steps(by_draft, _walk(request.tokens, request.start, sources, lengths, loops, by_draft))
