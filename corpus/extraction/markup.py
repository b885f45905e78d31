"""Reduces a page to a tree of its tags and text, in one pass, and enforces the page limits.

Scripts, styles, SVG, comments and attributes account for most of a page's bytes, and are not copied. A start tag in the
tree is only an index, and the information in its attributes is stored in arrays at that index. The markup of a formula
is replaced by one placeholder tag, and its byte range is stored for `formulas.py`.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from corpusmill.corpus.extraction import tags
from corpusmill.corpus.extraction.attributes import ALT_SPAN, TITLE_SPAN, read_attributes
from corpusmill.corpus.extraction.html_scanner import (
    BANG,
    EQUALS,
    GT,
    LT,
    NEWLINE,
    QUESTION,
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
from corpusmill.corpus.extraction.lexicon import compute_token_id
from corpusmill.corpus.extraction.nesting import (
    MAX_IMPLIED_DEPTH,
    START_TAG,
    TAG_ID,
    adopt_blocks,
    close_element,
    move_stray_table_content,
    open_element,
    pop_elements,
)
from corpusmill.corpus.extraction.text_decoding import decode_text

MAX_BYTES = 32 << 20
MAX_TAGS = 400_000
MAX_FORMULAS = 100_000
MAX_DEPTH = 5_000
MAX_TOTAL_DEPTH = 100_000_000  # summed over all tags: the open elements may be searched at each

_TOO_DEEP, _TOO_MANY_TAGS = -1, -2
# Columns of the table of start tags. _IS_REMOVABLE is 0 for an element that must stay even if it is empty.
_TAG_ID, _FLAGS, _CLASS_TOKEN_END, _SOURCE_START, _IS_REMOVABLE = range(5)
_MAX_TOKENS_PER_TAG = 8  # in the tree: its start and end, those that it implies, and separators
_MIN_INSERTION_CAPACITY = 64
_SUP, _SUB, _BACKSLASH, _PLUS = tags.hash_name("sup"), tags.hash_name("sub"), ord("\\"), ord("+")
_SIGNIFICANT_WHITESPACE = tags.PREFORMATTED | tags.CODE | tags.MONOSPACE | tags.CODE_CLASS | tags.LINE
_PERMALINK_SYMBOLS = tuple(int.from_bytes(symbol.encode()) for symbol in ("#", "§", "¶", "🔗", "&sect;", "&para;"))
_MAX_HIDDEN_NUMBER_BYTES = 120  # with its start and end tags


class PageRefused(Exception):
    """Raised for a page that exceeds a size or depth limit. `reason` is the drop reason that names the limit."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class ReducedMarkup(NamedTuple):
    """The tree of a page, and arrays with one entry for each of its start tags."""

    source: bytes  # the page as UTF-8
    tree: np.ndarray  # as nesting.py describes; its root is the body
    tag_ids: np.ndarray  # index 0 represents the elements that the page omits
    flags: np.ndarray
    class_token_ends: np.ndarray  # each tag's end index in `class_tokens`
    source_offsets: np.ndarray  # each tag's offset in `source`
    class_tokens: np.ndarray  # ids of the words in tag names, classes, ids and roles
    formula_spans: np.ndarray  # each formula's start and end offset in `source`
    title: bytes
    description: bytes


def reduce_markup(page: bytes) -> ReducedMarkup:
    """Reduces `page`, which is UTF-8 and may contain invalid bytes. Raises `PageRefused` if it exceeds a limit."""
    if len(page) > MAX_BYTES:
        raise PageRefused("page_too_large")
    source = np.frombuffer(page, np.uint8)
    max_row_count = min(2 * int(np.count_nonzero(source == LT)), MAX_TAGS) + 3  # a formula's tag has a second row
    tree = np.empty(len(page) + _MAX_TOKENS_PER_TAG * max_row_count, np.int32)
    start_tags = np.empty((max_row_count, 5), np.int64)
    class_tokens = np.empty(len(page) + 1, np.int32)
    formula_spans = np.empty((min(max_row_count, MAX_FORMULAS), 2), np.int32)
    insertions = np.empty((max_row_count + _MIN_INSERTION_CAPACITY, 2), np.int32)
    spans, stack = np.zeros((3, 2), np.int64), np.empty((MAX_DEPTH + MAX_IMPLIED_DEPTH + 2, 3), np.int64)
    size, row_count, formula_count, insertion_count = _scan_page(
        source, tree, start_tags, class_tokens, formula_spans, insertions, spans, stack
    )
    if size < 0:
        raise PageRefused("page_too_deep" if size == _TOO_DEEP else "page_too_many_tags")
    tag_ids, flags, token_ends, source_offsets = start_tags[:row_count, :_IS_REMOVABLE].T.copy()
    # The results are copies, so that the next page reuses the large buffers while they are in the CPU's cache.
    tree = np.insert(tree[:size], *insertions[:insertion_count].T) if insertion_count else tree[:size].copy()
    tree = move_stray_table_content(tree, tag_ids)
    title, description = (page[start:end] for start, end in spans[:ALT_SPAN].tolist())
    class_tokens, formula_spans = class_tokens[: token_ends[-1]].copy(), formula_spans[:formula_count].copy()
    return ReducedMarkup(
        page, tree, tag_ids, flags, token_ends, source_offsets, class_tokens, formula_spans, title, description
    )


@allocation_free_kernel
def _store_tag(start_tags: np.ndarray, row: int, tag_id: int, flags: int, token_end: int, source_start: int) -> None:
    start_tags[row, _TAG_ID], start_tags[row, _FLAGS], start_tags[row, _CLASS_TOKEN_END] = tag_id, flags, token_end
    start_tags[row, _SOURCE_START], start_tags[row, _IS_REMOVABLE] = source_start, 0


@allocation_free_kernel
def _contains_only_tex(page: np.ndarray, start: int) -> bool:
    """Returns whether the element whose content begins at `start` contains the TeX of one formula and nothing else."""
    end = find_byte(page, start, int64(LT))
    if end + 1 >= len(page) or page[end + 1] != SLASH:
        return False
    while start < end and page[start] <= SPACE:
        start += 1
    while start < end and page[end - 1] <= SPACE:
        end -= 1
    has_tex, has_operator, has_word, letter_count = False, False, False, 0
    for offset in range(start, end):
        is_backslash = page[offset] == _BACKSLASH
        if page[offset] == ord("$"):
            return False
        if is_backslash and page[offset + 1] in (ord(")"), ord("]")):
            return offset + 2 == end and page[start] == _BACKSLASH and page[start + 1] in (ord("("), ord("["))
        letter_count = letter_count + 1 if 97 <= (page[offset] | 32) <= 122 or page[offset] > 127 else 0
        has_word |= letter_count > 3
        has_tex |= is_backslash or page[offset] == ord("^")
        has_operator |= page[offset] in (EQUALS, ord("+"), ord("_"))
    return has_tex or (has_operator and not has_word and end - start > 2) or end - start == letter_count == 1


@allocation_free_kernel
def _is_between_scripts(page: np.ndarray, start: int, end: int) -> bool:
    """Returns whether the tag `page[start:end]` is between `</sup>` and `<sub>`, where a `<br>` only stacks them."""
    if start < 6 or end >= len(page) or page[end] != LT:
        return False
    return read_name(page, start - 4)[0] == _SUP and read_name(page, end + 1)[0] == _SUB


@allocation_free_kernel
def _is_drop_cap(page: np.ndarray, alt_start: int, alt_end: int, offset: int) -> bool:
    """Returns whether an image's `alt` is one capital letter, and the word continues at `offset`, after the image."""
    is_ascii_capital = alt_end - alt_start == 1 and 65 <= page[alt_start] <= 90
    if not is_ascii_capital and not (alt_end - alt_start == 2 and 0xC3 <= page[alt_start] <= 0xD0):
        return False
    if offset + 1 < len(page) and page[offset] == LT and page[offset + 1] == SLASH:
        offset = read_name(page, offset + 2)[1] + 1
    return offset < len(page) and (97 <= (page[offset] | 32) <= 122 or 0xC3 <= page[offset] <= 0xD1)


@allocation_free_kernel
def _is_permalink(page: np.ndarray, start: int) -> bool:
    """Returns whether the only content of the link that continues at `start` is one of _PERMALINK_SYMBOLS."""
    content = 0
    for offset in range(start, min(start + 7, len(page) - 1)):
        if page[offset] == LT:
            return page[offset + 1] == SLASH and content in _PERMALINK_SYMBOLS
        content = content << 8 | int64(page[offset])
    return False


@allocation_free_kernel
def _is_number_element(page: np.ndarray, start: int, end: int) -> bool:
    """Returns whether `page[start:end]` is one short element, whose text has a digit."""
    if end - start > _MAX_HIDDEN_NUMBER_BYTES:
        return False
    has_digit, tag_count = False, 0
    for offset in range(find_byte(page, start, int64(GT)), end):
        tag_count += page[offset] == LT
        has_digit |= not tag_count and ord("0") <= page[offset] <= ord("9")
    return has_digit and tag_count == 1


@allocation_free_kernel
def _scan_page(
    page: np.ndarray,
    tree: np.ndarray,
    start_tags: np.ndarray,
    class_tokens: np.ndarray,
    formula_spans: np.ndarray,
    insertions: np.ndarray,
    spans: np.ndarray,
    stack: np.ndarray,
) -> tuple[int, int, int, int]:
    """Fills the arrays. Returns the size of `tree` or a negative error code, and the row counts of the tables."""
    # int64(0): for a literal 0, numba would compile a second specialization of each callee.
    zero = offset = depth = total_depth = tag_count = formula_count = insertion_count = int64(0)
    tree[0], size = START_TAG, int64(1)
    skipped_name = skipped_depth = 0  # of the element whose content is being removed
    verbatim_depth = 0  # of the outermost open element in which whitespace and empty elements may be code
    formula_tags = 0  # bit set of the tag ids that have represented the last formula; 0 once text follows it
    row_count, is_line_start, is_in_formula = int64(1), True, False
    _store_tag(start_tags, zero, int64(tags.IMPLIED), int64(tags.BLOCK), zero, zero)
    while offset < len(page):
        is_end_tag = offset + 1 < len(page) and page[offset + 1] == SLASH
        tag_start, name_start = offset, offset + 1 + is_end_tag
        if page[offset] != LT or name_start >= len(page) or not 97 <= (page[name_start] | 32) <= 122:
            if page[offset] == LT and (is_end_tag or (name_start < len(page) and page[name_start] in (BANG, QUESTION))):
                offset = find_comment_end(page, offset)
                continue
            end = find_byte(page, offset + 1, int64(LT))
            if not skipped_depth:
                text_start = offset
                while offset < end and page[uint64(offset)] <= SPACE:
                    offset += 1
                formula_tags = 0 if offset < end else formula_tags
                if is_line_start and not verbatim_depth:
                    text_start = offset  # indentation
                if text_start < end:
                    size, is_line_start = decode_text(page, text_start, end, tree, size), False
            offset = end
            continue

        name, name_end = read_name(page, name_start)
        tag_id = get_tag_id(name)
        token_start = start_tags[row_count - 1, _CLASS_TOKEN_END]
        class_tokens[token_start] = compute_token_id(name)
        spans[ALT_SPAN, 0] = spans[ALT_SPAN, 1] = 0
        end, flags, token_end = name_end, tags.TAG_FLAGS[uint64(tag_id)], token_start + 1
        if skipped_depth and tag_id == tags.UNKNOWN and name != skipped_name:  # such as a shape in SVG
            end = find_tag_end(page, end)
        elif end < len(page) and page[uint64(end)] != GT:
            end, flags, token_end = read_attributes(page, end, tag_id, class_tokens, token_end, spans)
        if end == len(page):
            break
        offset = text_start = end + 1
        is_self_closing = page[end - 1] == SLASH and tag_id != tags.A and not flags & (tags.BLOCK | tags.VOID)
        if is_self_closing or flags & tags.IGNORED:
            continue
        if flags & tags.RAW and not is_end_tag:
            offset = find_raw_text_end(page, offset, tag_id)
            if tag_id == tags.TITLE and not skipped_depth and not spans[TITLE_SPAN, 1]:
                spans[TITLE_SPAN, 0], spans[TITLE_SPAN, 1] = text_start, offset
        if flags & tags.RAW and tag_id != tags.XMP and not (tag_id == tags.SCRIPT and flags & tags.FORMULA):
            continue

        if skipped_depth:
            is_unclosed = flags & tags.STRUCTURE or tag_id in (tags.RUBY, tags.RB)
            if is_unclosed and skipped_name != tags.NAME_HASHES[tags.TEMPLATE]:
                skipped_depth = 0
            elif name == skipped_name:
                skipped_depth += -1 if is_end_tag else 1
            if is_in_formula:
                tag_count, formula_spans[formula_count - 1, 1] = tag_count + 1, tag_start
            if skipped_depth or not (is_unclosed or is_in_formula):
                continue
            is_in_formula = False
        if flags & tags.SKIPPED and not flags & (tags.BLOCK | tags.VOID):
            skipped_name, skipped_depth = name, int64(not is_end_tag)
            continue
        if tag_id == tags.IMG and _is_drop_cap(page, spans[ALT_SPAN, 0], spans[ALT_SPAN, 1], offset):
            size, is_line_start = decode_text(page, spans[ALT_SPAN, 0], spans[ALT_SPAN, 1], tree, size), False
            continue
        if tag_id == tags.BR and _is_between_scripts(page, tag_start, offset):
            continue
        if flags & tags.HIDDEN and offset + 1 < len(page) and page[offset + 1] == LT and page[offset] in (SLASH, _PLUS):
            flags &= ~tags.HIDDEN  # the operator of a fraction that a style sheet draws
        parent_tag_id = stack[depth - 1, TAG_ID] if depth else tags.IMPLIED
        if flags & tags.FRAGMENT_LINK and not verbatim_depth:
            if _is_permalink(page, offset):
                flags |= tags.HIDDEN
            elif is_line_start and tags.TAG_FLAGS[parent_tag_id] & tags.HEADING:  # a heading that links to itself
                flags &= ~tags.LINK
        if flags & tags.COPY_CLASS and flags & tags.CONTROL:
            flags |= tags.HIDDEN
        if flags & tags.TYPE_CLASS and parent_tag_id == tags.DT and not is_line_start and page[tag_start - 1] == GT:
            tree[size], tree[size + 1], size = ord(":"), SPACE, size + 2  # as Sphinx's style sheet does
        if (
            flags & (tags.ARIA_HIDDEN | tags.BLOCK | tags.VOID) == tags.ARIA_HIDDEN
            and start_tags[row_count - 1, _FLAGS] & (tags.HIDDEN | tags.BLOCK) == tags.HIDDEN
            and _is_number_element(page, start_tags[row_count - 1, _SOURCE_START], tag_start)
        ):  # of the two copies of a price, only the one for screen readers is sure to have its decimal point
            start_tags[row_count - 1, _FLAGS] &= ~tags.HIDDEN
            flags |= tags.HIDDEN
        is_formula = not is_end_tag and (
            (flags & tags.FORMULA) != 0
            or ((flags & tags.MATH_CLASS) != 0 and (tag_id == tags.IMG or _contains_only_tex(page, offset)))
        )
        is_formula &= tag_id == tags.IMG or not flags & tags.VOID

        tag_count, total_depth = tag_count + 1 + is_formula, total_depth + depth
        if tag_count > MAX_TAGS or formula_count + is_formula > MAX_FORMULAS:
            return _TOO_MANY_TAGS, zero, zero, zero
        if depth >= MAX_DEPTH or total_depth > MAX_TOTAL_DEPTH:
            return _TOO_DEEP, zero, zero, zero
        if flags & tags.CELL and not is_line_start and not verbatim_depth:  # separates cells outside any table
            tree[size], size = SPACE, size + 1
        if tag_id == tags.A:  # its start tag also ends an open link
            link_depth, previous_count = depth, insertion_count
            depth, insertion_count = adopt_blocks(stack, depth, insertions, insertion_count)
            if not is_end_tag or insertion_count > previous_count:
                depth, size = close_element(stack, depth, tree, size, tag_id)
                verbatim_depth = min(verbatim_depth, depth) if depth < link_depth else verbatim_depth
        previous_depth, last_row = depth, row_count - 1
        if is_end_tag and tag_id != tags.BR:
            is_empty = tree[size - 1] == START_TAG - last_row and start_tags[last_row, _TAG_ID] == tag_id
            depth, size = close_element(stack, depth, tree, size, tag_id)
            verbatim_depth = verbatim_depth if depth >= verbatim_depth else 0
            if is_empty and start_tags[last_row, _IS_REMOVABLE]:  # such as an icon
                row_count, size = last_row, size - 2
                continue
        elif not (is_formula and flags & (tags.VOID | tags.RAW)):
            depth, size = open_element(stack, depth, tree, size, tag_id, row_count)
            if not flags & tags.VOID and not 0 < verbatim_depth < depth:
                verbatim_depth = depth if flags & _SIGNIFICANT_WHITESPACE else 0
            _store_tag(start_tags, row_count, tag_id, flags & ~tags.FORMULA, token_end, tag_start)
            is_blank_line = flags & (tags.BLOCK | tags.LINE) and verbatim_depth
            is_separator = flags & tags.TABLE_PART or (flags & tags.BLOCK and not is_line_start)
            start_tags[row_count, _IS_REMOVABLE] = depth == previous_depth + 1 and not (is_blank_line or is_separator)
            row_count, size = row_count + 1, decode_text(page, text_start, offset, tree, size)
            if tag_id == tags.PRE:  # whose first newline is ignored
                offset += offset + 1 < len(page) and page[offset] == ord("\r")
                offset += offset < len(page) and page[offset] == NEWLINE
        if flags & tags.BLOCK:  # an unmatched tag is ignored, so whitespace next to one is still needed
            is_line_start = depth != previous_depth or not (is_end_tag or flags & tags.TABLE_PART)

        if is_formula:
            # Adjacent elements of different types, such as MathML and a fallback image, represent the same formula.
            tag_bit = 1 << (tag_id % 63)
            if not formula_tags or formula_tags & tag_bit:
                flags_with_index = tags.VOID | tags.FORMULA | formula_count << tags.FORMULA_INDEX_SHIFT
                token_end = start_tags[row_count - 1, _CLASS_TOKEN_END]
                _store_tag(start_tags, row_count, int64(tags.IMG), flags_with_index, token_end, tag_start)
                tree[size], size, is_line_start = START_TAG - row_count, size + 1, False
                formula_spans[formula_count, 0] = tag_start
                row_count, formula_count, formula_tags = row_count + 1, formula_count + 1, 0
            while 0 <= tree[size - 1] <= SPACE:  # between two representations
                size -= 1
            formula_spans[formula_count - 1, 1] = offset
            formula_tags = 0 if tag_id == tags.SCRIPT else formula_tags | tag_bit  # MathJax puts the script last
            if not flags & (tags.VOID | tags.RAW):
                skipped_name, skipped_depth, is_in_formula = name, 1, True
    if is_in_formula:
        formula_spans[formula_count - 1, 1] = len(page)
    size = pop_elements(depth + 1, zero, tree, size)[1]
    return _TOO_MANY_TAGS if tag_count > MAX_TAGS else size, row_count, formula_count, insertion_count
