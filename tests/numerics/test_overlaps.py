"""The tables of overlapping levels, against the dummies that they stand for."""

import numpy as np
import pytest
from scipy import sparse

from econml_lite.numerics.overlaps import SweptGram
from econml_lite.numerics.rows import Groups


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("counts", [(300, 40), (90_000, 70_000), (9000, 300, 20, 3), (500, 500)])
def test_the_swept_gram_matrix_is_that_of_the_demeaned_dummies(counts, weighted):
    rng, n_rows = np.random.default_rng(0), 140_000
    effects = [Groups.of(rng.integers(count, size=n_rows)) for count in counts]
    weights = rng.uniform(0.5, 2, n_rows) if weighted else np.ones(n_rows)
    units, *others = (
        sparse.csr_array((np.ones(n_rows), (np.arange(n_rows), each.codes))) for each in effects
    )
    dummies = sparse.hstack(others)
    coef = rng.normal(size=(dummies.shape[1], 2))
    means = units.T @ (weights[:, None] * (dummies @ coef)) / (units.T @ weights)[:, None]
    expected = dummies.T @ (weights[:, None] * (dummies @ coef - units @ means))

    gram = SweptGram(effects, weights if weighted else None)
    np.testing.assert_allclose(gram.unit_means(coef), means, atol=1e-9)
    np.testing.assert_allclose(gram.times(coef), expected, atol=1e-6)
