"""Decoding character references of any length."""

import html

import pytest

from corpusmill.corpus.language_precheck import LanguagePrecheck
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.schemas.records import Record
from corpusmill.corpus.text.character_references import decode_references
from corpusmill.pipelines.stages.extract import extract_records
from support.filtering import ARTICLES

_DIGITS = "1" * 5000  # more than `int` accepts


@pytest.mark.parametrize("number", ["65", "00000000065", "000000000", "01114109", "11141090", "0010000000000", "x41"])
def test_reference_is_decoded_as_by_standard_library(number):
    text = f"a&amp;&#{number};&#{number}b"
    assert decode_references(text) == html.unescape(text)


def test_long_decimal_reference_is_decoded():
    assert decode_references(f"&#{_DIGITS};&#{'0' * 5000}65;") == "\ufffdA"


@pytest.mark.parametrize("language", ["en", "de"])
def test_page_with_long_references_is_extracted_or_sampled(language):
    reference, article = f"&#{_DIGITS};", html.escape(ARTICLES[language])
    page = (
        f'<meta name="keywords" content="noai {reference}"><p>{article * 100}{reference}'
        f'<math><mi mathvariant="{reference}">{reference}</mi></math>'
        f'<math><annotation encoding="application/x-tex">{reference}</annotation></math>{article * 100}</p>'
    )
    records = [Record(0, "html", page.encode(), "text/html; charset=utf-8")]
    [record] = extract_records(records, ReadOptions(), LanguagePrecheck(("de",)))
    assert (record.drop, record.is_sample) == (None, language == "en")
    assert ARTICLES[language][:20] in record.body
