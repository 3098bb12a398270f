"""The solver against SciPy's linear programming, and against its own proof of optimality."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

from econml_lite import DataError, quantile_regression
from econml_lite.numerics import quantile, quantile_lp
from econml_lite.numerics.matrix import Matrix
from econml_lite.numerics.quantile import QuantileProblem, check_loss, l1_quantile
from econml_lite.numerics.rows import Groups

REGRESSORS = {
    "normal": lambda random, n, p: random.normal(size=(n, p)),
    "dummies": lambda random, n, p: 1.0 * (random.random((n, p)) < 0.4),
    "rare": lambda random, n, p: 1.0 * (random.random((n, p)) < 3 / n),
    "cauchy": lambda random, n, p: random.standard_cauchy((n, p)),
    "powers": lambda random, n, p: (random.integers(0, 40, (n, 1)) / 10) ** np.arange(1, p + 1),
}
OUTCOMES = {
    "continuous": lambda mean, noise: mean + noise,
    "rounded": lambda mean, noise: np.round(mean + noise),
    "binary": lambda mean, noise: 1.0 * (noise > 0),
    "censored": lambda mean, noise: np.maximum(mean + noise, 0),
    "half exact": lambda mean, noise: mean + noise * (np.arange(len(mean)) % 2),
    "exact": lambda mean, noise: mean,
}


def problem(regressors, outcome, n, p):
    random = np.random.default_rng([n, len(regressors), len(outcome)])
    x = REGRESSORS[regressors](random, n, p)
    y = OUTCOMES[outcome](x[:, 0] - x[:, 1], random.standard_t(3, n))
    return x, y, np.exp(random.normal(size=n))


def linear_programme(x, y, tau, w, penalty):
    """The dual's value: maximise y's, with |x's| <= penalty and w (tau - 1) <= s <= w tau."""
    x = np.column_stack([np.ones(len(y)), x])
    bounds = np.column_stack([w * (tau - 1), w * tau])
    return -linprog(-y, np.vstack([x.T, -x.T]), np.r_[penalty, penalty], bounds=bounds).fun


def objective(x, y, tau, w, penalty, fit):
    return w @ check_loss(y - x.matvec(fit.coef), tau) + penalty @ np.abs(fit.coef)


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("regressors", REGRESSORS)
def test_the_minimum_is_that_of_the_linear_programme(regressors, outcome):
    values, y, w = problem(regressors, outcome, 120, 5)
    x, free, taxed = Matrix.with_intercept(values), np.zeros(6), np.r_[0, 0, 3, 3, 1, 0.01]
    for tau in (0.03, 0.5, 0.8):
        plain, sparse = QuantileProblem(x, y, w).solve(tau), l1_quantile(x, y, tau, taxed, w)
        for penalty, fit in ((free, plain), (taxed, sparse)):
            best = linear_programme(values, y, tau, w, penalty)
            assert objective(x, y, tau, w, penalty, fit) == pytest.approx(best, rel=1e-8, abs=1e-8)


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("regressors", REGRESSORS)
def test_with_many_rows_the_scores_prove_the_fit_optimal(regressors, outcome):
    values, y, w = problem(regressors, outcome, 6000, 5)
    x = Matrix.with_intercept(values)
    solver, fit = QuantileProblem(x, y, w), None
    for tau in (0.5, 0.55, 0.98):
        fit = solver.solve(tau, near=fit)
        assert ((tau - 1 <= fit.scores) & (fit.scores <= tau)).all()
        assert np.all(np.abs(x.crossprod(w * fit.scores)) <= 1e-8 * w @ np.abs(x.to_array()))
        dual = (w * fit.scores) @ y
        assert objective(x, y, tau, w, np.zeros(6), fit) == pytest.approx(dual, rel=1e-8, abs=1e-7)


@pytest.mark.parametrize("level", [0.01, 3, 8])
def test_more_columns_than_rows(level):
    values, y, w = problem("normal", "continuous", 40, 150)
    x, penalty = Matrix.with_intercept(values), np.r_[0, np.full(150, level)]
    fit = l1_quantile(x, y, 0.4, penalty, w)
    best = linear_programme(values, y, 0.4, w, penalty)
    assert objective(x, y, 0.4, w, penalty, fit) == pytest.approx(best, rel=1e-8)
    assert np.count_nonzero(fit.coef) == np.count_nonzero(fit.residuals == 0) <= 40


@pytest.mark.parametrize("n", [300, 9000])
def test_stored_cells_and_whole_weights_equal_repeated_rows(n):
    random = np.random.default_rng(1)
    cells, index = Matrix.with_intercept(random.normal(size=(30, 3))), random.integers(0, 30, n)
    y, counts = random.normal(size=n), random.integers(1, 4, n)
    compact = Matrix(cells.rows, index, cells.shift)
    repeated = Matrix(cells.rows[np.repeat(index, counts)], None, cells.shift)
    fit = QuantileProblem(compact, y, 1.0 * counts).solve(0.31)
    long = QuantileProblem(repeated, np.repeat(y, counts)).solve(0.31)
    np.testing.assert_allclose(fit.coef, long.coef, rtol=1e-9)


def test_an_outlier_can_move_any_distance():
    values, y, _ = problem("normal", "continuous", 200, 3)
    x = Matrix.with_intercept(values)
    near, far = (QuantileProblem(x, np.r_[top, y[1:]]).solve(0.5).coef for top in (1e2, 1e14))
    np.testing.assert_allclose(far, near, rtol=1e-9)


def test_an_unfinished_solve_raises(monkeypatch):
    monkeypatch.setattr(quantile_lp, "MAX_STEPS", 3)
    values, y, _ = problem("normal", "continuous", 200, 3)
    with pytest.raises(DataError, match="did not converge"):
        QuantileProblem(Matrix.with_intercept(values), y).solve(0.5)


def test_a_tie_gives_an_exact_zero():
    values, y, _ = problem("dummies", "binary", 500, 3)
    assert QuantileProblem(Matrix.with_intercept(values), y).solve(0.8).coef[1:].tolist() == [0] * 3


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("regressors", REGRESSORS)
def test_groups_reach_the_minimum_of_their_dummies(regressors, outcome):
    values, y, w = problem(regressors, outcome, 120, 3)
    groups = Groups.of(np.r_[np.arange(80) // 4, np.arange(38) // 3 + 20, 40, 41])
    values[:, 2] = groups.codes / 7  # which the groups absorb
    x, dummies = Matrix.with_intercept(values), np.eye(groups.count)[groups.codes]
    for tau, weights in ((0.5, np.ones(120)), (0.8, w)):
        taxed = np.r_[0, 0.5, 3, 1]
        plain = QuantileProblem(x, y, weights, [groups]).solve(tau)
        sparse = l1_quantile(x, y, tau, taxed, weights, [groups])
        for penalty, fit in ((0 * taxed, plain), (taxed, sparse)):
            long = np.r_[penalty, np.zeros(groups.count)]
            best = linear_programme(np.c_[values, dummies], y, tau, weights, long)
            found = objective(x, y - dummies @ fit.effects[0], tau, weights, penalty, fit)
            assert found == pytest.approx(best, rel=1e-8, abs=1e-8)


@pytest.mark.parametrize("outcome", ["continuous", "rounded", "censored"])
@pytest.mark.parametrize("count", [30, 600])
def test_with_many_rows_in_groups_the_scores_prove_the_fit_optimal(count, outcome):
    values, y, w = problem("normal", outcome, 6000, 3)
    x, groups = Matrix.with_intercept(values), Groups.of(np.arange(6000) % count)
    fit = QuantileProblem(x, y, w, [groups]).solve(0.3)
    assert ((fit.scores >= -0.7) & (fit.scores <= 0.3)).all()
    assert np.abs(np.r_[x.crossprod(w * fit.scores), groups.mass(w * fit.scores)]).max() < 1e-6
    primal = objective(x, y - fit.effects[0][groups.codes], 0.3, w, np.zeros(4), fit)
    assert primal == pytest.approx((w * fit.scores) @ y, rel=1e-8)


FIRMS = {
    "well linked": lambda worker, draw: draw % 40,
    "in a chain": lambda worker, draw: worker // 2 + draw % 2,
    "in four parts": lambda worker, draw: worker % 4 * 10 + draw % 10,
    "few movers": lambda worker, draw: np.where(draw < 50, draw, worker) % 40,
    "no movers": lambda worker, draw: worker // 2,
}


def workers_and_firms(links):
    worker = np.arange(320) // 4
    return worker, FIRMS[links](worker, np.random.default_rng(0).integers(1000, size=320))


@pytest.mark.parametrize("outcome", ["continuous", "rounded", "binary", "exact"])
@pytest.mark.parametrize("links", FIRMS)
def test_two_effects_too_large_to_factor_reach_the_minimum(links, outcome, monkeypatch):
    monkeypatch.setattr(quantile, "MOST_CROSSING", 0)
    values, y, w = problem("normal", outcome, 320, 3)
    effects = [Groups.of(codes) for codes in workers_and_firms(links)]
    values[:, 2] = effects[1].codes / 7  # which the firms absorb
    x = Matrix.with_intercept(values)
    dummies = np.hstack([np.eye(each.count)[each.codes] for each in effects])
    for tau, weights in ((0.5, np.ones(320)), (0.8, w**2)):
        taxed, plain = np.r_[0, 0.5, 3, 1], QuantileProblem(x, y, weights, effects)
        assert plain.rank == np.linalg.matrix_rank(np.c_[values, dummies])
        sparse = l1_quantile(x, y, tau, taxed, weights, effects)
        for penalty, fit in ((0 * taxed, plain.solve(tau)), (taxed, sparse)):
            long = np.r_[penalty, np.zeros(dummies.shape[1])]
            best = linear_programme(np.c_[values, dummies], y, tau, weights, long)
            left = y - dummies @ np.concatenate(fit.effects)
            found = objective(x, left, tau, weights, penalty, fit)
            assert found == pytest.approx(best, rel=1e-8, abs=1e-8)


@pytest.mark.parametrize("options", [{}, {"cluster": "worker", "weights": "w"}])
def test_iterating_on_a_second_effect_gives_the_errors_of_factoring_it(options, monkeypatch):
    values, y, w = problem("normal", "continuous", 1500, 2)
    firm = np.random.default_rng(0).integers(120, size=1500)
    data = pd.DataFrame(values, columns=["d", "x"]).assign(y=y, w=w, firm=firm)
    data["worker"], data.loc[::50, "x"] = data.index // 10, np.nan
    formula = "y ~ d | x + fe(worker) + fe(firm)"
    factored = quantile_regression(formula, data, **options)
    monkeypatch.setattr(quantile, "MOST_CROSSING", 0)
    iterated = pickle.loads(pickle.dumps(quantile_regression(formula, data, **options)))

    np.testing.assert_allclose(iterated.estimates, factored.estimates)
    np.testing.assert_allclose(iterated.se, factored.se, rtol=1e-5)
