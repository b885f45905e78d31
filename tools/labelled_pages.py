"""Labelled pages for training and evaluating the extractor, and the evaluation metrics."""

import hashlib
import html
import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow.parquet as pq

from corpusmill.corpus.text.scripts import CJK_LETTERS

NGRAM_SIZE = 4

_TOKEN = re.compile(rf"[{CJK_LETTERS}]|[^\W{CJK_LETTERS}]+")
_ARTICLE_BODY = re.compile(rb'"articleBody"\s*:\s*("(?:[^"\\]|\\.)*")')


@dataclass(frozen=True)
class LabelledPage:
    """A page with its gold text, or with snippets that must and must not be extracted."""

    key: str
    collection: str
    site: str
    page_type: str | None
    html: bytes
    gold: str
    must_have: list[str]
    must_not_have: list[str]

    def assign_fold(self, fold_count: int, salt: str) -> int:
        """Returns the page's fold. All pages of a site share one fold, in every collection."""
        return int.from_bytes(hashlib.sha256(f"{salt} {self.site}".encode()).digest()[:4]) % fold_count


def load_pages(data_directory: Path) -> list[LabelledPage]:
    """Loads every collection in `data_directory`/pages."""
    paths = sorted((data_directory / "pages").glob("*.parquet"))
    if not paths:
        raise FileNotFoundError(f"{data_directory}/pages has no .parquet file; run benchmarks/download_data.py")
    return [
        LabelledPage(
            key=f"{path.stem}/{row['id']}",
            collection=path.stem,
            site=_parse_site(row["url"]) or row["id"],
            page_type=row["page_type"],
            html=row["html"],
            gold=row["gold"] or (_parse_article_body(row["html"]) if path.stem == "fundus" else ""),
            must_have=row["must_have"] or [],
            must_not_have=row["must_not_have"] or [],
        )
        for path in paths
        for row in pq.read_table(path).to_pylist()
    ]


def read_held_out_rows(data_directory: Path, name: str, split: str) -> list[dict]:
    """Returns the labelled rows in one half of a collection that is never trained on.

    `split` is "dev" or "test". Extraction's rules are tuned on the "dev" half only.
    """
    rows = pq.read_table(data_directory / "more-pages" / f"{name}.parquet").to_pylist()
    is_test = split == "test"
    return [row for row in rows if row["gold"] and hashlib.sha256(row["id"].encode()).digest()[0] % 2 == is_test]


def _parse_site(url: str | None) -> str:
    """Returns the registered domain without its suffix, so news.example.co.uk and example.com are one site."""
    parts = (urlsplit((url or "").strip()).hostname or "").split(".")[:-1]
    if len(parts) > 1 and parts[-1] in {"ac", "co", "com", "edu", "go", "gov", "ne", "net", "or", "org"}:
        parts.pop()
    return parts[-1] if parts else ""


def _parse_article_body(page: bytes) -> str:
    """Returns the JSON-LD `articleBody` of `page`, or "" if it has fewer than 150 tokens."""
    match = _ARTICLE_BODY.search(page)
    try:
        body = json.loads(match[1].decode(errors="replace"), strict=False) if match else ""
    except json.JSONDecodeError:
        return ""
    body = re.sub(r"<[^>]*>", " ", html.unescape(html.unescape(body)))
    return body if len(split_tokens(body)) >= 150 else ""


def split_tokens(text: str) -> list[str]:
    """Splits `text` into lowercase words and single CJK characters."""
    return _TOKEN.findall(text.lower())


def build_ngrams(words: list[str]) -> list[tuple[str, ...]]:
    """Returns the n-grams of `words`. A shorter sequence is one n-gram."""
    return list(zip(*(words[start:] for start in range(NGRAM_SIZE)), strict=False)) or ([tuple(words)] if words else [])


def compute_ngram_f1(text: str, gold: str) -> float:
    """Returns the F1 of the n-grams of `text` against those of `gold`."""
    actual, expected = Counter(build_ngrams(split_tokens(text))), Counter(build_ngrams(split_tokens(gold)))
    return 2 * (actual & expected).total() / max(actual.total() + expected.total(), 1)


def normalize_whitespace(text: str) -> str:
    """Replaces each run of whitespace with one space."""
    return " ".join(text.split())


def compute_snippet_f1(texts: list[str], pages: list[LabelledPage]) -> float:
    """Returns the micro-averaged F1 over all snippets, as trafilatura's evaluation defines it."""
    true_positives = false_negatives = false_positives = 0
    for text, page in zip(map(normalize_whitespace, texts), pages, strict=True):
        hits = sum(normalize_whitespace(snippet) in text for snippet in page.must_have)
        true_positives, false_negatives = true_positives + hits, false_negatives + len(page.must_have) - hits
        false_positives += sum(normalize_whitespace(snippet) in text for snippet in page.must_not_have)
    return 2 * true_positives / (2 * true_positives + false_negatives + false_positives)
