import numpy as np
import pytest

from econml_lite.learning.presets import Examples, boosting
from econml_lite.numerics.bins import binned


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize(
    ("n", "options"),
    [(5, {}), (200, {}), (3000, {}), (3000, {"depth": 6}), (9000, {"depth": 12, "trees": 3})],
    ids=["no split", "4 leaves", "8 leaves", "up to 64 leaves", "walked"],
)
def test_the_predictions_are_scikit_learns(n, options, probability):
    random = np.random.default_rng(0)
    x = np.c_[random.normal(size=(40_000, 3)), random.integers(3, size=40_000), np.ones(40_000)]
    y = np.sin(2 * x[:n, 0]) + x[:n, 1] * x[:n, 3] + random.normal(size=n)
    y = 1.0 * (y > np.median(y)) if probability else y
    data = Examples(x[:n], y, random.uniform(0.5, 2, n), np.arange(n) % 4, probability, 0)
    trained = boosting(data, **options)
    ours = trained if "trees" in options else trained.model
    model, bins = ours.model, binned(x, ours.cuts)
    expected = model.predict_proba(bins)[:, 1] if probability else model.predict(bins)
    np.testing.assert_allclose(ours.predict(x), expected, rtol=1e-14)
