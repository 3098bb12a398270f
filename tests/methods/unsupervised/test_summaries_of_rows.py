"""el.pca, el.kmeans and el.topics, against scikit-learn, repeated rows and known structure."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from support import simulated

import econml_lite as el
from econml_lite.lab.markets import TRADES


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def data():
    frame = simulated(240).assign(times=np.arange(240) % 3 + 1, kind=np.arange(240) % 4 % 3)
    frame = frame.assign(u=frame.x + 12 * frame.kind, v=frame.z - 15 * (frame.kind == 1))
    frame.loc[::11, ["x", "u"]] = np.nan
    return frame.set_axis(frame.index[::-1] * 2)


@pytest.mark.parametrize("rows", [240, 6])
def test_components_match_scikit_learn_with_categories_and_missing_rows(data, rows):
    used = data[:rows].dropna()
    x = pd.get_dummies(used[["x", "d", "y", "a", "g"]], dtype=float)
    expected = PCA().fit(z := ((x - x.mean()) / x.std()).to_numpy())
    found = el.pca("~ x + d + y + a + g", data[:rows], k=3)
    np.testing.assert_allclose(abs(found.scores), abs(expected.transform(z)[:, :3]), atol=1e-9)
    assert found.scores.index.equals(used.index)
    heights = [bar.get_height() for bar in found.plot().patches]
    np.testing.assert_allclose(heights, expected.explained_variance_ratio_[: len(heights)])
    assert sum(heights) == pytest.approx(1)
    np.testing.assert_allclose(found.plot("loadings").lines[1].get_xdata(), found.loadings[1])


def test_a_weight_counts_as_that_many_rows(data):
    repeated = data.loc[data.index.repeat(data.times)]
    weighted, plain = el.pca("~ x + d + g", data, weights="times"), el.pca("~ x + d + g", repeated)
    np.testing.assert_allclose(weighted.loadings, plain.loadings, atol=1e-9)
    np.testing.assert_allclose(weighted.explained, plain.explained)
    weighted, plain = (
        el.kmeans("~ u + v", data, 3, weights="times"),
        el.kmeans("~ u + v", repeated, 3),
    )
    np.testing.assert_allclose(weighted.centres, plain.centres, atol=1e-6)
    assert weighted.within == pytest.approx(plain.within)
    assert weighted.sizes.sum() == len(data.dropna())


def test_clusters_are_the_planted_groups_and_the_elbow_is_their_number(data):
    found, used = el.kmeans("~ u + v", data, k=3, scale=False), data.dropna()
    assert (found.clusters == used.kind + 1).all()
    np.testing.assert_allclose(found.centres, used.groupby("kind")[["u", "v"]].mean(), atol=1e-6)
    within = dict(zip(*found.plot("elbow").lines[0].get_data(), strict=True))
    inertia = [
        KMeans(k, n_init=5, random_state=0).fit(used[["u", "v"]]).inertia_ for k in (1, 2, 3)
    ]
    np.testing.assert_allclose([within[k] for k in (1, 2, 3)], np.divide(inertia, inertia[0]))
    first = found.plot().collections[0].get_offsets()
    np.testing.assert_allclose(first, used[used.kind == 0][["u", "v"]])


@pytest.mark.parametrize("formula", ["~ u", "~ u + v + g", "~ g"])
def test_clusters_are_drawn_in_any_number_of_dimensions(data, formula):
    found = el.kmeans(formula, data, k=3)
    assert [len(dots.get_offsets()) for dots in found.plot().collections] == found.sizes.tolist()
    assert len(found.plot("centres").lines) == 1 + 3


def test_topics_are_the_planted_trades():
    ads = el.lab.job_ads(300)
    ads.loc[3, "ad"] = None
    found = el.topics("~ `the ad`", ads.rename(columns={"ad": "the ad"}), k=3)
    planted = {frozenset(words.split()) for words in TRADES.values()}
    assert {frozenset(words) for _, words in found.top_words().items()} == planted
    assert set().union(*planted) < {text.get_text() for text in found.plot().texts}
    np.testing.assert_allclose(found.shares.sum(axis=1), 1)
    assert "1 row dropped" in repr(found)
    new = found.predict({"the ad": ["python server", None]})
    assert new.loc[0, found.weights.loc["python"].idxmax()] > 0.95
    assert new.loc[1].isna().all()


def test_new_rows_get_what_the_old_ones_got(data):
    components = pickle.loads(pickle.dumps(el.pca("~ x + d + g", data)))
    types = el.kmeans("~ x + d + g", data)
    for found, own in [(components, components.scores), (types, types.clusters)]:
        new = found.predict(data[:5])
        assert np.all(new.iloc[:1].isna())
        np.testing.assert_allclose(new.iloc[1:].astype(float), own.iloc[:4])
        assert np.all(found.predict(data[:1]).isna())


def test_a_term_in_a_formula_draws_what_the_verb_draws(data):
    term = el.ols("y ~ d | pca(x, z, a, k=2)", data).learned_terms["pca(x, z, a, k=2)"]
    own, verbs = (
        [b.get_height() for b in e.plot().patches] for e in (term, el.pca("~x+z+a", data))
    )
    np.testing.assert_allclose(own, verbs)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: el.pca("y ~ x + z", data), "no outcome"),
        (lambda data: el.pca("~ x | z", data), "no bar"),
        (lambda data: el.pca("~ x + fe(g)", data), "fe"),
        (lambda data: el.pca("~ 1", data), "List the variables"),
        (lambda data: el.pca("~ x + I(2 * x)", data), "only 1 direction"),
        (lambda data: el.pca("~ x + z", data, k=1.5), "whole number"),
        (lambda data: el.pca("~ x + z", data, scale="no"), "True or False"),
        (lambda data: el.pca("~ x + z", data).plot("elbow"), "not available"),
        (lambda data: el.pca(data, "~ x + z"), "formula comes first"),
        (lambda data: el.pca("~ .", el.lab.job_ads(40)), "names rows"),
        (lambda data: el.kmeans("~ g", data), "only 4 distinct rows"),
        (lambda data: el.topics("~ x", data), "column of text"),
        (lambda data: el.topics("~ g + x", data), "one column"),
        (lambda data: el.topics("~ g", data, weights="w"), "no option 'weights'"),
    ],
)
def test_bad_requests_name_their_cause(data, call, message):
    with pytest.raises((el.FormulaError, el.DataError), match=message):
        call(data)


def test_topics_are_ordered_by_mean_share_and_unknown_texts_are_counted():
    texts = ["loan bank credit lender deposit"] * 9 + ["wheat"] * 11 + ["nurse ward"] * 10
    found = el.topics("~ text", {"text": [*texts, "zebra", "yak"]}, k=3)
    np.testing.assert_allclose(found.shares.sum(), np.array([11, 10, 9]) + 2 / 3, atol=1e-3)
    assert "given equal shares 2 " in " ".join(repr(found).split())
