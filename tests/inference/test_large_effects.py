"""Large effects and slopes by group that cross the clusters, against really refitting."""

import numpy as np
import pandas as pd
import pytest
from test_many_columns import check, draw

import econml_lite as el
from econml_lite.inference import cluster_columns, cluster_products, held_effects
from econml_lite.inference.variances import jackknife
from econml_lite.methods.linear import large_category
from econml_lite.numerics import leave_out, leave_out_refits


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(large_category, "FEWEST_LEVELS", 10)
    monkeypatch.setattr(large_category, "FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(large_category, "MOST_DUMMIES", 0)
    monkeypatch.setattr(leave_out, "BATCH_CELLS", 3000)
    for name in "FREE_ROWS", "MOST_DUMMY_CELLS", "MOST_PRODUCTS":
        monkeypatch.setattr(cluster_columns, name, 0)


@pytest.fixture(scope="module")
def data():
    """Level 3 of h is in one cluster, and level 5 has only one row outside cluster 0."""
    data, generator = draw(9, 16, 260), np.random.default_rng(1)
    data.loc[data.index[data.h == 5][1:], "g"] = 0
    data["k"] = pd.Categorical(generator.integers(0, 13, len(data)))
    data["half"] = pd.Categorical(2 * data.g + generator.integers(0, 2, len(data)))
    data.loc[data.h == 7, "q"] = 1.0
    return data


@pytest.mark.parametrize(("vcov", "weights"), [("robust", None), ("robust", "w"), ("CR2", "w")])
@pytest.mark.parametrize(
    ("controls", "dummies"),
    [
        ("fe(h)", "h"),
        ("h * x", "h * x"),
        ("h * (x + q) + local", "h * (x + q) + local"),
        ("h * x + fe(year)", "h * x + year"),
        ("h * x + k * q", "h * x + k * q"),
        ("h * x + fe(g)", "h * x + factor(g)"),
        ("half * x + fe(k)", "half * x + k"),
        ("x + fe(h) + fe(k) + fe(year)", "x + h + k + year"),
        ("fe(half) + fe(h)", "half + h"),
    ],
)
def test_the_errors_are_those_of_refitting(controls, dummies, vcov, weights, data):
    fit = el.ols(f"y ~ d + z | {controls}", data, cluster="g", weights=weights, vcov=vcov)
    assert fit._large or "*" not in controls
    check(fit, data, f"d + z + {dummies}", None, weights, vcov)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("controls", "dummies"),
    [
        ("fe(h) + fe(k)", "h + k"),
        ("x + fe(half) + fe(h) + fe(year)", "x + half + h + year"),
        ("h * (x + q) + fe(k)", "h * (x + q) + k"),
    ],
)
def test_effects_too_large_for_tables_are_refitted(controls, dummies, weights, data, monkeypatch):
    formula, options = f"y ~ d + z + local | {controls}", {"cluster": "g", "weights": weights}
    expected = el.ols(formula, data, **options).test("d = z = 0").pvalue
    monkeypatch.setattr(cluster_columns, "MOST_TABLE_CELLS", 0)
    fit = el.ols(formula, data, **options)
    check(fit, data, f"d + z + local + {dummies}", None, weights)
    assert fit.test("d = z = 0").pvalue == pytest.approx(expected, rel=1e-6)
    fit = el.ols(formula, data, vcov="CR2", **options)
    check(fit, data, f"d + z + local + {dummies}", None, weights, "CR2")


@pytest.mark.parametrize("most", [0, 2**24])
def test_the_first_stage_is_refitted_too(most, data, monkeypatch):
    monkeypatch.setattr(cluster_columns, "MOST_TABLE_CELLS", most)
    fit = el.ols("y ~ d + x | fe(h) + fe(k) | z + q + local", data, cluster="g")
    check(fit, data, "d + x + h + k", "z + q + local + h + k")
    fit = el.ols("y ~ d | h * x + fe(k) | z + q", data, cluster="g", weights="w")
    check(fit, data, "d + h * x + k", "z + q + h * x + k", "w")


@pytest.mark.parametrize(
    ("method", "formula"),
    [
        ("ols", "y ~ d + z | h * x"),
        ("poisson", "I(round(abs(y))) ~ d + z | x + fe(h) + fe(k)"),
        ("logit", "I(y > 0) ~ q + z | fe(half) + fe(k)"),
        ("post_lasso", "y ~ d + z | x + q + fe(h) + fe(k)"),
    ],
)
@pytest.mark.parametrize("most", [0, 2**24])
def test_other_methods_and_joint_tests_match_dummies(method, formula, most, data, monkeypatch):
    monkeypatch.setattr(cluster_columns, "MOST_TABLE_CELLS", most)
    data = data.assign(z=data.z.mask(data.index % 40 == 9))
    fit = el.fit(formula, data, method, cluster="g", weights="w")
    found = fit.tidy(), fit.test(list(fit.coef.index)).pvalue
    monkeypatch.undo()
    fit = el.fit(formula, data, method, cluster="g", weights="w")
    pd.testing.assert_frame_equal(found[0], fit.tidy(), rtol=1e-6)
    assert found[1] == pytest.approx(fit.test(list(fit.coef.index)).pvalue, rel=1e-6)


@pytest.mark.parametrize("estimator", ["liml", "gmm"])
def test_tables_and_refits_agree_for_other_estimators(estimator, data, monkeypatch):
    formula, options = "y ~ d | x + fe(h) + fe(k) | z + q", {"cluster": "g", "estimator": estimator}
    expected = el.ols(formula, data, **options)
    monkeypatch.setattr(cluster_columns, "MOST_TABLE_CELLS", 0)
    fit = el.ols(formula, data, **options)
    for found, wanted in (fit, expected), (fit.controls, expected.controls):
        pd.testing.assert_frame_equal(found.tidy(), wanted.tidy(), rtol=1e-6)


@pytest.mark.parametrize("limit", [None, "MOST_TABLE_CELLS", "MOST_REFIT_CELLS"])
def test_partitions_give_the_same(limit, data, tmp_path, monkeypatch):
    for name in {"MOST_TABLE_CELLS", limit} if limit else ():
        monkeypatch.setattr(cluster_columns, name, 0)
    data, formula = data.astype(dict.fromkeys(["h", "k"], int)), "y ~ d | x + fe(h) + fe(k)"
    for part in range(2):
        data[part::2].to_parquet(tmp_path / f"{part}.parquet")
    fits = [el.ols(formula, each, cluster="g", weights="w") for each in (data, tmp_path)]
    pd.testing.assert_frame_equal(fits[0].tidy(), fits[1].tidy(), rtol=1e-7)
    assert ("approximate" in fits[1].summary()) == (limit == "MOST_REFIT_CELLS")


def movers(clusters, workers):
    """Two jobs each, of three years. A job's rows share part of the treatment and of the error."""
    generator, job = np.random.default_rng(clusters), np.arange(6 * workers) // 3
    d, y = generator.normal(size=(2, 2 * workers))[:, job] + generator.normal(size=(2, len(job)))
    g, k = (generator.integers(0, count, 2 * workers)[job] for count in (clusters, workers // 4))
    return pd.DataFrame({"y": y, "d": d, "h": job // 2, "k": k, "g": g})


@pytest.mark.parametrize("many", [2000, 10])
def test_held_effects_leave_the_error_as_large_as_it_should_be(many, monkeypatch):
    data, formula = movers(150, 400), "y ~ d | fe(h) + fe(k)"
    unbiased = el.ols(formula, data, cluster="g", vcov="CR2")
    assert "approximate" not in unbiased.summary()
    assert el.ols(formula, data, cluster="g", vcov="CR1").se["d"] < 0.87 * unbiased.se["d"]
    monkeypatch.setattr(cluster_columns, "MOST_GRAM_CELLS", 0)
    monkeypatch.setattr(cluster_columns, "MOST_REFIT_CELLS", 0)
    monkeypatch.setattr(jackknife, "MANY_CLUSTERS", many)
    held = el.ols(formula, data, cluster="g")
    assert "approximate" in held.summary()
    assert held.se["d"] == pytest.approx(unbiased.se["d"], rel=0.05)
    renamed = data.sample(frac=1, random_state=0).assign(g=lambda rows: rows.g.astype(str))
    assert el.ols(formula, renamed, cluster="g").se["d"] == pytest.approx(held.se["d"])


def test_effects_that_iteration_cannot_refit_are_held(data, monkeypatch):
    monkeypatch.setattr(cluster_columns, "MOST_TABLE_CELLS", 0)
    monkeypatch.setattr(leave_out_refits, "MOST_STEPS", 2)
    assert "approximate" in el.ols("y ~ d | fe(h) + fe(k)", data, cluster="g").summary()


@pytest.mark.parametrize("formula", ["d | x + fe(h) + fe(k)", "d | h * x + fe(half) | z"])
def test_the_bootstrap_refits_large_effects_in_every_draw(formula, data, monkeypatch):
    found = el.ols(f"y ~ {formula}", data, cluster="g", weights="w").wild_bootstrap("d = 1")
    monkeypatch.undo()
    expected = el.ols(f"y ~ {formula}", data, cluster="g", weights="w").wild_bootstrap("d = 1")
    assert found.pvalue == expected.pvalue
    assert found.confint() == pytest.approx(expected.confint(), rel=1e-6)


def test_only_an_effect_that_no_cluster_holds_much_of_is_held(monkeypatch):
    data = draw(300, 5, 4000)
    held = el.ols("y ~ d | x + fe(h)", data, cluster="g")
    assert "approximate" in held.summary()
    assert held.se["d"] == pytest.approx(el.ols("y ~ d | x + h", data, cluster="g").se["d"], 0.03)
    data["h"] = np.where(data.index % 3, data.g % 40, data.h.astype(int))
    formula = "y ~ d | x + fe(h)"
    assert "approximate" not in el.ols(formula, data, cluster="g").summary()


@pytest.mark.parametrize("formula", ["y ~ d + h + k", "y ~ h | d + fe(k)"])
def test_a_joint_test_too_large_for_memory_keeps_its_degrees_of_freedom(formula, monkeypatch):
    data = draw(80, n=900).assign(k=lambda rows: pd.Categorical(rows.index % 23))
    fit, tested = el.ols(formula, data, cluster="g"), [f"h[{j}]" for j in range(4, 20)]
    exact = fit.test(tested)
    monkeypatch.setattr(cluster_products, "MOST_CELLS", 0)
    monkeypatch.setattr(cluster_products, "FEWEST_DRAWS", cluster_products.MOST_DRAWS)
    found = fit.test(tested)
    assert found.statistic != exact.statistic
    assert found.statistic == pytest.approx(exact.statistic, rel=0.005)


@pytest.mark.parametrize("controls", ["fe(h)", "h * x"])
def test_one_held_effect_puts_back_the_terms_of_its_hat_matrix(controls, data, monkeypatch):
    for name in "MOST_GRAM_CELLS", "MOST_REFIT_CELLS":
        monkeypatch.setattr(cluster_columns, name, 0)
    enlarged = el.ols(f"y ~ d | {controls}", data, cluster="g", weights="w")
    monkeypatch.setattr(held_effects, "HARMLESS_LEVERAGE", np.inf)
    plain = el.ols(f"y ~ d | {controls}", data, cluster="g", weights="w")

    root, g = np.sqrt(data.w.to_numpy()), data.g.to_numpy()
    x = root[:, None] * el.design(f"y ~ 1 | {controls.replace('fe(h)', 'h')}", data).controls.values
    hat = x @ np.linalg.pinv(x, rcond=1e-10)
    d, y = ((np.eye(len(x)) - hat) @ (root * data[name].to_numpy()) for name in "dy")
    own, e = hat * (g == g[:, None]), y - d * plain.coef["d"]
    scores = np.array([np.bincount(g, d * each) for each in (e, own @ e, own @ own @ e)])
    first, second = scores[1:] @ scores[0] / (scores[0] @ scores[0])
    expected = 1 + first / (1 - second / first) * 9 / 7
    assert (enlarged.se["d"] / plain.se["d"]) ** 2 == pytest.approx(expected)


@pytest.mark.parametrize("vcov", ["robust", "CR2", "CR3", "CR1"])
def test_beside_held_effects_one_treated_cluster_gets_no_error(vcov, monkeypatch):
    for name in "MOST_GRAM_CELLS", "MOST_REFIT_CELLS":
        monkeypatch.setattr(cluster_columns, name, 0)
    data = draw(30, 5, 900).assign(one=lambda rows: rows.z * (rows.g == 9))
    fit = el.ols("y ~ one + d | fe(h)", data, cluster="g", vcov=vcov)
    assert fit.se.isna().tolist() == [True, False]


@pytest.mark.parametrize("vcov", ["robust", "CR2", "CR3", "CR1"])
@pytest.mark.parametrize(("periods", "can_refit"), [(4, True), (40, True), (40, False)])
def test_an_event_study_clustered_by_period_gets_no_errors(periods, can_refit, vcov, monkeypatch):
    """Each effect compares two periods, so neither holds more than half of its variation."""
    if not can_refit:
        for name in "MOST_GRAM_CELLS", "MOST_REFIT_CELLS":
            monkeypatch.setattr(cluster_columns, name, 0)
    unit, t = np.divmod(np.arange(30 * periods), periods)
    data = draw(n=len(t)).assign(unit=unit, t=t, treated=1 * (unit < 9))
    formula = "y ~ x + i(t, treated, ref=1) | fe(unit) + fe(t)"
    fit = el.ols(formula, data, cluster="t", weights="w", vcov=vcov)
    assert list(fit.se.dropna().index) == ["x"]
