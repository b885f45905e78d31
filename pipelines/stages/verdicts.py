"""Merges every stage's verdict on each record into verdicts/, lists the duplicates, and summarizes both."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.inspection.stages import find_stage, list_filter_stages
from corpusmill.corpus.inspection.summaries import MAX_EXCERPT_CHARACTERS, ExcerptGetter, summarize_verdicts
from corpusmill.corpus.recipe.recipe import Recipe
from corpusmill.corpus.redaction.settings import Replacements
from corpusmill.corpus.schemas.documents import PROVENANCE
from corpusmill.corpus.schemas.scores import UNIT_RANGE, ScoreRange
from corpusmill.corpus.schemas.verdicts import (
    SHORT_CHARACTERS,
    VERDICT_SCHEMA,
    VERDICTS,
    combine_chunks,
    merge_edits,
    scatter_rows,
    to_mask,
    truncate_texts,
    write_verdicts,
)
from corpusmill.corpus.text.urls import extract_domains, normalize_urls
from corpusmill.pipelines.core.base_corpus import BaseCorpus
from corpusmill.pipelines.core.outputs import DocumentFileGroup, Output, describe_output
from corpusmill.pipelines.core.parts import Part, compute_target_bytes, find_score_range, group_by_size
from corpusmill.pipelines.core.sidecars import read_part, read_verdict
from corpusmill.pipelines.core.step import Step, TextMatcher
from corpusmill.pipelines.core.step_columns import (
    DROP_COLUMNS,
    STANDARD_COLUMNS,
    count_values,
    name_verdict_columns,
    parse_type,
)
from corpusmill.pipelines.core.tasks import Stage, Task, create_task
from corpusmill.pipelines.core.workspace import TaskWorkspace, Workspace
from corpusmill.pipelines.stages.documents import group_document_files

TITLE = "Statistics"
_RECORD_BYTES = 1000  # the memory for one row of verdicts

Columns = dict[str, pa.Array]


@dataclass(frozen=True)
class VerdictFiles:
    """One file of verdicts/, the matching one of duplicates/, and their summary."""

    source: str
    outputs: list[Output]
    summary: str  # reference to a packed VerdictSummary
    dropped: dict[str, int]  # record count by reason


@dataclass(frozen=True)
class PartLocation:
    """The rows of a table of locations that describe one part's kept documents."""

    locations: str  # as in DocumentFileGroup
    offset: int
    count: int


@dataclass(frozen=True)
class VerdictContext:
    """What the task that writes one source's verdicts needs to know of the build."""

    filter_stages: list[str]
    # Other sources' redaction, since a dropped duplicate may be a copy of a page that they redact.
    duplicate_masks: list[Replacements] = field(default_factory=list)
    # For examples, since a pair may show a redacted page beside its copy from another source.
    all_masks: list[Replacements] = field(default_factory=list)
    step_columns: dict[str, dict[str, tuple[str, str]]] = field(default_factory=dict)  # see name_verdict_columns
    removed_text_indexes: list[tuple[Step, Any]] = field(default_factory=list)
    score_range: ScoreRange = UNIT_RANGE


def create_verdicts_stage(
    parts: Stage[Part],
    documents: Stage[DocumentFileGroup],
    recipe: Recipe,
    removed_text_indexes: Sequence[tuple[Step, Stage[Any]]],
    base: BaseCorpus | None,
) -> Stage[VerdictFiles]:
    """Returns the stage that writes verdicts/ and duplicates/, whose files follow those of `base`."""
    redactions = {name: source.get_redaction() for name, source in recipe.sources.items()}
    full_masks = {name: () if redaction.web_records_only else redaction.masks for name, redaction in redactions.items()}
    written_recipe, contexts = recipe.serialize(), {}
    for name, source_masks in full_masks.items():
        other_masks = dict.fromkeys(mask for masks in full_masks.values() for mask in masks if mask not in source_masks)
        contexts[name] = VerdictContext(list_filter_stages(written_recipe, name), [*other_masks], recipe.list_masks())
    plan = partial(_plan_files, contexts, base, [step for step, _ in removed_text_indexes])
    return Stage("verdicts", TITLE, plan, (parts, documents, *(stage for _, stage in removed_text_indexes)))


def _plan_files(
    contexts: Mapping[str, VerdictContext],
    base: BaseCorpus | None,
    steps: list[Step],
    parts: list[Part],
    documents: list[DocumentFileGroup],
    *indexes: list[Any],
) -> Iterator[Task[VerdictFiles]]:
    locations = {}
    for (_, _, file_parts), file_group in zip(group_document_files(parts), documents, strict=True):
        offset = 0
        for part in file_parts:
            locations[part.table] = PartLocation(file_group.locations, offset, part.kept)
            offset += part.kept
    step_columns, score_range = name_verdict_columns(parts), find_score_range(parts, base.score_range if base else None)
    first_indices = base.compute_next_indices(VERDICTS) if base else {}
    step_indexes = [(step, index) for step, [index] in zip(steps, indexes, strict=True)]
    for source, group in groupby(parts, lambda part: part.source):
        context = replace(
            contexts[source], step_columns=step_columns, removed_text_indexes=step_indexes, score_range=score_range
        )
        source_parts = list(group)
        sizes = [
            (part.kept + sum(part.dropped.values())) * _RECORD_BYTES + part.text_bytes // 4 for part in source_parts
        ]
        ranges = group_by_size(sizes, compute_target_bytes(sum(sizes)))
        for file_index, indices in enumerate(ranges, first_indices.get(source, 0)):
            file_parts, size = source_parts[indices.start : indices.stop], sum(sizes[indices.start : indices.stop])
            file_locations = [locations[part.table] for part in file_parts if part.kept]
            yield create_task(size, write_verdict_files, file_index, file_parts, file_locations, context)


def write_verdict_files(
    work: TaskWorkspace, file_index: int, parts: list[Part], locations: list[PartLocation], context: VerdictContext
) -> VerdictFiles:
    """Writes the verdicts on the records of `parts`, their duplicates and their summary."""
    table, get_excerpt = gather_verdicts(work, parts, locations, context)
    return save_verdicts(work, parts[0].source, file_index, table, get_excerpt, context)


def save_verdicts(
    work: TaskWorkspace,
    source: str,
    file_index: int,
    table: pa.Table,
    get_excerpt: ExcerptGetter,
    context: VerdictContext,
) -> VerdictFiles:
    """Writes the verdicts `table`, its duplicates, and its summary."""

    def write_output(directory: str, rows: pa.Table) -> Output:
        path, reference = work.create_file(f"{directory}.parquet")
        write_verdicts(path, rows)
        final_path = f"{directory}/{source}/{file_index:05}-{{checksum}}.parquet"
        return describe_output(path, reference, final_path, source, len(rows))

    duplicates = _select_duplicates(table)
    outputs = [write_output(VERDICTS, table), *([write_output("duplicates", duplicates)] if duplicates else [])]
    summary = summarize_verdicts(table, get_excerpt, context.all_masks, context.score_range)
    work.report_progress(0, len(table))
    dropped = count_values(combine_chunks(table["reason"]))
    return VerdictFiles(source, outputs, work.write_table("summary.arrow", summary.pack()), dropped)


def gather_verdicts(
    work: Workspace, parts: Sequence[Part], locations: Sequence[PartLocation], context: VerdictContext
) -> tuple[pa.Table, Callable[[int], tuple[str, bool]]]:
    """Returns the verdicts, and a function from a row index to its text as an example and whether that is truncated.

    Neither holds text that a step removes, even of a document that was dropped before it reached that step.
    """
    matchers = [step.load_text_matcher(work, index) for step, index in context.removed_text_indexes]

    def match_removed_text(texts: pa.Array) -> np.ndarray:
        masks = [match(texts.cast(pa.large_string()).fill_null("")) for match in matchers]
        return np.any([np.zeros(len(texts), bool), *masks], axis=0)

    records = pa.concat_tables(work.read_table(part.records) for part in parts)
    columns = {name: pa.nulls(len(records), VERDICT_SCHEMA.field(name).type) for name in VERDICT_SCHEMA.names}
    columns |= {name: combine_chunks(records[name]) for name in records.column_names}
    is_in_part = to_mask(columns["reason"].is_null())  # it passed the filters
    texts = pa.concat_tables(read_part(work, part, ["text"]) for part in parts)["text"]
    columns |= _describe_origins(parts[0].source, columns, context.filter_stages)
    step_schema = _merge_step_verdicts(work, parts, columns, is_in_part, context.step_columns)
    published = (pair for step_columns in context.step_columns.values() for pair in step_columns.items())
    standard_names = {verdict_name for name, (verdict_name, _) in published if name in STANDARD_COLUMNS}
    for name in set(step_schema.names) - standard_names:
        if columns[name].type == pa.string():
            columns[name] = _sanitize_strings(columns[name], columns, context, match_removed_text)
    columns |= _select_dropped_texts(columns, texts, is_in_part, context, match_removed_text)
    columns |= _read_locations(work, locations, to_mask(columns["reason"].is_null()))
    schema = pa.schema(
        [*VERDICT_SCHEMA, *(column for column in step_schema if column.name not in VERDICT_SCHEMA.names)]
    )
    part_rows = is_in_part.cumsum() - 1

    def get_excerpt(row: int) -> tuple[str, bool]:
        if not is_in_part[row]:
            return columns["text"][row].as_py() or "", bool(columns["truncated"][row].as_py())
        text = texts[part_rows[row]].as_py()
        is_withheld = columns["reason"][row].is_valid and (
            not columns["text"][row].is_valid or match_removed_text(pa.array([text[:MAX_EXCERPT_CHARACTERS]]))[0]
        )
        return "" if is_withheld else text, False

    return pa.table([columns[name] for name in schema.names], schema=schema), get_excerpt


def _merge_step_verdicts(
    work: Workspace,
    parts: Sequence[Part],
    columns: Columns,
    is_in_part: np.ndarray,
    step_columns: Mapping[str, Mapping[str, tuple[str, str]]],
) -> pa.Schema:
    """Adds the steps' drops, edits and columns to `columns`, and returns the fields that steps have written."""
    fields, edits = {}, [columns["edits"]]
    for label, published_columns in step_columns.items():
        has_step = any(sidecar.step == label for sidecar in parts[0].sidecars)
        tables = [read_verdict(work, part, label) for part in parts if has_step]

        def read_column(name: str, column_type: pa.DataType, tables: list[pa.Table] = tables) -> pa.Array:
            if not any(name in table.column_names for table in tables):
                return pa.nulls(len(is_in_part), column_type)
            chunks = [table[name] if name in table.column_names else pa.nulls(len(table)) for table in tables]
            chunks = [combine_chunks(chunk).cast(column_type, safe=False) for chunk in chunks]
            return scatter_rows(pa.concat_arrays(chunks), is_in_part)

        drop_columns = {name: read_column(name, columns[name].type) for name in DROP_COLUMNS}
        is_dropped = drop_columns["reason"].is_valid()
        for name, values in (drop_columns | {"stage": label}).items():
            columns[name] = pc.if_else(is_dropped, values, columns[name])
        if drop_columns["detail"].null_count < len(is_in_part):
            fields["detail"] = pa.string()
        edits.append(read_column("edits", columns["edits"].type))
        for name, (verdict_name, type_name) in published_columns.items():
            if verdict_name:
                values = read_column(name, parse_type(type_name))
                if name in STANDARD_COLUMNS:
                    columns[name] = pc.coalesce(values, columns[name])
                if verdict_name not in STANDARD_COLUMNS:
                    columns[verdict_name], fields[verdict_name] = values, values.type
    columns["edits"] = merge_edits(edits)
    return pa.schema(fields)


def _sanitize_strings(
    strings: pa.Array, columns: Columns, context: VerdictContext, match_removed_text: TextMatcher
) -> pa.Array:
    """Returns the start of the strings that a step returned, under the rules for dropped texts: they may quote one."""
    strings = pc.utf8_slice_codeunits(_redact_duplicates(strings, columns, context), 0, SHORT_CHARACTERS)
    is_withheld = to_mask(columns["benchmark"].is_valid()) | match_removed_text(strings)
    return pc.if_else(is_withheld, None, strings)


def _redact_duplicates(strings: pa.Array, columns: Columns, context: VerdictContext) -> pa.Array:
    from corpusmill.corpus.redaction.masking import apply_masks

    is_duplicate = columns["duplicate_of"].is_valid()
    if not context.duplicate_masks or not is_duplicate.true_count:
        return strings
    redacted = apply_masks(strings.filter(is_duplicate), context.duplicate_masks)
    return pc.replace_with_mask(strings, is_duplicate, redacted)


def _select_dropped_texts(
    columns: Columns,
    part_texts: pa.ChunkedArray,
    is_in_part: np.ndarray,
    context: VerdictContext,
    match_removed_text: TextMatcher,
) -> Columns:
    """Returns `text` and `truncated`. The filters' drops have their text in `columns`, the steps' in `part_texts`."""
    is_dropped = to_mask(columns["reason"].is_valid())
    step_texts = scatter_rows(part_texts.filter(is_dropped[is_in_part]), is_dropped & is_in_part)
    texts = _redact_duplicates(pc.coalesce(columns["text"], step_texts), columns, context).filter(is_dropped)
    texts, is_truncated = truncate_texts(texts, *(columns[name].filter(is_dropped) for name in ("id_hash", "reason")))
    is_withheld = to_mask(columns["benchmark"].filter(is_dropped).is_valid()) | match_removed_text(texts)
    texts, is_truncated = pc.if_else(is_withheld, None, texts), pc.if_else(is_withheld, False, is_truncated)
    is_truncated = to_mask(scatter_rows(is_truncated, is_dropped)) | to_mask(columns["truncated"])
    return {"text": scatter_rows(texts, is_dropped), "truncated": pa.array(is_truncated)}


def _read_locations(work: Workspace, locations: Sequence[PartLocation], is_kept: np.ndarray) -> Columns:
    """Returns the columns that say where each kept document is in documents/ and in the shards."""
    if not locations:
        return {}
    read_table = cache(work.read_table)
    rows = pa.concat_tables(
        read_table(location.locations).slice(location.offset, location.count) for location in locations
    )
    return {name: scatter_rows(rows[name], is_kept) for name in rows.column_names}


def _select_duplicates(verdicts: pa.Table) -> pa.Table:
    rows = verdicts.select(["id", "url", "duplicate_of", "similarity"])
    rows = rows.add_column(2, "provenance", verdicts.select([field.name for field in PROVENANCE]).to_struct_array())
    return rows.filter(rows["duplicate_of"].is_valid())


def _describe_origins(source: str, columns: Columns, filter_stages: list[str]) -> Columns:
    """Returns the columns that say where each record came from, and which reader or filter dropped it."""
    domains, reasons = extract_domains(normalize_urls(columns["url"])), columns["reason"].dictionary_encode()
    stages = [find_stage(reason, filter_stages) for reason in reasons.dictionary.to_pylist()]
    return {field.name: columns["provenance"].field(field.name) for field in PROVENANCE} | {
        "source": pa.repeat(source, len(reasons)),
        "domain": domains.dictionary.take(domains.indices),
        "bytes": columns["bytes"].fill_null(0),
        "stage": pa.array(stages, pa.string()).take(reasons.indices),
    }
