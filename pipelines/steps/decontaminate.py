"""The decontamination step: index the benchmarks, scan each part, count each match's documents, then cut."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.decontamination.quotations import list_quotable_ngrams, mark_quotations
from corpusmill.corpus.decontamination.settings import DecontaminateSettings
from corpusmill.corpus.decontamination.span_removal import remove_spans
from corpusmill.corpus.errors import UserError
from corpusmill.corpus.redaction.settings import Replacements
from corpusmill.corpus.schemas.documents import FRAGMENTS
from corpusmill.corpus.schemas.verdicts import EDITS
from corpusmill.corpus.text.hashing import hash_texts
from corpusmill.pipelines.core.batches import BATCH_BYTES, iterate_kept_batches
from corpusmill.pipelines.core.parts import Part, group_by_size
from corpusmill.pipelines.core.sidecars import add_verdict, compute_kept_mask, read_part
from corpusmill.pipelines.core.step import Step, StepContext, StepReport, StepStages, TextMatcher
from corpusmill.pipelines.core.tasks import Stage, Task, create_task
from corpusmill.pipelines.core.workspace import TaskWorkspace, Workspace

TITLE = "Decontaminate"
MERGE_GROUP_SIZE = 256
VERDICT = pa.schema({"reason": pa.string(), "benchmark": pa.string(), "fragments": FRAGMENTS, "edits": EDITS})


@dataclass(frozen=True)
class BenchmarkIndex:
    """References to the n-grams of all benchmarks, with each benchmark's name and item counts."""

    ngrams: str  # reference to rows of ngram, item and benchmark, in that order
    bloom_filter: str
    names: tuple[str, ...]  # of the benchmarks, by index
    items: tuple[int, ...]  # in each benchmark, that have an n-gram
    too_short: tuple[int, ...]
    quotable: str  # reference to the result of `list_quotable_ngrams`


@dataclass(frozen=True)
class MergedHits:
    """References to the hits in a range of parts. Row indices run through the whole range."""

    phrases: str  # row and ngram, outside quotations
    quoted_ngrams: str  # each ngram that is in a quotation, once
    quoting_rows: str  # benchmark and row, for each document with a quotation


@dataclass(frozen=True)
class HitCounts:
    """The n-grams that mark contamination, and the statistics of each benchmark."""

    contaminating_ngrams: str  # reference to the index's rows that were found outside quotations, and are not common
    hits: dict[str, dict[str, int]]  # by benchmark


class DecontaminateStep(DecontaminateSettings, Step):
    """Cuts benchmark items out of documents, or drops the documents that hold them."""

    name = "decontaminate"

    def create_stages(self, parts: Stage[Part], context: StepContext) -> StepStages:
        """Returns the stages. Items are also indexed as each of `context.masks` would have redacted them."""
        create_stage = context.create_stage
        indexed = create_stage("index", "Read benchmarks", partial(_plan_index, self, context.masks), cost="bounded")
        scanned = create_stage("scan", TITLE, partial(_plan_scan, self), parts, indexed)
        merged = create_stage("merge", TITLE, partial(_plan_merge, self), scanned, indexed)
        counted = create_stage("count", TITLE, partial(_plan_count, self), merged, indexed)
        cut = create_stage("cut", TITLE, partial(_plan_cut, self, context.label), parts, scanned, indexed, counted)
        return StepStages(cut, create_stage("report", TITLE, _plan_report, counted), removed_text_index=indexed)

    def load_text_matcher(self, work: Workspace, index: BenchmarkIndex) -> TextMatcher:
        """Returns a test for texts that hold any n-gram of a benchmark."""
        find_hits = _load_ngram_finder(work, index, self)
        return lambda texts: np.isin(np.arange(len(texts)), find_hits(texts)["row"].to_numpy())

    def adapt_to_dry_run(self, sampled_shares: Mapping[str, float]) -> None:
        """Leaves the step out, since its benchmarks may be far larger than the sample."""

    def list_dry_run_notes(self, is_partial: bool) -> list[str]:
        """Returns a note that the estimates omit the step."""
        return ["Decontamination is left out of the estimates."]


def _load_ngram_finder(
    work: Workspace, indexed: BenchmarkIndex, settings: DecontaminateSettings
) -> Callable[[pa.Array], pa.Table]:
    from corpusmill.corpus.decontamination.matching import NgramIndex, find_ngrams

    ngrams, bloom_filter = work.read_table(indexed.ngrams)["ngram"], work.read_table(indexed.bloom_filter)["bits"]
    index = NgramIndex(ngrams.to_numpy(), bloom_filter.to_numpy())
    return lambda texts: find_ngrams(texts, index, settings)


def _plan_index(settings: DecontaminateSettings, masks: Sequence[Replacements]) -> list[Task[BenchmarkIndex]]:
    return [
        create_task(sum(file.size for entry in settings.against for file in entry.paths), build_index, settings, masks)
    ]


def _plan_scan(
    settings: DecontaminateSettings, parts: list[Part], indexed: list[BenchmarkIndex]
) -> Iterator[Task[str]]:
    return (create_task(part.text_bytes, scan_part, part, indexed[0], settings) for part in parts)


def _plan_merge(
    settings: DecontaminateSettings, scanned: list[str], indexed: list[BenchmarkIndex]
) -> Iterator[Task[MergedHits]]:
    for start in range(0, len(scanned), MERGE_GROUP_SIZE):
        references = scanned[start : start + MERGE_GROUP_SIZE]
        yield create_task(len(references), merge_hits, references, indexed[0], settings.max_ngram_documents)


def _plan_count(
    settings: DecontaminateSettings, merged: list[MergedHits], indexed: list[BenchmarkIndex]
) -> list[Task[HitCounts]]:
    return [create_task(len(merged), count_hits, merged, indexed[0], settings.max_ngram_documents)]


def _plan_cut(
    settings: DecontaminateSettings,
    label: str,
    parts: list[Part],
    scanned: list[str],
    indexed: list[BenchmarkIndex],
    counted: list[HitCounts],
) -> Iterator[Task[Part]]:
    for part, hits in zip(parts, scanned, strict=True):
        yield create_task(part.rows, cut_part, part, label, hits, counted[0].contaminating_ngrams, indexed[0], settings)


def _plan_report(counted: list[HitCounts]) -> list[Task[StepReport]]:
    return [create_task(1, create_report, counted[0].hits)]


def _iterate_item_ngrams(
    items: Sequence[Sequence[str]],
    first_item_index: int,
    settings: DecontaminateSettings,
    masks: Sequence[Replacements],
) -> Iterator[pa.Table]:
    """Yields the n-grams of `items`, as written and as redacted. `form` is the hash of each one's text."""
    from corpusmill.corpus.decontamination.matching import list_item_ngrams
    from corpusmill.corpus.redaction.masking import mask_pii

    forms = [form for item in items for form in item]
    item_indices = np.repeat(first_item_index + np.arange(len(items)), [len(item) for item in items])
    for indices in group_by_size([len(form) for form in forms], BATCH_BYTES):
        original_texts = pa.array(forms[indices.start : indices.stop], pa.large_string())
        masked = (mask_pii(original_texts, mask) for mask in masks)
        for texts in (
            original_texts,
            *(pc.if_else(pc.equal(masked_texts, original_texts), "", masked_texts) for masked_texts in masked),
        ):
            form_hashes = hash_texts(texts.to_pylist())
            for table in list_item_ngrams(texts, settings):
                rows = table["item"].to_numpy()
                table = table.append_column("form", pa.array(form_hashes[rows]))
                yield table.set_column(2, "item", pa.array(item_indices[indices.start + rows]))


def build_index(work: TaskWorkspace, settings: DecontaminateSettings, masks: Sequence[Replacements]) -> BenchmarkIndex:
    """Reads the benchmarks, and saves their sorted n-grams with a Bloom filter."""
    from corpusmill.corpus.decontamination.items import read_benchmarks
    from corpusmill.corpus.decontamination.matching import build_bloom_filter

    tables, usable_counts, item_counts = [], Counter[str](), Counter[str]()
    for name, origin, items in read_benchmarks(settings):
        item_tables = list(_iterate_item_ngrams(items, item_counts.total(), settings, masks)) if items else []
        if not any(map(len, item_tables)):
            raise UserError(
                f"{origin} has no text of {settings.min_item_words} words or more, so it could match nothing; "
                "check its `fields`, lower decontaminate.min_item_words, or take it out of decontaminate.against"
            )
        ngrams = pa.concat_tables(item_tables)
        item_counts[name] += len(items)
        usable_counts[name] += pc.count_distinct(ngrams["item"]).as_py()
        tables.append(ngrams.append_column("benchmark", pa.array(np.full(len(ngrams), list(item_counts).index(name)))))
    ngrams = pa.concat_tables(tables).combine_chunks()
    bloom_filter = build_bloom_filter(np.concatenate([ngrams["ngram"], ngrams["anchor"]]))
    return BenchmarkIndex(
        ngrams=work.write_table("ngrams.arrow", ngrams.select(["ngram", "item", "benchmark"]).sort_by("ngram")),
        bloom_filter=work.write_table("bloom_filter.arrow", pa.table({"bits": bloom_filter})),
        names=tuple(item_counts),
        items=tuple(usable_counts[name] for name in item_counts),
        too_short=tuple(item_counts[name] - usable_counts[name] for name in item_counts),
        quotable=work.write_table("quotable.arrow", list_quotable_ngrams(ngrams)),
    )


def scan_part(work: TaskWorkspace, part: Part, indexed: BenchmarkIndex, settings: DecontaminateSettings) -> str:
    """Saves the n-gram hits of `part`, with `is_quoted`. All hits of a document are in one batch."""
    from corpusmill.corpus.decontamination.matching import HIT_SCHEMA

    find_hits = _load_ngram_finder(work, indexed, settings)
    quotable = work.read_table(indexed.quotable)
    with work.open_writer("hits.arrow", HIT_SCHEMA.append(pa.field("is_quoted", pa.bool_()))) as (writer, reference):
        for rows, batch in iterate_kept_batches(work, part, ["text"]):
            hits = find_hits(batch["text"])
            if len(hits):
                hits = hits.append_column("is_quoted", pa.array(mark_quotations(hits, quotable)))
                writer.write_table(hits.set_column(0, "row", pa.array(rows[hits["row"]])).combine_chunks())
    return reference


def _select_distinct(table: pa.Table, *columns: str) -> pa.Table:
    return table.group_by(columns, use_threads=False).aggregate([])


def _list_benchmark_rows(index: pa.Table, hits: pa.Table) -> pa.Table:
    """Returns the distinct pairs of a `benchmark` in `index` and a `row` in `hits` that have an `ngram` in common."""
    owners = _select_distinct(index.filter(pc.is_in(index["ngram"], pc.unique(hits["ngram"]))), "ngram", "benchmark")
    return _select_distinct(hits.join(owners, "ngram", join_type="inner", use_threads=False), "benchmark", "row")


def merge_hits(work: TaskWorkspace, scanned: Sequence[str], indexed: BenchmarkIndex, max_documents: int) -> MergedHits:
    """Merges the hits of several parts, keeping at most `max_documents` + 1 documents for each n-gram."""
    index = work.read_table(indexed.ngrams)
    rows, ngrams, quoted_ngrams, row_offset = np.empty(0, np.int64), np.empty(0, np.uint64), np.empty(0, np.uint64), 0
    quoting_rows = [pa.schema({"benchmark": pa.int64(), "row": pa.int64()}).empty_table()]
    for hits in filter(len, map(work.read_table, scanned)):
        hits = hits.set_column(0, "row", pc.add(hits["row"], row_offset))
        row_offset = pc.max(hits["row"]).as_py() + 1
        quoted = hits.filter(pc.field("is_quoted")).select(["row", "ngram"])
        quoted_ngrams = np.union1d(quoted_ngrams, quoted["ngram"].to_numpy())
        quoting_rows.append(_list_benchmark_rows(index, quoted))
        phrase_hits = _select_distinct(hits.filter(~pc.field("is_quoted")), "row", "ngram")
        rows = np.concatenate([rows, phrase_hits["row"].to_numpy()])
        ngrams = np.concatenate([ngrams, phrase_hits["ngram"].to_numpy()])
        order = np.argsort(ngrams, kind="stable")
        order = order[np.arange(len(order)) - np.searchsorted(ngrams[order], ngrams[order]) <= max_documents]
        rows, ngrams = rows[order], ngrams[order]
    return MergedHits(
        phrases=work.write_table("phrases.arrow", pa.table({"row": rows, "ngram": ngrams})),
        quoted_ngrams=work.write_table("quoted_ngrams.arrow", pa.table({"ngram": quoted_ngrams})),
        quoting_rows=work.write_table("quoting_rows.arrow", pa.concat_tables(quoting_rows)),
    )


def count_hits(
    work: TaskWorkspace, merged: Sequence[MergedHits], indexed: BenchmarkIndex, max_documents: int
) -> HitCounts:
    """Separates contamination from common phrases. Its memory is one counter for each benchmark n-gram."""
    index = work.read_table(indexed.ngrams)
    ngrams = index["ngram"].to_numpy()
    documents, is_quoted = np.zeros(len(ngrams), np.int64), np.zeros(len(ngrams), bool)
    for result in merged:
        np.add.at(documents, np.searchsorted(ngrams, work.read_table(result.phrases)["ngram"].to_numpy()), 1)
        is_quoted[np.searchsorted(ngrams, work.read_table(result.quoted_ngrams)["ngram"].to_numpy())] = True
    first_entries = np.searchsorted(ngrams, ngrams)  # items may share an n-gram
    documents, is_quoted = documents[first_entries], is_quoted[first_entries]
    is_rare = (documents > 0) & (documents <= max_documents)
    contaminating_ngrams = index.filter(is_rare)

    def count_distinct(rows: pa.Table, column: str) -> np.ndarray:
        pairs = _select_distinct(rows, "benchmark", column)
        return np.bincount(pairs["benchmark"].to_numpy(), minlength=len(indexed.names))

    contaminated = np.zeros(len(indexed.names), np.int64)
    for result in merged:
        phrase_rows = _list_benchmark_rows(contaminating_ngrams, work.read_table(result.phrases))
        contaminated += count_distinct(pa.concat_tables([phrase_rows, work.read_table(result.quoting_rows)]), "row")
    columns: dict[str, Sequence[int] | np.ndarray] = {
        "items": indexed.items,
        "items_too_short": indexed.too_short,
        "items_found": count_distinct(index.filter(is_rare | is_quoted), "item"),
        "documents": contaminated,
        "common_ngrams": count_distinct(index.filter(documents > max_documents), "ngram"),
    }
    hits = {
        name: {key: int(column[index_of_benchmark]) for key, column in columns.items()}
        for index_of_benchmark, name in enumerate(indexed.names)
    }
    return HitCounts(work.write_table("telling.arrow", contaminating_ngrams), hits)


def cut_part(
    work: TaskWorkspace,
    part: Part,
    label: str,
    scanned: str,
    contaminating_ngrams: str,
    indexed: BenchmarkIndex,
    settings: DecontaminateSettings,
) -> Part:
    """Splits or drops each document of `part` that has a quotation or one of `contaminating_ngrams`."""
    index, hits = work.read_table(indexed.ngrams), work.read_table(scanned)
    is_rare = pc.is_in(hits["ngram"], work.read_table(contaminating_ngrams)["ngram"].combine_chunks())
    hits = hits.filter(pc.or_(hits["is_quoted"], is_rare))
    starts, stops = hits["start"].to_numpy(), hits["stop"].to_numpy()
    benchmarks = index["benchmark"].to_numpy()[np.searchsorted(index["ngram"].to_numpy(), hits["ngram"].to_numpy())]
    texts = read_part(work, part, ["text"])["text"]
    verdicts: list[dict[str, object]] = [{}] * part.rows
    for row, first, size in zip(*np.unique(hits["row"], return_index=True, return_counts=True), strict=True):
        hit_range = slice(first, first + size)
        text, benchmark = texts[row].as_py().encode(), int(np.bincount(benchmarks[hit_range]).argmax())
        cut = remove_spans(text, starts[hit_range], stops[hit_range], settings)
        verdicts[row] = {"reason": cut.reason, "benchmark": indexed.names[benchmark]}
        if cut.pieces:
            edits = [
                {"rule": "matches", "count": int(np.count_nonzero(starts[hit_range][1:] > stops[hit_range][:-1])) + 1}
            ]
            verdicts[row] |= {"fragments": cut.pieces, "edits": edits}
    return add_verdict(work, part, label, pa.Table.from_pylist(verdicts, VERDICT).filter(compute_kept_mask(work, part)))


def create_report(work: TaskWorkspace, hits: dict[str, dict[str, int]]) -> StepReport:
    """Returns the report with each benchmark's `hits`."""
    return StepReport({"benchmarks": hits})
