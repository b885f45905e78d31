"""Truncates a column of text."""

import pyarrow as pa
import pyarrow.compute as pc


def truncate_characters(texts: pa.Array, max_characters: int) -> pa.Array:
    """Returns the first `max_characters` of each text. Slicing decodes a text, so the short ones are not sliced."""
    is_long = pc.greater(pc.binary_length(texts), max_characters)
    return pc.replace_with_mask(texts, is_long, pc.utf8_slice_codeunits(texts.filter(is_long), 0, max_characters))
