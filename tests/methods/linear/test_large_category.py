"""A large category is swept out, or kept sparse. Dense dummies are the slow, obvious answer."""

import pickle
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd
import pytest

import econml_lite as el
from econml_lite.methods.linear import large_category
from econml_lite.model_frame import dummy_sets
from econml_lite.numerics import sparse_matrix


@pytest.fixture(autouse=True)
def thirty_levels_are_many(monkeypatch):
    monkeypatch.setattr(large_category, "FEWEST_LEVELS", 20)
    monkeypatch.setattr(large_category, "FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(dummy_sets, "FEWEST_CELLS", 0)
    monkeypatch.setattr(large_category, "MOST_DUMMIES", 12)
    monkeypatch.setattr(dummy_sets, "MANY_COLUMNS", 20)
    for module in (dummy_sets, sparse_matrix):
        monkeypatch.setattr(module, "FEWEST_COLUMNS", 20)


@contextmanager
def dense_dummies():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large_category, "FEWEST_PRODUCTS", np.inf)
        patch.setattr(dummy_sets, "FEWEST_CELLS", np.inf)
        yield


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 900
    g, t = rng.integers(0, 30, n), rng.integers(0, 6, n)
    g[:3] = 30, 31, 31  # a group of one, and one whose two rows share a year
    t[2] = t[1]
    frame = pd.DataFrame(rng.normal(size=(n, 5)), columns=["x", "z", "q", "v", "e"])
    frame = frame.assign(g=[f"g{j:02}" for j in g], state=g // 3, year=2000 + t, size=np.sin(g))
    frame = frame.assign(h=rng.integers(0, 26, n).astype(str), w=rng.uniform(1, 4, n))
    frame["day"] = frame.h.astype(int)
    frame["h"], frame["coast"] = "h" + frame.h, frame.state > 4
    frame["d"] = frame.z + frame.q + frame.v + g / 20
    frame["y"] = frame.d + frame.x * np.cos(g) + t * np.sin(g) + frame.e + frame.v
    frame["count"] = rng.poisson(np.exp(1 + frame.d / 5 + frame.x * np.cos(g) / 4))
    frame.loc[10::50, "x"] = np.nan
    return frame


SWEPT = [
    "g",
    "x + g + size",
    "g * x",
    "x + g + g:year + factor(year)",
    "x + fe(g) + g:year",
    "x + fe(g) + fe(year) + g:year",
    "g * poly(x, 2) + fe(year)",
    "g * x + fe(state)",
    "g * I(x > 0)",
    "fe(g) + g:I(x > 0) + q",
    "g * I(x > 0) * q",
    "x + g + fe(year)",
    "x + g + fe(state)",
    "x + g * year | z + q",
]
SPARSE = ["g:x", "g:x + h:x"]
# HC3 needs each row's leverage, and so keeps these as dummies. Other variances sweep them out.
SEVERAL = ["g + h + x", "g:I(x > 0) + h", "g * I(x > 0) + g:q"]
SLOPES_AND_MORE = ["h:x + fe(h) + g:x + fe(g)", "fe(g) + fe(h) + g:day + x", "g * day + h"]
OPTIONS = [
    {},
    {"weights": "w", "vcov": "HC1"},
    {"cluster": "state", "weights": "w"},
    {"cluster": "g", "vcov": "CR1"},
    {"cluster": "state", "vcov": "CR2"},
    {"cluster": "state", "strata": "coast"},
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("controls", SWEPT + SPARSE + SEVERAL + SLOPES_AND_MORE)
def test_the_answer_is_that_of_the_dummies(controls, options, data):
    fit = el.ols(f"y ~ d | {controls}", data, **options)
    with dense_dummies():
        expected = el.ols(f"y ~ d | {controls}", data, **options)
    assert (fit._large is not None) == (controls not in SPARSE) or not options
    assert "approximate" not in str(fit)
    columns = ["estimate", "std_error", "pvalue"]
    np.testing.assert_allclose(fit.tidy()[columns], expected.tidy()[columns], rtol=1e-6)
    np.testing.assert_allclose(fit.residuals, expected.residuals, atol=1e-7)
    assert (fit.nobs, fit.rank, fit.df) == (expected.nobs, expected.rank, expected.df)
    assert [fit.r2_adj, fit.r2_within] == pytest.approx([expected.r2_adj, expected.r2_within])
    assert fit.statistics()["Controls kept"] == expected.statistics()["Controls kept"]


@pytest.mark.parametrize(
    "controls", ["g * x", "size + x + g", "x + g * year + fe(year)", "x + g + fe(year) | z + q"]
)
def test_what_follows_a_fit_is_the_same_too(controls, data):
    data = data.iloc[3:]

    def answers():
        fit = pickle.loads(pickle.dumps(el.ols(f"y ~ d | v + {controls}", data, cluster="state")))
        margins, slope = fit.margins("x"), fit.wild_bootstrap(draws=99)
        tests = fit.test("v = 1").pvalue, slope.statistic, slope.pvalue
        return np.r_[fit.predict(data), margins.coef, margins.se, tests]

    found = answers()
    with dense_dummies():
        np.testing.assert_allclose(found, answers(), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"weights": "w", "cluster": "state"}])
@pytest.mark.parametrize(
    "controls", [*SWEPT, *SEVERAL, *SLOPES_AND_MORE, "0 + g + x", "g + offset(q)", "g * h"]
)
def test_predictions_and_refusals_are_those_of_the_dummies(controls, options, data):
    # Rows 0 to 2 are in groups too small for slopes, and `size` no longer follows the group.
    new = data.iloc[np.r_[:4, 20:24]].assign(x=0.3, year=2003, q=-1.0)
    new.loc[20, "size"], new.loc[21, "state"] = 5.0, (new.state[21] + 1) % 10

    def answers():
        fit = el.ols(f"y ~ d | {controls}", data, drop_singletons=False, **options)
        found = [fit.predict(data)]
        for row in new.index:
            try:
                found.append(fit.predict(new.loc[[row]]))
            except el.DataError:
                found.append([-999])
        with suppress(AttributeError, el.DataError):
            found += fit.fixed_effects.values()
        return np.concatenate(found)

    found = answers()
    with dense_dummies():
        np.testing.assert_allclose(found, answers(), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("estimator", ["liml", "gmm"])
def test_predictions_for_the_rows_used_are_the_fitted_values(estimator, data):
    fit = el.ols("y ~ d | x + g * year | z + q", data, estimator=estimator)
    np.testing.assert_allclose(fit.predict(data).dropna(), fit.fitted, atol=1e-8)


@pytest.mark.parametrize("formula", ["y ~ d + g", "y ~ g | d", "y ~ g | d + fe(year)"])
@pytest.mark.parametrize("options", [{}, {"vcov": "HC1", "weights": "w"}])
def test_levels_with_one_or_two_rows_are_flagged_as_with_dense_dummies(formula, options, data):
    fit = el.ols(formula, data, **options)
    with dense_dummies():
        expected = el.ols(formula, data, **options)
    assert fit.se.index[fit.se.isna()].tolist() == ["g[g30]"]
    assert fit.warnings == expected.warnings
    assert not options or any("g[g31]" in warning for warning in fit.warnings)


@pytest.mark.parametrize("controls", ["g + x + h + coast", "h + g"])
def test_balance_in_many_levels_is_that_of_their_dummies(controls, data):
    found = el.ols(f"y ~ I(v > 0) | {controls}", data, weights="w").balance().differences
    used = data.dropna() if "x" in controls else data
    columns = pd.get_dummies(used[controls.split(" + ")], prefix_sep="[").astype(float)
    columns.columns = [f"{name}]" if "[" in name else name for name in columns]
    treated, others = columns[used.v > 0], columns[used.v <= 0]
    spread = np.sqrt((treated.var(ddof=0) + others.var(ddof=0)) / 2)
    means = [side.T @ used.w[side.index] / used.w[side.index].sum() for side in (treated, others)]
    assert sorted(found.index) == sorted(columns)
    np.testing.assert_allclose(found["After"], ((means[0] - means[1]) / spread)[found.index])


def test_a_control_that_the_groups_explain_is_named_and_has_no_coefficient(data):
    fit = el.ols("y ~ d | size + x + g", data)
    assert fit.dropped == ["size"]
    assert "size" not in fit.controls.coef
    assert "g[g07]" in fit.controls.coef
    assert el.ols("y ~ d | g * year", data).dropped == ["2 columns of g"]


@pytest.mark.parametrize(
    ("verb", "formula", "options"),
    [
        (el.ols, "y ~ d + g * x", {"weights": "w"}),
        (el.ols, "y ~ d + g + h", {"cluster": "state"}),
        (el.post_lasso, "y ~ d | g * x + g:q", {"cluster": "state"}),
        (el.post_lasso, "y ~ d | g:x + h:z", {"selection": "double", "weights": "w"}),
        (el.poisson, "count ~ d | g * x", {"cluster": "state"}),
        (el.poisson, "count ~ d + g + h", {"weights": "w"}),
        (el.logit, "I(count > 2) ~ d | x + g:x", {"selection": "double"}),
        (el.dml, "y ~ d | g * x", {"learner": "lasso", "repeats": 1}),
        (el.dml, "y ~ d | g:x + h:x", {"learner": "linear", "repeats": 1}),
        (el.quantile_regression, "y ~ d | g:x", {}),
    ],
)
def test_other_methods_get_the_same_from_a_sparse_matrix(verb, formula, options, data):
    fit = verb(formula, data.iloc[3:], **options)
    with dense_dummies():
        expected = verb(formula, data.iloc[3:], **options)
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(fit.se, expected.se, rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}])
def test_the_lasso_chooses_the_same_slopes_beside_two_effects(options, data):
    formula = "y ~ d | g * x + g:q + h"
    fit = el.post_lasso(formula, data.iloc[3:], **options)
    with dense_dummies():
        expected = el.post_lasso(formula, data.iloc[3:], **options)
    assert fit.selected == expected.selected
    assert fit.selected["y"]
    np.testing.assert_allclose(fit.tidy(), expected.tidy(), rtol=1e-6)
