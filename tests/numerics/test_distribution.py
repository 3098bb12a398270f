"""How far a sum of quantiles may be from its estimate."""

import numpy as np
import pytest

from econml_lite.numerics.distribution import Distribution, reaching_error

SIGNS = np.array([1, -1])


@pytest.mark.parametrize("count", [2, 4])
def test_without_heaps_the_reaching_error_is_the_delta_methods(count):
    root = np.random.default_rng(0).normal(size=(count, count)) / 100
    covariance, signs = root @ root.T, np.resize(SIGNS, count)
    found = reaching_error([lambda share: 3 * share] * count, 0.5, covariance, signs)
    assert found == pytest.approx(3 * np.sqrt(signs @ covariance @ signs), rel=0.03)


@pytest.mark.parametrize(("distance", "steps"), [(0.001, 2), (0.019, 1), (0.03, 0)])
def test_two_jumps_add_up_only_if_both_can_happen_at_once(distance, steps):
    quantiles = [lambda share: 1 * (share > 0.5 + distance), lambda s: 1 * (s > 0.5 - distance)]
    found = reaching_error(quantiles, 0.5, np.eye(2) * 0.01**2, SIGNS)
    assert 1.96 * found == pytest.approx(steps, rel=0.01)


@pytest.mark.parametrize("weights", [None, np.full(10**6, 0.3)])
def test_rounding_does_not_move_a_quantile_of_many_rows(weights):
    distribution = Distribution.of(np.arange(1.0, 10**6 + 1), weights)

    assert [distribution.quantile(tau) for tau in (0.1, 0.5, 0.9)] == [100_000, 500_000, 900_000]
