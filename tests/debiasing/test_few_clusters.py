"""DML when the treatment is set cluster by cluster, and the clusters are few."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import econml_lite as el
from econml_lite.debiasing.standard_errors import influence_of, influences_in
from econml_lite.learning.features import Features
from econml_lite.learning.process import Question, TunedKernels
from econml_lite.numerics.logistic import logistic
from econml_lite.numerics.matrix import Matrix
from econml_lite.reading import partitions as sources


def states(seed=0, count=15, treated=5):
    generator = np.random.default_rng(seed)
    g = np.repeat(np.arange(count), 4 + generator.lognormal(2.5, 1, count).astype(int))
    own, shared = generator.normal(size=(4, len(g))), generator.normal(size=(4, count))[:, g]
    d, x = 1.0 * (g < treated), own[0] + shared[0]
    data = pd.DataFrame({"d": d, "x": x, "trait": shared[2], "z": shared[3] + d, "g": g})
    return data.assign(
        y=x + own[1] + 0.6 * shared[1],
        dose=3 * d + data.z + own[2],
        w=generator.uniform(0.5, 2, len(g)),
        year=generator.integers(4, size=len(g)),
        kind=generator.choice(list("abc"), len(g)),
    )


def dml(formula, data, **options):
    return el.dml(formula, data, **{"cluster": "g", "learner": "linear", "repeats": 1} | options)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "model",
    [
        "d | x + trait + kind",
        "d | x + trait + fe(year)",
        "dose | x + trait | d",
        "dose | x | d + z",
        "d + d:x | trait",
    ],
)
def test_the_jackknife_weighs_each_row_as_a_refit_does(model, weights):
    data = states()
    nudge = np.random.default_rng(1).normal(size=15)[data.g] + data.x**2
    fit, nudged = (dml(f"y ~ {model}", data.assign(y=y), weights=weights) for y in (data.y, nudge))
    (whole,), (solution,) = influences_in(fit._repeats[0]), fit._repeats[0].solutions
    mass = 1 if weights is None else whole.weights
    np.testing.assert_allclose((mass * nudge) @ whole.directions(), nudged.coef, rtol=1e-7)
    held_fixed = (mass * nudge) @ influence_of(solution).directions()
    assert not np.allclose(held_fixed, nudged.coef, rtol=1e-3)


def test_a_learner_that_ignores_the_controls_passes_on_only_its_level():
    data = states()
    blind = dml("y ~ d | x + trait", data, learner=el.preset("lasso", penalty=1e6))
    assert blind.se["d"] == pytest.approx(dml("y ~ d", data).se["d"], rel=0.02)


@pytest.mark.parametrize("estimand", ["slope", "ate"])
def test_the_variance_does_not_change_the_estimate(estimand):
    fits = [dml("y ~ d | x", states(), estimand=estimand, vcov=v) for v in ("robust", "CR1")]
    assert fits[0].coef["d"] == fits[1].coef["d"]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("estimand", ["ate", "att", "overlap"])
def test_without_controls_an_average_effect_is_the_difference_in_means(estimand, weights):
    data = states()
    data.loc[3, "y"] = np.nan
    fit = dml("y ~ d", data, estimand=estimand, weights=weights, repeats=2)
    ols = el.ols("y ~ d", data, cluster="g", weights=weights)
    assert fit.coef["d"] == pytest.approx(ols.coef["d"], rel=1e-8)
    assert fit.se["d"] == pytest.approx(ols.se["d"], rel=0.05)
    assert "An arm has few clusters" in fit.summary()


def test_given_folds_and_treatments_that_vary_by_row_keep_the_textbook_score():
    data = states().assign(fold=lambda frame: frame.g % 5, t=lambda frame: frame.year % 2)
    for fit in (
        dml("y ~ d | x", data, estimand="ate", folds="fold"),
        dml("y ~ t | x", data, estimand="ate"),
    ):
        assert "An arm has few clusters" not in fit.summary()


def test_average_effects_are_about_as_precise_as_least_squares():
    draws = [states(seed, 12, 4) for seed in range(25)]
    ols = [el.ols("y ~ d | x", data).coef["d"] for data in draws]
    ate = [dml("y ~ d | x", data, estimand="ate").coef["d"] for data in draws]
    assert np.linalg.norm(ate) < 1.25 * np.linalg.norm(ols)


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ d | x + trait", {"folds": "fold"}), ("y ~ d", {"estimand": "att"})],
)
def test_partitions_give_the_in_memory_answer(formula, options, monkeypatch):
    monkeypatch.setattr(sources, "MAX_LOADED_CELLS", 0)
    data = states().assign(fold=lambda frame: frame.g % 5)
    streamed, whole = (
        dml(formula, source, weights="w", **options).tidy()
        for source in (dd.from_pandas(data, 2), data)
    )
    pd.testing.assert_frame_equal(streamed, whole, rtol=1e-6)


def test_a_propensity_that_the_clusters_bear_out_is_kept():
    generator = np.random.default_rng(0)
    trait = generator.normal(size=90)
    g, chance = np.repeat(np.arange(90), 6), expit(2 * trait)
    data = pd.DataFrame({"g": g, "trait": trait[g], "d": 1 * (generator.random(90) < chance)[g]})
    fit = dml("y ~ d | trait", data.assign(y=generator.normal(size=len(g))), estimand="ate")
    learned = fit.predictions["d = 1"]
    assert "An arm has few clusters" in fit.summary()
    assert learned.mean() == pytest.approx(data.d.mean())
    on_all_rows = LogisticRegression(C=np.inf).fit(data[["trait"]], data.d)
    assert np.abs(learned - on_all_rows.predict_proba(data[["trait"]])[:, 1]).mean() < 0.05


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ d | x + fe(year)", {"estimand": "att", "weights": "w"}),
        ("y ~ d | x", {"estimand": "ate", "propensity": 0.33}),
        ("y ~ d | x", {"estimand": "ate", "cluster": ["g", "year"]}),
        ("y ~ I(dose > 2) | x | d", {"estimand": "late"}),
        ("y ~ d | x", {"estimand": "ate", "learner": "auto"}),
        ("y ~ d | x", {"learner": "auto"}),
    ],
)
def test_crossed_with_other_options_the_error_stays_near_that_of_least_squares(formula, options):
    data = states(2, 20, 8)
    shared = {name: options[name] for name in ("weights", "cluster") if name in options}
    fit, ols = dml(formula, data, **options), el.ols(formula, data, **{"cluster": "g"} | shared)
    assert abs(fit.coef.iloc[0] - ols.coef.iloc[0]) < ols.se.iloc[0]
    assert 0.7 < fit.se.iloc[0] / ols.se.iloc[0] < 1.5


@pytest.mark.parametrize("estimand", ["slope", "ate"])
def test_sensitivity_starts_from_the_fits_own_error(estimand):
    fit = dml("y ~ d | x", states(), estimand=estimand)
    assert fit.sensitivity(0, 0).bounds_se[0] == pytest.approx(fit.se["d"])


def test_the_default_does_not_learn_the_clusters_by_heart_from_a_trait():
    data = states(count=12).assign(trait=lambda frame: frame.g * 5 % 12)
    plan = dml("y ~ d | x + trait", data)._plan
    controls = Features.of(plan.design, [plan.design.x])
    assert not TunedKernels.of(controls, [Question(data.d.to_numpy())]).shapes.steps


@pytest.mark.parametrize("estimand", ["slope", "ate", "att"])
def test_a_constant_effect_has_the_fits_own_error(estimand):
    fit = dml("y ~ d | x", states(), estimand=estimand, repeats=3)
    assert fit.cate("~ 1").se.iloc[0] == pytest.approx(fit.se["d"])


@pytest.mark.parametrize("seed", [181, 346, 379, 535])
def test_a_propensity_settles_when_the_clusters_traits_only_just_separate_the_arms(seed):
    generator = np.random.default_rng(seed)
    g = np.repeat(np.arange(16), 3 + generator.lognormal(3, 1.1, 16).astype(int))
    traits = generator.normal(size=(16, 4))[g]
    x = generator.normal(size=len(g)) + generator.normal(size=16)[g]
    matrix, treated = Matrix.with_intercept(np.c_[traits, x]), 1.0 * (g < 8)
    np.testing.assert_allclose(expit(matrix.matvec(logistic(matrix, treated))), treated, atol=0.01)


@pytest.mark.parametrize("outlier", [0, 14])
def test_one_far_cluster_cannot_carry_an_average_effect_away(outlier):
    data = states()
    data.loc[data.g == outlier, "trait"] = 1000
    fit = el.dml("y ~ d | x + trait", data, estimand="ate", cluster="g", learner="linear")
    low, high = fit.confint().iloc[0]
    assert low < 0 < high
    assert abs(fit.coef["d"]) < 2 * data.y.std()
    assert any("extrapolated" in each for each in fit.warnings)


@pytest.mark.parametrize("estimand", ["slope", "ate", "att"])
def test_a_groups_effect_is_trusted_no_further_than_its_treated_clusters(estimand):
    data = states(count=30, treated=8)
    data["one"], data["two"] = (data.g.isin([*first, *range(20, 30)]) for first in ([0], [0, 1]))
    fit = el.dml("y ~ d | x", data, estimand=estimand, cluster="g", learner="linear", repeats=1)
    with pytest.raises(el.DataError, match="Without one of the clusters"):
        fit.cate("~ one")
    inside = el.ols("y ~ d", data[data.two], cluster="g")
    assert fit.cate("~ two").tidy().df.iloc[1] <= inside.tidy().df["d"] * 1.001
