"""Scans a page for keywords and tags without parsing it, so that pages that declare nothing cost almost no time."""

import re
from collections.abc import Iterator

import numba
import numpy as np

from corpusmill.corpus.text.character_references import decode_references

NOAI, TDM, CREATIVE_COMMONS = 1, 2, 4  # bit flags, for these keywords
_NOAI_TEXT, _TDM_TEXT, _COMMONS_TEXT = (
    np.frombuffer(text, np.uint8) for text in (b"noai", b"tdm-reservation", b"vecommons.org")
)
_BLOCK_BYTES = 512  # tested at once; only a block that may have a keyword is searched

# A tag's closing bracket is not required, so that no match fails after a long scan, which would take quadratic time.
_TAG = re.compile(
    rb"<(?:!--.*?(?:-->|\Z)|(script|style|textarea)\b(?:[^<]++|<(?!/\1))*+"
    rb"""|(meta|link|a)[\s/]((?:[^<>=]++|=\s*+(?:"[^"]*+"|'[^']*+')?)*+))""",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r"""([^\s=/"']+)(?:\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S*)))?""")


def scan_keywords(page: bytes) -> int:
    """Returns the flags of the keywords that `page` may contain, in any letter case."""
    return _scan_bytes(np.frombuffer(page, np.uint8))


@numba.njit(cache=True)
def _scan_bytes(data: np.ndarray) -> int:
    flags = 0
    for start in range(0, len(data), _BLOCK_BYTES):
        if _has_keyword_prefix(data[start : start + _BLOCK_BYTES + 2]):
            for offset in range(start, min(start + _BLOCK_BYTES, len(data))):
                flags |= _match_keyword(data, offset)
    return flags


@numba.njit(cache=True)
def _has_keyword_prefix(data: np.ndarray) -> bool:
    """Returns whether `data` has "noa", "tdm" or "vec", which is in "creativecommons"."""
    # Without branches, signed indices or wide accumulators, so that the compiler vectorizes the loop.
    has_prefix, seconds, thirds = False, data[1:], data[2:]
    for index in range(len(thirds)):
        first, second, third = data[index] | 0x20, seconds[index] | 0x20, thirds[index] | 0x20
        has_prefix |= (first == ord("n")) & (second == ord("o")) & (third == ord("a"))
        has_prefix |= (first == ord("t")) & (second == ord("d")) & (third == ord("m"))
        has_prefix |= (first == ord("v")) & (second == ord("e")) & (third == ord("c"))
    return has_prefix


@numba.njit(cache=True, _nrt=False)
def _match_keyword(data: np.ndarray, offset: int) -> int:
    """Returns the flag of the keyword that starts at `offset`, or 0."""
    first = data[offset] | 0x20
    if first == ord("n") and _has_text(data, offset, _NOAI_TEXT):  # base64 often has these letters
        is_inside_word = offset + 4 < len(data) and ord("a") <= data[offset + 4] | 0x20 <= ord("z")
        return 0 if is_inside_word else NOAI
    if first == ord("t") and _has_text(data, offset, _TDM_TEXT):
        return TDM
    return CREATIVE_COMMONS if first == ord("v") and _has_text(data, offset, _COMMONS_TEXT) else 0


@numba.njit(cache=True, _nrt=False)
def _has_text(data: np.ndarray, offset: int, text: np.ndarray) -> bool:
    for index in range(len(text)):
        if offset + index == len(data) or data[offset + index] | 0x20 != text[index]:
            return False
    return True


def iterate_tags(page: bytes, *keywords: bytes) -> Iterator[tuple[str, dict[str, str], int]]:
    """Yields the name, attributes and offset of each `meta`, `link` or `a` tag that contains one of `keywords`.

    `page` is in lower case. Tags in comments and scripts are skipped.
    """
    last_offset = max(page.rfind(keyword) for keyword in keywords)
    pattern = re.compile(b"|".join(map(re.escape, keywords)))
    for tag in _TAG.finditer(page) if last_offset >= 0 else ():
        if tag.start() > last_offset:
            return
        if tag[2] and pattern.search(tag[3]):
            pairs = _ATTRIBUTE.findall(tag[3].decode(errors="replace"))
            attributes = {name: decode_references("".join(values)).strip() for name, *values in reversed(pairs)}
            yield tag[2].decode(), attributes, tag.start()
