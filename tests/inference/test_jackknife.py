"""The default clustered variance against a slow version that really refits."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import econml_lite as el
from econml_lite.inference import cluster_columns
from econml_lite.inference.variances import jackknife
from econml_lite.numerics import grouped_gram, leave_out


def draw(seed=0, clusters=14, mean_size=14):
    """Uneven clusters, some smaller than the model, with groups inside and across them."""
    generator = np.random.default_rng(seed)
    g = np.repeat(np.arange(clusters), 2 + generator.geometric(1 / mean_size, clusters))
    g = generator.permutation(g)
    x, z, q, v, e = generator.normal(size=(5, len(g))) + generator.normal(size=(5, clusters))[:, g]
    data = pd.DataFrame({"g": g, "x": x, "z": z, "q": q, "d": z + q + x + v, "policy": g < 4})
    return data.assign(
        y=data.d + x + v + e,
        d2=z - q + e,
        w=generator.uniform(0.3, 3, len(g)),
        year=generator.integers(0, 4, len(g)),
        kind=generator.choice(list("abc"), len(g)),
        half=2 * g + generator.integers(0, 2, len(g)),
        local=z * (g == 0),
    )


def refit(data, treatments, controls, instruments, weights):
    """Estimates, and each leave-one-out estimate less them as a linear map of the outcome."""
    root = np.sqrt(data[weights].to_numpy())[:, None] if weights else np.ones((len(data), 1))

    def columns(terms):
        return root * el.design(f"y ~ 1 | {terms}", data).controls.to_numpy()[:, 1:]

    x = np.hstack(
        [root, columns(controls.replace("fe(g:", "interaction(g, ").replace("fe(", "factor("))]
    )
    d, z = columns(treatments), columns(instruments or treatments)

    def linear_map(keep):
        def left(values):
            return keep * (values - x @ np.linalg.lstsq(keep * x, keep * values, rcond=1e-10)[0])

        return np.linalg.pinv(left(z) @ np.linalg.lstsq(left(z), left(d), rcond=1e-10)[0])

    whole = linear_map(np.ones_like(root))
    gaps = [linear_map((data.g != g).to_numpy()[:, None]) - whole for g in np.unique(data.g)]
    return whole, np.array(gaps), root[:, 0] * data.y.to_numpy()


def hansen(whole, gaps, y):
    """For one estimate: the standard error and its degrees of freedom."""
    m = gaps.T @ gaps
    se = np.sqrt(y @ m @ y / (np.trace(m) / (whole @ whole)))
    return se, np.trace(m) ** 2 / np.trace(m @ m)


MODELS = [
    ("d + policy", "x", ""),
    ("d", "x + kind * factor(year)", ""),
    ("d + d2", "x + fe(g)", ""),
    ("d", "x + factor(g)", ""),
    ("d", "x + fe(half) + fe(year)", ""),
    ("policy", "fe(year) + fe(kind)", ""),
    ("d", "x + fe(half) + fe(g:kind) + fe(year)", ""),
    ("d", "x", "z"),
    ("d", "x + fe(g) + fe(year)", "z + q + local"),
    ("d + d2", "x + kind", "z + q + I(z * q)"),
]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(("treatments", "controls", "instruments"), MODELS)
def test_the_default_equals_refitting_without_each_cluster(
    treatments, controls, instruments, weights, monkeypatch
):
    monkeypatch.setattr(grouped_gram, "BLOCK_CELLS", 1)  # so that sums cross blocks
    monkeypatch.setattr(grouped_gram, "ROWS_PER_GROUP", 4)
    monkeypatch.setattr(leave_out, "BATCH_CELLS", 300)
    data = draw()
    whole, gaps, y = refit(data, treatments, controls, instruments, weights)
    formula = " | ".join(filter(None, [f"y ~ {treatments}", controls, instruments]))
    options = {"cluster": "g", "weights": weights, "drop_singletons": False}
    tidy = el.ols(formula, data, **options).tidy()
    for j, row in enumerate(tidy.itertuples()):
        se, df = hansen(whole[j], gaps[:, j], y)
        assert [row.std_error, row.df] == pytest.approx([se, min(df, 13)], rel=1e-7)
        assert row.pvalue == pytest.approx(2 * stats.t.sf(abs(row.estimate) / se, row.df), rel=1e-5)
        assert row.ci_high == pytest.approx(row.estimate + stats.t.ppf(0.975, row.df) * se)
    plain = np.sqrt(13 / 14 * ((gaps @ y) ** 2).sum(axis=0))
    np.testing.assert_allclose(el.ols(formula, data, vcov="CR3", **options).se, plain, rtol=1e-7)


def test_many_small_clusters_equal_refitting_too():
    data = draw(clusters=130, mean_size=1.5)
    whole, gaps, y = refit(data, "policy", "x + z", "", "w")
    row = el.ols("y ~ policy + x + z", data, cluster="g", weights="w").tidy().loc["policy"]
    assert [row.std_error, row.df] == pytest.approx(hansen(whole[0], gaps[:, 0], y), rel=1e-7)


def test_repeated_rows_are_summed_as_dense_ones_are():
    data = draw(mean_size=60)
    assert el.design("y ~ d | kind * factor(year)", data).x.matrix().index is not None
    whole, gaps, y = refit(data, "d", "kind * factor(year)", "", "w")
    fit = el.ols("y ~ d | kind * factor(year)", data, cluster="g", weights="w")
    assert fit.se["d"] == pytest.approx(hansen(whole[0], gaps[:, 0], y)[0], rel=1e-8)


@pytest.mark.parametrize("clusters", [14, 150])
def test_tests_do_not_depend_on_how_the_model_is_written(clusters):
    data = draw(clusters=clusters)
    first = el.ols("y ~ q + q:policy | policy + x", data, cluster="g")
    second = el.ols("y ~ q:policy | policy + x", data, cluster="g")
    assert first.test("q + q:policy").pvalue == pytest.approx(second.pvalue.iloc[1], rel=1e-7)
    both = [fit.test(list(fit.coef.index)) for fit in (first, second)]
    assert both[0].pvalue == pytest.approx(both[1].pvalue, rel=1e-6)
    assert first.df == clusters - 1


def test_bands_give_each_coefficient_its_own_tail():
    fit = el.ols("y ~ policy + d + x", draw(clusters=40), cluster="g")
    tidy, band = fit.tidy(), fit.confint(joint=True)
    tails = 2 * stats.t.sf((band.ci_high - tidy.estimate) / tidy.std_error, tidy.df)
    assert tidy.df["policy"] < 5 < tidy.df["d"]
    assert tails == pytest.approx(tails[0])
    assert 0.05 / 4 < tails[0] < 0.05
    assert (fit.romano_wolf() >= fit.pvalue).all()
    assert " df" in fit.summary().splitlines()[2]


def test_approximations_are_close_and_announced(monkeypatch):
    data, formula = draw(clusters=400, mean_size=5), "y ~ d + policy | x + fe(year)"
    exact = el.ols(formula, data, cluster="g")
    assert "approximate" not in exact.summary()
    changes = [
        (jackknife, "MANY_CLUSTERS", 100),
        (cluster_columns, "MOST_DUMMY_CELLS", 0),
    ]
    for module, name, value in changes:
        monkeypatch.setattr(module, name, value)
        rough = el.ols(formula, data, cluster="g")
        assert "approximate" in rough.summary()
        np.testing.assert_allclose(rough.se, exact.se, rtol=0.01)
    assert rough.tidy().df["policy"] < 4


def test_effects_of_two_rows_that_cross_the_clusters_do_not_shrink_the_error(monkeypatch):
    data = draw(clusters=30).iloc[:400].assign(pair=lambda rows: np.arange(len(rows)) // 2)
    exact = el.ols("y ~ d | fe(pair)", data, cluster="g").se["d"]
    monkeypatch.setattr(cluster_columns, "MOST_DUMMY_CELLS", 0)
    monkeypatch.setattr(cluster_columns, "HARMLESS_SHARE", 1)
    assert el.ols("y ~ d | fe(pair)", data, cluster="g").se["d"] == pytest.approx(exact, rel=0.2)


def test_two_ways_never_give_less_than_one():
    data = draw(clusters=30)
    one, other, both = (
        el.ols("y ~ d + x", data, cluster=each).se for each in ("g", "year", ["g", "year"])
    )
    assert (both >= np.maximum(one, other) * (1 - 1e-12)).all()
    nested = el.ols("y ~ d + x", data, cluster=["half", "g"]).se
    np.testing.assert_allclose(nested, one)


@pytest.mark.parametrize("selection", ["partial_out", "double"])
@pytest.mark.parametrize("more", ["", " + fe(year)", " + fe(g)"])
def test_post_lasso_with_nothing_penalised_has_the_errors_of_ols(selection, more):
    data, formula = draw(), f"y ~ d | always(x + kind){more}"
    lasso = el.post_lasso(formula, data, cluster="g", weights="w", selection=selection)
    pd.testing.assert_frame_equal(
        lasso.tidy(), el.ols(formula, data, cluster="g", weights="w").tidy()
    )


@pytest.mark.parametrize("instruments", ["z", "z + q"])
def test_the_anderson_rubin_set_inverts_the_same_test(instruments):
    data = draw(clusters=25)
    fit = el.ols(f"y ~ d | x | {instruments}", data, cluster="g")
    assert len(fit.anderson_rubin.bounds) == 2
    for bound in fit.anderson_rubin.bounds:
        left = el.ols(f"I(y - {bound} * d) ~ {instruments} | x", data, cluster="g")
        assert left.test(list(left.coef.index)).pvalue == pytest.approx(0.05, rel=1e-6)
