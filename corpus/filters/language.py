"""Identifies each document's language, with a score between 0 and 1, and checks it against the requested ones.

The model sees three windows of a text, 360 bytes in all, or 2,400 if it is unsure. A text with under 100 bytes of
words, or under 30 at a score of 0.9, is too short to identify. Chinese and Japanese are distinguished by their
character repertoires.
"""

import functools
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.filters.batch import RuleResult, check_minimum
from corpusmill.corpus.filters.language_model import LangidClassifier
from corpusmill.corpus.filters.settings import LanguageSettings
from corpusmill.corpus.storage.files import InputFile
from corpusmill.corpus.storage.inputs import fetch_local_copy
from corpusmill.corpus.text.language_codes import UNKNOWN, normalize_language_code
from corpusmill.corpus.text.script_detection import compare_japanese_and_chinese, detect_scripts
from corpusmill.corpus.text.scripts import ANY_HAN, SIMPLIFIED, TRADITIONAL
from corpusmill.corpus.text.typed_spans import CODE, MATHS, find_typed_spans
from corpusmill.corpus.text.words import get_utf8_buffers

# A short sample identifies most pages. Those that score under _CERTAIN_SCORE are classified again from a long one.
_SHORT_SAMPLE_BYTES, _LONG_SAMPLE_BYTES, _CERTAIN_SCORE = 360, 2400, 0.99
_WINDOW_COUNT = 3
_MIN_LOWERCASE_WORDS = 3
# A text is too short to identify under the first size; at a score of _CONFIDENT_SCORE or more, under the second.
_MIN_WORD_BYTES, _MIN_CONFIDENT_WORD_BYTES, _CONFIDENT_SCORE = 100, 30, 0.9
_FASTTEXT_LABEL_COUNT = 8  # predictions whose scores may add up


class LanguageResult(NamedTuple):
    """The language of each document, and the rules that it must pass to count as a requested one."""

    languages: np.ndarray
    scores: np.ndarray
    scripts: np.ndarray  # None for a document in a language that is not requested
    rules: list[RuleResult]


def check_languages(
    texts: pa.Array, tags: tuple[str, ...] | None, settings: LanguageSettings, keep_short_texts: bool
) -> LanguageResult:
    """Identifies the language and script of each text's prose, and checks them against `tags`, unless that is None.

    A text whose prose is too short to identify passes if it is mostly code or maths, or with `keep_short_texts`.
    """
    spans, requested = find_typed_spans(texts), tuple(map(normalize_language_code, tags or ()))
    samples = spans.select_natural_language()
    languages, scores = identify_languages(samples, settings, requested)
    if tags is None:
        return LanguageResult(languages, scores, detect_scripts(samples, languages), [])

    validate_languages(requested, settings)
    is_requested, is_exempt = np.isin(languages, requested), np.zeros(len(texts), bool)
    can_be_exempt = keep_short_texts | (2 * spans.count_bytes(CODE, MATHS) > pc.binary_length(texts).to_numpy())
    failing = np.flatnonzero(can_be_exempt & (~is_requested | (scores < settings.min_score)))
    is_exempt[failing] = _find_unidentifiable(samples.take(failing), scores[failing])
    scripts, rows = np.full(len(texts), None, object), np.flatnonzero(is_requested | is_exempt)
    scripts[rows] = detect_scripts(samples.take(rows), languages[rows])
    languages[is_exempt & ~is_requested], scores[is_exempt & ~is_requested] = UNKNOWN, 0
    rules = [
        RuleResult("language", ~is_requested & ~is_exempt),
        check_minimum("language", scores, settings.min_score, np.where(is_exempt, np.nan, languages != UNKNOWN)),
        RuleResult("language_script", is_requested & ~_match_tags(languages, scripts, tags)),
    ]
    return LanguageResult(languages, scores, scripts, rules)


def _match_tags(languages: np.ndarray, scripts: np.ndarray, tags: tuple[str, ...]) -> np.ndarray:
    """Returns which documents match one of `tags`. `Hani` matches both `Hans` and `Hant`, as a tag or as a script."""
    is_match = np.zeros(len(languages), bool)
    for tag in tags:
        language, _, script = tag.partition("-")
        accepted = (script, ANY_HAN) if script != ANY_HAN else (SIMPLIFIED, TRADITIONAL, ANY_HAN)
        is_match |= (languages == language) & (np.isin(scripts, accepted) | (not script))
    return is_match


def identify_languages(
    texts: pa.Array, settings: LanguageSettings, requested: Collection[str] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each text's language and score. The scores of the `requested` languages add up."""
    model = _load_model(settings.model)
    data, bounds = get_utf8_buffers(texts)
    content, offsets = data.data, bounds.tolist()
    samples, rows = np.empty(len(texts), object), np.arange(len(texts))
    languages, scores = np.full(len(texts), UNKNOWN, object), np.zeros(len(texts), np.float32)
    for size in (_SHORT_SAMPLE_BYTES, _LONG_SAMPLE_BYTES):
        samples[rows] = [_sample_text(content[offsets[row] : offsets[row + 1]], size) for row in rows.tolist()]
        languages[rows], scores[rows] = _classify_samples(samples[rows], model, requested)
        rows = np.flatnonzero((scores < _CERTAIN_SCORE) & (np.diff(bounds) > size))

    # Foreign names can outweigh the other words of a short text.
    uncertain = np.flatnonzero(scores < _CERTAIN_SCORE)
    second_languages, second_scores = _classify_samples(map(_remove_proper_nouns, samples[uncertain]), model, requested)
    is_better = second_scores > scores[uncertain]
    improved = uncertain[is_better]
    languages[improved], scores[improved] = second_languages[is_better], second_scores[is_better]

    # The models confuse Japanese that has few kana with Chinese that quotes some.
    if model.languages >= {"zh", "ja"} and len(rows := np.flatnonzero(np.isin(languages, ("zh", "ja")))):
        evidence = compare_japanese_and_chinese(pa.array(samples[rows], pa.large_string()))
        languages[rows[evidence > 1]], languages[rows[evidence < -1]] = "ja", "zh"
    return languages, np.where(languages == UNKNOWN, np.float32(0), scores.clip(0, 1))


def identify_passages(
    passages: Iterable[str], model_files: tuple[InputFile, ...], requested: Collection[str]
) -> tuple[np.ndarray, np.ndarray]:
    """As `identify_languages`, for a few short `passages`, each of which is classified once and whole."""
    return _classify_samples(map(_normalize_sample, passages), _load_model(model_files), requested)


def _find_unidentifiable(texts: pa.Array, scores: np.ndarray) -> np.ndarray:
    """Returns which of `texts` have too few words for their language's score to be trusted."""
    # Letters stand alone in formulas, so only runs of them count. Bytes weigh a Han character as three letters.
    texts = pc.utf8_slice_codeunits(texts, 0, _LONG_SAMPLE_BYTES)
    size = pc.binary_length(texts).to_numpy()
    word_bytes = size - pc.binary_length(pc.replace_substring_regex(texts, r"[\pL\pM]{2,}", "")).to_numpy()
    return word_bytes < np.where(scores >= _CONFIDENT_SCORE, _MIN_CONFIDENT_WORD_BYTES, _MIN_WORD_BYTES)


def _classify_samples(
    samples: Iterable[str], model: "_LanguageClassifier", requested: Collection[str]
) -> tuple[np.ndarray, np.ndarray]:
    lowered = np.array([sample.lower() for sample in samples], object)  # the models are unreliable on uppercase text
    rows = np.flatnonzero([any(map(str.isalpha, sample)) for sample in lowered])
    languages, scores = np.full(len(lowered), UNKNOWN, object), np.zeros(len(lowered), np.float32)
    languages[rows], scores[rows] = model.classify(lowered[rows].tolist(), requested)
    return languages, scores


def _remove_proper_nouns(sample: str) -> str:
    """Returns `sample` without its title-case words, or "" if it has none of them or too few others."""
    words = sample.split()
    lowercase_words = [word for word in words if not word.istitle()]
    return " ".join(lowercase_words) if _MIN_LOWERCASE_WORDS <= len(lowercase_words) < len(words) else ""


def validate_languages(languages: tuple[str, ...], settings: LanguageSettings) -> None:
    """Raises UserError if one of `languages` is not a label of the language model."""
    supported = _load_model(settings.model).languages
    for language in map(normalize_language_code, languages):
        if language not in supported and language != UNKNOWN:
            raise UserError(
                f"languages: the language model does not know '{language}'. Name a fastText model that does in "
                f"language_id.model, or choose from: {', '.join(sorted(supported))}"
            )


def _sample_text(text: memoryview, size: int) -> str:
    """Returns `size` bytes from windows across `text`, whose start is often a menu or an abstract in another
    language.
    """
    windows = [text]
    if len(text) > size:
        middles = (len(text) * (2 * index + 1) // (2 * _WINDOW_COUNT) for index in range(_WINDOW_COUNT))
        radius = size // (2 * _WINDOW_COUNT)
        windows = [text[middle - radius : middle + radius] for middle in middles]
    return _normalize_sample(b" ".join(windows).decode(errors="ignore"))


def _normalize_sample(sample: str) -> str:
    """Returns `sample` as one line, without full-width letters."""
    return " ".join(unicodedata.normalize("NFKC", sample).split())


class _FastTextClassifier:
    def __init__(self, file: InputFile) -> None:
        import fasttext

        try:
            self._model = fasttext.load_model(str(fetch_local_copy(file)))
            self._model.predict("")
        except (ValueError, MemoryError):
            problem = f"{file.name} is not a fastText classifier, such as lid.176.bin"
            raise UserError(f"language_id.model: {problem}") from None
        self._codes = {
            label: normalize_language_code(label.removeprefix("__label__")) for label in self._model.get_labels()
        }
        self.languages = frozenset(self._codes.values())

    def classify(self, samples: Sequence[str], requested: Collection[str] = ()) -> tuple[np.ndarray, np.ndarray]:
        """As `LangidClassifier.classify`."""
        languages, scores = np.full(len(samples), UNKNOWN, object), np.zeros(len(samples))
        lines = [sample.replace("</s>", " ") for sample in samples]  # fastText stops reading at "</s>"
        for row, line in enumerate(lines):
            labels, probabilities = self._model.predict(line, k=_FASTTEXT_LABEL_COUNT if requested else 1)
            ranked = [(self._codes[label], score) for label, score in zip(labels, probabilities, strict=True)]
            if ranked:
                languages[row], scores[row] = ranked[0]
            matching = [(code, score) for code, score in ranked if code in requested]
            if (total := sum(score for _, score in matching)) > scores[row]:
                languages[row], scores[row] = matching[0][0], total
        return languages, scores


_LanguageClassifier = LangidClassifier | _FastTextClassifier


@functools.cache
def _load_model(files: tuple[InputFile, ...]) -> _LanguageClassifier:
    return _FastTextClassifier(files[0]) if files else LangidClassifier()
