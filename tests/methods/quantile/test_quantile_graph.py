"""Quantile graphs on data whose edges are known."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import econml_lite as el
from econml_lite.methods.quantile.graph_edges import score_root, score_variance
from econml_lite.numerics.matrix import Matrix
from econml_lite.numerics.quantile import QuantileProblem


def network(seed=0, n=1000):
    """A chain a - b - c, an edge c - d that acts only on the variance, and a loner e."""
    random = np.random.default_rng(seed)
    a, b, c, d, e = random.standard_t(5, size=(5, n))
    b = b + 0.6 * a
    c = c - 0.6 * b
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": (0.3 + np.abs(c)) * d, "e": np.exp(e / 2)})


def pairs(edges):
    return {"".join(sorted(pair)) for pair in zip(edges.source, edges.target, strict=True)}


@pytest.fixture(scope="module")
def graph():
    return el.quantile_graph("~ .", network(), n_jobs=1)


def test_a_variance_edge_shows_in_the_tails_only(graph):
    by_tau = {tau: pairs(edges) for tau, edges in graph.edges.groupby("tau")}
    assert by_tau == {0.1: {"ab", "bc", "cd"}, 0.5: {"ab", "bc"}, 0.9: {"ab", "bc", "cd"}}
    assert len(graph.edges) == 8
    assert "level and spread" in str(graph)


def test_slopes_alone_miss_a_symmetric_variance_edge():
    assert pairs(el.quantile_graph("~ .", network(), spread=False).edges) == {"ab", "bc"}


def test_estimates_are_the_quantile_slopes():
    tests = el.quantile_graph("~ a + b", network(n=5000), tau=0.5).tests
    slope = tests.query("source == 'a' and term == 'level'").estimate.item()
    assert slope == pytest.approx(0.6, abs=0.04)


def test_the_score_root_is_a_weighted_quantile_regression():
    random = np.random.default_rng(0)
    residuals, v, f = random.normal(size=(99, 1)), random.normal(size=(99, 3)), random.random(99)
    slow = [QuantileProblem(Matrix(v[:, [j]]), residuals[:, 0], f).solve(0.2) for j in range(3)]
    roots = score_root(residuals, v, v * f[:, None], 0.2)
    np.testing.assert_allclose(roots, [fit.coef[0] for fit in slow])


def test_a_tail_test_keeps_most_of_its_size_with_a_heavy_tailed_instrument():
    random = np.random.default_rng(0)
    instruments = random.standard_t(4, (500, 10_000))
    scores = (0.1 - (random.random(instruments.shape) < 0.1)) * instruments
    statistics = scores.sum(axis=0) / np.sqrt(score_variance(scores, instruments, 0.1, True))
    assert 0.005 < np.mean(np.abs(statistics) > 2.576) < 0.012


def test_false_edges_are_rare_among_heavy_tails():
    random = np.random.default_rng(0)
    frames = (pd.DataFrame(random.standard_t(3, (200, 3)), columns=[*"abc"]) for _ in range(60))
    assert sum(len(el.quantile_graph("~ .", each, tau=0.25).edges) > 0 for each in frames) <= 6


@pytest.mark.parametrize("spread", [True, False])
def test_curved_edges_do_not_link_a_neighbour_to_its_neighbour(spread):
    a, b, c = np.random.default_rng(0).normal(size=(3, 1000))
    data = {"a": a + b + 2 * np.sin(2 * b), "b": b, "c": c + b**3 / 2}
    assert pairs(el.quantile_graph("~ .", data, spread=spread, n_jobs=1).edges) == {"ab", "bc"}


def test_statistics_are_standard_normal_among_strongly_correlated_variables():
    """The Lasso then picks some variables in error, and many rows lie on each fit."""
    steps = np.abs(np.subtract.outer(range(10), range(10)))
    linked = np.isin(steps, (1, 2, 8, 9))
    root = np.linalg.cholesky(np.linalg.inv(np.eye(10) - 0.245 * linked))
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 10)) @ root.T).add_prefix("x")
    tests = el.quantile_graph("~ .", data, tau=0.1, n_jobs=1).tests
    is_edge = linked[data.columns.get_indexer(tests.source), data.columns.get_indexer(tests.target)]
    assert 0.8 < tests.statistic[~is_edge].std() < 1.2


def test_units_and_workers_do_not_matter(graph):
    data = network() * [1e-8, 1e8, 1, 1, 1] + [0, 0, 1e4, 0, 0]
    other = el.quantile_graph("~ .", data, n_jobs=2).tests
    columns = ["statistic", "pvalue"]
    np.testing.assert_allclose(other[columns], graph.tests[columns], rtol=1e-5, atol=1e-6)


def test_clusters_see_through_copied_rows():
    data = network(n=150)[["a", "d", "e"]].rename_axis("person").reset_index()
    copies = data.loc[data.index.repeat(20)]
    assert len(el.quantile_graph("~ a + d + e", copies, tau=0.5).edges) > 0
    assert len(el.quantile_graph("~ .", copies, tau=0.5, cluster="person").edges) == 0


def test_weights_choose_the_population():
    linked, unlinked = network(0, 400), network(1, 400).assign(b=lambda frame: frame.e)
    data = pd.concat([linked.assign(w=1e-6), unlinked.assign(w=1.0)])
    assert pairs(el.quantile_graph("~ a + b", data, tau=0.5).edges) == {"ab"}
    assert pairs(el.quantile_graph("~ a + b", data, tau=0.5, weights="w").edges) == set()


def test_the_plot_has_a_panel_for_each_quantile_and_a_line_for_each_edge(graph):
    panels = graph.plot()
    assert [len(panel.lines) for panel in panels] == [3, 2, 3]
    with pytest.raises(el.FormulaError, match="one axes for each"):
        graph.plot(panels[0])
    plt.close(panels[0].figure)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("a ~ b + c", {}, "no outcome"),
        ("~ a", {}, "2 to 500 variables"),
        ("~ a + b | c", {}, "only lists"),
        ("~ a + I(b > 0)", {}, "only 2 values"),
        ("~ a + b + I(a + b)", {}, "explained exactly"),
        ("~ a + I(2 * a)", {}, "explained exactly"),
        ("~ a + b", {"tau": 0.001}, "fewer than 5"),
        ("~ a + b", {"level": 95}, "level"),
        ("~ a + b", {"cluster": ["c", "d"]}, "one column"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises((el.FormulaError, el.DataError), match=message):
        el.quantile_graph(formula, network(), **options)
