"""A categorical treatment whose base level is rare."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import econml_lite as el


@pytest.fixture(scope="module")
def data():
    """Every level adds two to the base's intercept, or to its slope in t. One in 45 is the base."""
    rng, n = np.random.default_rng(0), 2500
    a, b, t, other, e = rng.normal(size=(5, n))
    appeal = np.c_[np.full(n, -1.6), a, -a, b, -b, 0 * a]
    level = (appeal + rng.gumbel(size=appeal.shape)).argmax(axis=1)
    frame = pd.DataFrame({"a": a, "b": b, "t": t, "other": other, "g": pd.Categorical(level)})
    frame["y"] = 2 * (level > 0) + a + b + e / 2
    frame["sloped"] = 2 * (level > 0) * t + a + b + e / 2
    frame.loc[::50, "a"] = np.nan
    return frame.assign(firm=rng.integers(60, size=n), w=rng.uniform(1, 2, n))


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}])
@pytest.mark.parametrize("formula", ["y ~ g | a + b", "sloped ~ t * g | a + b + fe(firm)"])
def test_a_noisy_learner_does_not_shrink_the_contrasts(data, formula, options):
    fit = el.dml(
        formula, data, learner=DecisionTreeRegressor(min_samples_leaf=60), repeats=1, **options
    )
    assert fit.coef.iloc[-5:].mean() == pytest.approx(2, abs=0.25)


def test_a_linear_learner_is_left_as_it_was(data):
    data = data.dropna().assign(fold=lambda frame: np.arange(len(frame)) % 4)
    fit = el.dml("y ~ g | a + b", data, learner="linear", folds="fold", weights="w")
    targets = np.c_[data.y, pd.get_dummies(data.g, drop_first=True, dtype=float)]
    x, root, left = (
        np.c_[np.ones(len(data)), data[["a", "b"]]],
        np.sqrt(data[["w"]].values),
        targets.copy(),
    )
    for fold in range(4):
        out = (data.fold == fold).to_numpy()
        left[out] -= x[out] @ np.linalg.lstsq((root * x)[~out], (root * targets)[~out])[0]
    expected = np.linalg.lstsq(root * left[:, 1:], (root * left)[:, 0])[0]
    np.testing.assert_allclose(fit.coef, expected)
    assert not any("base" in name for name in fit.predictions)


def test_beside_another_treatment_the_lassos_are_still_shared(data):
    fit = el.dml("y ~ other + g | a + b", data, learner="lasso", repeats=1, weights="w")
    expected = el.ols("y ~ other + g | a + b", data, weights="w")
    assert (np.abs(fit.coef - expected.coef) < expected.se / 2).all()
