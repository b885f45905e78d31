"""`Step`, the base class of everything that a recipe's `steps` can list, and `BatchStep`, its per-batch form.

A step's plans are pickled, so they must be module-level functions or `functools.partial` objects. A task's return
annotation must be a JSON type, `Part` or `StepReport`. A step receives a document that was cut as its fragments joined
by blank lines. If it edits that text, the document is written as one row.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.config.settings import Settings
from corpusmill.corpus.errors import UserError
from corpusmill.corpus.manifest import StepRecord
from corpusmill.corpus.redaction.settings import Replacements
from corpusmill.corpus.schemas.verdicts import combine_chunks
from corpusmill.pipelines.core.batches import iterate_batches
from corpusmill.pipelines.core.outputs import Output
from corpusmill.pipelines.core.parts import Part
from corpusmill.pipelines.core.sidecars import add_verdict, read_documents, skip_part
from corpusmill.pipelines.core.step_columns import (
    STANDARD_COLUMNS,
    ExtraColumns,
    StepResult,
    format_type,
    get_extra_columns,
    parse_step_result,
    unify_types,
)
from corpusmill.pipelines.core.tasks import Stage, Task, create_task
from corpusmill.pipelines.core.workspace import TaskWorkspace, Workspace

TextMatcher = Callable[[pa.Array], np.ndarray]  # from texts to a mask


@dataclass(frozen=True)
class StepContext:
    """What a step knows of the build that it is part of.

    Attributes:
        label: The step's name, with `_2` and so on appended if the recipe repeats it.
        seed: The recipe's seed.
        sources: The names of all sources.
        web_sources: Those whose files are web archives.
        crawl_sources: `web_sources`, or if there are none, what the steps' `list_crawl_sources` return.
        untrained_sources: Those with weight 0.
        verbatim_sources: Those of source code or parallel text, from which no line or passage may be removed.
        masks: The redaction settings of all sources.
        base_buckets: The full name of each quality bucket of the base, with the source that it was split from.
    """

    label: str
    seed: int = 0
    sources: tuple[str, ...] = ()
    web_sources: tuple[str, ...] = ()
    crawl_sources: tuple[str, ...] = ()
    untrained_sources: tuple[str, ...] = ()
    verbatim_sources: tuple[str, ...] = ()
    masks: tuple[Replacements, ...] = ()
    base_buckets: tuple[tuple[str, str], ...] = ()

    def create_stage[Result](
        self,
        name: str,
        title: str,
        plan: Callable[..., Iterable[Task[Result]]],
        *needs: Stage[Any],
        cost: Literal["linear", "bounded"] = "linear",
    ) -> Stage[Result]:
        """Creates a stage whose name is unique in the build.

        Args:
            name: A name that is unique within the step.
            title: The text of the stage's progress bar.
            plan: A function that returns the tasks, given a list of results for each of `needs`.
            needs: The stages that must finish first.
            cost: `bounded` if the cost does not grow with the input, so that a dry run does not extrapolate it.

        Returns:
            The stage.
        """
        return Stage(f"{self.label.replace(':', '.')}-{name}", title, plan, needs, cost=cost)


@dataclass(frozen=True)
class StepReport:
    """A step's statistics (`figures`, as JSON values) and its `warnings`, which the manifest stores."""

    figures: dict[str, Any]
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class StepStages:
    """The stages of a step whose results the rest of the build reads.

    Attributes:
        parts: It has one result for each input part, in the same order.
        report: It has one task.
        outputs: Its results are files to publish in the corpus directory.
        removed_text_index: It has one task, whose result `Step.load_text_matcher` receives.
    """

    parts: Stage[Part]
    report: Stage[StepReport] | None = None
    outputs: Stage[list[Output]] | None = None
    removed_text_index: Stage[Any] | None = None


class Step(Settings):
    """An operation that scores, edits or drops documents. Its fields are its settings in the recipe."""

    name: ClassVar[str] = ""  # its key in the recipe; a user's step is named by its import path
    is_default: ClassVar[bool] = False  # whether it runs in a recipe that has neither `steps` nor its block
    may_fail_on_sample: ClassVar[bool] = False  # whether a dry run goes on without it if the sample is too small

    @abstractmethod
    def create_stages(self, parts: Stage[Part], context: StepContext) -> StepStages:
        """Returns the stages that process `parts`. The last calls `add_verdict` on each part that it applies to."""

    @classmethod
    def create_default(cls) -> Self:
        """Returns the step that `is_default` adds to a recipe that does not name it."""
        return cls()

    def get_name(self) -> str:
        """Returns the name by which the recipe lists the step."""
        return self.name

    def dump_settings(self) -> dict[str, Any]:
        """Returns the settings as the manifest records them."""
        return self.model_dump(mode="json")

    def get_named_sources(self) -> dict[str, tuple[str, ...]]:
        """Returns the source names under each key of the settings, so that the recipe can check that they exist."""
        return {}

    def resolve_defaults(self, web_sources: tuple[str, ...]) -> Self | None:
        """Returns the step with the defaults that depend on which sources are web archives, or None to omit it."""
        return self

    def list_crawl_sources(self) -> tuple[str, ...]:
        """Returns the sources that the settings show to be an extracted crawl."""
        return ()

    def list_sources(self, context: StepContext) -> tuple[str, ...]:
        """Returns the sources that the step applies to."""
        return context.sources

    def list_base_sources(self, base_sources: tuple[str, ...]) -> tuple[str, ...]:
        """Returns those of `base_sources` whose old documents the step reads, as parts that have `is_base` set."""
        return ()

    def create_record(self, context: StepContext) -> StepRecord:
        """Returns the step's entry in the manifest, to which the build adds the reasons and columns that it saw."""
        return StepRecord(context.label, self.get_name(), list(self.list_sources(context)))

    def load_text_matcher(self, work: Workspace, index: Any) -> TextMatcher:
        """Returns a test for text that the step removes, so that verdicts/ and the report withhold it everywhere.

        It is called only if the step has a `removed_text_index`, whose result is `index`.
        """
        raise NotImplementedError

    def adapt_to_dry_run(self, sampled_shares: Mapping[str, float]) -> "Step | None":
        """Returns the step that a dry run applies to its sample in place of this one, or None to leave it out.

        `sampled_shares` has the sample's fraction of each source, by which to scale corpus-wide counts.
        """
        return self

    def list_dry_run_notes(self, is_partial: bool) -> list[str]:
        """Returns how the estimates may differ from a build. `is_partial` is False if the sample is all the input."""
        return []


class BatchStep(Step):
    """A step that needs to see only a batch of documents at a time."""

    @abstractmethod
    def process_batch(self, documents: pa.Table) -> StepResult:
        """Returns columns with one value for each row of `documents`. docs/steps.md lists their meanings."""

    def create_stages(self, parts: Stage[Part], context: StepContext) -> StepStages:
        """Returns one stage, with a task for each part."""
        plan = partial(_plan_batches, self, context.label, self.list_sources(context))
        return StepStages(context.create_stage("apply", context.label, plan, parts))


def _plan_batches(step: BatchStep, label: str, sources: tuple[str, ...], parts: list[Part]) -> Iterator[Task[Part]]:
    extra_columns = get_extra_columns(parts)
    for part in parts:
        if part.source in sources:
            yield create_task(part.text_bytes, apply_batch_step, part, step, label, extra_columns[part.source])
        else:
            yield create_task(0, skip_part, part)


def apply_batch_step(work: TaskWorkspace, part: Part, step: BatchStep, label: str, extra_columns: ExtraColumns) -> Part:
    """Calls `step` on each batch of the kept documents of `part`, and saves the results as one sidecar."""
    documents, results = read_documents(work, part, extra_columns), []
    for rows, batch in iterate_batches(documents, np.ones(len(documents), bool)):
        inputs = pa.table(batch)
        columns = parse_step_result(_remove_unchanged_columns(step.process_batch(inputs), inputs), len(rows), label)
        if reserved_names := columns.keys() & {*STANDARD_COLUMNS, "fragments"} - {"quality"}:
            raise UserError(f"{label} returned the column '{min(reserved_names)}', whose name is reserved; rename it")
        scores = columns["quality"].to_numpy(zero_copy_only=False) if "quality" in columns else np.empty(0)
        if len(invalid_scores := scores[(scores < 0) | (scores > 1)]):
            raise UserError(
                f"{label}: 'quality' has the value {invalid_scores[0]:g}, but must be from 0 to 1; "
                "scale it, or give the column another name"
            )
        if "text" in columns:  # so that unchanged texts are neither held in memory nor redacted again
            columns["text"] = pc.if_else(pc.equal(columns["text"], batch["text"]), None, columns["text"])
        results.append(pa.table({"reason": pa.nulls(len(rows), pa.string())} | columns))
        work.report_progress(part.text_bytes * int(rows[-1] + 1) // part.kept, int(rows[-1] + 1))
    try:
        verdict = pa.concat_tables(results, promote_options="permissive") if results else {}
    except pa.ArrowException:
        unify_types({field.name: format_type(field.type) for field in table.schema} for table in results)
        raise
    return add_verdict(work, part, label, verdict)


def _remove_unchanged_columns(result: StepResult, documents: pa.Table) -> StepResult:
    """Lets a step return its input table with columns added or replaced."""
    if not isinstance(result, pa.Table | pa.RecordBatch):
        return result
    shared_names = set(result.column_names) & set(documents.column_names)
    return result.drop_columns([name for name in shared_names if _is_same_column(result[name], documents[name])])


def _is_same_column(first: pa.Array | pa.ChunkedArray, second: pa.ChunkedArray) -> bool:
    return combine_chunks(first).equals(combine_chunks(second))
