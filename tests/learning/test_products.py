"""The search for products and jumps in slope."""

import numpy as np
import pandas as pd
import pytest

import econml_lite as el
from econml_lite.learning.products import Factor, columns_of, find_terms
from econml_lite.numerics.rows import Groups


def search(z, y, clusters=()):
    return find_terms(z, np.c_[np.ones(len(z)), z, z**2], [(y, z[:, :0])], clusters)


def normal(seed, n=3000):
    values = np.random.default_rng(seed).normal(size=(n, 6))
    return values[:, :5], values[:, 5]


@pytest.mark.parametrize("seed", range(3))
def test_a_product_a_corner_and_a_jump_in_slope_are_recovered(seed):
    z, noise = normal(seed)
    truth = z[:, 0] * z[:, 1] + 2 * (z[:, 2] > 0.5) * (z[:, 3] + (z[:, 4] < -0.2))
    columns = np.c_[np.ones(len(z)), z, columns_of(search(z, truth + noise), z)]
    left = truth - columns @ np.linalg.lstsq(columns, truth)[0]
    assert np.mean(left**2) < 0.01


@pytest.mark.parametrize("seed", range(5))
def test_noise_makes_no_term_though_its_tails_are_heavy(seed):
    z, noise = normal(seed)
    assert search(z, z[:, 0] + noise**3 * np.exp(z[:, 1])) == []


def test_the_errors_of_a_few_clusters_make_no_term():
    z, noise = normal(0)
    g = np.arange(len(z)) % 15
    z[:, 0], y = z[g, 0], noise + 2 * z[g, 1]
    assert search(z, y) != []
    assert search(z, y, [Groups.of(g)]) == []


def test_a_smooth_surface_is_left_to_the_kernel():
    z, noise = normal(0)
    assert search(z, np.sin(z[:, :3].sum(axis=1)) + noise / 100) == []


def test_a_term_is_a_product_of_variables_and_steps():
    z = np.array([[2.0, 1.0], [3.0, -1.0]])
    np.testing.assert_array_equal(columns_of([(Factor(0), Factor(1, 0.0))], z), [[2], [0]])


@pytest.mark.parametrize(
    ("controls", "options"),
    [("", {}), (" + fe(g)", {"cluster": "g", "weights": "w"})],
)
def test_the_default_leaves_no_confounding_by_a_slope_that_jumps(controls, options):
    z, noise = normal(0, 1500)
    confounder = 3 * (z[:, 0] > 0.5) * z[:, 1]
    data = pd.DataFrame({"a": 1e4 * z[:, 0], "b": z[:, 1] + 50, "d": confounder + z[:, 2]})
    data = data.assign(
        y=data.d + 2 * confounder + noise, g=np.arange(1500) % 150, w=1 + z[:, 3] ** 2
    )
    fit = el.dml("y ~ d | a + b" + controls, data, repeats=1, n_jobs=1, **options)
    assert abs(fit.coef["d"] - 1) < 2.5 * fit.se["d"] < 0.1
