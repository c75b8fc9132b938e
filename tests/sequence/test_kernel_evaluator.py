import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_esn._sequence import kernel_evaluator
from sklearn_esn._sequence.kernel_evaluator import KernelEvaluator, SequenceTargets

RNG = np.random.default_rng(0)
BLOCKS = RNG.normal(size=(3, 60, 8))
Y = BLOCKS[1, :, :2] + 0.1 * RNG.normal(size=(60, 2))
parametrize_groups = pytest.mark.parametrize("groups", [None, np.arange(60) // 4 + 1])


def make_evaluator(Y=Y, groups=None):
    return KernelEvaluator(np.hstack(BLOCKS), SequenceTargets(Y, weights=None, groups=groups))


@parametrize_groups
def test_compute_residuals_matches_refits(groups):
    kernel, _ = make_evaluator().compute_kernel(BLOCKS[0])
    with_intercept = kernel + 10
    targets = (Y - Y.mean(axis=0)) / Y.std(axis=0)
    folds = np.arange(60) if groups is None else groups
    expected = np.empty(Y.shape)
    for fold in np.unique(folds):
        train = folds != fold
        regularized = with_intercept[train][:, train] + kernel_evaluator.ALPHA * np.eye(train.sum())
        dual_coef = np.linalg.solve(regularized, targets[train])
        expected[~train] = targets[~train] - with_intercept[~train][:, train] @ dual_coef
    assert_allclose(make_evaluator(groups=groups).compute_residuals(kernel), expected, atol=1e-8)


@parametrize_groups
def test_fit_variance_fractions_step_matches_finite_differences(groups, monkeypatch):
    monkeypatch.setattr(kernel_evaluator, "N_GRADIENT_STEPS", 1)
    monkeypatch.setattr(kernel_evaluator, "LEARNING_RATE", 0.1)
    evaluator = make_evaluator(groups=groups)
    prior = np.array([0.5, 0.2, 0.3])
    kernels = np.array([evaluator.compute_kernel(block)[0] for block in BLOCKS])

    def compute_loss(fractions):
        return np.log((evaluator.compute_residuals(np.tensordot(fractions, kernels, 1)) ** 2).sum())

    differences = [
        compute_loss(prior + step) - compute_loss(prior - step) for step in 1e-5 * np.eye(3)
    ]
    expected = prior * np.exp(-0.1 * np.array(differences) / 2e-5)
    fractions, _ = evaluator.fit_variance_fractions(BLOCKS, prior)
    assert_allclose(fractions, expected / expected.sum(), rtol=1e-4)


def test_fit_variance_fractions_with_noise_targets_and_constant_block():
    noise = np.random.default_rng(1).normal(size=(60, 1))
    blocks = [*BLOCKS[:2], np.ones((60, 8))]
    fractions, _ = make_evaluator(noise).fit_variance_fractions(blocks, np.array([3.0, 1, 1]))
    assert_allclose(fractions, [0.75, 0.25, 0])
