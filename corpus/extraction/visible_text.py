"""Collects a page's longer lines of unlinked text without parsing it, at a small fraction of the cost of extraction."""

import numpy as np
from numba import int64, uint64

from corpusmill.corpus.extraction import tags
from corpusmill.corpus.extraction.html_scanner import (
    BANG,
    LT,
    NEWLINE,
    SLASH,
    SPACE,
    allocation_free_kernel,
    find_byte,
    find_comment_end,
    find_raw_text_end,
    find_tag_end,
    get_tag_id,
    read_name,
)

_MIN_LINE_BYTES = 30  # shorter lines are mostly labels, dates and buttons


def collect_visible_text(page: bytes) -> bytes:
    """Returns the lines of the UTF-8 `page` without links and code, or nothing if it has more code than other text.

    Character references are not decoded.
    """
    output = np.empty(len(page) + 1, np.uint8)
    return output[: _copy_lines(np.frombuffer(page, np.uint8), output)].tobytes()


@allocation_free_kernel
def _copy_lines(page: np.ndarray, output: np.ndarray) -> int:
    """Writes the lines to `output`, with whitespace collapsed, and returns their size."""
    offset = size = line_start = code_size = int64(0)
    is_in_link, is_in_code, has_space = False, False, True
    while offset < len(page):
        if page[uint64(offset)] != LT or offset + 1 == len(page):
            end = find_byte(page, offset + 1, int64(LT))
            code_size += end - offset if is_in_code else 0
            for index in range(uint64(offset), uint64(offset if is_in_link or is_in_code else end)):
                output[uint64(size)] = max(page[index], SPACE)
                size += page[index] > SPACE or not has_space
                has_space = page[index] <= SPACE
            offset = end
            continue
        if page[offset + 1] == BANG:
            offset = find_comment_end(page, offset)
            continue
        is_end_tag = page[offset + 1] == SLASH
        name, offset = read_name(page, offset + 1 + is_end_tag)
        if not name:
            continue
        tag_id, offset = get_tag_id(name), find_tag_end(page, offset) + 1
        if tags.TAG_FLAGS[tag_id] & tags.RAW and not is_end_tag and page[offset - 2] != SLASH:
            offset = find_raw_text_end(page, offset, tag_id)
        elif tag_id == tags.A:
            is_in_link = not is_end_tag
        elif tags.TAG_FLAGS[tag_id] & (tags.PREFORMATTED | tags.CODE):
            is_in_code = not is_end_tag
        elif tags.TAG_FLAGS[tag_id] & tags.BLOCK:
            if size - line_start >= _MIN_LINE_BYTES:
                output[size - has_space] = NEWLINE
                line_start = size + 1 - has_space
            size, is_in_link, has_space = line_start, False, True
    size = size if size - line_start >= _MIN_LINE_BYTES else line_start
    return size if size > code_size else 0
