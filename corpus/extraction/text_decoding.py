"""Decodes the text between tags to code points: UTF-8, character references and newlines, as the HTML standard does."""

from html import unescape
from html.entities import html5

import numpy as np
from numba import int64, uint64

from corpusmill.corpus.extraction.html_scanner import NEWLINE, allocation_free_kernel

_AMPERSAND, _NUMBER_SIGN, _SEMICOLON, _CARRIAGE_RETURN = b"&#;\r"
_REPLACEMENT, _CODE_POINT_COUNT = 0xFFFD, 0x110000
_MAX_NAME_BYTES = max(map(len, html5))
_MAX_LEGACY_NAME_BYTES = 6  # of the names that need no semicolon
_HASH_BASE, _HASH_MASK = 131, (1 << 55) - 1
_WINDOWS_1252 = np.array([ord(unescape(f"&#{number};")) for number in range(0x80, 0xA0)])


def _hash_name(name: str) -> int:
    return sum(byte * _HASH_BASE**power for power, byte in enumerate(reversed(name.encode()))) & _HASH_MASK


# The sorted hashes of the names, and the one or two code points of each.
_NAME_HASHES, _FIRST_CODE_POINTS, _SECOND_CODE_POINTS = np.array(
    sorted((_hash_name(name), *map(ord, text.ljust(2, "\0"))) for name, text in html5.items())
).T.copy()


@allocation_free_kernel
def decode_text(page: np.ndarray, offset: int, end: int, output: np.ndarray, size: int) -> int:
    """Writes the code points of `page[offset:end]` to `output[size:]`, and returns the new size."""
    while offset < end:
        code_point, second_code_point = int64(page[uint64(offset)]), 0
        offset += 1
        if code_point > _AMPERSAND:
            if code_point >= 0x80:
                code_point, offset = _read_utf8_sequence(page, offset, end, code_point)
        elif code_point == _AMPERSAND:
            if offset < end and page[offset] == _NUMBER_SIGN:
                code_point, offset = _read_numeric_reference(page, offset, end)
            else:
                code_point, second_code_point, offset = _read_named_reference(page, offset, end)
        elif code_point == _CARRIAGE_RETURN:
            code_point, offset = NEWLINE, offset + (offset < end and page[offset] == NEWLINE)
        elif not code_point:
            continue
        output[uint64(size)], size = code_point, size + 1
        if second_code_point:
            output[size], size = second_code_point, size + 1
    return size


@allocation_free_kernel
def _read_utf8_sequence(page: np.ndarray, offset: int, end: int, lead: int) -> tuple[int, int]:
    """Returns the code point that starts with the byte `lead` and continues at `offset`, and its end offset."""
    if not 0xC2 <= lead <= 0xF4:
        return _REPLACEMENT, offset
    continuation_count = 1 + (lead >= 0xE0) + (lead >= 0xF0)
    code_point = lead & (0x3F >> continuation_count)
    # The second byte's range excludes overlong forms, surrogates and values above U+10FFFF.
    low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
    for _ in range(continuation_count):
        if offset == end or not low <= page[uint64(offset)] <= high:
            return _REPLACEMENT, offset
        code_point, offset, low, high = code_point << 6 | int64(page[uint64(offset)] & 0x3F), offset + 1, 0x80, 0xBF
    return code_point, offset


@allocation_free_kernel
def _read_numeric_reference(page: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """Returns the code point and the end offset of the reference whose `#` is at `start`, or `&` and `start`."""
    is_hexadecimal = start + 1 < end and page[start + 1] | 32 == ord("x")
    offset = digits_start = start + 1 + is_hexadecimal
    number = 0
    while offset < end:
        if ord("0") <= page[offset] <= ord("9"):
            digit = int64(page[offset]) - ord("0")
        elif is_hexadecimal and ord("a") <= page[offset] | 32 <= ord("f"):
            digit = int64(page[offset] | 32) - ord("a") + 10
        else:
            break
        number, offset = min(number * (16 if is_hexadecimal else 10) + digit, _CODE_POINT_COUNT), offset + 1
    if offset == digits_start:
        return _AMPERSAND, start
    if not 0 < number < _CODE_POINT_COUNT or 0xD800 <= number < 0xE000:
        number = _REPLACEMENT
    elif 0x80 <= number < 0xA0:
        number = _WINDOWS_1252[number - 0x80]
    return number, offset + (offset < end and page[offset] == _SEMICOLON)


@allocation_free_kernel
def _read_named_reference(page: np.ndarray, start: int, end: int) -> tuple[int, int, int]:
    """Returns the two code points and the end offset of the longest name at `start`, or `&`, 0 and `start`."""
    name_end = start
    while name_end < min(end, start + _MAX_NAME_BYTES - 1) and (
        ord("a") <= page[name_end] | 32 <= ord("z") or ord("0") <= page[name_end] <= ord("9")
    ):
        name_end += 1
    name_end += name_end < end and page[name_end] == _SEMICOLON
    while name_end > start + 1:
        name_hash = 0
        for offset in range(start, name_end):
            name_hash = (name_hash * _HASH_BASE + int64(page[offset])) & _HASH_MASK
        index = min(np.searchsorted(_NAME_HASHES, name_hash), len(_NAME_HASHES) - 1)
        if _NAME_HASHES[index] == name_hash:
            return _FIRST_CODE_POINTS[index], _SECOND_CODE_POINTS[index], name_end
        name_end = min(name_end - 1, start + _MAX_LEGACY_NAME_BYTES)
    return _AMPERSAND, 0, start
