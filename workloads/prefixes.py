"""Which tokens requests have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

Prefix = tuple[list[int], Sequence[int], int]
"""A request's ids, the token position at which each id's segment ends, and how many leading tokens are named."""


@dataclass(frozen=True, eq=False)
class Prefixes:
    """An id for each segment of each request. Request i owns `ids[offsets[i]:offsets[i + 1]]`.

    Two requests share tokens as far as their leading ids agree, and no further than both name. An id may name only
    its segment's content, so it can recur after another prefix. Only a request's last segment may be shorter than the
    same id's in another request, as a conversation's is from turn to turn.
    """

    ids: Ints
    offsets: Ints
    named: Ints
    ends: Ints | int
    """Where each of `ids` ends, or the length of every segment if they are all blocks of one size."""

    @classmethod
    def of_blocks(cls, ids: Ints, offsets: Ints, block_tokens: int, input_tokens: Ints) -> Prefixes:
        """From `hash_ids`, which name prompts only, and perhaps not their last, partial block."""
        return cls(ids, offsets, np.minimum(input_tokens, np.diff(offsets) * block_tokens), block_tokens)

    @classmethod
    def of_segments(cls, ids: Ints, ends: Ints, present: NDArray[np.bool_]) -> Prefixes | None:
        """From tables with a row for each request and a column for each segment that it may have."""
        if not present.any():
            return None
        return cls(ids[present], offsets_of(present.sum(axis=1)), (ends * present).max(axis=1), ends[present])

    def positions(self) -> Ints:
        """The place of each of `ids` within its request."""
        return np.arange(len(self.ids)) - np.repeat(self.offsets[:-1], np.diff(self.offsets))

    def segment_ends(self) -> Ints:
        return (self.positions() + 1) * self.ends if isinstance(self.ends, int) else self.ends

    def take(self, rows: NDArray[np.intp]) -> Prefixes:
        counts = np.diff(self.offsets)[rows]
        offsets = offsets_of(counts)
        cells = np.arange(offsets[-1]) + np.repeat(self.offsets[rows] - offsets[:-1], counts)
        ends = self.ends if isinstance(self.ends, int) else self.ends[cells]
        return Prefixes(self.ids[cells], offsets, self.named[rows], ends)

    def slice(self, start: int, stop: int) -> list[Prefix | None]:
        offsets = self.offsets[start : stop + 1]
        if len(offsets) < 2:
            return []
        ids = self.ids[offsets[0] : offsets[-1]].tolist()
        rows = zip(pairwise((offsets - offsets[0]).tolist()), self.named[start:stop].tolist(), strict=True)
        if isinstance(block := self.ends, int):
            return [
                (ids[begin:end], range(block, (end - begin) * block + 1, block), named) if end > begin else None
                for (begin, end), named in rows
            ]
        ends = block[offsets[0] : offsets[-1]].tolist()
        return [(ids[begin:end], ends[begin:end], named) if end > begin else None for (begin, end), named in rows]


def offsets_of(counts: Ints) -> Ints:
    offsets = np.zeros(len(counts) + 1, dtype=np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets
