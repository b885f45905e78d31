"""Seeded simulations of the statistics, in which the true difference is known."""

import numpy as np
import pytest
from scipy import stats

from corpusmill.trainer.experiments.comparison import (
    ArmScores,
    compute_jackknife_losses,
    estimate_difference,
    find_winner,
)

TRIAL_COUNT, GROUP_COUNT = 600, 32


def simulate_arms(rng, effects, seed_noise=0.0, item_noise=0.0, document_noise=0.0, seeds=3, items=50, tasks=1):
    """Returns an arm for each of `effects`, its true loss. Each kind of noise is drawn anew."""
    byte_counts = [rng.integers(20, 400, items) for _ in range(tasks)]
    difficulties = rng.normal(2, 0.5, (tasks, items))
    arms = []
    for effect in effects:
        group_effects = rng.normal(0, document_noise * GROUP_COUNT**0.5, GROUP_COUNT)
        run_effects = effect + group_effects.mean() + rng.normal(0, seed_noise, (seeds, 1))
        bits = [
            (difficulty + run_effects + rng.normal(0, item_noise, items)) * counts
            for difficulty, counts in zip(difficulties, byte_counts, strict=True)
        ]
        replicates = (group_effects.sum() - group_effects) / (GROUP_COUNT - 1)
        arms.append(ArmScores(bits, byte_counts, replicates[:, None].repeat(tasks, 1)))
    return arms


@pytest.mark.parametrize(
    "noise",
    [
        {"seed_noise": 0.01},
        {"item_noise": 0.05},
        {"document_noise": 0.01},
        {"seed_noise": 0.01, "item_noise": 0.05, "document_noise": 0.005, "tasks": 3},
    ],
)
def test_interval_covers_true_difference_at_nominal_rate(noise):
    rng = np.random.default_rng(0)
    differences = [estimate_difference(*simulate_arms(rng, [0.03, 0], **noise)) for _ in range(TRIAL_COUNT)]
    assert 0.925 <= np.mean([abs(estimate.value - 0.03) <= estimate.margin for estimate in differences]) <= 0.985


def test_interval_equals_welch_interval_under_seed_noise_alone():
    arm, baseline = simulate_arms(np.random.default_rng(1), [0.02, 0], seed_noise=0.01, seeds=4)
    test = stats.ttest_ind(arm.bits_per_byte[:, 0], baseline.bits_per_byte[:, 0], equal_var=False)
    assert estimate_difference(arm, baseline).to_dict()["interval"] == pytest.approx(test.confidence_interval(0.95))
    corrected = estimate_difference(arm, baseline, comparison_count=5)
    assert corrected.to_dict()["interval"] == pytest.approx(test.confidence_interval(0.99))


@pytest.mark.parametrize("arm_count", [2, 8])
def test_equal_arms_rarely_have_winner(arm_count):
    rng = np.random.default_rng(2)
    trials = (simulate_arms(rng, [0] * arm_count, 0.01, 0.05, 0.005) for _ in range(TRIAL_COUNT))
    assert np.mean([find_winner(dict(enumerate(arms))) is not None for arms in trials]) <= 0.065


def test_winner_must_beat_every_other_arm():
    rng = np.random.default_rng(3)
    assert find_winner(dict(zip("abc", simulate_arms(rng, [0.2, 0, 0.2], 0.01, 0.05), strict=True))) == "b"
    assert find_winner(dict(zip("abc", simulate_arms(rng, [0.2, 0, 0.001], 0.01, 0.05), strict=True))) is None


def test_one_seed_gives_no_interval_and_no_winner():
    arms = simulate_arms(np.random.default_rng(4), [1, 0], seeds=1)
    assert estimate_difference(*arms).to_dict()["interval"] is None
    assert find_winner(dict(enumerate(arms))) is None


def test_jackknife_variance_matches_variance_between_independent_corpora():
    rng, vocabulary_size, tokens = np.random.default_rng(5), 40, 10**6
    topics = rng.dirichlet(np.ones(vocabulary_size), 10)
    target_rates, losses, variances = topics[:1] / 3, [], []
    for _ in range(TRIAL_COUNT):
        counts = rng.multinomial(100, topics[rng.integers(10, size=(GROUP_COUNT, 8))]).sum(1)
        losses.append(-np.log2(counts.sum(0) / counts.sum()) @ target_rates[0])
        replicates = compute_jackknife_losses({"web": counts}, {"web": 1.0}, tokens, target_rates)
        variances.append(replicates.var() * (GROUP_COUNT - 1))
    assert np.mean(variances) == pytest.approx(np.var(losses), rel=0.15)
