"""A category before the bar stays sparse, and gives what partialling out gives."""

import pickle

import numpy as np
import pandas as pd
import pytest

import econml_lite as el
from econml_lite.model_frame import dummy_sets


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 2000
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "e", "u"])
    frame = frame.assign(
        g=pd.Categorical(np.r_[rng.integers(60, size=n - 1), 60]),  # the last level has one row
        kind=rng.choice(list("abc"), n),
        firm=rng.integers(90, size=n),
        year=2000 + rng.integers(8, size=n),
        w=rng.uniform(0.5, 2, n),
    )
    frame["y"] = frame.x + frame.g.cat.codes / 30 + frame.e
    return frame.assign(twice=2 * frame.x, x=frame.x.mask(frame.index % 97 == 0))


def both_ways(monkeypatch, *args, **options):
    dense = el.ols(*args, **options)
    monkeypatch.setattr(dummy_sets, "FEWEST_CELLS", 0)
    sparse = el.ols(*args, **options)
    assert len(pickle.dumps(sparse)) < len(pickle.dumps(dense)) / 2
    return dense, sparse


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ g | x + twice + kind + year",
        "y ~ g + u | 1",
        "y ~ g - 1 | x + offset(u)",
        "y ~ g - 1 | 1",
    ],
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"vcov": "iid", "weights": "w"},
        {"cluster": "firm", "weights": "w"},
        {"cluster": ["firm", "year"], "vcov": "CR1"},
    ],
)
def test_every_answer_is_that_of_partialling_out(formula, options, data, monkeypatch):
    dense, sparse = both_ways(monkeypatch, formula, data, **options)
    pd.testing.assert_frame_equal(sparse.tidy(), dense.tidy(), rtol=1e-6)
    assert str(sparse) == str(dense)
    pd.testing.assert_series_equal(sparse.fitted, dense.fitted)
    pd.testing.assert_series_equal(sparse.predict(data), dense.predict(data))
    if "x" in formula:
        pd.testing.assert_frame_equal(sparse.controls.tidy(), dense.controls.tidy(), rtol=1e-6)


def test_follow_ups_and_refusals_are_the_same(data, monkeypatch):
    dense, sparse = both_ways(monkeypatch, "y ~ g | x + kind", data[:-1], cluster="firm")
    assert sparse.test("g").pvalue == pytest.approx(dense.test("g").pvalue)
    pd.testing.assert_frame_equal(sparse.margins("g").tidy(), dense.margins("g").tidy(), rtol=1e-6)
    wild = [fit.wild_bootstrap("g[3] = 0", draws=99).pvalue for fit in (sparse, dense)]
    assert wild[0] == wild[1]
    for formula in 'y ~ g | I(g == "3")', "twice ~ g | x":
        with pytest.raises(el.DataError, match="explained exactly"):
            el.ols(formula, data)
