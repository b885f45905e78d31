"""The `content` filter, which drops pages that are not running text: menus, listings, keyword lists and garbage.

Every rule measures prose. The thresholds lie outside the range of articles, verse and reference pages, in any script.
"""

import functools

import numba
import numpy as np
import pyarrow as pa

from corpusmill.corpus.filters.batch import (
    DocumentBatch,
    FilterResult,
    check_maximum,
    check_minimum,
    compute_ratio,
)
from corpusmill.corpus.filters.language_conventions import (
    CLAUSE_END_MARKS,
    FUNCTION_WORD_RATE_SCALES,
    FUNCTION_WORDS,
    LANGUAGES_WITH_OPTIONAL_END_MARKS,
    get_word_weight,
    to_code_points,
)
from corpusmill.corpus.filters.repeated_ngrams import count_repeated_characters
from corpusmill.corpus.filters.settings import Content
from corpusmill.corpus.text.characters import LETTER
from corpusmill.corpus.text.patterns import match_pattern
from corpusmill.corpus.text.words import Words, split_words

_MIN_MEASURED_WORDS = 30  # the ratios of less prose than this are noise
_MIN_WORDS_FOR_RECURRENCE = 100
# A reference page or an answer may be only a sentence and a listing or formula. It needs a fraction of `min_words`.
_TECHNICAL_BLOCK, _MIN_EXPLANATION_WORDS, _TECHNICAL_MIN_WORDS_SCALE = r"(?m)^(?:```|\$\$)", 8, 0.3
_MIN_UNMARKED_SENTENCE_WORDS, _MIN_WRAPPED_LINE_WORDS, _MAX_WORDS_PER_SENTENCE = 15, 6, 60
# Verse and transcripts may lack end marks, but unlike menus and headlines they are rich in function words.
_VERSE_FUNCTION_WORD_RATE, _VERSE_WORDS_PER_LINE = 0.3, 3
_MIN_TEASER_WORDS, _MIN_TEASER_COUNT = 8, 3
_TEASER_ENDING = r"(?i)(?:\.\.\.|…|read more|continue reading|weiterlesen|続きを読む|[阅閱][读讀]全文)[\s\pZ\]).»→>]*$"
_TEASER_LAST_CODES = to_code_points(".…])»→>eEgGnNむ文")  # a fast test for the last character of _TEASER_ENDING
_LOREM_IPSUM = "Lorem [Ii]psum dolor|consectetur adipi|dolor sit amet"
_NGRAM_LENGTHS = [1, 2, 3, 10]

_TOTALS_DTYPE = np.dtype(
    [
        ("count", np.int64),
        ("weighted_count", np.float64),  # in English words
        ("characters", np.int64),
        ("letters", np.int64),  # the characters of words that have a letter
        ("function_words", np.int64),
    ]
)
_LIST_INDEX_BY_LANGUAGE = {language: index for index, language in enumerate(FUNCTION_WORDS)}
_TABLE_SIZE = 1 << 14


def check_content(batch: DocumentBatch, settings: Content) -> FilterResult:
    """Applies the rules of the `content` filter."""
    prose = batch.prose
    lines, words = prose.lines, split_words(prose.texts)
    totals, line_words = _sum_words(words, prose.languages), lines.measures["words"]
    word_count, character_count = totals["weighted_count"], lines.sum_by_document(lines.measures["length"])

    total_word_count, has_spans = word_count.copy(), np.diff(batch.spans.offsets) > 0
    rows = np.flatnonzero(has_spans & (word_count < (settings.min_words or 0)))
    total_word_count[rows] = _sum_words(split_words(batch.texts.take(rows)), batch.languages[rows])["weighted_count"]
    is_technical = match_pattern(batch.texts.take(rows), _TECHNICAL_BLOCK) & (
        word_count[rows] >= _MIN_EXPLANATION_WORDS
    )
    min_words_scale = np.ones(len(word_count))
    min_words_scale[rows[is_technical]] = _TECHNICAL_MIN_WORDS_SCALE

    # A scale of NaN exempts a document from a rule.
    scale = np.where(has_spans & ((batch.span_fractions >= 0.5) | (word_count < _MIN_MEASURED_WORDS)), np.nan, 1)
    segmented_scale = np.where(totals["count"] > 1.1 * word_count, np.nan, scale)
    rate_scale = scale * [FUNCTION_WORD_RATE_SCALES.get(language, np.nan) for language in prose.languages]
    recurrence_scale = np.where(word_count < _MIN_WORDS_FOR_RECURRENCE, np.nan, segmented_scale)

    def compute_word_fraction(is_selected: np.ndarray) -> np.ndarray:
        return compute_ratio(lines.sum_by_document(line_words * is_selected), lines.sum_by_document(line_words))

    letter_fraction = compute_ratio(totals["letters"], character_count)
    word_length = compute_ratio(totals["characters"], totals["count"])
    function_word_rate = compute_ratio(totals["function_words"], totals["count"])

    is_verse = function_word_rate >= _VERSE_FUNCTION_WORD_RATE * rate_scale
    sentence_scale = np.where(is_verse & (word_count >= _VERSE_WORDS_PER_LINE * lines.counts), np.nan, scale)
    sentence_fraction = compute_word_fraction(find_sentence_lines(prose))
    sentence_fraction += (1 - sentence_fraction) * batch.span_fractions

    is_teaser = np.isin(lines.measures["last"], _TEASER_LAST_CODES) & (line_words >= _MIN_TEASER_WORDS)
    is_teaser &= lines.measures["ends_in_ellipsis"] | (lines.measures["last"] != ord("."))
    is_teaser[is_teaser] = match_pattern(lines.texts.filter(is_teaser), _TEASER_ENDING)
    teaser_fraction = compute_word_fraction(is_teaser) * (lines.sum_by_document(is_teaser) >= _MIN_TEASER_COUNT)

    tokens_per_word = np.maximum(compute_ratio(totals["count"], word_count), 1)
    top_counts, duplicate_counts = count_repeated_characters(words, tokens_per_word, _NGRAM_LENGTHS)
    phrase_fraction = compute_ratio(top_counts[:, :-1].max(axis=1), character_count)
    recurring_fraction = compute_ratio(duplicate_counts[:, 0], character_count)
    repeated_line_characters = lines.sum_by_document(lines.measures["length"] * lines.is_repeated)
    repeated_fraction = compute_ratio(np.maximum(duplicate_counts[:, -1], repeated_line_characters), character_count)

    is_filler = lines.broadcast_to_lines(match_pattern(prose.texts, _LOREM_IPSUM))
    # In a page that is identified as Latin, the other lines are filler too.
    is_searched = is_filler & ~lines.broadcast_to_lines(prose.has_language("la"))
    is_filler[is_searched] = match_pattern(lines.texts.filter(is_searched), _LOREM_IPSUM)

    return FilterResult(
        [
            check_minimum("too_few_words", total_word_count, settings.min_words, min_words_scale),
            check_minimum("too_few_letters", letter_fraction, settings.min_letter_share, scale),
            check_minimum("short_words", word_length, settings.min_mean_word_length, segmented_scale),
            check_maximum("long_words", word_length, settings.max_mean_word_length, segmented_scale),
            check_minimum("too_few_sentences", sentence_fraction, settings.min_sentence_share, sentence_scale),
            check_maximum("teasers", teaser_fraction, settings.max_teaser_share, scale),
            check_maximum("repetition", repeated_fraction, settings.max_repeated_share, scale),
            check_maximum("keyword_stuffing", phrase_fraction, settings.max_top_phrase_share, scale),
            check_minimum("too_few_function_words", function_word_rate, settings.min_function_word_share, rate_scale),
            check_minimum("random_words", recurring_fraction, settings.min_recurring_word_share, recurrence_scale),
            check_maximum("lorem_ipsum", compute_word_fraction(is_filler), settings.max_lorem_ipsum_share, scale),
        ]
    )


def find_sentence_lines(batch: DocumentBatch) -> np.ndarray:
    """Returns which lines of `batch` hold sentences: those that end with punctuation, are long, or are wrapped."""
    lines = batch.lines
    words = lines.measures["words"]
    has_end_mark = np.isin(lines.measures["last"], to_code_points(CLAUSE_END_MARKS)) & (words >= 2)
    is_punctuated = words <= _MAX_WORDS_PER_SENTENCE * lines.measures["sentences"]
    is_punctuated |= lines.broadcast_to_lines(batch.has_language(*LANGUAGES_WITH_OPTIONAL_END_MARKS))
    first_codes, code_indices = np.unique(lines.measures["first"], return_inverse=True)
    starts_in_lowercase = np.array([chr(code).islower() for code in first_codes.tolist()])[code_indices]
    is_continued = np.append(starts_in_lowercase[1:], False)
    is_continued[lines.offsets[1:] - 1] = False
    is_long = words >= np.where(is_continued, _MIN_WRAPPED_LINE_WORDS, _MIN_UNMARKED_SENTENCE_WORDS)
    return has_end_mark | (is_punctuated & is_long)


def _sum_words(words: Words, languages: np.ndarray) -> np.ndarray:
    """Returns a record of _TOTALS_DTYPE for each document of `words`."""
    totals = np.zeros(len(languages), _TOTALS_DTYPE)
    list_indices = np.array([_LIST_INDEX_BY_LANGUAGE.get(language, -1) for language in languages], np.int64)
    _sum_documents(words.hashes, words.classes, words.lengths, words.offsets, _get_word_table(), list_indices, totals)
    return totals


@functools.cache
def _get_word_table() -> np.ndarray:
    """Returns a hash table of function words for each language, and an empty one as the last."""
    table = np.zeros((len(FUNCTION_WORDS) + 1, _TABLE_SIZE), np.uint64)
    for row, function_words in zip(table, FUNCTION_WORDS.values(), strict=False):
        hashes = split_words(pa.array([function_words])).hashes
        row[hashes % _TABLE_SIZE] = hashes
    return table


@numba.njit(cache=True)
def _sum_documents(
    hashes: np.ndarray,
    classes: np.ndarray,
    lengths: np.ndarray,
    offsets: np.ndarray,
    word_table: np.ndarray,
    list_indices: np.ndarray,
    totals: np.ndarray,
) -> None:
    for document in range(len(totals)):
        total, function_words = totals[document], word_table[list_indices[document]]
        total.count = offsets[document + 1] - offsets[document]
        for word in range(offsets[document], offsets[document + 1]):
            total.weighted_count += get_word_weight(classes[word])
            total.characters += lengths[word]
            total.letters += lengths[word] * (classes[word] & LETTER)
            total.function_words += function_words[hashes[word] % np.uint64(_TABLE_SIZE)] == hashes[word]
