"""The dose-response curve and the average derivative."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import econml_lite as el
from econml_lite.debiasing.dose import Response, Spline
from econml_lite.numerics.least_squares import LeastSquares
from econml_lite.numerics.matrix import Matrix

dml = partial(el.dml, learner="linear", folds="fold")


def sample(n=1500, seed=0):
    generator = np.random.default_rng(seed)
    x, u, v = generator.normal(size=(3, n))
    d = 1 + x / 2 + v
    data = pd.DataFrame({"x": x, "d": d, "y": np.sin(d) + d * x + x + u / 2})
    return data.assign(fold=np.arange(n) % 3, w=generator.integers(1, 4, n))


def test_the_band_holds_a_bending_curve_whose_slope_varies_with_a_confounder():
    misses = 0
    for seed in range(15):
        fit = dml("y ~ d | x", sample(seed=seed), estimand="dose")
        curve = fit.curve()
        truth = np.sin(curve.index)
        misses += not ((curve.band_low < truth) & (truth < curve.band_high)).all()
    assert misses <= 2
    assert 8 <= len(curve) <= 20
    assert curve.std_error.max() < 0.2
    np.testing.assert_allclose(fit.plot().lines[-1].get_xydata(), curve.estimate.reset_index())


def test_the_average_derivative_is_not_the_slope():
    generator = np.random.default_rng(0)
    x, u, v = generator.normal(size=(3, 4000))
    x = 1.0 * (x > 0)
    d = (1 + 2 * x) * v  # the slope gives nine times the weight to the rows with x = 1
    data = pd.DataFrame({"x": x, "d": d, "y": 2 * d * x + u, "fold": np.arange(4000) % 3})
    fit = dml("y ~ d | x", data, estimand="derivative")
    assert abs(fit.coef["d"] - 1) < 3 * fit.se["d"] < 0.15
    assert dml("y ~ d | x", data).coef["d"] == pytest.approx(1.8, abs=0.1)


def test_adding_a_line_to_the_outcome_adds_it_to_the_curve():
    data, doses = sample(), np.array([0, 1, 2.5])
    run = partial(dml, "y ~ d | x", estimand="dose", doses=doses)
    tilted = run(data.eval("y = y + 3 * d + 7"))
    np.testing.assert_allclose(tilted.coef - run(data).coef, 3 * doses + 7)
    np.testing.assert_allclose(tilted.se, run(data).se)


def test_units_do_not_matter():
    data = sample()
    run = partial(dml, "y ~ d | x", estimand="derivative", weights="w")
    fit, scaled = run(data), run(data.eval("d = 1e6 * d + 1e9").eval("w = w / 1000"))
    assert 1e6 * scaled.coef["d"] == pytest.approx(fit.coef["d"], rel=1e-5)
    assert 1e6 * scaled.se["d"] == pytest.approx(fit.se["d"], rel=1e-5)


def test_doses_that_the_controls_rule_out_get_a_warning():
    data = sample().eval("d = d + 4 * x")
    assert "Overlap is poor" in dml("y ~ d | x", data, estimand="dose").warnings[0]


def test_the_default_learner_and_a_heap_at_zero():
    data = sample(250).assign(d=lambda f: np.maximum(f.d - 1, 0), y=lambda f: f.d + f.x + f.w)
    fit = dml("y ~ d | x", data, estimand="derivative", learner="auto")
    assert abs(fit.coef["d"] - 1) < 3 * fit.se["d"] < 3


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ w | x", {}, "only 3 values"),
        ("y ~ d + w | x", {}, "one numeric treatment"),
        ("y ~ d | x | w", {}, "no instrument"),
        ("y ~ d | x", {"doses": [0, 100]}, "where there are data"),
        ("y ~ d | x", {"doses": "all"}, "list of values"),
        ("y ~ d | x", {"clip": 0.1}, "clip is for"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises((el.DataError, el.FormulaError), match=message):
        dml(formula, sample(200), estimand="dose", **options)


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_curve_follows_a_jump(weights):
    random = np.random.default_rng(0)
    x, u, v = random.normal(size=(3, 3000))
    d, doses = 0.7 * x + v, np.array([-1, 0, 0.5, 1])
    data = {"x": x, "d": d, "y": 3 * (d > 0.25) + x + u, "w": random.uniform(1, 2, 3000)}
    fit = el.dml("y ~ d | x", data, estimand="dose", doses=doses, learner="linear", weights=weights)
    assert (np.abs(fit.coef - 3 * (doses > 0.25)) < 3 * fit.se).all()
    assert fit.se.max() < 0.25


@pytest.mark.parametrize("values", [5, 12, 50])
def test_a_dose_in_whole_numbers_gets_each_values_own_mean(values):
    random = np.random.default_rng(0)
    d, x = random.integers(values, size=20_000), random.integers(3, size=20_000)
    y = (d % 4 == 0) + x + random.normal(size=20_000)
    data, doses = {"y": y, "d": d, "x": x}, np.arange(1, 5)
    fit = el.dml("y ~ d | x", data, estimand="dose", doses=doses, learner="linear", repeats=1)
    assert fit.coef.to_numpy() == pytest.approx(
        [(y - x + 1)[d == j].mean() for j in doses], abs=0.03
    )


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_kink_is_seen_far_more_often_than_in_a_straight_line(weights):
    def share_seen(response):
        seen = []
        for seed in range(40):
            data = sample(1000, seed)
            d, w = data.d.to_numpy(), data[weights].to_numpy(float) if weights else None
            y = response(d) + np.random.default_rng([seed, 1]).normal(size=1000)
            basis = Spline.of(d)
            fit = LeastSquares(Matrix.with_intercept(basis(d)), y[:, None], w)
            curve = Response(basis, None, None, fit, None, w)
            seen.append(curve.misses_kink(d, len(basis.knots)))
        return np.mean(seen)

    assert share_seen(lambda d: 4 * np.abs(d - 1.5)) > 0.85
    assert share_seen(lambda d: d) < 0.5
