import random

import pyarrow.parquet as pq
import pytest

from corpusmill.corpus.extraction import markup
from corpusmill.corpus.extraction.blocks import DEPTH, MAX_BLOCKS, parse_page
from corpusmill.corpus.extraction.main_text import PageRefused, extract_main_text


@pytest.mark.parametrize(
    "start_tags",
    ["<div>", "<DIV/>", "<b>", "<ul><li>", "<li><dd>", "<table><tr><td>", "<div></span>", "<span><div></span>"],
)
@pytest.mark.parametrize("charset", ["utf-8", "utf-16"])
def test_extraction_rejects_deep_nesting(start_tags, charset):
    with pytest.raises(PageRefused) as error:
        extract_main_text((start_tags * 50_000 + "text").encode(charset))
    assert error.value.reason == "page_too_deep"


@pytest.mark.parametrize(
    ("make_page", "reason"),
    [
        (lambda: b"<div>" * 4_000 + b"<hr>" * 100_000, "page_too_deep"),
        (lambda: b"<p>a" * (markup.MAX_TAGS + 1), "page_too_many_tags"),
        (lambda: b"<p>a" * (MAX_BLOCKS + 1), "page_too_many_blocks"),
        (lambda: b"<math>" + b"<mi>" * (markup.MAX_TAGS + 1), "page_too_many_tags"),
        (lambda: b"<img class=tex>" * (markup.MAX_FORMULAS + 1), "page_too_many_tags"),
        (lambda: b"a" * (markup.MAX_BYTES + 1), "page_too_large"),
    ],
)
def test_extraction_rejects_page_over_limit(make_page, reason):
    with pytest.raises(PageRefused) as error:
        extract_main_text(make_page())
    assert error.value.reason == reason


@pytest.mark.parametrize(
    ("start", "item"),
    [("", "<p>"), ("", "<p><font size=2>"), ("<ul>", "<li><b>"), ("<dl>", "<dt><dd>"), ("<table>", "<tr><td><font>")],
)
def test_implied_end_tags_do_not_increase_depth(start, item):
    lines = [f"line {index}" for index in range(8_000)]
    assert extract_main_text((start + "".join(item + line for line in lines)).encode()).replace("- ", "") == "\n".join(
        lines
    )


def test_huge_colspan_is_not_expanded():
    assert extract_main_text(b'<table><tr><td colspan="9007199254740991">one<td rowspan=99999999>two') == "one two"


@pytest.mark.parametrize(
    "page",
    [
        "<table>" + "<tr><td colspan=999999 rowspan=999999>a<td colspan=999999>b" * 2_000,
        "<table><tr>" + "<th>a" * 3_000 + "<tr><td>b<td>c" * 3_000,
        "<ol><li>a" * 2_000,
        "<math>" + "<msqrt><mi>x</mi>" * 20_000,
        "<math>" + "<mi>x</mi>" * 150_000 + "</math>text",
        "<span class=katex>" + "<b class=msupsub><b class=vlist-t><b><b><b>x</b></b></b></b></b>" * 3_000,
        "<span class=katex>" + "<b class=mfrac><b class=vlist-t><b><b><b>x" * 40,
        "<mjx-container><svg><g data-mml-node=mi><path data-c=D800></path>",
        "<pre>" + "<span class=lineno>1" * 4_000 + "x",
        "<sup>x" * 4_000,
        r"\( \[ \begin{align} [tex] " * 20_000,
    ],
    ids=lambda page: page[:40],
)
def test_output_size_is_linear_for_hostile_structure(page):
    assert len(extract_main_text(page).encode()) < 4 * len(page)


def test_reduce_markup_removes_attributes():
    html = ("<p " + " ".join(f"a{index}=1" for index in range(50_000)) + ">text").encode()
    assert len(markup.reduce_markup(html).tree) < 50
    assert extract_main_text(html) == "text"


def test_unclosed_formatting_is_not_copied_into_each_paragraph():
    html = ("<p>" + "".join(f"<b id={index}>" for index in range(2_000)) + "<p>text" * 2_000).encode()
    assert len(parse_page(html).elements) < 4_100
    assert extract_main_text(html) == "text"


def test_repeated_misnested_tags_are_refused_or_stay_shallow():
    names = ["a", "b", "p", "div", "li", "dd", "ul", "h1", "h2", "table", "tbody", "tr", "td", "caption"]
    names += ["form", "svg", "select", "button", "pre", "hr", "dialog"]
    fragments = [f"<{name}>" for name in names] * 2 + [f"</{name}>" for name in names] + ["x"] * 4
    rng, accepted_count = random.Random(0), 0
    for _ in range(150):
        html = ("".join(rng.choices(fragments, k=rng.randint(2, 7))) * (markup.MAX_DEPTH + 1)).encode()
        try:
            page = parse_page(html)
        except PageRefused:
            continue
        accepted_count += 1
        assert page.elements[:, DEPTH].max() < 100, html[:80]
    assert accepted_count > 20


def test_real_pages_stay_far_below_limits(shared_data):
    for name in ("fundus", "magic-html", "trafilatura", "wcxb", "zh-content"):
        path = shared_data / "pages" / f"{name}.parquet"
        for html in pq.read_table(path, columns=["html"])["html"].to_pylist()[::40]:
            page = parse_page(html)
            assert page.elements[:, DEPTH].max() < markup.MAX_DEPTH / 4
            assert len(page.markup.tag_ids) < markup.MAX_TAGS / 8
