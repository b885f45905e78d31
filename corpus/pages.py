"""Extracts the main text of each page in input files, without a build or filters."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from corpusmill.corpus.extraction.record_text import extract_record_texts
from corpusmill.corpus.readers.formats import detect_format, read_file
from corpusmill.corpus.readers.listing import find_source_files, find_text_files
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.text.hashing import compute_document_id


@dataclass(frozen=True)
class Page:
    """One record of an input file, with its extracted text."""

    id: str
    url: str | None
    text: str
    file: str
    drop: str | None  # why the record has no text, if it could not be used
    detail: str | None


def extract_pages(patterns: Iterable[str | Path], settings: ReadOptions | None = None) -> Iterator[Page]:
    """Extracts the main text of every record, in the order of `patterns`.

    Args:
        patterns: Paths, directories, globs or URLs.
        settings: How to read the files. By default, each file's extension selects its reader.

    Returns:
        A Page for each record. One that is unusable has a `drop` reason and no text.
    """
    settings = settings or ReadOptions()
    find = find_source_files if settings.format == "code" else find_text_files
    files = dict.fromkeys(file for pattern in patterns for file in find([str(pattern)], Path.cwd()))
    for file in files:
        detect_format(file, settings)  # raises for an unknown format before any page is yielded
    for file in files:
        for record in extract_record_texts(read_file(file, settings)):
            text = "" if record.drop else str(record.body)
            yield Page(
                compute_document_id("", file.name, record.offset),
                record.url,
                text,
                file.name,
                record.drop,
                record.detail,
            )
