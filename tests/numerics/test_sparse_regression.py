"""Sweeping sparse columns out gives what the dense regression on every dummy gives."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

from econml_lite.numerics.least_squares import LeastSquares
from econml_lite.numerics.matrix import Matrix
from econml_lite.numerics.quantile import QuantileProblem, check_loss
from econml_lite.numerics.rows import Groups
from econml_lite.numerics.sparse_matrix import SparseMatrix
from econml_lite.numerics.sparse_regression import SparseRegressors

LAYOUTS = {  # the effects, and the sets of slopes
    "slopes": ("a", ["a x"]),
    "two slopes": ("a", ["a x", "a z"]),
    "slopes alone": ("", ["a x"]),
    "crossing slopes": ("", ["a x", "b z"]),
    "slopes across an effect": ("b", ["a x"]),
    "trends and periods": ("at", ["a year"]),
    "nested trends": ("at", ["c year", "a year"]),
    "a dummy's slopes": ("ab", ["a rare"]),
    "three effects": ("abc", []),
}


def model(layout, n=400, seed=0):
    random = np.random.default_rng(seed)
    a, b, t = (Groups.of(random.integers(count, size=n)) for count in (40, 15, 6))
    groups = {"a": a, "b": b, "t": t, "c": Groups.of(a.codes // 5)}
    x, z, d = random.normal(size=(3, n))
    values = {"x": x, "z": z, "year": 2000.0 + t.codes, "rare": 1.0 * ((z > 0.8) & (a.codes > 2))}
    effects, terms = [groups[name] for name in LAYOUTS[layout][0]], LAYOUTS[layout][1]
    thin = np.zeros((n, 0))
    for name, variable in map(str.split, terms):
        thin = np.c_[
            thin, np.eye(groups[name].count)[groups[name].codes] * values[variable][:, None]
        ]
    first, last = np.c_[x, values["year"], values["rare"]], np.c_[d, a.codes, x + d]
    is_sparse = np.repeat([False, True, False], [3, thin.shape[1], 3])
    matrix = SparseMatrix(np.c_[first, last], sparse.csr_array(thin), is_sparse)
    matrix = matrix if terms else Matrix(np.c_[first, last])
    every = np.hstack([*(np.eye(e.count)[e.codes] for e in effects), matrix.to_array()])
    return matrix, effects, every, d + random.normal(size=n), random.uniform(0.2, 3, n)


def fitted(matrix, effects, coef, levels):
    return matrix.matvec(coef) + sum(v[e.codes] for v, e in zip(levels, effects, strict=True))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_same_columns_are_kept_with_the_same_coefficients(layout):
    matrix, effects, every, y, w = model(layout)
    slow, start = LeastSquares(Matrix(every), y[:, None], w), every.shape[1] - matrix.n_columns
    found = SparseRegressors.of(matrix, effects).regression(w)
    coef, levels = found.regress(y)

    assert found.kept.tolist() == (slow.kept[slow.kept >= start] - start).tolist()
    assert found.n_parameters == slow.rank
    assert coef == pytest.approx(slow.coef[start:, 0], abs=1e-6)
    assert y - fitted(matrix, effects, coef, levels) == pytest.approx(
        slow.residuals[:, 0], abs=1e-7
    )


def test_a_column_that_only_the_gram_matrix_finds_redundant_is_not_dropped():
    matrix, effects, *_ = model("slopes across an effect")
    (b,), seconds = effects, 1.7e9 + 1e3 * matrix.dense[:, 0]
    thin = sparse.csr_array(np.eye(b.count)[b.codes] * seconds[:, None])
    matrix = SparseMatrix(np.ones((400, 1)), thin, np.r_[False, np.ones(b.count, bool)])
    assert SparseRegressors.of(matrix, [Groups.of(np.arange(400) // 4), b]).regression(None) is None


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_quantiles_reach_the_minimum_of_the_linear_programme(layout, rounded):
    matrix, effects, every, y, w = model(layout)
    y = y.round() if rounded else y
    fit = QuantileProblem(matrix, y, w, effects).solve(0.3)
    dual = linprog(-y, A_eq=every.T, b_eq=0 * every[0], bounds=np.c_[-0.7 * w, 0.3 * w])
    residuals = y - fitted(matrix, effects, fit.coef, fit.effects)
    assert w @ check_loss(residuals, 0.3) == pytest.approx(-dual.fun, rel=1e-7)


@pytest.mark.parametrize("layout", ["two slopes", "trends and periods", "three effects"])
def test_when_far_rows_are_pooled_the_scores_prove_the_fit_optimal(layout):
    matrix, effects, every, y, w = model(layout, 6000)
    fit = QuantileProblem(matrix, y, w, effects).solve(0.8)
    residuals = y - fitted(matrix, effects, fit.coef, fit.effects)
    assert np.abs((w * fit.scores) @ every / np.abs(every).sum(axis=0).clip(1)).max() < 1e-7
    assert w @ check_loss(residuals, 0.8) == pytest.approx((w * fit.scores) @ y, rel=1e-7)
