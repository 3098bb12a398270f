"""Sums over rows, groups, and the small routines that every fit leans on."""

import numpy as np
import pandas as pd
import pytest

from econml_lite.numerics import rows
from econml_lite.numerics.density import kernel_density, rule_of_thumb
from econml_lite.numerics.lasso import refit
from econml_lite.numerics.least_squares import LeastSquares
from econml_lite.numerics.matrix import Matrix
from econml_lite.numerics.partitioned import DATA, Partitioned
from econml_lite.numerics.rows import Groups
from econml_lite.numerics.standardised import Standardised

GENERATOR = np.random.default_rng(0)
X, W = 50 + GENERATOR.normal(size=(600, 20)), GENERATOR.uniform(0.5, 2, 600)
Y = X[:, :1] + GENERATOR.normal(size=(600, 1))


def test_centred_squares_add_up_over_blocks(monkeypatch):
    monkeypatch.setattr(rows, "CACHED_CELLS", 70)
    squares, mean, mass = rows.centred_squares(X, W)
    np.testing.assert_allclose(mean, np.average(X, 0, W))
    np.testing.assert_allclose(squares, W @ (X - mean) ** 2)
    assert mass == pytest.approx(W.sum())
    assert rows.extremes(X).tolist() == [X.min(), X.max()]


def test_groups_agree_with_pandas():
    town = np.arange(600) % 30
    state, year = town // 10, np.arange(600) // 150
    towns, states, years = map(Groups.of, (town, state, year))
    cells = pd.DataFrame({"state": state, "year": year}).groupby(["state", "year"]).ngroup()
    np.testing.assert_array_equal(states.crossed(years).codes, cells)
    assert [towns.nested_in(states), towns.nested_in(years)] == [True, False]
    assert [towns.hold_constant(state), towns.hold_constant(year)] == [True, False]


def test_shifted_columns_give_the_users_coefficients():
    matrix, coef = Matrix.with_intercept(X), np.r_[3.0, np.zeros(19), 2.0]
    np.testing.assert_allclose(matrix.matvec(matrix.reshift(coef)), 3 + 2 * X[:, -1])
    found = matrix.unshift(LeastSquares(matrix, Y).coef)
    np.testing.assert_allclose(found, np.linalg.lstsq(np.c_[np.ones(600), X], Y)[0], rtol=1e-7)
    np.testing.assert_allclose(matrix.matvec(coef), matrix.to_array() @ coef)


class Thirds:
    n_rows = len(X)

    def map(self, function):
        return (function(at, part) for at, part in enumerate(np.split(X, 3)))


def test_a_matrix_in_partitions_gives_the_same_sums():
    matrix = Matrix.of(Partitioned(Thirds(), X[:5], np.asarray, DATA))
    np.testing.assert_allclose(matrix.gram(), X.T @ X)
    np.testing.assert_allclose(matrix.triangle().T @ matrix.triangle(), X.T @ X)
    np.testing.assert_allclose(matrix.crossprod(matrix.matvec(W[:20])), X.T @ X @ W[:20])


def test_least_squares_wins_back_the_digits_of_nearly_equal_columns():
    powers = np.vander(np.arange(21.0), 6, increasing=True)  # NIST's Wampler1, an exact fit
    fit = LeastSquares(Matrix(powers), powers.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(fit.coef, 1, rtol=1e-9)


def test_a_refit_is_least_squares_on_the_chosen_columns():
    matrix = Matrix.with_intercept(X)
    moments = Standardised.of(matrix, Y)
    coef = matrix.unshift(
        moments.matrix_coef(refit(moments, moments.cross[:, 0], np.array([1, 4])), 0)
    )
    expected = np.linalg.lstsq(np.c_[np.ones(600), X[:, [0, 3]]], Y[:, 0])[0]
    np.testing.assert_allclose(coef[[0, 1, 4]], expected)
    assert np.count_nonzero(coef) == 3


def test_a_new_mass_is_the_same_as_scaled_weights():
    matrix = Matrix.with_intercept(X)
    found = Standardised.of(matrix, Y, W).with_mass(9 * W.sum())
    expected = Standardised.of(matrix, Y, 9 * W)
    for name in ("scale", "cross", "target_squares"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name))


def test_a_weighted_density_has_the_weighted_mean():
    mass = np.exp(X[:, 0] - 50)
    grid, height, _ = kernel_density(X[:, 0], mass, *rule_of_thumb(X[:, 0], mass), np.inf)
    assert np.average(grid, weights=height) == pytest.approx(np.average(X[:, 0], 0, mass), abs=0.01)
