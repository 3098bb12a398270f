"""Looking before fitting: the design, means by group, densities and the assumed diagram."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from ..errors import DataError, verb
from ..formula.design import Design, build_design
from ..formula.groups import Grouped, by_group
from ..numerics.rows import Array, variances
from ..report.frames import COUNTS, ReportFrame
from ..results import variables_by_role

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRID_POINTS, FINER = 512, 16


@verb
def design(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    cluster: str | Sequence[str] | None = None,
) -> Design:
    """The matrices of a formula: `.outcome`, `.treatments`, `.controls`, `.instruments`.

    Examples
    --------
    >>> list(el.design("wage ~ female | exp + I(exp^2)", wages).controls)
    ['(Intercept)', 'exp', 'I(exp^2)']
    """
    return build_design(formula, data, weights=weights, cluster=cluster, outcome=None)


@verb
def describe(formula: str, data: Any, *, weights: str | None = None) -> ReportFrame:
    """The means of the variables before '~', for everyone and in each group after it.

    A category gets a row for the share of each level. The last row counts observations.

    Examples
    --------
    >>> el.describe("wage + exp ~ female", wages).round(1).loc["wage"].to_dict()
    {'All': 18.4, 'female = 0': 20.1, 'female = 1': 16.3}
    """
    grouped = by_group(formula, data, weights)
    matrix, codes = grouped.variables.matrix(intercept=False), grouped.codes
    sizes = np.bincount(codes)
    mass = sizes if grouped.weights is None else np.bincount(codes, grouped.weights)
    totals = np.column_stack([matrix.group_sums(grouped.weights, codes, len(sizes)), mass])
    totals, counts = np.vstack([totals.sum(axis=0), totals]), np.r_[len(codes), sizes]
    rows = np.vstack([(totals[:, :-1] / totals[:, -1:]).T, counts])
    frame = pd.DataFrame(rows, [*grouped.variables.names, COUNTS], ["All", *grouped.labels])
    return ReportFrame.of(frame if grouped.labels != [""] else frame[["All"]], grouped.notes)


@verb
def density(
    formula: str, data: Any, *, weights: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot the kernel density of one variable in each group: "log(wage) ~ female"."""
    from ..report import plots

    return plots.densities(kernel_densities(by_group(formula, data, weights)), ax)


def kernel_densities(grouped: Grouped) -> pd.DataFrame:
    """Gaussian kernels with Silverman's bandwidth, summed over a fine histogram."""
    if len(grouped.variables) != 1:
        raise DataError("A density needs one numeric variable before '~'.")
    values = grouped.variables.array[:, 0]
    mass = np.ones(len(values)) if grouped.weights is None else grouped.weights
    members = [grouped.codes == code for code in range(len(grouped.labels))]
    widths = [_bandwidth(values[rows], mass[rows]) for rows in members]
    if min(widths) == 0:
        raise DataError(f"{grouped.variables.names[0]} must vary within every group.")
    ends = values.min() - 3 * max(widths), values.max() + 3 * max(widths)
    fine, step = np.linspace(*ends, FINER * (GRID_POINTS - 1) + 1, retstep=True)
    grid, bins, curves = fine[::FINER], np.rint((values - ends[0]) / step).astype(int), {}
    for label, rows, width in zip(grouped.labels, members, widths, strict=True):
        shares = np.bincount(bins[rows], mass[rows], len(fine))
        distance = np.arange(1 - len(fine), len(fine)) * step / width
        kernel = np.exp(-np.minimum(distance**2 / 2, 300)) / (width * np.sqrt(2 * np.pi))
        centred = sliding_window_view(kernel, len(fine))[::-FINER]  # on each point of the grid
        curves[label] = np.vecdot(centred, shares) / shares.sum()
    return pd.DataFrame(curves, pd.Index(grid, name=grouped.variables.names[0]))


def _bandwidth(values: Array, mass: Array) -> float:
    sd = np.sqrt(variances(values, mass))
    low, high = np.quantile(values, [0.25, 0.75], weights=mass, method="inverted_cdf")
    return 0.9 * (min(sd, (high - low) / 1.34) or sd) * (mass.sum() ** 2 / (mass @ mass)) ** -0.2


@verb
def diagram(formula: str, data: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the causal diagram under which the formula's coefficient is an effect."""
    from ..report import diagrams

    return diagrams.causal_diagram(variables_by_role(build_design(formula, data)), ax)
