"""Reads the input files and extracts each record's text."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson
import pyarrow as pa
import xxhash

from corpusmill.corpus.extraction.record_text import PageConverter, extract_page_texts, map_pages
from corpusmill.corpus.readers.formats import FileSpan, detect_format, is_web_archive, read_records, split_file
from corpusmill.corpus.readers.losses import MAX_CORRUPTION_WARNINGS, LossCounter
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.readers.settings import ReadSettings
from corpusmill.corpus.schemas.documents import PROVENANCE, get_value_type
from corpusmill.corpus.schemas.records import Record
from corpusmill.corpus.storage.files import InputFile
from corpusmill.corpus.storage.inputs import check_unchanged
from corpusmill.corpus.text.hashing import compute_document_id
from corpusmill.pipelines.core.listing import FilesBySource
from corpusmill.pipelines.core.tasks import Stage, Task, create_task
from corpusmill.pipelines.core.workspace import TaskWorkspace

_SPAN_BYTES = 4 << 20
_SPANS_PER_FILE = 64
_MAX_UNGROUPED_FILES = 64
_MAX_SPLIT_FILES = 128  # with more large files there are enough tasks, and splitting them would delay the plan
_WHOLE_FILE_BYTES = 2 << 30  # above any file of a crawl
_PAGE_FORMATS = ("warc", "arc", "html")
_PART_BYTES = 8 << 20
_PART_ROWS = 50_000
_COMPRESSED_EXTENSIONS = (".bz2", ".gz", ".parquet", ".xz", ".zst")
_TYPICAL_COMPRESSION_RATIO = 3  # characters of text for each stored byte

EXTRACTED_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("url", pa.string()),
        ("text", pa.large_string()),
        ("provenance", PROVENANCE),
        ("fields", pa.large_string()),
        ("license", pa.string()),
        ("is_wikitext", pa.bool_()),
        ("is_sample", pa.bool_()),  # as in Record
        ("reason", pa.string()),  # why the reader or the extractor dropped it
        ("detail", pa.string()),
    ]
)


@dataclass(frozen=True)
class ExtractionResult:
    """The records that one task read, and the input that it lost to corruption."""

    source: str
    tables: list[tuple[str, int]]  # references to rows of EXTRACTED_SCHEMA, one for every record, and their bytes
    read: int
    damaged: int
    damage_messages: list[str]  # the largest loss first
    field_types: dict[str, list[str]]
    stored_bytes: int = 0
    lost_bytes: int = 0  # stored bytes that are corrupt, and all those of a truncated file
    lost_row_count: int = 0  # the rows that the `damaged` records represent
    file_count: int = 0
    truncated_file_sizes: tuple[int, ...] = ()


def create_extract_stage(
    load_files: Callable[[], FilesBySource],
    read_settings: Mapping[str, ReadSettings],
    prechecks: Mapping[str, PageConverter | None],
) -> Stage[ExtractionResult]:
    """`load_files` returns each source's files, which would make the graph too large if they were in it."""
    return Stage("extract", "Read and extract", partial(_plan_sources, load_files, read_settings, prechecks))


def _plan_sources(
    load_files: Callable[[], FilesBySource],
    read_settings: Mapping[str, ReadSettings],
    prechecks: Mapping[str, PageConverter | None],
) -> Iterator[Task[ExtractionResult]]:
    for source, files in load_files().items():
        yield from plan_extraction_tasks(source, files, read_settings[source], prechecks.get(source))


def plan_extraction_tasks(
    source: str, files: Sequence[InputFile], settings: ReadSettings, precheck: PageConverter | None = None
) -> Iterator[Task[ExtractionResult]]:
    """Splits large files and groups small ones, each by its own name and size, so a new file changes few tasks."""
    group: list[FileSpan] = []
    large_file_count = sum(file.size > _SPAN_BYTES * _SPANS_PER_FILE for file in files)
    span_bytes = _WHOLE_FILE_BYTES if large_file_count > _MAX_SPLIT_FILES else _SPAN_BYTES
    for file_number, file in enumerate(files, 1):
        spans = split_file(file, settings, max(span_bytes, file.size // _SPANS_PER_FILE))
        for span in spans:
            group.append(span)
            is_small = len(files) > _MAX_UNGROUPED_FILES and len(spans) == 1 and file.size > 0
            if not is_small or file_number == len(files) or _is_group_boundary(file):
                # A task without pages keeps its key when the recipe's languages change.
                has_pages = any(detect_format(member.file, settings) in _PAGE_FORMATS for member in group)
                size = sum(map(_get_span_bytes, group))
                yield create_task(size, extract_spans, source, group, settings, precheck if has_pages else None)
                group = []


def _is_group_boundary(file: InputFile) -> bool:
    return xxhash.xxh3_64_intdigest(file.name.encode()) % _SPAN_BYTES < file.size + 2048


def _get_span_bytes(span: FileSpan) -> int:
    return max(1, span.stop - span.start)


def extract_spans(
    work: TaskWorkspace,
    source: str,
    spans: list[FileSpan],
    settings: ReadSettings,
    precheck: PageConverter | None = None,
) -> ExtractionResult:
    """Reads `spans`, and saves a row for every record."""
    writer = _PartWriter(work)
    counters: list[LossCounter] = []
    field_types = defaultdict(set)
    finished_bytes = record_count = 0
    for span in spans:
        counter = LossCounter(span, is_web_archive(span.file, settings))
        counters.append(counter)
        for record in extract_records(_count_records(read_records(span, settings), counter), settings, precheck):
            writer.add(create_row(source, span.file, record))
            for name, value in record.fields.items():
                field_types[name].add(get_value_type(value))
            record_count += 1
            if record_count % 200 == 0:
                work.report_progress(
                    finished_bytes + _estimate_bytes_read(span, settings, record, counter.body_size), record_count
                )
        check_unchanged(span.file)
        finished_bytes += _get_span_bytes(span)
    writer.flush()
    work.report_progress(finished_bytes, record_count)
    worst_first = sorted(
        counters,
        key=lambda counter_of_span: (
            counter_of_span.is_truncated,
            counter_of_span.lost_bytes,
            counter_of_span.lost_row_count,
        ),
        reverse=True,
    )
    return ExtractionResult(
        source,
        writer.tables,
        read=record_count,
        damaged=sum(counter.damaged_count for counter in counters),
        damage_messages=[message for counter in worst_first for message in counter.describe_corruption()][
            :MAX_CORRUPTION_WARNINGS
        ],
        field_types={name: sorted(kinds) for name, kinds in field_types.items()},
        stored_bytes=max(1, sum(counter.stored_bytes for counter in counters)),
        lost_bytes=sum(counter.lost_bytes for counter in counters),
        lost_row_count=sum(counter.lost_row_count for counter in counters),
        file_count=sum(span.start == 0 for span in spans),
        truncated_file_sizes=tuple(counter.lost_bytes for counter in counters if counter.is_truncated),
    )


def _estimate_bytes_read(span: FileSpan, settings: ReadSettings, last_record: Record, character_count: int) -> int:
    """Returns the progress in `span`. Outside web archives an offset may be a row index, so it is estimated."""
    if is_web_archive(span.file, settings):
        return max(0, last_record.offset - span.start)
    return min(
        _get_span_bytes(span),
        character_count
        // (_TYPICAL_COMPRESSION_RATIO if span.file.name.lower().endswith(_COMPRESSED_EXTENSIONS) else 1),
    )


def _count_records(records: Iterable[Record], counter: LossCounter) -> Iterator[Record]:
    for record in records:
        counter.add_record(record)
        yield record


def extract_records(
    records: Iterable[Record], settings: ReadOptions, precheck: PageConverter | None = None
) -> Iterator[Record]:
    """Yields `records`, with each page as its main text and its declared licence. One that opts out is dropped unread.

    A page that fails `precheck`, a LanguagePrecheck, has a sample of its visible text instead. That class is not
    imported here, so that only the tasks that have one have the filters' code in their keys. Wikitext is left for the
    next stage, where all cores share it, since one task reads a whole dump.
    """

    def convert_pages(pages: list[Record]) -> Iterator[Record]:
        from corpusmill.corpus.opt_outs.declarations import apply_declarations

        pages = [apply_declarations(page, respect_opt_outs=settings.opt_outs != "ignore") for page in pages]
        return map_pages(extract_page_texts, map_pages(precheck, pages) if precheck else pages)

    return map_pages(convert_pages, records)


def create_row(source: str, file: InputFile, record: Record) -> dict[str, Any]:
    """Returns the row of EXTRACTED_SCHEMA for `record`."""
    return {
        "id": compute_document_id(source, file.name, record.offset),
        "url": record.url,
        "text": "" if record.drop else record.body,
        "provenance": (file.name, record.offset, record.record_id, record.date),
        "fields": orjson.dumps(record.fields) if record.fields else None,
        "license": record.license,
        "is_wikitext": record.kind == "wikitext",
        "is_sample": record.is_sample,
        "reason": record.drop,
        "detail": record.detail and record.detail.encode(errors="replace"),
    }


class _PartWriter:
    """Writes rows in tables of bounded size, each of which becomes a task of the later stages."""

    def __init__(self, work: TaskWorkspace) -> None:
        self.tables: list[tuple[str, int]] = []
        self._work = work
        self._rows: list[dict[str, Any]] = []
        self._size = 0

    def add(self, row: dict[str, Any]) -> None:
        self._rows.append(row)
        self._size += len(row["text"]) + len(row["fields"] or "")
        if self._size >= _PART_BYTES or len(self._rows) >= _PART_ROWS:
            self.flush()

    def flush(self) -> None:
        if self._rows:
            table = pa.Table.from_pylist(self._rows, EXTRACTED_SCHEMA)
            self.tables.append((self._work.write_table(f"{len(self.tables)}.arrow", table), table.nbytes))
            self._rows, self._size = [], 0
