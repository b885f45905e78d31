"""benchmarks/download_data.py, against a loopback server with small repositories in the upstream layouts."""

import gzip
import hashlib
import importlib
import io
import json
import struct
import zipfile
from compression import zstd
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml
from tokenizers import ByteLevelBPETokenizer

from support.common_crawl import FakeServer

BENCHMARKS_DIRECTORY = Path(__file__).parents[1] / "benchmarks"
CATALOG_TEXT = (BENCHMARKS_DIRECTORY / "public_data" / "catalog.yaml").read_text()
HTML = b"<p>\xd6\xd0\xce\xc4</p>\r\n"  # not UTF-8
CANONICAL_HTML = b'<link rel="icon" href="https://a.example/i"><link href="https://a.example/c" rel="canonical">'
PROSE = "A walrus can dive for half an hour, and sleeps upright in water."


class StandIn:
    """Serves the sources of the real catalog on loopback, and runs the script against them."""

    def __init__(self, server, directory):
        self.server, self.catalog_path, self.data_directory = server, directory / "catalog.yaml", directory / "data"
        self.catalog = yaml.safe_load(CATALOG_TEXT.replace("https://", f"{server.url}/"))
        for entry in self.catalog.values():
            entry.pop("selection", None)

    def add_repository(self, path, files, commit_index=0):
        """Serves `files` singly and as an archive, at a commit of the catalog's entry for `path`."""
        entry, buffer = self.catalog[path], io.BytesIO()
        prefix, commit = entry["source"].removeprefix(f"{self.server.url}/"), entry["commits"][commit_index]
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in files.items():
                content = json.dumps(content) if isinstance(content, dict | list) else content
                content = content.encode() if isinstance(content, str) else content
                archive.writestr(f"repository-{commit}/{name}", content)
                self.server.files[f"{prefix}/raw/{commit}/{name}"] = content
        self.server.files[f"{prefix}/archive/{commit}.zip"] = buffer.getvalue()

    def set_expected_rows(self, path, rows, has_selection=False):
        """Records `rows` as the content of `path`, with digests computed here from their definition."""
        entry = self.catalog[path]
        entry["row_count"] = len(rows)
        entry["column_digests"] = {
            column: hashlib.sha256(b"".join(hash_value(row[column]).digest() for row in rows)).hexdigest()[:16]
            for column in entry["column_digests"]
        }
        if has_selection:
            keys = [row.get("id") or [row["url"], row["text"]] for row in rows]
            entry["selection"] = "selection.txt"
            self.catalog_path.with_name("selection.txt").write_text(
                " ".join(hash_value(key).hexdigest()[:10] for key in keys)
            )

    def run_script(self, *patterns):
        self.catalog_path.write_text(yaml.safe_dump(self.catalog))
        return importlib.import_module("download_data").main([*patterns, "--data", str(self.data_directory)])

    def read_rows(self, path):
        if path.endswith(".parquet"):
            return pq.read_table(self.data_directory / path).to_pylist()
        with (zstd.open if path.endswith(".zst") else open)(self.data_directory / path, "rb") as lines:
            return list(map(json.loads, lines))


def hash_value(value):
    return hashlib.sha256(value if isinstance(value, bytes) else json.dumps(value).encode())


@pytest.fixture
def catalog_module(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS_DIRECTORY)
    return importlib.import_module("public_data.catalog")


@pytest.fixture
def stand_in(catalog_module, tmp_path, monkeypatch):
    monkeypatch.setattr(catalog_module, "CATALOG_PATH", tmp_path / "catalog.yaml")
    with FakeServer() as server:
        yield StandIn(server, tmp_path)


def create_page(page_id, url, html=HTML, **labels):
    return {"id": page_id, "url": url, "html": html} | dict.fromkeys(LABEL_COLUMNS) | labels


def create_article(article_id, title, body):
    return f'<doc id="{article_id}" url="?curid={article_id}" title="{title}">\n{title}\n\n{body}\n\n</doc>\n'


def create_wikipedia_case(directory, file_count):
    files = {f"{directory}/wiki_{index:02}": create_article(1, "Redirect", "") for index in range(file_count)}
    files[max(files)] = create_article(2, "Stub", PROSE[:48]) + create_article(3, "A &amp; B", PROSE[:49])
    return [files], [{"id": "3", "title": "A &amp; B", "text": f"A &amp; B\n\n{PROSE[:49]}"}]


def create_sst2_case(split):
    return [{f"data/SST-2/{split}.tsv": 'text\tlabel\n"a" film . \t1\n'}], [{"text": '"a" film .', "label": 1}]


def create_openwebtext_case():
    texts, tokenizer = [f"{PROSE}\n\n“Café” 海象", " second"], ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, 300, show_progress=False, special_tokens=["<|endoftext|>"])
    first, second = (tokenizer.encode(f"{text}<|endoftext|>").ids for text in texts)
    index = b"MMIDIDX\0\0" + struct.pack("<QBQQ2i5q", 1, 8, 2, 3, len(first), len(second), 0, 2 * len(first), 0, 1, 2)
    files = {
        "meg-gpt2-openwebtext_text_document.idx": index,
        "meg-gpt2-openwebtext_text_document.bin": struct.pack(f"<{len(first + second)}H", *first, *second),
        "gpt2-tiny-vocab.json": tokenizer.get_vocab(),
    }
    rows = [{"id": "0", "text": texts[0]}, {"id": "1", "text": texts[1]}]
    return [{f"tests/data/gpt2/{name}": content for name, content in files.items()}], rows


def create_gutenberg_case():
    book_ids = importlib.import_module("public_data.texts").BOOK_IDS
    templates = (
        "X\n\n*** START OF THIS PROJECT GUTENBERG EBOOK X ***\n\n{}\n\nEnd of Project Gutenberg's X\n\n*** END OF X",
        "Title\r\n***START OF THE PROJECT GUTENBERG EBOOK X***\r\n{}\r\n***END OF THE PROJECT GUTENBERG EBOOK X***",
        "*** START OF THIS PROJECT GUTENBERG EBOOK X ***\n{}\nEnd of the Project Gutenberg Ebook of X\n*** END OF X",
    )
    rows = [{"id": book_id, "text": f"{book_id}\n\n* * *\n{PROSE}"} for book_id in book_ids]
    files = {f"src/main/pg-{row['id']}.txt": templates[i % 3].format(row["text"]) for i, row in enumerate(rows)}
    return [files], rows


LABEL_COLUMNS = "gold", "must_have", "must_not_have", "page_type"
FUNDUS_DIRECTORY = "tests/resources/parser/test_data"
WEBORGANIZER_PATH, EXAMPLES_PATH = "text/weborganizer.jsonl.zst", "website/assets/data/examples/topic0.json"
C4_PATH, C4_ROW = "text/c4-en.jsonl.zst", {"text": PROSE, "timestamp": "2019-04-25", "url": "https://a.example/"}
# By output path: a function that returns the repository's files at each commit, and the expected rows.
CASES = {
    "pages/fundus.parquet": lambda: (
        [
            {
                f"{FUNDUS_DIRECTORY}/__init__.py": "",
                f"{FUNDUS_DIRECTORY}/za/News_2025.html.gz": gzip.compress(CANONICAL_HTML),
                f"{FUNDUS_DIRECTORY}/za/meta.info": {},
                f"{FUNDUS_DIRECTORY}/at/News.json": {},
                f"{FUNDUS_DIRECTORY}/at/News_2024.html.gz": gzip.compress(HTML),
                f"{FUNDUS_DIRECTORY}/at/meta.info": {"News_2024.html.gz": {"url": "https://a.example/"}},
            }
        ],
        [
            create_page("at/News_2024", "https://a.example/"),
            create_page("za/News_2025", "https://a.example/c", CANONICAL_HTML),
        ],
    ),
    "pages/magic-html.parquet": lambda: (
        [
            {
                "benchmark/data/article/base.json": {"b1": {"url": "https://a.example/", "content": PROSE}},
                "benchmark/data/article/htmls/b1.html": HTML,
                "benchmark/data/forum/base.json": {"a1": {"url": "https://b.example/", "content": "帖子"}},
                "benchmark/data/forum/htmls/a1.html": HTML,
            }
        ],
        [
            create_page("b1", "https://a.example/", gold=PROSE, page_type="article"),
            create_page("a1", "https://b.example/", gold="帖子", page_type="forum"),
        ],
    ),
    "pages/trafilatura.parquet": lambda: (
        [
            {
                "tests/evaldata.json": {"https://b.example/": {"file": "ä.html", "with": ["x"], "without": ["y"]}},
                "tests/cache/unlabelled.html": CANONICAL_HTML,
                "tests/eval/ä.html": HTML,
            }
        ],
        [
            create_page("cache/unlabelled.html", "https://a.example/c", CANONICAL_HTML),
            create_page("eval/ä.html", "https://b.example/", must_have=["x"], must_not_have=["y"]),
        ],
    ),
    "pages/wcxb.parquet": lambda: (
        [
            {
                "dev/ground-truth/0002.json": {"ground_truth": {"main_content": "", "with": None}},
                "dev/ground-truth/0001.json": {
                    "url": "https://a.example/",
                    "ground_truth": {"main_content": PROSE, "with": ["x"], "without": ["y"]},
                    "_internal": {"page_type": {"primary": "category"}},
                },
                "dev/html/0001.html.gz": gzip.compress(HTML),
                "dev/html/0002.html.gz": gzip.compress(HTML),
                "test/ground-truth/0003.json": {},
            }
        ],
        [
            create_page(
                "0001", "https://a.example/", gold=PROSE, must_have=["x"], must_not_have=["y"], page_type="collection"
            ),
            create_page("0002", None, must_have=[], must_not_have=[], page_type="article"),
        ],
    ),
    "pages/zh-content.parquet": lambda: (
        [
            {
                "original/a.html": b'<text id="http://a.example/?b&c" title="x > y">\n' + HTML + b"</text>\n",
                "original/b.html": HTML,
                "original/unlabelled.html": HTML,
                "cleaned/a.txt": "  中文\n",
                "cleaned/b.txt": "正文",
            }
        ],
        [create_page("a", "http://a.example/?b&c", gold="  中文\n"), create_page("b", None, gold="正文")],
    ),
    "more-pages/common-crawl.parquet": lambda: (
        [{"two/sample100/CC.zst": zstd.compress('{"u": "https://a.example/", "h": "<p>é\\n"}\n'.encode())}],
        [{"id": "0", "url": "https://a.example/", "html": b"<p>\xc3\xa9\n"}],
    ),
    "tasks/sst2/dev.jsonl": lambda: create_sst2_case("dev"),
    "tasks/sst2/train.jsonl": lambda: create_sst2_case("train"),
    "text/wikipedia-zh-drcd.jsonl.zst": lambda: (
        [
            {
                "DRCD_dev.json": {"data": [{"id": "1", "title": "甲", "paragraphs": [{"context": "一"}] * 2}]},
                "DRCD_test.json": {"data": [{"id": "1", "title": "乙", "paragraphs": [{"context": "二"}]}]},
            }
        ],
        [{"id": "dev-1", "title": "甲", "text": "一\n\n一"}, {"id": "test-1", "title": "乙", "text": "二"}],
    ),
    "more-pages/dragnet.parquet": lambda: (
        [
            {
                "dragnet_data/input/1.html": HTML,
                "dragnet_data/input/2.html": HTML,
                "dragnet_data/GoldStandard/1.txt": "\r\nA\r\nB\r\n!@#$%^&*()  COMMENTS\r\n\r\nGood post. \r\n",
                "dragnet_data/GoldStandard/2.txt": b"caf\xe9",
            }
        ],
        [
            {"id": "dragnet_data/input/1.html", "url": None, "html": HTML, "gold": "A\r\nB", "comments": "Good post."},
            {"id": "dragnet_data/input/2.html", "url": None, "html": HTML, "gold": "café", "comments": None},
        ],
    ),
    C4_PATH: lambda: ([{"data/c4_sample.jsonl": f"{json.dumps(C4_ROW)}\n"}], [C4_ROW]),
    "text/fineweb-edu-scores.jsonl.zst": lambda: (
        [
            {
                "data/english_classified_samples.csv": 'text,dump,url,score\r\n"a,\r\n""b""",CC,https://a.example/,1.5\r\n'
            },
            {"data/english_classified_data.csv": f"text,token_count,score\n{'c' * 140_000},1,3\n"},
        ],
        [
            {"text": 'a,\n"b"', "url": "https://a.example/", "dump": "CC", "score": 1.5},
            {"text": "c" * 140_000, "url": None, "dump": None, "score": 3.0},
        ],
    ),
    "text/gutenberg.jsonl.zst": create_gutenberg_case,
    "text/openwebtext.jsonl.zst": create_openwebtext_case,
    WEBORGANIZER_PATH: lambda: (
        [{EXAMPLES_PATH: [{"url": "u", "text": "a... (truncated)", "topic_id": 0, "format_id": 18}]}]
        + [{EXAMPLES_PATH: []}] * 2,
        [{"url": "u", "text": "a... (truncated)", "topic": "Adult", "format": "Spam / Ads", "truncated": True}],
    ),
    "text/wikipedia-en.jsonl.zst": lambda: create_wikipedia_case("text/AA", 12),
    "text/wikipedia-ja.jsonl.zst": lambda: create_wikipedia_case("data", 10),
    "text/wikipedia-zh-cmrc.jsonl.zst": lambda: (
        [
            {
                "data/cmrc2018_dev.json": [{"context_id": "DEV_0", "title": "甲", "context_text": "一", "qas": []}],
                "data/cmrc2018_trial.json": [{"context_id": "TRIAL_0", "title": "乙", "context_text": "二"}],
            }
        ],
        [{"id": "DEV_0", "title": "甲", "text": "一"}, {"id": "TRIAL_0", "title": "乙", "text": "二"}],
    ),
}


def serve_case(stand_in, path):
    """Serves the repository of `path`, and returns the expected rows."""
    files_by_commit, expected = CASES[path]()
    for commit_index, files in enumerate(files_by_commit):
        stand_in.add_repository(path, files, commit_index)
    stand_in.set_expected_rows(path, expected)
    return expected


def test_every_file_is_downloaded_converted_and_verified_once(stand_in, capsys):
    expected = {path: serve_case(stand_in, path) for path in CASES}
    copied_paths = stand_in.catalog.keys() - CASES.keys()
    for path in copied_paths:
        stand_in.server.files[stand_in.catalog[path]["source"].split("/", 3)[3]] = path.encode()
        stand_in.catalog[path]["sha256"] = hashlib.sha256(path.encode()).hexdigest()
    exit_status = stand_in.run_script()
    output = capsys.readouterr().out
    assert exit_status == 0, output
    assert {path: stand_in.read_rows(path) for path in CASES} == expected
    assert all((stand_in.data_directory / path).read_text() == path for path in copied_paths)
    assert all(f"licence: {entry['licence']}\n" in output for entry in stand_in.catalog.values())

    stand_in.server.requests.clear()
    assert stand_in.run_script() == 0
    assert stand_in.server.requests == []


def test_selection_orders_the_rows_and_reads_an_earlier_commit_only_for_missing_ones(stand_in):
    def create_examples(*texts):
        return {EXAMPLES_PATH: [{"url": "u", "text": text, "topic_id": 12, "format_id": 5} for text in texts]}

    stand_in.add_repository(WEBORGANIZER_PATH, create_examples("a", "unselected", "b", "a"))
    stand_in.add_repository(WEBORGANIZER_PATH, create_examples("b", "c"), commit_index=1)
    expected = [{"url": "u", "text": text, "topic": "Health", "format": "FAQ", "truncated": False} for text in "bca"]
    stand_in.set_expected_rows(WEBORGANIZER_PATH, expected, has_selection=True)
    assert stand_in.run_script(WEBORGANIZER_PATH) == 0
    assert stand_in.read_rows(WEBORGANIZER_PATH) == expected
    assert len(stand_in.server.requests) == 2


def test_failed_download_leaves_no_file_and_rerun_requests_only_the_remainder(stand_in, capsys, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_RETRIES", "0")
    path = "text/wikipedia-zh-cmrc.jsonl.zst"
    expected = serve_case(stand_in, path)
    serve_case(stand_in, C4_PATH)
    stand_in.server.faults = [None, None, "cut"]
    assert stand_in.run_script(C4_PATH, path) == 1
    assert capsys.readouterr().err == f"Missing or different: {path}\n"
    assert [file.name for file in (stand_in.data_directory / "text").iterdir()] == ["c4-en.jsonl.zst"]

    stand_in.server.requests.clear()
    assert stand_in.run_script(C4_PATH, path) == 0
    assert [Path(request_path).name for request_path, _ in stand_in.server.requests] == ["cmrc2018_trial.json"]
    assert stand_in.read_rows(path) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{json.dumps(C4_ROW)}\n" * 2, "has 2 rows, expected 1"),
        (json.dumps(C4_ROW | {"url": "https://b.example/"}), "in column 'url', expected"),
        ("not JSON", "is not in the layout that texts.convert_json_lines reads"),
    ],
)
def test_different_upstream_content_is_reported(stand_in, capsys, content, message):
    serve_case(stand_in, C4_PATH)
    stand_in.add_repository(C4_PATH, {"data/c4_sample.jsonl": content})
    assert stand_in.run_script(C4_PATH) == 1
    assert message in capsys.readouterr().out


@pytest.mark.parametrize(("path", "message"), [("lid.176.ftz", "has sha256="), (C4_PATH, "cannot read")])
def test_existing_corrupt_file_is_reported_and_kept(stand_in, capsys, path, message):
    (stand_in.data_directory / path).parent.mkdir(parents=True)
    (stand_in.data_directory / path).write_text("corrupt")
    assert stand_in.run_script(path) == 1
    assert message in capsys.readouterr().out
    assert (stand_in.data_directory / path).read_text() == "corrupt"


def test_archive_members_are_never_written(stand_in, tmp_path):
    path = "pages/zh-content.parquet"
    [files], expected = CASES[path]()
    stand_in.add_repository(path, files | {"../" * depth + "outside.txt": "x" for depth in range(6)})
    stand_in.set_expected_rows(path, expected)
    assert stand_in.run_script(path) == 0
    assert sorted(file.suffix for file in tmp_path.rglob("*") if file.is_file()) == [".parquet", ".yaml", ".zip"]


def test_unknown_pattern_lists_the_files(stand_in, capsys):
    with pytest.raises(SystemExit):
        stand_in.run_script("images/*")
    assert "the pattern 'images/*' matches none of: archives/" in capsys.readouterr().err


def test_catalog_describes_the_real_data(catalog_module, shared_data):
    row_files = importlib.import_module("public_data.row_files")
    for file in catalog_module.load_catalog():
        path = shared_data / file.path
        if path.exists() and path.stat().st_size < 2_000_000:  # the others take seconds
            file.verify(shared_data)
            if key_digests := isinstance(file, catalog_module.ConvertedFile) and file.read_selection():
                assert list(map(row_files.compute_key_digest, row_files.read_rows(path))) == key_digests
