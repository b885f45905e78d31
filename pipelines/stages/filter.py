"""Identifies each document's language, and applies the blocklist, its source's filters and redaction."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.filters.settings import Blocklist, FilterChain, LanguageSettings, UrlBlocklist
from corpusmill.corpus.redaction.settings import Redaction
from corpusmill.corpus.schemas.verdicts import (
    combine_chunks,
    create_edits,
    merge_edits,
    scatter_rows,
    to_mask,
    truncate_texts,
)
from corpusmill.corpus.text.hashing import hash_texts
from corpusmill.corpus.text.urls import hash_strings, normalize_urls
from corpusmill.pipelines.core.parts import PART_SCHEMA, Part, compute_target_bytes, group_by_size
from corpusmill.pipelines.core.tasks import Stage, Task, create_task
from corpusmill.pipelines.core.workspace import TaskWorkspace
from corpusmill.pipelines.stages.checks import check_input_loss
from corpusmill.pipelines.stages.extract import ExtractionResult
from corpusmill.pipelines.stages.robots import create_robots_stage, drop_excluded_records

if TYPE_CHECKING:  # so that the code of the recipe's other blocks is not in the tasks' keys
    from corpusmill.corpus.recipe.recipe import Recipe

_REDACTION_RULE = "redact_text"
# Small tables are joined up to this size. Each batch has a fixed cost, but its arrays are several times its size.
_BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class SourceFilters:
    """The settings that decide which of a source's records are kept, and what is redacted in them."""

    chain: FilterChain
    languages: tuple[str, ...] | None
    keep_short_texts: bool
    language_id: LanguageSettings
    blocklist: Blocklist | None
    redaction: Redaction
    parallel_languages: tuple[str, ...]  # of the two sides of parallel text, which are not verified
    keep_newlines: bool  # true for source code, whose text is exact


def create_filter_stage(extracted: Stage[ExtractionResult], recipe: "Recipe") -> Stage[Part]:
    """Returns the stage that turns extracted records into parts."""
    robots = [create_robots_stage(recipe.robots)] if recipe.robots else []
    return Stage("filter", "Filter", partial(_plan_parts, recipe), (extracted, *robots))


def create_source_filters(recipe: "Recipe", name: str) -> SourceFilters:
    """Returns the settings of the source `name`, whose defaults must be resolved."""
    source = recipe.sources[name]
    return SourceFilters(
        chain=source.filters or (),
        languages=recipe.get_languages(name),
        keep_short_texts=bool(source.keep_short_texts),
        language_id=recipe.language_id,
        blocklist=recipe.blocklist,
        redaction=source.get_redaction(),
        parallel_languages=tuple(source.parallel or ()),
        keep_newlines=source.format == "code",
    )


def _plan_parts(
    recipe: "Recipe", extracted: list[ExtractionResult], robots_indexes: Sequence[str] = ()
) -> Iterator[Task[Part]]:
    for name, source in recipe.sources.items():
        results = [result for result in extracted if result.source == name]
        check_input_loss(name, results, source.max_damaged_share)
        filters = create_source_filters(recipe, name)
        robots_index = robots_indexes[0] if robots_indexes and source.opt_outs != "ignore" else None
        part_bytes = compute_target_bytes(sum(size for result in results for _, size in result.tables))
        for result in _merge_small_results(results):
            for indices in group_by_size([size for _, size in result.tables], part_bytes):
                tables, sizes = zip(*result.tables[indices.start : indices.stop], strict=True)
                yield create_task(sum(sizes), filter_part, name, tables, result.field_types, filters, robots_index)


def _merge_small_results(results: Iterable[ExtractionResult]) -> list[ExtractionResult]:
    """Joins the `tables` of a file's consecutive spans up to _BATCH_BYTES, since every part has a fixed cost.

    Files are never joined, so a new one changes no other file's tasks.
    """
    merged: list[ExtractionResult] = []
    for result in results:
        if not result.file_count and result.field_types == merged[-1].field_types:
            tables = merged[-1].tables + result.tables
            if sum(size for _, size in tables) <= _BATCH_BYTES:
                merged[-1] = replace(merged[-1], tables=tables)
                continue
        merged.append(result)
    return merged


def filter_part(
    work: TaskWorkspace,
    source: str,
    extracted: Sequence[str],
    field_types: dict[str, list[str]],
    filters: SourceFilters,
    robots_index: str | None = None,
) -> Part:
    """Filters the tables that `extracted` refers to. It writes no unredacted, blocklisted or opted-out text."""
    tables = [work.read_table(reference) for reference in extracted]
    if robots_index:
        tables = [drop_excluded_records(work, table, robots_index) for table in tables]
    kept, records, verdicts = filter_tables(tables, filters)
    urls = combine_chunks(pa.concat_tables(tables)["url"])
    dropped = Counter(records["reason"].drop_null().to_pylist() + verdicts["reason"].drop_null().to_pylist())
    work.report_progress(0, records.num_rows)
    return Part(
        source=source,
        table=work.write_table("part.arrow", kept.combine_chunks()),
        rows=kept.num_rows,
        text_bytes=pc.sum(pc.binary_length(kept["text"]), min_count=0).as_py(),
        languages=dict(Counter(kept["language"].to_pylist())),
        dropped=dict(dropped),
        kept=kept.num_rows,
        records=_write_records(work, records, verdicts, _find_blocked(urls, records, verdicts, filters)),
        field_types=field_types,
        redaction=filters.redaction,
    )


def filter_tables(tables: Sequence[pa.Table], filters: SourceFilters) -> tuple[pa.Table, pa.Table, pa.Table]:
    """Returns the kept rows of PART_SCHEMA, every record's redacted metadata, and each readable record's verdict."""
    from corpusmill.corpus.redaction.records import redact_metadata

    groups = group_by_size([table.nbytes for table in tables], _BATCH_BYTES)
    batches = (pa.concat_tables(tables[group.start : group.stop]) for group in groups)
    verdicts = pa.concat_tables(
        _compute_verdicts(batch.filter(batch["reason"].is_null()), filters) for batch in batches
    )
    records = pa.concat_tables(tables).drop_columns("text")
    urls = combine_chunks(records["url"])
    records = redact_metadata(records, filters.redaction)
    # Of the URL as it was read, so that `explain` finds a page whose URL is redacted.
    records = records.append_column("url_hash", hash_strings(normalize_urls(urls)))
    readable_records = records.filter(records["reason"].is_null())

    columns: Mapping[str, pa.ChunkedArray] = {
        name: (verdicts if name in verdicts.column_names else readable_records)[name] for name in PART_SCHEMA.names[:-1]
    }
    kept = pa.table(columns).filter(pc.is_null(verdicts["reason"]))
    kept = kept.append_column("text_hash", [hash_texts(kept["text"].to_pylist())]).cast(PART_SCHEMA)
    return kept, records, verdicts


def _compute_verdicts(records: pa.Table, filters: SourceFilters) -> pa.Table:
    """Returns the columns of `apply_filters` for `records`, with `text` redacted, and each text's size in `bytes`."""
    from corpusmill.corpus.filters.chain import apply_filters
    from corpusmill.corpus.filters.pairs import filter_pairs
    from corpusmill.corpus.redaction.records import redact_texts

    texts, urls, chain = _render_texts(records), records["url"].combine_chunks(), filters.chain
    apply = partial(apply_filters, urls=urls, chain=chain, language_id=filters.language_id, blocklist=filters.blocklist)
    if filters.parallel_languages:
        verdicts = filter_pairs(texts, filters.parallel_languages, partial(apply, languages=None))
    else:
        verdicts = apply(
            texts,
            languages=filters.languages,
            keep_short_texts=filters.keep_short_texts,
            keep_newlines=filters.keep_newlines,
            is_sample=to_mask(records["is_sample"]),
        )
    # A `pii` filter at the end of the chain has already masked both the kept and the dropped texts.
    pending_masks = tuple(mask for mask in filters.redaction.masks if mask not in chain[-1:])
    redacted_texts = redact_texts(verdicts["text"], urls, replace(filters.redaction, masks=pending_masks))
    rows = np.flatnonzero(to_mask(pc.not_equal(redacted_texts, verdicts["text"])) if pending_masks else [])
    edits = create_edits(len(texts), rows, pa.repeat(_REDACTION_RULE, len(rows)), np.ones(len(rows), np.int32))
    columns = dict(zip(verdicts.column_names, verdicts.columns, strict=True))
    edits = merge_edits([combine_chunks(columns["edits"]), edits])
    return pa.table(columns | {"text": redacted_texts, "edits": edits, "bytes": pc.binary_length(texts)})


def _find_blocked(urls: pa.Array, records: pa.Table, verdicts: pa.Table, filters: SourceFilters) -> np.ndarray:
    """Returns which `urls` any blocklist holds. `verdicts` has the answer for the `records` that the reader kept."""
    from corpusmill.corpus.filters.url_blocklist import match_urls

    is_blocked, is_readable = np.zeros(len(urls), bool), records["reason"].is_null().to_numpy()
    is_blocked[is_readable] = verdicts["is_blocked"].to_numpy()
    for settings in (filters.blocklist, *filters.chain):
        for rule in match_urls(urls.filter(~is_readable), settings) if isinstance(settings, UrlBlocklist) else ():
            is_blocked[~is_readable] |= rule.failed
    return is_blocked


def _write_records(work: TaskWorkspace, records: pa.Table, verdicts: pa.Table, is_blocked: np.ndarray) -> str:
    """Saves every record with its verdict so far. `verdicts` has a row for each record that the reader kept."""
    is_readable, is_rejected = records["reason"].is_null().to_numpy(), verdicts["reason"].is_valid().to_numpy()
    columns = {name: combine_chunks(records[name]) for name in ("id", "url", "url_hash", "provenance")}
    columns["detail"] = pc.if_else(is_blocked, None, combine_chunks(records["detail"]))
    columns |= {
        name: scatter_rows(verdicts[name], is_readable)
        for name in verdicts.column_names
        if name not in ("text", "script", "is_blocked")
    }
    columns["id_hash"] = hash_strings(columns["id"])
    has_text = np.zeros(len(records), bool)
    has_text[is_readable] = is_rejected & ~is_blocked[is_readable]
    texts, reasons = combine_chunks(verdicts["text"].filter(has_text[is_readable])), columns["reason"].filter(has_text)
    texts, is_truncated = truncate_texts(texts, columns["id_hash"].filter(has_text), reasons)
    columns["reason"] = pc.coalesce(combine_chunks(records["reason"]), columns["reason"])
    columns |= {"text": scatter_rows(texts, has_text), "truncated": scatter_rows(is_truncated, has_text)}
    return work.write_table("records.arrow", pa.table(columns))


def _render_texts(records: pa.Table) -> pa.Array:
    """Returns the records' texts, with wikitext converted to plain text."""
    if not pc.any(records["is_wikitext"]).as_py():
        return records["text"].combine_chunks()
    from corpusmill.corpus.readers.wikitext import render_wikitext

    rows = zip(records["text"].to_pylist(), records["is_wikitext"].to_pylist(), strict=True)
    return pa.array([render_wikitext(text) if is_wikitext else text for text, is_wikitext in rows], pa.large_string())
