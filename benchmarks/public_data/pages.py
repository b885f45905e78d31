"""Converts repositories of web pages to rows. catalog.yaml names these functions."""

import gzip
import json
import re
import zipfile
from collections.abc import Iterator
from compression import zstd

from public_data.downloads import Snapshot
from public_data.row_files import Row

_COLUMNS = ("id", "url", "html", "gold", "must_have", "must_not_have", "page_type")
_DECLARED_URL = re.compile(
    rb"""<(?:link|meta)(?=[^>]*(?:canonical|og:url))[^>]*?(?:href|content)=["'](https?://[^"']+)""", re.IGNORECASE
)
_CLEANEVAL_WRAPPER = re.compile(rb'\s*<text id="(?P<url>[^"]*)"[^\n]*\n(?P<html>.*?)(?:</text>\s*)?', re.DOTALL)
_DRAGNET_COMMENTS_MARKER = re.compile(r"!@#\$%\^&\*\(\)\s*COMMENTS")


def convert_wcxb(snapshot: Snapshot) -> Iterator[Row]:
    """Yields the development split of the Web Content Extraction Benchmark."""
    with snapshot.open_archive() as root:
        for path in _list_files(root / "dev/ground-truth", ".json"):
            record = json.loads(path.read_bytes())
            labels, page_type = record["ground_truth"], (record.get("_internal") or {}).get("page_type") or "article"
            page_type = page_type.get("primary", "article") if isinstance(page_type, dict) else page_type
            yield _create_row(
                id=path.stem,
                url=record.get("url"),
                html=gzip.decompress((root / f"dev/html/{path.stem}.html.gz").read_bytes()),
                gold=labels.get("main_content") or None,
                must_have=labels.get("with") or [],
                must_not_have=labels.get("without") or [],
                page_type="collection" if page_type == "category" else page_type,
            )


def convert_trafilatura(snapshot: Snapshot) -> Iterator[Row]:
    """Yields trafilatura's evaluation pages. A page without labels gets the URL that its markup declares."""
    with snapshot.open_archive() as root:
        records = json.loads((root / "tests/evaldata.json").read_bytes())
        records_by_name = {record["file"]: record | {"url": url} for url, record in records.items()}
        for directory in "cache", "eval":
            for path in _list_files(root / "tests" / directory, ".html"):
                html, record = path.read_bytes(), records_by_name.get(path.name, {})
                yield _create_row(
                    id=f"{directory}/{path.name}",
                    url=record.get("url") or parse_declared_url(html),
                    html=html,
                    must_have=record.get("with"),
                    must_not_have=record.get("without"),
                )


def convert_fundus(snapshot: Snapshot) -> Iterator[Row]:
    """Yields the news pages of Fundus's parser tests, by country."""
    with snapshot.open_archive() as root:
        directories = (path for path in (root / "tests/resources/parser/test_data").iterdir() if path.is_dir())
        for directory in sorted(directories, key=str):
            for path in _list_files(directory, ".html.gz"):
                html, records = gzip.decompress(path.read_bytes()), json.loads((directory / "meta.info").read_bytes())
                yield _create_row(
                    id=f"{directory.name}/{path.name.removesuffix('.html.gz')}",
                    url=records.get(path.name, {}).get("url") or parse_declared_url(html),
                    html=html,
                )


def convert_magic_html(snapshot: Snapshot) -> Iterator[Row]:
    """Yields the articles and forum threads of magic-html's benchmark."""
    with snapshot.open_archive() as root:
        for page_type in "article", "forum":
            directory = root / "benchmark/data" / page_type
            for key, record in json.loads((directory / "base.json").read_bytes()).items():
                html = (directory / f"htmls/{key}.html").read_bytes()
                yield _create_row(id=key, url=record["url"], html=html, gold=record["content"], page_type=page_type)


def convert_zh_content(snapshot: Snapshot) -> Iterator[Row]:
    """Yields the labelled Chinese pages. Those taken from CleanEval are inside an element that gives their URL."""
    with snapshot.open_archive() as root:
        for path in _list_files(root / "original", ".html"):
            if (gold_path := root / f"cleaned/{path.stem}.txt").exists():
                url, html = None, path.read_bytes()
                if match := _CLEANEVAL_WRAPPER.fullmatch(html):
                    url, html = match["url"].decode(errors="replace"), match["html"]
                yield _create_row(id=path.stem, url=url, html=html, gold=_decode_text(gold_path.read_bytes()))


def convert_dragnet(snapshot: Snapshot) -> Iterator[Row]:
    """Yields Dragnet's pages, with their readers' comments apart from the main text."""
    with snapshot.open_archive() as root:
        for path in _list_files(root / "dragnet_data/input", ".html"):
            if (gold_path := root / f"dragnet_data/GoldStandard/{path.stem}.txt").exists():
                gold, *comments = _DRAGNET_COMMENTS_MARKER.split(_decode_text(gold_path.read_bytes()), maxsplit=1)
                yield {
                    "id": f"dragnet_data/input/{path.name}",
                    "url": None,
                    "html": path.read_bytes(),
                    "gold": gold.strip(),
                    "comments": "".join(comments).strip() or None,
                }


def convert_common_crawl(snapshot: Snapshot) -> Iterator[Row]:
    """Yields HPLT's random sample of Common Crawl pages, which warc2text has decoded."""
    lines = zstd.decompress(snapshot.read_file("two/sample100/CC.zst")).splitlines()
    for index, record in enumerate(map(json.loads, lines)):
        yield {"id": str(index), "url": record["u"], "html": record["h"].encode()}


def parse_declared_url(html: bytes) -> str | None:
    """Returns the first canonical or Open Graph URL in `html`."""
    match = _DECLARED_URL.search(html)
    return match[1].decode(errors="replace") if match else None


def _create_row(**values: object) -> Row:
    return dict.fromkeys(_COLUMNS) | values


def _list_files(directory: zipfile.Path, suffix: str) -> list[zipfile.Path]:
    if not directory.exists():
        raise FileNotFoundError(directory)
    return sorted((path for path in directory.iterdir() if path.name.endswith(suffix)), key=str)


def _decode_text(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("latin-1")
