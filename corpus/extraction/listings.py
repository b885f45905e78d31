"""Reads the exact text of a code listing from the tree, and writes it as a fenced code block."""

import re

import numpy as np
from numba import int64, njit

from corpusmill.corpus.extraction import characters, tags
from corpusmill.corpus.extraction.blocks import (
    ELEMENT,
    FLAGS,
    NO_BREAK_SPACE,
    PARENT,
    SOURCE_NEWLINES,
    TAG,
    TREE_END,
    TREE_START,
    ParsedPage,
)
from corpusmill.corpus.extraction.characters import from_code_points, get_character_class
from corpusmill.corpus.extraction.formulas import FormulaRenderer
from corpusmill.corpus.extraction.html_scanner import NEWLINE, SPACE, allocation_free_kernel
from corpusmill.corpus.extraction.inline_markup import render_inline_markup
from corpusmill.corpus.extraction.nesting import END_TAG, START_TAG

_TAG_INDEX, _START, _TREE_OFFSET, _FOLLOWS_SIBLING = range(4)  # columns of the stack of open elements
_MAX_HEADER_LENGTH = 40  # of a title bar inside <pre>, such as the name of the language
_ZERO_WIDTH = (0x200B, 0xFEFF)  # editors put these in empty lines
_LINE_NUMBER_END = chr(characters.LINE_NUMBER_END)
_LINE_NUMBER = re.compile(rf"( *([0-9]{{1,7}})[ .:|]*){_LINE_NUMBER_END}+")
_LANGUAGE = re.compile(
    rb"""[\s"'=](?:language-|lang-|highlight-(?:source-)?|brush: ?|data-lang(?:uage)?=["'])([\w+#]+)"""
)
_NO_LANGUAGE = {"default", "none", "plain", "plaintext", "text", "txt", "rouge", "wrap", "wrapper", "container", "auto"}
_LANGUAGE_ANCESTORS = 5
_PROSE_WORD = re.compile(r"(?<!\S)[^\W\d_]++[,.!?'’]?[^\W\d_]*+(?!\S)")
_CODE_SYMBOL = re.compile(r"[=;{}<>\[\]_$#\\|/]|\w\(")
_PROSE_SAMPLE_LENGTH = 3000


def render_listing(page: ParsedPage, first: int, end: int, formulas: FormulaRenderer) -> str:
    """Returns the blocks `range(first, end)` as a fenced code block, or as lines if they are preformatted prose."""
    element = int(page.blocks[first, ELEMENT])
    is_literal = end == first + 1 and page.blocks[first, SOURCE_NEWLINES] > 0
    text = _remove_line_numbers(read_verbatim_text(page, first, end, is_literal))
    lines = formulas.replace_placeholders(render_inline_markup(text), is_single_line=True).split("\n")
    filled_lines = [index for index, line in enumerate(lines) if line.strip()]
    if not filled_lines:
        return ""
    if sum(lines[index].endswith(" ") for index in filled_lines) > max(1, len(filled_lines) / 2):
        lines = [line.rstrip(" ") for line in lines]  # some highlighters and editors end every line with a space
    text = "\n".join(lines[filled_lines[0] : filled_lines[-1] + 1])
    language = _find_language(page, element)
    is_plain_pre = (
        page.elements[element, FLAGS] & (tags.PREFORMATTED | tags.CODE | tags.CODE_CLASS) == tags.PREFORMATTED
    )
    if is_plain_pre and not language and _is_prose(text[:_PROSE_SAMPLE_LENGTH]):
        return text
    fence = "`" * (max(map(len, re.findall("`+", text))) + 1) if "```" in text else "```"
    return f"{fence}{language}\n{text}\n{fence}"


def read_verbatim_text(page: ParsedPage, first: int, end: int, is_literal: bool) -> str:
    """Returns the text of the blocks `range(first, end)` with its whitespace.

    Newlines in the source break lines inside `<pre>`, and everywhere if `is_literal` is true.
    """
    start = page.blocks[first - 1, TREE_END] if first else 0
    stop = page.blocks[end, TREE_START] if end < len(page.blocks) else len(page.markup.tree)
    tree = page.markup.tree[start:stop]
    return from_code_points(_read_lines(tree, page.markup.tag_ids, page.markup.flags, bool(is_literal)))


def _remove_line_numbers(text: str) -> str:
    """Removes line numbers that no class identifies: consecutive numbers, each an element at the start of its line."""
    if _LINE_NUMBER_END not in text:
        return text
    lines = text.split("\n")
    matches = [match for line in lines if (match := _LINE_NUMBER.match(line))]
    numbers = [int(match[2]) for match in matches]
    is_sequence = numbers and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    # In data, such as a printed data frame, a space or punctuation follows each number, outside of its element.
    is_gutter = any(match[1] != match[2] or match.string[match.end() :][:1].isalpha() for match in matches)
    is_gutter |= len(matches) > 2 and any(match.string[match.end() :][:1] in "{}<#/" for match in matches)
    if is_sequence and is_gutter and len(matches) == sum(bool(line.strip()) for line in lines):
        text = "\n".join(line[match.end() :] if (match := _LINE_NUMBER.match(line)) else line for line in lines)
    return text.replace(_LINE_NUMBER_END, "")


def _find_language(page: ParsedPage, element: int) -> str:
    """Returns the language that the start tag of `element` or of a close ancestor declares, or ""."""
    source = page.markup.source
    for _ in range(_LANGUAGE_ANCESTORS):
        if tag_index := page.elements[element, TAG]:
            start = page.markup.source_offsets[tag_index]
            if match := _LANGUAGE.search(source[start : start + 300].partition(b">")[0]):
                language = match[1].decode().lower()
                return "" if language in _NO_LANGUAGE else language
        element = page.elements[element, PARENT]
    return ""


def _is_prose(text: str) -> bool:
    """Returns whether preformatted `text` is natural language, such as an email or a poem."""
    word_count = len(text.split())
    cjk_punctuation_count = text.count("，") + text.count("。") + text.count("、")
    if len(_CODE_SYMBOL.findall(re.sub(r"(?m)^[> ]+|[=_#]{4,}|https?://\S+", "", text))) > 0.01 * len(text):
        return False
    return cjk_punctuation_count > max(2, 0.03 * len(text)) or (
        word_count >= 25 and len(_PROSE_WORD.findall(text)) > 0.75 * word_count
    )


@allocation_free_kernel
def _end_line(text: np.ndarray, size: int, line_start: int, visible_end: int) -> int:
    """Terminates the current line if it has visible text, and discards it otherwise. Returns the new size."""
    if visible_end <= line_start:
        return line_start
    text[size] = NEWLINE
    return size + 1


@njit(cache=True)
def _read_lines(tree: np.ndarray, tag_ids: np.ndarray, flags: np.ndarray, is_literal: bool) -> np.ndarray:
    """Returns the text of a range of the tree as a browser lays it out, without line numbers and buttons.

    The range may have unmatched tags. An element is known to be a line number only at its end tag, so its text is
    written first and then discarded.
    """
    text, stack = np.empty(3 * len(tree) + 1, np.int32), np.empty((len(tree) + 1, 4), np.int64)
    stack[0] = 0
    size = line_start = visible_end = int64(0)
    depth = pre_depth = non_number_end = block_offset = 0  # block_offset: the tree offset of the last block tag
    sibling = sibling_start = -1  # the tag index and text offset of the element that has just ended
    space_offset = -1  # where a collapsed newline becomes a space if more text follows on the line
    skips_newline = is_indentation = has_code_tag = False
    for offset in range(len(tree)):
        code_point = int64(tree[offset])
        if code_point >= 0:
            is_source_space = code_point <= SPACE
            code_point = SPACE if code_point == NO_BREAK_SPACE else code_point
            is_indentation = is_source_space and (
                is_indentation or (code_point == NEWLINE and not is_literal and not pre_depth)
            )
            if code_point == NEWLINE and is_indentation:  # of the HTML source, which collapses to one space
                space_offset = size if visible_end == size > line_start else space_offset
            elif code_point == NEWLINE:
                if not skips_newline:
                    text[size], size, line_start, sibling = NEWLINE, size + 1, size + 1, -1
                skips_newline = False
            elif is_source_space and not is_indentation and code_point in (SPACE, 9, 12):
                text[size], size = code_point, size + 1
            elif not is_source_space and code_point not in _ZERO_WIDTH and code_point < characters.FIRST_PLACEHOLDER:
                if space_offset == size > line_start:
                    text[size], size = SPACE, size + 1
                text[size], size, skips_newline, space_offset = code_point, size + 1, False, -1
                if get_character_class(code_point) != characters.SPACE:
                    visible_end, sibling = size, -1
                    if not ord("0") <= code_point <= ord(":") and code_point not in (ord("."), ord("|")):
                        non_number_end = size
            continue

        is_end_tag = code_point == END_TAG
        if is_end_tag and not depth:  # of an element that began before the range
            continue
        tag_index = stack[depth, _TAG_INDEX] if is_end_tag else START_TAG - code_point
        tag_flags, is_indentation = flags[tag_index], False
        if tag_flags & tags.FORMULA:
            text[size] = characters.FIRST_PLACEHOLDER + (tag_flags >> tags.FORMULA_INDEX_SHIFT)
            size = visible_end = non_number_end = size + 1
        elif tag_ids[tag_index] == tags.BR:
            text[size], size, line_start, sibling = NEWLINE, size + 1, size + 1, -1
            skips_newline = not pre_depth
        elif is_end_tag:
            start, is_number = min(stack[depth, _START], size), non_number_end <= stack[depth, _START]
            is_gutter = is_number and tag_flags & tags.GUTTER and not tag_flags & (tags.PREFORMATTED | tags.CODE)
            is_control = tag_flags & (tags.HIDDEN | tags.CONTROL) and block_offset < stack[depth, _TREE_OFFSET]
            if is_gutter or is_control:
                size, line_start = start, min(line_start, start)
                visible_end, non_number_end = min(visible_end, start), min(non_number_end, start)
            elif tag_flags & tags.BLOCK:
                is_blank = visible_end <= start and line_start <= start and not tag_flags & tags.CELL
                is_blank_line = is_blank and (size > start or stack[depth, _FOLLOWS_SIBLING])
                if is_blank_line:  # a single space only gives the line its height
                    size = size if size > start + 1 else start
                    text[size], size, line_start = NEWLINE, size + 1, size + 1
                else:
                    size = line_start = _end_line(text, size, line_start, visible_end)
            elif tag_flags & (tags.SUPERSCRIPT | tags.SUBSCRIPT):
                text[size], size = characters.SCRIPT_END, size + 1
            elif is_number and start == line_start < visible_end:
                text[size], size = characters.LINE_NUMBER_END, size + 1
            if tag_flags & tags.BLOCK:
                skips_newline, block_offset = True, offset
            pre_depth = 0 if pre_depth == depth else pre_depth
            sibling, sibling_start, depth = -1 if is_gutter else tag_index, start, depth - 1
        elif not tag_flags & tags.VOID:
            sibling_flags = flags[sibling] if sibling >= 0 else 0
            if tag_flags & tags.BLOCK:
                size = line_start = _end_line(text, size, line_start, visible_end)
                is_line = tag_flags & tags.CELL or tag_flags & ~sibling_flags & tags.LINE
                if is_line and sibling >= 0 and stack[depth, _START] == sibling_start >= non_number_end:
                    size = line_start = sibling_start  # the only earlier sibling is a number
                    visible_end = min(visible_end, size)
                skips_newline, block_offset = (tag_flags & (tags.LIST | tags.TABLE_PART)) != 0, offset
            elif tag_flags & sibling_flags & (tags.LINE | (tags.HAS_ID if depth == pre_depth else 0)):
                is_unterminated = line_start < size or sibling_start == size  # a style sheet displays spans as lines
                if is_unterminated and not tag_flags & (tags.GUTTER | tags.LINK):
                    text[size], size, line_start = NEWLINE, size + 1, size + 1
            if tag_flags & tags.CODE and pre_depth and not has_code_tag:
                if line_start == size < _MAX_HEADER_LENGTH and stack[pre_depth, _TREE_OFFSET] < block_offset:
                    size = line_start = visible_end = non_number_end = int64(0)
                has_code_tag = True
            if tag_flags & (tags.SUPERSCRIPT | tags.SUBSCRIPT):
                is_raised = tag_flags & tags.SUPERSCRIPT
                text[size], size = characters.SUPERSCRIPT_START if is_raised else characters.SUBSCRIPT_START, size + 1
            depth += 1
            stack[depth, _TAG_INDEX], stack[depth, _START], stack[depth, _TREE_OFFSET] = tag_index, size, offset
            stack[depth, _FOLLOWS_SIBLING] = sibling >= 0 and tag_ids[sibling] == tag_ids[tag_index]
            pre_depth, sibling = pre_depth or (depth if tag_flags & tags.PREFORMATTED else 0), -1
    return text[:size]
