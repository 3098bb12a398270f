"""Each fast path against a slow, obvious one."""

from unittest.mock import Mock

import numpy as np
import pytest
import within
from scipy.linalg import lstsq
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge

from econml_lite.inference.joint import joint_quantile
from econml_lite.numerics import lasso, matrix, standardised, threads
from econml_lite.numerics.absorb import absorb, singletons
from econml_lite.numerics.bins import binned, cut_points, round_cut_points
from econml_lite.numerics.grams import WholeGram
from econml_lite.numerics.grouped_gram import moments_by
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
    monkeypatch.setattr(matrix, "BLOCK_CELLS", 8)
    monkeypatch.setattr(matrix, "BLOCK_ROWS", 16 if form == "indexed" else 500)
    m = stored_as[form]()
    assert len(list(m._blocks())) > 2
    inside = codes == 3
    pairs = [
        (m.gram(w), (x.T * w) @ x),
        (m.crossprod(v), x.T @ v),
        (m.matvec(b), x @ b),
        (m.matvec_by(codes, b), (x * b.T[codes]).sum(axis=1)),
        (moments_by(m, codes, 7, v[:, None], w)[0][3], (x.T * w * inside) @ x),
        (moments_by(m, codes, 7, v[:, None], w)[1][3, :, 0], x.T @ (v * w * inside)),
        (m.group_sums(v, codes, 7)[3], x.T @ (v * inside)),
        (m.group_sums(v, codes % 2, 2)[1], x.T @ (v * (codes % 2))),
        (m.column_squares(w, b[:, 0]), w @ (x - b[:, 0]) ** 2),
        (m.column_squares(np.c_[v, w], b[:, 0]), (x - b[:, 0]).T ** 2 @ np.c_[v, w]),
        (m.group_crossprods(np.c_[v, w], codes, 7)[3], (np.array([v, w]) * inside) @ x),
        (m.row_squares(), (x**2).sum(axis=1)),
        (m.triangle(w).T @ m.triangle(w), (x.T * w) @ x),
        (m.select(np.array([0, 4])).to_array(), x[:, [0, 4]]),
        (m.moments(v[:, None], w)[1][:, 0], x.T @ (v * w)),
        (m.take(np.flatnonzero(inside)).to_array(), x[inside]),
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
    start = generator.normal(size=p) * (seed % 2)
    coef = lasso.solve_lasso(WholeGram(x.T @ x), cross, penalty, start)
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
    (ours,) = moments.gram.ridge(cross[None], np.array([0.3]))
    np.testing.assert_allclose(ours[1:], ridge.coef_, atol=1e-8)

    ours = logistic(m, 1.0 * (y > 0), w, ridge=0.1, scale=moments.scale)
    theirs = LogisticRegression(C=10, solver="newton-cholesky", tol=1e-12).fit(
        unit, y > 0, sample_weight=w
    )
    np.testing.assert_allclose(m.matvec(ours), theirs.decision_function(unit), atol=1e-6)


def test_the_logit_converges_on_a_target_that_one_row_has():
    from econml_lite import load_data

    matrix = Matrix.with_intercept(load_data("card")[["age", "black", "south"]].to_numpy(float))
    for row in range(0, 1000, 50):
        target = 1.0 * (np.arange(matrix.n_rows) == row)
        odds = np.exp(matrix.matvec(logistic(matrix, target)))
        assert (odds / (1 + odds)).sum() == pytest.approx(1, abs=1e-4)


def test_the_logit_survives_separation(generator):
    x = generator.normal(size=(200, 2))
    m = Matrix.with_intercept(x)
    np.testing.assert_array_equal(m.matvec(logistic(m, 1.0 * (x[:, 0] > 0))) > 0, x[:, 0] > 0)


def at_random(*counts):
    return lambda generator, n: [generator.integers(0, count, n) for count in counts]


def balanced(generator, n):
    return [np.arange(n) // 50, np.arange(n) % 25]


def islands(generator, n):
    """Two economies that share no worker or firm, and firms that no one ever leaves."""
    worker = generator.integers(0, 900, n)
    firm = np.where(worker < 100, worker // 4, generator.integers(25, 400, n) * 2 + worker % 2)
    return [worker, firm]


def chain(generator, n):
    worker = np.arange(n) // 3
    return [worker, worker + generator.integers(0, 2, n)]


LAYOUTS = {
    "one": at_random(30),
    "short": at_random(40, 6),
    "short first": at_random(6, 40),
    "cells beyond a byte": at_random(2, 3),
    "many": at_random(700, 650),
    "three": at_random(20, 8, 5),
    "four": at_random(5, 300, 40, 2),
    "twice the same": lambda generator, n: at_random(800)(generator, n) * 2,
    "balanced": balanced,
    "islands": islands,
    "chain": chain,
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_absorption_equals_regression_on_dummies(generator, layout, weighted, monkeypatch):
    monkeypatch.setattr(threads, "LONG", 0)
    n = 2500
    effects = [Groups.of(codes) for codes in LAYOUTS[layout](generator, n)]
    noise, w = generator.normal(size=(n, 2)), generator.uniform(0.5, 2, n) if weighted else None
    dummies = np.hstack([np.eye(groups.count)[groups.codes] for groups in effects])
    root = np.sqrt(w)[:, None] if weighted else 1
    slopes = lstsq(dummies * root, noise * root, cond=1e-10, lapack_driver="gelsy")[0]
    explained = dummies @ generator.normal(size=dummies.shape[1])
    values = np.c_[1e3 + noise[:, 0], 1e-8 * noise[:, 1], explained]
    found = absorb([values], effects, w)

    np.testing.assert_allclose(found.left[:, :2] * [1, 1e8], noise - dummies @ slopes, atol=1e-7)
    assert not found.left[:, 2].any()
    np.testing.assert_allclose(dummies @ np.vstack(found.levels) + found.left, values, atol=1e-7)


@pytest.mark.parametrize(("layout", "poorly_linked"), [("many", False), ("chain", True)])
def test_only_poorly_linked_effects_go_to_within(generator, layout, poorly_linked, monkeypatch):
    spy = Mock(wraps=within.solve_batch)
    monkeypatch.setattr(within, "solve_batch", spy)
    effects = [Groups.of(codes) for codes in LAYOUTS[layout](generator, 9000)]
    absorb([generator.normal(size=9000)], effects)
    assert spy.called == poorly_linked


@pytest.mark.parametrize(("k", "rho", "df"), [(2, 0, np.inf), (6, 0.8, 9), (40, 0.3, np.inf)])
@pytest.mark.parametrize("level", [0.8, 0.95, 0.99])
def test_the_joint_critical_value_covers_plain_draws(generator, k, rho, df, level):
    covariance, n = (1 - rho) * np.eye(k) + rho, 100_000
    largest = np.abs(generator.multivariate_normal(np.zeros(k), covariance, n)).max(axis=1)
    if np.isfinite(df):
        largest /= np.sqrt(generator.chisquare(df, n) / df)
    units = 10.0 ** generator.integers(-8, 8, k)
    critical = joint_quantile(covariance * np.outer(units, units), level, df)
    # Three standard errors of 10,000 draws, which is the precision that the manual states.
    assert (largest < critical).mean() == pytest.approx(level, abs=0.03 * (level - level**2) ** 0.5)


@pytest.mark.parametrize("bins", [2, 32, 250, 400])
def test_binning_counts_the_cuts_below_each_value(generator, bins):
    values = np.c_[generator.normal(size=3000), generator.integers(0, 9, 3000), np.ones(3000)]
    cuts = [cut_points(column, bins) for column in values.T]
    expected = [
        (column[:, None] > own).sum(axis=1) for column, own in zip(values.T, cuts, strict=True)
    ]
    np.testing.assert_array_equal(binned(values, cuts).T, expected)
    np.testing.assert_array_equal(
        binned(values, [round_cut_points(c, bins) for c in values.T]).T, expected
    )
    assert len(cuts[0]) == bins - 1


def test_singletons_are_removed_until_none_is_left():
    first, second = np.array([0, 0, 1, 1, 2, 2, 3]), np.array([0, 0, 0, 0, 0, 1, 1])
    assert singletons([Groups.of(first), Groups.of(second)]).tolist() == [0, 0, 0, 0, 1, 1, 1]


def test_singletons_are_those_that_repeated_counting_finds(generator):
    for levels in [(60,), (40, 40), (30, 50, 20)] * 10:
        codes, kept = generator.integers(0, levels, (100, len(levels))).T, np.ones(100, bool)
        for _ in range(100):
            for each in codes:
                kept &= np.bincount(each, kept)[each] > 1
        assert (singletons([Groups.of(each) for each in codes]) == ~kept).all()
