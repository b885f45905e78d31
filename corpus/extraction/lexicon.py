"""Hashed lexicons: the learned log-odds that a word or class token occurs in main text."""

import numpy as np
from numba import int64, njit, uint64

TOKEN_ID_BITS = 21
TOKEN_ID_COUNT = 1 << TOKEN_ID_BITS


@njit(cache=True)
def compute_token_id(token_hash: int) -> int:
    """Maps `token_hash` to an index into a lexicon, by Fibonacci hashing."""
    return int64((uint64(token_hash) * uint64(0x9E3779B97F4A7C15)) >> uint64(64 - TOKEN_ID_BITS))


@njit(cache=True)
def aggregate_weights(token_ids: np.ndarray, ends: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the mean, minimum, maximum and first weight of each segment of `token_ids`, as four rows.

    `ends` holds the end index of each segment. The length of `weights` must be a power of two.
    """
    summary = np.zeros((4, len(ends)), np.float32)
    start, mask = 0, len(weights) - 1
    for segment in range(len(ends)):
        total = minimum = maximum = 0
        for index in range(start, ends[segment]):
            weight = weights[uint64(token_ids[uint64(index)] & mask)]
            total, minimum, maximum = total + weight, min(minimum, weight), max(maximum, weight)
        if ends[segment] > start:
            summary[0, segment], summary[1, segment], summary[2, segment] = (
                total / (ends[segment] - start),
                minimum,
                maximum,
            )
            summary[3, segment] = weights[token_ids[start] & mask]
        start = ends[segment]
    return summary
