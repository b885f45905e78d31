"""Measures the language precheck on real pages: the documents that it loses, and the extractions that it avoids.

A page counts as lost if it fails the precheck although its main text passes the language check.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from data_option import add_data_option

from corpusmill.corpus.extraction.record_text import extract_record_texts, map_pages
from corpusmill.corpus.filters.language import check_languages
from corpusmill.corpus.filters.settings import LanguageSettings
from corpusmill.corpus.language_precheck import LanguagePrecheck
from corpusmill.corpus.readers.formats import read_file
from corpusmill.corpus.readers.listing import find_text_files
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.schemas.records import Record

_LANGUAGE_LISTS = ["en", "de", "zh", "ja", "es", "en,zh,ja", "de,fr,es,pl,ru"]


def read_pages(data_directory: Path, max_page_count: int | None) -> Iterator[Record]:
    """Yields up to `max_page_count` pages of each table, and the pages of any web archives."""
    for path in sorted(data_directory.glob("*pages/*.parquet")):
        content_type = "text/html; charset=utf-8" if path.stem == "common-crawl" else None
        for html in pq.read_table(path, columns=["html"])["html"][:max_page_count].to_pylist():
            yield Record(0, "html", html, content_type)
    for path in sorted([*data_directory.glob("archives/*.warc.gz"), *data_directory.glob("archives/*.arc")]):
        [file] = find_text_files([str(path)], Path.cwd())
        if "robotstxt" not in path.name and not max_page_count:
            yield from (record for record in read_file(file, ReadOptions()) if not record.drop)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_data_option(parser)
    parser.add_argument("--pages", dest="page_count", type=int, help="pages of each table (default: all)")
    parser.add_argument("--model", type=Path, help="a fastText language model (default: the built-in model)")
    parser.add_argument("--languages", nargs="+", default=_LANGUAGE_LISTS, help="comma-separated lists of codes")
    args = parser.parse_args()
    settings = LanguageSettings(model=str(args.model) if args.model else ())
    pages = list(read_pages(args.data, args.page_count))
    texts = pa.array([page.body for page in extract_record_texts(pages)], pa.large_string())
    print(f"{len(pages):,} pages\n| `languages` | Pass the language check | Lost | Others not extracted | ms a page |")
    print("|---" * 5 + "|")
    for codes in args.languages:
        languages = tuple(codes.split(","))
        is_kept = ~np.any([rule.failed for rule in check_languages(texts, languages, settings, False).rules], axis=0)
        precheck, start = LanguagePrecheck(languages, settings.model), time.process_time()
        has_failed = np.array([page.is_sample for page in map_pages(precheck, pages)])
        milliseconds = 1000 * (time.process_time() - start) / len(pages)
        counts = f"{is_kept.sum():,} | {(has_failed & is_kept).sum()} | {has_failed[~is_kept].mean():.0%}"
        print(f"| {codes} | {counts} | {milliseconds:.2f} |")


if __name__ == "__main__":
    main()
