"""Boosting takes a large category as its levels' means, and a forest as sparse dummies."""

import pickle

import numpy as np
import pandas as pd
import pytest

import econml_lite as el
from econml_lite.learning.level_means import LevelMeans


def places(n=1500, levels=150, strength=1.0):
    random = np.random.default_rng(0)
    g, x = np.arange(n) % levels, random.normal(size=n)
    truth = strength * random.normal(size=levels)[g] + x
    data = pd.DataFrame({"g": [f"g{j}" for j in g], "x": x, "truth": truth, "c": np.arange(n) // 7})
    return data.assign(y=truth + random.normal(size=n), w=random.uniform(0.5, 2, n))


def test_no_row_sees_the_targets_of_its_own_cell():
    data = places()
    codes, cell = pd.factorize(data.g)[0][:, None] * 1.0, data.c.to_numpy() % 4
    y = data.y.to_numpy()
    swapped = np.where(cell == 0, -y, y)
    first, second = (LevelMeans.fit(codes, 1, each, None, cell)[1][:, 0] for each in (y, swapped))
    # Only the mean of all and the shrinkage move.
    assert np.corrcoef(first[cell == 0], second[cell == 0])[0, 1] > 0.99
    assert np.corrcoef(first[cell == 1], second[cell == 1])[0, 1] < 0.9


def test_a_level_that_training_lacks_gets_the_mean_of_all():
    codes = np.repeat([0.0, 2.0], 20)[:, None]
    rule, _ = LevelMeans.fit(codes, 1, codes[:, 0], None, np.arange(40) % 4)
    found = rule(np.arange(5.0)[:, None])[:, 0]
    np.testing.assert_allclose(found, [-1, 0, 1, 0, 0], atol=0.01)


@pytest.mark.parametrize("options", [{}, {"weights": "w", "cluster": "c"}])
def test_the_levels_are_learned_and_carry_over_to_new_rows(options):
    data = places().assign(x=lambda f: f.x.mask(f.index == 3))
    rule = pickle.loads(pickle.dumps(el.learn("y ~ g * x", data, "boosting", n_jobs=1, **options)))
    assert 1 < rule.mse < 1.5  # the noise is 1, and the levels add another
    new = data.iloc[:20:-7]
    assert np.mean((rule.predict(new) - new.truth) ** 2) < 0.4


def test_a_forest_on_sparse_dummies_is_the_same_forest(monkeypatch):
    data, forest = places(600, 120), el.preset("forest", trees=3)
    sparse = el.learn("y ~ x + g", data, forest, weights="w", n_jobs=1)
    assert sparse._only.fitted.model.zero is not None
    monkeypatch.setattr("econml_lite.learning.forest.WORTH_SPARSE", np.inf)
    dense = el.learn("y ~ x + g", data, forest, weights="w", n_jobs=1)
    np.testing.assert_allclose(sparse.predict(data), dense.predict(data))


def test_a_category_of_pure_noise_is_not_learned_by_heart():
    data = places(levels=500, strength=0)
    rule = el.learn("y ~ g", data, "boosting", n_jobs=1)
    assert rule.mse == pytest.approx(data.y.var(), rel=0.02)
    assert rule.predict(data).std() < 0.2
