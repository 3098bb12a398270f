"""Long arrays are shared among threads, sorted into runs, or passed over only once."""

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import econml_lite as el
from econml_lite.inference import cluster_grams
from econml_lite.numerics import grouped_gram, matrix, rows, threads
from econml_lite.numerics.absorb import absorb, absorbed_gram
from econml_lite.numerics.rows import Groups, distinct_rows, group_sums


def count_as_long(monkeypatch):
    for module, name, value in [
        (threads, "LONG", 100),
        (rows, "LONG", 100),
        (rows, "THREADED_ROWS", 700),
        (rows, "CACHED_CELLS", 700),
        (matrix, "BLOCK_CELLS", 8),
        (matrix, "BLOCK_ROWS", 500),
        (matrix, "KEPT_CELLS", 0),
        (grouped_gram, "BLOCK_CELLS", 4000),
        (grouped_gram, "ROWS_PER_GROUP", 20),
    ]:
        monkeypatch.setattr(module, name, value)


def panel(in_order, n=4000):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, 5)), columns=["d", "a", "b", "c", "e"])
    data = data.assign(g=rng.integers(0, 30, n), t=rng.integers(0, 8, n), w=rng.uniform(1, 3, n))
    data["y"] = data.d + data.a + data.g / 10 + data.e
    data["count"] = rng.poisson(np.exp(data.y / 3))
    data.loc[::97, "b"] = np.nan
    return data.sort_values("g") if in_order else data


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize(
    ("verb", "formula", "options"),
    [
        (el.ols, "y ~ d | a + b + c", {}),
        (el.ols, "y ~ d | factor(t) * I(a > 0)", {"weights": "w", "vcov": "HC2"}),
        (el.ols, "y ~ d + a + b + c", {"cluster": "g"}),
        (el.ols, "y ~ d + a | b + c + fe(g) + fe(t)", {"cluster": "g", "weights": "w"}),
        (el.poisson, "count ~ d | a + b + fe(g) + fe(t)", {"cluster": "g", "weights": "w"}),
    ],
)
def test_threads_change_nothing(verb, formula, options, in_order, monkeypatch):
    data = panel(in_order)
    expected = verb(formula, data, **options)
    count_as_long(monkeypatch)
    found = {}
    for count in (1, 2):
        with threadpool_limits(count):
            found[count] = verb(formula, data, **options)
    np.testing.assert_allclose(found[2].coef, expected.coef, rtol=1e-9)
    np.testing.assert_allclose(found[2].se, expected.se, rtol=1e-9)
    assert found[1].se.equals(found[2].se)


@pytest.mark.parametrize("noise", [1, 1e-2, 1e-5])
@pytest.mark.parametrize("formula", ["y ~ d | a + b + c", "y ~ d + a + b + c"])
def test_the_jackknife_keeps_its_digits_when_the_fit_is_close(formula, noise, monkeypatch):
    data = panel(in_order=False).assign(d=lambda rows: rows.a + noise * rows.d)
    data["y"] = 10 + data.a + data.d + noise * data.e
    shared = el.ols(formula, data, cluster="g").se
    monkeypatch.setattr(cluster_grams, "MOST_CELLS", 0)  # then the residuals get their own pass
    np.testing.assert_allclose(shared, el.ols(formula, data, cluster="g").se, rtol=1e-9)


def test_runs_add_up_as_scattered_rows_do(monkeypatch):
    count_as_long(monkeypatch)
    rng = np.random.default_rng(1)
    codes = np.repeat(rng.integers(0, 40, 100), rng.integers(10, 50, 100))
    for values in (None, rng.normal(size=len(codes)), rng.random(len(codes)) < 0.5):
        np.testing.assert_allclose(group_sums(values, codes, 41), np.bincount(codes, values, 41))


def test_the_gram_matrix_is_that_of_the_absorbed_columns():
    data = panel(in_order=False)
    blocks, weights = [data.y.to_numpy(), data[["a", "d"]].to_numpy() + 1e6], data.w.to_numpy()
    effects = [Groups.of(data.t.to_numpy()), Groups.of(data.g.to_numpy())]
    left = absorb(blocks, effects, weights).left
    np.testing.assert_allclose(absorbed_gram(blocks, effects, weights)[0], left.T * weights @ left)


@pytest.mark.parametrize("seed", range(20))
def test_distinct_rows_agree_with_pandas_for_any_types(seed):
    rng = np.random.default_rng(seed)
    kinds = [
        np.array([-128, 0, 127], np.int8),
        np.array([2**40, 2**40 + 255, 2**40 + 256]),
        np.array([-(2**62), 2**62]),
        np.array([2**63 + 1, 2**63 + 2], np.uint64),
        np.array([0.0, 1.0, 65536.0, 65537.0]),
        np.array([-3.0, 2.0, 32767.0]),
        np.array([1.0, np.nan, np.inf]),
        np.array([True, False]),
    ]
    columns = [rng.choice(kinds[j], 3000) for j in rng.integers(0, len(kinds), 4)]
    cells = distinct_rows(columns, 3000)
    assert cells.count == len(pd.DataFrame(dict(enumerate(columns))).drop_duplicates())
    for column in columns:
        np.testing.assert_array_equal(column[cells.examples()][cells.codes], column)


def test_a_long_part_may_have_no_dense_columns():
    rng, n_rows = np.random.default_rng(0), 140_000
    data = pd.DataFrame({"g": rng.integers(250, size=n_rows), "d": rng.normal(size=n_rows)})
    data["y"] = data.d + rng.normal(size=n_rows)
    assert el.design("y ~ d | 1", data).controls.shape[0] == n_rows
    dummies, absorbed = (el.ols(f"y ~ d | {term}(g)", data) for term in ("factor", "fe"))
    np.testing.assert_allclose(dummies.coef, absorbed.coef)
    assert el.dml("y ~ d | g", data, learner="linear", repeats=1).coef["d"] == pytest.approx(
        1, 0.02
    )
