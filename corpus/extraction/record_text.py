"""Converts HTML and wikitext records to text records."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from corpusmill.corpus.schemas.records import Record

_BATCH_RECORDS, _BATCH_BYTES = 64, 4 << 20

PageConverter = Callable[[list[Record]], Iterable[Record]]
"""Returns one record for each of a batch of HTML records."""


def map_pages(convert_pages: PageConverter, records: Iterable[Record]) -> Iterator[Record]:
    """Yields `records` in order, with those that are readable HTML converted in batches."""
    batch: list[Record] = []
    size = 0
    for record in records:
        if not batch and not _is_page(record):
            yield record
            continue
        batch.append(record)
        size += len(record.body)
        if len(batch) == _BATCH_RECORDS or size >= _BATCH_BYTES:
            yield from _convert_batch(convert_pages, batch)
            batch, size = [], 0
    if batch:
        yield from _convert_batch(convert_pages, batch)


def _is_page(record: Record) -> bool:
    return record.kind == "html" and not record.drop


def _convert_batch(convert_pages: PageConverter, batch: list[Record]) -> list[Record]:
    converted = iter(convert_pages(list(filter(_is_page, batch))))
    return [next(converted) if _is_page(record) else record for record in batch]


def extract_page_texts(pages: list[Record]) -> Iterator[Record]:
    """Yields each of the HTML records `pages` with its main text, or with a drop reason if it exceeds a limit."""
    # Imported here, so that a build of plain text never loads the extractor.
    from corpusmill.corpus.extraction.main_text import PageRefused, extract_main_texts

    for page, text in zip(pages, extract_main_texts([(page.body, page.content_type) for page in pages]), strict=True):
        if isinstance(text, PageRefused):
            yield replace(page, body="", drop=text.reason)
        else:
            yield replace(page, kind="text", body=text)


def extract_record_texts(records: Iterable[Record]) -> Iterator[Record]:
    """Yields `records`, with HTML and wikitext converted to text."""
    for record in map_pages(extract_page_texts, records):
        if record.kind == "wikitext" and not record.drop:
            from corpusmill.corpus.readers.wikitext import render_wikitext

            record = replace(record, kind="text", body=render_wikitext(str(record.body)))
        yield record
