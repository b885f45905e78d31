"""The stages that a source's records pass through, according to the manifest: reading, filters, then steps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from corpusmill.corpus.manifest import Manifest, StepRecord
from corpusmill.corpus.schemas.verdicts import get_reason_prefix
from corpusmill.corpus.text.language_codes import ALL_LANGUAGES

EXTRACT, BLOCKLIST, LANGUAGE, REDACT = "extract", "blocklist", "language", "redact"


def _get_source_block(recipe: Mapping[str, Any], source: str) -> Mapping[str, Any]:
    """Returns the settings of `source`, or if it is a bucket, of the source that it was split from."""
    blocks = recipe.get("sources", {})
    return blocks.get(source) or blocks.get(source.rpartition(".")[0], {})


def get_requested_languages(recipe: Mapping[str, Any], source: str) -> list[str]:
    """Returns the languages that `source` keeps, or none if it keeps all. `recipe` is the manifest's."""
    languages = _get_source_block(recipe, source).get("languages") or recipe.get("languages") or []
    return [] if ALL_LANGUAGES in languages else languages


def list_filter_stages(recipe: Mapping[str, Any], source: str) -> list[str]:
    """Returns the stages of `source` that precede the steps, in running order. `recipe` is the manifest's."""
    chain = _get_source_block(recipe, source).get("filters") or []
    filter_names = dict.fromkeys(item if isinstance(item, str) else next(iter(item)) for item in chain)
    return [EXTRACT, *([BLOCKLIST] if recipe.get(BLOCKLIST) else []), LANGUAGE, *filter_names, REDACT]


def list_steps(manifest: Manifest, source: str | None = None) -> list[StepRecord]:
    """Returns the steps in running order, or only those that apply to `source`. Those of a base come first."""
    steps: dict[str, StepRecord] = {}
    for build in manifest.list_builds():
        for step in _infer_format1_steps(build) if build.steps is None else build.steps:
            previous = steps.get(step.label, step)
            steps[step.label] = replace(
                step,
                sources=list(dict.fromkeys([*previous.sources, *step.sources])),
                reasons=list(dict.fromkeys([*previous.reasons, *step.reasons])),
                columns=previous.columns | step.columns,
            )
    return [step for step in steps.values() if source is None or source in step.sources]


def _merge_filter_stages(manifest: Manifest, source: str) -> list[str]:
    """Returns `list_filter_stages` for all the builds of `manifest` together."""
    stages = dict.fromkeys(
        name for build in manifest.list_builds() for name in list_filter_stages(build.recipe, source)
    )
    return sorted(stages, key=lambda name: {EXTRACT: -3, BLOCKLIST: -2, LANGUAGE: -1, REDACT: 1}.get(name, 0))


def list_stages(manifest: Manifest, source: str) -> list[str]:
    """Returns all stages of `source`, in running order."""
    return [*_merge_filter_stages(manifest, source), *(step.label for step in list_steps(manifest, source))]


def find_stage(rule: str, stages: Sequence[str]) -> str:
    """Returns the stage whose name or prefix `rule` has: a filter's reason or check, or any stage's edit rule."""
    if rule in stages:
        return rule
    return max((stage for stage in stages if rule.startswith(get_reason_prefix(stage))), key=len, default=EXTRACT)


def find_drop_stage(manifest: Manifest, source: str, reason: str) -> str:
    """Returns the first stage that gives `reason`, for callers that cannot read the `stage` column of verdicts/."""
    labels = (step.label for step in list_steps(manifest, source) if reason in step.reasons)
    return next(labels, None) or find_stage(reason, _merge_filter_stages(manifest, source))


def select_reports(reports: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Returns the built-in steps' reports that have `key`, by label. In a user's report, it could mean anything."""
    return {
        label: report for label, report in reports.items() if label != "tokens" and ":" not in label and key in report
    }


def _infer_format1_steps(manifest: Manifest) -> list[StepRecord]:
    """Returns the steps of a manifest that predates the `steps` key, when there were three in a fixed order."""
    recipe, steps = manifest.recipe, []
    sources = list(recipe.get("sources", manifest.sources))
    if block := recipe.get("quality"):
        score, threshold = "quality", "quality_threshold"
        columns = {score: score, threshold: threshold}
        steps.append(StepRecord("quality", "quality", block["apply_to"], ["quality"], columns, score, threshold))
    if block := recipe.get("dedup"):
        columns = {name: name for name in ("duplicate_of", "similarity", "copies")}
        steps.append(StepRecord("dedup", "dedup", sources, ["duplicate"], columns, threshold=block["threshold"]))
    if recipe.get("decontaminate"):
        reasons, columns = (
            ["contaminated", "contaminated_too_many_pieces"],
            {"benchmark": "benchmark"},
        )
        steps.append(StepRecord("decontaminate", "decontaminate", sources, reasons, columns))
    return steps
