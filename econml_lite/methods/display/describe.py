"""Looking before fitting: the design, statistics by group, densities and the assumed diagram."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...errors import DataError, FormulaError, check_positive, verb
from ...formula.table import Table
from ...inference.results import variables_by_role
from ...inference.variances.base import Variance
from ...model_frame.build import build_design
from ...model_frame.design import Design
from ...numerics.density import FARTHEST, kernel_density, rule_of_thumb
from ...numerics.progress import progress
from ...report.frames import ReportFrame
from ...report.labels import Labels, checked_labels
from . import summaries
from .groups import Grouped, by_group, read_groups

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NARROWEST = 1 / 50  # of Silverman's bandwidth


@verb
@progress("design")
def design(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    cluster: str | Sequence[str] | None = None,
) -> Design:
    """The matrices of a formula: `.outcome`, `.treatments`, `.controls`, `.instruments`.

    Parameters
    ----------
    formula
        "outcome ~ treatments | controls | instruments". The outcome may be left out.
    data
        A data frame, a file's path, or a name from `el.catalogue()`.
    weights, cluster
        Columns, as in `el.ols`. Rows that lack them are dropped, as a fit would drop them.

    Examples
    --------
    >>> list(el.design("wage ~ female | exp + I(exp^2)", wages).controls)
    ['(Intercept)', 'exp', 'I(exp^2)']
    """
    return build_design(formula, data, weights=weights, cluster=cluster, outcome=None, offset=True)


@verb
@progress("describe")
def describe(
    formula: Any,
    data: Any = None,
    *,
    statistics: str | Sequence[str | float] | None = None,
    difference: bool = False,
    subset: str | Mapping[str, str | None] | None = None,
    common_sample: bool | None = None,
    weights: str | None = None,
    cluster: str | Sequence[str] | None = None,
    strata: str | None = None,
    vcov: str | Variance = "robust",
) -> ReportFrame:
    """What do the variables look like, for everyone and in each group?

    A category gets a row for the share of each level. The result is a frame, whose `.table()` can
    be saved for a paper.

    Parameters
    ----------
    formula
        "variables ~ groups", or "~ variables" for no groups. Or the data alone, for every column.
    data
        A data frame, a file's path, or a name from `el.catalogue()`.
    statistics
        Any of "n", "mean", "sd", "min", "median" and "max", and quantiles such as 0.25. The
        default is the mean, or all six for data alone.
    difference
        Add each group's mean less the first group's, with its standard error.
    subset
        A condition, such as "age > 30". Or a dict from a column's title to its condition, in
        place of groups, where None is every row.
    common_sample
        Whether to use only the rows that have every variable, as a fit would. That is the default
        with a formula. Otherwise each variable uses all the rows that have it.
    weights
        The column of sampling weights.
    cluster, strata, vcov
        For the errors of differences, as in `el.ols`. Without clusters, "robust" is HC2, which
        gives the error of Welch's test.

    Examples
    --------
    >>> el.describe("wage + exp ~ female", wages).round(1).loc["wage"].to_dict()
    {'All': 18.4, 'female = 0': 20.1, 'female = 1': 16.3}
    """
    is_alone = data is None
    if is_alone and isinstance(formula, str) and "~" in formula and not Path(formula).suffix:
        raise FormulaError("describe() needs the data too: el.describe(formula, data).")
    if not is_alone and not isinstance(formula, str):
        raise FormulaError("The formula comes first: el.describe('wage + exp ~ female', data).")
    table = Table(formula if is_alone else data)
    notes: list[str] = []
    reserved = [weights, strata, *(cluster if isinstance(cluster, list | tuple) else [cluster])]
    if is_alone:
        formula, notes = summaries.every_column(table, reserved)
    model = read_groups(formula, table, reserved)
    if difference and not model.effects:
        raise FormulaError("A difference needs groups: el.describe('wage ~ female', ...).")
    if not difference and (cluster, strata, vcov) != (None, None, "robust"):
        raise FormulaError("cluster, strata and vcov are for the errors of difference=True.")
    if isinstance(subset, Mapping) and (model.effects or not subset):
        raise FormulaError(
            "A dict of subsets takes the place of groups. Write '~ wage + exp' with "
            "subset={'All': None, 'Young': 'age < 30'}."
        )
    if statistics is None:
        statistics = list(summaries.NAMES) if is_alone else "mean"
    return summaries.described(
        model,
        table,
        summaries.Request(summaries.checked(statistics), difference, subset, notes),
        common_sample=not is_alone if common_sample is None else common_sample,
        weights=weights,
        cluster=cluster,
        strata=strata,
        vcov=vcov,
    )


@verb
def density(
    formula: str,
    data: Any,
    *,
    bandwidth: float | Sequence[float] | None = None,
    weights: str | None = None,
    labels: Labels = None,
    title: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """How is a variable distributed? Draws its kernel density in each group.

    Parameters
    ----------
    formula
        "variable ~ groups", such as "log(wage) ~ female"; or "~ variable".
    data
        A data frame, a file's path, or a name from `el.catalogue()`.
    bandwidth
        The standard deviation of the Gaussian kernel, in the variable's units. A list draws a
        curve for each. By default each group gets Silverman's rule of thumb. The title states it.
    weights
        The column of sampling weights.
    labels
        What to print for a variable, as in `el.table`.
    title
        Above the plot.
    ax
        The matplotlib axes to draw on. By default, a new figure's.
    """
    from ...report.plots import estimates as plots
    from ...report.plots.style import reworded

    table = Table(data)
    names = checked_labels(labels, table.variable_labels)
    grouped = by_group(read_groups(formula, table, [weights]), table, weights=weights)
    curves, note = kernel_densities(grouped, bandwidth)
    return reworded(plots.densities(curves, note, ax), names, title)


def kernel_densities(grouped: Grouped, bandwidth: Any) -> tuple[dict[str, pd.Series], str]:
    """Each curve, under a label that owns up to any sizeable share left out; and their title."""
    if len(grouped.variables) != 1:
        raise DataError("A density needs one numeric variable before '~'.")
    is_list = pd.api.types.is_list_like(bandwidth) and len(bandwidth) > 0
    given = list(bandwidth) if is_list else [] if bandwidth is None else [bandwidth]
    for width in given:
        check_positive("bandwidth", width)
    (name,), values = grouped.variables.names, grouped.variables.array[:, 0]
    mass = np.ones(len(values)) if grouped.weights is None else grouped.weights
    curves, rules = {}, []
    for code, group in enumerate(grouped.labels):
        rows = grouped.codes == code
        own = values[rows], mass[rows]
        if np.ptp(own[0]) == 0:
            raise DataError(f"{name} must vary within every group.")
        rule, median = rule_of_thumb(*own)
        rules.append(rule)
        for width in given or [rule]:
            if width < NARROWEST * rule:
                raise DataError(
                    f"bandwidth={width:g} is too narrow to draw: it is in the units of {name}, for "
                    f"which Silverman's rule gives {rule:.3g}. The limit is a fiftieth of that."
                )
            grid, height, far = kernel_density(*own, width, median, FARTHEST * max(width, rule))
            label = f"{group}, bandwidth {width:g}".removeprefix(", ") if is_list else group
            label = f"{label} ({far:.0%} far off the axis)".strip() if far >= 0.01 else label
            curves[label] = pd.Series(height, pd.Index(grid, name=name))
    used = " to ".join(dict.fromkeys(f"{each:.3g}" for each in (min(rules), max(rules))))
    if is_list:
        return curves, f"Silverman's rule gives {used}"
    return curves, f"Bandwidth {given[0]:g}" if given else f"Bandwidth {used}, by Silverman's rule"


@verb
def diagram(
    formula: str,
    data: Any,
    *,
    randomised: bool = False,
    labels: Labels = None,
    title: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the causal diagram under which the formula's coefficient is an effect.

    Parameters
    ----------
    formula
        "outcome ~ treatments | controls | instruments".
    data
        A data frame, a file's path, or a name from `el.catalogue()`.
    randomised
        Whether a lottery set the treatment, or the instrument if there is one. The controls then
        have no arrow to it.
    labels
        What to print for a variable, as in `el.table`.
    title
        Above the plot.
    ax
        The matplotlib axes to draw on. By default, a new figure's.
    """
    from ...report.plots import diagrams
    from ...report.plots.style import reworded

    model = build_design(formula, data)
    names = checked_labels(labels, model.table.variable_labels)
    drawn = diagrams.causal_diagram(variables_by_role(model), ax, randomised)
    return reworded(drawn, names, title)
