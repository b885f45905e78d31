"""Scores texts as adult pages and as spam, with linear models for English and term lists for three languages."""

import functools
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.filters.spam.features import (
    can_be_adult,
    compute_statistics,
    compute_tfidf,
    count_words_and_bigrams,
    read_terms,
)
from corpusmill.corpus.text.han import fold_han
from corpusmill.corpus.text.truncation import truncate_characters

REASONS = ("adult", "spam")  # the columns of the scores
MAX_CHARACTERS = 8000  # of each text, from its start
WEIGHTS_PATH = Path(__file__).with_name("weights.npz")
# A text scores 0.5 at _MIN_TERMS listed terms, plus one for each _CHARACTERS_PER_TERM and
# for each educational term, or more beyond three. A term counts as the square root of its occurrences, up to 2.
_MIN_TERMS = 2
_CHARACTERS_PER_TERM = 1500
_CERTAIN_SPAM_SCORE = 0.8  # with this score from spam terms, a page is spam even if it also advertises sex


def score_texts(texts: pa.Array, languages: np.ndarray, is_prose: bool = True) -> np.ndarray:
    """Returns a row of scores from 0 to 1 for each text, one for each of REASONS. Other languages get NaN.

    Unless `is_prose`, only the term lists are used, because the model takes code and tables for disfluent text.
    """
    texts = truncate_characters(texts, MAX_CHARACTERS)
    scores = np.full((len(texts), len(REASONS)), np.nan, np.float32)
    for language in ("en", "zh", "ja"):
        if len(rows := np.flatnonzero(languages == language)):
            selected = texts.take(rows)
            normalized = pc.ascii_lower(selected) if language == "en" else _normalize_texts(selected)
            spam_scores = _score_terms(normalized, language, "spam")
            if language == "en" and is_prose:
                # English needs its spam terms too, because the model's labels call casino pages "games".
                adult_scores, model_spam_scores = _score_english(selected).T
                adult_scores = adult_scores * (spam_scores < _CERTAIN_SPAM_SCORE)
                spam_scores = np.maximum(spam_scores, model_spam_scores)
            else:
                adult_scores = _score_terms(normalized, language, "adult")
            scores[rows] = np.column_stack([adult_scores, spam_scores])
    return scores


@functools.cache
def _load_weights(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return {name: array.astype(np.float32) if array.dtype.kind == "f" else array for name, array in arrays.items()}


def _score_english(texts: pa.Array) -> np.ndarray:
    model, (words, bigrams) = _load_weights(WEIGHTS_PATH), count_words_and_bigrams(texts)
    tfidf = compute_tfidf(words, model["idf"])
    statistics = compute_statistics(words, bigrams, model["word_frequencies"], model["bigram_frequencies"])
    # Clipped, so that a text unlike any in training is not judged by extrapolation.
    statistics = np.clip((statistics - model["means"]) / model["deviations"], -3, 3)
    logits = np.column_stack([words.sum_rows(tfidf * weights.take(words.buckets)) for weights in model["word_weights"]])
    logits += (statistics[:, None] * model["statistic_weights"]).sum(axis=2) + model["intercepts"]
    adult, spam, education = logits.T
    adult = np.where(can_be_adult(texts, words) & (education <= 0), adult, -np.inf)
    return 1 / (1 + np.exp(-np.column_stack([adult, spam])))


@functools.cache
def _compile_terms(language: str, category: str) -> re.Pattern[str]:
    terms = read_terms(f"{category}-{language}")
    pattern = "|".join(sorted(_normalize_texts(pa.array(terms)).to_pylist(), key=len, reverse=True))
    return re.compile(rf"\b(?:{pattern})\b" if language == "en" else pattern)


def _normalize_texts(texts: pa.Array) -> pa.Array:
    return fold_han(pc.utf8_lower(texts))


def _score_terms(texts: pa.Array, language: str, reason: str) -> np.ndarray:
    pattern, scores = _compile_terms(language, reason), np.zeros(len(texts))
    for row in np.flatnonzero(pc.match_substring_regex(texts, pattern.pattern)):  # RE2 is far faster than re
        text = texts[row].as_py()
        evidence = sum(min(count**0.5, 2) for count in Counter(pattern.findall(text)).values())
        educational_count = len(set(_compile_terms(language, "educational").findall(text)))
        min_evidence = _MIN_TERMS + len(text) / _CHARACTERS_PER_TERM + educational_count * max(1, educational_count / 3)
        scores[row] = evidence / (evidence + min_evidence)
    return scores
