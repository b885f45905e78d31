"""No file of a corpus or of its exports holds redacted, blocklisted or benchmark text."""

import gzip
import html
import json
from compression import zstd

import numpy as np
import pyarrow.parquet as pq
import pytest

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.export.exporting import export_data
from corpusmill.corpus.inspection.explaining import explain
from corpusmill.corpus.report.corpus import write_corpus_report
from corpusmill.corpus.shards import open_shard
from corpusmill.corpus.storage.directories import open_directory
from corpusmill.pipelines.planning.plan import plan_build
from support.annotated import BuiltCorpus
from support.builds import read_documents, sample_prose, write_jsonl
from support.filtering import ARTICLES
from support.warcs import compress_records, create_response_record

SECRETS = {
    "email": "quentin.zarg@hidden-mail.org",
    "ip": "93.184.216.34",
    "cloud_key": "AKIA" + "QZ7XW2V9K4M8N3P6",
    "repository_token": "ghp" + "_" + "Zq7Xw2V9k4M8n3P6" * 2 + "Zq7X",
    "card": "4111 1111 1111 1111",
    "national_id": "536-90-4399",
    "phone": "+44 20 7946 0123",
}
KEY_BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
SECRET_LINE = " and ".join(SECRETS.values()) + f" and -----BEGIN PRIVATE KEY----- {KEY_BODY} -----END PRIVATE KEY-----"
PASSWORD, URL_TOKEN, ARGUMENT = "xylophone9pw", "vortex5token", "marzipan3argument"
BLOCKED = "Zanzibar quokkas wager jellybeans nightly"
ITEM = "Seven purple walruses quietly juggled nine antique teapots beneath the frozen lighthouse of Port Amber at dawn"
PLANTED = [*SECRETS.values(), KEY_BODY, PASSWORD, URL_TOKEN, ARGUMENT, "quokkas", "walruses", "teapots"]
TEXTS = sample_prose(30)
SECRET_URL = f"https://ada:{PASSWORD}@site.org/{SECRETS['email']}?access_token={URL_TOKEN}"


def make_page(url, *texts, **options):
    lines = "\n".join(texts).splitlines()
    return create_response_record(url, "".join(f"<p>{html.escape(line)}</p>" for line in lines), **options)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("leaks")
    long_page = [*TEXTS[10:13], f"{ITEM}.", *TEXTS[13:16]]
    pages = [
        *(make_page(f"https://site.org/{index}", text) for index, text in enumerate(TEXTS[:5])),
        make_page(SECRET_URL, f"The list has {SECRET_LINE} in it.", TEXTS[5]),
        make_page(f"{SECRET_URL}&copy=1", f"The list has {SECRET_LINE} in it.", TEXTS[5]),
        make_page(f"{SECRET_URL}&short=1", f"The list has {SECRET_LINE} in it."),
        make_page(f"{SECRET_URL}&gone=1", "Not here", status=404),
        make_page("https://www.casino.test/", f"{BLOCKED}.", TEXTS[6]),
        make_page("https://site.org/removed", f"{BLOCKED}.", TEXTS[7]),
        make_page("https://listed.test/", f"{BLOCKED}.", TEXTS[8]),
        make_page("https://filtered.test/de", f"{BLOCKED}.", *[ARTICLES["de"]] * 3),  # `language` drops it first
        make_page("https://leaky.org/cut", TEXTS[9][:200], *long_page[3:]),
        make_page("https://leaky.org/copy", TEXTS[9][:200], *long_page[3:]),  # dedup drops one of the two first
        make_page("https://leaky.org/short", f"{ITEM}."),  # a filter drops it first
    ]
    (directory / "crawl.warc.gz").write_bytes(compress_records(pages))
    (directory / "list.txt").write_text("listed.test\n")
    (directory / "rules.py").write_text("def keep(text, api_key):\n    return len(text) > 400\n")
    fields = {"author": {"contact": [SECRETS["email"]]}, "note": f"a\n{SECRETS['phone']}", "year": 2024}
    rows = [{"id": SECRETS["email"], "url": SECRET_URL, "text": f"{SECRET_LINE}\n{TEXTS[20]}", **fields}]
    with write_jsonl(directory / "extracted.jsonl", rows * 2).open("a") as file:
        file.write(f'{{"text": "{SECRETS["email"]}\n')
    write_jsonl(directory / "notes.jsonl", [ITEM, "Our address is desk@library.test.", *TEXTS[21:24]])
    chain = [{"url_blocklist": {"domains": ["filtered.test"]}}, {"rules:keep": {"api_key": ARGUMENT}}]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        result = BuiltCorpus(
            directory / "corpus",
            blocklist=["list.txt", {"domains": ["casino.test"]}, {"urls": ["https://site.org/removed"]}],
            sources={
                "crawl": {"paths": "crawl.warc.gz", "languages": "en", "filters": chain},
                "extracted": {"paths": "extracted.jsonl", "keep_fields": list(fields)},
                "notes": {"paths": "notes.jsonl"},
            },
            dedup={},
            decontaminate={"against": str(write_jsonl(directory / "benchmark.jsonl", [ITEM]))},
        )
    write_corpus_report(open_directory(result.out))
    return result


def read_as_text(path, tokenizer):
    """Returns the content of any file that a build or an export writes, decompressed and detokenized."""
    if path.suffix == ".parquet":
        return str(pq.read_table(path).to_pylist())
    if path.suffix == ".arrow" and "shards" in path.parts:
        return tokenizer.decode(open_shard(path).tokens.tolist())
    if path.suffix == ".bin":
        return tokenizer.decode(np.fromfile(path, np.uint16).tolist())
    decompress = {".gz": gzip.decompress, ".zst": zstd.decompress}.get(path.suffix, bytes)
    return decompress(path.read_bytes()).decode(errors="replace")


def test_no_file_of_corpus_or_exports_holds_planted_text(built, tmp_path):
    for file_format in ("jsonl", "nanogpt", "megatron"):
        export_data(built.out, file_format, tmp_path / file_format)
    paths = [path for path in (*built.out.rglob("*"), *tmp_path.rglob("*")) if path.is_file()]
    contents = {path: read_as_text(path, built.tokenizer) for path in paths}
    assert [(path.name, value) for path, content in contents.items() for value in PLANTED if value in content] == []
    # The same search finds the placeholders, so it does read each format.
    directories = {path.parent.name for path, content in contents.items() if "[CARD]" in content}
    assert {"crawl", "extracted", "statistics", "corpus", "nanogpt"} <= directories


def test_planted_pages_are_dropped_by_expected_stages(built):
    assert built.manifest.sources["crawl"].dropped == {
        "blocklist_domain": 2,
        "blocklist_prefix": 1,
        "duplicate": 2,
        "rules_keep_rejected": 1,
        "language": 1,
        "language_precheck": 1,
        "http_status": 1,
    }
    [page] = explain(built.out, "casino.test")
    assert ([stage.stage for stage in page.stages], page.text) == (["extract", "blocklist"], None)


def test_redacted_page_is_found_by_original_url(built):
    urls = {page.url for page in explain(built.out, SECRET_URL)}
    assert urls == {"https://REDACTED@site.org/email@example.com?access_token=REDACTED"}


def test_every_column_of_extracted_web_page_is_redacted(built):
    [row] = read_documents(built.out, "extracted")
    assert (json.loads(row["author"]), row["note"], row["year"]) == (
        {"contact": ["email@example.com"]},
        "a\n[PHONE]",
        2024,
    )
    assert row["provenance"]["record_id"] == "email@example.com"


def test_curated_record_without_url_is_unchanged(built):
    assert "Our address is desk@library.test." in [row["text"] for row in read_documents(built.out, "notes")]


@pytest.mark.parametrize(
    ("file_name", "source", "expected"),
    [
        ("a.warc.gz", {"filters": "none"}, "email@example.com or [PHONE]"),
        ("a.warc.gz", {"redact": False}, "ada@corp.test or 212-555-0187"),
        ("a.warc.gz", {"redact": {"phone": None}}, "email@example.com or 212-555-0187"),
        ("a.jsonl", {"redact": True}, "email@example.com or [PHONE]"),
        ("a.jsonl", {"filters": [{"pii": {"email": "<E>"}}]}, "<E> or [PHONE]"),
    ],
)
def test_redact_setting_decides_replacements(tmp_path, file_name, source, expected):
    text = f"{ARTICLES['en']}\nPlease send your questions to ada@corp.test or 212-555-0187 before the end of the week."
    (tmp_path / "a.warc.gz").write_bytes(compress_records([make_page("https://a.test/", text)]))
    write_jsonl(tmp_path / "a.jsonl", [text])
    sources = {"a": {"paths": str(tmp_path / file_name), **source}}
    built = BuiltCorpus(tmp_path / "out", sources=sources, annotations=False, tokenizer={"vocab_size": 270})
    assert expected in read_documents(built.out, "a")[0]["text"]
    assert plan_build(built.manifest.recipe).recipe.sources["a"].get_redaction() == (
        plan_build({"sources": sources}).recipe.sources["a"].get_redaction()
    )


@pytest.mark.parametrize(
    ("recipe", "source", "message"),
    [
        ({"blocklist": [{"domain": ["a.test"]}]}, {}, "blocklist: unknown key 'domain'; did you mean 'domains'"),
        ({"blocklist": "missing.txt"}, {}, "blocklist.paths: .*missing.txt"),
        ({}, {"redact": "phone"}, "sources.a.redact: expected true, false"),
        ({}, {"redact": {"phones": None}}, "sources.a.redact: unknown key 'phones'; did you mean 'phone'"),
    ],
)
def test_invalid_setting_is_named(recipe, source, message):
    with pytest.raises(UserError, match=message):
        plan_build({"sources": {"a": {"paths": "a.jsonl", **source}}, **recipe})
