"""Marginal effects against differences of predictions, and errors against the delta method."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import simulated

import econml_lite as el

FORMULA = "y ~ t * ns(a, 3) + log(w):x | g * poly(x, 2) + t:g + b"
VERBS = pytest.mark.parametrize("verb", ["ols", "logit", "probit", "poisson"])


@pytest.fixture(scope="module")
def data():
    data = simulated(600).assign(t=lambda rows: rows.d > 0)
    data["y"] = np.random.default_rng(1).binomial(1, expit(data.t + data.x / 2 - 0.5))
    data.loc[::50, "b"] = np.nan
    return data.set_axis(data.index[::-1])


def slope(fit, rows, name):
    up, down = (fit.predict(rows.assign(**{name: rows[name] + h})) for h in (1e-5, -1e-5))
    return (up - down) / 2e-5


def switch(fit, rows, name, before, after):
    return fit.predict(rows.assign(**{name: after})) - fit.predict(rows.assign(**{name: before}))


@VERBS
@pytest.mark.parametrize("effects", ["", " + fe(firm)"])
def test_effects_are_averages_of_changes_in_prediction(verb, effects, data):
    plain = {"bias_correction": False} if verb.endswith("it") else {}
    fit = el.fit(FORMULA + effects, data, verb, weights="w", cluster="firm", **plain)
    rows = data.dropna()

    def average(values, among=rows):
        return np.average(values[among.index], weights=among.w)

    found = fit.margins(["t", "a", "x", "w", "g"]).coef
    for name in "axw":
        assert found[name] == pytest.approx(average(slope(fit, rows, name)), rel=1e-5)
    assert found["t"] == pytest.approx(average(switch(fit, rows, "t", False, True)))
    assert found["g[r]"] == pytest.approx(average(switch(fit, rows, "g", "p", "r")))
    assert fit.margins({"a": (25, 50)}).coef["a: 50 - 25"] == pytest.approx(
        average(switch(fit, rows, "a", 25, 50))
    )
    found = fit.margins("a", at={"a": [30, 40], "t": True}, by="g").coef["a | a=40, t=TRUE, g=q"]
    expected = average(slope(fit, rows.assign(a=40, t=True), "a"), rows[rows.g == "q"])
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("options", [{}, {"vcov": "iid"}, {"vcov": "CR1", "cluster": "firm"}])
def test_errors_are_the_delta_methods(options, data):
    fit = el.logit("y ~ x * z + a", data, **options)
    columns = np.c_[np.ones(len(data)), data.x, data.z, data.a, data.x * data.z]

    def effect(coef):
        chance = expit(columns @ coef)
        return np.mean(chance * (1 - chance) * (coef[1] + coef[4] * data.z))

    coef = fit.coef.to_numpy()
    gradient = np.array([effect(coef + h) - effect(coef - h) for h in 1e-6 * np.eye(5)]) / 2e-6
    assert fit.margins("x").se["x"] == pytest.approx(np.sqrt(gradient @ fit.vcov @ gradient), 1e-6)


@pytest.mark.parametrize("verb", ["ols", "logit", "poisson"])
def test_absorbed_effects_have_the_errors_of_their_dummies(verb, data):
    options = {"vcov": "HC1", "weights": "w"}
    long = el.fit("y ~ t * x + g", data, verb, **options).margins(["t", "x"])
    short = el.fit("y ~ t | x + t:x + fe(g)", data, verb, **options).margins(["t", "x"])
    pd.testing.assert_frame_equal(long.tidy(), short.tidy(), rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}])
def test_a_plain_linear_terms_effect_is_its_coefficient(options, data):
    for formula in ("y ~ d + g | x", "y ~ d | x | z"):
        fit = el.ols(formula, data, **options)
        pd.testing.assert_frame_equal(fit.margins().tidy(), fit.tidy(), rtol=1e-6)


@pytest.mark.parametrize("verb", ["ols", "logit"])
def test_an_effect_that_needs_a_missing_coefficient_is_refused(verb, data):
    fit = el.fit("y ~ t * g + x", data[~data.t | (data.g != "q")], verb)
    with pytest.raises(el.FormulaError, match="t is not identified"):
        fit.margins("t")
    by_group = fit.margins("t", by="g")
    assert by_group.coef.index.tolist() == ["t | g=p", "t | g=r", "t | g=s"]
    assert "t | g=q is not identified" in by_group.warnings[0]

    fit = el.fit("y ~ t * k + fe(firm)", data.assign(k=data.firm / 7), verb)
    assert fit.margins().coef.index.tolist() == ["t"]


def test_steps_and_lags_are_terms_of_their_own(data):
    data = data.assign(old=data.a > 40, tick=np.arange(len(data)), before=data.x.shift())
    ours = el.logit("y ~ I(a > 40) + x + lag(x, time=tick)", data, subset="g != 'p'").margins()
    by_hand = el.logit("y ~ old + x + before", data, subset="g != 'p'").margins()
    np.testing.assert_allclose(ours.tidy(), by_hand.tidy(), rtol=1e-6)
    with pytest.raises(el.FormulaError, match="jumps"):
        el.logit("y ~ a + I(a > 40)", data).margins("a")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variables": "xx"}, "Did you mean 'x'"),
        ({"variables": "firm"}, "fixed effect"),
        ({"variables": {"x": 1}}, "two values"),
        ({"variables": {"w": (0, 1)}}, "undefined"),
        ({"at": {"g": "z"}}, "no level"),
        ({"at": [1]}, "dict"),
        ({"variables": "t", "at": {"t": True}}, "switch"),
        ({"by": "x"}, "600 groups"),
    ],
)
def test_bad_requests_are_refused(arguments, message, data):
    fit = el.poisson("y ~ t + x + log(w) + g | fe(firm)", data)
    with pytest.raises((el.FormulaError, el.DataError), match=message):
        fit.margins(**arguments)


def test_the_plot_has_a_curve_for_each_group(data):
    margins = el.logit("y ~ t * x + g", data).margins("t", at={"x": [-1, 0, 1]}, by="g")
    first = margins.plot().lines[0]
    assert first.get_xdata().tolist() == [-1, 0, 1]
    np.testing.assert_allclose(first.get_ydata(), margins.coef.filter(like="g=p"))
    plt.close("all")


@pytest.mark.parametrize("effects", ["", " + fe(firm)", " + fe(firm) + fe(g)", " + factor(firm)"])
@pytest.mark.parametrize("verb", ["logit", "poisson"])
def test_groups_effects_add_up_to_the_whole(verb, effects, data):
    rows = data.assign(cell=pd.qcut(data.z, 7, labels=False))
    fit = el.fit(f"y ~ t * x + a{effects}", rows, verb, weights="w", vcov="CR1", cluster="firm")
    whole, each = fit.margins("x"), fit.margins("x", by="cell")
    shares = (rows.groupby("cell").w.sum() / rows.w.sum()).to_numpy()

    assert shares @ each.estimates == pytest.approx(whole.estimates[0])
    if verb == "poisson":  # a short panel's logit adds the spread about each cell's own average
        assert shares @ each.covariance @ shares == pytest.approx(whole.covariance[0, 0])


@pytest.mark.parametrize("verb", ["ols", "poisson"])
@pytest.mark.parametrize("terms", ["g * x", "g + g:x", "g + I(g == 2):x", "g + i(g, x, ref=1)"])
def test_every_levels_switch_is_the_comparison_of_two_values(verb, terms, data):
    """The levels share their columns, unless the category also enters in some other way."""
    rows = data.assign(g=pd.Categorical(data.firm.astype("category").cat.codes % 5))
    fit = el.fit(f"y ~ {terms} + z", rows, verb, weights="w", cluster="firm")
    every, one = (fit.margins(asked, at={"z": 1}, by="t") for asked in ("g", {"g": (0, 2)}))

    np.testing.assert_allclose(every.estimates[2:4], one.estimates)
    np.testing.assert_allclose(every.se[2:4], one.se)


def test_each_of_many_groups_gets_the_interval_of_its_own_combination(data):
    rows = data.assign(cell=pd.qcut(data.z, 40, labels=False))
    fit = el.ols("y ~ x * z", rows, cluster="firm")
    every = fit.margins("x", by="cell").confint().to_numpy()
    for cell in (0, 39):
        one = fit.margins("x", at={"z": rows.z[rows.cell == cell].mean()})
        np.testing.assert_allclose(every[cell], one.confint().to_numpy()[0], rtol=1e-6)
