"""Estimates what a build will cost and yield, by running its stages on a sample of each source."""

import tempfile
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from corpusmill.corpus.config.token_budget import count_epochs
from corpusmill.corpus.errors import UserError
from corpusmill.pipelines.core.parts import Part, StepOutcome, sum_step_outcomes
from corpusmill.pipelines.core.step import Step
from corpusmill.pipelines.core.tasks import Stage, Task, TaskCache
from corpusmill.pipelines.core.workspace import Workspace
from corpusmill.pipelines.executors.base import PlannedTask, StageRunner
from corpusmill.pipelines.executors.in_process import InProcessExecutor
from corpusmill.pipelines.planning.input_sample import InputSample, sample_input
from corpusmill.pipelines.planning.plan import BuildPlan, Until
from corpusmill.pipelines.steps.build_recipe import BuildRecipe

_MAX_VOCABULARY_SAMPLE_BYTES = 3_000_000
_MIN_RELIABLE_DOCUMENT_COUNT = 30


@dataclass(frozen=True)
class SourceEstimate:
    """The estimated cost and yield of one source, for a build with no cached tasks."""

    input_bytes: int
    download_bytes: int
    sampled_share: float
    sampled_records: int
    cpu_seconds: float
    disk_bytes: int  # of the corpus and the working files
    documents: int
    tokens: int | None  # None if the build stops before the shards
    step_outcomes: dict[str, StepOutcome]  # by the step's label; counted on the sample, not extrapolated
    epochs: float | None = None


@dataclass(frozen=True)
class Estimates:
    """The estimate of each source, and notes on what the estimates leave out."""

    sources: dict[str, SourceEstimate]
    notes: list[str]


@dataclass(frozen=True)
class _TaskCost:
    source: str | None  # None if the task serves all sources
    cpu_seconds: float
    disk_bytes: int


class _SampleExecutor(InProcessExecutor):
    """Runs a plan on samples, and measures each task whose cost grows with the input."""

    def __init__(self, workspace: Workspace, fully_sampled_sources: set[str]) -> None:
        super().__init__(workspace)
        self.results_by_stage: dict[str, list[Any]] = {}
        self.cost_by_directory: dict[str, _TaskCost] = {}
        self._fully_sampled_sources = fully_sampled_sources
        self._warm_stages: set[tuple[str, str | None]] = set()

    def run_plan(self, plan: BuildPlan, until: Until) -> None:
        self.results_by_stage.clear()
        self.run_stages(plan.create_stages(until)[:-1])  # the last one only writes the manifest

    def run_stage(self, stage: Stage[Any], tasks: Iterable[Task[Any]], runner: StageRunner) -> list[Any] | None:
        if stage.cost == "check":
            return None
        results = [self._measure_task(stage, planned) for planned in runner.plan_tasks(tasks)]
        self.results_by_stage[stage.name] = results
        return None if stage.name == "documents" and not results else results  # no vocabulary without a document

    def get_results(self, stage_name: str, source: str) -> list[Any]:
        return [result for result in self.results_by_stage.get(stage_name, ()) if result.source == source]

    def _measure_task(self, stage: Stage[Any], planned: PlannedTask) -> Any:
        if planned.is_cached:
            return planned.cached_result
        cache = TaskCache(self.workspace)
        start, result = time.process_time(), cache.run_task(planned.directory, planned.task)
        if stage.cost == "bounded":
            return result
        source = getattr(getattr(result, "part", result), "source", None)
        if source not in self._fully_sampled_sources and (stage.name, source) not in self._warm_stages:
            # The first run included imports and kernel loading, which must not be extrapolated.
            self._warm_stages.add((stage.name, source))
            start, result = time.process_time(), cache.run_task(planned.directory, planned.task)
        cpu_seconds = time.process_time() - start
        disk_bytes = sum(self.workspace.files.list_sizes(planned.directory).values())
        self.cost_by_directory[planned.directory] = _TaskCost(source, cpu_seconds, disk_bytes)
        return result


def estimate_build(plan: BuildPlan, until: Until = "shards") -> Estimates:
    """Estimates `plan` up to `until`. Reads a few dozen megabytes of each source, and writes only temporary files."""
    recipe, notes = plan.recipe, []
    if plan.base:
        notes.append(
            "The estimates are for the new files alone, without the copy of the base and the comparison with it."
        )
        recipe = recipe.model_copy(
            update={"sources": {name: recipe.sources[name] for name in plan.files}, "tokens": None}
        )
        plan = replace(plan, base=None)
        if not plan.files:
            return Estimates({}, notes)
    with tempfile.TemporaryDirectory(prefix="corpusmill-") as directory:
        samples = {
            name: sample_input(plan.files[name], source.get_read_settings(), Path(directory, "inputs", name))
            for name, source in recipe.sources.items()
        }
        fully_sampled_sources = {name for name, sample in samples.items() if sample.stored_bytes == sample.total_bytes}
        executor = _SampleExecutor(Workspace(Path(directory, "work")), fully_sampled_sources)
        sample_plan = replace(plan, files={name: sample.files for name, sample in samples.items()})
        shares = {name: sample.stored_bytes / (sample.total_bytes or 1) for name, sample in samples.items()}
        sample_steps = {label: step.adapt_to_dry_run(shares) for label, step in recipe.label_steps().items()}
        try:
            executor.run_plan(replace(sample_plan, recipe=_create_sample_recipe(recipe, sample_steps)), until)
        except UserError as error:
            fragile_labels = [label for label, step in sample_steps.items() if step and step.may_fail_on_sample]
            if not fragile_labels:
                raise
            notes.append(f"On the sample, {str(error).rstrip('.')}.")
            sample_steps |= dict.fromkeys(fragile_labels)
            executor.run_plan(replace(sample_plan, recipe=_create_sample_recipe(recipe, sample_steps)), until)
    sources = {name: _extrapolate_source(executor, name, sample, until) for name, sample in samples.items()}
    if recipe.tokens and until == "shards":
        weights = {name: source.merge_buckets().weight for name, source in recipe.sources.items()}
        epochs = count_epochs({name: source.tokens or 0 for name, source in sources.items()}, weights, recipe.tokens)
        sources = {name: replace(source, epochs=epochs.get(name)) for name, source in sources.items()}
    return Estimates(sources, notes + _list_notes(recipe, sample_steps, sources))


def _create_sample_recipe(recipe: BuildRecipe, sample_steps: Mapping[str, Step | None]) -> BuildRecipe:
    """Returns `recipe` with `sample_steps`, a small vocabulary sample, and no entities, whose files may be huge."""
    sample_bytes = min(recipe.tokenizer.sample_bytes, _MAX_VOCABULARY_SAMPLE_BYTES)
    changes = {
        # The records at the ends of each sampled chunk are truncated.
        "sources": {
            name: source.merge_buckets().model_copy(update={"max_damaged_share": 1})
            for name, source in recipe.sources.items()
        },
        "steps": tuple(filter(None, sample_steps.values())),
        "annotations": recipe.annotations and recipe.annotations.model_copy(update={"entities": None}),
        "tokenizer": recipe.tokenizer.model_copy(update={"sample_bytes": sample_bytes}),
    }
    return recipe.model_copy(update=changes)


def _extrapolate_source(executor: _SampleExecutor, source: str, sample: InputSample, until: Until) -> SourceEstimate:
    scale, files = sample.total_bytes / sample.stored_bytes, executor.get_results("documents", source)
    total_text_bytes = sum(file.text_bytes for file in executor.results_by_stage["documents"])
    # A task that serves all sources is charged to each by its fraction of the text.
    scales = {source: scale, None: scale * sum(file.text_bytes for file in files) / max(1, total_text_bytes)}
    costs = [cost for cost in executor.cost_by_directory.values() if cost.source in scales]
    shards = executor.get_results("shards", source)
    token_count = sum(counts.tokens for shard in shards for counts in shard.languages.values())
    results = (result for results in executor.results_by_stage.values() for result in results)
    latest_parts = {part.table: part for part in results if isinstance(part, Part) and part.source == source}
    return SourceEstimate(
        input_bytes=round(sample.total_bytes),
        download_bytes=round(sample.remote_bytes),
        sampled_share=1 / scale,
        sampled_records=sum(result.read - result.damaged for result in executor.get_results("extract", source)),
        cpu_seconds=sum(scales[cost.source] * cost.cpu_seconds for cost in costs),
        disk_bytes=round(sum(scales[cost.source] * cost.disk_bytes for cost in costs)),
        documents=round(scale * sum(file.kept for file in files)),
        tokens=round(scale * token_count) if until == "shards" else None,
        step_outcomes=sum_step_outcomes(latest_parts.values()),
    )


def _list_notes(
    recipe: BuildRecipe, sample_steps: Mapping[str, Step | None], sources: Mapping[str, SourceEstimate]
) -> list[str]:
    is_partial, notes = any(source.sampled_share < 1 for source in sources.values()), []
    for label, step in recipe.label_steps().items():
        is_included = sample_steps[label] is not None
        notes += step.list_dry_run_notes(is_partial) if is_included else [f"The estimates leave out the step {label}."]
    for name, source in sources.items():
        kept_count = round(source.documents * source.sampled_share)
        if kept_count < _MIN_RELIABLE_DOCUMENT_COUNT and source.sampled_share < 1:
            notes.append(
                f"{name}: the yield is rough, as only {kept_count} of {source.sampled_records:,} records stay."
            )
        elif not source.documents:
            notes.append(f"{name}: every document is dropped.")
    return [*dict.fromkeys(notes), "CPU hours are this machine's, for the work that grows with the input."]
