"""Finds weights for a corpus's sources by training small models on candidate mixtures."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from corpusmill.corpus.config.token_budget import MAX_EPOCHS
from corpusmill.corpus.errors import UserError
from corpusmill.corpus.manifest import Manifest, get_training_sizes, load_manifest
from corpusmill.trainer.config.validation import PositiveFloat, PositiveInt
from corpusmill.trainer.experiments.ablation import check_sources_remain, describe_comparison, get_text_weights
from corpusmill.trainer.experiments.arms import BuiltArm, open_corpus
from corpusmill.trainer.experiments.experiment import Experiment, Variant, normalize_weights
from corpusmill.trainer.experiments.regression import apply_caps, design_candidates, fit_regression, propose_mixture
from corpusmill.trainer.experiments.settings import ExperimentSettings, TokenCount

PRESENT, PROPOSED = "present", "proposed"
_SEARCH_SPLIT, _CHECK_SPLIT = 0, 1
_MIN_CANDIDATES, _CANDIDATES_PER_SOURCE = 10, 4
_WEIGHT_UNITS = 10_000  # a proposed weight is a whole number of these
_MIN_R_SQUARED = 0.5


class MixSettings(ExperimentSettings):
    """The keyword arguments of `mix`."""

    candidates: PositiveInt | None = None
    planned_tokens: TokenCount | None = None
    max_epochs: PositiveFloat = MAX_EPOCHS


def mix(
    corpus: str | Path,
    out: str | Path,
    *,
    eval: Sequence[str | Path] | str | Path,
    tokens: int | str,
    dry_run: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Proposes source weights by regression over small runs, and checks them against the present weights.

    The check uses other seeds and other evaluation items than the search. A source with weight 0 stays out.

    Args:
        corpus: A finished corpus with two or more sources.
        out: A new directory or an earlier experiment's. It gets results.json and report.html.
        eval: Files of text or questions, or names of tasks or suites.
        tokens: The length of each small run.
        dry_run: Whether to return only the cost, and write nothing.
        **options: Those of `ablate`, and `candidates`, the number of mixtures to train; `planned_tokens`, the length
            of the run that the weights are for (by default the recipe's `tokens`, or else the corpus's size); and
            `max_epochs` (4), the most that this run may read any source.

    Returns:
        A dict with `weights`, each source's fraction; `recipe`, the same as YAML; `verdict`, which is "better", "tie"
        or "worse" for the proposal; and the check's `arms`. After "worse", `weights` are the present ones, unless
        those exceed `max_epochs`.
    """
    settings = MixSettings.from_options({"eval": eval, "tokens": tokens, **options})
    directory = open_corpus(corpus)
    arm = BuiltArm(str(corpus), directory, load_manifest(directory))
    text_weights = get_text_weights(arm)
    sources = list(text_weights)
    if len(sources) < 2:
        raise UserError(f"{corpus} trains on only the source '{sources[0]}', so there are no weights to choose")
    sizes = _get_source_tokens(arm, sources)
    is_weighted = arm.manifest.sources[sources[0]].weight is not None
    present = text_weights if is_weighted else normalize_weights(sizes)
    planned_tokens = settings.planned_tokens or arm.manifest.recipe.get("tokens") or sum(sizes.values())
    caps = _compute_caps(sizes, planned_tokens, settings.max_epochs)
    candidate_count = settings.candidates or max(_MIN_CANDIDATES, _CANDIDATES_PER_SOURCE * len(sources))
    if candidate_count < len(sources) + 2:
        raise UserError(f"--candidates {candidate_count} cannot fit {len(sources)} sources; give {len(sources) + 2}")

    experiment = Experiment(out, settings, split_count=2)
    results = experiment.estimate_cost(candidate_count + 2 * settings.seeds)
    if dry_run:
        return results
    with experiment.lock_directory():
        max_weights = {source: max(present[source], cap) for source, cap in zip(sources, caps.tolist(), strict=True)}
        [data] = experiment.prepare_data([arm], [present], [max_weights])
        check_sources_remain(arm.name, data)

        def create_variant(name: str, weights: np.ndarray) -> Variant:
            return Variant(name, data, dict(zip(sources, _round_weights(weights, caps).tolist(), strict=True)))

        prior = np.array(list(present.values()))
        candidates = [
            create_variant(f"candidate {index + 1}", weights)
            for index, weights in enumerate(design_candidates(prior, caps, candidate_count))
        ]
        scores = experiment.score_variants(candidates, [0], _SEARCH_SPLIT)
        losses = np.array([candidate_scores.bits_per_byte.mean() for candidate_scores in scores])
        regression = fit_regression(np.array([list(candidate.weights.values()) for candidate in candidates]), losses)
        r_squared = 1 - float(np.square(regression.held_out_losses - losses).mean() / (losses.var() or math.inf))

        experiment.print_progress("checking the proposal against the present weights")
        proposal = create_variant(PROPOSED, propose_mixture(regression, prior, caps))
        variants = [Variant(PRESENT, data, present), proposal]
        scores = experiment.score_variants(variants, range(1, settings.seeds + 1), _CHECK_SPLIT)
        results |= describe_comparison(experiment, variants, scores, _CHECK_SPLIT)
        verdict = {PROPOSED: "better", PRESENT: "worse", None: "tie"}[results["best"]]
        repeated = [
            source for source in sources if present[source] * planned_tokens > settings.max_epochs * sizes[source]
        ]
        if repeated:
            results["warnings"].append(
                f"the present weights exceed --max-epochs {settings.max_epochs:g} for {', '.join(repeated)}"
            )
        if r_squared < _MIN_R_SQUARED:
            results["warnings"].append(
                f"the regression predicts poorly (held-out R² {r_squared:.2f}); raise --tokens or --candidates"
            )
        weights = dict.fromkeys(arm.manifest.sources, 0.0)
        weights |= present if verdict == "worse" and not repeated else proposal.weights
        results |= {
            "weights": weights,
            "verdict": verdict,
            "recipe": _format_recipe(weights, arm.manifest),
            "planned_tokens": planned_tokens,
            "max_weights": dict(zip(sources, caps.tolist(), strict=True)),
            "planned_epochs": {source: weights[source] * planned_tokens / size for source, size in sizes.items()},
            "r_squared": r_squared,
            "candidates": [
                {"weights": candidate.weights, "bits_per_byte": loss, "predicted_bits_per_byte": prediction}
                for candidate, loss, prediction in zip(
                    candidates, losses.tolist(), regression.held_out_losses.tolist(), strict=True
                )
            ],
        }
        experiment.write_results("Source weights", results, "mixture.js")
    return results


def _get_source_tokens(arm: BuiltArm, sources: Sequence[str]) -> dict[str, int]:
    """Returns the training tokens of `sources` in the corpus's own vocabulary, which the planned run will use."""
    if not arm.manifest.files_under("shards"):
        raise UserError(f"{arm.name} has no token shards to count epochs by; build it again without --until")
    return {source: get_training_sizes(arm.manifest.sources)[source] for source in sources}


def _compute_caps(sizes: Mapping[str, int], planned_tokens: int, max_epochs: float) -> np.ndarray:
    """Returns the largest weight at which a run of `planned_tokens` reads each source at most `max_epochs` times."""
    units = np.floor(_WEIGHT_UNITS * max_epochs * np.array(list(sizes.values())) / planned_tokens)
    if units.sum() <= _WEIGHT_UNITS:
        raise UserError(
            f"a run of {planned_tokens:,} tokens reads these sources {planned_tokens / sum(sizes.values()):,.1f} times "
            f"on average, so --max-epochs {max_epochs:g} leaves no weights to choose; raise it, lower "
            "--planned-tokens, or add text"
        )
    return np.minimum(units, _WEIGHT_UNITS) / _WEIGHT_UNITS


def _round_weights(weights: np.ndarray, caps: np.ndarray) -> np.ndarray:
    """Rounds `weights` by largest remainder, so that they still sum to 1 and stay within `caps`."""
    exact_units = np.round(apply_caps(weights, caps) * _WEIGHT_UNITS, 6)
    units = np.floor(exact_units)
    units[np.argsort(units - exact_units)[: _WEIGHT_UNITS - int(units.sum())]] += 1
    return units / _WEIGHT_UNITS


def _format_recipe(weights: Mapping[str, float], manifest: Manifest) -> str:
    """Returns the `sources` block with only the weights, in percent. A bucket's weight is nested in its source."""
    declared_sources = manifest.recipe.get("sources", {})
    blocks: dict[str, dict[str, Any]] = {}
    for name, weight in weights.items():
        block, (source, _, bucket) = {"weight": float(f"{100 * weight:.4g}")}, name.rpartition(".")
        if bucket in declared_sources.get(source, {}).get("buckets", ()):
            blocks.setdefault(source, {}).setdefault("buckets", {})[bucket] = block
        else:
            blocks.setdefault(name, {}).update(block)
    return yaml.safe_dump({"sources": blocks}, default_flow_style=None, sort_keys=False, allow_unicode=True)
