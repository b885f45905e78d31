"""Character classes, and the character counts and word hashes of text blocks."""

import numpy as np
from numba import int64, njit, uint64

from corpusmill.corpus.extraction.lexicon import compute_token_id
from corpusmill.corpus.extraction.tags import HASH_MASK
from corpusmill.corpus.text.scripts import CJK_LETTERS, parse_code_point_ranges

# Character classes. Those up to CJK are word characters.
LOWER, UPPER, DIGIT, CJK, SPACE, TERMINATOR, COMMA, COLON, QUOTE, BRACKET, ELLIPSIS, SYMBOL, INVISIBLE = range(13)
CLASS_COUNT = 12

# Control characters that mark inline structure in block text. A page's own control characters are removed.
CODE_START, CODE_END, STRUCK_BOUNDARY, SUPERSCRIPT_START, SUBSCRIPT_START, SCRIPT_END, FOOTNOTE_END = range(1, 8)
LINE_NUMBER_END = 8
FIRST_PLACEHOLDER = 0xF0000  # formula i is the private-use code point FIRST_PLACEHOLDER + i
FORMULA_LETTER_WEIGHT = 8
CJK_LETTER_WEIGHT = 3  # a Chinese or Japanese character carries about the information of three letters


def _build_class_table() -> np.ndarray:
    classes = np.full(0x10000, LOWER, np.uint8)
    for first, last in [(0x21, 0x40), (0x5B, 0x60), (0x7B, 0xBF), (0x2010, 0x2BFF), (0x3000, 0x3004), (0xFF00, 0xFF0F)]:
        classes[first : last + 1] = SYMBOL
    for code_point_range in parse_code_point_ranges(CJK_LETTERS):
        classes[code_point_range] = CJK
    for first, last in [(0, 0x1F), (0x7F, 0x9F), (0xE000, 0xF8FF)]:  # controls, and the glyphs of icon fonts
        classes[first : last + 1] = INVISIBLE
    classes[[code_point for code_point in range(0x530) if chr(code_point).isupper()]] = UPPER
    members = {
        DIGIT: "0123456789０１２３４５６７８９",
        SPACE: " \t\n\r\f\x0b\x85\xa0\u2028\u2029\u202f\u3000" + "".join(map(chr, range(0x2000, 0x200B))),
        TERMINATOR: ".!?。！？．।॥؟۔։።",
        COMMA: ",;，、；،",
        COLON: ":：",
        QUOTE: "\"'“”„‘’«»「」『』",
        BRACKET: "()[]（）【】《》",
        ELLIPSIS: "…",
        INVISIBLE: "\xad\u200b\u2060\ufeff",
    }
    for member_class, characters in members.items():
        classes[list(map(ord, characters))] = member_class
    return classes


_CLASSES = _build_class_table()


@njit(cache=True)
def get_character_class(code_point: int) -> int:
    """Returns the character class of `code_point`."""
    if code_point < 0x10000:
        return int64(_CLASSES[uint64(code_point)])
    if code_point >= FIRST_PLACEHOLDER:
        return INVISIBLE
    return CJK if 0x20000 <= code_point < 0x40000 else SYMBOL


def to_code_points(text: str) -> np.ndarray:
    """Converts `text` to a writable array of code points."""
    return np.frombuffer(bytearray(text, "utf-32-le"), np.int32)


def from_code_points(code_points: np.ndarray) -> str:
    """Converts a contiguous int32 array of code points to text."""
    return str(code_points.data, "utf-32-le")


@njit(cache=True)
def measure_text(text: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Measures the blocks of `text`, whose end offsets are `ends`.

    Returns four arrays: each block's character counts by class, followed by the classes of its first and last
    characters; each block's hash; each block's end index in the word ids; and the word ids. A punctuation character
    counts as a word, and so does each CJK bigram.
    """
    counts = np.zeros((CLASS_COUNT + 2, len(ends)), np.float32)
    hashes, word_ends = np.empty(len(ends), np.int64), np.empty(len(ends), np.int64)
    words = np.empty(len(text), np.int32)
    start = word_count = 0
    for block in range(len(ends)):
        block_hash = word_hash = previous = last_class = 0
        first_class = -1
        for index in range(start, ends[block]):
            code_point = int64(text[uint64(index)])
            block_hash = (block_hash * 1_000_003 + code_point) & HASH_MASK
            character_class = get_character_class(code_point)
            if code_point >= FIRST_PLACEHOLDER:  # a formula counts as a word
                code_point, character_class = ord("x"), LOWER
                counts[LOWER, block] += FORMULA_LETTER_WEIGHT - 1
            elif character_class == INVISIBLE:
                character_class = SPACE
            if code_point >= 32:
                counts[uint64(character_class), uint64(block)] += 1
                first_class = character_class if first_class < 0 else first_class
                last_class = character_class
            if character_class < CJK:
                word_hash = (word_hash * 131 + (1 if character_class == DIGIT else code_point | 32)) & HASH_MASK
            if word_hash and (character_class >= CJK or index + 1 == ends[block]):
                words[word_count] = compute_token_id(word_hash)
                word_count, word_hash = word_count + 1, 0
            if character_class >= CJK and character_class != SPACE:
                words[word_count] = compute_token_id(
                    (previous << 21) + code_point if character_class == CJK else code_point
                )
                word_count += 1
            previous = code_point if character_class == CJK else 0
        counts[CLASS_COUNT, block], counts[CLASS_COUNT + 1, block] = first_class, last_class
        hashes[block], word_ends[block], start = block_hash, word_count, ends[block]
    return counts, hashes, word_ends, words[:word_count]
