"""Compares tokenizers on the same text, and renders the comparison as a page."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from corpusmill.corpus.config.settings import wrap_in_list
from corpusmill.corpus.errors import UserError
from corpusmill.corpus.inspection.tokenizer_metrics import ComparedTokenizer, measure_tokenizers, merge_groups
from corpusmill.corpus.pages import extract_pages
from corpusmill.corpus.report.page import render_page
from corpusmill.corpus.report.token_samples import segment_text
from corpusmill.corpus.report.writing import parse_output_location
from corpusmill.corpus.schemas.records import DAMAGED

_ASSETS = ("corpus.css", "tokens.js", "tokenizer_comparison.js")


def compare_tokenizers(
    tokenizers: Sequence[str | Path],
    text: str | Path | Sequence[str | Path],
    *,
    example: str | None = None,
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Encodes the same documents with each tokenizer, and measures compression and coverage.

    Args:
        tokenizers: Corpora, model directories, vocabulary files or Hugging Face names. The first is the baseline.
        text: Files, directories or globs, in any format that a source reads.
        example: A text to show as each tokenizer splits it. By default, the start of the first document.
        out: Where to write a page with plots and examples: a name that ends in .html, or a directory.

    Returns:
        A dict whose `tokenizers` has an entry for each, in order. An entry has the metrics over all the text, the
        same by file and language under `texts`, and `example` as a list of (text, ids).
    """
    if isinstance(tokenizers, str | os.PathLike) or not tokenizers:
        raise UserError(f"tokenizers must be a list of at least one name, not {tokenizers!r}")
    destination = None if out is None else parse_output_location(str(out))
    compared = [ComparedTokenizer(str(name)) for name in tokenizers]
    patterns = wrap_in_list(text)
    groups = measure_tokenizers(compared, _read_documents(patterns))
    if not groups:
        raise UserError(f"there is no text in {', '.join(map(str, patterns))}")
    file_names = list(dict.fromkeys(file_name for file_name, _ in groups))
    keys = sorted(groups, key=lambda key: (file_names.index(key[0]), -groups[key].sizes[1]))  # most bytes first
    total, entries = merge_groups(list(groups.values())), []
    for index, tokenizer in enumerate(compared):
        texts = [
            {"file": file_name, "language": language}
            | _split_example(tokenizer, groups[file_name, language].example)
            | groups[file_name, language].compute_metrics(index, tokenizer)
            for file_name, language in keys
        ]
        entry = {"name": tokenizer.name, "kind": tokenizer.summary.kind, "vocab_size": tokenizer.summary.size}
        entry |= total.compute_metrics(index, tokenizer) | _split_example(tokenizer, example or groups[keys[0]].example)
        entries.append(entry | {"texts": texts})
    comparison = {"tokenizers": entries}
    if destination:
        directory, name = destination
        directory.write(name, render_page("Tokenizer comparison", comparison, _ASSETS))
    return comparison


def _read_documents(patterns: Sequence[str | Path]) -> Iterator[tuple[str, str]]:
    for page in extract_pages(patterns):
        if page.drop == DAMAGED:
            raise UserError(f"{page.file} is corrupt, so it cannot be compared on: {page.detail}")
        if page.text:
            yield page.file, page.text


def _split_example(tokenizer: ComparedTokenizer, text: str) -> dict[str, Any]:
    text = text.encode(errors="replace").decode()  # a command-line argument may have lone surrogates
    return {"example": segment_text(text, tokenizer.tokenizer.encode(text))}
