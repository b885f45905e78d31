"""Simplified and traditional Chinese characters, by OpenCC's dictionaries."""

import functools

import numba
import numpy as np
import opencc
import pyarrow as pa

from corpusmill.corpus.text.characters import decode_utf8
from corpusmill.corpus.text.words import get_utf8_buffers, make_string_array

_BMP_SIZE = 0x10000
_HAN_CODES = np.arange(0x3400, 0xA000)  # the blocks whose characters take three bytes in UTF-8
_TO_SIMPLIFIED = ("t2s", "tw2s", "hk2s")  # OpenCC's names for the standard, Taiwanese and Hong Kong forms
# The lead bytes of level 1, the characters in everyday use, in the Chinese, Taiwanese and Japanese standards.
NATIONAL_LEAD_BYTES = {"gb2312": range(0xB0, 0xD8), "big5": range(0xA4, 0xC7), "euc_jp": range(0xB0, 0xD0)}


def fold_han(texts: pa.Array) -> pa.Array:
    """Maps the simplified and traditional forms of each Han character to one form, for matching and hashing.

    The mapping ignores context, so the result is not correct simplified Chinese. Byte offsets are unchanged, so
    a range that is found in the result is valid in `texts`. Nulls become empty strings.
    """
    data, bounds = get_utf8_buffers(texts)
    folded = data[bounds[0] : bounds[-1]].copy()
    _map_characters(folded, _get_fold_table())
    return make_string_array(folded, bounds - bounds[0])


@functools.cache
def get_conversion_table(conversion: str) -> np.ndarray:
    """Returns what the OpenCC `conversion` makes of each code point of the Basic Multilingual Plane, in isolation."""
    converted = opencc.OpenCC(conversion).convert("\n".join(map(chr, _HAN_CODES.tolist()))).split("\n")
    table = np.arange(_BMP_SIZE, dtype=np.int32)
    table[_HAN_CODES] = list(map(ord, converted))
    return table


@functools.cache
def list_national_characters(encoding: str) -> np.ndarray:
    """Returns the code points of the common Han characters of `encoding`, a key of NATIONAL_LEAD_BYTES."""
    # A newline follows each pair of bytes, so that an invalid pair does not shift the next one.
    pairs = np.broadcast_arrays(np.array(NATIONAL_LEAD_BYTES[encoding])[:, None], np.arange(0x40, 0xFF), ord("\n"))
    characters = np.stack(pairs, axis=-1).astype(np.uint8).tobytes().decode(encoding, errors="ignore")
    return _HAN_CODES[np.isin(_HAN_CODES, np.frombuffer(characters.encode("utf-32-le"), "<u4"))]


@functools.cache
def _get_fold_table() -> np.ndarray:
    table = np.arange(_BMP_SIZE, dtype=np.int32)
    for conversion in _TO_SIMPLIFIED * 2:  # twice, because one conversion's result can be another's input
        converted = get_conversion_table(conversion)[table]
        table = np.where(converted < _BMP_SIZE, converted, table)  # a few rare forms would take a fourth byte
    return table


@numba.njit(cache=True)
def _map_characters(data: np.ndarray, table: np.ndarray) -> None:
    for offset in range(len(data)):
        if 0xE3 <= data[offset] <= 0xE9:  # the lead bytes of _HAN_CODES
            code = table[decode_utf8(data, offset)[0]]
            data[offset] = 0xE0 | code >> 12
            data[offset + 1] = 0x80 | code >> 6 & 0x3F
            data[offset + 2] = 0x80 | code & 0x3F
