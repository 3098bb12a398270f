"""Against linearmodels, generalised least squares in full, and a textbook."""

import numpy as np
import pandas as pd
import pytest
from linearmodels.datasets import wage_panel
from linearmodels.panel import RandomEffects

import econml_lite as el


def panel(confounding=0.0, uneven=True):
    generator = np.random.default_rng(0)
    g = np.repeat(range(60), generator.integers(1, 8, 60) if uneven else 5)
    (effect, fixed), (x, c, e) = (
        generator.normal(size=(2, 60))[:, g],
        generator.normal(size=(3, len(g))),
    )
    x = x + confounding * effect
    data = pd.DataFrame({"y": 3 + x + c + effect + e, "x": x, "c": 50 + c, "fixed": fixed, "g": g})
    return data.assign(t=data.groupby("g").cumcount())


def test_it_is_linearmodels_where_every_regressor_varies_both_ways():
    data = panel()
    model = RandomEffects.from_formula("y ~ 1 + x + c", data.set_index(["g", "t"]))
    for vcov, options in (("iid", {}), ("CR1", {"cov_type": "clustered", "cluster_entity": True})):
        fit, theirs = (
            el.random_effects("y ~ x + c", data, unit="g", vcov=vcov),
            model.fit(**options),
        )
        n = len(data)
        factor = np.sqrt(60 / 59 * (n - 1) / n) if options else 1
        np.testing.assert_allclose(fit.coef, theirs.params)
        np.testing.assert_allclose(fit.se, factor * theirs.std_errors)


def test_it_is_generalised_least_squares():
    data = panel()
    fit = el.random_effects("y ~ x + fixed + c", data, unit="g")
    same, x = (
        np.equal.outer(*[data.g.to_numpy()] * 2),
        np.c_[np.ones(len(data)), data[["x", "fixed", "c"]]],
    )
    weighted = np.linalg.solve(fit.sd_unit**2 * same + fit.sd_error**2 * np.eye(len(data)), x)

    np.testing.assert_allclose(fit.coef, np.linalg.solve(weighted.T @ x, weighted.T @ data.y))
    within = el.ols("y ~ x + c + fe(g)", data)
    assert fit.sd_error**2 == pytest.approx(within.mse_adj)
    short = el.random_effects("y ~ x | fixed + c + I(2 * c)", data, unit="g")
    np.testing.assert_allclose(short.tidy(), fit.tidy().loc[["x"]], rtol=1e-6)


def test_wooldridges_wage_equation():
    """Introductory Econometrics, table 14.2."""
    formula = "lwage ~ educ + black + hisp + married + union | exper + expersq + fe(year)"
    fit = el.random_effects(formula, wage_panel.load(), unit="nr", vcov="iid")

    assert fit.coef.round(3).tolist() == [0.092, -0.139, 0.022, 0.064, 0.106]
    assert fit.se.round(3).tolist() == [0.011, 0.048, 0.043, 0.017, 0.018]
    assert round(fit.theta, 3) == 0.643


@pytest.mark.parametrize("vcov", ["robust", "CR1"])
def test_hausman_is_mundlaks_regression_under_the_fits_variance(vcov):
    """In a balanced panel, the coefficients on the units' means need no weighting."""
    data = panel(uneven=False).pipe(
        lambda f: f.join(f.groupby("g")[["x", "c"]].transform("mean").add_prefix("m"))
    )
    slow = el.ols("y ~ mx + mc | x + c + fixed + factor(t)", data, cluster="g", vcov=vcov)
    found = el.random_effects("y ~ x | c + fixed + fe(t)", data, unit="g", vcov=vcov).hausman()

    assert found.statistic == pytest.approx(
        slow.test("mx = mc = 0").statistic, rel=0.02 if vcov == "robust" else 1e-6
    )


def test_confounded_effects_are_reported():
    assert not el.random_effects("y ~ x | c", panel(), unit="g").warnings
    assert "Hausman" in el.random_effects("y ~ x | c", panel(1), unit="g").warnings[0]
    with pytest.raises(el.DataError, match="both within and between"):
        el.random_effects("y ~ fixed", panel(), unit="g").hausman()


@pytest.mark.parametrize("periods", ["fe(t)", "factor(t)", "t"])
def test_a_missing_row_hardly_changes_the_hausman_test(periods):
    data, formula = panel(1, uneven=False), f"y ~ x | c + {periods}"
    whole, short = (el.random_effects(formula, rows, unit="g") for rows in (data, data[1:]))
    assert short.hausman().statistic == pytest.approx(whole.hausman().statistic, rel=0.1)


def weighted_panel():
    data = panel()
    return data.assign(w=np.random.default_rng(1).uniform(2, 9, len(data))).sample(
        frac=1, random_state=0
    )


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", ["y ~ x + c", "y ~ x | c"])
def test_weights_fitted_values_and_predictions_are_those_of_linearmodels(formula, weights):
    data = weighted_panel()
    indexed = data.set_index(["g", "t"])
    mass = None if weights is None else indexed[weights]
    theirs = RandomEffects.from_formula("y ~ 1 + x + c", indexed, weights=mass).fit()
    fit = el.random_effects(formula, data, unit="g", vcov="iid", weights=weights)
    expected = theirs.fitted_values.iloc[:, 0].loc[indexed.index].to_numpy()

    np.testing.assert_allclose(fit.coef, theirs.params[fit.coef.index.str.strip("()")])
    np.testing.assert_allclose(fit.se["x"], theirs.std_errors["x"])
    np.testing.assert_allclose(fit.sd_unit**2, theirs.variance_decomposition["Effects"])
    np.testing.assert_allclose(fit.fitted, expected)
    np.testing.assert_allclose(fit.predict(data[["x", "c"]]), expected)
    pd.testing.assert_series_equal(fit.fitted + fit.residuals, data.y, check_names=False)


def test_unit_effects_are_the_best_linear_predictions():
    data = weighted_panel().assign(g=lambda frame: "unit " + frame.g.astype(str))
    fit = el.random_effects("y ~ x | c", data, unit="g")
    members = pd.get_dummies(data.g, dtype=float)
    errors = fit.sd_unit**2 * members @ members.T + fit.sd_error**2 * np.eye(len(data))
    expected = fit.sd_unit**2 * members.T @ np.linalg.solve(errors, fit.residuals)

    pd.testing.assert_series_equal(fit.unit_effects, expected, check_names=False)


@pytest.mark.parametrize("formula", ["y ~ x + fe(t) + offset(c)", "y ~ x | factor(t) + offset(c)"])
def test_predictions_hold_categories_and_offsets_and_keep_the_datas_rows(formula):
    data = weighted_panel()
    data.loc[data.index[:9], "x"] = np.nan
    fit = el.random_effects(formula, data, unit="g", weights="w")
    plain = el.random_effects("I(y - c) ~ x + factor(t)", data.dropna(), unit="g", weights="w")

    np.testing.assert_allclose(fit.tidy(), plain.tidy().loc[["x"]], rtol=1e-6)
    np.testing.assert_allclose(fit.fitted, plain.fitted + data.dropna().c)
    np.testing.assert_allclose(fit.predict(data), fit.fitted.reindex(data.index))


def test_the_weighted_hausman_test_is_mundlaks_weighted_regression():
    data = panel(uneven=False).assign(w=lambda frame: 1 + frame.g % 4)
    data["mx"] = data.groupby("g").x.transform("mean")
    options = {"weights": "w", "vcov": "CR1"}
    slow = el.ols("y ~ mx | x", data, cluster="g", **options).test("mx = 0")
    found = el.random_effects("y ~ x", data, unit="g", **options).hausman()

    assert found.statistic == pytest.approx(slow.statistic)


@pytest.mark.parametrize(
    "formula", ["y ~ x | fe(job)", "y ~ x + factor(job)", "y ~ x | factor(job) / c"]
)
def test_a_control_with_many_levels_does_not_drown_the_hausman_test(formula):
    data = panel(1, uneven=False).assign(job=np.random.default_rng(2).integers(26, size=300))
    assert "F(1, " in repr(el.random_effects(formula, data, unit="g").hausman())


@pytest.mark.parametrize("vcov", ["robust", "HC3", "iid"])
@pytest.mark.parametrize("formula", ["y ~ x + c + fixed", "y ~ x | c + fixed"])
def test_hausman_adds_the_deviations_to_the_transformed_regression(formula, vcov):
    data = panel()
    fit, units = el.random_effects(formula, data, unit="g", vcov=vcov), data.groupby("g")
    sizes, means = units.y.transform("size"), units.transform("mean").assign(one=1.0)
    theta = 1 - fit.sd_error / np.sqrt(fit.sd_error**2 + sizes * fit.sd_unit**2)
    moved = data.assign(one=1.0)[means.columns] - means.mul(theta, axis=0)
    moved = moved.assign(g=data.g, dx=data.x - means.x, dc=data.c - means.c)
    options = {"vcov": vcov, "cluster": "g" if vcov == "robust" else None}
    slow = el.ols("y ~ 0 + one + x + c + fixed + dx + dc", moved, **options).test("dx = dc = 0")

    assert fit.hausman().statistic == pytest.approx(slow.statistic, rel=1e-6)
    assert fit.hausman().pvalue == pytest.approx(slow.pvalue, rel=1e-6)


@pytest.mark.parametrize("moves", [0, 0.3])
def test_sparse_dummies_give_the_fit_of_dense_ones(moves):
    random, g = np.random.default_rng(3), np.arange(6000) // 3
    home, away = random.integers(220, size=2000)[g], random.integers(220, size=6000)
    town = np.where(random.random(6000) < moves, away, home)
    x, e, effect = random.normal(size=(3, 6000))
    columns = {"y": x + town % 3 + effect[g] + e, "x": x, "g": g, "w": random.uniform(1, 3, 6000)}
    data = pd.DataFrame(columns | {"town": town, "size": np.sqrt(town), "c": random.random(6000)})
    numbers = pd.get_dummies(town, prefix="t", dtype=float).iloc[:, 1:]
    options = {"unit": "g", "weights": "w", "vcov": "CR1"}
    found = el.random_effects("y ~ x | c + size + fe(town)", data, **options)
    slow = el.random_effects(f"y ~ x | c + {' + '.join(numbers)}", data.join(numbers), **options)

    assert found._design.x.sparse is not None
    assert (found.sd_unit, found.sd_error) == pytest.approx((slow.sd_unit, slow.sd_error))
    np.testing.assert_allclose(found.tidy(), slow.tidy(), rtol=1e-6)
    np.testing.assert_allclose(found.predict(data), slow.fitted, atol=1e-7)
