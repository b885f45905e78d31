"""Summaries of verdicts. Each has a bounded size, and any number of one source's summaries merge into one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.inspection.hyperloglog import compute_registers
from corpusmill.corpus.inspection.models import DocumentExample
from corpusmill.corpus.inspection.rule_locations import describe_location, has_location
from corpusmill.corpus.redaction.settings import Replacements
from corpusmill.corpus.schemas.records import DAMAGED
from corpusmill.corpus.schemas.scores import UNIT_RANGE, ScoreRange, assign_score_bins
from corpusmill.corpus.schemas.verdicts import VERDICT_SCHEMA, combine_chunks, select_lowest_keys
from corpusmill.corpus.text.urls import hash_strings

MAX_DOMAINS = 20_000
EXAMPLE_COUNT = 5  # of each reason, score bin and benchmark, and of kept documents
PAIR_CANDIDATE_COUNT = 50
EXCERPT_CHARACTERS = 2000
_MAX_ADDRESS_CHARACTERS = 320
MAX_EXCERPT_CHARACTERS = EXCERPT_CHARACTERS + _MAX_ADDRESS_CHARACTERS
_MAX_LABEL_CHARACTERS = 2000  # of a URL or a detail
_COUNT_KEYS = ["language", "stage", "reason", "length", "score"]
_EXAMPLE_COLUMNS = [field.name for field in fields(DocumentExample) if field.name not in ("text", "truncated")]
_COLUMN_STATISTICS = pa.schema(
    {"column": pa.string(), "documents": pa.int64(), "sum": pa.float64(), "min": pa.float64(), "max": pa.float64()}
)

ExcerptGetter = Callable[[int], tuple[str, bool]]  # from a row index to its text and whether that is truncated


@dataclass(frozen=True)
class VerdictSummary:
    """Mergeable statistics of some verdicts of one source."""

    counts: pa.Table  # documents, bytes and kept_bytes, by _COUNT_KEYS
    domains: pa.Table  # domain, read and kept, for the domains with most records
    domain_error: pa.Table  # one row, whose `read` bounds the records that a domain lost by omission from `domains`
    registers: pa.Table  # the HyperLogLog of the kept documents' domains
    damage: pa.Table  # file, records and detail
    edits: pa.Table  # rule, documents and count
    columns: pa.Table  # _COLUMN_STATISTICS of each custom column
    examples: pa.Table  # a DocumentExample's columns; each `category` and `group` has the rows of lowest `key`

    def pack(self) -> pa.Table:
        """Returns all tables as one row, so that they fit in one file."""
        tables = {name: combine_chunks(table.to_struct_array()) for name, table in vars(self).items()}
        return pa.table({name: pa.ListArray.from_arrays([0, len(rows)], rows) for name, rows in tables.items()})

    @classmethod
    def unpack(cls, packed: pa.Table) -> Self:
        """Reverses `pack`."""
        return cls(**{name: pa.Table.from_struct_array(packed[name][0].values) for name in packed.column_names})


def summarize_verdicts(
    verdicts: pa.Table, get_excerpt: ExcerptGetter, masks: Sequence[Replacements], score_range: ScoreRange = UNIT_RANGE
) -> VerdictSummary:
    """Returns the summary of `verdicts`, with `masks` applied to its examples and scores binned over `score_range`."""
    quality = verdicts["quality"].to_numpy().astype(np.float64)
    score_bins = assign_score_bins(quality, score_range)
    rows = verdicts.select(VERDICT_SCHEMA.names).append_column("score", pa.array(score_bins, mask=np.isnan(quality)))
    rows = rows.append_column("length", [np.frexp(verdicts["bytes"].to_numpy())[1]])  # the bit length
    for name, values in {"documents": np.ones(len(rows), np.int64), "kept": rows["reason"].is_null()}.items():
        rows = rows.append_column(name, pc.cast(values, pa.int64()))

    web_rows = rows.select(["domain", "documents", "kept"]).rename_columns({"documents": "read"}).drop_null()
    domains = _aggregate(web_rows, ["domain"], read="sum", kept="sum")
    kept_domains = combine_chunks(domains["domain"].filter(pc.greater(domains["kept"], 0)))
    damaged = rows.select(["file", "documents", "detail"]).filter(pc.equal(rows["reason"], DAMAGED))
    edits = pa.Table.from_struct_array(combine_chunks(rows["edits"]).flatten())
    edits = edits.append_column("documents", pa.array(np.ones(len(edits), np.int64)))
    custom_names = [name for name in verdicts.column_names if name not in VERDICT_SCHEMA.names]
    return VerdictSummary(
        _aggregate(rows, _COUNT_KEYS, documents="sum", bytes="sum", kept_bytes="sum"),
        *_limit_domains(domains, 0),
        compute_registers(hash_strings(kept_domains).to_numpy()),
        _aggregate(damaged.rename_columns({"documents": "records"}), ["file"], records="sum", detail="min"),
        _aggregate(edits, ["rule"], documents="sum", count="sum"),
        pa.Table.from_pylist([_summarize_column(name, verdicts[name]) for name in custom_names], _COLUMN_STATISTICS),
        _select_examples(rows, get_excerpt, masks),
    )


def merge_summaries(summaries: Sequence[VerdictSummary]) -> VerdictSummary:
    """Returns the summary of all the verdicts that `summaries` cover."""
    merged = VerdictSummary(
        *map(pa.concat_tables, zip(*(vars(summary).values() for summary in summaries), strict=True))
    )
    keys, categories, groups = (merged.examples[name] for name in ("key", "category", "group"))
    example_rows = [
        _select_example_rows(category, keys.to_numpy(), pc.if_else(pc.equal(categories, category), groups, None))
        for category in sorted(pc.unique(categories).to_pylist())
    ]
    domains = _aggregate(merged.domains, ["domain"], read="sum", kept="sum")
    return VerdictSummary(
        _aggregate(merged.counts, _COUNT_KEYS, documents="sum", bytes="sum", kept_bytes="sum"),
        *_limit_domains(domains, pc.sum(merged.domain_error["read"]).as_py()),
        _aggregate(merged.registers, ["register"], rank="max"),
        _aggregate(merged.damage, ["file"], records="sum", detail="min"),
        _aggregate(merged.edits, ["rule"], documents="sum", count="sum"),
        _aggregate(merged.columns, ["column"], documents="sum", sum="sum", min="min", max="max"),
        merged.examples.take(np.concatenate(example_rows)),
    )


def _aggregate(rows: pa.Table, keys: list[str], **functions: str) -> pa.Table:
    """Groups `rows` by `keys`, and replaces each column named in `functions` by that aggregate of it."""
    grouped = rows.select([*keys, *functions]).group_by(keys, use_threads=False).aggregate(list(functions.items()))
    return grouped.rename_columns({f"{name}_{function}": name for name, function in functions.items()})


def _summarize_column(name: str, column: pa.ChunkedArray) -> dict[str, object]:
    """Returns a row of _COLUMN_STATISTICS. Only finite numbers count, and a boolean is 0 or 1."""
    if column.type in (pa.string(), pa.null()):
        return {"column": name, "documents": len(column) - column.null_count}
    values = column.cast(pa.float64(), safe=False)
    values = values.filter(pc.is_finite(values))
    return {"column": name, "documents": len(values), "sum": pc.sum(values).as_py(), **pc.min_max(values).as_py()}


def _limit_domains(domains: pa.Table, max_error: int) -> tuple[pa.Table, pa.Table]:
    """Returns the MAX_DOMAINS domains with most records, and `max_error` plus the largest count left out."""
    if len(domains) > MAX_DOMAINS:
        read_counts = domains["read"].to_numpy()
        order = np.argsort(-read_counts, kind="stable")
        domains, max_error = domains.take(order[:MAX_DOMAINS]), max_error + int(read_counts[order[MAX_DOMAINS]])
    return domains, pa.table({"read": [max_error]})


def _select_example_rows(category: str, keys: np.ndarray, groups: pa.ChunkedArray) -> np.ndarray:
    """Returns the rows of lowest key. Both sides of a duplicate pair have the original's key, so no join is needed."""
    if category != "copy":
        count = {"original": PAIR_CANDIDATE_COUNT, "language": 1}.get(category, EXAMPLE_COUNT)
        return select_lowest_keys(keys, groups, count)
    rows = np.flatnonzero(groups.is_valid())
    return rows[np.unique(keys[rows], return_index=True)[1][:PAIR_CANDIDATE_COUNT]]


def _select_examples(rows: pa.Table, get_excerpt: ExcerptGetter, masks: Sequence[Replacements]) -> pa.Table:
    from corpusmill.corpus.redaction.masking import apply_masks

    id_hashes = rows["id_hash"].to_numpy()
    original_hashes = hash_strings(combine_chunks(rows["duplicate_of"])).fill_null(0).to_numpy()
    categories = {  # each row's key and group
        "reason": (id_hashes, pc.binary_join_element_wise(rows["stage"], rows["reason"], " ").fill_null("")),
        "language": (id_hashes, pc.if_else(rows["reason"].is_null(), rows["language"], None)),
        "score": (id_hashes, rows["score"]),
        "benchmark": (id_hashes, rows["benchmark"]),
        "original": (id_hashes, pc.if_else(pc.greater(rows["copies"], 1), "", None)),
        "copy": (original_hashes, pc.if_else(rows["duplicate_of"].is_valid(), "", None)),
    }
    tables = []
    for category, (keys, groups) in categories.items():
        indices = _select_example_rows(category, keys, groups)
        table = rows.select([*_EXAMPLE_COLUMNS, "stage", "duplicate_of", "similarity"]).take(indices)
        columns = {"category": pa.repeat(category, len(indices)), "key": keys[indices], "row": indices}
        columns["group"] = groups.take(indices).cast(pa.string())
        tables.append(pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns))
    examples = pa.concat_tables(tables)
    columns = {name: combine_chunks(examples[name]) for name in examples.column_names}
    texts, details = list(map(get_excerpt, columns.pop("row").to_pylist())), columns["detail"].to_pylist()
    for index, (stage, reason) in enumerate(
        zip(columns["stage"].to_pylist(), columns["reason"].to_pylist(), strict=True)
    ):
        if reason and reason.startswith(stage) and has_location(reason):
            [masked_text] = apply_masks(pa.array([texts[index][0]], pa.large_string()), masks).to_pylist()
            details[index] = describe_location(reason, masked_text)
    columns["detail"] = pa.array(details, pa.string())
    for name in ("url", "detail"):
        columns[name] = pc.utf8_slice_codeunits(apply_masks(columns[name], masks), 0, _MAX_LABEL_CHARACTERS)
    return pa.table(columns | _create_excerpts(texts, masks))


def _create_excerpts(texts: Sequence[tuple[str, bool]], masks: Sequence[Replacements]) -> dict[str, pa.Array]:
    """Returns `text` and `truncated`. Half an address is not detected, so the masked prefix loses its end."""
    from corpusmill.corpus.redaction.masking import apply_masks

    prefixes = apply_masks(pa.array([text[:MAX_EXCERPT_CHARACTERS] for text, _ in texts], pa.string()), masks)
    is_truncated = [is_prefix or len(text) > MAX_EXCERPT_CHARACTERS for text, is_prefix in texts]
    excerpts = pc.if_else(
        pa.array(is_truncated, pa.bool_()), pc.utf8_slice_codeunits(prefixes, 0, -_MAX_ADDRESS_CHARACTERS), prefixes
    )
    return {"text": excerpts, "truncated": pa.array(is_truncated, pa.bool_())}
