"""Data read in partitions gives the answers of the same data in memory."""

import os
import signal
import threading
import time

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.linear_model import LinearRegression
from support import simulated

import econml_lite as el
from econml_lite.inference.partial_out import absorb_effects
from econml_lite.model_frame import census, tallies
from econml_lite.model_frame.build import build_design
from econml_lite.numerics.rows import sums_of_squares
from econml_lite.reading import partitions as sources


@pytest.fixture(scope="module")
def data():
    """Sorted, so that no partition sees every level. Some rows have gaps, and some partitions."""
    data = simulated(3000).sort_values(["g", "a"], ignore_index=True)
    data = data.assign(
        t=1 * (data.d > 0), nudge=data.z > 0, fold=data.firm % 5, year=2000 + data.index // 500
    )
    data.loc[::97, "x"] = np.nan
    data.loc[1000:1499, "y"] = np.nan
    # Some pairs lose a row to a gap, and dropping the other can leave a link with one row.
    data = data.assign(pair=data.index % 1400, link=(data.index % 1400 + data.index // 1400) // 2)
    return data.assign(rank=pd.Categorical(data.g, list("srqp")))


@pytest.fixture(scope="module")
def folder(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    data[:2000].to_parquet(folder / "a.parquet", row_group_size=250)
    data[2000:].to_parquet(folder / "b.parquet")
    return folder


@pytest.fixture(autouse=True)
def _everything_is_large(monkeypatch):
    monkeypatch.setattr(sources, "LARGE_CELLS", 0)
    monkeypatch.setattr(sources, "MAX_LOADED_CELLS", 0)
    monkeypatch.setattr(sources, "PARTITION_ROWS", 450)


MODELS = [
    ("ols", "y ~ d | poly(x, 3)*g + bs(a, df = 5)", {}),
    ("ols", "y ~ d*rank + scale(log(b - mean(z))) + relevel(factor(year), '2004') + cut(a, 3)", {}),
    ("ols", "y ~ d | x + poly(year, 4, raw = TRUE) + I(2*x)", {"vcov": "iid"}),
    ("ols", "y ~ d | x + g | z + nudge", {"weights": "w", "cluster": "firm"}),
    ("ols", "y ~ d + t | ns(x, 3)", {"cluster": ["firm", "a"]}),
    ("post_lasso", "y ~ d | poly(x, 2)*g + z + a", {"weights": "w", "cluster": "firm"}),
    ("post_lasso", "y ~ d + t | x + g", {"selection": "double"}),
    ("post_lasso", "y ~ d | x + g | z + a + b", {"select": "both"}),
    (
        "dml",
        "y ~ d | poly(x, 2)*g",
        {"learner": ["linear", "lasso"], "folds": "fold", "weights": "w"},
    ),
    ("dml", "y ~ d | x + g | z", {"learner": "ridge", "cluster": "firm", "repeats": 2}),
    ("dml", "y ~ t | x", {"learner": "linear", "folds": "fold", "estimand": "att"}),
    ("ols", "y ~ d | x + fe(firm)", {"vcov": "HC3", "weights": "1/w"}),
    ("ols", "y ~ d + x + fe(firm) + fe(g:year)", {"cluster": "firm:g"}),
    ("ols", "y ~ d | g + fe(pair) + fe(link) + fe(a) | z", {"weights": "w", "cluster": "pair"}),
    ("post_lasso", "y ~ d + t | x + z + fe(pair) + fe(year)", {"cluster": "firm"}),
    ("dml", "y ~ d | x + fe(firm)", {"learner": "linear", "cluster": "firm", "repeats": 1}),
]


@pytest.mark.parametrize(("method", "formula", "options"), MODELS)
def test_parquet_partitions_give_the_in_memory_answer(data, folder, method, formula, options):
    streamed, whole = (el.fit(formula, source, method, **options) for source in (folder, data))
    pd.testing.assert_frame_equal(streamed.tidy().iloc[:, :2], whole.tidy().iloc[:, :2], rtol=1e-6)
    assert streamed.summary() == whole.summary()


@pytest.mark.parametrize(
    "controls", ["factor(link) + g", "factor(firm)*nudge", "g:factor(year):nudge + factor(fold)"]
)
def test_groups_among_the_controls_are_absorbed_as_in_memory(data, folder, controls, monkeypatch):
    monkeypatch.setattr(census, "MAX_LEVELS", 100)
    options = {"cluster": "firm", "adjust_groups": True, "in_partitions": True}
    streamed, whole = (
        build_design(f"y ~ d | x + {controls}", s, **options) for s in (folder, data)
    )

    assert whole.effects
    assert repr(streamed) == repr(whole)
    squares = [sums_of_squares(absorb_effects(each).absorbed.left) for each in (streamed, whole)]
    np.testing.assert_allclose(*squares, rtol=1e-9)


def test_a_streamed_fit_predicts_and_random_folds_are_sound(data, folder):
    formula = "y ~ d | poly(x, 2) + g + fe(firm) + fe(nudge:fold)"
    np.testing.assert_allclose(
        el.ols(formula, folder).predict(data), el.ols(formula, data).predict(data)
    )
    streamed, whole = (
        el.dml(formula, source, learner="linear", repeats=2) for source in (folder, data)
    )
    assert abs(streamed.coef["d"] - whole.coef["d"]) < whole.se["d"] / 4
    assert streamed.splits["d"].nunique() == 2


def test_hive_folders_and_uneven_types(data, tmp_path):
    for year, rows in data.groupby("year"):
        (tmp_path / f"year={year}").mkdir()
        rows = rows.drop(columns="year").assign(b=rows.b + 0.5 if year > 2002 else rows.b)
        rows.to_parquet(tmp_path / f"year={year}" / "part.parquet")
    whole = data.assign(b=data.b + 0.5 * (data.year > 2002))
    formula = "y ~ d + b + factor(year)"
    pd.testing.assert_frame_equal(el.ols(formula, tmp_path).tidy(), el.ols(formula, whole).tidy())


def test_a_long_tally_is_thinned_without_moving_the_knots_much(data, folder, monkeypatch):
    monkeypatch.setattr(tallies, "MAX_TALLY", 1000)
    formula = "y ~ d + I(x - mean(x, na.rm = TRUE)) + I(z > quantile(z, 0.3)) + I(w / max(w))"
    streamed, whole = (el.ols(formula, source) for source in (folder, data))
    assert (np.abs(streamed.coef - whole.coef) < whole.se / 4).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda source: el.ols("y ~ d | pca(x, z, k = 1)", source),
        lambda source: el.ols("y ~ d | x | z", source, estimator="liml"),
        lambda source: el.dml("y ~ d | x", source, learner="forest"),
        lambda source: el.ols("y ~ d | x", source).plot("residuals"),
        lambda source: el.describe("y ~ g", source),
    ],
)
def test_what_needs_all_the_rows_is_refused_with_the_reason(data, folder, call):
    for source in (folder, dd.from_pandas(data, 3)):
        with pytest.raises(el.DataError, match="every row in memory"):
            call(source)


def test_parquet_that_fits_is_loaded_for_the_other_methods(data, folder, monkeypatch):
    monkeypatch.setattr(sources, "MAX_LOADED_CELLS", 10**6)
    formula = "y ~ d | pca(x, z, k = 1)"
    assert el.ols(formula, folder).summary() == el.ols(formula, data).summary()


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def test_a_dask_frame_on_a_cluster_gives_the_in_memory_answer(data, cluster):
    for method, formula, options in (MODELS[1], MODELS[3], MODELS[8], MODELS[12]):
        streamed = el.fit(formula, dd.from_pandas(data, 4), method, **options)
        assert streamed.summary() == el.fit(formula, data, method, **options).summary()


def test_cross_fitting_on_a_cluster_survives_the_loss_of_a_worker(data, cluster):
    class Slow(LinearRegression):
        def fit(self, x, y, sample_weight=None):
            time.sleep(0.15)
            return super().fit(x, y, sample_weight)

    def run(learner):
        return el.dml("y ~ d | x + g", data, learner=[learner, "boosting"], repeats=1).tidy()

    victim = next(iter(cluster.cluster.workers.values()))

    def stop_it_once_busy():
        deadline = time.monotonic() + 60
        while not cluster.processing()[victim.worker_address] and time.monotonic() < deadline:
            time.sleep(0.02)
        os.kill(process.pid, signal.SIGKILL)

    process = victim.process.process
    stopper = threading.Thread(target=stop_it_once_busy)
    stopper.start()
    with joblib.parallel_config(backend="dask"):
        on_cluster = run(Slow())
    assert not stopper.is_alive()
    assert process.exitcode not in (None, 0)
    pd.testing.assert_frame_equal(on_cluster, run(LinearRegression()), check_exact=True)


def test_the_rows_kept_as_examples_do_not_hold_their_partitions(tmp_path):
    import pyarrow as pa

    rng, n = np.random.default_rng(0), 200_000
    frame = pd.DataFrame({"x": rng.normal(size=n), "g": pd.Categorical(rng.choice(["a", "b"], n))})
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=n // 4)
    source = sources.Parquet(tmp_path / "a.parquet")
    before = pa.total_allocated_bytes()
    kept = list(source.map(lambda _, rows: rows.take([0, 2]), ["x", "g"]))
    assert kept[0].num_rows == 2
    assert pa.total_allocated_bytes() - before < n  # the numbers alone took 8 bytes a row
