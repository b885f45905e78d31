"""Reads and selects the texts and scores from which the fast scorer learns.

A language is scored if it has 20 of the texts and 1% of them, or 500. Scores are float32, so their range must be at
least 1e-5 of their magnitude.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.quality.sampling import MIN_EXAMPLES
from corpusmill.corpus.quality.settings import LabelSettings
from corpusmill.corpus.readers.fields import MISSING, get_field
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.readers.rows import read_numbered_rows
from corpusmill.corpus.text.hashing import hash_texts

LABEL_SCHEMA = pa.schema([("text", pa.large_string()), ("text_hash", pa.uint64()), ("score", pa.float64())])
MAX_CHARACTERS = 10_000  # that the fast scorer reads of a text, in training and in scoring
MIN_LABELS = 50
_MAX_MAGNITUDE = 1e30  # scores are stored as float32
_MIN_RELATIVE_RANGE = 1e-5  # of the scores, to their magnitude: about 100 distinct float32 values
_BATCH_ROWS = 10_000


def truncate_texts(texts: pa.Array) -> pa.Array:
    """Returns the first MAX_CHARACTERS of each text."""
    return pc.utf8_slice_codeunits(texts, 0, MAX_CHARACTERS)


def create_examples(texts: pa.Array, scores: Iterable[float]) -> pa.Table:
    """Returns `texts`, truncated, and their `scores` in LABEL_SCHEMA."""
    texts = truncate_texts(texts.cast(pa.large_string()))
    return pa.table([texts, hash_texts(texts.to_pylist()), np.fromiter(scores, float)], schema=LABEL_SCHEMA)


def read_labels(settings: LabelSettings) -> Iterator[pa.Table]:
    """Yields the rows of the label files in batches of LABEL_SCHEMA. Raises UserError at the first invalid row."""
    for batch in itertools.batched(_read_pairs(settings), _BATCH_ROWS, strict=False):
        yield create_examples(pa.array([text for text, _ in batch]), (score for _, score in batch))


def _read_pairs(settings: LabelSettings) -> Iterator[tuple[str, float]]:
    for file in settings.paths:
        try:
            for index, row in enumerate(read_numbered_rows(file, ReadOptions()), 1):
                location = f"{file.name}, {row.location or f'row {index}'}"
                text = _get_field(row.values, settings.text_field, "text_field", location)
                score = _get_field(row.values, settings.score_field, "score_field", location)
                if not isinstance(text, str | None):
                    raise UserError(f"{location}: '{settings.text_field}' is {text!r:.40}, which is not a string")
                if text and text.strip():
                    yield text[:MAX_CHARACTERS].encode(errors="replace").decode(), _parse_score(score, location)
        except UserError as error:
            raise UserError(f"quality.labels: {error}") from None


def _get_field(row: Mapping[str, Any], name: str, key: str, location: str) -> Any:
    if (value := get_field(row, name)) is not MISSING:
        return value
    field_names = ", ".join(f"{field_name!r:.40}" for field_name in itertools.islice(row, 12))
    raise UserError(f"{location} has no field '{name}', only {field_names}; write labels: {{paths: ..., {key}: NAME}}")


def _parse_score(value: Any, location: str) -> float:
    try:
        score = float(value)
    except (TypeError, ValueError, OverflowError):
        score = math.nan
    if not abs(score) < _MAX_MAGNITUDE:
        raise UserError(f"{location}: the score {value!r:.40} is not a finite number; write it like 3 or 0.75")
    return score


def select_examples(batches: Iterable[pa.Table], sample_size: int, key: str) -> pa.Table:
    """Returns the `sample_size` distinct texts of lowest hash, in hash order, each with the mean of its scores.

    Raises UserError, which names the recipe's `key`, if they are too few or their scores do not differ in float32.
    """
    texts: dict[int, str] = {}
    scores: dict[int, list[float]] = {}
    for batch in batches:
        for text, text_hash, score in zip(*batch.to_pydict().values(), strict=True):
            texts[text_hash] = text
            scores.setdefault(text_hash, []).append(score)
        if len(texts) > 1.25 * sample_size:
            for text_hash in sorted(texts)[sample_size:]:
                del texts[text_hash], scores[text_hash]
    hashes = sorted(texts)[:sample_size]
    means = [math.fsum(scores[text_hash]) / len(scores[text_hash]) for text_hash in hashes]
    if len(hashes) < MIN_LABELS:
        raise UserError(f"quality.{key}: {len(hashes)} different texts have a score, and training needs {MIN_LABELS}")
    if min(means) == max(means):
        raise UserError(f"quality.{key}: all {len(hashes):,} texts have the score {means[0]:g}, so none is better")
    if max(means) - min(means) < _MIN_RELATIVE_RANGE * abs(means[0]):
        raise UserError(
            f"quality.{key}: the scores run from {min(means)} to {max(means)}, which float32 can hardly tell apart; "
            "subtract the lowest from each"
        )
    return pa.table([[texts[text_hash] for text_hash in hashes], hashes, means], schema=LABEL_SCHEMA)


def select_languages(counts: Counter[str]) -> list[str]:
    """Returns the languages that have enough of the labelled texts, given the `counts` of all, to be scored."""
    min_count = min(max(counts.total() // 100, MIN_EXAMPLES), 500)
    return sorted(language for language, count in counts.items() if count >= min_count)
