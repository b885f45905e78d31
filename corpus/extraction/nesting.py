"""Builds a well-formed tree from start and end tags, by the HTML standard's rules for the tags that a page omits.

A tree is an int32 array in document order. Text is its code points, a start tag is `START_TAG - tag_index`, and every
element that is not void has an END_TAG. `stack[:depth]` has a row for each open element, and `size` is the length of
the tree so far. Unlike a browser, this never copies an unclosed inline element into later paragraphs.
"""

import numpy as np
from numba import int64, njit, uint64

from corpusmill.corpus.extraction import tags
from corpusmill.corpus.extraction.html_scanner import SPACE, allocation_free_kernel
from corpusmill.corpus.extraction.tags import CELL, HEADING, LIST, STRUCTURE, TABLE, TABLE_PART, TAG_FLAGS, VOID

END_TAG, START_TAG = -1, -2
TAG_ID, TAG_INDEX, TREE_OFFSET = range(3)  # columns of the stack
MAX_IMPLIED_DEPTH = 2  # <td> may imply <tbody> and <tr>
_MAX_ADOPTED_BLOCKS = 8


@allocation_free_kernel
def _push_element(
    stack: np.ndarray, depth: int, tree: np.ndarray, size: int, tag_id: int, tag_index: int
) -> tuple[int, int]:
    stack[depth, TAG_ID], stack[depth, TAG_INDEX], stack[depth, TREE_OFFSET] = tag_id, tag_index, size
    tree[uint64(size)] = START_TAG - tag_index
    return depth + (not TAG_FLAGS[uint64(tag_id)] & VOID), size + 1


@allocation_free_kernel
def pop_elements(depth: int, new_depth: int, tree: np.ndarray, size: int) -> tuple[int, int]:
    """Ends the open elements above `new_depth`. Returns the new depth and size."""
    while depth > new_depth:
        tree[uint64(size)], depth, size = END_TAG, depth - 1, size + 1
    return depth, size


@allocation_free_kernel
def _find_element(stack: np.ndarray, depth: int, tag_id: int, scope_flags: int) -> int:
    """Returns the level of the innermost `tag_id`, or `depth` if a table or an element with `scope_flags` is first."""
    for level in range(depth - 1, -1, -1):
        open_tag_id = stack[uint64(level), TAG_ID]
        if open_tag_id == tag_id or TAG_FLAGS[uint64(open_tag_id)] & TAG_FLAGS[uint64(tag_id)] & HEADING:
            return level
        if open_tag_id == TABLE or TAG_FLAGS[uint64(open_tag_id)] & scope_flags:
            break
    return depth


@allocation_free_kernel
def close_element(stack: np.ndarray, depth: int, tree: np.ndarray, size: int, tag_id: int) -> tuple[int, int]:
    """Applies an end tag, which is ignored if its element is not in scope. Returns the new depth and size."""
    if TAG_FLAGS[tag_id] & TABLE_PART:
        scope_flags = 0
    elif tag_id == tags.P or not TAG_FLAGS[tag_id] & STRUCTURE:
        scope_flags = STRUCTURE
    else:
        scope_flags = TABLE_PART | LIST if tag_id == tags.LI else TABLE_PART
    level = _find_element(stack, depth, tag_id, scope_flags)
    if level == depth and tag_id == tags.P:  # an unmatched </p> is an empty paragraph
        depth, size = _push_element(stack, depth, tree, size, tag_id, int64(0))
    return pop_elements(depth, level, tree, size)


@allocation_free_kernel
def open_element(
    stack: np.ndarray, depth: int, tree: np.ndarray, size: int, tag_id: int, tag_index: int
) -> tuple[int, int]:
    """Applies a start tag, and the tags that it implies. Returns the new depth and size."""
    if TAG_FLAGS[tag_id] & TABLE_PART:
        level = depth - 1
        while level >= 0 and not TAG_FLAGS[stack[level, TAG_ID]] & TABLE_PART:
            level -= 1
        if tag_id != TABLE:  # which means nothing outside a table
            return _open_table_part(stack, depth, tree, size, tag_id, tag_index) if level >= 0 else (depth, size)
        if level >= 0 and not TAG_FLAGS[stack[level, TAG_ID]] & CELL:
            depth, size = pop_elements(depth, _find_element(stack, depth, tag_id, int64(0)), tree, size)
    elif tag_id in (tags.LI, tags.DT, tags.DD):
        for level in range(depth - 1, -1, -1):
            open_tag_id = stack[level, TAG_ID]
            if open_tag_id == tag_id or (tag_id != tags.LI and open_tag_id in (tags.DT, tags.DD)):
                depth, size = pop_elements(depth, level, tree, size)
                break
            if TAG_FLAGS[open_tag_id] & STRUCTURE and open_tag_id not in (tags.DIV, tags.P, tags.ADDRESS):
                break
    if TAG_FLAGS[tag_id] & STRUCTURE:
        depth, size = pop_elements(depth, _find_element(stack, depth, int64(tags.P), int64(STRUCTURE)), tree, size)
        if depth and TAG_FLAGS[tag_id] & TAG_FLAGS[stack[depth - 1, TAG_ID]] & HEADING:
            depth, size = pop_elements(depth, depth - 1, tree, size)
    return _push_element(stack, depth, tree, size, tag_id, tag_index)


@allocation_free_kernel
def _get_table_level(tag_id: int) -> int:
    """Returns 1 for a table, 2 for a row group or a caption, 3 for a row, 4 for a cell, and 0 for anything else."""
    if not TAG_FLAGS[tag_id] & TABLE_PART:
        return 0
    if TAG_FLAGS[tag_id] & CELL and tag_id != tags.CAPTION:
        return 4
    return 1 if tag_id == TABLE else 3 if tag_id == tags.TR else 2


@allocation_free_kernel
def _open_table_part(
    stack: np.ndarray, depth: int, tree: np.ndarray, size: int, tag_id: int, tag_index: int
) -> tuple[int, int]:
    """As `open_element`, for a row group, caption, row or cell of the innermost open table."""
    level, table_level = depth - 1, _get_table_level(tag_id)
    while not 0 < _get_table_level(stack[level, TAG_ID]) < table_level or stack[level, TAG_ID] == tags.CAPTION:
        level -= 1
    depth, size = pop_elements(depth, level + 1, tree, size)
    for implied_level in range(_get_table_level(stack[level, TAG_ID]) + 1, table_level):
        depth, size = _push_element(stack, depth, tree, size, tags.TR if implied_level == 3 else tags.TBODY, int64(0))
    return _push_element(stack, depth, tree, size, tag_id, tag_index)


@allocation_free_kernel
def adopt_blocks(stack: np.ndarray, depth: int, insertions: np.ndarray, count: int) -> tuple[int, int]:
    """Moves the open blocks out of an open link that must end now, as the standard's adoption agency algorithm does.

    `<a><p>x</a>y` becomes `<a></a><p><a>x</a>y`. The tags that belong earlier in the tree are appended to
    `insertions[:count]` as (offset, tag). Returns the new depth and count.
    """
    link = _find_element(stack, depth, int64(tags.A), int64(CELL))
    for _ in range(_MAX_ADOPTED_BLOCKS):
        block = link + 1
        while block < depth and not TAG_FLAGS[stack[block, TAG_ID]] & STRUCTURE:
            block += 1
        if block >= depth or count + block - link >= len(insertions):
            break
        link_index, block_offset, removed_count = stack[link, TAG_INDEX], stack[block, TREE_OFFSET], block - link - 1
        for _ in range(link, block):
            insertions[count, 0], insertions[count, 1], count = block_offset, END_TAG, count + 1
        insertions[count, 0], insertions[count, 1], count = block_offset + 1, START_TAG - link_index, count + 1
        for level in range(block, depth):
            for column in range(stack.shape[1]):
                stack[link if level == block else level - removed_count, column] = stack[level, column]
        link, depth = link + 1, depth - removed_count
        stack[link, TAG_ID], stack[link, TAG_INDEX] = tags.A, link_index
    return depth, count


def move_stray_table_content(tree: np.ndarray, tag_ids: np.ndarray) -> np.ndarray:
    """Returns `tree` with whatever a table has outside of its cells moved before the table, as a browser does."""
    if TABLE not in tag_ids or not len(ranges := _find_stray_ranges(tree, tag_ids)):
        return tree
    positions = np.arange(len(tree), dtype=np.float64)
    for start, end, table_offset in ranges.tolist():
        positions[start:end] = table_offset - 0.5
    return tree[positions.argsort(kind="stable")]


@njit(cache=True)
def _find_stray_ranges(tree: np.ndarray, tag_ids: np.ndarray) -> np.ndarray:
    """Returns the start and end offset of each stray node in a table, and the offset of that table."""
    ranges, count = np.empty(((2 + MAX_IMPLIED_DEPTH) * len(tag_ids), 3), np.int64), 0
    # For each open element: the offset of its table if it is a table, a row group or a row, and otherwise 0.
    table_offsets = np.zeros((1 + MAX_IMPLIED_DEPTH) * len(tag_ids) + 1, np.int32)
    depth = node_start = stray_depth = 0
    for offset in range(len(tree)):
        token, table_offset = tree[offset], table_offsets[uint64(depth)]
        if token >= 0 and not (table_offset and token > SPACE):
            continue
        tag_id = tag_ids[max(START_TAG - token, 0)]
        is_implied_part = token == START_TAG and tree[offset + 1] != END_TAG  # and not an implied, empty paragraph
        is_table_part = is_implied_part or TAG_FLAGS[tag_id] & TABLE_PART != 0
        if table_offset and not stray_depth and token != END_TAG and not is_table_part:
            stray_depth = depth
        elif stray_depth == depth > 0 and (token == END_TAG or is_table_part):
            ranges[count, 0], ranges[count, 1], ranges[count, 2] = node_start, offset, table_offset
            count, stray_depth = count + 1, 0
        if token == END_TAG:
            depth -= 1
        elif token < 0 and not TAG_FLAGS[tag_id] & VOID:
            depth += 1
            is_container = is_table_part and not TAG_FLAGS[tag_id] & CELL
            table_offsets[depth] = offset if tag_id == TABLE else table_offset if is_container else 0
        node_start = node_start if stray_depth else offset + 1
    return ranges[:count]
