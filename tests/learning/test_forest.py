import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor

from econml_lite.learning.forest import Forest


@pytest.mark.parametrize("dummies", [0, 120])
def test_the_forest_is_scikit_learns(dummies):
    random = np.random.default_rng(0)
    x = np.c_[random.normal(size=(400, 3)), random.random((400, dummies)) < 0.05]
    y, options = x[:, 0] + x[:, -1], {"min_samples_leaf": 3, "max_features": 0.5}
    ours = Forest.grow(x[:300], y[:300], None, 7, 5, 200, **options)
    theirs = RandomForestRegressor(5, max_samples=200, random_state=7, **options)
    assert (ours.zero is not None) == bool(dummies)
    expected = theirs.fit(x[:300], y[:300]).predict(x[300:])
    np.testing.assert_allclose(ours.predict(x[300:]), expected, atol=1e-12)


def test_a_forest_follows_the_heavy_rows():
    y = np.arange(200) % 2.0
    forest = Forest.grow(np.zeros((200, 1)), y, 1 + 8 * y, 0, 20, 200)
    assert forest.predict(np.zeros((1, 1)))[0] == pytest.approx(0.9, abs=0.02)
