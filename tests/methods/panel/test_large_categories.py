"""A category that cuts across units and periods, kept thin, against its dense dummies."""

import numpy as np
import pandas as pd
import pytest

import econml_lite as el
from econml_lite.numerics.panel_stack import Stack

PANEL = {"unit": "unit", "time": "time"}


@pytest.fixture(scope="module")
def data():
    random, (unit, time) = np.random.default_rng(0), np.indices((40, 20)).reshape(2, -1)
    shock = random.normal(size=40)[unit] * random.normal(size=20)[time]
    g, (x, d, noise) = random.integers(30, size=800), random.normal(size=(3, 800)) + shock / 2
    law = 1 * ((unit < 6) & (time >= 14))
    columns = {"unit": unit, "time": time, "g": pd.Categorical(g), "x": x, "d": d, "law": law}
    columns |= {"y": d + x + law + np.sin(g) + 2 * shock + noise, "w": 1 + unit % 3}
    return pd.DataFrame(columns | {"z": np.cos(g)}).sample(frac=0.93, random_state=0)


def make_thin(monkeypatch):
    monkeypatch.setattr("econml_lite.methods.panel.within.FEWEST_THIN", 25)
    monkeypatch.setattr("econml_lite.model_frame.dummy_sets.FEWEST_CELLS", 0)


@pytest.mark.parametrize(
    ("verb", "formula", "options"),
    [
        ("interactive_effects", "y ~ d | x + g + z", {"weights": "w"}),  # z is redundant
        ("interactive_effects", "y ~ d + law | g:x + factor(unit)", {"factors": 1}),
        ("matrix_completion", "y ~ law | d + g + x", {"weights": "w", "draws": 0}),
        ("panel_quantile", "y ~ d | x + g", {"factors": 1}),
    ],
)
def test_thin_dummies_give_the_fit_of_dense_ones(verb, formula, options, data, monkeypatch):
    dense = el.fit(formula, data, verb, **PANEL, **options)
    make_thin(monkeypatch)
    widths, to_array = [], Stack.to_array
    monkeypatch.setattr(Stack, "to_array", lambda x: widths.append(len(x)) or to_array(x))
    thin = el.fit(formula, data, verb, **PANEL, **options)

    assert not widths
    assert thin.notes == dense.notes
    pd.testing.assert_frame_equal(thin.tidy(), dense.tidy(), rtol=1e-4)
    pd.testing.assert_series_equal(thin.slopes, dense.slopes, atol=1e-4)


def test_what_only_thin_dummies_hide_is_still_refused(data, monkeypatch):
    make_thin(monkeypatch)
    with pytest.raises(el.DataError, match="z is explained exactly"):
        el.interactive_effects("y ~ z | x + g", data, **PANEL)
    own_level = data.g.cat.codes.mask((data.law == 1) & (data.unit == 2), 99)
    with pytest.raises(el.DataError, match="like those of unit 2 once"):
        el.matrix_completion("y ~ law | factor(g)", data.assign(g=own_level), **PANEL, draws=0)
