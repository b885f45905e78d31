"""Parses a page and segments its text into blocks: paragraphs, headings, list items, table rows and lines."""

from typing import NamedTuple

import numpy as np
from numba import int64, njit, uint64

from corpusmill.corpus.extraction import characters, tags
from corpusmill.corpus.extraction.attributes import parse_attributes
from corpusmill.corpus.extraction.characters import from_code_points, get_character_class
from corpusmill.corpus.extraction.encoding import convert_to_utf8
from corpusmill.corpus.extraction.html_scanner import NEWLINE, SPACE, allocation_free_kernel
from corpusmill.corpus.extraction.markup import MAX_BYTES, PageRefused, ReducedMarkup, reduce_markup
from corpusmill.corpus.extraction.nesting import END_TAG, START_TAG

# Columns of ParsedPage.elements. FLAGS includes the flags of all ancestors, and CELL is the innermost enclosing table
# cell. An element contains the blocks range(FIRST_BLOCK, END_BLOCK) and the text text[CONTENT_START:CONTENT_END].
TAG, PARENT, DEPTH, FLAGS, FIRST_BLOCK, END_BLOCK, CELL, CONTENT_START, CONTENT_END = range(9)
# Columns of ParsedPage.blocks. ELEMENT is the common ancestor of the block's text, and LAST_ELEMENT the parent of its
# last character. COMMON_FLAGS are the flags that all its text has, except for numbers. The rest are offsets and counts.
TEXT_END, ELEMENT, LINKED, BOLD, ITALIC, LINKS, STARTS_LINKED, CELLS, BREAKS, IMAGES, INPUTS, TAGS = range(12)
LAST_ELEMENT, COMMON_FLAGS, TREE_START, TREE_END, SOURCE_NEWLINES = range(12, 17)

MAX_BLOCKS = 100_000
NO_BREAK_SPACE = 0xA0
_MAX_CELL_CHARACTERS = 500  # a longer row belongs to a layout table
_MAX_MARKERS_PER_TAG = 9
_NO_GAP, _TAG_GAP, _SPACE_GAP, _NEWLINE_GAP = range(4)  # what separates two characters in the source
_SCRIPTS = tags.SUPERSCRIPT | tags.SUBSCRIPT


class ParsedPage(NamedTuple):
    """A page's text blocks and element tree, as integer tables."""

    markup: ReducedMarkup
    text: np.ndarray  # the code points of all blocks, with markers for inline structure; each block starts with "\n"
    elements: np.ndarray  # in document order; element 0 is the body
    blocks: np.ndarray

    def get_text(self, start: int, end: int) -> str:
        """Returns `text[start:end]` as a string."""
        return from_code_points(self.text[start:end])

    def parse_attributes(self, element: int) -> dict[str, str]:
        """Returns the attributes that `element` has in the source."""
        tag_index = self.elements[element, TAG]
        return parse_attributes(self.markup.source, self.markup.source_offsets[tag_index]) if tag_index else {}


def parse_page(html: bytes, content_type: str | None = None) -> ParsedPage:
    """Decodes and parses `html`. `content_type` is the HTTP header. Raises `PageRefused` if a limit is exceeded."""
    if len(html) > MAX_BYTES:
        raise PageRefused("page_too_large")
    markup = reduce_markup(convert_to_utf8(html, content_type))
    page = ParsedPage(markup, *_segment_blocks(markup.tree, markup.tag_ids, markup.flags))
    if len(page.blocks) > MAX_BLOCKS:
        raise PageRefused("page_too_many_blocks")
    return page


@allocation_free_kernel
def get_text_start(blocks: np.ndarray, block: int) -> int:
    """Returns the offset of the newline that starts `block` in the page's text."""
    return blocks[block - 1, TEXT_END] if block else 0


@allocation_free_kernel
def _needs_space(before: int, after: int, gap: int) -> bool:
    """Returns whether a `gap` between the code points `before` and `after` is written as a space."""
    if gap == _TAG_GAP:  # <a>News</a><a>Sport</a>, which a style sheet separates
        return get_character_class(before) in (characters.LOWER, characters.TERMINATOR, characters.COLON) and (
            get_character_class(after) == characters.UPPER
        )
    if gap == _NEWLINE_GAP:  # where the source's lines were wrapped, Chinese and Japanese have no space
        low, high = min(before, after), max(before, after)
        if get_character_class(high) == characters.CJK:
            return low < 0x2000 or 0xAC00 <= low < 0xD7B0  # but they do beside an alphabet or Hangul
        return not (0x3000 <= high < 0x3040 or 0xFF00 <= high < 0xFF66)  # full-width punctuation includes spacing
    return gap == _SPACE_GAP


@allocation_free_kernel
def _write_style_markers(text: np.ndarray, size: int, old_styles: int, new_styles: int) -> int:
    """Writes the markers that change from `old_styles` to `new_styles`, and returns the new size."""
    if old_styles & ~new_styles & tags.CODE:
        text[size], size = characters.CODE_END, size + 1
    if (old_styles ^ new_styles) & tags.STRUCK:
        text[size], size = characters.STRUCK_BOUNDARY, size + 1
    if new_styles & ~old_styles & tags.CODE:
        text[size], size = characters.CODE_START, size + 1
    return size


@allocation_free_kernel
def _copy_words(tree: np.ndarray, offset: int, text: np.ndarray, size: int) -> tuple[int, int, bool]:
    """Copies visible characters, and single spaces between them, from `tree[offset:]` to `text[size:]`.

    Returns the number of characters copied, their weight in letters, and whether they are all digits.
    """
    count, letter_count, is_number = 0, 0, True
    while True:  # the tree ends with a tag
        has_space = tree[uint64(offset + count)] == SPACE
        code_point = int64(tree[uint64(offset + count + has_space)])
        character_class = get_character_class(code_point) if code_point >= 0 else characters.INVISIBLE
        if character_class in (characters.SPACE, characters.INVISIBLE):
            return count, letter_count, is_number
        text[uint64(size + count)] = SPACE
        text[uint64(size + count + has_space)] = code_point
        count += 1 + has_space
        letter_count += characters.CJK_LETTER_WEIGHT if character_class == characters.CJK else 1
        is_number &= character_class == characters.DIGIT


@njit(cache=True)
def _segment_blocks(
    tree: np.ndarray, tag_ids: np.ndarray, flags: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the text, elements and blocks of a `ParsedPage`, from one pass over `tree`."""
    tag_count = 0
    for offset in range(len(tree)):
        tag_count += tree[offset] < 0
    text = np.empty(len(tree) + _MAX_MARKERS_PER_TAG * tag_count, np.int32)
    elements, blocks = np.empty((tag_count, 9), np.int64), np.empty((tag_count, 17), np.int64)
    elements[0] = 0
    offset = size = gap = previous = open_styles = int64(0)
    element_count = block_count = element = inherited_flags = hidden_depth = block_start = 0
    common_ancestor = last_cell = 0  # the innermost element that is open since the block began; the last text's cell
    breaks = images = inputs = skipped_tag_count = 0  # since the last text
    script_marker = 0  # of a <sup> or <sub> that has no text yet
    link_start = -1  # the text offset of the last link
    is_line_ended, is_after_end_tag, is_new_link = True, False, False
    while offset < len(tree):
        token_start, code_point, offset = offset, int64(tree[uint64(offset)]), offset + 1
        if code_point < 0:
            is_end_tag = code_point == END_TAG
            tag_index = elements[element, TAG] if is_end_tag else START_TAG - code_point
            tag_flags = flags[tag_index]
            skipped_tag_count += 1
            if open_styles and (is_end_tag or tag_flags & tags.BLOCK):
                styles = 0 if tag_flags & tags.BLOCK else open_styles & elements[elements[element, PARENT], FLAGS]
                size, open_styles = _write_style_markers(text, size, open_styles, styles), styles
                blocks[block_count - 1, TEXT_END] = size
            if is_end_tag:
                if tag_flags & _SCRIPTS:
                    if not script_marker and not is_line_ended and size > elements[element, CONTENT_START]:
                        is_footnote = tag_flags & tags.FOOTNOTE or link_start >= elements[element, CONTENT_START]
                        text[size], size = characters.FOOTNOTE_END if is_footnote else characters.SCRIPT_END, size + 1
                        blocks[block_count - 1, TEXT_END] = size
                    script_marker = 0
                elements[element, END_BLOCK], elements[element, CONTENT_END] = block_count, size
                if elements[element, DEPTH] == hidden_depth:
                    hidden_depth = 0
                if common_ancestor == element:
                    common_ancestor = elements[element, PARENT]
                element = elements[element, PARENT]
            elif not tag_flags & tags.VOID:
                row = element_count
                elements[row, TAG], elements[row, PARENT] = tag_index, element
                elements[row, FIRST_BLOCK], elements[row, CONTENT_START] = block_count, size
                elements[row, DEPTH] = elements[element, DEPTH] + 1
                elements[row, FLAGS] = elements[element, FLAGS] | tag_flags
                elements[row, CELL] = row if tag_flags & tags.CELL else elements[element, CELL]
                element, element_count = row, element_count + 1
                is_new_link |= (tag_flags & tags.LINK) != 0
                if is_after_end_tag:
                    gap = max(gap, _TAG_GAP)
                # Hidden inline text is noise. A hidden block may be a tab or an accordion, so the classifier decides.
                if not hidden_depth and tag_flags & (tags.HIDDEN | tags.BLOCK) == tags.HIDDEN:
                    hidden_depth = elements[row, DEPTH]
                if tag_flags & _SCRIPTS:
                    is_raised = tag_flags & tags.SUPERSCRIPT
                    script_marker = characters.SUPERSCRIPT_START if is_raised else characters.SUBSCRIPT_START
            elif not tag_flags & tags.FORMULA:
                breaks += tag_ids[tag_index] == tags.BR
                images += tag_ids[tag_index] == tags.IMG
                inputs += tag_ids[tag_index] == tags.INPUT
                gap = max(gap, _NEWLINE_GAP)
            is_after_end_tag = is_end_tag
            if tag_flags & tags.BLOCK:
                if not (inherited_flags & elements[element, FLAGS] & tags.PREFORMATTED) or is_line_ended:
                    is_line_ended, hidden_depth = True, 0
                elif tag_ids[tag_index] == tags.BR or text[size - 1] != NEWLINE:
                    text[size], size = NEWLINE, size + 1
                    blocks[block_count - 1, TEXT_END] = size
            elif tag_flags & tags.CONTROL:
                gap = max(gap, _NEWLINE_GAP)
            inherited_flags = elements[element, FLAGS]
            if not tag_flags & tags.FORMULA:
                continue
            # A formula is written even if it is hidden: MathML often is, beside an image of it.
            code_point = characters.FIRST_PLACEHOLDER + (tag_flags >> tags.FORMULA_INDEX_SHIFT)
            character_class, letter_count = characters.LOWER, characters.FORMULA_LETTER_WEIGHT
        else:
            code_point = SPACE if code_point == NO_BREAK_SPACE else code_point
            character_class = get_character_class(code_point)
            if character_class == characters.INVISIBLE or hidden_depth:
                continue
            if character_class == characters.SPACE and (is_line_ended or not inherited_flags & tags.PREFORMATTED):
                gap = max(gap, _NEWLINE_GAP if code_point == NEWLINE else _SPACE_GAP)
                continue
            letter_count = characters.CJK_LETTER_WEIGHT if character_class == characters.CJK else 1

        if is_line_ended:
            cell = elements[element, CELL]
            if (
                last_cell
                and cell != last_cell
                and elements[cell, PARENT] == elements[last_cell, PARENT]
                and elements[last_cell, FIRST_BLOCK] >= block_count - 1
                and size - block_start < _MAX_CELL_CHARACTERS
                and not (inherited_flags | elements[blocks[block_count - 1, LAST_ELEMENT], FLAGS]) & tags.PREFORMATTED
            ):  # the next cell of a row continues the block
                blocks[block_count - 1, CELLS] += 1
                gap = _SPACE_GAP
            else:
                row = block_count
                blocks[row] = 0
                blocks[row, BREAKS], blocks[row, IMAGES], blocks[row, INPUTS] = breaks, images, inputs
                blocks[row, TAGS], blocks[row, STARTS_LINKED] = skipped_tag_count, (inherited_flags & tags.LINK) != 0
                blocks[row, TREE_START] = token_start
                block_count, block_start, common_ancestor, gap = block_count + 1, size, element, _NO_GAP
                text[size], size = NEWLINE, size + 1
            is_line_ended, last_cell = False, cell
        row = block_count - 1
        link_start = size if is_new_link and inherited_flags & tags.LINK else link_start
        if not inherited_flags & tags.PREFORMATTED:
            if gap and _needs_space(previous, code_point, gap):
                text[size], size = SPACE, size + 1
            blocks[row, SOURCE_NEWLINES] += gap == _NEWLINE_GAP
            styles = inherited_flags & (tags.CODE | tags.STRUCK)
            size, open_styles = _write_style_markers(text, size, open_styles, styles), styles
        if script_marker:
            text[size], size = script_marker, size + 1
        text[size], size = code_point, size + 1
        count, word_letter_count, is_number = (0, 0, True) if hidden_depth else _copy_words(tree, offset, text, size)
        offset, size, letter_count = offset + count, size + count, letter_count + word_letter_count
        previous = int64(text[size - 1])

        blocks[row, TEXT_END], blocks[row, TREE_END] = size, offset
        blocks[row, ELEMENT], blocks[row, LAST_ELEMENT] = common_ancestor, element
        if not is_number or character_class != characters.DIGIT:  # every element inherits BLOCK, so 0 means unset
            blocks[row, COMMON_FLAGS] = (blocks[row, COMMON_FLAGS] or -1) & inherited_flags
        if inherited_flags & (tags.LINK | tags.BOLD | tags.ITALIC):
            blocks[row, LINKED] += letter_count if inherited_flags & tags.LINK else 0
            blocks[row, BOLD] += letter_count if inherited_flags & tags.BOLD else 0
            blocks[row, ITALIC] += letter_count if inherited_flags & tags.ITALIC else 0
            blocks[row, LINKS] += is_new_link
        gap = breaks = images = inputs = skipped_tag_count = script_marker = 0
        is_after_end_tag = is_new_link = False
    return text[:size], elements[:element_count], blocks[:block_count]
