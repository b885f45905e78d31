"""The quality step: load or train a classifier, score each part, then apply the threshold."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import batched
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.manifest import StepRecord
from corpusmill.corpus.quality.settings import HuggingFaceModel, Keep, QualitySettings
from corpusmill.corpus.quality.thresholds import Cutoff, compute_thresholds, compute_top_cutoffs
from corpusmill.corpus.schemas.scores import (
    SCORE_BINS,
    UNIT_RANGE,
    ScoreRange,
    assign_score_bins,
    choose_score_range,
    find_extremes,
    list_bin_edges,
)
from corpusmill.pipelines.core.outputs import Output
from corpusmill.pipelines.core.parts import Part
from corpusmill.pipelines.core.sidecars import add_verdict, compute_kept_mask, read_part, skip_part
from corpusmill.pipelines.core.step import Step, StepContext, StepReport, StepStages
from corpusmill.pipelines.core.tasks import Stage, Task, create_task
from corpusmill.pipelines.core.workspace import TaskWorkspace, Workspace
from corpusmill.pipelines.steps.quality.models import ClassifierReference, create_loading_stage
from corpusmill.pipelines.steps.quality.regression import create_labels_stage, create_student_stage
from corpusmill.pipelines.steps.quality.training import create_classifier_stage

TITLE = "Score quality"
REASON = "quality"
# The values of `min_score` for which the report gives the fraction kept. Most probabilities lie very near 0 or 1.
_SMALL_SCORES = [float(f"{digits}e{power}") for power in range(-6, -1) for digits in (1, 1.5, 2, 3, 5, 7)]
CURVE_SCORES = sorted(
    {*_SMALL_SCORES, *(index / 20 for index in range(2, 19)), *(round(1 - score, 7) for score in _SMALL_SCORES[12:])}
)
MAX_UNSCORED_FRACTION = 0.1  # of what a cut keeps
GATHER_GROUP_SIZE = 256
_LINEAR_CURVE_INTERVALS = 100  # for scores that are not probabilities
_MAX_DRY_RUN_SAMPLE_SIZE = 1500
_MAX_DRY_RUN_TEACHER_SAMPLE_SIZE = 300


@dataclass(frozen=True)
class PartScores:
    """The scores of one part."""

    part: Part
    table: str  # `quality`, NaN where not scored, with `language` and `text_hash`
    passed_through: dict[str, int]  # by language
    extremes: ScoreRange | None


@dataclass(frozen=True)
class ScoreCounts:
    """The distribution of the scores of some parts."""

    histogram: list[int]
    kept_counts: dict[str, list[int]]  # by source, the documents that reach each score of the curve


class QualityStep(QualitySettings, Step):
    """Scores documents with a classifier, and drops those below the threshold that `keep` sets."""

    name = "quality"
    may_fail_on_sample = True

    def create_stages(self, parts: Stage[Part], context: StepContext) -> StepStages:
        """Returns the stages. Only those after scoring depend on `keep`, so changing it scores nothing again."""
        create_stage, model = context.create_stage, self._create_model_stage(parts, context)
        check = create_stage("check-keep", model.title, partial(_plan_keep_check, self.keep), model)
        scores = create_stage("score", TITLE, partial(_plan_scores, self.apply_to), parts, model, check)
        counts = create_stage("count", TITLE, _plan_counts, scores)
        cutoffs = []
        if self.keep.top:
            gathered = create_stage("gather", TITLE, _plan_gather, scores)
            cutoffs.append(create_stage("cutoffs", TITLE, partial(_plan_cutoffs, self.keep.top), gathered))
        cut = create_stage("cut", TITLE, partial(_plan_cuts, self.keep, context), parts, scores, *cutoffs)
        report = create_stage("report", TITLE, partial(_plan_report, self.keep), scores, counts, cut, model, *cutoffs)
        return StepStages(cut, report, create_stage("outputs", model.title, _plan_outputs, model))

    def _create_model_stage(self, parts: Stage[Part], context: StepContext) -> Stage[ClassifierReference]:
        if self.model:
            return create_loading_stage(self.model, self, context)
        if self.teacher:
            return create_student_stage(parts, create_loading_stage(self.teacher, self, context), self, context)
        if self.labels:
            return create_labels_stage(self.labels, self, context)
        return create_classifier_stage(parts, self, context)

    def resolve_defaults(self, web_sources: tuple[str, ...]) -> Self:
        """Returns the step with `apply_to` set, by default to `web_sources`."""
        if not self.apply_to and not web_sources:
            raise UserError("quality.apply_to is missing, and no source is a web archive; name the sources to score")
        return self.model_copy(update={"apply_to": self.apply_to or web_sources})

    def list_sources(self, context: StepContext) -> tuple[str, ...]:
        """Returns `apply_to`."""
        return self.apply_to

    def list_base_sources(self, base_sources: tuple[str, ...]) -> tuple[str, ...]:
        """Returns the positives that are not scored, so that a classifier can be trained without their files."""
        return tuple(name for name in base_sources if name in self.positives and name not in self.apply_to)

    def list_crawl_sources(self) -> tuple[str, ...]:
        """Returns the sources of the classifier's negatives."""
        return self.get_negative_sources()

    def create_record(self, context: StepContext) -> StepRecord:
        """Returns the record, with the columns of each document's score and threshold."""
        return replace(super().create_record(context), score_column="quality", threshold_column="quality_threshold")

    def adapt_to_dry_run(self, sampled_shares: Mapping[str, float]) -> Self | None:
        """Returns a step that trains on fewer documents and reads no links, which may be far larger than the sample."""
        if (self.linked_from and not self.positives) or isinstance(self.model, HuggingFaceModel):
            return None  # the second would take hours on a CPU
        sample_size = min(
            self.sample_size, _MAX_DRY_RUN_TEACHER_SAMPLE_SIZE if self.teacher else _MAX_DRY_RUN_SAMPLE_SIZE
        )
        return self.model_copy(update={"linked_from": None, "sample_size": sample_size})

    def list_dry_run_notes(self, is_partial: bool) -> list[str]:
        """Returns a note on how the dry run's classifier differs from the build's."""
        if self.model or self.keep == Keep():
            return []
        if self.labels or self.teacher:
            return ["The cut is by a scorer trained on fewer labels than the build's."]
        if not self.positives:
            return ["The sample gives no classifier without the linked pages, so the quality cut is left out."]
        links = ", without the linked pages" if self.linked_from else ""
        return [f"The cut is by a classifier trained on the sample{links}; the build's may differ twofold or more."]


def _plan_keep_check(keep: Keep, model: list[ClassifierReference]) -> list[Task[None]]:
    if model[0].kind == "regressor":
        if keep.pareto:
            raise UserError(
                "quality.keep: `pareto` needs probabilities, and this model is a regressor; use `top` or `min_score`"
            )
    elif not 0 <= (keep.min_score or 0) <= 1:
        raise UserError(f"quality.keep: min_score is {keep.min_score:g}, but this model's scores are from 0 to 1")
    return []


def _plan_scores(
    sources: tuple[str, ...], parts: list[Part], model: list[ClassifierReference], _checks: list[None]
) -> list[Task[PartScores]]:
    return [create_task(part.text_bytes, score_part, part, model[0]) for part in parts if part.source in sources]


def score_part(work: TaskWorkspace, part: Part, model: ClassifierReference) -> PartScores:
    """Scores the kept documents of `part` that are in one of the model's languages."""
    documents = read_part(work, part, ["text", "text_hash", "language"])
    quality, kept = np.full(part.rows, np.nan, np.float32), compute_kept_mask(work, part)
    scorer, passed_through = model.load(work), {}
    for language, rows in _group_rows_by_language(documents, kept):
        if model.covers_language(language):
            selected = documents.take(rows)
            quality[rows] = scorer.score_texts(
                language, selected["text"].combine_chunks(), selected["text_hash"].to_numpy()
            )
        else:
            passed_through[language] = len(rows)
    table = documents.drop_columns("text").append_column("quality", pa.array(quality))
    return PartScores(part, work.write_table("scores.arrow", table), passed_through, find_extremes(quality))


def _list_curve_scores(score_range: ScoreRange) -> list[float]:
    return CURVE_SCORES if score_range == UNIT_RANGE else list_bin_edges(score_range, _LINEAR_CURVE_INTERVALS)


def _plan_counts(scores: list[PartScores]) -> Iterator[Task[ScoreCounts]]:
    score_range = choose_score_range(part_scores.extremes for part_scores in scores)
    for group in batched(scores, GATHER_GROUP_SIZE, strict=False):
        tables = [(part_scores.part.source, part_scores.table) for part_scores in group]
        yield create_task(sum(part_scores.part.rows for part_scores in group), count_scores, tables, score_range)


def count_scores(work: TaskWorkspace, tables: list[tuple[str, str]], score_range: ScoreRange) -> ScoreCounts:
    """Returns the distribution over `score_range` of the scores in `tables`, each of which follows its source."""
    curve_scores, counts = np.array(_list_curve_scores(score_range), np.float32), []
    for source, table in tables:
        quality = work.read_table(table, ["quality"])["quality"].to_numpy()
        scores = np.sort(quality[~np.isnan(quality)])
        histogram = np.bincount(assign_score_bins(scores, score_range), minlength=SCORE_BINS)
        kept_counts = len(scores) - np.searchsorted(scores, curve_scores)
        counts.append(ScoreCounts(histogram.tolist(), {source: kept_counts.tolist()}))
    return _sum_counts(counts)


def _sum_counts(counts: list[ScoreCounts]) -> ScoreCounts:
    curves = defaultdict(list)
    for source, curve in (pair for each in counts for pair in each.kept_counts.items()):
        curves[source].append(curve)
    histogram = np.sum([[0] * SCORE_BINS, *(each.histogram for each in counts)], axis=0)
    return ScoreCounts(histogram.tolist(), {source: np.sum(rows, axis=0).tolist() for source, rows in curves.items()})


def _group_rows_by_language(table: pa.Table, mask: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    for language in sorted(pc.unique(table["language"].filter(mask)).to_pylist()):
        yield language, np.flatnonzero(mask & pc.equal(table["language"], language).to_numpy())


def _plan_gather(scores: list[PartScores]) -> Iterator[Task[dict[str, str]]]:
    for start in range(0, len(scores), GATHER_GROUP_SIZE):
        group = scores[start : start + GATHER_GROUP_SIZE]
        yield create_task(
            20 * sum(part_scores.part.rows for part_scores in group),
            gather_scores,
            [part_scores.table for part_scores in group],
        )


def gather_scores(work: TaskWorkspace, tables: list[str]) -> dict[str, str]:
    """Saves only the scores, by language, so that the one task that needs them all reads little."""
    scores_by_language = defaultdict(list)
    for table in map(work.read_table, tables):
        quality = table["quality"].to_numpy()
        for language, rows in _group_rows_by_language(table, ~np.isnan(quality)):
            scores_by_language[language].append(quality[rows])
    return {
        language: work.write_table(f"{index}.arrow", pa.table({"quality": np.concatenate(scores)}))
        for index, (language, scores) in enumerate(scores_by_language.items())
    }


def _plan_cutoffs(top: float, gathered: list[dict[str, str]]) -> Iterator[Task[dict[str, Cutoff]]]:
    yield create_task(len(gathered), find_cutoffs, [pair for files in gathered for pair in files.items()], top)


def find_cutoffs(work: TaskWorkspace, files: list[tuple[str, str]], top: float) -> dict[str, Cutoff]:
    """Returns for each language the cutoff that keeps the fraction `top` of the scores in `files`."""
    return compute_top_cutoffs(
        lambda: ((name, work.read_table(file)["quality"].to_numpy()) for name, file in files), top
    )


def _compute_part_thresholds(
    work: Workspace, scores: PartScores, keep: Keep, cutoffs: dict[str, Cutoff], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's score and threshold, which are NaN where it was not scored."""
    table = work.read_table(scores.table)
    quality, hashes = table["quality"].to_numpy(), table["text_hash"].to_numpy()
    threshold = np.full(len(table), np.nan, np.float32)
    for language, rows in _group_rows_by_language(table, ~np.isnan(quality)):
        threshold[rows] = compute_thresholds(keep, cutoffs.get(language), hashes[rows], seed)
    return quality, threshold


def _plan_report(
    keep: Keep,
    scores: list[PartScores],
    counts: list[ScoreCounts],
    cut_parts: list[Part],
    model: list[ClassifierReference],
    cutoffs: Sequence[dict[str, Cutoff]] = ({},),
) -> Iterator[Task[StepReport]]:
    passed_through = sum((Counter(part_scores.passed_through) for part_scores in scores), Counter[str]())
    kept = {part.table: part.kept for part in cut_parts}
    dropped = sum(part_scores.part.kept - kept[part_scores.part.table] for part_scores in scores)
    score_range = choose_score_range(part_scores.extremes for part_scores in scores)
    yield create_task(
        1, report_quality, _sum_counts(counts), score_range, dropped, passed_through, model[0], keep, cutoffs[0]
    )


def report_quality(
    work: TaskWorkspace,
    counts: ScoreCounts,
    score_range: ScoreRange,
    dropped: int,
    passed_through: Counter[str],
    model: ClassifierReference,
    keep: Keep,
    cutoffs: dict[str, Cutoff],
) -> StepReport:
    """Returns the step's report, or raises UserError if too many kept documents are unscored."""
    scored = sum(counts.histogram)
    kept = scored - dropped
    figures: dict[str, Any] = model.figures | {
        "keep": keep.model_dump(),
        "scored": scored,
        "kept": kept,
        "share_kept": kept / scored if scored else None,
        "histogram": counts.histogram,
        "score_range": score_range,
        "min_score_curve": {"scores": _list_curve_scores(score_range), "kept_counts": counts.kept_counts},
        "passed_through": dict(sorted(passed_through.items())),
        "cutoffs": {language: asdict(cutoff) for language, cutoff in cutoffs.items()},
    }
    warnings = [_check_unscored(passed_through, kept, model, keep)] if passed_through else []
    if keep.pareto and model.kind != "calibrated":
        warnings.append("quality: `pareto` needs calibrated scores, which this model may not give; try {top: 0.1}")
    return StepReport(figures, tuple(warnings))


def _check_unscored(passed_through: Counter[str], kept: int, model: ClassifierReference, keep: Keep) -> str:
    """Returns a warning, or raises UserError if unscored documents exceed MAX_UNSCORED_FRACTION."""
    total, top_languages = (
        passed_through.total(),
        sorted(passed_through, key=lambda name: (-passed_through[name], name)),
    )
    language_counts = ", ".join(f"{language}: {passed_through[language]:,}" for language in top_languages[:8])
    message = f"quality: {total:,} documents are in languages that the classifier does not cover ({language_counts})"
    reasons = "".join(f"; '{name}' has {model.left_out[name]}" for name in top_languages[:8] if name in model.left_out)
    if keep == Keep() or total <= MAX_UNSCORED_FRACTION * (kept + total):
        return f"{message}, and were kept unscored{reasons}"
    if model.kind == "calibrated":
        other_fix = "train with positives in those languages"
    elif model.kind == "regressor" and not model.hugging_face:
        other_fix = "train with labels in those languages, or with a teacher whose `model_languages` has them"
    else:
        other_fix = "list those that the model can judge in `quality.model_languages`"
    raise UserError(
        f"{message}, and would be {total / (kept + total):.0%} of what the cut keeps{reasons}. "
        f"Set `languages: [{', '.join(model.languages)}]`, or {other_fix}"
    )


def _plan_cuts(
    keep: Keep,
    context: StepContext,
    parts: list[Part],
    scores: list[PartScores],
    cutoffs: Sequence[dict[str, Cutoff]] = ({},),
) -> Iterator[Task[Part]]:
    scores_by_part = {part_scores.part.table: part_scores for part_scores in scores}
    for part in parts:
        if part.table in scores_by_part:
            yield create_task(
                20 * part.rows, cut_part, scores_by_part[part.table], context.label, keep, cutoffs[0], context.seed
            )
        else:
            yield create_task(0, skip_part, part)


def cut_part(
    work: TaskWorkspace, scores: PartScores, label: str, keep: Keep, cutoffs: dict[str, Cutoff], seed: int
) -> Part:
    """Drops the documents whose score is below their threshold."""
    quality, threshold = _compute_part_thresholds(work, scores, keep, cutoffs, seed)
    verdict = {
        "reason": pc.if_else(quality < threshold, REASON, pa.scalar(None, pa.string())),
        "quality": pa.array(quality, mask=np.isnan(quality)),
        "quality_threshold": pa.array(threshold, mask=np.isnan(threshold)),
    }
    verdict |= {"value": verdict["quality"], "threshold": verdict["quality_threshold"]}
    return add_verdict(work, scores.part, label, pa.table(verdict).filter(compute_kept_mask(work, scores.part)))


def _plan_outputs(model: list[ClassifierReference]) -> Iterator[Task[list[Output]]]:
    yield create_task(0, list_outputs, model[0])


def list_outputs(work: TaskWorkspace, model: ClassifierReference) -> list[Output]:
    """Returns the classifier's file if this build trained it."""
    return [] if model.trained is None else [model.trained]
