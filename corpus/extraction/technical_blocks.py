"""Adds the listings, tables and formulas that belong to the selected text.

The classifier scores a block by how much it resembles prose, so it misses some of these, and the short lines between
them. Text with a listing or a formula missing is misleading.
"""

import numpy as np
from numba import int64, njit, uint64

from corpusmill.corpus.extraction import characters, tags
from corpusmill.corpus.extraction.blocks import (
    COMMON_FLAGS,
    ELEMENT,
    END_BLOCK,
    FIRST_BLOCK,
    FLAGS,
    LINKED,
    TEXT_END,
    get_text_start,
)
from corpusmill.corpus.extraction.features import BlockStatistics
from corpusmill.corpus.extraction.html_scanner import allocation_free_kernel
from corpusmill.corpus.extraction.structures import LISTING, PROSE, TABLE

_MAX_DISTANCE = 8  # in blocks, from kept text
_MAX_GAP = 3  # the longest run of prose blocks that is filled next to a technical block
_MIN_TABLE_SCORE = 0.02
_EXCLUDED = tags.NAVIGATION | tags.ASIDE | tags.FOOTER | tags.CONTROL | tags.FALLBACK


@allocation_free_kernel
def _has_formula(text: np.ndarray, start: int, end: int) -> bool:
    """Returns whether `text[start:end]` has a formula's placeholder, a TeX command or TeX between dollar signs."""
    dollar_count = 0
    for offset in range(start, end - 1):
        code_point, next_code_point = text[uint64(offset)], text[uint64(offset + 1)]
        if code_point != ord("\\") and ord("$") != next_code_point < characters.FIRST_PLACEHOLDER:
            continue
        if next_code_point >= characters.FIRST_PLACEHOLDER:
            return True
        if code_point == ord("\\") and (
            next_code_point in (ord("("), ord("[")) or (dollar_count and 97 <= next_code_point <= 122)
        ):
            return True
        if next_code_point == ord("$") and dollar_count and code_point > 32 and not ord("0") <= code_point <= ord("9"):
            return code_point != ord("$") or end - start > 8
        dollar_count += next_code_point == ord("$")
    return False


@njit(cache=True)
def keep_technical_blocks(
    kept: np.ndarray,
    scores: np.ndarray,
    text: np.ndarray,
    elements: np.ndarray,
    blocks: np.ndarray,
    statistics: BlockStatistics,
) -> None:
    """Sets `kept` for the technical blocks near kept text, and for the short gaps between them and that text."""
    block_types, ends = statistics.structures.block_types, statistics.structures.ends
    is_technical, is_candidate = np.zeros((2, len(blocks)), np.bool_)
    for first in range(len(blocks)):
        end = ends[first] or first + 1
        if not ends[first] and block_types[first] != PROSE:
            continue
        if not ends[first] and not _has_formula(text, int64(get_text_start(blocks, first)), blocks[first, TEXT_END]):
            continue
        length = linked_length = kept_length = mass = 0.0
        for block in range(first, end):
            length, linked_length = length + statistics.lengths[block], linked_length + blocks[block, LINKED]
            kept_length += statistics.lengths[block] * kept[block]
            mass += statistics.lengths[block] * scores[block]
        is_technical[first:end] = True
        if kept_length > (0 if block_types[first] == LISTING else 0.3 * length):
            kept[first:end] = True
        is_excluded = elements[blocks[first, ELEMENT], FLAGS] & _EXCLUDED or 2 * linked_length > length
        is_candidate[first:end] = not is_excluded and (block_types[first] != TABLE or mass > _MIN_TABLE_SCORE * length)
    if not is_technical.any():
        return

    for step in (1, -1):  # each pass extends the kept text in one direction
        anchor = last_kept = -1  # the nearest kept prose block, and the nearest kept block
        for block in range(len(blocks)) if step > 0 else range(len(blocks) - 1, -1, -1):
            if is_candidate[block] and not kept[block] and anchor >= 0 and abs(block - last_kept) <= _MAX_DISTANCE:
                container = statistics.containers[anchor, 1 if block_types[block] == LISTING else 0]
                kept[block] = elements[container, FIRST_BLOCK] <= block < elements[container, END_BLOCK]
            if kept[block]:
                anchor, last_kept = block if block_types[block] == PROSE else anchor, block

    is_kept_group = np.zeros(len(blocks), np.bool_)
    for block in range(len(blocks)):
        is_kept_group[statistics.groups[block]] |= kept[block]
    last_kept = -1
    for block in range(len(blocks)):
        if not kept[block]:
            continue
        if last_kept >= 0 and block - last_kept <= _MAX_GAP + 1 and (is_technical[block] or is_technical[last_kept]):
            for gap in range(last_kept + 1, block):
                is_similar = is_kept_group[statistics.groups[gap]] or blocks[gap, COMMON_FLAGS] & tags.HEADING
                is_link = 2 * blocks[gap, LINKED] > statistics.lengths[gap]
                kept[gap] = is_similar and not is_link and not blocks[gap, COMMON_FLAGS] & (_EXCLUDED | tags.HIDDEN)
        last_kept = block
