"""Splits a source by quality score, after the last step. Later stages see each bucket as a source of its own.

In the recipe, a source's name means the whole source: its entry in `tokenizer.weights` is divided equally among its
buckets, and a dry run gives one estimate.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.manifest import StepRecord
from corpusmill.corpus.recipe.recipe import BucketSource, Recipe
from corpusmill.corpus.schemas.verdicts import combine_chunks, to_mask
from corpusmill.pipelines.core.base_corpus import BaseCorpus
from corpusmill.pipelines.core.parts import Part, Sidecar
from corpusmill.pipelines.core.sidecars import compute_kept_mask, read_part, read_step_column, skip_part
from corpusmill.pipelines.core.step_columns import count_values
from corpusmill.pipelines.core.tasks import Stage, Task, create_task
from corpusmill.pipelines.core.workspace import TaskWorkspace

TITLE = "Split by score"


def create_bucket_stages(
    parts: Stage[Part], recipe: Recipe, records: Sequence[StepRecord], base: BaseCorpus | None
) -> tuple[Stage[Part], Stage[None] | None]:
    """Returns the stage of the split parts, and one that fails if a bucket is empty. Without buckets, `parts` and None.

    A bucket with documents in `base` is not empty.
    Raises UserError if none of the steps of `records` can score a source that has buckets.
    """
    min_scores = {name: source.get_bucket_scores(name) for name, source in recipe.sources.items() if source.buckets}
    if not min_scores:
        return parts, None
    for name in min_scores:  # a user's step, which has an import path, may give scores
        if not any(name in record.sources and (record.score_column or ":" in record.name) for record in records):
            raise UserError(
                f"sources.{name}.buckets: no step scores this source; add `quality` with `apply_to: {name}`"
            )
    split_parts = Stage("buckets", TITLE, partial(_plan_buckets, min_scores), (parts,))
    weighted_sources = [name for name in min_scores if recipe.sources[name].weight]
    base_sources = [name for name, source in base.load_manifest().sources.items() if source.kept] if base else []
    check = partial(_check_buckets, min_scores, weighted_sources, base_sources)
    return split_parts, Stage("check-buckets", TITLE, check, (split_parts,), cost="check")


def add_bucket_sources(records: Sequence[StepRecord], recipe: Recipe) -> list[StepRecord]:
    """Returns `records` with each source's buckets among the sources that a step applies to."""
    return [replace(record, sources=list(recipe.include_buckets(record.sources))) for record in records]


def count_moved_documents(recipe: Recipe, parts: Sequence[Part]) -> Counter[str]:
    """Returns how many documents each bucket received and, as a negative number, how many its source gave."""
    counts: Counter[str] = Counter()
    for part in parts:
        if isinstance(source := recipe.sources.get(part.source), BucketSource):
            counts[part.source] += part.kept
            counts[source.bucket_of] -= part.kept
    return counts


def _plan_buckets(min_scores: Mapping[str, Mapping[str, float]], parts: list[Part]) -> Iterator[Task[Part]]:
    for source, group in groupby(parts, lambda part: part.source):
        source_parts = list(group)
        if source not in min_scores:
            yield from (create_task(0, skip_part, part) for part in source_parts)
            continue
        edges = list(min_scores[source].values())
        for index, name in enumerate([source, *min_scores[source]]):
            yield from (create_task(part.text_bytes, select_bucket, part, name, edges, index) for part in source_parts)


def select_bucket(work: TaskWorkspace, part: Part, name: str, edges: list[float], index: int) -> Part:
    """Returns a part of the source `name`, with the documents whose score reaches exactly `index` of the `edges`.

    Index 0 also gets the unscored documents and every dropped record, so that each record is in one part.
    """
    is_kept, indices = compute_kept_mask(work, part), np.zeros(part.rows, int)
    if (column := read_step_column(work, part, "quality", pa.float32())) is not None:
        indices = is_kept * (column.to_numpy(False)[:, None] >= np.array(edges, np.float32)).sum(axis=1)
    is_selected = indices == index
    records, table = work.read_table(part.records), work.read_table(part.table)
    is_selected_record = np.full(len(records), index == 0)
    is_selected_record[to_mask(combine_chunks(records["reason"]).is_null())] = is_selected
    text_bytes = pc.binary_length(read_part(work, part, ["text"], remove_cuts=False)["text"]).to_numpy()
    return replace(
        part,
        source=name,
        table=work.write_table("part.arrow", table.filter(is_selected)),
        records=work.write_table("records.arrow", records.filter(is_selected_record)),
        rows=int(is_selected.sum()),
        kept=int((is_selected & is_kept).sum()),
        text_bytes=int(text_bytes[is_selected].sum()),
        languages=count_values(table["language"].filter(is_selected & is_kept)),
        dropped={} if index else part.dropped,
        sidecars=tuple(
            _filter_sidecar(work, sidecar, number, is_selected) for number, sidecar in enumerate(part.sidecars)
        ),
    )


def _filter_sidecar(work: TaskWorkspace, sidecar: Sidecar, number: int, is_selected: np.ndarray) -> Sidecar:
    verdict = work.read_table(sidecar.verdict_file).filter(is_selected)
    verdict_file = work.write_table(f"verdict-{number}.arrow", verdict)
    sidecar = replace(sidecar, verdict_file=verdict_file, dropped=count_values(verdict["reason"]))
    if not sidecar.edit_file:
        return sidecar
    edits = work.read_table(sidecar.edit_file)
    edits = edits.filter(is_selected[edits["row"].to_numpy()])
    new_rows = (is_selected.cumsum() - 1)[edits["row"].to_numpy()]
    edits = edits.set_column(edits.schema.get_field_index("row"), "row", pa.array(new_rows))
    edit_counts = count_values(combine_chunks(verdict["edits"]).flatten().field("rule"))
    return replace(sidecar, edit_file=work.write_table(f"edits-{number}.arrow", edits), edits=edit_counts)


def _check_buckets(
    min_scores: Mapping[str, Mapping[str, float]],
    weighted_sources: Sequence[str],
    base_sources: Sequence[str],
    parts: list[Part],
) -> list[Task[None]]:
    non_empty_sources = {*base_sources, *(part.source for part in parts if part.kept)}
    for source, scores in min_scores.items():
        if empty_names := [name for name in scores if name not in non_empty_sources]:
            raise UserError(
                f"sources.{source}.buckets: no kept document has a score in {empty_names[0]}, which starts at "
                f"{scores[empty_names[0]]:g}; change the values of `min_score`, or remove that bucket"
            )
        if source in weighted_sources and source not in non_empty_sources:
            raise UserError(f"sources.{source}: its buckets take every kept document; give it `weight: 0`")
    return []
