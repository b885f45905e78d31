"""RegMix (arXiv 2407.01492): samples mixtures, fits loss to weights, and averages the best predicted mixtures.

The paper fits boosted trees to 512 runs. For a few dozen, this uses ridge regression on each weight and its logarithm,
which expresses the diminishing return of a source; a linear fit would always propose a single source. The target is the
logarithm of the loss above a floor, as in data mixing laws, so that a few very poor mixtures do not decide the fit.
Sources that the runs cannot tell apart form one group, within which they keep their present ratio.
"""

from dataclasses import dataclass
from itertools import combinations
from operator import attrgetter

import numpy as np

_LOG_OFFSET = 0.25  # keeps the logarithm finite, and its slope bounded, at a weight of 0
_PENALTIES = np.logspace(-4, 2, 13)
_FLOOR_MARGINS = (0.03, 0.1, 0.3, 1, 10)  # below the lowest loss, as fractions of the losses' range
_MIN_CONCENTRATION, _MAX_CONCENTRATION = 0.5, 2.5  # of the Dirichlet distribution, for each source
_SIMULATED_COUNT, _AVERAGED_COUNT = 100_000, 100
_MAX_ERROR_RATIO = 1.3  # fewer groups are preferred, up to this multiple of the least leave-one-out error
_get_error = attrgetter("held_out_error")


def apply_caps(weights: np.ndarray, caps: np.ndarray) -> np.ndarray:
    """Returns each row of `weights` with its excess over `caps` moved to its other sources, in proportion.

    `caps` must sum to 1 or more.
    """
    weights = np.maximum(weights, 1e-12)
    is_capped = np.zeros(weights.shape, bool)
    for _ in caps:
        free_weights = np.where(is_capped, 0.0, weights)
        scale = (1 - (caps * is_capped).sum(-1, keepdims=True)) / np.maximum(
            free_weights.sum(-1, keepdims=True), 1e-300
        )
        weights = np.where(is_capped, caps, free_weights * scale)
        is_capped |= weights > caps
    return np.minimum(weights, caps)


def sample_mixtures(prior: np.ndarray, caps: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns `count` rows of weights under `caps`, around the mean of `prior` and the uniform mixture.

    The first rows do not depend on `count`, so that more candidates reuse the runs of fewer.
    """
    concentration_rng, weight_rng = np.random.default_rng(seed).spawn(2)
    concentrations = concentration_rng.uniform(_MIN_CONCENTRATION, _MAX_CONCENTRATION, (count, 1))
    draws = weight_rng.gamma(concentrations * (len(prior) * prior + 1) / 2)
    return apply_caps(draws, caps)


def design_candidates(prior: np.ndarray, caps: np.ndarray, count: int) -> np.ndarray:
    """Returns `count` rows of weights: `prior` with as little as possible of each source in turn, then random ones.

    A few random mixtures may all have much of one source, and the regression would then have to extrapolate.
    """
    exclusions = apply_caps(prior * (1 - np.eye(len(prior))), caps)
    return np.concatenate([exclusions, sample_mixtures(prior, caps, count - len(prior), seed=0)])


def _compute_features(weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = weights @ (groups[:, None] == np.unique(groups))
    return np.concatenate([sums, np.log(sums + _LOG_OFFSET) / -np.log(_LOG_OFFSET)], axis=-1)


@dataclass(frozen=True)
class LossRegression:
    """Predicts a mixture's loss as `floor + exp(features @ coefficients + intercept)`."""

    groups: np.ndarray  # the group of each source; the features are of each group's total weight
    floor: float
    coefficients: np.ndarray
    intercept: float
    held_out_losses: np.ndarray  # each candidate's loss, as predicted from the others
    held_out_error: float  # the sum of their absolute errors

    def predict_losses(self, weights: np.ndarray) -> np.ndarray:
        """Returns the loss of each row of `weights`."""
        return self.floor + np.exp(_compute_features(weights, self.groups) @ self.coefficients + self.intercept)


def fit_regression(weights: np.ndarray, losses: np.ndarray) -> LossRegression:
    """Fits `losses` to the rows of `weights`, with as few groups of sources as explain them.

    It starts with a group for each source, and repeatedly merges the pair that leaves the least leave-one-out error.
    """
    fits = [_fit_groups(weights, losses, np.arange(weights.shape[1]))]
    for _ in range(weights.shape[1] - 1):
        groups = fits[-1].groups
        merges = (np.where(groups == first, second, groups) for first, second in combinations(np.unique(groups), 2))
        fits.append(min((_fit_groups(weights, losses, merged) for merged in merges), key=_get_error))
    max_error = _MAX_ERROR_RATIO * min(map(_get_error, fits))
    return next(fit for fit in reversed(fits) if fit.held_out_error <= max_error)


def _fit_groups(weights: np.ndarray, losses: np.ndarray, groups: np.ndarray) -> LossRegression:
    """Returns the fit for `groups`, with the penalty and floor that have the least leave-one-out error."""
    features = _compute_features(weights, groups)
    centered, fits = features - features.mean(0), []
    for penalty in _PENALTIES:
        projection = np.linalg.solve(centered.T @ centered + penalty * np.eye(centered.shape[1]), centered.T)
        leverages = np.einsum("ij,ji->i", centered, projection) + 1 / len(losses)
        for margin in _FLOOR_MARGINS:
            floor = losses.min() - margin * (np.ptp(losses) or 1)
            targets = np.log(losses - floor)
            coefficients = projection @ targets
            residuals = (targets - targets.mean() - centered @ coefficients) / (1 - leverages)
            intercept = targets.mean() - features.mean(0) @ coefficients
            held_out_losses = floor + np.exp(targets - residuals)
            error = np.abs(held_out_losses - losses).sum()
            fits.append(LossRegression(groups, floor, coefficients, intercept, held_out_losses, error))
    return min(fits, key=_get_error)


def propose_mixture(regression: LossRegression, prior: np.ndarray, caps: np.ndarray) -> np.ndarray:
    """Returns the mean of the simulated mixtures that have the lowest predicted loss.

    Within each group of `regression`, the sources have their ratio in `prior`, as far as `caps` allow.
    """
    is_same_group = regression.groups[:, None] == regression.groups
    group_weights = sample_mixtures(prior, caps, _SIMULATED_COUNT, seed=1) @ is_same_group
    mixtures = apply_caps(group_weights * prior / (prior @ is_same_group), caps)
    return mixtures[np.argsort(regression.predict_losses(mixtures))[:_AVERAGED_COUNT]].mean(0)
