"""Finds the ranges of blocks that form code listings and data tables. Each is selected and written as a unit."""

from typing import NamedTuple

import numpy as np
from numba import int64, njit

from corpusmill.corpus.extraction import tags
from corpusmill.corpus.extraction.blocks import (
    CELL,
    CELLS,
    COMMON_FLAGS,
    ELEMENT,
    END_BLOCK,
    FIRST_BLOCK,
    FLAGS,
    LAST_ELEMENT,
    PARENT,
    SOURCE_NEWLINES,
    TAG,
    TEXT_END,
    ParsedPage,
    get_text_start,
)
from corpusmill.corpus.extraction.html_scanner import NEWLINE, SPACE, allocation_free_kernel
from corpusmill.corpus.extraction.tables import find_data_tables

PROSE, LISTING, TABLE, LINE_NUMBERS = range(4)  # block types

# The evidence that a block is code, from weakest to strongest. _STYLED is a monospace font or a code container's class.
_NONE, _NUMBERS, _STYLED, _CODE_TAG, _CODE_LINE, _PRE_LINE, _PRE = range(7)
_MAX_LINE_DISTANCE, _MAX_STYLED_DISTANCE = 6, 3  # in block elements below an element with a code class
_IS_CODE_SYMBOL = np.array([chr(code_point) in "=;{}<>[]_$#\\" for code_point in range(128)])


class PageStructures(NamedTuple):
    """The listings and data tables of a page."""

    block_types: np.ndarray
    ends: np.ndarray  # for the first block of a structure, its end block; otherwise 0
    tables: np.ndarray  # for the first block of a table, its element; otherwise 0


def find_structures(page: ParsedPage) -> PageStructures:
    """Finds the listings and data tables of `page`."""
    tag_ids, flags = page.markup.tag_ids, page.markup.flags
    evidence, items = _find_code_evidence(page.text, page.elements, page.blocks, tag_ids, flags)
    tables = find_data_tables(page.elements, tag_ids, flags, (evidence == _CODE_LINE) | (evidence == _PRE))
    return PageStructures(*_mark_structures(page.text, page.elements, page.blocks, evidence, items, tables))


@njit(cache=True)
def _find_code_evidence(
    text: np.ndarray, elements: np.ndarray, blocks: np.ndarray, tag_ids: np.ndarray, flags: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each block's evidence of being code, and the list item or cell that a listing must not extend beyond."""
    distances, element_items = np.full(len(elements), 1000), np.zeros(len(elements), np.int64)
    is_line = np.zeros(len(elements), np.bool_)
    for element in range(1, len(elements)):
        parent, tag_flags = elements[element, PARENT], flags[elements[element, TAG]]
        distance = distances[parent] + ((tag_flags & tags.BLOCK) != 0)
        if tag_flags & tags.CODE_CLASS or (tag_flags & tags.MONOSPACE and tag_flags & tags.BLOCK):
            distance = 0
        is_item = tag_flags & (tags.ITEM | tags.CELL) and distance > _MAX_STYLED_DISTANCE
        distances[element], element_items[element] = distance, element if is_item else element_items[parent]
        is_line[element] = is_line[parent]
        if distance <= _MAX_LINE_DISTANCE and tag_flags & tags.BLOCK and not tag_flags & tags.HEADING:
            has_one_block = elements[element, END_BLOCK] - elements[element, FIRST_BLOCK] <= 1
            is_line[element] |= has_one_block and (tag_flags & tags.LINE) != 0
            if tag_flags & tags.GUTTER and tag_flags & tags.CELL:  # the following cells are lines
                is_line[parent] |= elements[parent, END_BLOCK] - elements[parent, FIRST_BLOCK] <= 1

    evidence, items = np.zeros(len(blocks), np.int64), np.empty(len(blocks), np.int64)
    for block in range(len(blocks)):
        element, last_element = blocks[block, ELEMENT], blocks[block, LAST_ELEMENT]
        common_flags, items[block] = blocks[block, COMMON_FLAGS], element_items[element]
        if is_line[last_element]:
            evidence[block] = _CODE_LINE
        elif elements[last_element, FLAGS] & (common_flags or -1) & tags.PREFORMATTED:
            evidence[block] = _PRE_LINE
            for offset in range(get_text_start(blocks, block) + 1, blocks[block, TEXT_END] - 1):
                if text[offset] == NEWLINE:
                    evidence[block] = _PRE
                    break
        elif not common_flags:
            evidence[block] = _NUMBERS
        elif common_flags & tags.HEADING:
            continue
        elif common_flags & tags.CODE and not blocks[block, CELLS]:
            evidence[block] = _CODE_TAG
        elif common_flags & tags.MONOSPACE or (
            distances[element] <= (0 if tag_ids[elements[element, TAG]] == tags.P else _MAX_STYLED_DISTANCE)
        ):
            evidence[block] = _STYLED
    return evidence, items


@allocation_free_kernel
def _count_consecutive_numbers(text: np.ndarray, start: int, end: int) -> int:
    """Returns the count of numbers in `text[start:end]` if it has nothing else and they are consecutive, else 0."""
    count = previous = number = 0
    is_in_number = False
    for offset in range(start, end + 1):
        code_point = text[offset] if offset < end else SPACE
        if ord("0") <= code_point <= ord("9"):
            number, is_in_number = (10 * number + code_point - ord("0")) & tags.HASH_MASK, True
        elif code_point > SPACE and code_point not in (ord("."), ord(":")):
            return 0
        elif is_in_number:
            if count and number != previous + 1:
                return 0
            count, previous, number, is_in_number = count + 1, number, 0, False
    return count


@allocation_free_kernel
def _has_code_symbols(text: np.ndarray, start: int, end: int, line_count: int) -> bool:
    """Returns whether `text[start:end]` has more operators and brackets than prose does."""
    symbol_count = 0
    for offset in range(start + 1, end):
        if text[offset] < 128:
            symbol_count += _IS_CODE_SYMBOL[text[offset]] or (text[offset] == ord("(") and text[offset - 1] > SPACE)
    return symbol_count >= max(2, 0.5 * line_count, 0.02 * (end - start))


@allocation_free_kernel
def _find_listing_end(
    text: np.ndarray, elements: np.ndarray, blocks: np.ndarray, evidence: np.ndarray, items: np.ndarray, first: int
) -> tuple[int, bool]:
    """Returns the end of the run of blocks with the same evidence as `first`, and whether the run is a listing."""
    level, end = evidence[first], first + 1
    if level == _PRE:
        return end, True
    while end < len(blocks):
        next_block = end
        while evidence[next_block] == _NUMBERS and next_block + 1 < len(blocks):  # line numbers, or lines of numbers
            next_block += 1
        if evidence[next_block] != level:
            break
        if level == _PRE_LINE:  # one <pre> for each line: they are numbered, or are siblings without <code>
            is_sibling = elements[blocks[next_block, ELEMENT], PARENT] == elements[blocks[first, ELEMENT], PARENT]
            if next_block == end and (not is_sibling or blocks[next_block, COMMON_FLAGS] & tags.CODE):
                break
        elif level != _CODE_LINE and items[next_block] != items[first]:
            break
        end = next_block + 1
    if level == _PRE_LINE and end == first + 2:  # more likely a command and its output
        return first + 1, True
    if level >= _CODE_LINE or (level == _CODE_TAG and end > first + 1):
        return end, True
    line_count = end - first if end > first + 1 else 1 + blocks[first, SOURCE_NEWLINES]
    if level == _CODE_TAG and elements[blocks[first, ELEMENT], FLAGS] & tags.CODE_CLASS:
        return end, line_count > 1
    start = get_text_start(blocks, first)
    return end, line_count > 1 and _has_code_symbols(text, start, blocks[end - 1, TEXT_END], line_count)


@allocation_free_kernel
def _find_gutter_start(
    text: np.ndarray, elements: np.ndarray, blocks: np.ndarray, block_types: np.ndarray, first: int
) -> int:
    """Returns the first of the blocks of line numbers that precede the listing at block `first`, or `first`."""
    start = first
    while start and block_types[start - 1] in (PROSE, LISTING):
        if not _count_consecutive_numbers(text, get_text_start(blocks, start - 1), blocks[start - 1, TEXT_END]):
            break
        start -= 1
        if block_types[start] == LISTING:  # a column of numbers in its own <pre>
            break
    if start == first:
        return first
    count = _count_consecutive_numbers(text, get_text_start(blocks, start), blocks[first - 1, TEXT_END])
    gutter, code = blocks[start, LAST_ELEMENT], blocks[first, LAST_ELEMENT]
    gutter_cell, code_cell = elements[gutter, CELL], elements[code, CELL]
    is_same_row = gutter_cell != code_cell and elements[gutter_cell, PARENT] == elements[code_cell, PARENT]
    is_marked = elements[gutter, FLAGS] & tags.GUTTER
    return start if (count >= 3 and block_types[start] == PROSE) or (count and (is_same_row or is_marked)) else first


@njit(cache=True)
def _mark_structures(
    text: np.ndarray,
    elements: np.ndarray,
    blocks: np.ndarray,
    evidence: np.ndarray,
    items: np.ndarray,
    data_tables: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the fields of `PageStructures`."""
    block_types, ends, tables = np.zeros((3, len(blocks)), np.int64)
    for table in data_tables:
        first, end = elements[table, FIRST_BLOCK], elements[table, END_BLOCK]
        block_types[first:end], evidence[first:end], ends[first], tables[first] = TABLE, _NONE, end, table
    first = int64(0)
    while first < len(blocks):
        if evidence[first] < _STYLED:
            first += 1
            continue
        if evidence[first] == _PRE_LINE and not blocks[first, COMMON_FLAGS]:  # may be the number of a single line
            end, is_listing = first + 1, True
        else:
            end, is_listing = _find_listing_end(text, elements, blocks, evidence, items, first)
        if is_listing:
            start = _find_gutter_start(text, elements, blocks, block_types, first)
            if start < first and (block_types[start] == PROSE or ends[start]):
                block_types[start:first], ends[start:first] = LINE_NUMBERS, 0
            block_types[first:end], ends[first] = LISTING, end
            while end < len(blocks) and evidence[end] == _NUMBERS:
                if not elements[blocks[end, LAST_ELEMENT], FLAGS] & tags.GUTTER:
                    break
                block_types[end], end = LINE_NUMBERS, end + 1
        first = end
    return block_types, ends, tables
