"""Compares corpora or recipes by training the same small model on each."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from corpusmill.corpus.config.settings import wrap_in_list
from corpusmill.corpus.errors import UserError
from corpusmill.corpus.mixing import resolve_weights
from corpusmill.trainer.experiments.arms import BuiltArm, build_arm, resolve_arms
from corpusmill.trainer.experiments.comparison import CONFIDENCE, ArmScores, estimate_difference, find_winner
from corpusmill.trainer.experiments.experiment import Experiment, Variant, normalize_weights, prefix_errors
from corpusmill.trainer.experiments.settings import ExperimentSettings
from corpusmill.trainer.experiments.training_data import TrainingData

_MIN_REPORTED_EPOCHS = 1.005
_MIN_REPORTED_CONTAMINATION = 0.01


def ablate(
    arms: Sequence[str | Path] | str | Path,
    out: str | Path,
    *,
    eval: Sequence[str | Path] | str | Path,
    tokens: int | str,
    vary: Sequence[str] | str = (),
    dry_run: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Trains the same small model on each arm with several seeds, and compares their bits per byte on the same text.

    All arms get one vocabulary, and lose the evaluation text. Calling it again repeats no finished work.

    Args:
        arms: Two or more corpora or recipe files, or one recipe with `vary`. The first is the baseline.
        out: A new directory or an earlier experiment's. It gets results.json and report.html.
        eval: Files of text or questions, or names of tasks or suites.
        tokens: The length of each run, such as 300_000 or "20M".
        vary: Assignments to the recipe, such as "dedup.threshold=0.9". Each makes an arm.
        dry_run: Whether to return only the cost, and write nothing.
        **options: `seeds` (3), `size`, `vocab_size`, `overrides`, `limit`, `task_data`, `workers`, `runner` and
            `progress`, as the command's options of those names. `overrides` is --set.

    Returns:
        A dict with `arms`, each with its `bits_per_byte` and its `difference` from the first, for the mean and under
        `tasks`; `best`, an arm's name, or None if noise could explain the lead; and `warnings`.
    """
    settings = ExperimentSettings.from_options({"eval": eval, "tokens": tokens, **options})
    resolved_arms = resolve_arms(list(wrap_in_list(arms)), list(wrap_in_list(vary)))
    experiment = Experiment(out, settings)
    results = experiment.estimate_cost(len(resolved_arms) * settings.seeds)
    if dry_run:
        return results
    with experiment.lock_directory():
        built_arms = []
        for arm in resolved_arms:
            with prefix_errors(arm.name):
                built_arms.append(build_arm(arm, experiment.directory, settings.runner, settings.progress))
        variants = prepare_variants(experiment, built_arms)
        scores = experiment.score_variants(variants, range(settings.seeds))
        results |= describe_comparison(experiment, variants, scores)
        for entry, built_arm in zip(results["arms"], built_arms, strict=True):
            entry["corpus"] = str(built_arm.corpus)
        experiment.write_results("Ablation", results, "ablation.js")
    return results


def get_text_weights(arm: BuiltArm) -> dict[str, float]:
    """Returns the fraction of each source that `arm` trains on: by the recipe's weights, or else by bytes of text."""
    with prefix_errors(arm.name):
        weights, sources = resolve_weights(arm.manifest, {}), arm.manifest.sources
    return normalize_weights(
        {name: weight or sources[name].text_bytes for name, weight in weights.items() if sources[name].text_bytes}
    )


def prepare_variants(experiment: Experiment, arms: Sequence[BuiltArm]) -> list[Variant]:
    """Returns each arm's training data with its own weights."""
    weights = list(map(get_text_weights, arms))
    return list(map(_create_variant, arms, experiment.prepare_data(arms, weights), weights))


def _create_variant(arm: BuiltArm, data: TrainingData, text_weights: Mapping[str, float]) -> Variant:
    if all(source.weight is None for source in arm.manifest.sources.values()):
        return Variant(arm.name, data, normalize_weights(data.source_tokens))
    check_sources_remain(arm.name, data)
    return Variant(arm.name, data, text_weights)


def check_sources_remain(arm_name: str, data: TrainingData) -> None:
    """Raises UserError if decontamination has emptied a source of `data`."""
    if empty_sources := [source for source, size in data.source_tokens.items() if not size]:
        raise UserError(
            f"{arm_name}: all of source '{empty_sources[0]}' is evaluation text, so it cannot have its weight; "
            "give --eval text that is held out"
        )


def describe_comparison(
    experiment: Experiment, variants: Sequence[Variant], scores: Sequence[ArmScores], split: int = 0
) -> dict[str, Any]:
    """Returns `tasks`, `arms`, `best` and `warnings` for the `scores` of `variants` on the items of `split`."""
    tasks, other_count = experiment.describe_tasks(split), len(variants) - 1

    def describe_loss(arm_scores: ArmScores, task: int | None) -> dict[str, Any]:
        losses = arm_scores.bits_per_byte.mean(1) if task is None else arm_scores.bits_per_byte[:, task]
        comparison_count = other_count * (1 if task is None else len(tasks))
        entry = {"bits_per_byte": float(losses.mean()), "bits_per_byte_by_seed": losses.tolist()}
        if arm_scores is scores[0]:
            return entry | {"difference": 0.0, "interval": None, "is_significant": False, "stderr": {}}
        return entry | estimate_difference(arm_scores, scores[0], task, comparison_count).to_dict()

    arms = []
    for variant, arm_scores in zip(variants, scores, strict=True):
        epochs = variant.count_epochs(experiment.tokens)
        arms.append(
            {"name": variant.name, **describe_loss(arm_scores, None)}
            | {"tasks": {task["name"]: describe_loss(arm_scores, index) for index, task in enumerate(tasks)}}
            | {"epochs": max(epochs.values()), "epochs_by_source": epochs, "weights": dict(variant.weights)}
            | {"contaminated_fraction": variant.data.contaminated_fraction}
        )
    scores_by_name = {variant.name: arm_scores for variant, arm_scores in zip(variants, scores, strict=True)}
    best = find_winner(scores_by_name)
    warnings = list(_list_data_warnings(variants, experiment.tokens))
    if experiment.settings.seeds < 2:
        warnings.append("one seed cannot measure the noise between runs, so there is no interval and no winner")
    for name, arm_scores in scores_by_name.items():
        for index, task in enumerate(tasks if best else ()):
            difference = estimate_difference(arm_scores, scores_by_name[best or name], index, other_count * len(tasks))
            if difference.is_significant and difference.value < 0:
                warnings.append(f"{best} has the best mean, but {name} is better on {task['name']}")
    return {"confidence": CONFIDENCE, "tasks": tasks, "arms": arms, "best": best, "warnings": warnings}


def _list_data_warnings(variants: Sequence[Variant], tokens: int) -> Iterator[str]:
    for variant in variants:
        for source, epochs in variant.count_epochs(tokens).items():
            if epochs >= _MIN_REPORTED_EPOCHS:
                yield (
                    f"{variant.name} had to repeat data: each run read source '{source}' {epochs:.2f} times, so its "
                    "loss reflects its size as well as its quality"
                )
    for data, name in {id(variant.data): (variant.data, variant.name) for variant in variants}.values():
        if data.contaminated_fraction >= _MIN_REPORTED_CONTAMINATION:
            yield f"{name} held evaluation text: decontamination removed {data.contaminated_fraction:.1%} of its text"
    for first, second in combinations(variants, 2):
        if (first.data.digest, first.weights) == (second.data.digest, second.weights):
            yield f"{first.name} and {second.name} have the same documents and weights, so they share their runs"
