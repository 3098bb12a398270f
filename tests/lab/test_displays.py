"""The p / n rate, the steps of cross-fitting, and the simulated markets."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import simulated

import econml_lite as el
from econml_lite.report.plots import diagrams


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_the_rate_matches_the_mean_of_an_inverse_wishart():
    lesson = el.lab.prediction_rate(draws=100, n_jobs=1)
    for n in (100, 200, 400):
        p = np.round(n * lesson.table.index.to_numpy())
        noise = np.sqrt(1 / (2 * p * 100)) + 0.01  # the relative error of a root mean square
        assert (abs(lesson.table[f"n = {n}"] / np.sqrt(p / (n - p - 1)) - 1) < 3 * noise).all()
    assert len(lesson.plot().lines) == 5


def test_each_round_is_a_regression_on_the_other_folds():
    data = simulated(300).assign(part=np.arange(300) % 3)
    data.loc[::7, "x"] = np.nan
    lesson = el.lab.cross_fitting("y ~ d | x + a", data, "linear", folds="part", weights="w")
    for part, own in data.dropna().groupby("part"):
        others = data[data.part != part]
        y, d = (own[v] - el.ols(f"{v} ~ x + a", others, weights="w").predict(own) for v in "yd")
        row = lesson.table.loc[part + 1]
        assert row["Rows predicted"] == len(own)
        assert row["Slope"] == pytest.approx((own.w * d) @ y / ((own.w * d) @ d))
        assert row["RMSE, outcome"] == pytest.approx(np.average(y**2, weights=own.w) ** 0.5)
        np.testing.assert_allclose(lesson.residuals.loc[own.index, "treatment"], d)
    assert "43 rows dropped" in repr(lesson)


@pytest.mark.parametrize(
    ("controls", "options"),
    [("x + g", {}), ("x + g", {"cluster": "firm", "weights": "w"}), ("x + fe(firm)", {})],
)
def test_the_rounds_average_to_the_estimate_of_dml(controls, options):
    data, formula = simulated(400), f"y ~ d | {controls}"
    lesson = el.lab.cross_fitting(formula, data, **options)
    fit = el.dml(formula, data, learner="lasso", repeats=1, **options)
    assert lesson.table["Slope"] @ lesson.table["Weight"] == pytest.approx(fit.coef.item())
    assert len(lesson.plot().collections) == 5 + 1


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ g | x", {}, "one treatment column"),
        ("y ~ d | x | z", {}, "no instruments"),
        ("y ~ d | x", {"cluster": ["firm", "g"]}, "one column of clusters"),
        ("y ~ d | x", {"learner": "auto"}, "rebalances"),
    ],
)
def test_what_the_picture_would_misdescribe_is_refused(formula, options, message):
    with pytest.raises(el.FormulaError, match=message):
        el.lab.cross_fitting(formula, simulated(100), **options)


def test_demand_slopes_up_until_every_confounder_is_held_fixed():
    def slope(controls, **options):
        data = el.lab.demand(20_000, elasticity=-1.2, **options)
        return el.ols(f"log(sales) ~ log(price) | {controls}", data).coef.item()

    assert slope("1") > 0.5
    assert slope("season") == pytest.approx(-1.2, abs=0.02)
    assert slope("season", p=8) > 0.5
    assert slope("season + x1 + x2 + x3 + x4 + x5", p=8) == pytest.approx(-1.2, abs=0.02)


def test_selection_finds_a_few_confounders_among_hundreds():
    estimators = {"Lasso": partial(el.post_lasso, "log(sales) ~ log(price) | .")}
    study = el.lab.simulate(partial(el.lab.demand, 300, 300), estimators, 12, n_jobs=1)
    assert study.table.loc["Lasso", "RMSE"] < 0.1


def test_only_the_text_reveals_the_effect_of_remote_work():
    naive, adjusted = el.ols("pay ~ remote | sw0(topics(ad, k=3))", el.lab.job_ads(2000))
    assert naive.coef["remote"] > 2
    assert adjusted.coef["remote"] == pytest.approx(-2, abs=0.5)


@pytest.mark.parametrize("formula", ["y ~ d | x", "y ~ d | x | z"])
def test_a_lottery_removes_the_arrow_from_the_controls(formula):
    def arrows(**options):
        texts = el.diagram(formula, simulated(50), **options).texts
        return {(text.xyann, text.xy) for text in texts if not text.get_text()}

    places = diagrams._PLACES
    drawn_by_lot = places["instruments" if "z" in formula else "treatments"]
    assert arrows() - arrows(randomised=True) == {(places["controls"], drawn_by_lot)}


def test_a_scatter_adjusts_for_a_category_with_many_levels_as_ols_does():
    data = simulated(1000).astype({"firm": "category"})
    slope = el.ols("y ~ d | x + firm", data, weights="w").coef.item()
    across, up = el.scatter("y ~ d | x + firm", data, weights="w").lines[0].get_data()
    assert np.diff(up) / np.diff(across) == pytest.approx(slope)
