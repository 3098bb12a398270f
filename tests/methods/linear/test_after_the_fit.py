"""Stages, controls, residuals, predictions, the delta method, sensitivity and balance."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import case_data, cases, dataset

import econml_lite as el
from econml_lite.formula import table
from econml_lite.inference.balance import balance

close = pytest.approx
VARIANCES = [
    {},
    {"vcov": "iid", "weights": "w"},
    {"cluster": "g", "weights": "w"},
    {"cluster": "g", "vcov": "CR1"},
    {"vcov": el.NeweyWest("t", 2)},
]


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 400
    x, z, z2, u, e = rng.normal(size=(5, n))
    frame = pd.DataFrame({"x": x + 50, "z": z, "z2": z2, "d": z + z2 + x + u, "t": np.arange(n)})
    frame["g"], frame["h"] = rng.integers(20, size=n), rng.integers(6, size=n)
    frame["kind"], frame["w"] = rng.choice(list("abc"), n), rng.uniform(0.5, 2, n)
    frame["treated"] = 1 * (x + rng.normal(size=n) > 0)
    frame["y"] = frame.d + 2 * x + frame.g / 10 + (frame.kind == "b") + u + e * (1 + abs(x))
    frame.loc[::23, "y"] = frame.loc[5::31, "z"] = np.nan
    return frame.set_axis([f"row {j}" for j in range(n)])


def same(ours, theirs, rtol=1e-7):
    pd.testing.assert_frame_equal(ours.tidy(), theirs.tidy().loc[list(ours.names)], rtol=rtol)


@pytest.mark.parametrize("options", VARIANCES)
@pytest.mark.parametrize("controls", ["x + kind", "x + I(2*x) + fe(h)"])
def test_the_controls_are_those_of_the_long_regression(data, controls, options):
    short, long = (el.ols(f"y ~ d {bar} {controls}", data, **options) for bar in "|+")
    same(short.controls, long)
    assert "d" not in short.controls.names
    assert short.overall_f.statistic == close(long.overall_f.statistic)
    same(short.transform("d / x"), long.transform("d / x"))


@pytest.mark.parametrize("options", VARIANCES)
@pytest.mark.parametrize("controls", ["x + kind", "x + fe(h)"])
def test_each_stage_is_the_regression_that_one_would_run(data, controls, options):
    fit = el.ols(f"y ~ d | {controls} + offset(w) | z + z2 + I(z + z2)", data, **options)
    rows, options = data.dropna(), {"vcov": "robust" if "cluster" in options else "HC1"} | options
    same(fit.first_stage, el.ols(f"d ~ z + z2 | {controls}", rows, **options))
    same(fit.reduced_form, el.ols(f"I(y - w) ~ z + z2 | {controls}", rows, **options))
    same(fit._stages()["OLS"], el.ols(f"I(y - w) ~ d | {controls}", rows, **options))
    np.testing.assert_allclose(fit.first_stage.predict(rows), fit.first_stage.fitted)


@cases("iv", lambda case: case["id"].startswith("ajr_table4"))
def test_the_stages_of_ajr_match_r(case):
    stages, expected = (
        el.ols(case["formula"], case_data(case), vcov="iid")._stages(),
        case["expected"],
    )
    assert list(stages) == ["2SLS", "First stage", "OLS"]
    for title, key in ("First stage", "first_stage"), ("OLS", "ols"):
        assert stages[title].coef.to_dict() == close(expected[key]["coef"], rel=1e-6)
        assert stages[title].se.to_dict() == close(expected[key]["se"], rel=1e-6)


@pytest.mark.parametrize("estimator", ["2sls", "liml", "gmm"])
@pytest.mark.parametrize("vcov", ["iid", "HC1"])
def test_instrumented_controls_match_linearmodels(data, estimator, vcov):
    from linearmodels import iv

    rows = data.dropna().assign(one=1.0)
    fit = el.ols("y ~ d | x | z + z2", rows, estimator=estimator, vcov=vcov)
    kind = {"2sls": iv.IV2SLS, "liml": iv.IVLIML, "gmm": iv.IVGMM}[estimator]
    errors = "unadjusted" if vcov == "iid" else "robust"
    weighting = {"weight_type": errors} if estimator == "gmm" else {}
    model = kind(rows.y, rows[["one", "x"]], rows.d, rows[["z", "z2"]], **weighting)
    theirs = model.fit(cov_type=errors, debiased=True)
    np.testing.assert_allclose(fit.controls.coef, theirs.params[:2], rtol=1e-7)
    # Its robust LIML sandwich uses the 2SLS instrument, and ours the k-class one.
    rtol = 5e-3 if (estimator, vcov) == ("liml", "HC1") else 1e-6
    np.testing.assert_allclose(fit.controls.se, theirs.std_errors[:2], rtol=rtol)
    np.testing.assert_allclose(fit.residuals, theirs.resids, atol=1e-7)
    np.testing.assert_allclose(fit.predict(rows), fit.fitted)


def test_several_treatments_have_a_first_stage_each(data):
    stages = el.ols("y ~ d + treated | kind | z + z2 + x", data).first_stage
    same(stages["treated"], el.ols("treated ~ z + z2 + x | kind", data.dropna(), vcov="HC1"))


def test_methods_that_select_or_learn_have_stages_but_no_controls(data):
    for fit in (
        el.post_lasso("y ~ d | x + w | z", data, selection="double"),
        el.dml("y ~ d | x | z", data, learner="linear"),
    ):
        ratio = fit.reduced_form.coef["z"] / fit.first_stage.coef["z"]
        assert ratio == close(fit.coef["d"], rel=0.02)
        assert fit.first_stage.tstat["z"] ** 2 == close(fit.first_stage_f)
        assert not hasattr(fit, "controls")
        assert not hasattr(fit.first_stage, "controls")


def test_frisch_waugh_lovell_by_hand(data):
    fit, rows = el.ols("y ~ d | x + fe(g)", data), data.dropna(subset="y")
    left = pd.DataFrame({v: el.ols(f"{v} ~ x + fe(g)", rows).residuals for v in "yd"})
    by_hand = el.ols("y ~ d", left)
    assert by_hand.coef["d"] == close(fit.coef["d"])
    pd.testing.assert_series_equal(by_hand.residuals, fit.residuals)
    pd.testing.assert_series_equal(fit.fitted + fit.residuals, rows.y, check_names=False)


@pytest.mark.parametrize("formula", ["y ~ fe(g) + fe(h)", "y ~ 1 | x + fe(g) + fe(h)"])
def test_fixed_effects_alone_are_fitted_and_read_out(data, formula):
    fit = el.ols(formula, data, weights="w", cluster="g")
    dummies = el.ols(
        formula.replace("fe(", "factor(").replace("1 |", "") + " - 1", data, weights="w"
    )
    effects = fit.fixed_effects
    np.testing.assert_allclose(effects["g"], [dummies.coef[f"g[{j}]"] for j in range(20)])
    np.testing.assert_allclose(effects["h"], [0, *dummies.coef.filter(like="h[")], atol=1e-9)
    assert fit.r2 > 0
    assert "Observations" in str(fit)


def test_effects_that_nothing_links_are_not_read_out(data):
    with pytest.raises(el.DataError, match="not identified one by one"):
        _ = el.ols("y ~ d | fe(g) + fe(k)", data.assign(k=data.h + 10 * (data.g > 9))).fixed_effects


def test_prediction_intervals_are_the_textbook_ones(data):
    fit, rows = el.ols("y ~ d | x", data, vcov="iid"), data.dropna(subset="y")
    new = pd.DataFrame({"d": [0, 1, np.nan], "x": [49, 53, 50]}, list("abc"))
    seen, unseen = (np.c_[np.ones(len(each)), each.d, each.x] for each in (rows, new))
    leverage = np.einsum("ij,jk,ik->i", unseen, np.linalg.inv(seen.T @ seen), unseen)
    for interval, own in ("confidence", 0), ("prediction", 1):
        margin = stats.t.ppf(0.95, len(rows) - 3) * np.sqrt(fit.mse_adj * (leverage + own))
        found = fit.predict(new, interval=interval, level=0.9)
        np.testing.assert_allclose(found.ci_high, fit.predict(new) + margin)


def test_a_clustered_prediction_has_the_interval_of_its_combination(data):
    fit = el.ols("y ~ d | kind", data, cluster="g")
    found = fit.predict({"d": 2, "kind": "b"}, interval="confidence")
    expected = fit.transform("(Intercept) + 2*d + kind[b]").confint()
    np.testing.assert_allclose(found[["ci_low", "ci_high"]], expected)


@pytest.mark.parametrize("effects", ["", "+ fe(g)"])
def test_the_post_lasso_predicts_from_the_selected_controls(data, effects):
    formula = f"y ~ d | x + w + t {effects}"
    double = el.post_lasso(formula, data, selection="double")
    assert {name for names in double.selected.values() for name in names} == {"x"}
    np.testing.assert_allclose(
        double.predict(data), el.ols(f"y ~ d | x {effects}", data).predict(data)
    )
    fit = el.post_lasso(formula, data, weights="w")
    np.testing.assert_allclose(
        fit.predict(data.assign(d=data.d + 1)) - fit.predict(data), fit.coef["d"]
    )
    np.testing.assert_allclose(fit.predict(data)[fit.fitted.index], fit.fitted)


def test_the_delta_method_matches_numerical_derivatives(data):
    fit = el.ols("y ~ d + x + kind", data, vcov="HC1")
    found = fit.transform({"a": "exp(d) - 1", "b": "-d / x^2 * pnorm(kind[b])", "c": "sqrt(x)^d"})

    def by_hand(b):
        return np.array(
            [np.expm1(b[1]), -b[1] / b[2] ** 2 * stats.norm.cdf(b[3]), b[2] ** (b[1] / 2)]
        )

    coef = fit.coef.to_numpy()
    jacobian = np.array([by_hand(coef + h) - by_hand(coef - h) for h in 1e-6 * np.eye(5)]).T / 2e-6
    np.testing.assert_allclose(found.coef, by_hand(coef))
    np.testing.assert_allclose(found.vcov, jacobian @ fit.vcov.to_numpy() @ jacobian.T, rtol=1e-6)
    assert fit.test("exp(d) = 1").statistic == close(found.tstat["a"] ** 2)
    assert not found.warnings
    assert "may well be zero" in str(fit.transform("d / kind[c]"))
    with pytest.raises(el.FormulaError, match="undefined at the estimates"):
        fit.transform("log(-d)")
    with pytest.raises(el.FormulaError, match="linear restriction"):
        fit.wild_bootstrap("d / x = 1")


@pytest.mark.parametrize("term", ["kind", "poly(x, 2)", "kind:z2", "factor(h)"])
def test_a_terms_test_is_the_f_of_leaving_it_out(data, term):
    terms = ["z2", "kind", "poly(x, 2)", "factor(h)"] + (["z2:kind"] if ":" in term else [])
    full = el.ols(f"y ~ d | {' + '.join(terms)}", data, vcov="iid")
    rest = terms[:-1] if ":" in term else [each for each in terms if each != term]
    without = el.ols(f"y ~ d | {' + '.join(rest)}", data)
    f = (without.rss - full.rss) / (full.rank - without.rank) / full.mse_adj
    assert full.test(term).statistic == close(f)


def test_the_classical_overall_f_follows_from_r_squared(data):
    fit = el.ols("y ~ d | x + kind", data, vcov="iid")
    assert fit.overall_f.statistic == close(fit.r2 / 4 / (1 - fit.r2) * (fit.nobs - 5))


def test_a_confounder_moves_the_estimate_to_its_bound(data):
    short, long = (el.ols(f"y ~ d | {x}", data, weights="w") for x in ("kind", "kind + x"))
    rows = data.dropna(subset="y")
    left = [el.ols(f"d ~ {x}", rows, weights="w").rss for x in ("kind", "kind + x")]
    bounds = short.sensitivity(1 - long.rss / short.rss, 1 - left[1] / left[0]).bounds
    assert bounds[0] == close(long.coef["d"])
    assert short.sensitivity(0, 0, level=0.975).confidence_bounds == close(
        tuple(short.confint().iloc[0])
    )


@pytest.mark.parametrize("village", ["village", "fe(village)"])
def test_sensitivity_gives_cinelli_and_hazletts_darfur_figures(village):
    controls = f"age + farmer_dar + herder_dar + pastvoted + hhsize_darfur + female + {village}"
    fit = el.ols(f"peacefactor ~ directlyharmed | {controls}", dataset("darfur"), vcov="iid")
    found = fit.sensitivity(benchmark="female")
    ours = found.robustness_value, found.cf_y, found.cf_d, found.bounds[0]
    assert ours == close((0.1388, 0.1246, 0.0092, 0.0752), abs=5e-5)


def test_post_lasso_sensitivity_is_that_of_its_regression(data):
    ours = el.post_lasso("y ~ treated | z2 + x + t", data, selection="double").sensitivity()
    assert ours.bounds == close(el.ols("y ~ treated | z2 + x", data).sensitivity().bounds)


def test_balance_is_the_standardised_difference_before_and_after_weighting(data):
    chance = stats.norm.cdf(data.x - 50)
    rows = data.assign(ipw=np.where(data.treated, 1 / chance, 1 / (1 - chance))).dropna(subset="y")
    found = el.ols("y ~ treated | poly(x, 2) + kind", rows, weights="ipw").balance()
    sides = [rows[rows.treated == side] for side in (1, 0)]
    spread = np.sqrt(np.mean([side.x.var(ddof=0) for side in sides]))
    before, after = ([np.average(s.x, weights=s.ipw**k) for s in sides] for k in (0, 1))
    expected = [(before[0] - before[1]) / spread, (after[0] - after[1]) / spread]
    np.testing.assert_allclose(found.differences.loc["x"], expected)
    assert list(found.differences.index) == ["x", "kind[a]", "kind[b]", "kind[c]"]
    assert "after weighting" in str(found)
    own = balance(el.design("y ~ treated | x", rows), rows.ipw.to_numpy())
    np.testing.assert_allclose(own.differences.loc["x"], expected)


@pytest.mark.parametrize("copies_on_write", [True, False])
def test_changing_the_frame_afterwards_changes_no_result(data, copies_on_write, monkeypatch):
    monkeypatch.setattr(table, "COPIES_ON_WRITE", copies_on_write and table.COPIES_ON_WRITE)
    names = ["y", "d", "x", "z", "w", "g"]
    values = data[names].dropna().to_numpy(copy=True)
    frame = pd.DataFrame(values, columns=names, copy=False)
    fit = el.ols("y ~ d | x | z", frame, weights="w", cluster="g")
    saved = pickle.loads(pickle.dumps(fit))
    if copies_on_write:
        frame.iloc[:100] = 1.0
    else:  # as pandas 2 does
        values[:100] = 1.0
    for look in "fitted", "first_stage", "controls", "outcome_mean":
        assert str(getattr(fit, look)) == str(getattr(saved, look))


def test_a_regressor_that_a_category_explains_is_dropped_however_it_is_spelt(data):
    rows = data.assign(level=data.g**2, odd=data.g % 2 == 1)
    dummies = el.ols("y ~ level + odd + d + factor(g)", rows, vcov="iid")
    assert dummies.dropped == ["level", "odd"]
    same(el.ols("y ~ level + odd + d + fe(g)", rows, vcov="iid"), dummies)
    np.testing.assert_allclose(dummies.predict(rows)[dummies.fitted.index], dummies.fitted)


@pytest.mark.parametrize("verb", [el.ols, el.post_lasso, el.dml])
@pytest.mark.parametrize("controls", ["factor(a)*factor(b)", "flexible(factor(a) + factor(b))"])
def test_a_treatment_that_is_constant_in_sparse_cells_is_refused(verb, controls):
    rng = np.random.default_rng(0)
    cells = pd.DataFrame({"a": rng.integers(15, size=50), "b": rng.integers(15, size=50)})
    cells = cells.drop_duplicates().assign(d=lambda c: rng.normal(size=len(c)))
    rows = cells.sample(300, replace=True, random_state=0).assign(y=rng.normal(size=300))
    with pytest.raises(el.DataError, match="explained exactly by the controls"):
        verb(f"y ~ d | {controls}", rows)


def test_habits_from_elsewhere_get_a_pointer(data):
    fit = el.ols("y ~ d | x", data)
    for name, hint in ("params", "fit.coef"), ("bse", "fit.se"), ("first_stage", "no instruments"):
        with pytest.raises(AttributeError, match=hint):
            getattr(fit, name)
    with pytest.raises(el.DataError, match=r"y ~ d \| x \| z"):
        el.ols("y ~ d + x | z + x", data)


@pytest.mark.parametrize(
    "options",
    [
        {"vcov": "HC4"},
        {"estimator": "3sls"},
        {"method": "mlogit"},
        {"method": "dml", "estimand": "atc"},
    ],
)
def test_no_hint_offers_another_method_for_its_similar_name(data, options):
    with pytest.raises(el.FormulaError) as error:
        el.fit("y ~ d | x", data, **options)
    assert "Did you mean" not in str(error.value)


@pytest.mark.parametrize("units", ["fe(unit)", "factor(unit)"])
def test_a_panels_years_are_adjusted_for_however_they_are_spelt(data, units):
    panel = data.assign(unit=data.t // 8, year=data.t % 8)
    spelt, absorbed = (
        el.post_lasso(f"y ~ d | x + kind + {years} + {units}", panel, cluster="unit")
        for years in ("factor(year)", "fe(year)")
    )
    assert spelt.coef["d"] == close(absorbed.coef["d"])
    assert "year marks the periods of a panel" in str(spelt)
    assert spelt.roles["Controls"] == ["x", "kind"]


def test_fitted_values_do_not_depend_on_the_clusters():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(3000, 6))).add_prefix("x")
    data = data.assign(d=data.x0 + rng.normal(size=3000), g=rng.integers(20, size=3000))
    data["y"] = data.d + data.x0 + data.x1 + data.x2 + rng.normal(size=3000)
    formula = "y ~ d | x0 + x1 + x2 + x3 + x4 + x5"
    plain, clustered = (el.post_lasso(formula, data, cluster=each) for each in (None, "g"))
    np.testing.assert_allclose(clustered.fitted, plain.fitted)
    np.testing.assert_allclose(clustered.predict(data), plain.fitted)


def test_a_term_is_tested_as_it_was_written():
    term = 'relevel(region, "South")'
    fit = el.ols(f"wage ~ {term} | exp", el.load_data("wages"))
    assert fit.test(term).pvalue == fit.test("region").pvalue


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "c", "vcov": "CR1"}])
@pytest.mark.parametrize("formula", ["y ~ d | x + g", "y ~ g + d + x", "y ~ 0 + g + d", "y ~ 1"])
def test_intervals_beside_many_levels_are_those_of_dense_rows(formula, options):
    rng, n = np.random.default_rng(0), 3000
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["y", "d", "x"])
    data["g"], data["c"] = pd.Categorical(np.arange(n) % 250), rng.integers(400, size=n)
    data["w"], new = rng.uniform(0.5, 2, n), data.iloc[:300].copy()
    new.loc[7, "d"] = np.nan
    found = el.ols(formula, data, **options).predict(new, interval="confidence")

    long = el.ols(formula.replace("|", "+"), data, **options)
    rows = pd.get_dummies(new.g).add_prefix("g").assign(d=new.d, x=new.x, one=1.0)
    names = [name.replace("(Intercept)", "one") for name in long.names]
    rows = rows[[name.translate(str.maketrans("", "", "[T.]")) for name in names]].to_numpy(float)
    expected = np.sqrt(np.einsum("ij,ij->i", rows @ long.vcov.to_numpy(), rows))
    np.testing.assert_allclose(found.std_error, expected, rtol=1e-8)
