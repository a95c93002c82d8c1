"""vLLM's `suffix`: k tokens after the longest match, in the request itself or in a ring of earlier answers.

The ring is reached through two hash tables, keyed on the last four tokens and the last two. Their sizes and hash are
vLLM's, because a collision there costs a candidate.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bench.costs import LONGEST_DRAFT
from bench.engines.drafting.index import Ints
from bench.engines.drafting.simulator import DrafterSimulator, Drafting, Steps
from bench.engines.drafting.transcript import Transcript
from bench.engines.vllm.flags import LONGEST_VLLM_MATCH, VLLM, vllm_flags
from decoder._jit.compile import int64, kernel

_KEY_SIZES = (4, 2)
_SLOTS = 8  # in a bucket. Answers take turns at them
_CANDIDATES = len(_KEY_SIZES) * _SLOTS
_PROMPT_KEPT = 3  # tokens stored ahead of an answer
_MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64
_POSITION_BITS = 32  # a table entry is an answer's number, then a position in the ring: so larger is newer
_POSITION = 2**_POSITION_BITS - 1
_NONE = -1  # an empty slot, and the gap between two answers
_LARGEST_RING = 2**24  # its tables take 512 MB


@kernel
def _bucket(tokens: Ints, place: int, size: int, buckets: int) -> int:
    value = int64(0)
    for back in range(1, size + 1):
        value = (value ^ tokens[place - back]) * _MULTIPLIER
    return (value ^ value >> 29) & (buckets - 1)


@kernel
def _remember(ring: Any, tables: Ints, answer: Ints, head: int, number: int) -> None:
    for place in range(len(answer)):
        ring[head + place] = answer[place]
        for table, size in enumerate(_KEY_SIZES):
            if place >= size:
                bucket = _bucket(answer, place, size, tables.shape[1])
                tables[table, bucket, number % _SLOTS] = number << _POSITION_BITS | head + place
    ring[head + len(answer)] = _NONE


@kernel
def _candidates(ring: Any, tables: Ints, tokens: Ints, place: int, depth: int, entries: Ints, lengths: Ints) -> int:
    """Fills `entries` with the ring's matches and `lengths` with how long each is, and returns their count."""
    count = 0
    for table, size in enumerate(_KEY_SIZES):
        if place < size:
            continue
        for entry in tables[table, _bucket(tokens, place, size, tables.shape[1])]:
            position, length = entry & _POSITION, 0
            if entry == _NONE or ring[position] == _NONE:
                continue
            while length < min(depth, place, position) and ring[position - 1 - length] == tokens[place - 1 - length]:
                length += 1
            is_new = length >= size
            for earlier in entries[:count]:
                is_new &= earlier & _POSITION != position
            if is_new:
                entries[count], lengths[count] = entry, length
                count += 1
    return count


@kernel
def _vote(ring: Any, voters: Ints, count: int, nominees: Ints, chain: Ints) -> tuple[int, int]:
    """Token by token, follow most of the first `count` voters, the newest on a tie. Returns length and votes won."""
    total = 0
    for offset in range(len(chain)):
        for voter in range(count):
            position = (voters[voter] & _POSITION) + offset
            nominees[voter] = ring[position] if position < len(ring) else _NONE
        most, newest = 0, _NONE
        for voter in range(count):
            votes = 0
            for nominee in nominees[:count]:
                votes += nominee == nominees[voter]
            if nominees[voter] != _NONE and (votes, voters[voter]) > (most, newest):
                most, newest, chain[offset] = votes, voters[voter], nominees[voter]
        if not most:
            return offset, total
        total, kept = total + most, 0
        for voter in range(count):
            if nominees[voter] == chain[offset]:
                voters[kept] = voters[voter]
                kept += 1
        count = kept
    return len(chain), total


@kernel
def _best_chain(ring: Any, count: int, scratch: Ints, chain: Ints, draft: Ints) -> tuple[int, int]:
    """For each match length, those at least that long vote. The most votes a voter wins, the longer match on a tie.

    Fills `draft`, and returns its length and the match's.
    """
    entries, lengths, voters, nominees = scratch[0], scratch[1], scratch[2], scratch[3]
    best_votes, best_voters, best_match, drafted = -1, 1, 0, 0
    for candidate in range(count):
        match, voting, is_first = lengths[candidate], 0, True
        for other in range(count):
            is_first &= other >= candidate or lengths[other] != match
            if lengths[other] >= match:
                voters[voting] = entries[other]
                voting += 1
        if is_first:
            length, votes = _vote(ring, voters, voting, nominees, chain)
            if (votes * best_voters, match) > (best_votes * voting, best_match):
                best_votes, best_voters, best_match, drafted = votes, voting, match, length
                for offset in range(length):
                    draft[offset] = chain[offset]
    return drafted, best_match


@kernel
def _walk(
    ring: Any, tables: Ints, depth: int, tokens: Ints, local: tuple[Ints, Ints, Ints], scratch: Ints, drafts: Ints
) -> tuple[int, int]:
    (local_lengths, local_sources, _), chain, draft = local, drafts[0], drafts[1]
    start = len(tokens) - len(local_lengths)
    place, steps, accepted = start + 1, 0, 0
    while place < len(tokens):
        own_length, source = local_lengths[place - start], local_sources[place - start]
        count = longest = length = match = 0
        if len(ring) and own_length < depth:
            count = _candidates(ring, tables, tokens, place, depth, scratch[0], scratch[1])
        for candidate in range(count):
            longest = max(longest, scratch[1, candidate])
        if longest > own_length:
            length, match = _best_chain(ring, count, scratch, chain, draft)
        if match <= own_length:
            length = min(len(draft), place - source) if own_length else 0
            for offset in range(length):
                draft[offset] = tokens[source + offset]
        draft[length:] = tokens[place - 1]
        agreed = 0
        while agreed < min(len(draft), len(tokens) - place) and draft[agreed] == tokens[place + agreed]:
            agreed += 1
        steps, accepted, place = steps + 1, accepted + agreed, place + agreed + 1
    return steps, accepted


class _Memory:
    def __init__(self, depth: int, k: int, corpus: int) -> None:
        self._depth, self._k = depth, k
        self._ring = np.full(corpus if depth > 1 else 0, _NONE, np.int32)
        buckets = 1 << (max(16, len(self._ring) // 4) - 1).bit_length()
        self._tables = np.full((len(_KEY_SIZES), buckets, _SLOTS), _NONE, np.int64)
        self._scratch, self._drafts = np.zeros((4, _CANDIDATES), np.int64), np.zeros((2, k), np.int64)
        self._head = self._answers = 0

    def steps(self, request: Transcript) -> Steps:
        local, by_draft = request.match(self._depth), np.zeros(self._k + 1, np.int64)
        by_draft[self._k], accepted = _walk(
            self._ring, self._tables, self._depth, request.tokens, local, self._scratch, self._drafts
        )
        if len(self._ring):
            answer = request.tokens[max(request.start - _PROMPT_KEPT, len(request.tokens) - len(self._ring) + 1, 0) :]
            if self._head + len(answer) >= len(self._ring):
                self._head = 0
            _remember(self._ring, self._tables, answer, self._head, self._answers)
            self._head, self._answers = self._head + len(answer) + 1, self._answers + 1
        return Steps(by_draft, accepted)


@dataclass(frozen=True)
class VllmSuffix(DrafterSimulator):
    """The newest token fills the draft up, so every step verifies k."""

    name = "vllm/suffix"
    releases = (VLLM,)
    remembers = True

    depth: int = 24
    k: int = 8
    corpus: int = 2**20

    def __post_init__(self) -> None:
        self._require("depth", 1, LONGEST_VLLM_MATCH)
        self._require("k", 1, LONGEST_DRAFT)
        self._require("corpus", 0, _LARGEST_RING)

    @classmethod
    def of(cls, given: dict[str, int]) -> Self:
        return cls(**{"k": min(cls.k, given.get("depth", cls.depth))} | given)

    def __str__(self) -> str:
        """Without the two that few people change."""
        return super().__str__().replace(f"depth={VllmSuffix.depth},", "").removesuffix(f",corpus={VllmSuffix.corpus}")

    @property
    def flags(self) -> str:
        changed = {"suffix_decoding_max_tree_depth": self.depth} if self.depth != VllmSuffix.depth else {}
        if self.corpus != VllmSuffix.corpus:
            changed["suffix_decoding_corpus_tokens"] = self.corpus
        return vllm_flags(method="suffix", num_speculative_tokens=self.k, **changed)

    def start(self) -> Drafting:
        return _Memory(self.depth, self.k, self.corpus).steps
