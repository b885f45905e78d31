"""Finds the pages whose visible text is in none of the requested languages, so that they need not be extracted.

The main text may be a small part of the visible text, beside a cookie banner or comments in another language. Passages
from all over the page are therefore identified separately, and one in a requested language is enough to extract it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import filterfalse, islice

from corpusmill.corpus.schemas.records import Record
from corpusmill.corpus.storage.files import InputFile
from corpusmill.corpus.text.character_references import decode_references
from corpusmill.corpus.text.language_codes import UNKNOWN, normalize_language_code

_PASSAGE_BYTES = 80
_MIN_PASSAGE_COUNT, _MAX_PASSAGE_COUNT = 5, 12
_MAX_CODE_SYMBOL_FRACTION = 0.01  # a text with more may be a listing, which passes the language check
_CONFIDENT_SCORE = 0.8  # half of the passages must reach it in other languages
_MIN_REQUESTED_SCORE = 0.3
_SAMPLE_BYTES = 1000  # of the text that a dropped page keeps
_DECLARATION_BYTES = 2048
_DECLARED_LANGUAGE = re.compile(rb"""<html\s[^<>]*?lang=["']?([a-z]{2,3})(?![a-z])""", re.IGNORECASE)
# A telephone number, an id or a key. Redaction may need its label, in a link or a line that a sample omits.
_NEEDS_LABEL = re.compile(r"\d(?:[\s./()-]{0,3}\d){6}|(?a:(?<![\w+/-])[\w+/-]{20})")
_HAN_LANGUAGES = frozenset(("zh", "ja"))  # which a short passage does not distinguish


@dataclass(frozen=True)
class LanguagePrecheck:
    """The precheck of one source."""

    languages: tuple[str, ...]  # codes without subtags
    model: tuple[InputFile, ...] = ()  # as in LanguageSettings

    def __call__(self, pages: list[Record]) -> Iterator[Record]:
        """Yields each of the HTML records `pages`, as a text sample if it fails."""
        from corpusmill.corpus.filters.language import identify_passages  # here, so that planning does not load numba

        samples = list(map(self._sample_page, pages))
        requested = {*self.languages, *(() if _HAN_LANGUAGES.isdisjoint(self.languages) else _HAN_LANGUAGES)}
        all_passages = (passage for _, _, passages in samples for passage in passages)
        predictions = zip(
            *(array.tolist() for array in identify_passages(all_passages, self.model, requested)), strict=True
        )
        for page, text, passages in samples:
            if passages and _has_only_other_languages(list(islice(predictions, len(passages))), requested):
                page = replace(page, kind="text", body=_select_sample(text), is_sample=True)
            yield page

    def _sample_page(self, page: Record) -> tuple[Record, bytes, list[str]]:
        """Returns `page`, possibly in UTF-8, its visible text, and its passages. One with no passages passes."""
        from corpusmill.corpus.extraction.encoding import UTF8_CONTENT_TYPE, convert_to_utf8
        from corpusmill.corpus.extraction.visible_text import collect_visible_text

        assert isinstance(page.body, bytes)
        declaration = _DECLARED_LANGUAGE.search(page.body, 0, _DECLARATION_BYTES)
        declared_language = normalize_language_code(declaration[1].decode()) if declaration else None
        if declared_language in self.languages:
            return page, b"", []
        body = convert_to_utf8(page.body, page.content_type)
        text = collect_visible_text(body)
        # Templates declare English by default, but any other declaration is evidence.
        max_count = _MAX_PASSAGE_COUNT if declared_language in (None, "en") else _MIN_PASSAGE_COUNT
        return replace(page, body=body, content_type=UTF8_CONTENT_TYPE), text, _select_passages(text, max_count)


def _select_passages(text: bytes, max_count: int) -> list[str]:
    """Returns evenly spaced passages of `text`, or none if it is too short to judge or may be code."""
    count = min(len(text) // _PASSAGE_BYTES, max_count)
    if count < _MIN_PASSAGE_COUNT or sum(map(text.count, b"={(")) > _MAX_CODE_SYMBOL_FRACTION * len(text):
        return []
    starts = (len(text) * (2 * index + 1) // (2 * count) - _PASSAGE_BYTES // 2 for index in range(count))
    return [_decode_text(text[start : start + _PASSAGE_BYTES]) for start in starts]


def _has_only_other_languages(predictions: list[tuple[str, float]], requested: set[str]) -> bool:
    """Returns whether a page fails, given the language and the score of each of its passages."""
    if any(language in requested and score >= _MIN_REQUESTED_SCORE for language, score in predictions):
        return False
    confident_count = sum(language != UNKNOWN and score >= _CONFIDENT_SCORE for language, score in predictions)
    return 2 * confident_count >= len(predictions)


def _select_sample(text: bytes) -> str:
    """Returns whole lines from the middle of `text`, less those that could hold personal data that redaction misses."""
    middle = len(text) // 2
    start = text.rfind(b"\n", 0, max(middle - _SAMPLE_BYTES // 2, 0)) + 1
    end = text.find(b"\n", middle + _SAMPLE_BYTES // 2)
    lines = _decode_text(text[start : end if end >= 0 else len(text)]).split("\n")
    return "\n".join(filterfalse(_NEEDS_LABEL.search, lines)).strip()


def _decode_text(text: bytes) -> str:
    return decode_references(text.decode(errors="ignore"))
