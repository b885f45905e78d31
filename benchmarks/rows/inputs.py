"""Writes the inputs of the corpus rows from real data, on first use.

Each function returns files by label, smallest first. No text is repeated, since that would favor caches.
"""

import csv
import functools
import gzip
import io
import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from processes import CORPUSMILL, measure_command
from warcio import StatusAndHeaders, WARCWriter

from rows.harness import BenchmarkContext

_TEXTS = {
    "en": ["wikipedia-en", "openwebtext", "gutenberg"],
    "zh": ["wikipedia-zh-drcd", "wikipedia-zh-cmrc"],
    "ja": ["wikipedia-ja"],
}
_DOCUMENT_BYTES = 3000  # in every language, so that what a document costs weighs alike
_MAX_CELL_CHARS = 100_000  # the csv module, which datatrove uses, rejects a cell of over 131,072
_SMALL_MEGABYTES, _SMALL_PAGES = 0.1, 10


@functools.cache
def write_texts(
    context: BenchmarkContext, megabytes: float, extension: str = "jsonl", language: str = "en"
) -> dict[str, Path]:
    files = {}
    for size in (_SMALL_MEGABYTES, max(megabytes * context.scale, _SMALL_MEGABYTES)):
        path = context.scratch / f"{language}-{size}-{extension}" / f"documents.{extension}"
        if not path.parent.exists():
            path.parent.mkdir()
            _write_documents(path, list(_generate_documents(context.data, language, size * 1e6)))
        files[f"{size:g} MB, {language}"] = path
    return files


def write_large_texts(
    context: BenchmarkContext, megabytes: float, *languages: str, extension: str = "jsonl"
) -> dict[str, Path]:
    return dict(list(write_texts(context, megabytes, extension, language).items())[-1] for language in languages)


@functools.cache
def write_all_texts(context: BenchmarkContext, extension: str) -> dict[str, Path]:
    """Writes the texts of every data set, in all their languages and lengths. Only a book is split."""
    paths = sorted((context.data / "text").glob("*.jsonl.zst"))
    lines = [line for path in paths for line in pa.input_stream(path).read().splitlines()]
    texts = [json.loads(line)["text"] for line in lines[:: max(1, round(1 / context.scale))]]
    documents = [
        text[start : start + _MAX_CELL_CHARS] for text in texts for start in range(0, len(text), _MAX_CELL_CHARS)
    ]
    path = context.scratch / f"all-{extension}" / f"documents.{extension}"
    path.parent.mkdir()
    _write_documents(path, documents)
    return {f"{sum(len(text.encode()) for text in texts) / 1e6:.3g} MB, real texts": path}


def write_wet_file(context: BenchmarkContext) -> dict[str, Path]:
    """Concatenates copies of two of Common Crawl's WET files. No reader caches records."""
    content = b"".join(
        (context.data / "archives" / f"cc-{name}.warc.wet.gz").read_bytes() for name in ("2020-50", "2026-12")
    )
    copy_count, path = max(1, round(22 * context.scale)), context.scratch / "crawl.warc.wet.gz"
    path.write_bytes(content * copy_count)
    return {f"{len(gzip.decompress(content)) * copy_count / 1e6:.3g} MB, Common Crawl": path}


def _generate_documents(data: Path, language: str, remaining_bytes: float) -> Iterator[str]:
    lines, size = [], 0
    for name in _TEXTS[language]:
        for row in pa.input_stream(data / "text" / f"{name}.jsonl.zst").read().splitlines():
            for line in json.loads(row)["text"].splitlines():
                lines.append(line)
                if (size := size + len(line.encode()) + 1) >= _DOCUMENT_BYTES:
                    yield "\n".join(lines)
                    if (remaining_bytes := remaining_bytes - size) <= 0:
                        return
                    lines, size = [], 0
    raise SystemExit(f"{data} has too little text in {language}; lower --scale")


def _write_documents(path: Path, documents: list[str]) -> None:
    rows = [{"id": str(n), "url": f"https://site{n}.example/page", "text": text} for n, text in enumerate(documents)]
    match path.suffixes[0]:
        case ".jsonl":
            with pa.output_stream(path) as stream:
                stream.write("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode())
        case ".json":
            path.write_text(json.dumps(rows, ensure_ascii=False), "utf-8")
        case ".parquet":
            pq.write_table(pa.Table.from_pylist(rows), path, compression="zstd")
        case ".arrow":
            with pa.ipc.new_file(path, (table := pa.Table.from_pylist(rows)).schema) as writer:
                writer.write(table)
        case ".csv" | ".tsv":
            with path.open("w", encoding="utf-8", newline="") as stream:
                dialect = "excel" if path.suffix == ".csv" else "excel-tab"
                csv.writer(stream, dialect).writerows([rows[0].keys(), *(row.values() for row in rows)])
        case ".txt" | ".html":
            for row in rows:
                path.with_stem(row["id"]).write_text(row["text"], "utf-8")
        case ".arc":
            with path.open("wb") as stream:
                stream.write(b"filedesc://a.arc 0.0.0.0 20260101000000 text/plain 8\n1 0 a\nb\n\n")
                for row in rows:
                    block = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n" + row["text"].encode()
                    stream.write(f"{row['url']} 192.0.2.1 20260101000000 text/html {len(block)}\n".encode())
                    stream.write(block + b"\n")


@functools.cache
def write_pages(context: BenchmarkContext) -> dict[str, Path]:
    """Writes news pages from many countries, which the extractor was not trained on, as WARC files."""
    table = pq.read_table(context.data / "pages" / "fundus.parquet", columns=["url", "html"])
    rows, files = [(row["url"], row["html"]) for row in table.to_pylist()], {}
    for selected in (
        rows[:: len(rows) // _SMALL_PAGES][:_SMALL_PAGES],
        rows[: max(_SMALL_PAGES, round(len(rows) * context.scale))],
    ):
        path = files[f"{len(selected)} pages"] = context.scratch / f"pages-{len(selected)}" / "pages.warc.gz"
        path.parent.mkdir(exist_ok=True)
        _write_warc(path, selected)
    return files


def _write_warc(path: Path, records: list[tuple[str, bytes]]) -> None:
    with path.open("wb") as stream:
        writer = WARCWriter(stream, gzip=True)
        for url, body in records:
            http = StatusAndHeaders("200 OK", [("Content-Type", "text/html")], protocol="HTTP/1.1")
            writer.write_record(writer.create_warc_record(url, "response", io.BytesIO(body), http_headers=http))


def write_recipe(path: Path) -> Path:
    """Writes a default recipe for the file `path`, and returns the recipe's path."""
    path.with_name("recipe.yaml").write_text(json.dumps({"sources": {"text": {"paths": [path.name]}}}))
    return path.with_name("recipe.yaml")


@functools.cache
def build_corpora(context: BenchmarkContext, megabytes: float) -> dict[str, Path]:
    """Builds a corpus beside each input file."""
    built = {label: path.with_name("corpus") for label, path in write_texts(context, megabytes).items()}
    for output_directory in built.values():
        measure_command(
            *CORPUSMILL, "build", write_recipe(output_directory.with_name("documents.jsonl")), "--out", output_directory
        )
    return built


def write_ten_documents(context: BenchmarkContext) -> dict[str, Path]:
    path = context.scratch / "ten" / "documents.jsonl"
    path.parent.mkdir(exist_ok=True)
    _write_documents(path, list(_generate_documents(context.data, "en", 20 * _DOCUMENT_BYTES))[:10])
    return {"10 documents": write_recipe(path)}
