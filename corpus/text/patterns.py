"""Searches a column of text for a regular expression."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def match_pattern(texts: pa.Array, pattern: str) -> np.ndarray:
    """Returns which `texts` contain a match of the RE2 `pattern`. A null contains none."""
    return pc.match_substring_regex(texts, pattern).fill_null(False).to_numpy(zero_copy_only=False)
