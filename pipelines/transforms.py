"""Beam transforms over documents, for users' own pipelines. They call the same functions as a build's stages.

A document is a dict with the columns of documents/. Each dropped one increments the Beam counter named after its
reason, in the namespace "corpusmill".
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.metrics import Metrics

from corpusmill.corpus.config.settings import wrap_in_list
from corpusmill.corpus.errors import UserError, suggest_choice
from corpusmill.corpus.manifest import load_manifest
from corpusmill.corpus.readers.formats import FileSpan, is_web_archive, read_records, split_file
from corpusmill.corpus.readers.listing import find_text_files
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.recipe.preflight import check_filters
from corpusmill.corpus.schemas.documents import PROVENANCE
from corpusmill.corpus.schemas.records import Record
from corpusmill.corpus.storage.directories import open_directory
from corpusmill.corpus.storage.files import InputFile
from corpusmill.pipelines.stages.extract import EXTRACTED_SCHEMA, create_row, extract_records
from corpusmill.pipelines.stages.filter import SourceFilters, create_source_filters, filter_tables
from corpusmill.pipelines.steps.build_recipe import load_recipe

Document = dict[str, Any]

_SPAN_BYTES = 32 << 20
_MAX_BATCH_BYTES = 4 << 20
_ADDED_KEYS = ("language", "language_score", "script")  # by FilterDocuments
_ROW_OVERHEAD_BYTES = 500  # bounds a batch of very short texts
_ROWS_PER_READ = 256


@dataclass(frozen=True)
class WebRecord:
    """One record of a web archive, before extraction."""

    source: str
    file: InputFile
    record: Record


class ReadWebArchives(beam.PTransform):
    """Outputs a WebRecord for each page of WARC, WET or ARC files. It shuffles only byte ranges of the files.

    Args:
        paths: Files, directories, globs or URLs, as in a recipe's source. They are listed when this is constructed.
        source: The source's name, which is part of each document's id.
    """

    def __init__(self, paths: str | Path | Sequence[str | Path], source: str = "crawl") -> None:
        super().__init__()
        patterns = wrap_in_list(paths)
        self._files, self._source = find_text_files(list(map(str, patterns)), Path.cwd()), source
        if other_names := [file.name for file in self._files if not is_web_archive(file, ReadOptions())]:
            raise UserError(f"ReadWebArchives reads WARC, WET and ARC files, but paths includes {other_names[0]}")

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        return (
            begin
            | "ListFiles" >> beam.Create(self._files)
            | "SplitFiles" >> beam.FlatMap(split_file, ReadOptions(), _SPAN_BYTES)
            | "DistributeSpans" >> beam.Reshuffle()
            | "ReadRecords" >> beam.FlatMap(_read_span, self._source)
        )


class ExtractText(beam.PTransform):
    """Turns each WebRecord into a document with `id`, `url`, `provenance`, `license` and the main `text`, or drops it.

    Args:
        opt_outs: "ignore" keeps the pages that opt out of training.
    """

    def __init__(self, *, opt_outs: Literal["respect", "ignore"] = "respect") -> None:
        super().__init__()
        self._settings = ReadOptions(opt_outs=opt_outs)

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        return records | "ExtractText" >> beam.FlatMap(_extract_document, self._settings)


class FilterDocuments(beam.PTransform):
    """Drops, edits and redacts documents as a build does for a web source, and adds their language and script.

    A document needs `text`, and may have `url` and `provenance`. Its other keys pass through, unredacted.

    Args:
        blocklist: The recipe's `blocklist`.
        language_id: The recipe's `language_id`.
        **source_settings: A source's `filters`, `languages`, `keep_short_texts`, `redact` and `data_files`.
    """

    def __init__(self, *, blocklist: Any = None, language_id: Any = None, **source_settings: Any) -> None:
        super().__init__()
        sources = {"documents": {"paths": "unused"} | source_settings}
        recipe, _ = load_recipe({"sources": sources, "blocklist": blocklist, "language_id": language_id or {}})
        source = recipe.sources["documents"].resolve_defaults(is_web=True)
        recipe = recipe.model_copy(update={"sources": {"documents": source}})
        check_filters(recipe)
        self._filters = create_source_filters(recipe, "documents")

    def expand(self, documents: beam.PCollection) -> beam.PCollection:
        return (
            documents
            | "Batch" >> beam.BatchElements(_MAX_BATCH_BYTES, _MAX_BATCH_BYTES, element_size_fn=_estimate_bytes)
            | "Filter" >> beam.FlatMap(_filter_batch, self._filters)
        )


class ReadCorpus(beam.PTransform):
    """Outputs each document of a built corpus. It shuffles only the names of the files.

    Args:
        location: The corpus's directory or URL.
        source: The only source to read. By default it reads all.
        columns: The only columns to read. By default it reads all.
    """

    def __init__(self, location: str | Path, source: str | None = None, columns: Sequence[str] | None = None) -> None:
        super().__init__()
        manifest = load_manifest(location)
        if source is not None and source not in manifest.sources:
            raise UserError(f"{location} has no source '{source}'; {suggest_choice(source, manifest.sources)}")
        self._location, self._columns = open_directory(location).location, columns
        self._paths = [file.path for file in manifest.files_under("documents") if source in (None, file.source)]

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        return (
            begin
            | "ListFiles" >> beam.Create(self._paths)
            | "ReadDocuments" >> beam.FlatMap(_read_documents, self._location, self._columns)
        )


def _read_span(span: FileSpan, source: str) -> Iterator[WebRecord]:
    return (WebRecord(source, span.file, record) for record in read_records(span, ReadOptions()))


def _extract_document(web_record: WebRecord, settings: ReadOptions) -> Iterator[Document]:
    [record] = extract_records([web_record.record], settings)
    row = create_row(web_record.source, web_record.file, record)
    if row["reason"]:
        Metrics.counter("corpusmill", row["reason"]).inc()
    else:
        provenance = dict(zip(PROVENANCE.names, row["provenance"], strict=True))
        yield {name: row[name] for name in ("id", "url", "text", "license")} | {"provenance": provenance}


def _estimate_bytes(document: Document) -> int:
    return len(document["text"]) + _ROW_OVERHEAD_BYTES


def _filter_batch(documents: list[Document], filters: SourceFilters) -> Iterator[Document]:
    # The index stands in for the id, to match each kept row with its input.
    rows = [
        {"id": str(index), "is_wikitext": False} | {name: document.get(name) for name in ("text", "url", "provenance")}
        for index, document in enumerate(documents)
    ]
    kept, _, verdicts = filter_tables([pa.Table.from_pylist(rows, EXTRACTED_SCHEMA)], filters)
    for reason in verdicts["reason"].drop_null().to_pylist():
        Metrics.counter("corpusmill", reason).inc()
    for row in kept.drop_columns(["fields", "license", "text_hash"]).to_pylist():
        document = documents[int(row.pop("id"))]
        yield document | {name: value for name, value in row.items() if name in document or name in _ADDED_KEYS}


def _read_documents(path: str, location: str, columns: Sequence[str] | None) -> Iterator[Document]:
    with open_directory(location).open(path) as stream:
        file = pq.ParquetFile(stream, pre_buffer=False)
        if missing_columns := [name for name in columns or () if name not in file.schema_arrow.names]:
            hint = suggest_choice(missing_columns[0], file.schema_arrow.names)
            raise UserError(f"{location}/{path} has no column '{missing_columns[0]}'; {hint}")
        for batch in file.iter_batches(_ROWS_PER_READ, columns=columns, use_threads=False):
            yield from batch.to_pylist()
