"""Selects which repeated lines are boilerplate, and removes them.

Headings, list items and short lines recur by coincidence, so repetition alone never removes one. An anchor is a
repeated line of prose that is too long for that. A run is a sequence of consecutive repeated lines. Each run is removed
from its first anchor to its last, and up to the document's start or end if it reaches that.
"""

import numpy as np
import pyarrow as pa

from corpusmill.corpus.repetition.editing import remove_prose_ranges
from corpusmill.corpus.repetition.line_counts import BEST_COPY, ORIGINAL, REPEATED, ProseLines, split_prose_lines
from corpusmill.corpus.text.characters import HAN, LETTER
from corpusmill.corpus.text.patterns import match_pattern
from corpusmill.corpus.text.typed_spans import PLACEHOLDER, find_typed_spans
from corpusmill.corpus.text.words import split_words

MIN_ARTICLE_SHARE, MIN_ARTICLE_BYTES = 0.5, 800  # of BEST_COPY lines; either makes a document an article's best copy
MIN_ANCHOR_WORDS, MIN_EDGE_ANCHOR_WORDS = 8, 4  # the second is for a run at the start or end of a document
MAX_DIALOGUE_WORDS, MAX_LABELLED_WORDS = 20, 12

_WORD_WEIGHT, _HAN_WEIGHT, _SYLLABLE_WEIGHT = 10, 6, 3  # a character of an unsegmented script is part of a word
# Typed spans, and code without a fence.
_CODE = rf"{PLACEHOLDER}|^(?:    |\t)|[;{{}}]\s*$|\w\(.*\)\s*$|^\s*(?:[$%] |>>>|#include|//|from \S+ import )| = "
# Text from WET files has no markup for these either: shell commands, SQL statements and tab-separated table rows.
_COMMAND = (
    r"^\s*(?:sudo|apt|apt-get|yum|brew|pip3?|conda|npm|npx|yarn|cargo|git|docker|kubectl|curl|wget|python3?) [a-z-]"
    r"|^\s*[a-z./][\w./-]* (?:\S+ ){0,3}--?[A-Za-z]| && "
    r"|^\s*(?:SELECT .+ FROM|INSERT INTO|DELETE FROM|UPDATE \S+ SET|(?:CREATE|ALTER|DROP) TABLE) "
)
_TABLE_ROW = r"\S\t+[^\t]+\t+\S"
# Quoted speech, a dash, or a speaker's name in capitals.
_DIALOGUE = (
    r"""^\s*(?:["'“”‘„‚«»‹「『—–―]|[QA]\. |[A-ZÀ-ÞΑ-ΩА-Я][A-ZÀ-ÞΑ-ΩА-Я .]*: )|["”“»«」』]\s*[.,]?\s*$"""
    r"""|\pL, ["“‘„«]\p{Lu}"""
)
# Any other speaker's name, or a field such as "Material: cotton".
_LABELLED = r"^(?:[^:： ]+ ){0,3}[^:： ]*(?:: |：)\s*\S"
_MEASUREMENT = r"(?:: |：)\**\s*[0-9０-９]"  # a field whose value is a number
_HEADING = r"^#{1,6} "
# List items, block quotations, and lines that introduce what follows.
_DEPENDENT = r"^\s*(?:[-*+] |[>•·・●■▪◆※①-⑳]|[(（]?[0-9０-９]{1,3}(?:[.)] |[、．）]))|[:：]\**\s*$"
_NO_HEADING = 7  # above every heading's level
_MAX_SECTION_LINES = 100  # bounds the search for the end of a heading's section


def remove_repeated_lines(
    texts: pa.Array, text_offsets: np.ndarray, flags: np.ndarray, max_repeated_share: float
) -> tuple[pa.Array, np.ndarray]:
    """Returns `texts` without their boilerplate, and the number of lines that each lost.

    `flags[text_offsets[row] + start]` is the flag of the line at byte `start` of the prose of `texts[row]`. A text
    with over `max_repeated_share` of its prose in repeated lines is a copy of another, and stays whole.
    """
    spans = find_typed_spans(texts)
    lines = split_prose_lines(spans)
    line_flags = flags[text_offsets[lines.rows] + lines.starts]
    is_repeated = (line_flags & (REPEATED | ORIGINAL) == REPEATED) & ~_mark_copies(
        lines, line_flags, len(texts), max_repeated_share
    )[lines.rows]
    removed = _select_boilerplate(lines, np.flatnonzero(is_repeated))
    rows, starts = lines.rows[removed], lines.starts[removed]
    return remove_prose_ranges(spans, rows, starts, starts + lines.sizes[removed]), np.bincount(
        rows, minlength=len(texts)
    )


def _mark_copies(lines: ProseLines, flags: np.ndarray, document_count: int, max_repeated_share: float) -> np.ndarray:
    """Returns True for each document that stays whole: a near-duplicate, or the best copy of a syndicated article."""
    total_bytes, repeated_bytes, best_copy_bytes = (
        np.bincount(lines.rows, lines.sizes * mask, document_count) for mask in (1, flags > 0, flags & BEST_COPY > 0)
    )
    is_best_copy = best_copy_bytes >= np.minimum(MIN_ARTICLE_SHARE * total_bytes, MIN_ARTICLE_BYTES)
    return is_best_copy | (repeated_bytes > max_repeated_share * total_bytes)


def _select_boilerplate(lines: ProseLines, repeated: np.ndarray) -> np.ndarray:
    """Returns those of the line indices `repeated` to remove."""
    encoded = lines.texts.take(repeated).dictionary_encode()
    is_protected, is_heading, weights = (
        column[encoded.indices.to_numpy()] for column in _classify_lines(encoded.dictionary)
    )
    indices, is_heading, weights = repeated[~is_protected], is_heading[~is_protected], weights[~is_protected]
    if not len(indices):
        return indices
    is_first_line, is_last_line = np.diff(lines.rows, prepend=-1) > 0, np.diff(lines.rows, append=-1) != 0
    is_run_start = (np.diff(indices, prepend=-2) > 1) | is_first_line[indices]
    runs, run_starts = is_run_start.cumsum() - 1, np.flatnonzero(is_run_start)
    run_lasts = np.append(run_starts[1:], len(indices)) - 1
    is_leading, is_trailing = is_first_line[indices[run_starts]][runs], is_last_line[indices[run_lasts]][runs]

    min_words = np.where(is_leading | is_trailing, MIN_EDGE_ANCHOR_WORDS, MIN_ANCHOR_WORDS)
    is_anchor = weights >= min_words * _WORD_WEIGHT
    anchor_counts = is_anchor.cumsum()
    follows_anchor = anchor_counts > (anchor_counts - is_anchor)[run_starts][runs]
    precedes_anchor = anchor_counts - is_anchor < anchor_counts[run_lasts][runs]
    is_selected = (follows_anchor & (precedes_anchor | is_trailing)) | (precedes_anchor & is_leading)

    is_removed = np.zeros(len(lines.rows), bool)
    is_removed[indices[is_selected & ~is_heading]] = True
    _remove_emptied_headings(lines, indices[is_heading], is_last_line, is_removed)
    return np.flatnonzero(is_removed)


def _classify_lines(texts: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns which lines are never removed, which are headings, and the length of those that can be an anchor."""
    weights, is_heading = _weigh_words(texts), match_pattern(texts, _HEADING)
    is_protected = match_pattern(texts, f"{_CODE}|{_COMMAND}|{_TABLE_ROW}")
    for pattern, max_words in ((f"{_DIALOGUE}|{_MEASUREMENT}", MAX_DIALOGUE_WORDS), (_LABELLED, MAX_LABELLED_WORDS)):
        is_short = weights <= max_words * _WORD_WEIGHT
        is_protected[is_short] |= match_pattern(texts.filter(is_short), pattern)
    return is_protected, is_heading, weights * ~(is_heading | match_pattern(texts, _DEPENDENT))


def _remove_emptied_headings(
    lines: ProseLines, headings: np.ndarray, is_last_line: np.ndarray, is_removed: np.ndarray
) -> None:
    """Sets `is_removed` for each of the repeated `headings` whose whole section, subsections included, is removed."""
    for heading in headings[::-1].tolist():
        last = heading  # the last of the removed lines that directly follow it
        while not is_last_line[last] and is_removed[last + 1] and last - heading < _MAX_SECTION_LINES:
            last += 1
        if last > heading:
            is_removed[heading] = is_last_line[last] or _get_level(lines, last + 1) <= _get_level(lines, heading)


def _get_level(lines: ProseLines, index: int) -> int:
    marks = lines.texts[index].as_py().partition(" ")[0]
    return len(marks) if marks and not marks.strip("#") else _NO_HEADING


def _weigh_words(texts: pa.Array) -> np.ndarray:
    """Returns the length of each text, in units of which a word has _WORD_WEIGHT and a number none."""
    words = split_words(texts)
    character_weights = np.where(words.classes & HAN, _HAN_WEIGHT, _SYLLABLE_WEIGHT)
    weights = np.where(words.is_unsegmented, character_weights, _WORD_WEIGHT) * (words.classes & LETTER > 0)
    return np.diff(np.append(0, weights.cumsum())[words.offsets])
