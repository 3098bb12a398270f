"""Slopes by group and second effects, swept out, against the same fits on dense columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import econml_lite as el


@pytest.fixture(scope="module")
def data():
    random, n = np.random.default_rng(0), 1200
    g, time = np.divmod(np.arange(n), 30)
    x, d, noise = random.normal(size=(3, n))
    index = d / 2 + x * random.normal(size=40)[g] / 2 + random.normal(size=40)[g] / 3
    columns = {"g": pd.Categorical(g), "h": random.integers(30, size=n), "year": 1990 + time}
    columns |= {"x": x, "d": d, "w": random.uniform(0.5, 2, n), "y": index + noise}
    columns |= {"k": 1 * ((x > 1) & (g != 3)), "count": random.poisson(np.exp(index))}
    data = pd.DataFrame(columns | {"yes": 1 * (random.random(n) < expit(index))})
    data.loc[::97, "d"] = np.nan
    return data


def both_ways(monkeypatch, fit):
    dense = fit()
    monkeypatch.setattr("econml_lite.model_frame.dummy_sets.FEWEST_CELLS", 0)
    for module in "model_frame.dummy_sets", "numerics.sparse_matrix":
        monkeypatch.setattr(f"econml_lite.{module}.FEWEST_COLUMNS", 25)
    for module in "model_frame.dummy_sets", "numerics.iterated":
        monkeypatch.setattr(f"econml_lite.{module}.MANY_COLUMNS", 25)
    monkeypatch.setattr("econml_lite.methods.quantile.model.FEWEST_SWEPT", 25)
    return dense, pickle.loads(pickle.dumps(fit()))


@pytest.mark.parametrize(
    ("verb", "formula", "options"),
    [
        ("logit", "yes ~ d | g * x", {"cluster": "g", "weights": "w"}),
        ("logit", "yes ~ d | g * k", {}),  # many slopes are infinite
        ("probit", "yes ~ d | g:x", {}),
        ("poisson", "count ~ d | g:x + offset(log(w))", {"cluster": "h"}),
        ("poisson", "count ~ d | g:year + fe(g) + fe(year)", {"cluster": "g", "vcov": "CR1"}),
        ("poisson", "count ~ d | g:x + fe(h)", {"vcov": "HC3"}),
        ("poisson", "count ~ d + g * x", {"vcov": "iid"}),
    ],
)
def test_likelihoods(verb, formula, options, data, monkeypatch):
    dense, swept = both_ways(monkeypatch, lambda: el.fit(formula, data, verb, **options))
    assert swept._found.likelihood.regressors.sparse
    assert (swept.dropped, swept.separated) == (dense.dropped, dense.separated)
    pd.testing.assert_frame_equal(swept.tidy(), dense.tidy(), rtol=1e-5)
    pd.testing.assert_series_equal(swept.fitted, dense.fitted, rtol=1e-5)
    for name in "dx" if "x" in formula else "d":
        pd.testing.assert_frame_equal(*(f.margins(name).tidy() for f in (swept, dense)), rtol=1e-5)


@pytest.mark.parametrize(
    ("controls", "options"),
    [
        ("g * x", {"cluster": "g", "weights": "w", "tau": [0.3, 0.5]}),
        ("g:x", {"vcov": "CR2"}),
        ("g:year + fe(g) + fe(year)", {"vcov": "kernel"}),
        ("x + fe(g) + fe(h)", {"cluster": "g", "weights": "w"}),
        ("x + k + fe(g) + fe(h)", {"selection": "double", "weights": "w"}),
    ],
)
def test_quantiles(controls, options, data, monkeypatch):
    dense, swept = both_ways(
        monkeypatch, lambda: el.quantile_regression(f"y ~ d | {controls}", data, **options)
    )
    assert swept.notes == dense.notes
    pd.testing.assert_frame_equal(swept.tidy(), dense.tidy(), rtol=1e-3)
    np.testing.assert_allclose(swept.predict(data.dropna()), swept.fitted, atol=1e-7)


def test_what_the_slopes_explain_is_refused(data, monkeypatch):
    _, fit = both_ways(monkeypatch, lambda: el.quantile_regression("y ~ d | g * k", data))
    with pytest.raises(el.DataError, match="not identified"):
        fit.predict(data[data.g == 3].assign(k=1))
    for verb in "poisson", "quantile_regression":
        with pytest.raises(el.DataError, match="explained exactly"):
            el.fit("count ~ own | g * x", data.assign(own=data.x * data.g.cat.codes), verb)
