import math

import pytest

from sklearn_esn._linear_model.kernel_ridge import search_alpha


@pytest.mark.parametrize("initial_alpha", [1e-30, 1e-3, 10, 1e30])
def test_search_alpha_finds_minimum_from_either_side(initial_alpha):
    assert (
        search_alpha(lambda alpha: 1 + (math.log10(alpha) - 1) ** 2, initial_alpha, 1e-6, 1e6) == 10
    )


def test_search_alpha_respects_bounds():
    assert search_alpha(lambda alpha: alpha, 1, 0.09, 1e3) == 0.1
    assert search_alpha(lambda alpha: 1 / alpha, 1, 0.09, 1e3) == 1e3


def test_search_alpha_leaves_range_of_infinite_loss():
    assert search_alpha(lambda alpha: alpha if alpha >= 100 else math.inf, 1e-3, 1e-6, 1e6) == 100


def test_search_alpha_ignores_negligible_gain():
    assert search_alpha(lambda alpha: 1 + 1e-4 * alpha, 1, 1e-6, 1e6) == 1
