"""Writes tables of real pages as WARC files in Common Crawl's form, which are the input of the build benchmarks.

    python benchmarks/make_crawl.py DATA/pages CRAWL [--copies N]

DATA is the directory that download_data.py writes. Each copy after the first has the words of each text node shuffled.
It costs as much to process as the original but is not a duplicate of it, so it is only for load tests.
"""

import argparse
import io
import random
import re
import uuid
from contextlib import ExitStack
from pathlib import Path

import pyarrow.parquet as pq
from warcio import StatusAndHeaders, WARCWriter

_CODE_OR_TEXT = re.compile(rb"<(script|style)\b.*?</\1\s*>|(?<=>)(?P<text>[^<>]{40,})(?=<)", re.DOTALL | re.IGNORECASE)


def shuffle_words(html: bytes, rng: random.Random) -> bytes:
    """Returns `html` with the words of each long text node shuffled, except its first and last."""

    def shuffle_match(match: re.Match[bytes]) -> bytes:
        words = (match["text"] or b"").split()
        if len(words) < 4:
            return match[0]
        inner_words = words[1:-1]
        rng.shuffle(inner_words)
        return b" ".join([b"", words[0], *inner_words, words[-1], b""])

    return _CODE_OR_TEXT.sub(shuffle_match, html)


def write_page(writer: WARCWriter, url: str, html: bytes, rng: random.Random) -> None:
    """Writes `html` as a response record with a record id drawn from `rng`."""
    http_headers = [("Content-Type", "text/html"), ("X-Crawler-Content-Encoding", "gzip")]
    record = writer.create_warc_record(
        url,
        "response",
        payload=io.BytesIO(html),
        http_headers=StatusAndHeaders("200 OK", http_headers, protocol="HTTP/1.1"),
        warc_headers_dict={
            "WARC-Record-ID": f"<urn:uuid:{uuid.UUID(int=rng.getrandbits(128))}>",
            "WARC-Date": "2026-01-01T00:00:00Z",
            "WARC-Identified-Payload-Type": "text/html",
        },
    )
    writer.write_record(record)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages_directory", type=Path, help="holds Parquet files with the columns url and html")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--copies", dest="copy_count", type=int, default=1, help="copies of each page")
    parser.add_argument("--files", dest="file_count", type=int, default=4, help="WARC files to write")
    parser.add_argument("--pages", dest="page_count", type=int, help="pages in each copy (default: all)")
    args = parser.parse_args()
    table_paths = sorted(args.pages_directory.glob("*.parquet"))
    if not table_paths:
        parser.error(f"pages_directory={args.pages_directory} has no .parquet file; run download_data.py")

    pages = [page for path in table_paths for page in pq.read_table(path, columns=["url", "html"]).to_pylist()]
    rng = random.Random(0)
    rng.shuffle(pages)
    args.output_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        paths = [args.output_directory / f"crawl-{index:05}.warc.gz" for index in range(args.file_count)]
        writers = [WARCWriter(stack.enter_context(path.open("wb")), gzip=True) for path in paths]
        for copy_index in range(args.copy_count):
            for page_index, page in enumerate(pages[: args.page_count]):
                url, html = (page["url"] or f"https://example.org/{page_index}").strip(), page["html"]
                if copy_index:
                    url, html = f"{url}{'&' if '?' in url else '?'}copy={copy_index}", shuffle_words(html, rng)
                write_page(writers[page_index % args.file_count], url, html, rng)


if __name__ == "__main__":
    main()
