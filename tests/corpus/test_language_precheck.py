"""Dropping pages in other languages before extraction."""

import html

import fasttext
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpusmill import explain, extract_main_text, sample
from corpusmill.corpus.extraction.record_text import map_pages
from corpusmill.corpus.extraction.visible_text import collect_visible_text
from corpusmill.corpus.filters.language import identify_languages
from corpusmill.corpus.filters.settings import LanguageSettings
from corpusmill.corpus.language_precheck import LanguagePrecheck
from corpusmill.corpus.manifest import load_manifest
from corpusmill.corpus.schemas.records import Record
from support.builds import build, list_stages_run, read_documents, read_marker_times, run_successfully, write_jsonl
from support.filtering import ARTICLES
from support.warcs import compress_records, create_response_record


def format_paragraphs(text):
    return "".join(f"<p>{html.escape(line)}</p>" for line in text.splitlines())


def create_page(language, declared="", extra=""):
    return f"<html {declared}><body><article>{format_paragraphs(ARTICLES[language]) * 2}</article>{extra}</body></html>"


def is_dropped_by_precheck(page, *languages, encoding="utf-8", model=()):
    record = Record(0, "html", page.encode(encoding), f"text/html; charset={encoding}")
    [result] = LanguagePrecheck(languages, model)([record])
    return result.is_sample


def test_visible_text_omits_markup_links_code_and_short_lines():
    page = b"""<!doctype html><title>A title that is long enough to be a line</title>
    <script>document.write("<p>A paragraph that only a script would write</p>")</script>
    <div data-json='{"a": "<p>A paragraph inside the value of an attribute</p>"}'>Log in</div>
    <p>One   sentence\n with <b>bold</b> text, <a href=/>a link</a> and <code>code</code> in it. </p>
    <!-- <p>A paragraph that is inside of a comment</p> --><li>The last line has no end tag &amp; is kept"""
    expected = b"One sentence with bold text, and in it.\nThe last line has no end tag &amp; is kept"
    assert collect_visible_text(page) == expected
    for size in range(len(page)):
        assert len(collect_visible_text(page[:size])) <= size


@pytest.mark.parametrize("language", ["en", "de", "ru", "zh", "ja"])
def test_page_fails_only_if_its_language_is_not_requested(language):
    assert not is_dropped_by_precheck(create_page(language), language)
    assert not is_dropped_by_precheck(create_page(language), "fr", language)
    assert not is_dropped_by_precheck(create_page(language, 'lang="fr"'), language)
    assert is_dropped_by_precheck(create_page(language), "fr")


@pytest.mark.parametrize(("language", "encoding"), [("zh", "gbk"), ("ja", "shift_jis"), ("ru", "utf-16")])
def test_page_is_decoded_first(language, encoding):
    assert not is_dropped_by_precheck(create_page(language), language, encoding=encoding)
    assert is_dropped_by_precheck(create_page(language), "en", encoding=encoding)


@pytest.mark.parametrize("language", ["de", "zh", "ja"])
def test_longer_boilerplate_in_another_language_loses_no_page(language):
    banner = f"<div class=consent>{format_paragraphs(ARTICLES['en'])}</div>"
    assert not is_dropped_by_precheck(create_page(language, extra=banner * 6), language)
    assert not is_dropped_by_precheck(create_page(language, f"lang={language.upper()}-x", banner * 100), language)


def test_short_page_and_code_page_are_extracted():
    assert not is_dropped_by_precheck(f"<p>{ARTICLES['de'][:300]}</p>", "en")
    assert not is_dropped_by_precheck(create_page("de", extra=f"<pre>{'total += prices[index];' * 200}</pre>"), "en")


@pytest.mark.parametrize(
    ("markup", "value"),
    [
        ("-----BEGIN PRIVATE KEY-----<br>{0}<br>{0}<br>-----END PRIVATE KEY-----", "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"),
        ("Telefon:<br>{0}, von Montag bis Freitag erreichbar", "47 11 08 15"),
        ("Meine <a href=/id>Steuer-ID</a> {0} steht auf dem Bescheid", "36574261809"),
        ("<a href=/keys>API key</a>: {0} gilt noch bis Freitag", "q8Zr4tLm2Vx9Kp3Wn7Yb"),
    ],
)
def test_sample_omits_personal_data_whose_label_it_cannot_show(markup, value):
    article = format_paragraphs(ARTICLES["de"]) * 3
    [page] = LanguagePrecheck(("en",))([Record(0, "html", f"{article}<p>{markup.format(value)}</p>{article}".encode())])
    assert page.is_sample and page.body and value not in page.body


def test_precheck_uses_recipe_language_model(tmp_path):
    labels = {"ms": "en", "id": "de"}  # which the built-in model would not give
    lines = [
        f"__label__{label} {line.lower()}\n" for label, code in labels.items() for line in ARTICLES[code].splitlines()
    ]
    (tmp_path / "train.txt").write_text("".join(lines) * 20, "utf-8")
    trained = fasttext.train_supervised(str(tmp_path / "train.txt"), dim=8, epoch=20, lr=0.5, thread=1, verbose=0)
    trained.save_model(str(tmp_path / "lid.bin"))
    model = LanguageSettings(model=str(tmp_path / "lid.bin")).model
    assert [is_dropped_by_precheck(create_page(code), "ms", model=model) for code in ("en", "de")] == [False, True]


def test_build_counts_and_explains_unextracted_pages(tmp_path):
    contact = "<p>Bitte schreiben Sie an hans.meier@firma-meier.de, wenn Sie noch Fragen haben.</p>"
    pages = {"en": create_page("en"), "de": create_page("de").replace("</p>", "</p>" + contact)}
    records = [create_response_record(f"http://{code}.example/", page.encode()) for code, page in pages.items()]
    (tmp_path / "crawl.warc.gz").write_bytes(compress_records(records))
    sources = {
        "crawl": {"paths": str(tmp_path / "crawl.warc.gz"), "filters": []},
        "notes": {"paths": str(write_jsonl(tmp_path / "notes.jsonl", [ARTICLES["en"]])), "keep_short_texts": False},
    }
    recipe, corpus = {"languages": ["en"], "sources": sources, "steps": []}, tmp_path / "corpus"
    build(recipe, corpus, until="documents")
    assert load_manifest(corpus).sources["crawl"].dropped == {"language_precheck": 1}
    [page] = explain(corpus, "http://de.example/")
    assert (page.reason, page.language, page.stages[-1].stage) == ("language_precheck", "de", "language")
    assert "Bitte schreiben Sie an" in page.text and "hans.meier" not in page.text
    assert "not among en, judged from its visible text" in run_successfully("explain", corpus, page.url).stdout
    assert [example.url for example in sample(corpus, reason="language")] == [page.url]

    marker_times = read_marker_times(corpus)
    build(recipe, corpus, until="documents", overrides=["languages=[en,de]"])
    assert [row["language"] for row in read_documents(corpus, "crawl")] == ["en", "de"]
    assert list_stages_run(marker_times, corpus).count("extract") == 1  # not that of `notes`
    for override in ("language_id.precheck=false", "sources.crawl.keep_short_texts=true"):
        build(recipe, corpus, until="documents", overrides=[override])
        assert load_manifest(corpus).sources["crawl"].dropped == {"language": 1}


def test_real_pages_lose_under_half_a_percent(shared_data):
    names = "pages/trafilatura", "pages/fundus", "pages/magic-html", "more-pages/common-crawl", "more-pages/technical"
    pages = [page for name in names for page in pq.read_table(shared_data / f"{name}.parquet")["html"].to_pylist()]
    texts = pa.array(map(extract_main_text, pages), pa.large_string())
    languages, _ = identify_languages(texts, LanguageSettings())
    for requested in [("en",), ("de",), ("zh", "ja")]:
        results = map_pages(LanguagePrecheck(requested), (Record(0, "html", page) for page in pages))
        has_failed = np.array([result.is_sample for result in results])
        is_requested = np.isin(languages, requested)
        assert has_failed[is_requested].mean() < 0.005 and has_failed[~is_requested].mean() > 0.6
