"""The input and the result of a filter."""

import functools
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.filters.lines import Lines, measure_lines
from corpusmill.corpus.filters.spam.scoring import score_texts
from corpusmill.corpus.filters.tokens import Tokens, measure_tokens
from corpusmill.corpus.text.typed_spans import CODE, MATHS, TABLE, TypedSpans, find_typed_spans


@dataclass(frozen=True)
class DocumentBatch:
    """One or more documents. Each measurement of them is made on first use, and shared by the filters."""

    texts: pa.Array
    urls: pa.Array
    languages: np.ndarray

    def select_rows(self, rows: np.ndarray) -> Self:
        """Returns a batch of the documents at the indices `rows`."""
        return type(self)(self.texts.take(rows), self.urls.take(rows), self.languages[rows])

    def has_language(self, *languages: str) -> np.ndarray:
        """Returns which documents are in one of `languages`."""
        return np.isin(self.languages, languages)

    @functools.cached_property
    def lines(self) -> Lines:
        """The documents' lines."""
        return measure_lines(self.texts)

    @functools.cached_property
    def tokens(self) -> Tokens:
        """The documents' tokens."""
        return measure_tokens(self.texts)

    @functools.cached_property
    def spans(self) -> TypedSpans:
        """The documents' code, maths and tables."""
        return find_typed_spans(self.texts)

    @functools.cached_property
    def span_fractions(self) -> np.ndarray:
        """The fraction of each document's bytes that are code, maths or tables."""
        return compute_ratio(self.spans.count_bytes(CODE, MATHS, TABLE), pc.binary_length(self.texts).to_numpy())

    @functools.cached_property
    def prose(self) -> Self:
        """The documents with a placeholder for each of `spans`."""
        return type(self)(self.spans.prose, self.urls, self.languages)

    @functools.cached_property
    def spam_scores(self) -> np.ndarray:
        """The result of the adult and spam classifier on each document's prose, and on its spans if they are large."""
        scores, rows = score_texts(self.spans.prose, self.languages), np.flatnonzero(self.span_fractions >= 0.2)
        # The language of a page with almost no prose is a guess, so its spans are read as English.
        is_guess = (self.span_fractions[rows] >= 0.9) & ~self.has_language("zh", "ja")[rows]
        languages = np.where(is_guess, "en", self.languages[rows])
        scores[rows] = np.fmax(scores[rows], score_texts(self.texts.take(rows), languages, is_prose=False))
        return scores


@dataclass(frozen=True)
class RuleResult:
    """Which documents of a batch failed one rule, with the measured values and thresholds if the rule has them."""

    reason: str
    failed: np.ndarray
    value: np.ndarray | float = np.nan
    threshold: np.ndarray | float = np.nan


@dataclass(frozen=True)
class FilterResult:
    """One filter's results for a batch."""

    rules: list[RuleResult] = field(default_factory=list)  # the first that a document fails is its drop reason
    texts: pa.Array | None = None  # the edited texts, if the filter edits
    edit_counts: dict[str, np.ndarray] = field(default_factory=dict)  # by rule; if empty, a changed text counts once


def check_maximum(reason: str, value: np.ndarray, limit: float | None, scale: np.ndarray | float = 1.0) -> RuleResult:
    """Fails the documents whose `value` exceeds `limit * scale`. A `limit` of None or a `scale` of NaN passes."""
    threshold = (np.nan if limit is None else limit) * scale
    return RuleResult(reason, value > threshold, value, threshold)


def check_minimum(reason: str, value: np.ndarray, limit: float | None, scale: np.ndarray | float = 1.0) -> RuleResult:
    """Fails the documents whose `value` is under `limit * scale`. A `limit` of None or a `scale` of NaN passes."""
    threshold = (np.nan if limit is None else limit) * scale
    return RuleResult(reason, value < threshold, value, threshold)


def compute_ratio(count: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Returns `count / total`, with a `total` under 1 treated as 1."""
    return count / np.maximum(total, 1)
