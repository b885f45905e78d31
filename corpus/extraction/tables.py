"""Distinguishes data tables from layout tables, and writes data tables as Markdown."""

import re
from collections.abc import Callable

import numpy as np
from numba import njit

from corpusmill.corpus.extraction import tags
from corpusmill.corpus.extraction.blocks import (
    CELL,
    CONTENT_END,
    CONTENT_START,
    END_BLOCK,
    FIRST_BLOCK,
    PARENT,
    TAG,
    ParsedPage,
)
from corpusmill.corpus.extraction.html_scanner import allocation_free_kernel

_MAX_COLUMNS = 200  # spans are not expanded past this column
_MAX_PADDING_PER_CELL = 4  # empty cells added for spans and short rows, on average over a table's cells
_MAX_SINGLE_COLUMN_CELL_LENGTH = 100
_FULL_ROWS, _CELLS, _HEADER_CELLS, _LINES, _MAX_CELL_LENGTH, _NESTED_LENGTH, _CELL_LENGTH = range(7)
_UNESCAPED_PIPE = re.compile(r"(?<!\\)\|")
_CODE_OR_FORMULA = re.compile(r"`[^`\t]*+`|(?<!\w)\$(?![\s$])[^$\t]++(?<!\s)\$(?![0-9A-Za-z])")
_MAX_ICON_CELL_BYTES = 400
_TABLE_TAG = re.compile(rb"""</?t(?:[dhr]|able)\b|<[^<>]{0,200}?role=["']?(?:row|cell|gridcell)""", re.IGNORECASE)
_ICON_PATTERNS = {
    symbol: re.compile(
        rf"""\b(?:alt|aria-label|title)=["'](?:{labels})["']|\b(?:fa|bi|icon|glyphicon|lucide)-(?:{names})\b""".encode(),
        re.IGNORECASE,
    )
    for symbol, labels, names in [
        ("✓", "yes|included|supported|check ?(?:mark)?|tick|✓|✔|✅", "check|checkmark|ok"),
        ("✗", "no|not included|not supported|cross|✗|✘|❌", "times|xmark|cross|x"),
    ]
}


@allocation_free_kernel
def _is_table_cell(elements: np.ndarray, table: int, element: int) -> bool:
    """Returns whether `element`, a descendant of `table`, is a cell or a caption that is in no other cell of it."""
    return elements[element, CELL] == element and elements[elements[element, PARENT], CELL] == elements[table, CELL]


@njit(cache=True)
def find_data_tables(
    elements: np.ndarray, tag_ids: np.ndarray, flags: np.ndarray, is_code_layout: np.ndarray
) -> np.ndarray:
    """Returns the data tables that are in no other data table, as element indices in document order.

    A data table has two rows with text in two cells, and cells that are short and of comparable size. Header cells
    or many columns relax the limits. One column of short lines under a header cell is a data table too.
    `is_code_layout` marks the blocks that no Markdown cell can contain.
    """
    totals = np.zeros((len(elements), 7), np.int32)  # rows of tables, and _CELLS of table rows, are used
    enclosing_tables = np.zeros(len(elements), np.int64)
    for element in range(1, len(elements)):
        row, tag_id = elements[element, PARENT], tag_ids[elements[element, TAG]]
        table = enclosing_tables[row]
        length = elements[element, CONTENT_END] - elements[element, CONTENT_START]
        is_table = flags[elements[element, TAG]] & tags.TABULAR
        enclosing_tables[element] = element if is_table else table
        totals[table, _NESTED_LENGTH] += length if is_table else 0
        if not length or not _is_table_cell(elements, table, element):
            continue
        totals[table, _CELL_LENGTH] += length
        if tag_id == tags.CAPTION:
            continue
        totals[row, _CELLS] += 1
        totals[table, _FULL_ROWS] += totals[row, _CELLS] == 2
        totals[table, _CELLS] += 1
        totals[table, _HEADER_CELLS] += tag_id == tags.TH
        totals[table, _LINES] += max(elements[element, END_BLOCK] - elements[element, FIRST_BLOCK], 1)
        totals[table, _MAX_CELL_LENGTH] = max(totals[table, _MAX_CELL_LENGTH], length)

    code_counts = np.zeros(len(is_code_layout) + 1, np.int64)
    for block in range(len(is_code_layout)):
        code_counts[block + 1] = code_counts[block] + is_code_layout[block]
    tables, table_count, last_end = np.empty(len(is_code_layout), np.int64), 0, 0
    for table in range(1, len(elements)):
        first, end = elements[table, FIRST_BLOCK], elements[table, END_BLOCK]
        if totals[table, _CELLS] < 3 or enclosing_tables[table] != table or first < last_end:
            continue
        is_single_column = (
            totals[table, _FULL_ROWS] == 0
            and totals[table, _HEADER_CELLS] == 1
            and totals[table, _LINES] == totals[table, _CELLS]
            and totals[table, _MAX_CELL_LENGTH] <= _MAX_SINGLE_COLUMN_CELL_LENGTH
        )
        if (totals[table, _FULL_ROWS] < 2 and not is_single_column) or flags[elements[table, TAG]] & tags.LAYOUT:
            continue
        length, cell_count = elements[table, CONTENT_END] - elements[table, CONTENT_START], totals[table, _CELLS]
        scale = 2 if totals[table, _HEADER_CELLS] or tag_ids[elements[table, TAG]] != tags.TABLE else 1
        is_grid = totals[table, _FULL_ROWS] >= 3 and cell_count >= 4 * totals[table, _FULL_ROWS]
        if (
            code_counts[end] == code_counts[first]
            and totals[table, _CELL_LENGTH] >= 0.9 * length  # a table by role may have text outside its cells
            and totals[table, _NESTED_LENGTH] <= (scale - 1) * length // 4
            and totals[table, _MAX_CELL_LENGTH] <= max(400 * scale, 0.4 * length)
            and (totals[table, _LINES] <= (1 + scale) * cell_count or is_grid)
            and length <= 250 * scale * cell_count
        ):
            tables[table_count], table_count, last_end = table, table_count + 1, end
    return tables[:table_count]


@njit(cache=True)
def _list_cells(elements: np.ndarray, flags: np.ndarray, table: int, kept: np.ndarray) -> np.ndarray:
    """Returns the cells of `table`, without those of rows that have text and no kept block.

    Each result row is the cell, its parent, its text range, and whether it has a span attribute.
    """
    end = table + 1
    while end < len(elements) and elements[end, PARENT] >= table:
        end += 1
    first_block = elements[table, FIRST_BLOCK]
    kept_counts = np.zeros(elements[table, END_BLOCK] - first_block + 1, np.int64)
    for index in range(1, len(kept_counts)):
        kept_counts[index] = kept_counts[index - 1] + kept[first_block + index - 1]
    cells, cell_count = np.empty((end - table, 5), np.int64), 0
    for element in range(table + 1, end):
        parent, tag_flags = elements[element, PARENT], flags[elements[element, TAG]]
        row = element if parent == table else parent  # a child of the table may be its caption
        row_start, row_end = elements[row, FIRST_BLOCK] - first_block, elements[row, END_BLOCK] - first_block
        is_kept = row_start == row_end or kept_counts[row_start] < kept_counts[row_end]
        if is_kept and _is_table_cell(elements, table, element):
            cells[cell_count, 0], cells[cell_count, 1] = element, parent
            cells[cell_count, 2], cells[cell_count, 3] = (
                elements[element, CONTENT_START],
                elements[element, CONTENT_END],
            )
            cells[cell_count, 4], cell_count = tag_flags & tags.SPANNING, cell_count + 1
    return cells[:cell_count]


def render_table(page: ParsedPage, table: int, kept: np.ndarray, render_cells: Callable[[str], str]) -> str:
    """Returns the caption and the kept rows of the element `table` as Markdown. The first row is the header.

    `render_cells` converts the inline markers of tab-separated cell texts.
    """
    cells = _list_cells(page.elements, page.markup.flags, table, kept).tolist()
    table_start, table_end = page.elements[table, CONTENT_START : CONTENT_END + 1].tolist()
    text = page.get_text(table_start, table_end).replace("\n", " ").replace("\t", " ")
    text = render_cells("\t".join([text[start - table_start : end - table_start] for _, _, start, end, _ in cells]))
    if "|" in text:
        text = _UNESCAPED_PIPE.sub(r"\\|", _CODE_OR_FORMULA.sub(_replace_formula_pipes, text))
    captions, rows = [], dict[int, list[tuple[str, int, int]]]()
    for (cell, parent, _, _, has_span), cell_text in zip(cells, text.split("\t"), strict=False):
        if parent == table:
            captions.append(cell_text.strip())
        else:
            spans = _parse_spans(page.parse_attributes(cell)) if has_span else (1, 1)
            rows.setdefault(parent, []).append((cell_text.strip() or _read_icon(page, cell), *spans))
    grid = [row for row in _align_cells(list(rows.values()), _MAX_PADDING_PER_CELL * len(cells)) if any(row)]
    lines = [f"| {' | '.join(row)} |" for row in grid]
    if grid:
        lines.insert(1, "| --- " * len(grid[0]) + "|")
    return "\n\n".join(filter(None, [*captions, "\n".join(lines)]))


def _replace_formula_pipes(match: re.Match[str]) -> str:
    """Returns `match` with `\\vert` for each `|` if it is a formula. In TeX, an escaped `|` would be a double bar."""
    if match[0].startswith("`") or "{array}" in match[0]:  # a column specification accepts no command
        return match[0]
    return re.sub(r"\\vert (?![A-Za-z])", r"\\vert", _UNESCAPED_PIPE.sub(r"\\vert ", match[0]))


def _read_icon(page: ParsedPage, cell: int) -> str:
    """Returns "✓" or "✗" if the element `cell` has an icon whose label or class means yes or no, and "" otherwise."""
    start = page.markup.source_offsets[page.elements[cell, TAG]]
    markup = _TABLE_TAG.split(page.markup.source[start + 1 : start + _MAX_ICON_CELL_BYTES], maxsplit=1)[0]
    return next((symbol for symbol, pattern in _ICON_PATTERNS.items() if pattern.search(markup)), "")


def _parse_spans(attributes: dict[str, str]) -> tuple[int, int]:
    """Returns the column span and the row span of a cell."""
    matches = (re.match(r"\s*([0-9]{1,6})", attributes.get(name, "")) for name in ("colspan", "rowspan"))
    column_span, row_span = (max(int(match[1]), 1) if match else 1 for match in matches)
    return min(column_span, _MAX_COLUMNS), row_span


def _align_cells(rows: list[list[tuple[str, int, int]]], max_padding: int) -> list[list[str]]:
    """Converts rows of (text, column span, row span) to rows of equal length, by adding empty cells.

    Columns in which no cell starts are omitted. If alignment needs more than `max_padding` empty cells, only the first
    row is padded, as Markdown requires.
    """
    covered_until = [0] * _MAX_COLUMNS  # for each column, the first row that no row span covers
    positioned_rows, columns = [], set[int]()
    for row_index, row in enumerate(rows):
        texts, column = {}, 0
        for text, column_span, row_span in row:
            while column < _MAX_COLUMNS and covered_until[column] > row_index:
                column += 1
            texts[column] = text
            if row_span > 1 and column < _MAX_COLUMNS:
                covered_until[column : column + column_span] = [row_index + row_span] * column_span
            column += column_span
        positioned_rows.append(texts)
        columns.update(texts)
    if len(rows) * len(columns) > max_padding + sum(map(len, rows)):
        grid = [list(texts.values()) for texts in positioned_rows if any(texts.values())] or [[]]
        grid[0] += [""] * (max(map(len, grid)) - len(grid[0]))
        return grid
    sorted_columns = sorted(columns)
    return [[texts.get(column, "") for column in sorted_columns] for texts in positioned_rows]
