"""Lassos that take their turns together end where each would alone."""

import numpy as np
import pandas as pd
import pytest

import econml_lite as el
from econml_lite.learning import plugin_lasso
from econml_lite.learning.plugin_lasso import PluginLasso, score_squares
from econml_lite.model_frame.build import build_design
from econml_lite.numerics.rows import Groups

CONTROLS = {"dense": "x0 + x1 + x2 + x3", "repeated rows": "h * k", "sparse": "x0 + x1 + g"}


@pytest.fixture(scope="module")
def data():
    random, n = np.random.default_rng(0), 3000
    frame = pd.DataFrame(random.normal(size=(n, 4))).add_prefix("x")
    for name, levels in {"g": 300, "h": 4, "k": 3, "state": 25}.items():
        frame[name] = pd.Categorical(random.integers(levels, size=n))
    common = frame.x0 + frame.h.cat.codes + random.normal(size=n)
    for j in range(3):
        frame[f"d{j}"] = common + random.normal(size=n)
    frame["y"] = frame.d0 + frame.x1 + random.normal(size=n)
    return frame.assign(w=random.uniform(0.5, 2, n))


@pytest.mark.parametrize("controls", CONTROLS.values(), ids=CONTROLS)
@pytest.mark.parametrize("clustered", [False, True])
def test_lassos_side_by_side_are_the_single_ones(data, controls, clustered, monkeypatch):
    matrix = build_design(f"y ~ d0 | {controls}", data).x.matrix()
    targets, codes = data[["y", "d0", "d1"]].to_numpy(), data.state.cat.codes.to_numpy()
    clusters, x = [Groups.of(codes)] if clustered else [], matrix.to_array()
    scores = (x - x.mean(axis=0)) * targets[:, [2]]
    scores = pd.DataFrame(scores).groupby(codes).sum().to_numpy() if clustered else scores
    found = score_squares(matrix, targets, x.mean(axis=0), clusters)[2]
    np.testing.assert_allclose(found, (scores**2).sum(axis=0), atol=1e-6)

    def lasso():
        return PluginLasso(matrix, targets, el.PluginPenalty(), data.w.to_numpy(), clusters)

    wanted, candidates = [0, 1, 2, 0], np.arange(matrix.n_columns) != np.c_[[1, 2, 3, 2]]
    alone = np.transpose([lasso().fit(*each) for each in zip(wanted, candidates, strict=True)])
    assert alone[1:].any()
    np.testing.assert_allclose(lasso().fit_each(wanted, candidates), alone, atol=1e-10)
    monkeypatch.setattr(plugin_lasso, "SCORED_CELLS", 1)
    np.testing.assert_allclose(lasso().fit_each(wanted, candidates), alone, atol=1e-10)


@pytest.mark.parametrize("treatments", ["d0 + d1 + d2", "d0 + d1 + x3 + d2"])
def test_each_jackknife_error_is_that_of_the_regression_on_what_was_selected(data, treatments):
    options = {"cluster": "state", "weights": "w"}
    fit = el.post_lasso(f"y ~ {treatments} | x0 + x1 + x2", data, **options)
    for name in fit.coef.index:
        kept = sorted({*fit.selected[name], *fit.selected[f"y (for {name})"]})
        long = el.ols(f"y ~ {name} | {' + '.join(kept)}", data, **options)
        assert fit.se[name] == pytest.approx(long.se[name], rel=1e-8)
