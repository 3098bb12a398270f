"""The panel solvers, against optimality conditions and slow, obvious implementations."""

import numpy as np
import pytest
from scipy.optimize import linprog

from econml_lite.methods.panel.completion_refit import Start, refit
from econml_lite.methods.panel.completion_solver import complete, cross_validate
from econml_lite.methods.panel.factor_model import fit_factors, residual_response
from econml_lite.methods.panel.panel_quantile_solver import (
    QuantilePanel,
    choose_penalties,
    penalised_fit,
)
from econml_lite.numerics.low_rank import LowRankProblem
from econml_lite.numerics.panel_stack import Stack, demean, remove_effects
from econml_lite.numerics.simplex import simplex_weights


def factor_panel(seed, units=24, periods=14, missing=0.0):
    rng = np.random.default_rng(seed)
    common = rng.normal(size=(units, 2)) @ rng.normal(size=(2, periods))
    x = rng.normal(size=(2, units, periods)) + common / 2
    y = x[0] + 2 * common + rng.normal(size=(units, 1)) + rng.normal(size=(units, periods))
    return y, x, rng.random(y.shape) >= missing


def dummies(loadings, factors):
    """A column for every unit times each factor, and every period times each loading."""
    units, periods = len(loadings), len(factors)
    return np.hstack([np.kron(np.eye(units), factors), np.kron(loadings, np.eye(periods))])


@pytest.mark.parametrize("ridge", [0, 1e-13, 1e-8, 1e-3, 10])
@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (3, 60), (20, 30), (40, 5)])
def test_simplex_weights_meet_the_optimality_conditions(shape, ridge):
    rng = np.random.default_rng(0)
    gaps = rng.normal(size=(30, *shape)) + rng.normal(size=(30, shape[0], 1))
    gaps[:10] = gaps[:10].round()  # ties and repeated columns
    weights = simplex_weights(gaps, np.full(30, ridge))

    gradient = (gaps.mT @ gaps @ weights[..., None])[..., 0] + ridge * weights
    assert weights.min() >= 0
    assert weights.sum(axis=1) == pytest.approx(1)
    assert ((gradient * weights).sum(axis=1) - gradient.min(axis=1)).max() < 1e-7


def test_tied_weights_do_not_depend_on_the_order_of_the_columns():
    rng = np.random.default_rng(1)
    inside = rng.normal(size=(20, 3, 40))
    twins = np.tile(rng.normal(size=(20, 3, 20)) + 2, 2)
    order = rng.permutation(40)
    for gaps in (inside, twins):
        expected = simplex_weights(gaps)[:, order]
        assert simplex_weights(gaps[..., order]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("shape", [(24, 14), (9, 20)])
def test_removing_effects_is_a_regression_on_dummies(shape):
    y, _, observed = factor_panel(0, *shape, missing=0.3)
    design = dummies(np.ones((shape[0], 1)), np.ones((shape[1], 1)))
    effects = np.linalg.lstsq(design[observed.ravel()], y[observed])[0]

    assert remove_effects(y, observed).ravel() == pytest.approx(y.ravel() - design @ effects)


@pytest.mark.parametrize("missing", [0, 0.2])
def test_with_strong_factors_the_residual_response_is_bais_projection(missing):
    y, x, observed = factor_panel(0, missing=missing)
    rng = np.random.default_rng(1)
    loadings, factors = rng.normal(size=(24, 3)), rng.normal(size=(14, 3))
    y = x[0] + loadings @ factors.T + y / 1000
    effects = dummies(np.c_[np.ones(24), loadings], np.c_[np.ones(14), factors])
    design = np.c_[effects, x[1].ravel()][observed.ravel()]
    expected = x[0, observed] - design @ np.linalg.lstsq(design, x[0, observed])[0]

    controls, fit = LowRankProblem(y, x[1:], observed), fit_factors(y, Stack(x), observed, 3)
    actual = residual_response(y, x[:1], controls, observed, fit)
    assert actual[:, 0] == pytest.approx(expected, abs=0.03)


def alternate(y, x, observed, shrink):
    """Take turns at the slopes and at the low-rank part, filling empty cells with the fit."""
    fitted, slopes = np.zeros(y.shape), np.zeros(len(x))
    for _ in range(1500):
        filled = np.where(observed, y, fitted) - np.tensordot(slopes, x, 1)
        left, values, right = np.linalg.svd(demean(filled), full_matrices=False)
        latent = filled - demean(filled) + left * shrink(values) @ right
        slopes = np.linalg.lstsq(x[:, observed].T, (y - latent)[observed])[0]
        fitted = latent + np.tensordot(slopes, x, 1)
    return slopes, fitted


def test_completion_matches_soft_impute():
    y, x, observed = factor_panel(2, missing=0.25)
    slopes, fitted = alternate(y, x, observed, lambda values: np.maximum(values - 5, 0))

    fit = complete(y, Stack(x), observed, penalty=2 * 5 / observed.sum())
    assert fit.slopes == pytest.approx(slopes, abs=1e-5)
    assert fit.fitted == pytest.approx(fitted, abs=1e-4)


def test_cross_validation_goes_past_one_dominant_factor():
    y, x, observed = factor_panel(3, 60, 40)
    y = y - x[0] + 300 * np.outer(np.linspace(-1, 1, 60), np.linspace(-1, 1, 40))

    assert cross_validate(y, Stack(x[:0]), observed, seed=0)[1].min() < 2  # the noise variance is 1


@pytest.mark.parametrize("missing", [0, 0.15])
def test_the_factor_model_matches_bais_iteration(missing):
    y, x, observed = factor_panel(4, missing=missing)
    slopes, _ = alternate(y, x, observed, lambda values: values * (np.arange(14) < 2))

    assert fit_factors(y, Stack(x), observed, rank=2).slopes == pytest.approx(slopes, abs=1e-5)


def quantile_panel(tau):
    y, x, observed = factor_panel(5, missing=0.1)
    x = Stack(x * observed)
    return QuantilePanel(y, x.over(x.lengths()), observed, tau)


def check_loss(residual, tau):
    return np.maximum(tau * residual, (tau - 1) * residual).sum()


def test_without_a_latent_matrix_the_quantile_fit_solves_the_linear_programme():
    y, x, observed, tau, _ = panel = quantile_panel(0.3)
    effects = dummies(np.ones((24, 1)), np.ones((14, 1)))[observed.ravel()]
    dual = linprog(
        -y[observed],
        A_ub=np.vstack([x.dense[:, observed], -x.dense[:, observed]]),
        b_ub=np.full(4, 0.8),
        A_eq=effects.T,
        b_eq=np.zeros(38),
        bounds=(tau - 1, tau),
    )

    fit = penalised_fit(panel, np.full(2, 0.8), 1e6, tolerance=1e-4)
    objective = check_loss(fit.residual, tau) + 0.8 * np.abs(fit.slopes).sum()
    assert objective == pytest.approx(-dual.fun, rel=1e-4)


def test_the_penalised_quantile_fit_closes_its_duality_gap():
    panel = quantile_panel(0.7)
    slope_penalty, latent_penalty = choose_penalties(panel, free=np.array([True, False]), seed=0)
    fit = penalised_fit(panel, slope_penalty, latent_penalty, tolerance=1e-6)
    objective = (
        check_loss(fit.residual, 0.7)
        + slope_penalty @ np.abs(fit.slopes)
        + latent_penalty * np.linalg.norm(demean(fit.latent), "nuc")
    )

    assert fit.rank > 0
    assert np.linalg.norm(fit.score, 2) <= latent_penalty + 1e-4
    assert (np.abs(np.tensordot(panel.x.dense, fit.score)) <= slope_penalty + 1e-4).all()
    assert objective == pytest.approx(np.vdot(fit.score, panel.y), rel=1e-5)


def test_equal_columns_of_a_tall_problem_share_their_weight():
    gaps = np.random.default_rng(0).normal(size=(3, 50_000, 4))
    *others, last = simplex_weights(gaps).T
    expected = np.transpose([*others, last / 2, last / 2])
    assert simplex_weights(gaps[..., [0, 1, 2, 3, 3]]) == pytest.approx(expected, abs=1e-5)


def test_where_the_loadings_are_well_measured_the_refit_is_least_squares():
    y, x, observed = factor_panel(4, 40, 30, missing=0.15)
    slopes, fitted = alternate(y, x, observed, lambda values: values * (np.arange(30) < 2))
    start = Start.of(complete(y, Stack(x), observed, penalty=2 * 15 / observed.sum()))

    fit = refit(y, Stack(x), observed, start, rank=2)
    assert np.abs(start.slopes - slopes).max() > 0.1
    assert fit.slopes == pytest.approx(slopes, abs=2e-3)
    assert fit.fitted == pytest.approx(fitted, abs=0.03)
