"""DML against a slow implementation, known truths, and the rules on folds, learners and seeds."""

import math

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import simulated

import econml_lite as el
from econml_lite.learning.learners import PRESETS
from econml_lite.learning.stacking import stacking_weights


def trial(n=1500, seed=0):
    """Nonlinear confounding, on a dollar scale. The effect of t is 1000 + 500 x."""
    generator = np.random.default_rng(seed)
    x, u, e = generator.normal(size=(3, n))
    chance = 0.15 + 0.7 / (1 + np.exp(2 - 3 * np.abs(u)))
    t = 1 * (generator.uniform(size=n) < chance)
    y = 1000 * (t * (1 + x / 2) + 2 * np.abs(u) + x + e)
    data = pd.DataFrame({"x": x, "income": 5e4 + 2e4 * u, "t": t, "y": y, "chance": chance})
    return data.assign(
        fold=np.arange(n) % 5, w=generator.uniform(0.5, 2, n), firm=np.arange(n) % 100
    )


def by_hand(data, target, model, among=None):
    among = np.ones(len(data), dtype=bool) if among is None else among
    predictions, x = np.empty(len(data)), data[["x", "income"]] / [1, 1e4]
    for fold in range(5):
        train, test = (data.fold != fold) & among, data.fold == fold
        model.fit(x[train], data[target][train], sample_weight=data.w[train])
        classifies = hasattr(model, "predict_proba")
        predictions[test] = (
            model.predict_proba(x[test])[:, 1] if classifies else model.predict(x[test])
        )
    return predictions


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("estimand", ["slope", "ate"])
def test_weighted_clustered_dml_matches_a_slow_implementation(estimand, own):
    data, logit = trial(), LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    if estimand == "slope":
        y, d = (data[v] - by_hand(data, v, LinearRegression()) for v in "yt")
    else:
        p = by_hand(data, "t", logit)
        m0, m1 = (by_hand(data, "y", LinearRegression(), data.t == arm) for arm in (0, 1))
        y = m1 - m0 + data.t * (data.y - m1) / p - (1 - data.t) * (data.y - m0) / (1 - p)
        d = 1 + 0 * y
    estimate = (data.w * d * y).sum() / (data.w * d * d).sum()
    scores = (data.w * d * (y - estimate * d)).groupby(data.firm).sum()
    learner = {
        "outcome": LinearRegression(),
        "treatment": logit if estimand == "ate" else LinearRegression(),
    }
    options = {"folds": "fold", "weights": "w", "cluster": "firm", "estimand": estimand}
    fit = el.dml(
        "y ~ t | x + I(income / 1e4)",
        data,
        learner=learner if own else "linear",
        vcov="CR1",
        **options,
    )
    assert fit.coef["t"] == pytest.approx(estimate, rel=1e-7)
    assert fit.se["t"] == pytest.approx(np.linalg.norm(scores) / (data.w * d * d).sum(), rel=1e-7)


@pytest.mark.parametrize("learner", [*PRESETS, "stack"])
def test_every_preset_works_untuned_on_dollars(learner):
    linear = learner in ("linear", "lasso", "post_lasso", "ridge", "elastic_net")
    controls = "x + bs(income, df = 6)" if linear else "x + income"
    fit = el.dml(f"y ~ t | {controls}", trial(), estimand="ate", learner=learner, repeats=1)
    assert abs(fit.coef["t"] - 1000) < 3 * fit.se["t"] < 350
    straight = el.dml("y ~ t | x + income", trial(), estimand="ate", learner="linear", repeats=1)
    assert (fit.nuisances["R²"] > straight.nuisances["R²"] + 0.05).all()


def test_the_default_removes_confounding_that_fools_ols():
    data = trial()
    assert el.ols("y ~ t | x + income", data).coef["t"] > 1700
    fit = el.dml("y ~ t | x + income", data, repeats=1)
    assert abs(fit.coef["t"] - 1000) < 2.5 * fit.se["t"]
    assert (fit.nuisances["R²"] > fit.nuisances["OLS R²"] + 0.1).all()
    assert (fit.stacking_weights >= 0).all(axis=None)
    np.testing.assert_allclose(fit.stacking_weights.sum(axis=1), 1)


def test_cross_validated_lasso_predicts_as_well_as_scikit_learns():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(400, 80)) + generator.normal(size=(400, 1))
    data = (
        pd.DataFrame(x)
        .add_prefix("x")
        .assign(y=x @ (1 / np.arange(1, 81) ** 2) + generator.normal(size=400))
    )
    ours, theirs = (el.learn("y ~ .", data, learner).mse for learner in ("lasso", LassoCV()))
    assert ours < 1.01 * theirs < 0.9 * el.learn("y ~ .", data, "linear").mse


@pytest.mark.parametrize("learner", [*PRESETS, KNeighborsRegressor(1)])
def test_a_fold_never_informs_its_own_predictions(learner):
    data = trial(300)
    changed = data.assign(y=data.y.where(data.fold != 2, 9e3))
    fits = (
        el.dml("y ~ t | x + income", each, learner=learner, folds="fold")
        for each in (data, changed)
    )
    before, after = (fit.predictions["y"] for fit in fits)
    np.testing.assert_allclose(before[data.fold == 2], after[data.fold == 2], rtol=1e-8)
    assert not np.allclose(before[data.fold == 1], after[data.fold == 1])


def test_the_default_stack_learns_nothing_from_the_fold_that_it_predicts():
    """Only its weights see the fold, and faintly: through the other folds' predictions."""
    data = trial(600)
    noise = np.random.default_rng(0).normal(0, 1000, 600) * (data.fold == 2)
    before, after = (
        el.dml("y ~ t | x + income", each, folds="fold").predictions["y"]
        for each in (data, data.assign(y=data.y + noise))
    )
    moved = (after - before)[data.fold == 2]
    assert abs(np.polyfit(noise[data.fold == 2], moved, 1)[0]) < 0.01


def test_a_classifier_gives_probabilities_never_labels():
    data = trial().assign(rich=lambda frame: frame.y > 2000)
    model = make_pipeline(StandardScaler(), LogisticRegression())
    fit = el.dml("rich ~ t | x + income", data, learner=model, repeats=1, weights="w")
    assert (fit.predictions[["rich", "t"]].nunique() > 1000).all()
    with pytest.raises(el.DataError, match="classifier"):
        el.dml("y ~ t | x", data, learner=model)
    with pytest.raises(el.FormulaError, match="sample_weight"):
        el.dml("y ~ t | x", data, learner=KNeighborsRegressor(), weights="w")


def test_a_pipeline_may_pick_columns_by_name():
    data = trial()
    only_x = make_pipeline(make_column_transformer(("passthrough", ["x"])), LinearRegression())
    piped = el.dml("y ~ t | x + income", data, learner=only_x, folds="fold")
    assert piped.coef["t"] == pytest.approx(
        el.dml("y ~ t | x", data, learner="linear", folds="fold").coef["t"]
    )


@pytest.mark.parametrize(
    "learner",
    [
        RandomForestRegressor(10),
        LassoCV(cv=KFold(3, shuffle=True), alphas=np.geomspace(1, 1e-3, 10)),
        "stack",
        "forest",
    ],
)
def test_one_seed_fixes_everything_whatever_the_workers(learner):
    before = repr(learner)

    def run(**options):
        return el.dml(
            "y ~ t | x + income", trial(300), learner=learner, repeats=2, **options
        ).tidy()

    pd.testing.assert_frame_equal(run(n_jobs=1), run(n_jobs=2), check_exact=True)
    assert not run(seed=1).equals(run())
    assert repr(learner) == before
    assert not hasattr(learner, "n_features_in_")


def test_repeats_follow_the_median_rule():
    data = trial(200).assign(**{f"f{r}": np.arange(200) // r % 5 for r in (1, 2, 3)})
    each = [el.dml("y ~ t | x", data, learner="linear", folds=f"f{r}") for r in (1, 2, 3)]
    coef, se = np.array([[fit.coef["t"], fit.se["t"]] for fit in each]).T
    pooled = el.dml("y ~ t | x", data, learner="linear", folds=["f1", "f2", "f3"])
    expected = np.sqrt(np.median(se**2 + (coef - np.median(coef)) ** 2))
    assert [pooled.coef["t"], pooled.se["t"]] == pytest.approx([np.median(coef), expected])
    assert np.diff(pooled.confint()).item() == pytest.approx(2 * 1.959964 * expected)
    assert pooled.pvalue["t"] == pytest.approx(
        math.erfc(pooled.coef["t"] / expected / 2**0.5), rel=1e-9, abs=0
    )


def test_folds_are_shuffled_stratified_and_keep_clusters_whole():
    data = trial().assign(rare=lambda frame: frame.index < 10)
    folds = el.dml("y ~ rare | x", data, learner="linear").predictions.fold
    assert folds[data.rare].value_counts().tolist() == [2] * 5
    assert (folds.diff() == 0).mean() == pytest.approx(0.2, abs=0.05)
    folds = el.dml("y ~ t | x", data, learner="linear", cluster="firm").predictions.fold
    assert (folds.groupby(data.firm).nunique() == 1).all()
    with pytest.raises(el.DataError, match="splits a cluster"):
        el.dml("y ~ t | x", data.assign(firm=data.index // 15), cluster="firm", folds="fold")


def test_two_way_clusters_share_nothing_with_their_training_rows():
    data = trial().assign(year=lambda frame: frame.index // 100)
    split = el.dml("y ~ t | x", data, learner="lasso", cluster=["firm", "year"])._repeats[0].split
    for fold in range(split.n_folds):
        training, held_out = data[split.training[fold][split.cell]], data[split.row_fold == fold]
        assert len(held_out)
        assert not held_out.firm.isin(training.firm).any()
        assert not held_out.year.isin(training.year).any()


def test_extreme_propensities_are_clipped_and_counted():
    data = simulated().assign(t=lambda frame: frame.x + 0.2 * frame.z > 0)
    fit = el.dml("y ~ t | x", data, estimand="ate", learner="linear", repeats=1)
    count = (~fit.predictions["t = 1"].between(0.01, 0.99)).sum()
    assert fit.n_clipped == count > 300
    assert f"{count} clipped to [0.01, 0.99]" in fit.summary()
    assert "Overlap is poor" in fit.summary()
    assert np.abs(fit._repeats[0].solutions[0].score.outcome).max() < 100 * np.ptp(data.y)


def test_known_propensities_need_no_model_of_the_confounding():
    data = trial(20_000)
    fit = el.dml("y ~ t | x", data, estimand="ate", learner="linear", propensity="chance")
    assert abs(fit.coef["t"] - 1000) < 2.5 * fit.se["t"] < 100
    np.testing.assert_array_equal(fit.predictions["t = 1"], data.chance)
    with pytest.raises(el.DataError, match="strictly between"):
        el.dml("y ~ t | x", data, estimand="ate", propensity=1.0)


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_several_arms_are_each_compared_with_the_base(estimand):
    data = simulated(6000)
    data["arm"] = pd.cut(0.5 * data.x + data.z, [-9, -0.5, 0.5, 9], labels=["none", "low", "high"])
    effect = data.arm.cat.codes * (1 + data.x)
    data["y"] = effect + data.x + (data.y - data.d - data.x)
    fit = el.dml("y ~ arm | x", data, estimand=estimand, learner="linear")
    truth = [1, 2] if estimand == "ate" else effect.groupby(data.arm).mean()[["low", "high"]]
    assert list(fit.coef.index) == ["arm[low]", "arm[high]"]
    assert (np.abs(fit.coef - np.array(truth)) < 3 * fit.se).all()
    assert 0.1 < fit.vcov.iloc[0, 1] / fit.se.prod() < 0.9  # they share the base arm
    shares = {"p": 0.25, "q": 0.25, "r": 0.25, "s": 0.25}
    null = el.dml("y ~ g | x", data, estimand=estimand, learner="linear", propensity=shares)
    assert (np.abs(null.tstat) < 3).all()


def test_interacted_treatments_stay_identified_under_trees():
    data = simulated(2000).assign(t=lambda f: 1.0 * (f.d > 0), old=lambda f: f.a > 40)
    data["y"] = data.t * (1 + 2 * data.old) + data.x**2 + (data.y - data.d - data.x)
    fit = el.dml("y ~ t + t:old | x + old", data, learner="boosting", repeats=1)
    assert (np.abs(fit.coef - [1, 2]) < 3 * fit.se).all()
    assert (fit.se < 0.15).all()


@pytest.mark.parametrize("size", [0, 1e-16, 1e-8, 1e-3])
def test_a_learner_that_predicts_next_to_nothing_is_not_blown_up(size):
    signal, noise = np.random.default_rng(0).normal(size=(2, 500))
    columns = np.c_[signal / 2, size * noise, signal + noise]
    weights = stacking_weights(columns.T @ columns, stretch=True)
    assert weights[0] == pytest.approx(2, abs=0.15)
    assert 0 <= weights[1] <= 4


@pytest.mark.parametrize("learner", ["stack", "boosting"])
def test_fixed_effects_and_nonlinear_confounding_are_both_removed(learner):
    generator = np.random.default_rng(0)
    unit = np.arange(3000) // 5
    level = generator.normal(size=600)[unit]
    x = level / 2 + generator.normal(size=3000)
    d = 2 * np.abs(x) + level + generator.normal(size=3000)
    data = pd.DataFrame(
        {
            "unit": unit,
            "x": x,
            "d": d,
            "y": d + 2 * np.abs(x) + 3 * level + generator.normal(size=3000),
        }
    )
    assert el.ols("y ~ d | x + fe(unit)", data).coef["d"] > 1.5
    fit = el.dml("y ~ d | x + fe(unit)", data, learner=learner, repeats=1)
    assert abs(fit.coef["d"] - 1) < 3 * fit.se["d"] < 0.07


def test_a_score_of_ones_own_equals_the_built_in_one():
    def partialling_out(data, learn):
        y_hat, d_hat = learn(el.Nuisance("y", data.y), el.Nuisance("d", data.d[:, 0], "treatment"))
        return el.Score(data.y - y_hat, data.d[:, 0] - d_hat)

    own, usual = (
        el.dml("y ~ t | x", trial(), learner="lasso", estimand=e)
        for e in (partialling_out, "slope")
    )
    pd.testing.assert_frame_equal(own.tidy(), usual.tidy())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x | income", {"estimand": "ate"}, "0/1 treatment"),
        ("y ~ t | x", {"estimand": "late"}, "one instrument"),
        ("y ~ t | x | fold", {"estimand": "ate"}, "'late'"),
        ("y ~ t | x", {"learner": "forrest"}, "Did you mean 'forest'"),
        ("y ~ t | x", {"learner": LinearRegression}, "not a learner"),
        ("y ~ t | x", {"learner": {"outcom": "lasso"}}, "Did you mean 'outcome'"),
        ("y ~ t | x", {"folds": 1}, "at least 2"),
        ("y ~ t | x", {"folds": 1000}, "too many"),
        ("y ~ t | x", {"folds": "fold", "repeats": 3}, "one split"),
        ("y ~ t | x + t:x", {}, "among the controls"),
        ("y ~ t | x", {"clip": 0.1}, "estimands 'ate'"),
        ("y ~ t | x", {"clip": 0.7, "estimand": "ate"}, "between 0 and 0.5"),
        ("y ~ t | x", {"learner": {"instrument": "lasso"}}, "has none"),
        ("y ~ t | x - 1", {}, "intercept"),
    ],
)
def test_bad_requests_name_the_remedy(formula, options, message):
    with pytest.raises((el.FormulaError, el.DataError), match=message):
        el.dml(formula, trial(200), **options)


def test_an_interrupt_stops_the_fit_and_leaves_the_package_usable():
    class Interrupted(LinearRegression):
        def fit(self, x, y, sample_weight=None):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        el.dml("y ~ t | x", trial(), learner=Interrupted(), n_jobs=2)
    assert el.dml("y ~ t | x", trial(), learner=LinearRegression(), n_jobs=2).nobs == 1500


def test_a_rare_arm_is_not_clipped_into_false_precision():
    data = simulated(20_000).assign(t=lambda frame: frame.index % 500 == 0)
    fit = el.dml("y ~ t | x", data, estimand="ate", learner="linear")
    assert fit.se["t"] == pytest.approx(el.ols("y ~ t | x", data).se["t"], rel=0.25)


@pytest.mark.parametrize("learner", ["linear", "lasso", "boosting"])
def test_a_single_always_taker(learner):
    data = simulated().assign(offer=lambda f: f.z > 0, took=lambda f: f.offer & (f.a > 30))
    data.loc[data.offer.idxmin(), "took"] = True
    data["y"] = data.took + data.x + (data.y - data.d - data.x)
    fit = el.dml("y ~ took | x | offer", data, estimand="late", learner=learner, repeats=1)
    assert abs(fit.coef["took"] - 1) < 3 * fit.se["took"] < 0.4


def test_one_far_out_row_does_not_spoil_the_stack():
    data = simulated()
    data.loc[0, "x"] = 300
    curve = np.minimum(data.x**2, 9)
    data = data.assign(
        d=curve + data.z, y=3 * curve + data.z + np.random.default_rng(1).normal(size=1000)
    )
    assert el.dml("y ~ d | x", data, repeats=1).coef["d"] == pytest.approx(1, abs=0.15)


def test_a_control_that_the_effects_absorb_leaves_no_trace():
    data = simulated(400).assign(size=lambda frame: np.sin(frame.firm))
    options = {"learner": "spline_lasso", "weights": "w", "repeats": 1}
    fits = [
        el.dml("y ~ d | x + size + fe(firm)", data.assign(size=data["size"] * k), **options)
        for k in (1, 3e-8)
    ]
    assert fits[0].coef["d"] == pytest.approx(fits[1].coef["d"], rel=1e-7)


def test_a_search_is_seeded_and_weighted_through_its_pipeline():
    pipeline = make_pipeline(StandardScaler(), LinearRegression())
    search = GridSearchCV(pipeline, {"linearregression": [RandomForestRegressor(3)]}, cv=2)
    fits = [el.dml("y ~ t | x", trial(200), learner=search, repeats=1, weights="w") for _ in "ab"]
    assert fits[0].coef["t"] == fits[1].coef["t"]
    assert search.param_grid["linearregression"][0].random_state is None
