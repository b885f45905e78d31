"""Extracts the English classifier's features: hashed word counts, and statistics of fluency, repetition and subject."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.text.ngrams import extend_ngrams
from corpusmill.corpus.text.words import split_words

WORD_BITS, BIGRAM_BITS = 18, 20
_TERM_LISTS = ("adult-en", "sexual-en", "educational-en")
_WORDS_PER_SEXUAL_WORD = 400  # a text with a lower density is never adult
_IDF_NORM_SMOOTHING = 50  # keeps one word from deciding the score of a very short text
_LOG1P = np.log1p(np.arange(1 << 16, dtype=np.float32))


@dataclass(frozen=True)
class BucketCounts:
    """A sparse matrix of counts, with a row for each text and a column for each hash bucket."""

    offsets: np.ndarray  # row `n` has the elements `offsets[n]:offsets[n + 1]`
    buckets: np.ndarray
    counts: np.ndarray

    def sum_rows(self, values: np.ndarray) -> np.ndarray:
        """Returns each row's sum of `values`, which has an element for each stored count."""
        sums = np.zeros(len(self.offsets) - 1)
        is_filled = np.diff(self.offsets) > 0
        sums[is_filled] = np.add.reduceat(values, self.offsets[:-1][is_filled], dtype=np.float64)
        return sums

    def sum_table(self, table: np.ndarray) -> np.ndarray:
        """Returns three sums by row of the uint16 `table` at its buckets: 1 if not 0, log1p, and log1p times count."""
        sums = np.zeros((3, len(self.offsets) - 1))
        _sum_table(self.offsets, self.buckets, self.counts, table, _LOG1P, sums)
        return sums


def count_words_and_bigrams(texts: pa.Array) -> tuple[BucketCounts, BucketCounts]:
    """Returns the counts of the words, and of the pairs of adjacent words, in each of `texts`."""
    words = split_words(texts)
    bigrams = extend_ngrams(words.hashes[:-1], words.hashes[1:])
    return _count_buckets(words.hashes, words.offsets, 1, WORD_BITS), _count_buckets(
        bigrams, words.offsets, 2, BIGRAM_BITS
    )


def _count_buckets(hashes: np.ndarray, word_offsets: np.ndarray, ngram_length: int, bits: int) -> BucketCounts:
    offsets, (buckets, counts) = np.zeros_like(word_offsets), np.empty((2, len(hashes) + 1), np.int32)
    _count_rows(
        hashes,
        word_offsets,
        ngram_length,
        np.uint64(64 - bits),
        np.zeros(1 << bits, np.int32),
        offsets,
        buckets,
        counts,
    )
    return BucketCounts(offsets, buckets[: offsets[-1]], counts[: offsets[-1]])


@numba.njit(cache=True)
def _count_rows(
    hashes: np.ndarray,
    word_offsets: np.ndarray,
    ngram_length: int,
    shift: np.uint64,
    count_by_bucket: np.ndarray,
    offsets: np.ndarray,
    buckets: np.ndarray,
    counts: np.ndarray,
) -> None:
    size = 0
    for row in range(len(offsets) - 1):
        for index in range(word_offsets[row], word_offsets[row + 1] - ngram_length + 1):
            bucket = hashes[index] >> shift
            buckets[size] = bucket
            size += count_by_bucket[bucket] == 0
            count_by_bucket[bucket] += 1
        for index in range(offsets[row], size):
            counts[index], count_by_bucket[buckets[index]] = count_by_bucket[buckets[index]], 0
        offsets[row + 1] = size


@numba.njit(cache=True)
def _sum_table(
    offsets: np.ndarray, buckets: np.ndarray, counts: np.ndarray, table: np.ndarray, log1p: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(offsets) - 1):
        for index in range(offsets[row], offsets[row + 1]):
            value = table[np.uint64(buckets[index])]
            sums[0, row] += value > 0
            sums[1, row] += log1p[value]
            sums[2, row] += log1p[value] * counts[index]


def compute_tfidf(words: BucketCounts, idf: np.ndarray) -> np.ndarray:
    """Returns the TF-IDF value of each count in `words`, normalized within its text."""
    values = (1 + np.log(words.counts, dtype=np.float32)) * idf.take(words.buckets)
    norms = np.sqrt(words.sum_rows(values**2) + _IDF_NORM_SMOOTHING).astype(np.float32)
    return values / norms.repeat(np.diff(words.offsets))


def read_terms(name: str) -> list[str]:
    """Returns the terms of one of this package's lists, such as `adult-en`, in which `_` stands for a space."""
    terms = Path(__file__).with_name(f"{name}.txt").read_text(encoding="utf-8").split()
    return [term.replace("_", " ") for term in terms]


@functools.cache
def _mark_term_buckets(name: str) -> np.ndarray:
    is_term = np.zeros(1 << WORD_BITS, np.uint16)
    is_term[count_words_and_bigrams(pa.array(read_terms(name)))[0].buckets] = 1
    return is_term


def _count_terms(words: BucketCounts, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns each text's number of distinct terms from the list `name`, and its number of their occurrences."""
    distinct_counts, _, weighted_counts = words.sum_table(_mark_term_buckets(name))
    return distinct_counts, np.rint(weighted_counts / _LOG1P[1])


@functools.cache
def _build_sexual_word_patterns() -> list[str]:
    """Returns a regular expression for all sexual words, and one for the ambiguous ones."""
    ambiguous = set(read_terms("ambiguous-en"))  # most uses of these are profanity, or have another sense
    unambiguous = {*read_terms("adult-en"), *read_terms("sexual-en")} - ambiguous - {"xxx"}  # a programmer's marker
    return [rf"(?i)\b(?:{'|'.join(sorted(terms))})\b" for terms in (unambiguous | ambiguous, ambiguous)]


def count_sexual_words(texts: pa.Array) -> np.ndarray:
    """Returns the number of sexual words in each of `texts`. An ambiguous word counts as 0.5."""
    # Hash collisions are as frequent as true matches in ordinary text, so bucket counts cannot be used.
    any_word, ambiguous_word = _build_sexual_word_patterns()
    counts = pc.count_substring_regex(texts, any_word).to_numpy().astype(float)
    counts[counts > 0] -= pc.count_substring_regex(texts.filter(counts > 0), ambiguous_word).to_numpy() / 2
    return counts


def can_be_adult(texts: pa.Array, words: BucketCounts) -> np.ndarray:
    """Returns whether each of `texts`, whose counts are `words`, has enough sexual words and few medical or legal ones.

    The linear model alone would flag blogs and first-person fiction for their style, and sex education for its subject.
    """
    min_count = np.maximum(1, words.sum_rows(words.counts) / _WORDS_PER_SEXUAL_WORD)
    is_sexual = count_sexual_words(texts) >= min_count
    explicit, educational, clinical = (
        _count_terms(words, name)[0] for name in ("adult-en", "educational-en", "clinical-en")
    )
    return is_sexual & (educational < 3 + 2 * explicit) & (clinical < np.maximum(3, explicit))


def compute_statistics(
    words: BucketCounts, bigrams: BucketCounts, word_frequencies: np.ndarray, bigram_frequencies: np.ndarray
) -> np.ndarray:
    """Returns a row of statistics for each text.

    The frequency tables give each bucket's number of documents in edited English. Text rewritten with synonyms has
    common words in rare pairs, and keyword stuffing repeats a few pairs.
    """
    word_count = np.maximum(words.sum_rows(words.counts), 1)
    columns = [np.log(word_count)]
    for counts, table in ((words, word_frequencies), (bigrams, bigram_frequencies)):
        distinct_count = np.maximum(np.diff(counts.offsets), 1)
        seen_count, log_frequency, weighted_log_frequency = counts.sum_table(table)
        columns += [
            distinct_count / word_count,
            seen_count / distinct_count,
            log_frequency / distinct_count,
            weighted_log_frequency / word_count,
            np.log1p(counts.sum_rows(counts.counts * (counts.counts - 1)) / word_count),
        ]
    for name in _TERM_LISTS:
        distinct_count, occurrence_count = _count_terms(words, name)
        columns += [np.log1p(distinct_count), np.sqrt(occurrence_count / word_count)]
    return np.column_stack(columns)
