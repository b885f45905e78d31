"""Copies the base's verdicts, with the takedowns recorded and their text withheld."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpusmill.corpus.inspection.stages import BLOCKLIST
from corpusmill.corpus.redaction.settings import Replacements
from corpusmill.corpus.schemas.verdicts import VERDICT_SCHEMA, combine_chunks, merge_edits
from corpusmill.pipelines.core.base_corpus import BaseCorpus, get_file_index
from corpusmill.pipelines.core.parts import Part, find_score_range
from corpusmill.pipelines.core.tasks import Stage, Task, create_task
from corpusmill.pipelines.core.workspace import TaskWorkspace
from corpusmill.pipelines.stages.base.documents import BaseDocuments
from corpusmill.pipelines.stages.base.extension import BaseStages
from corpusmill.pipelines.stages.base.takedowns import ScannedVerdicts, Takedowns
from corpusmill.pipelines.stages.verdicts import TITLE, Columns, VerdictContext, VerdictFiles, save_verdicts


def create_base_verdicts_stage(
    base: BaseCorpus, stages: BaseStages, new_parts: Stage[Part], masks: list[Replacements]
) -> Stage[VerdictFiles]:
    """Returns the stage with a task for each file of verdicts. `masks` apply to the examples in statistics/.

    It follows `new_parts`, since old and new scores share one histogram.
    """
    plan = partial(_plan_files, base, masks or [Replacements()])
    return Stage("base-verdicts", TITLE, plan, (stages.scanned, stages.takedowns, stages.documents, new_parts))


def _plan_files(
    base: BaseCorpus,
    masks: list[Replacements],
    scanned: list[ScannedVerdicts],
    takedowns: list[Takedowns],
    documents: list[BaseDocuments],
    new_parts: list[Part],
) -> Iterator[Task[VerdictFiles]]:
    context = VerdictContext([], all_masks=masks, score_range=find_score_range(new_parts, base.score_range))
    documents_by_path = {result.old_path: result for result in documents}
    for result in scanned:
        referenced = [documents_by_path[path] for path in result.documents_files]
        yield create_task(
            result.output.file.bytes, import_verdicts, result, takedowns[0].removed_ids, referenced, context
        )


def import_verdicts(
    work: TaskWorkspace,
    scanned: ScannedVerdicts,
    removed_ids: str,
    documents: list[BaseDocuments],
    context: VerdictContext,
) -> VerdictFiles:
    """Writes the verdicts of `scanned`, whose kept documents are now in `documents`, and summarizes them."""
    table = pq.ParquetFile(work.get_local_path(scanned.output.reference)).read(use_threads=False)
    columns = {field.name: pa.nulls(len(table), field.type) for field in VERDICT_SCHEMA}
    columns |= {name: combine_chunks(table[name]) for name in table.column_names}
    columns["edits"] = merge_edits([columns["edits"].cast(VERDICT_SCHEMA.field("edits").type)])
    reasons = combine_chunks(work.read_table(scanned.reasons)["reason"])
    columns |= _apply_takedowns(columns, reasons, combine_chunks(work.read_table(removed_ids)["id"]))
    columns["text"] = columns["text"].cast(pa.large_string())

    if documents:
        parts = pa.concat_tables(
            work.read_table(part.table, ["id", "text"]) for result in documents for part in result.parts
        )
        # The sort is stable, so the rows of the two tables correspond.
        locations = pa.concat_tables(work.read_table(result.locations).sort_by("split") for result in documents)
        document_rows = pc.index_in(columns["id"], combine_chunks(parts["id"]))
        columns |= {name: combine_chunks(locations[name].take(document_rows)) for name in locations.column_names}

    def get_excerpt(row: int) -> tuple[str, bool]:
        if columns["reason"][row].is_valid:
            return columns["text"][row].as_py() or "", bool(columns["truncated"][row].as_py())
        return parts["text"][document_rows[row].as_py()].as_py(), False

    file = scanned.output.file
    assert file.source
    return save_verdicts(work, file.source, get_file_index(file), pa.table(columns), get_excerpt, context)


def _apply_takedowns(columns: Columns, reasons: pa.Array, removed_ids: pa.Array) -> Columns:
    """Returns the columns that change if the rows with `reasons` are blocklisted.

    A record that was already dropped keeps its reason. It loses its text, as does a duplicate of a removed document.
    """
    is_removed = pc.and_(reasons.is_valid(), columns["reason"].is_null())
    is_withheld = pc.or_(reasons.is_valid(), pc.is_in(columns["duplicate_of"], removed_ids))
    custom_strings = [name for name in columns.keys() - VERDICT_SCHEMA.names if columns[name].type == pa.string()]
    return {name: pc.if_else(is_withheld, None, columns[name]) for name in ("text", "detail", *custom_strings)} | {
        "truncated": pc.if_else(is_withheld, False, columns["truncated"]),
        "stage": pc.if_else(is_removed, BLOCKLIST, columns["stage"]),
        "reason": pc.coalesce(columns["reason"], reasons),
        "copies": pc.if_else(is_removed, None, columns["copies"]),
    }
