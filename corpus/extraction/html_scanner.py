"""Byte-level HTML tokenization: finds where names, attribute values, comments and raw text end."""

import numpy as np
from numba import int64, njit, types, uint64

from corpusmill.corpus.extraction import tags
from corpusmill.corpus.extraction.tags import HASH_MASK

LT, GT, SLASH, EQUALS, DASH, BANG, QUESTION, QUOTE, APOSTROPHE, SPACE, NEWLINE = b"<>/=-!?\"' \n"
_IS_NAME_BYTE = np.array(
    [byte > SPACE and byte not in (LT, GT, SLASH, EQUALS, QUOTE, APOSTROPHE) for byte in range(256)]
)

# Decorator for kernels that run once per tag and allocate no array. It disables numba's reference counting, which
# would cost more than the kernel itself.
allocation_free_kernel = njit(cache=True, _nrt=False)


_memchr = types.ExternalFunction("memchr", types.uintp(types.uintp, types.intc, types.uintp))  # from libc


@allocation_free_kernel
def find_byte(page: np.ndarray, start: int, byte: int) -> int:
    """Returns the offset of the first `byte` at or after `start`, or `len(page)` if there is none."""
    address = _memchr(page.ctypes.data + uint64(start), byte, max(len(page) - start, 0))
    return int64(address - page.ctypes.data) if address else len(page)


@allocation_free_kernel
def read_name(page: np.ndarray, offset: int) -> tuple[int, int]:
    """Returns the hash and the end offset of the tag or attribute name that starts at `offset`."""
    name_hash = 0
    while offset < len(page) and _IS_NAME_BYTE[page[uint64(offset)]]:  # an unsigned index skips the wraparound check
        name_hash = (name_hash * 131 + (page[uint64(offset)] | 32)) & HASH_MASK
        offset += 1
    return name_hash, offset


@allocation_free_kernel
def get_tag_id(name_hash: int) -> int:
    """Returns the id of the tag whose name has the hash `name_hash`."""
    tag_id = int64(tags.TAG_ID_BY_SLOT[uint64(name_hash) % uint64(tags.SLOT_COUNT)])
    return tag_id if tags.NAME_HASHES[uint64(tag_id)] == name_hash else tags.UNKNOWN


@allocation_free_kernel
def read_value(page: np.ndarray, offset: int) -> tuple[int, int, int]:
    """Parses the value after an attribute name. Returns its start, its end and the attribute's end offset."""
    while offset < len(page) and page[offset] <= SPACE:
        offset += 1
    if offset == len(page) or page[offset] != EQUALS:
        return offset, offset, offset
    offset += 1
    while offset < len(page) and page[offset] <= SPACE:
        offset += 1
    if offset < len(page) and page[offset] in (QUOTE, APOSTROPHE):
        end = find_byte(page, offset + 1, int64(page[offset]))
        return offset + 1, end, min(end + 1, len(page))
    end = offset
    while end < len(page) and page[end] > SPACE and page[end] != GT:
        end += 1
    return offset, end, end


@allocation_free_kernel
def find_tag_end(page: np.ndarray, offset: int) -> int:
    """Returns the offset of the `>` after the attributes that start at `offset`, or `len(page)` if there is none."""
    while offset < len(page) and page[uint64(offset)] != GT:
        offset = read_value(page, offset)[2] if page[uint64(offset)] == EQUALS else offset + 1
    return offset


@allocation_free_kernel
def find_comment_end(page: np.ndarray, offset: int) -> int:
    """Returns the offset after the comment, doctype or processing instruction that starts at `offset`."""
    end = find_byte(page, offset, int64(GT))
    if offset + 3 < len(page) and page[offset + 2] == DASH and page[offset + 3] == DASH:
        while end < len(page) and not (
            page[end - 2] == DASH and (page[end - 1] == DASH or (page[end - 1] == BANG and page[end - 3] == DASH))
        ):
            end = find_byte(page, end + 1, int64(GT))
    return end + 1


@allocation_free_kernel
def find_raw_text_end(page: np.ndarray, offset: int, tag_id: int) -> int:
    """Returns the offset of the end tag of a raw text element, such as `<script>`.

    As the HTML standard specifies, a script inside `<!-- -->` may contain a nested script, including its end tag.
    """
    in_comment = in_inner_script = False
    while True:
        if not in_comment:
            offset = find_byte(page, offset, int64(LT))
        if offset + 3 >= len(page):
            return len(page)
        if page[offset] == GT and page[offset - 1] == DASH and page[offset - 2] == DASH:
            in_comment = in_inner_script = False
        elif page[offset] == LT and page[offset + 1] == SLASH:
            if read_name(page, offset + 2)[0] == tags.NAME_HASHES[tag_id]:
                if not in_inner_script:
                    return offset
                in_inner_script = False
        elif page[offset] == LT and page[offset + 1] == BANG:
            in_comment |= tag_id == tags.SCRIPT and page[offset + 2] == DASH and page[offset + 3] == DASH
        elif page[offset] == LT and in_comment:
            in_inner_script |= read_name(page, offset + 1)[0] == tags.NAME_HASHES[tag_id]
        offset += 1
