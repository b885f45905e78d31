"""Writes the selected blocks of a page as Markdown."""

import re

import numpy as np
from numba import int64, njit

from corpusmill.corpus.extraction import tags
from corpusmill.corpus.extraction.attributes import parse_attributes
from corpusmill.corpus.extraction.blocks import (
    ELEMENT,
    END_BLOCK,
    FIRST_BLOCK,
    PARENT,
    TAG,
    TEXT_END,
    ParsedPage,
    get_text_start,
)
from corpusmill.corpus.extraction.characters import from_code_points
from corpusmill.corpus.extraction.formulas import LINE_BREAK, FormulaRenderer, normalize_delimiters
from corpusmill.corpus.extraction.html_scanner import NEWLINE, SPACE, allocation_free_kernel
from corpusmill.corpus.extraction.inline_markup import render_inline_markup
from corpusmill.corpus.extraction.listings import read_verbatim_text, render_listing
from corpusmill.corpus.extraction.markup import ReducedMarkup
from corpusmill.corpus.extraction.structures import PROSE, PageStructures
from corpusmill.corpus.extraction.tables import render_table

_STRUCTURE_MARKER = 0x0E  # stands for a listing or a table while the prose around it is converted
_MAX_HEADING_LENGTH = 300  # a longer heading is a paragraph that is styled as one, or an unclosed tag
_MAX_INDENT = 24
_MAX_PREFIX_LENGTH = _MAX_INDENT + 10
_NO_OFFSET, _UNNUMBERED = -2, -(2**30)
_BULLETS = tuple(map(ord, "-–•·*●▪"))


def render_markdown(page: ParsedPage, structures: PageStructures, kept: np.ndarray) -> str:
    """Returns the blocks of `page` that are true in `kept`, one on each line."""
    formulas = FormulaRenderer(page)

    def render_inline(text: str, is_single_line: bool = True) -> str:
        text = normalize_delimiters(text, is_single_line, read_source if not is_single_line else str, formulas)
        return formulas.replace_placeholders(render_inline_markup(text), is_single_line)

    def read_source() -> str:
        return read_verbatim_text(page, 0, len(page.blocks), is_literal=True)

    tag_ids, flags, list_offsets = page.markup.tag_ids, page.markup.flags, _read_list_offsets(page.markup)
    code_points, structure_starts = _write_prose(
        page.text, page.elements, page.blocks, tag_ids, flags, list_offsets, structures, kept
    )
    text = render_inline(from_code_points(code_points), is_single_line=False)
    if LINE_BREAK in text:
        text = re.sub(rf"(\n *+(?:-|[0-9]+\.|#+) ){LINE_BREAK}", r"\1", text)
        text = text.replace(" " + LINE_BREAK, LINE_BREAK).replace("\n" + LINE_BREAK, LINE_BREAK)
        text = re.sub(rf"{LINE_BREAK}[ {LINE_BREAK}]*\n?", "\n", text)
    if len(page.markup.formula_spans) or "\n\n" in text or "\n- \n" in text:  # lines that conversion has left empty
        text = re.sub(r"\n(?: *+(?:-|[0-9]+\.|#+) )? *+(?=\n|\Z)", "", text)
    parts = text.split(f"\n{chr(_STRUCTURE_MARKER)}")
    output = [parts[0]]
    needs_blank_line = False
    for first, prose in zip(structure_starts.tolist(), parts[1:], strict=True):
        if table := structures.tables[first]:
            structure = render_table(page, table, kept, render_inline)
        else:
            structure = render_listing(page, first, structures.ends[first], formulas)
            if _ends_with_language_label(output[-1], structure):
                output[-1] = output[-1].rpartition("\n")[0]
        if structure and structure != output[-1]:  # a page may repeat a listing for each colour theme
            # Markdown would read a line directly after a table as another row.
            output += ["\n\n" if table or needs_blank_line else "\n", structure]
            needs_blank_line = bool(table)
        if prose:
            output += ["\n" * needs_blank_line, prose]
            needs_blank_line = False
    return "".join(output).strip("\n")


def _ends_with_language_label(prose: str, listing: str) -> bool:
    """Returns whether the last line of `prose` only repeats the language in the opening fence of `listing`."""
    label = prose[prose.rfind("\n") + 1 :]
    return bool(label) and listing.startswith(f"```{label.lower()}\n")


def _read_list_offsets(markup: ReducedMarkup) -> np.ndarray:
    """Returns, for each start tag, the number before its first item: 4 for `<ol start=5>` and for `<li value=5>`.

    Markdown has no lettered or descending lists, so those get _UNNUMBERED, and their items get bullets.
    """
    offsets = np.full(len(markup.flags), _NO_OFFSET, np.int32)
    for tag_index in (markup.flags & (tags.NUMBERING | tags.FORMULA) == tags.NUMBERING).nonzero()[0].tolist():
        attributes = parse_attributes(markup.source, markup.source_offsets[tag_index])
        number = attributes.get("start" if markup.tag_ids[tag_index] == tags.OL else "value", "")
        if "reversed" in attributes or attributes.get("type", "").lower() in ("a", "i"):
            offsets[tag_index] = _UNNUMBERED
        elif re.fullmatch("[0-9]{1,6}", number):
            offsets[tag_index] = int(number) - 1
    return offsets


@allocation_free_kernel
def _write_repeated(output: np.ndarray, size: int, code_point: int, count: int) -> int:
    for index in range(count):
        output[size + index] = code_point
    return size + count


@allocation_free_kernel
def _write_item_marker(output: np.ndarray, size: int, ordinal: int) -> int:
    """Writes `- `, or `N. ` if `ordinal` is not negative, and returns the new size."""
    scale = 1
    while 10 * scale <= ordinal:
        scale *= 10
    while ordinal >= 0 and scale:
        output[size], size, scale = ord("0") + ordinal // scale % 10, size + 1, scale // 10
    output[size], output[size + 1] = ord(".") if ordinal >= 0 else ord("-"), SPACE
    return size + 2


@njit(cache=True)
def _write_prose(
    text: np.ndarray,
    elements: np.ndarray,
    blocks: np.ndarray,
    tag_ids: np.ndarray,
    flags: np.ndarray,
    list_offsets: np.ndarray,
    structures: PageStructures,
    kept: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Concatenates the kept prose blocks, with their heading and list markers, and a marker for each kept structure.

    Returns the code points, and the first block of each kept structure.
    """
    # For each element: its heading level, its innermost <li>, and its position in an <ol> or its count of items.
    # For each list: its count of kept items. An item that is kept without the others, as in a breadcrumb, is prose.
    levels, items, ordinals, indents, item_counts = np.zeros((5, len(elements)), np.int64)
    for element in range(1, len(elements)):
        parent, tag_id = elements[element, PARENT], tag_ids[elements[element, TAG]]
        levels[element] = tag_id - tags.H1 + 1 if flags[elements[element, TAG]] & tags.HEADING else levels[parent]
        items[element] = element if tag_id == tags.LI else items[parent]
        first, end = elements[element, FIRST_BLOCK], elements[element, END_BLOCK]
        if tag_id == tags.LI and first < end and kept[first]:
            item_counts[parent] += 1 + (end - first == elements[parent, END_BLOCK] - elements[parent, FIRST_BLOCK])
        list_offset, ordinals[element] = list_offsets[elements[element, TAG]], -1
        if tag_id == tags.OL:
            ordinals[element] = 0 if list_offset == _NO_OFFSET else list_offset
        elif tag_id == tags.LI and tag_ids[elements[parent, TAG]] == tags.OL:
            ordinals[parent] = ordinals[element] = 1 + (ordinals[parent] if list_offset == _NO_OFFSET else list_offset)

    output = np.empty(len(text) + _MAX_PREFIX_LENGTH * len(blocks), np.int32)
    structure_starts = np.empty(len(blocks), np.int64)
    size, structure_count = int64(0), 0
    for block in range(len(blocks)):
        if structures.ends[block] and kept[block : structures.ends[block]].any():
            output[size], output[size + 1], size = NEWLINE, _STRUCTURE_MARKER, size + 2
            structure_starts[structure_count], structure_count = block, structure_count + 1
        if not kept[block] or structures.block_types[block] != PROSE:
            continue
        start, end, element = get_text_start(blocks, block) + 1, blocks[block, TEXT_END], blocks[block, ELEMENT]
        output[size], size, item = NEWLINE, size + 1, items[element]
        if levels[element] and end - start <= _MAX_HEADING_LENGTH:
            size = _write_repeated(output, size, int64(ord("#")), levels[element])
            output[size], size = SPACE, size + 1
        elif item and elements[item, FIRST_BLOCK] == block and item_counts[elements[item, PARENT]] > 1:
            line_start = size
            size = _write_repeated(output, size, int64(SPACE), indents[items[elements[item, PARENT]]])
            size = _write_item_marker(output, size, ordinals[item])
            indents[item] = min(size - line_start, _MAX_INDENT)
            if end - start > 2 and text[start] in _BULLETS and text[start + 1] == SPACE:
                start += 2
        for offset in range(start, end):
            output[size + offset - start] = text[offset]
        size += end - start
    return output[:size], structure_starts[:structure_count]
