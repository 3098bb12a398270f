"""The jackknife and CR2 with many coefficients or levels, against their definitions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import econml_lite as el
from econml_lite.inference import cluster_columns, cluster_products, deletions
from econml_lite.inference.variances import jackknife
from econml_lite.model_frame import dummy_sets
from econml_lite.numerics import category, leave_out


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """So that small designs take the paths of large ones."""
    monkeypatch.setattr(category, "FEWEST_COLUMNS", 8)
    monkeypatch.setattr(cluster_columns, "FEWEST_LEVELS", 8)
    monkeypatch.setattr(leave_out, "BATCH_CELLS", 6000)
    monkeypatch.setattr(deletions, "LOT", 7)
    monkeypatch.setattr(deletions, "MOST_LOT_CELLS", 2000)
    monkeypatch.setattr(leave_out, "ONE_BY_ONE", 10)
    monkeypatch.setattr(cluster_products, "PAIRWISE_CLUSTERS", 0)
    monkeypatch.setattr(cluster_products, "PAIR_CELLS", 200)


def draw(clusters=12, levels=20, n=220):
    """Uneven clusters. Level 3 is in one of them only, and so is the variable `local`."""
    generator = np.random.default_rng(clusters)
    g = np.r_[np.arange(clusters), (clusters * generator.random(n - clusters) ** 2).astype(int)]
    x, z, q, v, e = generator.normal(size=(5, n)) + generator.normal(size=(5, clusters))[:, g]
    level = generator.permutation(np.arange(n) % (levels - 1))
    level[level >= 3] += 1
    level[np.flatnonzero(g == 0)[:3]] = 3
    data = pd.DataFrame({"g": g, "x": x, "z": z, "q": q, "d": z + q + x + v})
    return data.assign(
        y=data.d + x + v + e,
        h=pd.Categorical(level),
        year=pd.Categorical(generator.integers(0, 3, n)),
        w=generator.uniform(0.3, 3, n),
        local=z * (g == 1),
    )


def by_definition(data, regressors, instruments, weights, vcov):
    """Each estimate and each cluster's change in it, as maps of the outcome, and what is lost."""
    root = np.sqrt(data[weights].to_numpy())[:, None] if weights else np.ones((len(data), 1))
    frame = el.design(f"y ~ 1 | {regressors}", data).controls
    x = root * frame.to_numpy()
    z = root * el.design(f"y ~ 1 | {instruments or regressors}", data).controls.to_numpy()

    def linear_map(keep):
        fitted = keep * z @ np.linalg.lstsq(keep * z, keep * x, rcond=1e-10)[0]
        return np.linalg.pinv(fitted, rcond=1e-10)

    whole, gaps, lost = linear_map(1), [], False
    left = np.eye(len(x)) - x @ whole
    for g in np.unique(data.g):
        rows = (data.g == g).to_numpy()
        without = linear_map(~rows[:, None])
        lost |= np.abs(without @ x - np.eye(x.shape[1])).max(axis=1) > 1e-6
        if vcov == "CR2":
            room, vectors = np.linalg.eigh(left[np.ix_(rows, rows)])
            stretch = vectors * np.where(room > 1e-9, room, np.inf) ** -0.5 @ vectors.T
            gaps.append(whole[:, rows] @ stretch @ left[rows])
        else:
            gaps.append(without - whole)
    return list(frame.columns), whole, np.array(gaps), lost, root[:, 0] * data.y.to_numpy()


def hansen(whole, gaps, y):
    """For one estimate: the standard error and its degrees of freedom."""
    pairs = gaps @ gaps.T
    se = np.linalg.norm(gaps @ y) * np.sqrt(whole @ whole / np.trace(pairs))
    return se, np.trace(pairs) ** 2 / (pairs**2).sum()


def check(fit, data, regressors, instruments=None, weights=None, vcov="robust"):
    names, whole, gaps, lost, y = by_definition(data, regressors, instruments, weights, vcov)
    assert "approximate" not in fit.summary()
    for row in fit.tidy().itertuples():
        j = names.index(row.Index)
        assert np.isnan(row.std_error) == lost[j], row.Index
        if not lost[j]:
            se, df = hansen(whole[j], gaps[:, j], y)
            se = np.linalg.norm(gaps[:, j] @ y) if vcov == "CR2" else se
            assert [row.std_error, row.df] == pytest.approx([se, min(df, fit.df)], rel=1e-8)
    return names, whole, gaps, y


@pytest.mark.parametrize("vcov", ["robust", "CR2"])
@pytest.mark.parametrize(("clusters", "weights"), [(12, None), (30, "w")])
@pytest.mark.parametrize(
    ("formula", "regressors"),
    [
        ("d + x | fe(h)", "d + x + h"),
        ("d | x + local + fe(h) + fe(year)", "d + x + local + h + year"),
        ("d | x + h", "d + x + h"),
        ("d + h + local + year", "d + h + local + year"),
        ("d + x:h", "d + x:h"),
        ("h + d | x", "h + d + x"),
        ("poly(x, 3) * poly(z, 3) + local", "poly(x, 3) * poly(z, 3) + local"),
    ],
)
def test_every_coefficient_has_the_error_of_its_definition(
    formula, regressors, clusters, weights, vcov
):
    data = draw(clusters)
    fit = el.ols(f"y ~ {formula}", data, cluster="g", weights=weights, vcov=vcov)
    check(fit, data, regressors, None, weights, vcov)


@pytest.mark.parametrize("clusters", [12, 30])
@pytest.mark.parametrize("cost", [0, 1e9])
def test_sparse_and_dense_products_agree(clusters, cost, monkeypatch):
    monkeypatch.setattr(cluster_products, "SPARSE_COST", cost)
    data = draw(clusters)
    fit = el.ols("y ~ d | x + fe(h) | z + q", data, cluster="g", weights="w")
    check(fit, data, "d + x + h", "z + q + x + h", "w")


def test_a_sparse_matrix_gives_up_its_category(monkeypatch):
    for name in "FEWEST_COLUMNS", "MANY_COLUMNS", "FEWEST_IN_A_SET", "FEWEST_CELLS":
        monkeypatch.setattr(dummy_sets, name, 8)
    data = draw()
    assert el.design("y ~ d + h", data).d.sparse
    check(el.ols("y ~ d + h", data, cluster="g", weights="w"), data, "d + h", None, "w")


@pytest.mark.parametrize("instruments", [None, "z", "z + q + local"])
@pytest.mark.parametrize("effects", ["h", "year + fe(h)"])
def test_the_controls_have_the_errors_of_refitting(instruments, effects):
    data, controls = draw(), "x + h" if effects == "h" else "x + year + h"
    formula = " | ".join(filter(None, [f"y ~ d | x + {effects}", instruments]))
    fit = el.ols(formula, data, cluster="g", weights="w")
    for each in (fit, fit.controls):
        check(each, data, f"d + {controls}", instruments and f"{instruments} + {controls}", "w")


def hotelling(whole, gaps, y):
    """The F statistic and its second degrees of freedom, from every pair of clusters."""
    k, whiten = len(whole), np.linalg.inv(np.linalg.cholesky(whole @ whole.T))
    gaps = whiten @ gaps
    gaps = np.linalg.inv(linalg.sqrtm(np.einsum("gin,gjn->ij", gaps, gaps))) @ gaps
    pairs = np.einsum("gin,hjn->ghij", gaps, gaps)
    df = k * (k + 1) / ((np.einsum("ghii->gh", pairs) ** 2).sum() + (pairs * pairs.mT).sum())
    estimate, changes = whiten @ whole @ y, gaps @ y
    wald = estimate @ np.linalg.solve(changes.T @ changes, estimate)
    return wald / k * (df - k + 1) / df, df - k + 1


@pytest.mark.parametrize(("clusters", "cost"), [(15, 1e9), (40, 1e9), (40, 0)])
@pytest.mark.parametrize("formula", ["d + x + z + h", "d + x + z | fe(h)"])
def test_tests_and_combinations_are_exact(formula, clusters, cost, monkeypatch):
    monkeypatch.setattr(cluster_products, "SPARSE_COST", cost)
    data = draw(clusters)
    fit = pickle.loads(pickle.dumps(el.ols(f"y ~ {formula}", data, cluster="g")))
    names, whole, gaps, y = check(fit, data, "d + x + z + h")
    at = [names.index(name) for name in "dxz"]
    statistic, df = hotelling(whole[at], gaps[:, at], y)
    assert fit.test("d = x = z = 0").pvalue == pytest.approx(
        stats.f.sf(statistic, 3, df), rel=1e-6, abs=0
    )
    row = fit.transform("d - 2 * x").tidy().iloc[0]
    expected = hansen([1, -2] @ whole[at[:2]], [1, -2] @ gaps[:, at[:2]], y)
    assert [row.std_error, row.df] == pytest.approx(expected, rel=1e-8)


def test_a_joint_test_too_large_to_be_exact_errs_a_little_on_the_safe_side(monkeypatch):
    fit, tested = (
        el.ols("y ~ d + h", draw(60, n=900), cluster="g"),
        [f"h[{j}]" for j in range(4, 20)],
    )
    exact = fit.test(tested)
    monkeypatch.setattr(cluster_products, "MOST_PRODUCTS", 0)
    assert exact.statistic * 0.99 < fit.test(tested).statistic < exact.statistic


def test_cr1_withholds_the_same_errors():
    data, formula = draw(), "y ~ d + h + local"
    withheld = el.ols(formula, data, cluster="g", vcov="CR1").se.isna()
    assert list(withheld.index[withheld]) == ["h[3]", "local"]


@pytest.mark.parametrize(
    ("method", "formula"),
    [
        ("ols", "y ~ d | x + fe(h) + fe(year) | z + q"),
        ("post_lasso", "y ~ d + z | x + q + fe(h)"),
        ("logit", "I(y > 0) ~ z + x + h"),
        ("poisson", "I(round(abs(y))) ~ z | x + fe(h)"),
        ("quantile_regression", "y ~ d | x + fe(h)"),
    ],
)
def test_sweeping_a_category_gives_the_errors_of_its_dummies(method, formula, monkeypatch):
    data = draw(25, n=700)
    data.loc[::50, "x"] = np.nan
    swept = el.fit(formula, data, method, cluster="g", weights="w")
    monkeypatch.setattr(cluster_columns, "FEWEST_LEVELS", 10**6)
    dummies = el.fit(formula, data, method, cluster="g", weights="w")
    pd.testing.assert_frame_equal(swept.tidy(), dummies.tidy(), rtol=1e-7)


def test_light_clusters_and_partitions_leave_the_cells_as_they_are(tmp_path, monkeypatch):
    monkeypatch.setattr(jackknife, "MANY_CLUSTERS", 20)
    data, formula = draw(40, n=700).astype({"h": int}), "y ~ d + z | x + fe(h)"
    for part in range(2):
        data[part::2].to_parquet(tmp_path / f"{part}.parquet")
    swept = [el.ols(formula, each, cluster="g", weights="w") for each in (data, tmp_path)]
    monkeypatch.setattr(cluster_columns, "FEWEST_LEVELS", 10**6)
    dummies = el.ols(formula, data, cluster="g", weights="w")
    assert "approximate" in dummies.summary()
    for fit in swept:
        pd.testing.assert_frame_equal(fit.tidy(), dummies.tidy(), rtol=1e-7)
