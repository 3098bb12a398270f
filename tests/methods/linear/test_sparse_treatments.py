"""Many dummies as treatments or instruments stay sparse, and give what dense ones give."""

import pickle

import numpy as np
import pandas as pd
import pytest

import econml_lite as el
from econml_lite.model_frame import dummy_sets


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 2100
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "e", "u"])
    frame = frame.assign(
        g=pd.Categorical(np.r_[rng.integers(60, size=n - 1), 60]),  # the last level has one row
        kind=rng.choice(list("abc"), n),
        firm=rng.integers(90, size=n),
        year=2000 + rng.integers(8, size=n),
        w=rng.uniform(0.5, 2, n),
    )
    frame["d"] = np.sin(frame.g.cat.codes) + frame.u
    frame["court"] = frame.g.cat.codes.clip(0, 59) // 10
    frame["y"] = frame.x + frame.g.cat.codes / 30 + frame.e
    return frame.assign(twice=2 * frame.x, x=frame.x.mask(frame.index % 97 == 0))


def both_ways(monkeypatch, *args, **options):
    monkeypatch.setattr(dummy_sets, "FEWEST_CELLS", np.inf)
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
        "y ~ i(g, u, ref=3) + I(1e6 + e**2) | x + fe(firm) + fe(year)",
        "y ~ g + x + twice + fe(firm) + fe(court)",
        "y ~ d | x + fe(court) + fe(year) | g",
        "y ~ d + I(d**2) | x + year | g",
    ],
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"vcov": "iid", "weights": "w"},
        {"cluster": "firm", "weights": "w"},
        {"cluster": ["firm", "year"], "vcov": "CR1"},
        {"cluster": ["firm", "year"], "weights": "w"},
    ],
)
def test_every_answer_is_that_of_partialling_out(formula, options, data, monkeypatch):
    dense, sparse = both_ways(monkeypatch, formula, data, **options)
    pd.testing.assert_frame_equal(sparse.tidy(), dense.tidy(), rtol=1e-6)
    assert str(sparse) == str(dense)
    pd.testing.assert_series_equal(sparse.fitted, dense.fitted)
    pd.testing.assert_series_equal(sparse.predict(data), dense.predict(data))
    if "| x" in formula:
        pd.testing.assert_frame_equal(sparse.controls.tidy(), dense.controls.tidy(), rtol=1e-6)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ d | x + twice + kind + year | g",
        "y ~ d | x + factor(court) | g",
        "y ~ d | x + e + fe(court) + fe(year) | g + I(1e6 + u**3)",
        "y ~ d + I(d**2) | x + year | g + I(u**2)",
        "y ~ d | 1 | i(g, u, ref=3) + g",
    ],
)
@pytest.mark.parametrize(
    "choice",
    [
        {},
        {"selection": "double"},
        {"select": "controls"},
        {"select": "controls", "selection": "double"},
        {"select": "instruments", "penalize_controls": False},
    ],
)
@pytest.mark.parametrize("options", [{}, {"cluster": "firm", "weights": "w"}])
def test_the_lasso_chooses_as_among_dense_instruments(formula, choice, options, data, monkeypatch):
    fits = []
    for fewest in (np.inf, 0):
        monkeypatch.setattr(dummy_sets, "FEWEST_CELLS", fewest)
        fits.append(el.post_lasso(formula, data, **choice, **options))
    dense, sparse = fits
    assert sparse.selected == dense.selected
    pd.testing.assert_frame_equal(sparse.tidy(), dense.tidy(), rtol=1e-6)
    assert str(sparse) == str(dense)
    pd.testing.assert_series_equal(sparse.predict(data), dense.predict(data))


def test_follow_ups_and_refusals_are_the_same(data, monkeypatch):
    dense, sparse = both_ways(monkeypatch, "y ~ g | x + kind", data[:-1], cluster="firm")
    assert sparse.test("g").pvalue == pytest.approx(dense.test("g").pvalue)
    pd.testing.assert_frame_equal(sparse.margins("g").tidy(), dense.margins("g").tidy(), rtol=1e-6)
    wild = [fit.wild_bootstrap("g[3] = 0", draws=99).pvalue for fit in (sparse, dense)]
    assert wild[0] == wild[1]
    for formula in 'y ~ g | I(g == "3")', "twice ~ g | x", "y ~ g | fe(court) + fe(year)":
        with pytest.raises(el.DataError, match="explained exactly"):
            el.ols(formula, data)


@pytest.mark.parametrize("estimator", ["2sls", "liml", "gmm"])
@pytest.mark.parametrize("options", [{"weights": "w"}, {"cluster": "firm"}])
def test_what_is_said_of_many_instruments_is_the_same(estimator, options, data, monkeypatch):
    formula = "y ~ d | x + court | g"
    dense, sparse = both_ways(monkeypatch, formula, data[:-1], estimator=estimator, **options)
    assert str(sparse) == str(dense)
    assert sparse.wu_hausman().pvalue == pytest.approx(dense.wu_hausman().pvalue)
    pd.testing.assert_frame_equal(sparse.first_stage.tidy(), dense.first_stage.tidy(), rtol=1e-6)


def test_the_statistic_meets_its_critical_value_at_the_ends_of_the_set(data):
    valid = data[:-1].assign(y=data.d + data.u + data.e)
    form = el.ols("y ~ d | x | g", valid).instrument_strength.reduced_form
    low, high = form.anderson_rubin()
    assert low < 1 < high
    assert [form.statistic(low), form.statistic(high)] == pytest.approx([form.critical_value()] * 2)
