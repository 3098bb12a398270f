"""Identities and oracles for ols and post_lasso, on data that needs no download."""

import pickle

import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS, IVGMM, IVLIML
from support import simulated

import econml_lite as el
from econml_lite.formula import evaluate

HEADLINE = "wage ~ female | poly(exp,3)*educ*region"


@pytest.fixture(scope="module")
def data():
    return simulated()


def test_the_headline_model(wages):
    fit = el.ols(HEADLINE, wages, vcov="HC1")
    assert [fit.coef["female"], fit.se["female"], fit.rank] == pytest.approx(
        [-4.170435199, 0.069546551, 81], rel=1e-8
    )


@pytest.mark.parametrize("method", ["ols", "post_lasso", "dml"])
def test_distinct_rows_and_dense_rows_agree(wages, method, monkeypatch):
    options = {"learner": "lasso", "repeats": 1} if method == "dml" else {}
    few = wages[::6]
    assert el.design(HEADLINE, few).x.matrix().n_stored < 1500
    compact = el.fit(HEADLINE, few, method, cluster="age", weights="education", **options)
    monkeypatch.setattr(evaluate, "distinct_rows", lambda *_: None)
    assert el.design(HEADLINE, few).x.matrix().n_stored == len(few)
    dense = el.fit(HEADLINE, few, method, cluster="age", weights="education", **options)
    pd.testing.assert_frame_equal(compact.tidy(), dense.tidy(), rtol=1e-7)


@pytest.mark.parametrize("vcov", ["iid", "HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("controls", ["| x + factor(firm)", "| x + fe(firm)", "+ x + fe(firm)"])
def test_partialling_out_reproduces_the_long_regression(data, vcov, controls):
    long = el.ols("y ~ d + z + x + factor(firm)", data, vcov=vcov, weights="w")
    short = el.ols(f"y ~ d + z {controls}", data, vcov=vcov, weights="w")
    pd.testing.assert_frame_equal(
        short.tidy().loc[["d", "z"]], long.tidy().loc[["d", "z"]], rtol=1e-8
    )
    assert [short.rank, short.r2_adj] == pytest.approx([long.rank, long.r2_adj])


def test_hc3_is_the_jackknife_and_the_default(data):
    few = data[:40]
    fit = el.ols("y ~ d | x", few)
    without = [el.ols("y ~ d | x", few.drop(row)).coef["d"] for row in few.index]
    assert fit.se["d"] == pytest.approx(np.linalg.norm(np.array(without) - fit.coef["d"]))


def test_a_row_of_leverage_one_adds_nothing(data):
    marked = el.ols("y ~ d | x + first", data.assign(first=data.index == 0))
    assert marked.se["d"] == pytest.approx(el.ols("y ~ d | x", data[1:]).se["d"], rel=1e-9)


@pytest.mark.parametrize("estimator", ["2sls", "liml", "gmm"])
def test_weighted_clustered_iv_matches_linearmodels(data, estimator):
    fit = el.ols(
        "y ~ d | x | z + I(z^3) + a",
        data,
        estimator=estimator,
        weights="w",
        cluster="firm",
        vcov="CR1",
    )
    model = {"2sls": IV2SLS, "liml": IVLIML, "gmm": IVGMM}[estimator]
    extra = {"weight_type": "clustered", "clusters": data.firm} if estimator == "gmm" else {}
    oracle = model.from_formula("y ~ 1 + x + [d ~ z + I(z**3) + a]", data, weights=data.w, **extra)
    oracle = oracle.fit(cov_type="clustered", clusters=data.firm, debiased=True)
    assert fit.coef["d"] == pytest.approx(oracle.params["d"], rel=1e-8)
    # For LIML, linearmodels' sandwich has the 2SLS instrument in its meat: equal to first order.
    assert fit.se["d"] == pytest.approx(
        oracle.std_errors["d"], rel=2e-3 if estimator == "liml" else 1e-8
    )


@pytest.mark.parametrize("estimator", ["liml", "fuller"])
@pytest.mark.parametrize("second", ["a", "I(a - d)"])
def test_liml_when_the_instruments_span_a_mix_of_treatments(data, estimator, second):
    """As in Card's model, where schooling plus experience is age, and age is an instrument."""
    fit = el.ols(f"y ~ d + {second} | x | z + I(z^3) + b + a", data, estimator=estimator)
    controlled = el.ols("y ~ d | x + a | z + I(z^3) + b", data, estimator=estimator)
    effect = fit.coef["d"] - (second != "a") * fit.coef.iloc[1]
    assert effect == pytest.approx(controlled.coef["d"], rel=1e-9)


def test_very_uneven_weights_do_not_hide_an_absorbed_treatment():
    generator = np.random.default_rng(0)
    u, t = generator.integers(0, 1000, 6000), generator.integers(0, 750, 6000)
    d = generator.normal(size=1000)[u] + generator.normal(size=750)[t]
    w = np.where(generator.random(6000) < 0.5, 1e-11, 1)
    data = pd.DataFrame({"y": generator.normal(size=6000), "d": d, "u": u, "t": t, "w": w})
    with pytest.raises(el.DataError, match="fixed effects"):
        el.ols("y ~ d | fe(u) + fe(t)", data, weights="w")


@pytest.mark.parametrize(
    "options", [{}, {"vcov": "iid"}, {"cluster": "firm", "vcov": "CR1"}, {"weights": "w"}]
)
@pytest.mark.parametrize("instruments", ["z", "z + a", "a + b + w"])
def test_anderson_rubin_set_is_what_the_test_accepts(data, options, instruments):
    found = el.ols(f"y ~ d | x | {instruments}", data, **options).anderson_rubin
    hypothesis = instruments.replace("+", "=") + " = 0"

    def pvalue(effect):
        left = data.assign(y=data.y - effect * data.d)
        return (
            el.ols(f"y ~ {instruments} | x", left, **{"vcov": "HC1"} | options)
            .test(hypothesis)
            .pvalue
        )

    for bound in found.bounds:
        assert pvalue(bound) == pytest.approx(0.05, rel=1e-6)
    for effect in (-50, 0, 0.9, 1, 1.1, 2, 50):
        assert (effect in found) == (pvalue(effect) >= 0.05)


@pytest.mark.parametrize("method", ["ols", "post_lasso", "dml"])
def test_a_weak_instrument_puts_anderson_rubin_first(data, method):
    options = {"learner": "linear"} if method == "dml" else {}
    weak, strong = (el.fit(f"y ~ d | x | {z}", data, method, **options) for z in ("a", "z"))
    assert weak.summary().splitlines()[2].startswith("Anderson-Rubin 95% set")
    assert "weak" not in strong.summary()
    assert "First-stage F" in strong.summary()
    assert "*" not in el.table(weak, stars=True).to_frame().iloc[0, 0]


def test_each_treatment_gets_its_own_conditional_f(data):
    twin = data.assign(e=data.d + np.random.default_rng(1).normal(size=1000))
    fit = el.ols("y ~ d + e | x | z + a", twin)
    assert el.ols("y ~ e | x | z + a", twin).first_stage_f > 100  # alone, each looks strong
    assert (fit.first_stage_f < 10).all()
    assert fit.weak_instruments
    by_group = el.ols("y ~ d:g | x*g | z:g", data).first_stage_f
    alone = el.ols("y ~ d | x | z", data[data.g == "p"]).first_stage_f
    assert by_group["d:g[p]"] == pytest.approx(alone, rel=0.01)


def test_a_wald_test_equals_a_reparametrised_regression(wages):
    fit = el.ols("wage ~ female + female:educ | educ + poly(exp, 2)", wages)
    by_level = el.ols("wage ~ female:educ | educ + poly(exp, 2)", wages)
    test = fit.test("female + female:educ[cg] = 0")
    assert test.statistic == pytest.approx(by_level.tstat["female:educ[cg]"] ** 2, rel=1e-8)
    equal = by_level.test("female:educ[lhs] = female:educ[hsg] = female:educ[sc]")
    assert equal.statistic == pytest.approx(
        fit.test("female:educ[hsg], 2*female:educ[sc]/4").statistic
    )
    long = el.ols("wage ~ poly(exp, 2)", wages)
    assert long.test("poly(exp,2)[2] = 0").pvalue == pytest.approx(long.pvalue.iloc[2])
    with pytest.raises(el.FormulaError, match="Did you mean 'female'"):
        fit.test("femal = 0")
    with pytest.raises(el.FormulaError, match="cannot be read"):
        fit.test("female * = 0")


def test_joint_bands_for_independent_estimates_are_sidaks(data):
    fit = el.ols("y ~ d:factor(firm %% 8) | factor(firm %% 8)", data)
    band = fit.confint(joint=True)
    assert ((band.ci_high - fit.coef) / fit.se).tolist() == pytest.approx([2.733] * 8, abs=0.04)
    nulls = el.ols("w ~ d:factor(firm %% 8) | factor(firm %% 8)", data)
    assert nulls.romano_wolf().min() == pytest.approx(1 - (1 - nulls.pvalue.min()) ** 8, abs=0.015)
    assert (nulls.romano_wolf() >= nulls.pvalue).all()


def sparse(n, p, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(n, p))
    d = x[:, :3].sum(axis=1) + generator.normal(size=n)
    y = d + x[:, 1:4].sum(axis=1) + generator.normal(size=n)
    return pd.DataFrame(x).add_prefix("x").assign(d=d, y=y)


def test_far_more_controls_than_rows():
    data = sparse(500, 10_000)
    fit = el.post_lasso("y ~ d | .", data, selection="double")
    assert fit.selected == {"y": ["x0", "x1", "x2", "x3"], "d": ["x0", "x1", "x2"]}
    oracle = el.ols("y ~ d | x0 + x1 + x2 + x3", data, vcov="HC0")
    assert fit.coef["d"] == pytest.approx(oracle.coef["d"], rel=1e-9)
    with pytest.raises(el.DataError, match="post_lasso"):
        el.ols("y ~ d | .", data.iloc[:100, -300:])
    with pytest.raises(el.DataError, match="treatment d"):
        el.post_lasso("y ~ d | .", data.iloc[:100, -300:].assign(twin=3 * data.d))


def test_clusters_raise_the_penalty_so_that_copied_rows_select_no_noise():
    data = sparse(150, 100)
    copied = data.loc[data.index.repeat(10)].rename_axis("person").reset_index()
    clustered = el.post_lasso("y ~ d | .", copied, cluster="person")
    assert set(clustered.selected["d"]) == {"x0", "x1", "x2"}
    assert len(el.post_lasso("y ~ d | . - person", copied).selected["d"]) > 10


def test_double_selection_with_effects_and_weights_is_ols_on_what_it_chose(data):
    fit = el.post_lasso(
        "y ~ d | x + z + a + b + fe(firm)", data, selection="double", weights="w", vcov="HC3"
    )
    assert set().union(*fit.selected.values()) == {"x", "z"}
    pd.testing.assert_frame_equal(
        fit.tidy().iloc[:, :2],
        el.ols("y ~ d | x + z + fe(firm)", data, weights="w", vcov="HC3").tidy().iloc[:, :2],
    )


def test_selecting_no_instrument_is_an_error(data):
    with pytest.raises(el.DataError, match="selects 0 instruments"):
        el.post_lasso("y ~ d | x | a + b", data, select="both")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vcov": "hc3"}, "Did you mean 'HC3'"),
        ({"vcov": "iid", "cluster": "firm"}, "independent rows"),
        ({"vcov": {"CRV1": "firm"}}, "cluster='firm'"),
        ({"cluster": ["a", "b", "firm"]}, "two names"),
        ({"estimator": "liml"}, "needs instruments"),
        ({"weights": np.ones(1000)}, "name of a column"),
    ],
)
def test_an_option_is_used_or_refused(data, options, message):
    with pytest.raises(el.FormulaError, match=message):
        el.ols("y ~ d | x", data, **options)


@pytest.mark.parametrize("method", ["ols", "post_lasso", "dml"])
def test_a_fit_survives_pickling(data, method):
    options = {"learner": ["linear", "tree"], "repeats": 1} if method == "dml" else {}
    fit = el.fit(
        "y ~ d | poly(x, 2) + bs(a, 4) + C(g, Sum) + fe(firm) | z", data, method, **options
    )
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()


@pytest.mark.parametrize("seed", range(25))
def test_two_way_clusters_always_give_a_covariance_matrix(seed):
    few = simulated(200, seed).assign(a=lambda f: f.a % 8, b=lambda f: f.b % 6)
    fit = el.ols("y ~ x + z + w", few, cluster=["a", "b"])
    assert np.linalg.eigvalsh(fit.vcov)[0] > 0
    iv = el.ols("y ~ d | x | z", few, cluster=["a", "b"])
    assert iv.coef["d"] in iv.anderson_rubin


def test_anderson_rubin_ignores_which_instruments_were_selected(data):
    formula = "y ~ d | x | z + a + b + w"
    chosen = el.post_lasso(formula, data, select="both")
    assert chosen.selected["first stage of d"] == ["x", "z"]
    assert chosen.anderson_rubin.bounds == pytest.approx(
        el.ols(formula, data).anderson_rubin.bounds
    )
    assert el.post_lasso(formula, data[:70], select="both").anderson_rubin is None


def test_sargan_keeps_its_size_when_half_the_rows_are_absorbed():
    pairs = (simulated(200, seed).assign(firm=np.arange(200) // 2) for seed in range(60))
    statistics = [
        el.ols("y ~ d | x + fe(firm) | z + a + b", each).sargan().statistic for each in pairs
    ]
    assert np.mean(statistics) == pytest.approx(2, abs=0.6)


def test_wide_models_are_not_mistaken_for_unidentified_ones():
    pairs = sparse(200, 120).assign(firm=np.arange(200) // 2)
    assert el.post_lasso("y ~ d | . + fe(firm)", pairs, cluster="firm").coef["d"] == pytest.approx(
        1, abs=0.4
    )
    firms = sparse(100, 120).rename_axis("firm").loc[np.arange(500) // 5].reset_index()
    assert el.post_lasso("y ~ d | .", firms, cluster="firm").coef["d"] == pytest.approx(1, abs=0.4)


def test_a_sandwich_on_very_few_treated_clusters_gets_a_warning(data):
    marked = data.assign(first=data.firm < 2)
    fit = el.ols("y ~ first + d + x", marked, cluster="firm", vcov="CR1")
    assert [warning[:30] for warning in fit.warnings] == ["The estimate of first rests on"]
    assert not el.ols("y ~ first + d + x", marked, cluster="firm").warnings


def test_an_exact_fit_with_instruments(data):
    exact = data.assign(y=2 * data.d + data.x)
    assert el.ols("y ~ d | x | z + a", exact).anderson_rubin.bounds == pytest.approx((2, 2))
    with pytest.raises(el.DataError, match="fits exactly"):
        el.ols("y ~ d | x | z + a", exact, estimator="liml")


def test_clusters_of_one_row_give_post_lasso_the_hc3_error(data):
    rows = data.assign(row=data.index)
    fit = el.post_lasso(
        "y ~ d | x + z", rows, selection="double", cluster="row", weights="w", vcov="CR1"
    )
    hc3 = el.ols("y ~ d | x + z", data, weights="w").se["d"]
    assert fit.se["d"] == pytest.approx(hc3 * np.sqrt(1000 / 999), rel=1e-9)


@pytest.mark.parametrize("strength", [0, 0.3, 3])
def test_anderson_rubin_with_many_judges_of_whom_some_never_treat(strength):
    rng = np.random.default_rng(3)
    judge, (u, e, x) = rng.integers(45, size=2000), rng.normal(size=(3, 2000))
    treated = (u + strength * np.sin(judge) > 2) & (judge % 9 != 4)
    cases = {"judge": judge, "t": 1 * treated, "y": treated + u + e, "x": x}
    found = el.ols("y ~ t | x | factor(judge)", cases).instrument_strength
    form, accepted = found.reduced_form, found.anderson_rubin
    for end in accepted.bounds:
        assert form.statistic(end) == pytest.approx(form.critical_value())
    for effect in np.sinh(np.linspace(-8, 8, 321)):
        assert (effect in accepted) == (form.statistic(effect) <= form.critical_value())
