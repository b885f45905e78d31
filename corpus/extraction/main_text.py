"""The entry point of extraction: converts an HTML page to its main text.

markup.py reduces the page, blocks.py and structures.py segment it, model.py scores the blocks, block_selection.py
selects them, and markdown.py writes them. No rule or feature names a site. After a change to the blocks or the
features, retrain the model with tools/train_extractor.py.
A fragment or a plain document with no boilerplate markup is kept whole, and prose is never escaped. A formula with over
1 MiB of markup and no TeX source is omitted. A page in a two-byte encoding is garbled if it declares no charset and is
truncated inside its last character.
"""

from collections.abc import Sequence

from corpusmill.corpus.extraction.block_selection import select_blocks
from corpusmill.corpus.extraction.blocks import ParsedPage, parse_page
from corpusmill.corpus.extraction.encoding import UTF8_CONTENT_TYPE
from corpusmill.corpus.extraction.features import compute_block_statistics
from corpusmill.corpus.extraction.markdown import render_markdown
from corpusmill.corpus.extraction.markup import PageRefused
from corpusmill.corpus.extraction.model import load_classifier

__all__ = ["PageRefused", "extract_main_text", "extract_main_texts"]


def extract_main_text(html: bytes | str, content_type: str | None = None) -> str:
    """Extracts the main text of an HTML page as Markdown.

    Args:
        html: The page. Bytes are decoded as a browser decodes them.
        content_type: The HTTP `Content-Type` header, which may name the encoding. Ignored if `html` is a `str`.

    Returns:
        The main text, with one paragraph, heading or list item on each line, or "" if the page has none.

    Raises:
        PageRefused: If the page exceeds a size or depth limit.
    """
    [text] = extract_main_texts([(html, content_type)])
    if isinstance(text, PageRefused):
        raise text
    return text


def extract_main_texts(batch: Sequence[tuple[bytes | str, str | None]]) -> list[str | PageRefused]:
    """Returns the result or the error of `extract_main_text` for each pair of its arguments.

    Each phase runs on all pages before the next, which keeps its code and tables in the CPU's caches.
    """
    results: list[str | PageRefused] = [""] * len(batch)
    pages: dict[int, ParsedPage] = {}
    for index, (html, content_type) in enumerate(batch):
        if isinstance(html, str):
            html, content_type = html.encode(errors="replace"), UTF8_CONTENT_TYPE
        try:
            if len((page := parse_page(html, content_type)).blocks):
                pages[index] = page
        except PageRefused as error:
            results[index] = error
    statistics = list(map(compute_block_statistics, pages.values()))
    scores = list(map(load_classifier().score_blocks, pages.values(), statistics))
    masks = list(map(select_blocks, pages.values(), statistics, scores))
    for (index, page), page_statistics, kept in zip(pages.items(), statistics, masks, strict=True):
        results[index] = render_markdown(page, page_statistics.structures, kept)
    return results
