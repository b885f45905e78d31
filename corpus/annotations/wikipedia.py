"""Derives entities from a Wikipedia dump: the most linked proper names, with redirects and anchor texts as aliases.

The dump is parsed once, into a table of links. That table is read several times, so that memory holds only counts,
and only a few for each requested entity.

An anchor text must be used twice. Common words are excluded: articles that are mostly linked in lower case, and aliases
that the prose often has in lower case or links on under 5% of the pages that contain them. Without triples, each
article's first 50 links to entities have the relation `links_to`.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.corpus.annotations.boundaries import find_boundaries
from corpusmill.corpus.annotations.entities import KnowledgeGraph
from corpusmill.corpus.annotations.matching import NameMatcher, split_possessives
from corpusmill.corpus.readers.mediawiki import read_mediawiki
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.readers.wikitext import render_wikitext
from corpusmill.corpus.schemas.records import DAMAGED
from corpusmill.corpus.storage.files import InputFile
from corpusmill.corpus.text.character_references import decode_references

ARTICLE, REDIRECT, LINK = range(3)
# An article's row has its own title as `target`, and its prose as `text` if it is in the sample.
LINK_SCHEMA = pa.schema([("kind", pa.int8()), ("page", pa.string()), ("target", pa.string()), ("text", pa.string())])
LinkRow = tuple[int, str, str, str]

_LINK = re.compile(r"\[\[([^\[\]{}|<>\n]{1,200}+)(?:\|([^\[\]{}|<>\n]{1,100}+))?\]\]")
_NOT_ARTICLE = re.compile(
    r"#|^:|^[^\s:]+:(?! )|^(?i:file|image|category):|\((?:disambiguation|消歧[义義]|曖昧さ回避)\)"
)
_QUALIFIER = re.compile(r" \([^()]*\)$")
_COUNTS_PER_ENTITY = 5
_LINKS_PER_ARTICLE = 50  # triples; an article's first links are its most relevant
_SAMPLE_CHARACTERS, _SAMPLE_PAGE_CHARACTERS = 8_000_000, 20_000
_MIN_COMMON_PAGES = 5  # a text in fewer sampled pages is exempt from _MIN_LINK_PROBABILITY
_MIN_LINK_PROBABILITY = 0.05  # "keyphraseness" in Mihalcea and Csomai, 2007


def read_links(file: InputFile, on_corruption: Callable[[str], None]) -> Iterator[LinkRow]:
    """Yields the rows of LINK_SCHEMA in the dump `file`, and reports each corrupt region to `on_corruption`."""
    sampled_characters = 0
    for record in read_mediawiki(file, ReadOptions(keep_fields=("title",))):
        markup = str(record.body)
        if record.drop == DAMAGED:
            on_corruption(f"{file.name}, {record.detail}")
        elif record.drop == "redirect":
            yield from [(REDIRECT, str(record.detail), target, "") for target, _ in _parse_links(markup)][:1]
        elif not record.drop and not _NOT_ARTICLE.search(title := record.fields["title"]):
            prose = render_wikitext(markup)[:_SAMPLE_PAGE_CHARACTERS] if sampled_characters < _SAMPLE_CHARACTERS else ""
            sampled_characters += len(prose)
            yield ARTICLE, title, title, prose
            yield from ((LINK, title, target, text) for target, text in _parse_links(markup))


def _parse_links(markup: str) -> Iterable[tuple[str, str]]:
    """Returns the target and the anchor text of each distinct link to an article. Links to sections are skipped."""
    links: dict[tuple[str, str], None] = {}
    for raw_target, label in _LINK.findall(markup):
        target = " ".join(decode_references(raw_target).replace("_", " ").split())
        if target and not _NOT_ARTICLE.search(target):
            text = " ".join(decode_references(label).replace("'''", "").replace("''", "").split())
            links[target[0].upper() + target[1:], text or target] = None
    return links


def _count_most_frequent(keys: Iterable[Any], capacity: int) -> Counter[Any]:
    """Counts `keys`, exactly up to 2 * `capacity` distinct keys. Beyond that, the less frequent half is evicted."""
    counts: Counter[Any] = Counter()
    for key in keys:
        counts[key] += 1
        if len(counts) > 2 * capacity:
            counts = Counter(dict(counts.most_common(capacity)))
    return counts


@dataclass(frozen=True)
class _Alias:
    title: str
    links: int


def select_entities(read_rows: Callable[[int], Iterator[LinkRow]], limit: int, include_links: bool) -> KnowledgeGraph:
    """Returns the `limit` most linked entities, with their links as triples if `include_links`.

    Each call of `read_rows(kind)` iterates over all rows of that kind.
    """
    capacity = _COUNTS_PER_ENTITY * max(limit, 10_000)
    targets = _count_most_frequent((row[2] for kind in (ARTICLE, LINK) for row in read_rows(kind)), capacity)
    redirects = {page: target for _, page, target, _ in read_rows(REDIRECT) if page in targets}
    link_counts: Counter[str] = Counter()
    for target, count in targets.items():
        link_counts[redirects.get(target, target)] += count
    del targets
    link_counts = Counter(dict(link_counts.most_common(2 * limit + 1000)))  # many are removed as common words

    resolved = ((redirects.get(target, target), text) for _, _, target, text in read_rows(LINK))
    anchor_counts = _count_most_frequent((pair for pair in resolved if pair[0] in link_counts), capacity)
    redirect_titles = ((target, page) for _, page, target, _ in read_rows(REDIRECT) if target in link_counts)
    aliases = _resolve_aliases(
        _select_proper_names(link_counts, anchor_counts), anchor_counts, _count_most_frequent(redirect_titles, capacity)
    )
    by_title: dict[str, list[str]] = {title: [] for title in link_counts}
    for alias in _filter_common_aliases(aliases, read_rows(ARTICLE)):
        by_title[aliases[alias].title].append(alias)
    graph = KnowledgeGraph(
        dict([(title, title_aliases) for title, title_aliases in by_title.items() if title_aliases][:limit])
    )

    entity_ids = {title: entity_id for entity_id, title in enumerate(graph.aliases)}
    for page, page_links in groupby(read_rows(LINK) if include_links else (), itemgetter(1)):
        if page in entity_ids:
            tails = dict.fromkeys(entity_ids.get(redirects.get(row[2], row[2])) for row in page_links)
            for tail in [tail for tail in tails if tail is not None and tail != entity_ids[page]][:_LINKS_PER_ARTICLE]:
                graph.add_triple(entity_ids[page], "links_to", tail)
    return graph


def _select_proper_names(titles: Iterable[str], anchor_counts: Counter[tuple[str, str]]) -> set[str]:
    """Returns `titles` without the articles whose anchor text is mostly in lower case, such as [[water]]."""
    balance: Counter[str] = Counter()
    for (title, text), count in anchor_counts.items():
        balance[title] += -count if text.islower() else count
    return {title for title in titles if balance[title] >= 0 and any(map(str.isalpha, title))}


def _resolve_aliases(
    names: set[str], anchor_counts: Counter[tuple[str, str]], redirect_titles: Iterable[tuple[str, str]]
) -> dict[str, _Alias]:
    """Maps each text to the article that it links to most often. A text that is not a title needs two links."""
    titles = {(title, title) for title in names} | set(redirect_titles)
    trusted = (pair for pair, count in anchor_counts.items() if count > 1 or pair[1] == _QUALIFIER.sub("", pair[0]))
    aliases: dict[str, _Alias] = {}
    for title, text in sorted(titles.union(trusted), key=lambda pair: (-anchor_counts[pair], pair not in titles, pair)):
        if title in names and len(text) > 1 and not text.islower() and any(map(str.isalpha, text)):
            aliases.setdefault(text, _Alias(title, anchor_counts[title, text]))
    return aliases


def _filter_common_aliases(aliases: dict[str, _Alias], articles: Iterable[LinkRow]) -> Iterator[str]:
    """Yields the aliases, except those that the articles' prose often has in lower case or without a link."""
    sample, size, article_count = [], 0, 0
    for *_, prose in articles:
        article_count += 1
        if prose and size < _SAMPLE_CHARACTERS:
            sample.append(prose)
            size += len(prose)
    cased_counts = _count_pages(list(aliases), sample)
    lowercase_counts = _count_pages([alias.lower() for alias in aliases], sample)
    for (alias, entry), cased_count, lowercase_count in zip(
        aliases.items(), cased_counts, lowercase_counts, strict=True
    ):
        is_common_word = alias != alias.lower() and lowercase_count > 0 and 2 * lowercase_count >= cased_count
        is_rarely_linked = (
            cased_count >= _MIN_COMMON_PAGES
            and entry.links / article_count < _MIN_LINK_PROBABILITY * cased_count / len(sample)
        )
        if not (is_common_word or is_rarely_linked):
            yield alias


def _count_pages(names: Sequence[str], pages: Sequence[str]) -> list[int]:
    """Returns the number of `pages` that contain each of `names`."""
    distinct = pa.array(names, pa.large_string()).dictionary_encode()
    matcher = NameMatcher(distinct.dictionary, np.arange(len(distinct.dictionary)))
    counts = np.zeros(len(distinct.dictionary), np.int64)
    for page in pages:
        word_tokens = find_boundaries(split_possessives(pa.array([page])), np.zeros(1, bool))
        counts[np.unique(matcher.find_matches(word_tokens)[:, 2])] += 1
    return counts[distinct.indices.to_numpy()].tolist()
