"""The sets for nearly parallel trends, on estimates that are exactly normal."""

import numpy as np
import pytest
from scipy.special import ndtri

from econml_lite.methods.panel.did_sensitivity import Bounds, critical_values


def test_the_margin_is_two_sided_for_a_point_and_one_sided_for_distant_bounds():
    found = critical_values(0.95, np.array([1e9]), np.array([0, 50]))
    assert found == pytest.approx(ndtri([0.975, 0.95]))


@pytest.mark.parametrize(("move", "correlation"), [(0, 0), (1, -0.5), (1, 0.5), (10, 0)])
def test_an_effect_at_the_edge_of_the_identified_set_is_covered(move, correlation):
    covariance = np.array([[1, correlation], [correlation, 1]])
    draws = np.random.default_rng(0).multivariate_normal([move, move], covariance, 600)
    low, high = np.transpose([Bounds(e, covariance, np.full(2, 1e3), 0.95).at(1) for e in draws])
    covered = np.mean((low <= 0) & (high >= 0))
    assert 0.93 < covered < (0.97 if move == 10 else 1)


def test_allowing_for_more_never_shrinks_the_set():
    bounds = Bounds(np.array([1, 0.01]), np.array([[1, 0.5], [0.5, 1]]), np.array([8, 5]), 0.95)
    low, high = np.transpose([bounds.at(each) for each in np.linspace(0, 2, 81)])
    assert (np.diff(low) < 1e-9).all()
    assert (np.diff(high) > -1e-9).all()
