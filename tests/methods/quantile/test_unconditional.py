import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from support import simulated

import econml_lite as el
from econml_lite.numerics.distribution import Distribution, Recentred, kernel


def unconditional(formula, data, **options):
    return el.quantile_regression(formula, data, unconditional=True, **options)


@pytest.mark.parametrize("formula", ["~ d | x + g", "~ d + x + g", "~ d | x + fe(firm) + fe(g)"])
def test_the_estimate_is_least_squares_on_the_rif(formula):
    data = simulated().assign(x=lambda frame: frame.x.mask(frame.index < 7))
    fits = unconditional(f"y {formula}", data, tau=[0.2, 0.7], weights="w", cluster="firm")

    for tau, fit in fits.by_tau.items():
        rif = fit.quantile + (tau - (data.y <= fit.quantile)) / fit.density
        linear = el.ols(f"rif {formula}", data.assign(rif=rif), weights="w")
        alone = unconditional(f"y {formula}", data, tau=tau, weights="w", cluster="firm")
        pd.testing.assert_series_equal(fit.coef, linear.coef)
        pd.testing.assert_series_equal(fit.fitted, linear.fitted)
        pd.testing.assert_series_equal(fit.se, alone.se)


def test_the_allowance_is_the_derivative_of_a_smoothed_estimate():
    data, width = simulated(), 0.4
    y, weights = data.y.to_numpy(), ((data.d - data.d.mean() + 0.3) / len(data)).to_numpy()
    rif = Recentred(Distribution.of(y, None), 0.8, width)
    found = rif.allowance(lambda values: weights[None] @ values, 0.02)

    def estimate(shift, more):
        q = rif.quantile + shift
        below = (y <= rif.quantile) + ndtr((q - y) / width) - ndtr((rif.quantile - y) / width)
        return weights @ (q + (0.8 - below) / (kernel(y - q, width).mean() + more))

    slopes = [(estimate(*step) - estimate(0, 0)) / 1e-7 for step in 1e-7 * np.eye(2)]
    assert [found.by_quantile[0], found.by_density[0]] == pytest.approx(slopes, rel=1e-4)


def test_a_strong_effect_inherits_the_densitys_error():
    data = simulated()
    fit = unconditional("y ~ d", data)
    known = el.ols("rif ~ d", data.assign(rif=fit.fitted + fit.residuals))

    assert fit.se["d"] > 1.5 * known.se["d"]


def test_a_heap_or_a_far_tail_has_no_error():
    data = simulated().assign(y=lambda frame: frame.y.clip(lower=0))
    fit = unconditional("y ~ d | x", data, tau=[0.3, 0.8, 0.999])

    assert fit.se.isna().tolist() == [True, False, True]
    assert "no density" in fit.by_tau[0.3].warnings[0]


def test_what_does_not_apply_is_refused():
    data = simulated()
    for options in ({"selection": "double"}, {"vcov": "nid"}, {"efficient": True}):
        with pytest.raises(el.FormulaError):
            unconditional("y ~ d | x", data, **options)
    with pytest.raises(el.FormulaError, match="belongs to the population"):
        unconditional("y ~ d | x", data).predict(data)


def test_residuals_and_fitted_values_have_the_datas_index():
    data = simulated().set_axis(np.arange(1000)[::-1] // 2)
    data["x"] = data.x.mask(data.d > 2)
    fits, used = el.quantile_regression("y ~ d | x", data, tau=[0.3, 0.6]), data.dropna()

    pd.testing.assert_frame_equal(fits.fitted, fits.predict(used))
    fit = fits.by_tau[0.3]
    pd.testing.assert_series_equal(fit.fitted + fit.residuals, used.y, check_names=False)


def test_the_plot_says_that_the_quantiles_are_unconditional():
    legend = unconditional("y ~ d | x", simulated(), tau=[0.3, 0.7]).plot().get_legend()

    assert "Unconditional" in legend.get_texts()[0].get_text()


@pytest.mark.parametrize("formula", ["~ d + x + g", "~ d | x + fe(firm)"])
def test_classical_errors_are_those_of_least_squares_on_the_rif(formula):
    data, options = simulated(), {"vcov": "iid", "weights": "w"}
    fits = unconditional(f"y {formula}", data, tau=[0.2, 0.7], **options)

    for fit in fits.by_tau.values():
        linear = el.ols(f"rif {formula}", data.assign(rif=fit.fitted + fit.residuals), **options)
        pd.testing.assert_series_equal(fit.se, linear.se)
        assert "as known" in fit.facts["Standard errors"]
