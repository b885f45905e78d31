"""The fraction of formulas, code lines and table rows that arrive exactly, after extraction and after a default build.

python benchmarks/fidelity.py NODE_MODULES [--split dev|test] [--pages COUNT] [--by-renderer]

NODE_MODULES is a directory with the packages that render_markup.cjs names. Needs Pygments.
"""

import argparse
import io
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq
from data_option import add_data_option
from technical_pages import TechnicalPage, load_published_pages, render_pages
from warcio import StatusAndHeaders, WARCWriter

from corpusmill import build, extract_main_text


def build_texts(pages: list[TechnicalPage]) -> list[str]:
    """Returns the text of each page after a build with the default recipe, or "" if the build drops the page."""
    urls = [f"https://site{index}.example/page" for index in range(len(pages))]
    with tempfile.TemporaryDirectory() as directory:
        archive, corpus = Path(directory, "pages.warc.gz"), Path(directory, "corpus")
        with archive.open("wb") as file:
            writer = WARCWriter(file)
            for url, page in zip(urls, pages, strict=True):
                headers = StatusAndHeaders("200 OK", [("Content-Type", "text/html")], protocol="HTTP/1.1")
                writer.write_record(
                    writer.create_warc_record(url, "response", io.BytesIO(page.html), http_headers=headers)
                )
        build(
            {"sources": {"pages": {"paths": [str(archive)]}}},
            corpus,
            until="documents",
            runner="in-process",
            progress=False,
        )
        tables = (pq.read_table(path, columns=["url", "text"]) for path in corpus.glob("documents/**/*.parquet"))
        texts = {row["url"]: row["text"] for table in tables for row in table.to_pylist()}
    return [texts.get(url, "") for url in urls]


def match_items(page: TechnicalPage, text: str) -> Iterator[tuple[str, str, bool]]:
    """Yields the type and renderer of each item of `page`, and whether `text` has it exactly."""
    typesetter, highlighter = page.renderers
    lines = set(text.split("\n"))
    rows = {re.sub(r"\s", "", line) for line in lines if line.startswith("|")}
    # Converted TeX has no source spacing to preserve. Elsewhere a run of whitespace equals one space, as in TeX.
    space = "" if typesetter.startswith("converted") else " "
    normalized_text = re.sub(r"\s+", space, text)
    for formula in page.formulas:
        yield "formulas", typesetter, f"${re.sub(r'\s+', space, formula)}$" in normalized_text
    for line in (line for listing in page.code for line in listing.split("\n") if line.strip()):
        yield "code lines", highlighter, line in lines or f"`{line}`" in text
    for row in page.table_rows:
        # Published rows have spaces between text nodes, and keep the page's own TeX delimiters.
        yield "table rows", "", re.sub(r"\\[][()]", "$", re.sub(r"\s", "", f"|{'|'.join(row)}|")) in rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("node_modules", type=Path)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--pages", type=int, default=70, help="the number of pages to render")
    parser.add_argument("--by-renderer", action="store_true", help="print one row for each library")
    add_data_option(parser)
    args = parser.parse_args()
    published = load_published_pages(args.data, args.split)
    rendered = render_pages(args.data, args.split, args.pages, args.node_modules)
    pages = published + rendered
    results: dict[tuple[str, str], tuple[list[bool], list[bool]]] = defaultdict(lambda: ([], []))
    for column, texts in enumerate([[extract_main_text(page.html) for page in pages], build_texts(pages)]):
        for index, (page, text) in enumerate(zip(pages, texts, strict=True)):
            collection = "published" if index < len(published) else "rendered"
            for item_type, renderer, is_exact in match_items(page, text):
                results[renderer if args.by_renderer and renderer else collection, item_type][column].append(is_exact)
    print("| Pages | Items | Count | After extraction | After a default build |\n|---|---|---|---|---|")
    for (collection, item_type), (extracted, built) in sorted(results.items()):
        count = len(extracted)
        print(f"| {collection} | {item_type} | {count} | {sum(extracted) / count:.3f} | {sum(built) / count:.3f} |")


if __name__ == "__main__":
    main()
