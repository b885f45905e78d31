"""Sums the results of all stages into the manifest and the statistics."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import orjson
import pyarrow as pa

from corpusmill.corpus.config.token_budget import count_epochs, list_repetition_warnings
from corpusmill.corpus.inspection.aggregation import aggregate_summaries
from corpusmill.corpus.inspection.overview import STATISTICS
from corpusmill.corpus.inspection.summaries import VerdictSummary, merge_summaries
from corpusmill.corpus.manifest import Manifest, SourceSummary, StepRecord, get_training_sizes
from corpusmill.corpus.recipe.recipe import Recipe
from corpusmill.corpus.redaction.settings import Replacements
from corpusmill.corpus.vocabulary.rare_tokens import find_rare_tokens
from corpusmill.pipelines.core.base_corpus import BaseCorpus
from corpusmill.pipelines.core.outputs import DocumentFile, Output, PendingManifest, describe_output
from corpusmill.pipelines.core.parts import Part, StepOutcome, find_score_range, sum_step_outcomes
from corpusmill.pipelines.core.step import StepReport, StepStages
from corpusmill.pipelines.core.step_columns import name_verdict_columns
from corpusmill.pipelines.core.tasks import Stage, Task, create_task
from corpusmill.pipelines.core.workspace import TaskWorkspace, Workspace
from corpusmill.pipelines.stages.annotate import AnnotatedCorpus
from corpusmill.pipelines.stages.base.extension import add_base_history
from corpusmill.pipelines.stages.buckets import count_moved_documents
from corpusmill.pipelines.stages.checks import count_drops, describe_empty_source
from corpusmill.pipelines.stages.extract import ExtractionResult
from corpusmill.pipelines.stages.shards import ShardFiles
from corpusmill.pipelines.stages.verdicts import VerdictFiles
from corpusmill.pipelines.stages.vocabulary import VocabularyFiles

_MAX_CORRUPTION_WARNINGS = 5  # for each source
_MERGE_BATCH_SIZE = 32
_EXTRA_PREFIX = "extra outputs of "


@dataclass(frozen=True)
class BuildStages:
    """The stages whose results enter the manifest. One that the build leaves out is None."""

    extracted: Stage[ExtractionResult]
    parts: Stage[Part]
    documents: Stage[DocumentFile]
    verdicts: Stage[VerdictFiles]
    vocabulary: Stage[VocabularyFiles] | None
    shards: Stage[ShardFiles] | None
    annotations: Stage[AnnotatedCorpus] | None
    base_verdicts: Stage[VerdictFiles] | None = None


def create_summary_stage(
    recipe: Recipe,
    web_sources: tuple[str, ...],
    records: list[StepRecord],
    steps: Mapping[str, StepStages],
    build_stages: BuildStages,
    extra_outputs: Sequence[Stage[list[Output]]],
    base: BaseCorpus | None,
) -> Stage[PendingManifest]:
    """Returns the last stage of a build. `records` and `steps`, by label, describe the recipe's steps.

    The results of `extra_outputs` are files that are published, and enter none of the manifest's counts.
    """
    stages = vars(build_stages) | {f"{_EXTRA_PREFIX}{stage.name}": stage for stage in extra_outputs}
    for label, step in steps.items():
        stages |= {f"report of {label}": step.report, f"outputs of {label}": step.outputs}
    needs = {key: stage for key, stage in stages.items() if stage}
    plan = partial(_plan_summary, recipe, base, web_sources, records, list(needs))
    return Stage("summary", "Summarise", plan, tuple(needs.values()))


def _plan_summary(
    recipe: Recipe,
    base: BaseCorpus | None,
    web_sources: tuple[str, ...],
    records: list[StepRecord],
    keys: list[str],
    *stage_results: list[Any],
) -> list[Task[PendingManifest]]:
    results: dict[str, list[Any]] = defaultdict(list, zip(keys, stage_results, strict=True))
    results["verdicts"] = [*results["base_verdicts"], *results["verdicts"]]
    summaries = {name: [file.summary for file in _select_source(name, results["verdicts"])] for name in recipe.sources}
    # Summed in the plan, since all results of a crawl would make the task's arguments hundreds of megabytes long.
    pending = _create_manifest(recipe, records, results, base)
    if base:
        pending = replace(pending, manifest=add_base_history(pending.manifest, base))
    id_counts = [shards.id_counts for shards in results["shards"] if shards.id_counts]
    tokenizer = results["vocabulary"][0].tokenizer.reference if id_counts else None
    return [create_task(1, add_statistics, pending, summaries, web_sources, tokenizer, id_counts)]


def add_statistics(
    work: TaskWorkspace,
    pending: PendingManifest,
    summaries: dict[str, list[str]],
    web_sources: Sequence[str],
    tokenizer: str | None,
    id_counts: list[str],
) -> PendingManifest:
    """Returns `pending` with the file of statistics/, which is computed from `summaries` and `id_counts`."""
    merged = {source: _merge_files(work, references) for source, references in summaries.items()}
    path, reference = work.create_file("statistics.json")
    statistics = aggregate_summaries(merged, pending.manifest, web_sources)
    if tokenizer and (vocabulary := pending.manifest.vocabulary):
        rare_tokens = find_rare_tokens(work.get_local_path(tokenizer), vocabulary.size, _read_tables(work, id_counts))
        statistics = replace(statistics, rare_tokens=rare_tokens)
    path.write_bytes(orjson.dumps(statistics))
    output = describe_output(path, reference, f"{STATISTICS}/summary-{{checksum}}.json")
    manifest = replace(pending.manifest, files=[*pending.manifest.files, output.file])
    return PendingManifest(manifest, [*pending.references, reference])


def _read_tables(work: Workspace, references: list[str]) -> Iterator[pa.Table]:
    for batch in itertools.batched(references, _MERGE_BATCH_SIZE, strict=False):
        yield from work.files.map_concurrently(work.read_table, batch)


def _merge_files(work: Workspace, references: list[str]) -> VerdictSummary:
    merged: list[VerdictSummary] = []
    for start in range(0, len(references), _MERGE_BATCH_SIZE):
        tables = work.files.map_concurrently(work.read_table, references[start : start + _MERGE_BATCH_SIZE])
        merged = [merge_summaries([*merged, *map(VerdictSummary.unpack, tables)])]
    return merged[0]


def _create_manifest(
    recipe: Recipe,
    records: list[StepRecord],
    results: Mapping[str, list[Any]],
    base: BaseCorpus | None,
) -> PendingManifest:
    """Returns the manifest without statistics/. `results` has the keys of `create_summary_stage`."""
    reports: dict[str, StepReport] = {
        record.label: report for record in records for report in results[f"report of {record.label}"]
    }
    sources, warnings = {}, [("warning", text) for report in reports.values() for text in report.warnings]
    base_sources = base.load_manifest().sources if base else {}
    moved_counts = count_moved_documents(recipe, results["parts"])
    for name, source in recipe.sources.items():
        extracted, parts, documents, shards = (
            _select_source(name, results[key]) for key in ("extracted", "parts", "documents", "shards")
        )
        read, dropped = sum(result.read for result in extracted) + moved_counts[name], count_drops(parts)
        read += base_sources[name].read if name in base_sources else 0
        for files in _select_source(name, results["base_verdicts"]):
            dropped.update(files.dropped)
        sources[name] = _summarize_source(source.weight, read, dropped, documents, shards)
        warnings += (("damaged", text) for text in _describe_corruption(name, extracted, source.get_redaction().masks))
        if not sources[name].kept and not source.buckets:
            warnings.append(("warning", describe_empty_source(name, dropped)))
    warnings += (("warning", text) for result in results["annotations"] for text in result.warnings)
    warnings += (("repeated_source", text) for text in _describe_repetition(sources, recipe.tokens))
    outputs: list[Output] = [
        *(file.output for file in results["documents"]),
        *(output for files in results["verdicts"] for output in files.outputs),
        *(output for record in records for files in results[f"outputs of {record.label}"] for output in files),
        *(
            output
            for key in ("vocabulary", "shards", "annotations")
            for result in results[key]
            for output in result.outputs
        ),
        *(output for key in results if key.startswith(_EXTRA_PREFIX) for files in results[key] for output in files),
    ]
    figures = {label: report.figures for label, report in reports.items()}
    manifest = Manifest(
        sources=sources,
        files=[output.file for output in outputs],
        vocabulary=next((result.summary for result in results["vocabulary"]), None),
        annotations=next((result.summary for result in results["annotations"]), None),
        recipe=recipe.serialize(),
        steps=_complete_records(records, results["parts"]),
        reports=figures | ({"tokens": _count_tokens(results["shards"])} if results["shards"] else {}),
        warnings=[text for _, text in warnings],
        warning_kinds=[kind for kind, _ in warnings],
        score_range=list(find_score_range(results["parts"], base.score_range if base else None)),
    )
    return PendingManifest(manifest, [output.reference for output in outputs])


def _complete_records(records: list[StepRecord], parts: list[Part]) -> list[StepRecord]:
    """Returns `records` with the reasons and the columns that each step gave."""
    outcomes, columns = sum_step_outcomes(parts), name_verdict_columns(parts)
    return [
        replace(
            record,
            reasons=sorted(outcomes.get(record.label, StepOutcome()).dropped),
            columns={name: verdict_name for name, (verdict_name, _) in columns.get(record.label, {}).items()},
        )
        for record in records
    ]


def _select_source(source: str, results: Sequence[Any]) -> list[Any]:
    return [result for result in results if result.source == source]


def _summarize_source(
    weight: float | None,
    read: int,
    dropped: Counter[str],
    documents: list[DocumentFile],
    shards: list[ShardFiles],
) -> SourceSummary:
    # The three totals are counted independently: by the readers, in the written files, and by the stages that drop.
    kept = sum(file.kept for file in documents)
    if read != kept + dropped.total():
        raise RuntimeError(f"{read} records were read, but {kept} were kept and {dropped.total()} dropped")
    shard_files = [output.file for result in shards for output in result.outputs]
    return SourceSummary(
        read=read,
        kept=kept,
        dropped=dict(dropped.most_common()),
        text_bytes=sum(file.text_bytes for file in documents),
        languages=dict(sum((Counter(file.languages) for file in documents), Counter()).most_common()),
        scripts=dict(sum((Counter(file.scripts) for file in documents), Counter()).most_common()),
        tokens=sum(file.tokens for file in shard_files),
        validation_tokens=sum(file.tokens for file in shard_files if file.path.startswith("shards/validation/")),
        weight=weight,
    )


def _count_tokens(shards: Sequence[ShardFiles]) -> dict[str, Any]:
    """Returns the counts of bytes, tokens and unknown tokens, by source and language."""
    totals: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for result in shards:
        for language, counts in result.languages.items():
            totals[result.source][language].update(asdict(counts))
    return {source: {code: dict(counts) for code, counts in languages.items()} for source, languages in totals.items()}


def _describe_corruption(source: str, extracted: list[ExtractionResult], masks: Sequence[Replacements]) -> list[str]:
    from corpusmill.corpus.redaction.masking import apply_masks

    messages = [message for result in extracted for message in result.damage_messages][:_MAX_CORRUPTION_WARNINGS]
    messages = apply_masks(pa.array(messages, pa.string()), masks).to_pylist()  # a message may quote its record
    remaining_count = sum(result.damaged for result in extracted) - len(messages)
    warnings = [f"sources.{source}: skipped a damaged record in {message}" for message in messages]
    return warnings + [f"sources.{source}: and {remaining_count:,} more damaged records"] * bool(remaining_count)


def _describe_repetition(sources: Mapping[str, SourceSummary], run_tokens: int | None) -> list[str]:
    if not any(source.tokens for source in sources.values()):  # sizes in bytes give only proportions
        run_tokens = None
    weights = {name: source.weight for name, source in sources.items()}
    return list_repetition_warnings(count_epochs(get_training_sizes(sources), weights, run_tokens), run_tokens)
