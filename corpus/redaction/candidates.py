"""A compiled scan for the ranges of text that the detectors need to look at, which are a tiny part of it."""

import numba
import numpy as np
import pyarrow as pa

from corpusmill.corpus.text.characters import decode_utf8
from corpusmill.corpus.text.words import get_utf8_buffers

AT_SIGN, SPELLED_ADDRESS, NUMBER, IPV6, TOKEN, URL_PARAMETER, PRIVATE_KEY = range(7)

# Variants that the scan and the detectors read as ASCII: full-width forms, dashes and fixed-width spaces.
ASCII_VARIANTS = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
    | dict.fromkeys((*range(0x2010, 0x2016), 0x2212), ord("-"))
    | dict.fromkeys((0xA0, 0x2009, 0x202F, 0x3000), ord(" "))
)

_DIGIT, _LOWERCASE, _UPPERCASE, _TOKEN_SYMBOL, _NUMBER_SEPARATOR, _UNDERSCORE = 1, 2, 4, 8, 16, 32
_ALPHANUMERIC = _DIGIT | _LOWERCASE | _UPPERCASE
_MIN_NUMBER_DIGITS, _MAX_SEPARATOR_LENGTH, _MIN_TOKEN_LENGTH = 7, 3, 20
_COLUMN_COUNT = 4


def _make_tables() -> tuple[np.ndarray, np.ndarray]:
    """Returns, by code point, the ASCII equivalent or 0, and by ASCII code, the flags."""
    ascii_codes, flags = np.zeros(0x10000, np.uint8), np.zeros(128, np.uint8)
    ascii_codes[:128] = np.arange(128)
    ascii_codes[list(ASCII_VARIANTS)] = list(ASCII_VARIANTS.values())
    for members, flag in (
        (range(ord("0"), ord("9") + 1), _DIGIT),
        (range(ord("a"), ord("z") + 1), _LOWERCASE),
        (range(ord("A"), ord("Z") + 1), _UPPERCASE),
        (b"_+/-", _TOKEN_SYMBOL),
        (b" .-/()+", _NUMBER_SEPARATOR),
        (b"_", _UNDERSCORE),
    ):
        flags[list(members)] |= flag
    return ascii_codes, flags


_ASCII_CODES, _FLAGS = _make_tables()


def find_candidates(texts: pa.Array) -> np.ndarray:
    """Returns a row of (text index, start, stop, candidate type) for each candidate, in order of text index.

    `start` and `stop` count characters.
    """
    data, bounds = get_utf8_buffers(texts)
    data, bounds = data[bounds[0] : bounds[-1]], bounds - bounds[0]
    is_trigger = np.ones(len(data) + 1, bool)
    _mark_triggers(data, is_trigger)
    triggers, capacity = np.flatnonzero(is_trigger), len(data) // 64 + 64
    while True:
        candidates = np.empty((capacity, _COLUMN_COUNT), np.int64)
        count = _scan(data, bounds, triggers, _ASCII_CODES, _FLAGS, candidates)
        if count <= capacity:
            return candidates[:count]
        capacity = count


@numba.njit(cache=True, _nrt=False)
def _mark_triggers(data: np.ndarray, is_trigger: np.ndarray) -> None:
    """Marks at least one byte of every candidate. The loop has no branches, so it compiles to SIMD instructions."""
    for offset in range(len(data) - _MIN_TOKEN_LENGTH):
        first, second, third = data[offset], data[offset + 1], data[offset + 2]
        is_long_word = True
        for distance in range(_MIN_TOKEN_LENGTH):
            is_long_word &= bool(np.int8(data[offset + distance]) > 0x20)
        is_trigger[offset] = (
            is_long_word
            | ((first >= 0x30) & (first <= 0x39))
            | (first == 0x40)  # "@"
            | (first == 0x3D)  # "="
            | (((first == 0x74) | (first == 0x54)) & ((second == 0x5D) | (second == 0x29)))  # "t]" or "t)"
            | ((first == 0x64) & (second == 0x6F) & (third == 0x74))  # "dot"
            | ((first == 0x2D) & (second == 0x42))  # "-B"
            | (first == 0xEF)  # full-width forms
            | ((first == 0xE2) & (third >= 0x90) & (third <= 0x95))  # dashes
        )


@numba.njit(cache=True, _nrt=False, inline="always")
def _find_previous_separator(data: np.ndarray, min_offset: int, offset: int) -> int:
    """Returns the start of the last character before `offset` that is not visible ASCII, or at least `min_offset`."""
    while offset > min_offset:
        offset -= 1
        if data[offset] <= 0x20 or data[offset] >= 0xC0:
            break
    return offset


@numba.njit(cache=True, _nrt=False)
def _count_characters(data: np.ndarray) -> int:
    count = 0
    for offset in range(len(data)):
        count += bool(np.int8(data[offset]) >= -0x40)  # not a continuation byte
    return count


@numba.njit(cache=True, _nrt=False)
def _scan(
    data: np.ndarray,
    bounds: np.ndarray,
    triggers: np.ndarray,
    ascii_codes: np.ndarray,
    flags: np.ndarray,
    output: np.ndarray,
) -> int:
    """Returns the number of candidates, of which `output` receives as many as fit.

    It reads only the words that have one of the byte offsets `triggers`, the last of which is `len(data)`.
    """

    def append(count: int, row: int, start: int, stop: int, candidate_type: int) -> int:
        if count < len(output):
            output[count, 0], output[count, 1], output[count, 2], output[count, 3] = row, start, stop, candidate_type
        return count + 1

    count = next_trigger = 0
    for row in range(len(bounds) - 1):
        offset, end, index = bounds[row], bounds[row + 1], 0
        recent = np.int64(0)  # the last characters, a byte each, with the latest in the lowest byte
        number_start = number_stop = digit_count = dot_count = 0
        token_length = token_flags = alphanumeric_length = 0
        has_plus_sign = False
        while offset <= end:  # a virtual NUL follows the text, which ends any open range
            if not digit_count and not token_length:
                while triggers[next_trigger] < offset:
                    next_trigger += 1
                resume_offset = _find_previous_separator(data, offset, min(triggers[next_trigger], end))
                if resume_offset > offset:
                    index += _count_characters(data[offset:resume_offset])
                    offset, recent = resume_offset, np.int64(0)
            token_flags |= _UPPERCASE * (alphanumeric_length >= _MIN_TOKEN_LENGTH)

            character, size = np.int64(data[np.uint64(offset)] if offset < end else 0), 1
            if character >= 0x80:
                code, size = decode_utf8(data, offset)
                character = np.int64(ascii_codes[code] if code < 0x10000 else 0)
            flag = flags[np.uint64(character)]
            recent = (recent << 8 | character) & 0xFFFFFFFFFFFF

            if flag & _DIGIT:
                if not digit_count:
                    number_start, dot_count, has_plus_sign = index, 0, recent >> 8 & 0xFF == 0x2B
                digit_count += 1
                dot_count += recent >> 8 & 0xFF == 0x2E
                number_stop = index + 1
            elif digit_count and (not flag & _NUMBER_SEPARATOR or index - number_stop >= _MAX_SEPARATOR_LENGTH):
                is_decimal = dot_count == 1 == number_stop - number_start - digit_count and not has_plus_sign
                if (digit_count >= _MIN_NUMBER_DIGITS and not is_decimal) or dot_count >= 3:
                    count = append(count, row, number_start, number_stop, NUMBER)
                digit_count = 0

            if flag & (_ALPHANUMERIC | _TOKEN_SYMBOL):
                token_length += 1
                alphanumeric_length = alphanumeric_length + 1 if flag & _ALPHANUMERIC else 0
                token_flags |= flag
            else:
                # A lowercase URL path or UUID has only short words, and is no candidate.
                if token_length >= _MIN_TOKEN_LENGTH and token_flags & (_UPPERCASE | _UNDERSCORE):
                    count = append(count, row, index - token_length, index, TOKEN)
                token_length = token_flags = alphanumeric_length = 0

            last_four = recent & 0xFFFFFFFF | 0x202000  # with the inner two in lowercase
            if character == 0x40:  # "@"
                count = append(count, row, index, index + 1, AT_SIGN)
            elif recent & 0xFFFFFF == 0x253430:  # "%40"
                count = append(count, row, index - 2, index + 1, AT_SIGN)
            elif recent & 0xFFFFFFFFFF == 0x2532353430:  # "%2540"
                count = append(count, row, index - 4, index + 1, AT_SIGN)
            elif last_four == 0x5B61745D or last_four == 0x28617429 or recent & 0xFFFFFFFFFF == 0x20646F7420:
                count = append(count, row, index, index + 1, SPELLED_ADDRESS)  # "[at]", "(at)" or " dot "
            elif character == 0x3A and recent >> 33 & 0x7F == 0x19:  # ":", four characters after "2" or "3"
                count = append(count, row, index - 4, index + 1, IPV6)
            elif character == 0x3D and flags[recent >> 8 & 0xFF] & (_LOWERCASE | _UPPERCASE):  # "=" after a letter
                count = append(count, row, index, index + 1, URL_PARAMETER)
            elif recent == 0x2D424547494E:  # "-BEGIN"
                count = append(count, row, index - 5, index + 1, PRIVATE_KEY)
            offset += size
            index += 1
    return count
