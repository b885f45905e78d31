"""Scores texts with a trained quality classifier.

The score is that of a supervised fastText model whose words are hashed features: the logistic function of their mean
weight. A kernel computes it from the feature arrays, so that no feature is formatted as a string.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import pyarrow as pa

from corpusmill.corpus.quality.features import BUCKET_COUNT, HashedFeatures, extract_features
from corpusmill.corpus.quality.metrics import apply_sigmoid
from corpusmill.corpus.quality.sampling import CHINESE, hash_chinese_texts
from corpusmill.corpus.text.hashing import hash_texts, hash_to_uniform
from corpusmill.corpus.text.words import get_utf8_buffers

FORMAT_VERSION = 2  # incremented when the features or the model file change
BATCH_BYTES = 2 << 20
# A typical negative has a mean weight of 0. A tiny, garbled or repetitive text has few features in the vocabulary, and
# their mean is noisy, so it is padded with weights of 0: up to a minimum for its length, and then a few more.
_MIN_FEATURES_PER_TOKEN = 0.75
_EXTRA_PADDING = 5


@dataclass(frozen=True)
class LinearClassifier:
    """One language's two models. A text in fold f is scored by row f of `weights`, which was not trained on it."""

    buckets: np.ndarray  # the vocabulary of either fold
    weights: np.ndarray  # float32, (2, len(buckets)); 0 where the bucket is not in that fold's vocabulary
    slope: float  # of Platt scaling
    intercept: float

    def build_weight_table(self) -> np.ndarray:
        """Returns the weights indexed by fold and bucket."""
        table = np.zeros((2, BUCKET_COUNT), np.float32)
        table[:, self.buckets] = self.weights
        return table


@dataclass(frozen=True)
class Classifier:
    """A quality classifier. Each language has its own model, so language cannot separate the classes."""

    models: dict[str, LinearClassifier]
    seed: int  # assigns texts to folds
    figures: dict[str, Any]  # held-out metrics
    left_out: dict[str, str]  # for each language that had positives but got no model, the reason
    format_version: int = FORMAT_VERSION

    @property
    def languages(self) -> Sequence[str]:
        """The languages that have a model."""
        return list(self.models)

    def score_texts(self, language: str, texts: pa.Array, text_hashes: np.ndarray) -> np.ndarray:
        """Returns the probability that each of `texts`, which are all in `language`, is a positive."""
        model, folds = self.models[language], self._assign_folds(language, texts, text_hashes)
        table = model.build_weight_table()
        raw_scores = [
            compute_raw_scores(self._extract_features(texts[rows]), table, folds[rows], self.format_version)
            for rows in split_batches(texts)
        ]
        return apply_sigmoid(model.slope * np.concatenate(raw_scores) + model.intercept).astype(np.float32)

    def normalize_text(self, text: str, language: str) -> str:
        """Returns the line for which fastText, given this classifier's file, predicts the score of `text`."""
        [fold] = self._assign_folds(language, pa.array([text]), hash_texts([text])).tolist()
        model, features = self.models[language], self._extract_features(pa.array([text]))
        buckets = features.buckets[np.isin(features.buckets, model.buckets[model.weights[fold] != 0])]
        [word_count] = _count_padded_words(np.array([len(buckets)]), features.tokens, self.format_version)
        padding = [format_padding_word(language)] * (int(word_count) - len(buckets))
        return " ".join(format_feature_words(language, fold, buckets) + padding)

    def _extract_features(self, texts: pa.Array) -> HashedFeatures:
        return extract_features(texts, fold_scripts=self.format_version > 1)

    def _assign_folds(self, language: str, texts: pa.Array, text_hashes: np.ndarray) -> np.ndarray:
        if language == CHINESE and self.format_version > 1:
            text_hashes = hash_chinese_texts(texts)
        return assign_folds(text_hashes, self.seed)


def format_feature_words(language: str, fold: int, buckets: np.ndarray) -> list[str]:
    """Returns the words that stand for `buckets` in the fastText model, such as `en/0/1234`."""
    return [f"{language}/{fold}/{bucket}" for bucket in buckets.tolist()]


def format_padding_word(language: str) -> str:
    """Returns the word of the fastText model that has weight 0."""
    return f"{language}/padding"


def assign_folds(text_hashes: np.ndarray, seed: int) -> np.ndarray:
    """Returns each text's cross-validation fold, 0 or 1."""
    return (hash_to_uniform(text_hashes, seed, "quality half") < 0.5).astype(np.int64)


def split_batches(texts: pa.Array) -> Iterator[slice]:
    """Splits `texts` into slices of about BATCH_BYTES, since features take many times the memory of their text."""
    bounds = get_utf8_buffers(texts)[1]
    starts = (np.flatnonzero(np.diff((bounds[:-1] - bounds[0]) // BATCH_BYTES)) + 1).tolist()
    return map(slice, [0, *starts], [*starts, len(texts)])


def compute_raw_scores(
    features: HashedFeatures, table: np.ndarray, folds: np.ndarray, format_version: int = FORMAT_VERSION
) -> np.ndarray:
    """Returns each document's mean weight in its fold's row of `table`, with padding and before calibration."""
    totals, feature_counts = np.zeros(len(folds)), np.zeros(len(folds), np.int64)
    _sum_weights(features.buckets, features.passages[features.documents], table, folds, totals, feature_counts)
    return totals / _count_padded_words(feature_counts, features.tokens, format_version)


def _count_padded_words(feature_counts: np.ndarray, token_counts: np.ndarray, format_version: int) -> np.ndarray:
    min_counts = _MIN_FEATURES_PER_TOKEN * token_counts  # a format-1 model was calibrated without rounding
    return np.maximum(feature_counts, min_counts if format_version == 1 else np.ceil(min_counts)) + _EXTRA_PADDING


@numba.njit(cache=True)
def _sum_weights(
    buckets: np.ndarray,
    bounds: np.ndarray,
    table: np.ndarray,
    folds: np.ndarray,
    totals: np.ndarray,
    feature_counts: np.ndarray,
) -> None:
    for document in range(len(folds)):
        weights, total, count = table[folds[document]], 0.0, 0
        for index in range(bounds[document], bounds[document + 1]):
            weight = weights[np.uint64(buckets[np.uint64(index)])]
            total, count = total + weight, count + (weight != 0)
        totals[document], feature_counts[document] = total, count
