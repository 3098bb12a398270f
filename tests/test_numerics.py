"""Each fast path against a slow, obvious one."""

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge

from econml_lite.numerics import lasso, matrix, standardised
from econml_lite.numerics.absorb import absorb, singletons
from econml_lite.numerics.least_squares import LeastSquares
from econml_lite.numerics.logistic import logistic
from econml_lite.numerics.matrix import Matrix
from econml_lite.numerics.rows import Groups, distinct_rows
from econml_lite.numerics.standardised import Standardised


@pytest.fixture
def generator():
    return np.random.default_rng(0)


@pytest.mark.parametrize("form", ["indexed", "dense", "blocks", "joined"])
def test_every_storage_form_gives_the_same_sums(form, generator, monkeypatch):
    stored, index = generator.normal(size=(40, 6)), generator.integers(0, 40, 9000)
    x, (v, w) = stored[index], generator.uniform(size=(2, 9000))
    codes, b = generator.integers(0, 7, 9000), generator.normal(size=(6, 7))
    if form in ("blocks", "joined"):
        monkeypatch.setattr(matrix, "KEPT_CELLS", 0)
    stored_as = {
        "indexed": lambda: Matrix(stored, index),
        "dense": lambda: Matrix(x),
        "blocks": lambda: Matrix(x).times(np.eye(6)),
        "joined": lambda: Matrix(stored[:, :2], index).joined(Matrix(x[:, 2:])),
    }
    monkeypatch.setattr(Matrix._blocks, "__defaults__", (64, 100))
    m = stored_as[form]()
    inside = codes == 3
    pairs = [
        (m.gram(w), (x.T * w) @ x),
        (m.crossprod(v), x.T @ v),
        (m.matvec(b), x @ b),
        (m.matvec_by(codes, b), (x * b.T[codes]).sum(axis=1)),
        (m.moments_by(codes, 7, v[:, None], w)[0][3], (x.T * w * inside) @ x),
        (m.moments_by(codes, 7, v[:, None], w)[1][3, :, 0], x.T @ (v * w * inside)),
        (m.group_sums(v, codes, 7)[3], x.T @ (v * inside)),
        (m.column_squares(w, b[:, 0]), w @ (x - b[:, 0]) ** 2),
        (m.row_squares(), (x**2).sum(axis=1)),
        (m.triangle(w).T @ m.triangle(w), (x.T * w) @ x),
        (m.select(np.array([0, 4])).to_array(), x[:, [0, 4]]),
        (m.every(7).to_array(), x[::7]),
    ]
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


def test_distinct_rows_are_found_or_given_up(generator):
    few = [
        generator.integers(-5, 5, 50_000).astype(np.int8),
        generator.choice([0.5, np.nan], 50_000),
    ]
    cells = distinct_rows(few, 50_000)
    assert cells.count == 20
    for column in few:
        np.testing.assert_array_equal(column[cells.examples()][cells.codes], column)
    assert distinct_rows([*few, generator.normal(size=50_000)], 50_000) is None


@pytest.mark.parametrize(
    ("n", "noise", "by_gram"), [(30, 1, False), (3000, 1, True), (3000, 1e-7, False)]
)
def test_least_squares_keeps_near_copies_and_drops_exact_ones(generator, n, noise, by_gram):
    x = generator.normal(size=(n, 4))
    x[:, 3] = x[:, 0] + noise * x[:, 3]
    y, w = generator.normal(size=(n, 1)), generator.uniform(1, 2, n)
    padded = np.c_[x[:, :2], x[:, 0] - 3 * x[:, 1], np.full(n, 0.1), x[:, 2:]]
    fit = LeastSquares(Matrix.with_intercept(padded), y, w)
    assert (list(fit.kept), fit.by_gram) == ([0, 1, 2, 5, 6], by_gram)
    q = np.linalg.qr(np.c_[np.ones(n), x] * np.sqrt(w)[:, None])[0]
    np.testing.assert_allclose(fit.leverage(), (q**2).sum(axis=1), atol=1e-8)
    scaled = y * np.sqrt(w)[:, None]
    np.testing.assert_allclose(
        fit.residuals * np.sqrt(w)[:, None], scaled - q @ (q.T @ scaled), atol=1e-7
    )


@pytest.mark.parametrize("seed", range(12))
def test_the_lasso_meets_its_optimality_conditions(seed):
    generator = np.random.default_rng(seed)
    n, p = generator.choice([15, 200]), generator.choice([10, 60])
    x = np.cumsum(generator.normal(size=(n, p)), axis=1)
    x[:, 5], x[:, 6] = x[:, 4], x[:, 1] - x[:, 2]
    x /= np.linalg.norm(x, axis=0)
    cross = x.T @ (x[:, :5].sum(axis=1) + 0.05 * generator.normal(size=n))
    penalty = np.abs(cross).max() * generator.uniform(0.5, 1, p) / 10 ** (1 + seed % 4)
    coef = lasso.solve_lasso(x.T @ x, cross, penalty, start=generator.normal(size=p) * (seed % 2))
    gradient = cross - x.T @ (x @ coef)
    assert (np.abs(gradient) <= penalty + 1e-8).all()
    np.testing.assert_allclose(gradient[coef != 0], (np.sign(coef) * penalty)[coef != 0], atol=1e-8)


@pytest.mark.parametrize("wide", [False, True])
def test_penalised_fits_match_scikit_learn(generator, wide, monkeypatch):
    monkeypatch.setattr(standardised, "is_wide", lambda _: wide)
    x, w = 5 + generator.normal(size=(300, 12)), generator.uniform(0.5, 2, 300)
    y = x[:, 0] - x[:, 1] + generator.normal(size=300)
    m = Matrix.with_intercept(x)
    moments = Standardised.of(m, y[:, None], w)
    unit, cross = x / moments.scale[1:], moments.cross[:, 0]

    ours = lasso.solve_lasso(moments.gram, cross, np.where(moments.varies, 1.0, np.inf), ridge=1.0)
    theirs = ElasticNet(alpha=2 / w.sum(), l1_ratio=0.5, tol=1e-12).fit(unit, y, sample_weight=w)
    np.testing.assert_allclose(
        m.matvec(moments.matrix_coef(ours, 0)), theirs.predict(unit), atol=1e-7
    )
    ridge = Ridge(alpha=0.3).fit(unit, y, sample_weight=w)
    np.testing.assert_allclose(lasso.Ridge(moments).solve(cross, 0.3)[1:], ridge.coef_, atol=1e-8)

    ours = logistic(m, 1.0 * (y > 0), w, ridge=0.1, scale=moments.scale)
    theirs = LogisticRegression(C=10, solver="newton-cholesky", tol=1e-12).fit(
        unit, y > 0, sample_weight=w
    )
    np.testing.assert_allclose(m.matvec(ours), theirs.decision_function(unit), atol=1e-6)


def test_the_logit_survives_separation(generator):
    x = generator.normal(size=(200, 2))
    m = Matrix.with_intercept(x)
    np.testing.assert_array_equal(m.matvec(logistic(m, 1.0 * (x[:, 0] > 0))) > 0, x[:, 0] > 0)


@pytest.mark.parametrize("counts", [(30,), (40, 6), (6, 40), (700, 650), (20, 8, 5)])
def test_absorption_equals_regression_on_dummies(generator, counts):
    n = 2500
    effects = [Groups.of(generator.integers(0, count, n)) for count in counts]
    values, w = 1e3 + generator.normal(size=(n, 2)), generator.uniform(0.5, 2, n)
    dummies = np.hstack([np.eye(groups.count)[groups.codes] for groups in effects])
    root = np.sqrt(w)[:, None]
    expected = values - dummies @ np.linalg.lstsq(dummies * root, values * root)[0]
    np.testing.assert_allclose(absorb([values], effects, w).left, expected, atol=1e-7)


def test_singletons_are_removed_until_none_is_left():
    first, second = np.array([0, 0, 1, 1, 2, 2, 3]), np.array([0, 0, 0, 0, 0, 1, 1])
    assert singletons([Groups.of(first), Groups.of(second)]).tolist() == [0, 0, 0, 0, 1, 1, 1]
