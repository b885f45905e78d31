"""report.html of whole builds, in a real browser."""

import json
import re
import shutil
from dataclasses import replace

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from corpusmill.cli.main import main
from corpusmill.corpus.errors import UserError
from corpusmill.corpus.inspection.models import DocumentCounts, Funnel, MixtureEntry, SourceStatistics
from corpusmill.corpus.inspection.overview import load_overview
from corpusmill.corpus.report import corpus as corpus_report
from corpusmill.corpus.report.token_samples import segment_text
from corpusmill.corpus.report.writing import write_report
from corpusmill.pipelines.executors.in_process import InProcessExecutor
from support.builds import build, sample_prose, write_jsonl

MARKUP = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1><!--<script> $data"
CONTROL_CHARACTERS, ESCAPED_CONTROLS = "\x1b[31m\u202e\x9b", "\\u001b[31m\\u202e\\u009b"
ADDRESS = "jane.roe@mail.test"
CHINESE = "".join(chr(0x4E00 + n * 37 % 2000) for n in range(400))
OPEN_EVERYTHING = "document.querySelectorAll('details:not([open]) > summary').forEach(row => row.click())"


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hostile")
    texts = [f"{MARKUP} {CONTROL_CHARACTERS} {text}" for text in sample_prose(4)]
    pages = [
        *(
            {"text": text, "url": f'javascript:window.ran={n}//"><b>{CONTROL_CHARACTERS}'}
            for n, text in enumerate(texts)
        ),
        {"text": texts[0].replace("$data", "$data zebra"), "url": "https://copy.test/" + "long" * 500},
        {
            "text": f"Write to {ADDRESS} {MARKUP} {CONTROL_CHARACTERS}",
            "url": "https://short.test/<svg onload=window.ran=1>",
        },
    ]
    file = write_jsonl(directory / "<img src=x onerror=window.ran=1>\u202e.jsonl", pages)
    notes = write_jsonl(directory / "notes.jsonl", [CHINESE, CHINESE, f"{CHINESE[:200]}斑马{CHINESE[200:]}"])
    too_short = {"gopher_quality": {"min_words": 40, "min_alphabetic_share": 0.1}}
    sources = {
        "__proto__": {"paths": [str(file)], "filters": [too_short, "pii"], "weight": 1},
        "2024": {"paths": [str(notes)], "weight": 99},
    }
    benchmark = write_jsonl(directory / "<i>quiz.jsonl", [" ".join(texts[2].split()[-15:])])
    tokenizer = {"vocab_size": 400, "min_frequency": 1}
    return {"sources": sources, "decontaminate": {"against": [str(benchmark)]}, "tokenizer": tokenizer}


@pytest.fixture(scope="module")
def hostile(recipe, tmp_path_factory):
    out = tmp_path_factory.mktemp("out") / "<i>corpus & $title"
    build(recipe, out, workers=1, progress=False)
    return out


def list_displayed_reasons(page):
    cells = page.locator("#funnel summary").evaluate_all("rows => rows.map(row => row.innerText.split('\\n'))")
    return {reason: int(count.replace(",", "")) for reason, count, *_ in cells}


def test_crawled_text_is_inert_without_content_security_policy(hostile, open_report):
    page = open_report(hostile / "report.html", 360, bypass_csp=True)
    page.evaluate(OPEN_EVERYTHING)
    text = page.text_content("main")
    assert f"{MARKUP} {ESCAPED_CONTROLS}" in text
    assert f'javascript:window.ran=1//"><b>{ESCAPED_CONTROLS}' in text
    assert "<img src=x onerror=window.ran=1>\\u202e.jsonl" in text
    assert (page.title(), page.inner_text("h1")) == (f"{hostile.name}: corpus report", hostile.name)
    assert page.evaluate("[window.ran, document.querySelector('main a, main script, img, i')]") == [None, None]
    stored = (hostile / "report.html").read_text()
    assert ADDRESS not in stored
    assert not re.search("[\x1b\u202e\x9b]", text + stored.partition("</script>")[0])


def test_content_security_policy_blocks_other_scripts(hostile, browser):
    page = browser.new_page(offline=True)
    page.goto((hostile / "report.html").as_uri(), timeout=180_000)
    page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    assert page.evaluate("window.ran") is None
    page.close()


def test_report_shows_drops_examples_and_tokens(hostile, open_report):
    page = open_report(hostile / "report.html")
    assert "sources.2024 is too small for its weight" in page.locator("main > section").first.inner_text()
    assert page.locator("#sources td:first-child").all_inner_texts() == ["__proto__", "2024"]
    assert list_displayed_reasons(page) == {"gopher_quality_too_few_words": 1, "duplicate": 3}

    page.get_by_text("gopher_quality_too_few_words", exact=True).click()
    example = page.locator("#funnel .example").inner_text()
    assert re.search(r"word count \d\d? is below the minimum of 40\n+Write to email@example.com </script>", example)

    page.evaluate(OPEN_EVERYTHING)
    changes = page.locator(".pair del, .pair ins").all_text_contents()
    assert {change.strip() for change in changes} == {"zebra", "斑马"}

    assert page.inner_text("#benchmarks summary").endswith("<i>quiz.jsonl\n1\n1\n1")
    assert "kept, with the match cut out" in page.inner_text("#benchmarks .example")

    tokenizer = Tokenizer.from_file(str(hostile / "tokenizer" / "tokenizer.json"))
    sample = page.locator(".tokens .example", has_text="2024").locator(".passage")
    ids = sample.evaluate("sample => [...sample.children].flatMap(token => token.title.split(' ').map(Number))")
    assert CHINESE.startswith(sample.text_content())
    assert ids == tokenizer.encode(sample.text_content()).ids != []

    page.locator("#attention li", has_text="duplicate removes").get_by_role("button").click()
    assert (list_displayed_reasons(page), page.locator("#funnel .example").count()) == ({"duplicate": 2}, 2)


def test_diff_ignores_excerpt_truncation(hostile, open_report):
    page = open_report(hostile / "report.html")

    def list_marked_words(a, b, truncated=False):
        diffs = page.evaluate("compareTexts", [{"text": text, "truncated": truncated} for text in (a, b)])
        return [["".join(run["words"]) for run in diff["runs"] if not run["shared"]] for diff in diffs]

    assert list_marked_words("It rains, in Köln.", "It snows,  in Köln. Often") == [["rains"], ["snows", "Often"]]
    assert list_marked_words("今日は晴れです。Python3を使う", "今日は雨です。Python4を使う") == [
        ["晴れ", "Python3"],
        ["雨", "Python4"],
    ]
    assert list_marked_words("new start one two thr", "one two three four", truncated=True) == [["new start "], []]
    assert list_marked_words("a " * 200_000, "b " + "a " * 200_000) == [[], ["b "]]


def test_report_renders_fifty_sources_without_tokenizer_or_drops(hostile, tmp_path, monkeypatch, open_report):
    full_funnel, empty_funnel = (
        Funnel(DocumentCounts(7, 70), DocumentCounts(7, 70), []),
        Funnel(DocumentCounts(), DocumentCounts(), []),
    )
    sources = {
        f"{'long_name_' * 7}{n}": SourceStatistics(full_funnel if n else empty_funnel, {"en": full_funnel})
        for n in range(50)
    }
    bare = {"attention": [], "duplicates": {}, "pairs": [], "tokens": {}, "vocabulary": None, "tokenizer_path": None}
    overview = replace(
        load_overview(hostile), sources=sources, mixture=dict.fromkeys(sources, MixtureEntry(0, 0, 0.02, 1))
    )
    monkeypatch.setattr(corpus_report, "load_overview", lambda _: replace(overview, benchmarks={}, **bare))
    write_report(hostile, tmp_path)
    page = open_report(tmp_path / "report.html", 360, color_scheme="dark")
    assert page.locator(".figures dd").all_inner_texts() == ["343", "343", "3.43 kB"]
    assert page.locator("h2").all_inner_texts() == ["Attention", "Sources", "Funnel", "Contents", "Duplicates", "Build"]
    page.locator("#funnel select").select_option(index=1)
    assert "Nothing was dropped" in page.inner_text("#funnel")
    assert not re.search("NaN|undefined|null", page.inner_text("main"))


def test_up_to_date_build_rewrites_only_stale_report(recipe, hostile, tmp_path, monkeypatch, capsys):
    out = shutil.copytree(hostile, tmp_path / hostile.name)
    report, expected = out / "report.html", (hostile / "report.html").read_bytes()
    monkeypatch.setattr(InProcessExecutor, "run_graph", pytest.fail)
    written = report.stat().st_mtime_ns
    build(recipe, out)
    assert report.stat().st_mtime_ns == written
    for invalidate_report in (report.unlink, lambda: report.write_text("<!doctype html> of an earlier corpus")):
        invalidate_report()
        build(recipe, out)
        assert report.read_bytes() == expected
    report.unlink()
    assert main(["report", str(out)]) == 0
    assert (capsys.readouterr().out, report.read_bytes()) == (f"{report}\n", expected)
    with pytest.raises(UserError, match="corpusmill stats A B"):
        write_report([out, hostile])


def test_segments_include_text_that_tokenizer_skips():
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "un": 1, "##done": 2}))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    expected = [(" ", []), ("un", [1]), ("done", [2]), ("\n", []), ("猫", [0]), (" ", [])]
    assert segment_text(" undone\n猫 ", tokenizer.encode(" undone\n猫 ")) == expected


def test_report_renders_real_pages(shared_data, tmp_path, open_report):
    crawl = ["archives/cc-2008.arc", "archives/cc-2015-11-b.warc.gz", "archives/cc-2016-50.warc.wet.gz"]
    recipe = {
        "languages": ["en"],
        "sources": {
            "crawl": {"paths": [str(shared_data / name) for name in crawl]},
            "webtext": {"paths": [str(shared_data / "text/openwebtext.jsonl.zst")]},
        },
        "quality": {"positives": ["webtext"], "sample_size": 200, "keep": {"min_score": 0.3}},
    }
    build(recipe, tmp_path, workers=1, until="documents", progress=False)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    page = open_report(tmp_path / "report.html")
    assert "no blocklist" in page.inner_text("#attention")
    page.locator("#funnel").get_by_role("button", name="crawl").click()
    assert list_displayed_reasons(page) == manifest["sources"]["crawl"]["dropped"]
    curve = page.locator("#quality").get_by_role("img", name="each cut").evaluate("chart => chart.data[0]")
    assert curve["y"][curve["customdata"].index(0.3)] == pytest.approx(manifest["reports"]["quality"]["share_kept"])
    page.locator("#funnel .chart .point").nth(2).click(force=True)  # the bar of the second stage
    assert page.locator("#funnel details[open] .name").all_inner_texts() == ["language"]
    page.evaluate(OPEN_EVERYTHING)
    assert page.locator("#funnel details:not(:has(.example)), #quality details:not(:has(.example))").count() == 0
    page.set_viewport_size({"width": 360, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
