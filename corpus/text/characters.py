"""Unicode character classes and case folding, as lookup tables that numba kernels can read."""

import functools
import unicodedata
from typing import NamedTuple

import numba
import numpy as np

from corpusmill.corpus.text import scripts

# Bit flags of a character's class. A word's class is the bitwise OR of its characters' classes.
LETTER, DIGIT, UNSEGMENTED, COMBINING_MARK, APOSTROPHE, SPACE, PUNCTUATION, HAN = 1, 2, 4, 8, 16, 32, 64, 128

CODE_POINT_COUNT = 0x110000
HASH_BASE = 0x9E3779B97F4A7C15  # the multiplier of every polynomial hash
_TABULATED_COUNT = 0x20000  # higher code points are only Han ideographs, invisible tags or unassigned
_CLASS_BY_CATEGORY = {"L": LETTER, "N": DIGIT, "M": COMBINING_MARK, "Z": SPACE}
_INVISIBLE = "\u00ad\u200c\u200d\u200e\u200f\u2060\ufeff" + "".join(map(chr, range(0xFE00, 0xFE10)))


class CharacterTables(NamedTuple):
    """Lookup tables by code point.

    `hash * scales[c] + terms[c]` appends the folded form of `c` to a polynomial hash, so "ß" hashes as "ss" does.
    """

    classes: np.ndarray
    scales: np.ndarray
    terms: np.ndarray


def fold_text(text: str) -> str:
    """Returns `text` without differences of case, width or composition. Accents and voicing marks are kept."""
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())


@functools.cache
def get_character_tables() -> CharacterTables:
    """Returns the tables, which are built on the first call."""
    classes = np.full(CODE_POINT_COUNT, PUNCTUATION, np.uint8)
    characters = np.arange(_TABULATED_COUNT, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    categories = np.frombuffer("".join(map(unicodedata.category, characters))[::2].encode(), np.uint8)
    for category, character_class in _CLASS_BY_CATEGORY.items():
        classes[:_TABULATED_COUNT][categories == ord(category)] = character_class
    for code_points in scripts.parse_code_point_ranges(scripts.UNSEGMENTED_LETTERS):
        block = classes[code_points]
        block[block == LETTER] |= UNSEGMENTED
    for code_points in scripts.parse_code_point_ranges(scripts.HAN):
        classes[code_points] = LETTER | UNSEGMENTED | HAN
    classes[0xE0000:0xE1000] = SPACE
    for members, character_class in (
        ("\t\n\v\f\r\x1c\x1d\x1e\x1f\x85\u200b", SPACE),
        ("'’‘ʼ＇", APOSTROPHE),
        ("〇", LETTER | UNSEGMENTED),
        ("ﾞﾟ" + _INVISIBLE, COMBINING_MARK),
    ):
        classes[list(map(ord, members))] = character_class

    scales, terms = np.full(_TABULATED_COUNT, HASH_BASE, np.uint64), np.arange(_TABULATED_COUNT, dtype=np.uint64)
    codes = np.flatnonzero(classes[:_TABULATED_COUNT] & (LETTER | DIGIT | COMBINING_MARK))
    # All characters are folded in one call, each followed by a NUL.
    separated = np.column_stack([codes, np.zeros_like(codes)]).astype("<u4").tobytes().decode("utf-32-le")
    folded_codes = np.frombuffer(fold_text(separated).encode("utf-32-le"), "<u4")
    stops = np.flatnonzero(folded_codes == 0)
    lengths = np.diff(stops, prepend=-1) - 1
    lengths[np.searchsorted(codes, list(map(ord, _INVISIBLE)))] = 0
    scales[codes], terms[codes] = 1, 0
    for distance in range(lengths.max(), 0, -1):  # from the end of the folded form
        rows = np.flatnonzero(lengths >= distance)
        scales[codes[rows]] *= np.uint64(HASH_BASE)
        terms[codes[rows]] = terms[codes[rows]] * np.uint64(HASH_BASE) + folded_codes[stops[rows] - distance]
    return CharacterTables(classes, scales, terms)


@numba.njit(cache=True)
def decode_utf8(data: np.ndarray, offset: int) -> tuple[int, int]:
    """Returns the code point that starts at byte `offset` of the valid UTF-8 in `data`, and its size in bytes."""
    lead = np.int64(data[np.uint64(offset)])
    if lead < 0x80:
        return lead, 1  # type: ignore[return-value]
    second = data[offset + 1] & 0x3F
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | second, 2
    if lead < 0xF0:
        return (lead & 0x0F) << 12 | second << 6 | data[offset + 2] & 0x3F, 3
    return (lead & 0x07) << 18 | second << 12 | (data[offset + 2] & 0x3F) << 6 | data[offset + 3] & 0x3F, 4
