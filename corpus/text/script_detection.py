"""Detects the script that each text is written in, and tells Chinese from Japanese by their characters."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.text import scripts
from corpusmill.corpus.text.characters import CODE_POINT_COUNT, LETTER, get_character_tables
from corpusmill.corpus.text.han import get_conversion_table, list_national_characters
from corpusmill.corpus.text.words import count_character_classes

_SCRIPTS = np.array(
    [
        *(scripts.NO_SCRIPT, scripts.OTHER_SCRIPT, *scripts.UNICODE_NAME_BY_SCRIPT),
        *(scripts.KOREAN, scripts.JAPANESE, scripts.ANY_HAN, scripts.SIMPLIFIED, scripts.TRADITIONAL),
    ],
    object,
)
_HANGUL, _KANA, _SHARED_HAN, _SIMPLIFIED, _TRADITIONAL = range(len(_SCRIPTS) - 5, len(_SCRIPTS))
_LETTERS_PER_CJK_CHARACTER = 3
_NEUTRAL, _ONLY_CHINESE, _ONLY_JAPANESE = range(3)


def detect_scripts(texts: pa.Array, languages: np.ndarray) -> np.ndarray:
    """Returns the ISO 15924 code of each text's main script. `languages` decides among those that contain Han.

    Chinese is `Hans` or `Hant`, or `Hani` if none of its characters differ between the two. A text without letters is
    `Zyyy`, and one in a script that is not in `scripts.UNICODE_NAME_BY_SCRIPT` is `Zzzz`.
    """
    counts = count_character_classes(texts, _get_script_table(), len(_SCRIPTS))
    counts[:, 0] = 0
    counts[:, _HANGUL:] *= _LETTERS_PER_CJK_CHARACTER
    indices = counts.argmax(axis=1)
    # These languages keep their script however many Latin names and terms a text has.
    has_cjk = counts[:, _HANGUL:].any(axis=1)
    for language, index in (("zh", _SHARED_HAN), ("ja", _KANA), ("ko", _HANGUL)):
        indices[has_cjk & (languages == language)] = index
    if len(rows := np.flatnonzero(indices == _SHARED_HAN)):  # the dictionaries are slow to load
        counts = count_character_classes(texts.take(rows), _get_han_form_table(), len(_SCRIPTS))
        indices[rows[counts[:, _SIMPLIFIED] > counts[:, _TRADITIONAL]]] = _SIMPLIFIED
        indices[rows[counts[:, _TRADITIONAL] > counts[:, _SIMPLIFIED]]] = _TRADITIONAL
    return _SCRIPTS[indices]


def compare_japanese_and_chinese(texts: pa.Array) -> np.ndarray:
    """Returns a number for each text that is positive if its characters suggest Japanese, and negative for Chinese.

    Kana and Japan's own character forms are evidence of Japanese, except in 《》, where Chinese quotes titles.
    Characters that are common only in Chinese are evidence of Chinese.
    """
    counts = count_character_classes(pc.replace_substring_regex(texts, "《[^《》]*》", ""), _get_evidence_table(), 3)
    return counts[:, _ONLY_JAPANESE] - 2 * counts[:, _ONLY_CHINESE]


@functools.cache
def _get_script_table() -> np.ndarray:
    """Returns the index in `_SCRIPTS` of each code point's script."""
    is_letter = get_character_tables().classes & LETTER > 0
    table = is_letter.astype(np.uint8)
    letters = pa.array(["".join(map(chr, np.flatnonzero(is_letter[:0x3400]).tolist() + list(range(0xA000, 0xAC00))))])
    for index, name in enumerate(scripts.UNICODE_NAME_BY_SCRIPT.values(), 2):
        table[list(map(ord, pc.replace_substring_regex(letters, rf"\P{{{name}}}+", "")[0].as_py()))] = index
    table[0xFF21:0xFF5B] *= table[ord("a")]  # full-width Latin
    table[0xFB50:0xFF00] *= table[ord("\u0627")]  # Arabic presentation forms
    for character_class, index in ((scripts.HANGUL, _HANGUL), (scripts.KANA, _KANA), (scripts.HAN, _SHARED_HAN)):
        for code_points in scripts.parse_code_point_ranges(character_class):
            table[code_points] = index * is_letter[code_points]
    return table


@functools.cache
def _get_han_form_table() -> np.ndarray:
    """Returns _SIMPLIFIED or _TRADITIONAL for each code point that is only one of them, and otherwise _SHARED_HAN."""
    table = np.full(CODE_POINT_COUNT, _SHARED_HAN, np.uint8)
    for conversion, index in (("s2t", _SIMPLIFIED), ("t2s", _TRADITIONAL)):
        converted = get_conversion_table(conversion)
        table[np.flatnonzero(converted != np.arange(len(converted)))] = index
    # Characters such as 台 and 后 are also traditional, although they replace other traditional ones.
    traditional = list_national_characters("big5")
    table[traditional[table[traditional] == _SIMPLIFIED]] = _SHARED_HAN
    return table


@functools.cache
def _get_evidence_table() -> np.ndarray:
    table = np.full(CODE_POINT_COUNT, _NEUTRAL, np.uint8)
    chinese = np.union1d(list_national_characters("gb2312"), list_national_characters("big5"))
    japanese = list_national_characters("euc_jp")
    table[np.setdiff1d(chinese, japanese)] = _ONLY_CHINESE
    table[np.setdiff1d(japanese, chinese)] = _ONLY_JAPANESE
    table[_get_script_table() == _KANA] = _ONLY_JAPANESE
    return table
