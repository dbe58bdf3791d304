"""The most that a prefix cache could save."""

import numpy as np
from numpy.typing import NDArray

from workloads.prefixes import Ints, Prefixes
from workloads.requests import Requests

_ODD_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], dtype=np.uint64)


def best_cached_tokens(requests: Requests, block_size: int) -> Ints:
    """Each prompt's hit in one cache that never evicts, if every earlier row has been answered.

    As in vLLM, only whole blocks hit, and a prompt's last token is always computed.
    """
    hits = np.zeros(len(requests), dtype=np.int64) if requests.cached_tokens is None else requests.cached_tokens.copy()
    if (prefixes := requests.prefixes) is not None:
        rows = np.repeat(np.arange(len(requests)), np.diff(prefixes.offsets))
        computed = np.minimum(prefixes.named, requests.input_tokens + requests.output_tokens - 1)
        reach = np.minimum(prefixes.segment_ends(), computed[rows])
        np.maximum.at(hits, rows, np.minimum(reach, _earlier_maximum(_chain_hashes(prefixes, rows), reach)))
    np.minimum(hits, requests.input_tokens - 1, out=hits)
    return hits - hits % block_size


def _chain_hashes(prefixes: Prefixes, rows: Ints) -> NDArray[np.uint64]:
    """A hash of each id together with those before it in its request."""
    mixed = prefixes.ids.astype(np.uint64) + (prefixes.positions().astype(np.uint64) + 1) * _ODD_MULTIPLIERS[0]
    for multiplier in _ODD_MULTIPLIERS:
        mixed = (mixed ^ (mixed >> 31)) * multiplier
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed ^ (mixed >> 31))])
    hashes: NDArray[np.uint64] = sums[1:] - sums[prefixes.offsets[rows]]
    return hashes


def _earlier_maximum(keys: NDArray[np.uint64], values: Ints) -> Ints:
    """The largest value among the earlier cells with the same key, or 0."""
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    # Each key's values are lifted above all those before, so that one running maximum serves every key.
    floor = np.cumsum(np.append(False, keys[1:] != keys[:-1])) * (values.max(initial=0) + 1)
    running = np.maximum.accumulate(values[order] + floor)
    earlier = np.zeros(len(keys), dtype=np.int64)
    earlier[order[1:]] = np.maximum(running[:-1] - floor[1:], 0)
    return earlier
