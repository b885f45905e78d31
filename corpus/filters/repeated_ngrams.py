"""Counts the characters in each document's repeated token n-grams."""

import numba
import numpy as np

from corpusmill.corpus.filters.tokens import Tokens
from corpusmill.corpus.text.characters import HASH_BASE
from corpusmill.corpus.text.words import Words

_EMPTY = np.uint32(2**32 - 1)  # a slot of the hash table; above every index


def count_repeated_characters(
    tokens: Tokens | Words, tokens_per_word: np.ndarray, lengths: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the characters in the most frequent n-gram, and those in repeats of earlier n-grams.

    Both arrays have a row for each document and a column for each of `lengths`, which are in English words.
    `tokens_per_word` converts them to tokens, for each document.
    """
    sizes = np.rint(np.outer(tokens_per_word, lengths)).astype(np.int64)
    top_counts, duplicate_counts = np.zeros((2, *sizes.shape))
    max_token_count = int(np.diff(tokens.offsets).max(initial=1))
    table = np.empty(8 * max_token_count, np.uint32)  # unsigned, which avoids numba's checks for negative indices
    positions, groups, counts = np.empty((3, max_token_count), np.uint32)
    keys = np.empty(max_token_count, np.uint64)
    if lengths:
        arrays = tokens.hashes, tokens.lengths, tokens.is_unsegmented, tokens.offsets
        _find_repeats(*arrays, sizes, table, positions, keys, groups, counts, top_counts, duplicate_counts)
    return top_counts, duplicate_counts


@numba.njit(cache=True)
def _find_repeats(
    hashes: np.ndarray,
    lengths: np.ndarray,
    is_unsegmented: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    table: np.ndarray,
    positions: np.ndarray,
    keys: np.ndarray,
    groups: np.ndarray,
    counts: np.ndarray,
    top_counts: np.ndarray,
    duplicate_counts: np.ndarray,
) -> None:
    """An n-gram can recur only where its first n - 1 tokens do, so each size examines fewer positions than the last."""
    for document in range(len(sizes)):
        first, stop = offsets[document], offsets[document + 1]
        candidate_count = stop - first
        for position in range(candidate_count):
            positions[position], keys[position] = position, 0
        for size in range(1, sizes[document, -1] + 1):
            while candidate_count and first + positions[candidate_count - 1] + size > stop:
                candidate_count -= 1
            for index in range(candidate_count):
                keys[index] = (keys[index] + hashes[np.uint64(first + positions[index] + size - 1)]) * np.uint64(
                    HASH_BASE
                )
            if size == 1 and sizes[document, 0] > 1:
                continue  # most single words recur, so grouping them would eliminate few candidates
            _group_equal_keys(keys, candidate_count, table, groups, counts)

            kept_count = 0
            best_position, best_count = 0, 0
            for index in range(candidate_count):
                count = counts[groups[index]]
                if count > best_count:
                    best_position, best_count = positions[index], count
                target = np.uint64(kept_count)
                positions[target], keys[target], groups[target] = positions[index], keys[index], groups[index]
                kept_count += count > 1
            candidate_count = kept_count

            for column in range(sizes.shape[1]):
                if sizes[document, column] != size or not candidate_count:
                    continue
                for token in range(first + best_position, first + best_position + size):
                    top_counts[document, column] += best_count * (
                        lengths[token] + (token > first + best_position and not is_unsegmented[token])
                    )
                next_position = 0  # a repeat is skipped entirely, so no token counts twice
                for index in range(candidate_count):
                    if positions[index] < next_position:
                        continue
                    if counts[groups[index]] == 0:
                        next_position = positions[index] + size
                        for token in range(first + positions[index], first + next_position):
                            duplicate_counts[document, column] += lengths[token]
                    counts[groups[index]] = 0  # marks the n-gram as seen


@numba.njit(cache=True)
def _group_equal_keys(
    keys: np.ndarray, candidate_count: int, table: np.ndarray, groups: np.ndarray, counts: np.ndarray
) -> None:
    """Sets `groups[i]` to the first index that holds `keys[i]`, and `counts` at that index to the number that do."""
    mask = 1
    while mask < 4 * candidate_count - 1:
        mask = 2 * mask + 1
    for index in range(mask + 1):
        table[index] = _EMPTY
    for index in range(candidate_count):
        key = keys[index]
        slot = np.uint64(key >> np.uint64(32) & mask)
        while table[slot] != _EMPTY and keys[table[slot]] != key:
            slot = np.uint64(slot + np.uint64(1) & mask)
        group = min(table[slot], np.uint32(index))
        table[slot], groups[index], counts[index] = group, group, 0
        counts[group] += 1
