"""Quantile graphical models: which variables depend on which, in the tails and in the centre."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...errors import DataError, FormulaError, check_count, check_level, listing, plural, verb
from ...inference.printed import Printed
from ...model_frame.build import build_design
from ...model_frame.design import Design
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, side_by_side
from ...numerics.workers import Workers
from ...report import summary as summaries
from ...report.grid import Grid
from .graph_curves import bends
from .graph_edges import family_wise_pvalues, node_tests, refuse_explained, spread_term
from .penalty import pivotal_level, simulated_scores
from .regression import check_quantiles

MAX_NODES = 500
WORTH_PROCESSES = 2_000  # tests on 2,000 rows; for less work, starting processes does not pay


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantileGraph(Printed):
    """Which variables move one another's quantiles.

    Attributes
    ----------
    tests
        A row for each source, term, target and tau. The p-values are family-wise.
    formula, nodes, taus
        The formula, its variables, and the quantiles that were tested.
    level
        The chance that the graph has no false edge.
    nobs, notes
        The number of rows used, and remarks on any that were dropped.
    """

    formula: str
    nodes: Sequence[str]
    taus: Sequence[float]
    nobs: int
    level: float
    tests: pd.DataFrame
    facts: dict[str, object]
    notes: Sequence[str]

    _internal = ("facts",)

    @property
    def edges(self) -> pd.DataFrame:
        """One row for each linked pair and quantile: its strongest test, in either direction."""
        found = self.tests[self.tests["pvalue"] <= 1 - self.level]
        found = found.sort_values("statistic", key=lambda values: -values.abs())
        pairs = map(frozenset, zip(found["source"], found["target"], strict=True))
        found = found.assign(pair=list(pairs)).drop_duplicates(["pair", "tau"])
        return found.drop(columns="pair").sort_values("tau", kind="stable", ignore_index=True)

    def summary(self) -> summaries.Summary:
        """The number of edges at each quantile, and the model in words."""
        counts = self.edges["tau"].value_counts().reindex(self.taus, fill_value=0)
        edges = pd.DataFrame({"Edges": counts}).rename(index="{:g}".format)
        facts = {"Nodes": listing(self.nodes), "Tests": len(self.tests), **self.facts}
        promise = f"The chance of any false edge is about {100 * (1 - self.level):g}% or less."
        return summaries.compose(
            f"Quantile graph: {self.formula}",
            Grid.of(edges, corner="Quantile"),
            summaries.facts(facts | {"Observations": self.nobs}),
            [*self.notes, f"{promise} The edges are listed in .edges."],
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw the network at each quantile, side by side.

        Parameters
        ----------
        ax
            One matplotlib axes for each quantile. By default a new figure is made.
        """
        from ...report.plots import quantile as quantile_plots

        if ax is not None and np.size(ax) != len(self.taus):
            raise FormulaError(f"ax must hold one axes for each of the {len(self.taus)} quantiles.")
        return quantile_plots.networks(self.nodes, self.edges, self.taus, ax)


@verb
def quantile_graph(
    formula: str,
    data: Any,
    *,
    tau: float | Sequence[float] = (0.1, 0.5, 0.9),
    level: float = 0.95,
    spread: bool = True,
    cluster: str | None = None,
    weights: str | None = None,
    seed: int = 0,
    n_jobs: int = -1,
) -> QuantileGraph:
    """Which variables still move one another's quantiles once all the others are held fixed?

    Regresses each quantile of each variable on the rest, and draws an edge where a debiased
    coefficient stands out from all the tests together. Unlike a partial correlation, this finds
    dependence that shows only in the tails. An edge is not a causal claim.

    Parameters
    ----------
    formula
        "~ a + b + c", or "~ ." for every column.
    data
        A data frame, a dict of columns, or the path of a file.
    tau
        A quantile, or a list of them.
    level
        The chance that the graph has no false edge at any quantile.
    spread
        Whether each variable also enters by its distance from its median, which finds edges such
        as "b is volatile when a is extreme in either direction".
    cluster
        One column within whose groups the rows may be dependent, such as the year.
    weights
        A column of sampling weights.
    seed
        The seed of the simulations.
    n_jobs
        The number of workers; -1 is one for each core.

    References
    ----------
    Belloni, Chen and Chernozhukov (2016).

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> a, b, c = np.random.default_rng(0).normal(size=(3, 500))
    >>> data = pd.DataFrame({"a": a, "b": a * b, "c": c})
    >>> edges = el.quantile_graph("~ a + b + c", data, tau=0.9).edges
    >>> edges[["source", "target", "term"]].values.tolist()
    [['a', 'b', 'spread']]
    """
    taus, level = check_quantiles(tau), check_level(level)
    check_count("seed", seed, 0)
    design = build_design(formula, data, weights=weights, cluster=cluster, outcome=False)
    _check_nodes(design, taus)
    terms = ["level", "spread"] if spread else ["level"]
    tests = _all_tests(design, taus, terms, seed, n_jobs)
    facts = {
        "Terms": " and ".join(terms),
        "Weights": weights,
        "Clusters": listing([*design.clusters]),
    }
    return QuantileGraph(
        formula=" ".join(design.model.text.split()),
        nodes=design.d.names,
        taus=taus,
        nobs=design.nobs,
        level=level,
        tests=tests,
        facts={name: value for name, value in facts.items() if value},
        notes=design.notes,
    )


def _all_tests(
    design: Design, taus: list[float], terms: list[str], seed: int, n_jobs: int
) -> pd.DataFrame:
    nodes, values = design.d.names, design.d.array
    w = np.ones(design.nobs) if design.weights is None else design.weights / design.weights.mean()
    columns: Array = values
    if "spread" in terms:
        columns = side_by_side(values, *(spread_term(each, w) for each in values.T))
    labels = pd.MultiIndex.from_product([terms, nodes], names=["term", "source"]).to_frame(False)
    # If no value lies on one side of the median, the distance from it adds nothing.
    varies = columns.std(axis=0) > 1e-6 * np.tile(values.std(axis=0), len(terms))
    sources = {node: labels[varies & (labels["source"] != node)] for node in nodes}
    curves = {
        node: bends(own, columns[:, varies & (labels["source"] == node)], w)
        for node, own in zip(nodes, values.T, strict=True)
    }
    cluster = next(iter(design.clusters.values()), None)
    noise = {tau: simulated_scores(Matrix.with_intercept(columns), w, tau, seed) for tau in taus}
    jobs = []
    for y, each in zip(values.T, sources.values(), strict=True):
        levels = {tau: pivotal_level(scores[:, each.index]) for tau, scores in noise.items()}
        own = each["source"].to_dict()
        jobs.append(partial(node_tests, y, columns, own, curves, levels, w, cluster, seed))
    work = len(nodes) * len(labels) * len(taus) * max(design.nobs / 2_000, 1)
    with Workers(n_jobs, title="Quantile graph", processes=work > WORTH_PROCESSES) as workers:
        results = workers.run(jobs)
    tests = pd.concat(
        sources[node].assign(target=node, tau=tau, estimate=estimates, statistic=statistics)
        for node, result in zip(nodes, results, strict=True)
        for tau, estimates, statistics in zip(
            taus, result.estimates, result.statistics, strict=True
        )
    )[["source", "target", "tau", "term", "estimate", "statistic"]]
    largest = np.max([result.largest for result in results], axis=0)
    tests["pvalue"] = family_wise_pvalues(tests["statistic"].to_numpy(), largest)
    return tests.reset_index(drop=True)


def _check_nodes(design: Design, taus: list[float]) -> None:
    if len(design.model.parts) > 1 or design.effects or not design.model.intercept:
        raise FormulaError("A graph's formula only lists its variables: '~ a + b + c'.")
    if not 2 <= len(design.d) <= MAX_NODES:
        raise FormulaError(f"A graph needs 2 to {MAX_NODES} variables, not {len(design.d):,}.")
    if len(design.clusters) > 1:
        raise FormulaError("quantile_graph clusters by one column only.")
    for name, values in zip(design.d.names, design.d.array.T, strict=True):
        if (count := len(np.unique(values))) < 3:
            raise DataError(
                f"{name} takes only {plural(count, 'value')}, so its quantiles say little. "
                "A quantile graph needs continuous variables; leave it out."
            )
    if len(design.d) < design.nobs:
        kept = LeastSquares(design.d.matrix(), np.empty((design.nobs, 0))).kept
        refuse_explained(np.delete(design.d.names, kept[1:] - 1))
    if design.nobs * min(taus[0], 1 - taus[-1]) < 5:
        raise DataError(
            f"Of the {design.nobs:,} rows, fewer than 5 lie beyond the outermost quantile. "
            "Choose each tau nearer 0.5."
        )
