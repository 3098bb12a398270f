"""Lassos solved side by side, on a Gram matrix stored in each of three ways."""

import numpy as np
import pytest
from scipy import sparse

from econml_lite.numerics import standardised
from econml_lite.numerics.grams import GramOnDemand, SparseGram, WholeGram
from econml_lite.numerics.lasso import Lassos, clear_residuals
from econml_lite.numerics.least_squares import LeastSquares
from econml_lite.numerics.sparse_matrix import SparseMatrix, dummies
from econml_lite.numerics.standardised import Standardised


@pytest.mark.parametrize("on_demand", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_every_lasso_in_a_batch_meets_its_optimality_conditions(seed, on_demand):
    generator = np.random.default_rng(seed)
    n, p = [12, 200][seed % 2], [10, 50, 140][seed % 3]
    x = np.cumsum(generator.normal(size=(3, n, p)), axis=2)
    x[..., 5], x[..., 6] = x[..., 4], x[..., 1] - x[..., 2]
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    sample = np.repeat([0, 2], [9, 6])
    y = x[sample, :, :5].sum(axis=2) + 0.05 * generator.normal(size=(15, n))
    cross = np.einsum("bnp,bn->bp", x[sample], y)
    penalty = generator.uniform(0.5, 1, (15, p)) * np.geomspace(10, 1e-4, 15)[:, None]
    penalty[:, 3], penalty[::2, 2] = np.inf, 0
    start = generator.normal(size=(15, p)) * generator.integers(0, 2, (15, 1))
    ridge = generator.choice([0, 0.1], (15, 1))
    grams = [GramOnDemand(each) if on_demand else WholeGram(each.T @ each) for each in x]

    coef = Lassos(grams).solve(sample, cross, penalty, start, ridge)

    left = y - np.einsum("bnp,bp->bn", x[sample], coef)
    gradient, active = np.einsum("bnp,bn->bp", x[sample], left) - ridge * coef, coef != 0
    assert (np.abs(gradient) <= penalty + 1e-7).all()
    np.testing.assert_allclose(gradient[active], np.sign(coef[active]) * penalty[active], atol=1e-7)


@pytest.mark.parametrize("second", ["slopes", "nested", "crossed"])
def test_a_sparse_gram_matrix_acts_as_the_whole_one(second, monkeypatch):
    generator, n = np.random.default_rng(0), 3000
    codes = generator.integers(0, 400, n)
    other = {
        "slopes": dummies(codes, 400).multiply(generator.normal(3, size=(n, 1))),
        "nested": dummies(codes // 10, 40),
        "crossed": dummies(generator.integers(0, 400, n), 400),
    }[second]
    thin = sparse.hstack([dummies(codes, 400), other], format="csr")
    is_sparse = np.r_[False, np.ones(thin.shape[1], dtype=bool), False]
    matrix = SparseMatrix(generator.normal(size=(n, 2)), thin, is_sparse).after_intercept()
    y, weights = generator.normal(size=(n, 2)), generator.uniform(1, 2, n) * (codes > 2)

    found = Standardised.of(matrix, y, weights)
    monkeypatch.setattr(standardised, "has_sparse_gram", lambda _: False)
    whole = Standardised.of(matrix, y, weights)

    assert isinstance(found.gram, SparseGram)
    every, at = np.arange(matrix.n_columns), np.flatnonzero(whole.varies)[::-1]
    np.testing.assert_allclose(found.cross, whole.cross, atol=1e-12)
    np.testing.assert_allclose(found.gram.rows(every), whole.gram.values, atol=1e-12)
    for act in (
        lambda gram: gram.times(whole.cross.T),
        lambda gram: gram.block(at),
        lambda gram: gram.solve(at, np.linspace(0.01, 1, len(at)), whole.cross[at, 0]),
        lambda gram: gram.ridge(whole.cross.T, np.array([0.01, 3])),
    ):
        np.testing.assert_allclose(act(found.gram), act(whole.gram), atol=1e-8)


def test_residuals_are_clear_only_if_no_combination_of_the_targets_is_explained():
    generator, n = np.random.default_rng(0), 2000
    codes = generator.integers(0, 400, n)
    is_sparse = np.r_[False, np.ones(400, dtype=bool)]
    x, (a, b) = generator.normal(size=(n, 1)), generator.normal(size=(2, n))
    matrix = SparseMatrix(x, dummies(codes, 400), is_sparse).after_intercept()
    weights, explained = generator.uniform(1, 2, n), np.sin(codes) + x[:, 0]

    expected = LeastSquares(matrix, np.c_[a, b], weights).residuals
    np.testing.assert_allclose(clear_residuals(matrix, np.c_[a, b], weights), expected, atol=1e-8)
    for other in (explained, a + explained, np.ones(n)):
        assert clear_residuals(matrix, np.c_[a, other], weights) is None
