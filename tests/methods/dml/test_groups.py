"""Groups among the controls, always(), and treatments that the controls determine."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression
from support import simulated

import econml_lite as el

QUICK = {"learner": "lasso", "repeats": 1, "n_jobs": 1}


def grouped(count=100, size=10, seed=1):
    """The group's effect `a` confounds d and t. `rest` is the outcome without treatment."""
    generator, g = np.random.default_rng(seed), np.repeat(np.arange(count), size)
    a, (x, v, e, u) = generator.normal(size=count)[g], generator.normal(size=(4, len(g)))
    t = 1 * (generator.random(len(g)) < expit(a))
    data = pd.DataFrame({"id": g, "a": a, "x": x, "v": v, "d": a + v, "t": t})
    return data.assign(
        g=[f"g{j}" for j in g],
        took=np.where(u > 1, 1, t),
        rest=2 * a + x + e,
        w=1.5 + np.sin(7 * u),
    )


def assert_near(fit, truth, most_se):
    assert (np.abs(fit.coef - truth) < 3 * fit.se).all()
    assert (fit.se < most_se).all()


@pytest.mark.parametrize("options", [{}, {"cluster": "g", "weights": "w"}])
@pytest.mark.parametrize(
    ("estimand", "treatment", "instrument"),
    [
        ("slope", "d", ""),
        ("slope", "took", "| t"),
        ("ate", "t", ""),
        ("att", "t", ""),
        ("late", "took", "| t"),
    ],
)
def test_a_group_is_adjusted_for_however_it_is_spelled(estimand, treatment, instrument, options):
    data = grouped()
    data["y"] = data[treatment] + data.rest
    first, *others = (
        el.dml(
            f"y ~ {treatment} | x + {g} {instrument}", data, estimand=estimand, **QUICK, **options
        )
        for g in ("g", "factor(g)", "fe(g)")
    )
    assert_near(first, 1, 0.2)
    for other in others:
        pd.testing.assert_frame_equal(other.tidy(), first.tidy())


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_even_a_useless_learner_gives_the_mean_of_the_groups_own_differences(estimand):
    data = grouped().assign(y=lambda f: f.t * (1 + f.a) + f.rest)
    fit = el.dml("y ~ t | g", data, estimand=estimand, learner=DummyRegressor(), repeats=1)
    gaps = data.groupby(["g", "t"]).y.mean().unstack().dropna().diff(axis=1)[1]
    mass = None if estimand == "ate" else data.groupby("g").t.sum()[gaps.index]
    assert fit.coef["t"] == pytest.approx(np.average(gaps, weights=mass), rel=1e-7)
    assert fit.nobs == 10 * len(gaps) < 1000
    assert f"{1000 - fit.nobs} rows dropped: their group of g lacks an arm" in fit.summary()


def test_a_treatment_of_whole_groups_is_refused():
    data = grouped().assign(t=lambda f: f.id % 2)
    with pytest.raises(el.DataError, match="No group of g holds every arm"):
        el.dml("rest ~ t | x + g", data, estimand="ate", **QUICK)


def test_a_region_of_many_clusters_costs_no_accuracy():
    data = grouped(400, 4).assign(region=lambda f: pd.cut(f.a, [-9, -0.6, 0, 0.6, 9]).cat.codes)
    data["t"] = (np.random.default_rng(0).random(400)[data.id] < 0.3 + 0.13 * data.region) * 1
    data["y"] = data.t * data.region + 2 * data.region + data.x + data.v
    dummies = " + ".join(f"I(1 * (region == {j}))" for j in (1, 2, 3))
    fit, plain = (
        el.dml(f"y ~ t | x + {region}", data, estimand="ate", cluster="g", learner="linear")
        for region in ("factor(region)", dummies)
    )
    assert fit.coef["t"] == pytest.approx(plain.coef["t"], abs=plain.se["t"] / 4)
    assert fit.se["t"] == pytest.approx(plain.se["t"], rel=0.05)


def test_slopes_within_clusters_are_not_hidden_from_their_fold():
    data = grouped().assign(d=lambda f: f.a * f.x + f.v, y=lambda f: f.d + 2 * f.a * f.x + f.rest)
    fit = el.dml("y ~ d | g * x", data, cluster="g", **QUICK)
    assert fit.coef["d"] == pytest.approx(el.ols("y ~ d | g * x", data).coef["d"], rel=1e-6)


def with_slopes(count=40, size=30):
    """Each group's slope on x confounds d and t, and the clusters `c` cross the groups."""
    data = grouped(count, size).assign(c=np.arange(count * size) % 29)
    chance = expit(data.a * data.x)
    return data.assign(
        d=lambda f: f.a * f.x + f.v,
        t=1 * (np.random.default_rng(2).random(len(data)) < chance),
        y=lambda f: f.d + 2 * f.a * f.x + f.rest,
        yt=lambda f: f.t + 2 * f.a * f.x + f.rest,
        year=lambda f: 2000 + f.c % 7,
        half=lambda f: np.where(f.c % 2, "odd", "even"),
    )


@pytest.mark.parametrize("options", [{}, {"cluster": "c"}, {"cluster": "g", "weights": "w"}])
@pytest.mark.parametrize(
    "controls",
    ["g * x", "g:x", "g * (x + year)", "g * half * x", "C(g, contr.sum) * x", "g * x + fe(year)"],
)
def test_the_slopes_of_many_groups_are_adjusted_for_as_in_ols(controls, options):
    data = with_slopes().assign(x=lambda f: f.x.mask(f.index % 97 == 0))
    fit = el.dml(f"y ~ d | {controls}", data, **options, **QUICK | {"learner": "linear"})
    plain = el.ols(f"y ~ d | {controls}", data, **options)
    assert fit.coef["d"] == pytest.approx(plain.coef["d"], abs=plain.se["d"] / 3)
    if "cluster" not in options:
        assert fit.se["d"] == pytest.approx(plain.se["d"], rel=0.1)


def test_pooled_levels_share_one_slope():
    formula, data = "y ~ d | g + i(g, x, ref=c('g0', 'g1', 'g2')) + x", with_slopes(60, 10)
    fit = el.dml(formula, data, **QUICK)
    assert fit.coef["d"] == pytest.approx(el.ols(formula, data).coef["d"], rel=1e-6)


def test_no_penalty_leaves_the_groups_slopes_to_confound_an_average_effect():
    fit = el.dml("yt ~ t | g * x", with_slopes(100, 15), estimand="ate", cluster="c", **QUICK)
    assert_near(fit, 1, 0.1)


def test_a_treatment_that_is_each_groups_own_trend_is_refused():
    with pytest.raises(el.DataError, match="treatment d is explained exactly by the controls"):
        el.dml("y ~ d | g * x", with_slopes().assign(d=lambda f: f.a * f.x), **QUICK)


def test_an_arm_that_its_groups_explain_exactly_does_not_borrow_the_others_outcomes():
    data = grouped(6, 200).assign(t=np.arange(1200) % 2).assign(y=lambda f: f.a + f.t * (2 + f.v))
    assert_near(el.dml("y ~ t | x + fe(g)", data, estimand="ate", **QUICK), 2, 0.1)


def test_the_plugin_lasso_keeps_every_level_of_a_confounding_category():
    data, options = grouped(20, 20).assign(y=lambda f: f.d + f.rest), {"learner": "post_lasso"}
    fit, kept = (el.dml(f"y ~ d | x + {g}", data, **options) for g in ("g", "always(g)"))
    assert fit.coef["d"] == pytest.approx(kept.coef["d"])


@pytest.mark.parametrize("is_boosted", [False, True])
def test_with_fixed_effects_the_first_split_decides_on_boosting(is_boosted, monkeypatch):
    monkeypatch.setattr("econml_lite.learning.cross_fitting.adds_to", lambda *_: is_boosted)
    data = grouped(60, 6).assign(y=lambda f: f.d + f.rest)
    fit = el.dml("y ~ d | x + g", data, repeats=2, folds=2, n_jobs=1)
    boosted = [["boosting" in each.weights for each in repeat.learned] for repeat in fit._repeats]
    assert boosted == [[True, True], [is_boosted, is_boosted]]


@pytest.mark.parametrize(("cluster", "has_whole_groups"), [(None, True), ("other", False)])
def test_in_a_large_panel_one_fold_decides_on_boosting(cluster, has_whole_groups):
    random, n = np.random.default_rng(0), 20_000
    data = pd.DataFrame(random.normal(size=(n, 5)), columns=["a", "b", "c", "u", "e"])
    data = data.assign(g=np.arange(n) // 5, t=np.arange(n) % 5, w=random.uniform(0.5, 2, n))
    data["other"], level = random.integers(20_000, size=n), random.normal(size=n)[data.g]
    data["d"] = data.a + level + data.u
    data["y"] = data.d + np.sign(np.sin(6 * data.a) * (data.b + 1)) + 5 * level + data.e
    formula = "y ~ d | a + b + c + fe(g) + fe(t)"
    fit = el.dml(formula, data, weights="w", cluster=cluster, repeats=1, n_jobs=1)
    boosted = ["boosting" in each.weights for each in fit._repeats[0].learned]
    assert boosted == [True, not has_whole_groups]


def test_a_cluster_to_which_a_line_extrapolates_wildly_is_reported():
    data = grouped(30, 10).assign(y=lambda f: f.d + f.rest, d=lambda f: f.d + f.x)
    options = {"learner": "linear", "cluster": "g", "repeats": 1}
    assert not el.dml("y ~ d | x", data, **options).warnings
    data["x"] = data.x.mask(data.id == 0, 50 * data.x)
    assert "d far worse than a mean" in el.dml("y ~ d | x", data, **options).warnings[0]


def test_classifiers_and_known_propensities_take_groups():
    data = grouped().assign(y=lambda f: f.t + f.rest, p=lambda f: expit(f.a))
    learner = {"outcome": "lasso", "treatment": LogisticRegression()}
    assert_near(el.dml("y ~ t | x + g", data, learner=learner, repeats=1), 1, 0.1)
    assert_near(el.dml("y ~ t | x + g", data, estimand="ate", propensity="p", **QUICK), 1, 0.2)


@pytest.mark.parametrize("estimand", ["slope", "ate", "att"])
def test_the_follow_ups_work_in_small_groups(estimand):
    data = grouped(1500, 4).assign(y=lambda f: f.t * (1 + 2 * f.x) + f.rest)
    fit = el.dml("y ~ t | x + g", data, estimand=estimand, **QUICK)
    assert_near(fit.cate("~ x"), [1, 2], 0.1)
    assert fit.policy("~ x", depth=1).predict({"x": [-1, 0]}).tolist() == [0, 1]
    assert fit.sensitivity(benchmark="g").benchmark["shift"] > 0.5


@pytest.mark.parametrize("learner", ["lasso", "ridge", "elastic_net", "post_lasso"])
@pytest.mark.parametrize("outcome", ["y", "I(1 * (y > 0))"])
def test_with_every_control_in_always_there_is_no_penalty(learner, outcome):
    data = simulated(200)
    free = el.learn(f"{outcome} ~ always(x + a + b + g)", data, learner, weights="w")
    plain = el.learn(f"{outcome} ~ x + a + b + g", data, "linear", weights="w")
    np.testing.assert_allclose(free.predict(data), plain.predict(data), atol=1e-5)
    assert ("a logit" in plain.summary()) == (outcome != "y")


@pytest.mark.parametrize("learner", ["lasso", "ridge", "spline_lasso"])
def test_residuals_are_orthogonal_to_what_is_always_kept(learner):
    data = simulated(200)
    left = data.y - el.learn("y ~ x + z + g + always(a)", data, learner).predict(data)
    assert abs(np.corrcoef(left, data.a)[0, 1]) < 1e-6 < abs(np.corrcoef(left, data.x)[0, 1])


RULES = {
    "cut-off": lambda f: f.x > 0,
    "rare": lambda f: f.x > 2.3,
    "window": lambda f: f.x.abs() < 1,
    "both": lambda f: (f.x > 0) & (f.a >= 40),
    "index": lambda f: f.x + f.a / 10 > 4,
    "curve": lambda f: f.x**2,
    "steps": lambda f: f.a // 10,
}


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_treatment_or_instrument_that_the_controls_determine_is_refused(rule):
    data = simulated().assign(t=rule)
    with pytest.raises(el.DataError, match="determine the treatment t"):
        el.dml("y ~ t | x + a + g", data, learner="linear", cluster="firm")
    with pytest.raises(el.DataError, match="determine the instrument t"):
        el.dml("y ~ d | x + a + g | t", data, learner="linear")


def test_strong_predictors_and_lucky_clusters_are_not_taken_for_rules():
    data = simulated().assign(t=lambda f: f.x + f.z / 20 > 0, dose=lambda f: f.x + f.z / 100)
    data = data.assign(state=data.firm % 6, big=data.firm % 6 > 2)
    for treatment in ("t", "dose"):
        assert el.dml(f"y ~ {treatment} | x + a", data, learner="linear").nobs == 1000
    assert el.dml("y ~ big | x + state", data, learner="linear", cluster="state").nobs == 1000
