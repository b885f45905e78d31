import numpy as np
import pytest
from scipy import optimize

from corpusmill.trainer.experiments.regression import (
    apply_caps,
    design_candidates,
    fit_regression,
    propose_mixture,
    sample_mixtures,
)

PRIOR = np.array([0.25, 0.25, 0.5])


def compute_losses(weights):
    """Two useful sources with diminishing returns, and a useless third."""
    return 2 + 0.3 * np.exp(-4 * weights[..., 0]) + 0.2 * np.exp(-4 * weights[..., 1])


def test_excess_over_cap_moves_to_other_sources_in_proportion():
    assert apply_caps(np.array([0.7, 0.2, 0.1]), np.array([0.4, 1, 1])) == pytest.approx([0.4, 0.4, 0.2])
    assert apply_caps(np.array([0.7, 0.2, 0.1]), np.array([0.4, 0.3, 1])) == pytest.approx([0.4, 0.3, 0.3])
    assert apply_caps(np.array([1.0, 0, 0]), np.array([0.5, 1, 1])) == pytest.approx([0.5, 0.25, 0.25])


def test_sampled_mixtures_obey_caps_and_do_not_depend_on_count():
    caps = np.array([0.05, 0.6, 0.5])
    mixtures = sample_mixtures(PRIOR, caps, 500, seed=0)
    assert mixtures.sum(1) == pytest.approx(1)
    assert (mixtures <= caps).all()
    assert (sample_mixtures(PRIOR, caps, 10, seed=0) == mixtures[:10]).all()


@pytest.mark.parametrize("caps", [[1, 1, 1], [0.2, 1, 1]])
def test_proposal_is_near_constrained_optimum(caps):
    caps = np.array(caps, float)
    candidates = design_candidates(PRIOR, caps, 12)
    losses = compute_losses(candidates) + np.random.default_rng(0).normal(0, 0.003, 12)
    proposal = propose_mixture(fit_regression(candidates, losses), PRIOR, caps)
    constraint = optimize.LinearConstraint(np.ones(3), 1, 1)
    optimum = optimize.minimize(compute_losses, PRIOR, bounds=optimize.Bounds(0, caps), constraints=constraint)
    assert proposal == pytest.approx(optimum.x, abs=0.1)
    assert (proposal <= caps + 1e-12).all()


@pytest.mark.parametrize("junk_index", range(3))
def test_junk_source_gets_little_weight_although_small_amounts_barely_harm(junk_index):
    prior, caps = np.ones(3) / 3, np.ones(3)
    candidates = design_candidates(prior, caps, 12)
    losses = 3 - 0.065 * np.log(1.02 - candidates[:, junk_index]) + np.random.default_rng(0).normal(0, 0.005, 12)
    assert propose_mixture(fit_regression(candidates, losses), prior, caps)[junk_index] < 0.05


@pytest.mark.parametrize("junk_harm", [0, 0.065])
def test_sources_that_losses_cannot_tell_apart_keep_prior_ratio(junk_harm):
    prior, caps = np.array([0.45, 0.15, 0.4]), np.ones(3)
    candidates = design_candidates(prior, caps, 12)
    losses = 3 - junk_harm * np.log(1.02 - candidates[:, 2]) + np.random.default_rng(0).normal(0, 0.005, 12)
    proposal = propose_mixture(fit_regression(candidates, losses), prior, caps)
    assert proposal[0] / proposal[1] == pytest.approx(3)
    assert proposal[2] == pytest.approx(0 if junk_harm else prior[2], abs=0.05)


def test_clearly_better_source_gains_weight():
    prior, caps = np.array([0.45, 0.15, 0.4]), np.ones(3)
    candidates = design_candidates(prior, caps, 12)
    losses = 3 - 0.1 * candidates[:, 1] + np.random.default_rng(0).normal(0, 0.005, 12)
    assert propose_mixture(fit_regression(candidates, losses), prior, caps)[1] > 0.9


def test_held_out_predictions_do_not_explain_pure_noise():
    candidates = sample_mixtures(PRIOR, np.ones(3), 12, seed=0)
    losses = np.random.default_rng(1).normal(2, 0.01, 12)
    assert np.square(fit_regression(candidates, losses).held_out_losses - losses).mean() > 0.8 * losses.var()
