"""Coverage of quantile regression's intervals, and the errors of the quantile graph."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import ndtri

import econml_lite as el

from .coverage import covers


def many_controls(random, tau, spread=0.0):
    """Correlated controls with coefficients 1 / j^2 in both equations; the effect at tau is 0.5."""
    n, p = 250, 300
    x = lfilter([0.75**0.5], [1, -0.5], random.normal(size=(n, p)))
    signal = x @ np.arange(1.0, p + 1) ** -2
    d = signal + random.normal(size=n)
    noise = np.exp(spread * x[:, 0]) * (random.normal(size=n) - ndtri(tau))
    data = pd.DataFrame(x).add_prefix("x").assign(d=d, y=0.5 * d + signal + noise)
    fit = partial(el.quantile_regression, "y ~ d | .", data, tau=tau, selection="double")
    return {"double": covers(fit(), 0.5), "double, efficient": covers(fit(efficient=True), 0.5)}


def few_controls(random):
    d, x = random.random(1000) < 0.5, random.normal(size=1000)
    data = pd.DataFrame({"d": 1.0 * d, "x": x, "y": d + x + (1 + d) * random.normal(size=1000)})
    return {"plain": covers(el.quantile_regression("y ~ d | x", data, tau=0.75), 1 + ndtri(0.75))}


def small_categories(random):
    d, group = random.normal(size=1000), random.integers(0, 50, 1000)
    data = pd.DataFrame({"d": d, "group": group, "y": d + group / 50 + random.normal(size=1000)})
    fit = partial(el.quantile_regression, "y ~ d | fe(group)", data, tau=0.9)
    return {"plain": covers(fit(), 1), 'plain, vcov="nid"': covers(fit(vcov="nid"), 1)}


def clustered(random):
    firm = np.arange(1000) // 10
    values = (random.normal(size=(1000, 12)) + random.normal(size=(100, 12))[firm]) / 2**0.5
    data = pd.DataFrame(values[:, 2:]).add_prefix("x")
    d = data.x0 + values[:, 0]
    data = data.assign(firm=firm, w=random.uniform(0.5, 2, 1000), d=d, y=d + data.x0 + values[:, 1])
    fit = partial(el.quantile_regression, "y ~ d | .", data, cluster="firm", weights="w")
    return {"plain": covers(fit(), 1), "double": covers(fit(selection="double"), 1)}


def groups(random, count, size, tau, cluster=None, selections=(None, "double")):
    """Each group's effect confounds a treatment effect of 1."""
    g = np.arange(count * size) // size
    a, (x, e, v) = random.normal(size=count)[g], random.normal(size=(3, len(g)))
    data = pd.DataFrame({"g": pd.Categorical(g), "x": x, "d": a + v, "y": 3 * a + v + x + e})
    fit = partial(el.quantile_regression, "y ~ d | x + g", data, tau=tau, cluster=cluster)
    return {each or "plain": covers(fit(selection=each), 1) for each in selections}


def spread_in_small_groups(random, tau):
    """The treatment doubles the spread, which groups of ten rows understate in the tails."""
    g = np.arange(2000) // 10
    a, (e, v) = random.normal(size=200)[g], random.normal(size=(2, 2000))
    d = 1.0 * (a + v > 0)
    data = pd.DataFrame({"g": g, "d": d, "y": d + 2 * a + (1 + d) * e})
    return {"plain": covers(el.quantile_regression("y ~ d | fe(g)", data, tau=tau), 1 + ndtri(tau))}


def rare_treatment(random, spread):
    d, (x, e) = 1.0 * (np.arange(1500) < 20), random.normal(size=(2, 1500))
    data = pd.DataFrame({"d": d, "x": x, "y": x + np.where(d, spread, 1) * e})
    return {"plain": covers(el.quantile_regression("y ~ d | x", data), 0)}


def few_clusters(
    random, count, treated, uneven=False, noisier=1, tau=0.5, selections=(None, "double")
):
    """A treatment with no effect at tau, given to a few whole clusters."""
    sizes = np.maximum(3, 20 * np.exp(random.normal(0, 1.1, count))).astype(int) if uneven else 20
    g = np.repeat(np.arange(count), sizes)
    x = random.normal(size=len(g)) + random.normal(size=count)[g]
    error = 0.6 * random.normal(size=count)[g] + random.normal(size=len(g)) - 1.36**0.5 * ndtri(tau)
    data = {
        "g": g,
        "x": x,
        "d": 1.0 * (g < treated),
        "y": x + np.where(g < treated, noisier, 1) * error,
    }
    fit = partial(el.quantile_regression, "y ~ d | x", data, tau=tau, cluster="g")
    return {each or "plain": covers(fit(selection=each), 0) for each in selections}


def clustered_graph(random):
    """Three unrelated variables, each correlated within 15 uneven clusters."""
    g = np.repeat(np.arange(15), np.maximum(5, 25 * np.exp(random.normal(0, 0.8, 15))).astype(int))
    values = random.normal(size=(len(g), 3)) + 0.6 * random.normal(size=(15, 3))[g]
    data = pd.DataFrame(values, columns=[*"abc"]).assign(g=g)
    return {"no false edge": el.quantile_graph("~ .", data, cluster="g", n_jobs=1).edges.empty}


def curved_graph(random, first, second, df=None):
    """a and c are curved functions of b, and independent given it."""
    a, b, c = random.standard_t(df, size=(3, 1000)) if df else random.normal(size=(3, 1000))
    data = pd.DataFrame({"a": a + first(b), "b": b, "c": c + second(b)})
    edges = el.quantile_graph("~ .", data, n_jobs=1).edges
    return {"no false edge": ((edges.source == "b") | (edges.target == "b")).all()}


def dense_graph(random, nodes=8, n=600):
    """Strongly correlated normals in a ring, each linked to the two on either side."""
    steps = np.abs(np.subtract.outer(range(nodes), range(nodes)))
    linked = np.isin(np.minimum(steps, nodes - steps), (1, 2))
    root = np.linalg.cholesky(np.linalg.inv(np.eye(nodes) - 0.245 * linked))
    data = pd.DataFrame(random.normal(size=(n, nodes)) @ root.T).add_prefix("x")
    edges = el.quantile_graph("~ .", data, n_jobs=1).edges
    ends = data.columns.get_indexer(edges.source), data.columns.get_indexer(edges.target)
    return {"no false edge": linked[ends].all()}


def graph(random):
    """A chain a - b - c with skewed and heavy-tailed noise; c moves only the variance of d."""
    a, c, d, e, f = random.standard_t(4, size=(5, 1000))
    b = 0.6 * a + random.exponential(size=1000)
    c = c - 0.6 * (b - 1)
    data = pd.DataFrame({"a": a, "b": b, "c": c, "d": (0.3 + np.abs(c)) * d, "e": e, "f": f})
    edges = el.quantile_graph("~ .", data, n_jobs=1).edges
    found = {"".join(sorted(pair)) for pair in zip(edges.source, edges.target, strict=True)}
    truth = {"ab", "bc", "cd"}
    return {"no false edge": found <= truth, "every true edge": found >= truth}


STUDIES = {
    "Median, n = 250, p = 300": partial(many_controls, tau=0.5),
    "Upper quartile, n = 250, p = 300, heteroskedastic": partial(
        many_controls, tau=0.75, spread=0.5
    ),
    "Lowest decile, n = 250, p = 300": partial(many_controls, tau=0.1),
    "Upper quartile, n = 1,000, heteroskedastic": few_controls,
    "Highest decile, n = 1,000, 50 categories": small_categories,
    "Median, 100 clusters of 10, weighted": clustered,
    "Quantile graph, 6 nodes, n = 1,000, a variance edge": graph,
    "Quantile graph, 3 nodes, n = 1,000, curved edges": partial(
        curved_graph, first=lambda b: 2 * np.sin(2 * b), second=lambda b: b**3 / 2
    ),
    "Quantile graph, 3 nodes, n = 1,000, a wave": partial(
        curved_graph, first=lambda b: 2 * np.sin(3 * b), second=np.exp
    ),
    "Quantile graph, 3 nodes, n = 1,000, curves and heavy tails": partial(
        curved_graph, first=lambda b: 3 * np.tanh(2 * b), second=lambda b: b**2 / 2, df=4
    ),
    "Quantile graph, 8 nodes, n = 600, strongly correlated": dense_graph,
    "Quantile graph, 3 nodes, 15 uneven clusters": clustered_graph,
    "Median, 5 of 50 uneven clusters": partial(few_clusters, count=50, treated=5, uneven=True),
    "Median, 25 of 50 uneven clusters": partial(few_clusters, count=50, treated=25, uneven=True),
    "Median, 3 of 30 clusters": partial(few_clusters, count=30, treated=3),
    "Median, 4 of 12 clusters": partial(few_clusters, count=12, treated=4),
    "Median, 6 of 20 uneven clusters, noisier": partial(
        few_clusters, count=20, treated=6, uneven=True, noisier=2
    ),
    "Upper quartile, 8 of 16 clusters": partial(few_clusters, count=16, treated=8, tau=0.75),
    "Median, 20 of 1,500 rows treated": partial(rare_treatment, spread=1),
    "Median, 20 of 1,500 rows treated, with thrice the spread": partial(rare_treatment, spread=3),
}
for count, size in ((50, 40), (200, 10)):
    for cluster in (None, "g"):
        title = f"{count} groups of {size}" + (", clustered" if cluster else "")
        study = partial(groups, count=count, size=size, cluster=cluster)
        STUDIES[f"Median, {title}"] = partial(study, tau=0.5)
        STUDIES[f"Highest decile, {title}"] = partial(study, tau=0.9, selections=[None])
STUDIES["Lower quartile, 200 groups of 10"] = partial(groups, count=200, size=10, tau=0.25)
for tau in (0.5, 0.75, 0.9):
    title = f"Quantile {tau}, 200 groups of 10, the treatment doubles the spread"
    STUDIES[title] = partial(spread_in_small_groups, tau=tau)
