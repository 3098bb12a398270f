"""One variable against another, with the line that least squares fits."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import DataError, FormulaError, check_count, verb
from ...formula.table import Table
from ...formula.values import Factor, spell
from ...inference.partial_out import absorb_effects
from ...model_frame.build import build_design
from ...model_frame.design import Design
from ...model_frame.subsets import rows_where
from ...numerics.least_squares import LeastSquares
from ...numerics.rows import Array
from ...report.labels import Labels, checked_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_GROUPS = 8  # the colours that can be told apart


@verb
def scatter(
    formula: str,
    data: Any,
    *,
    by: str | None = None,
    bins: int | None = None,
    text: str | None = None,
    subset: str | None = None,
    weights: str | None = None,
    labels: Labels = None,
    title: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """How does the outcome move with one variable? Draws the points and their fitted line.

    Controls are removed from both variables, and the means are added back, so the slope is that
    of `el.ols`. With controls, a bend in the points is a hint and no more: they are residuals.

    Parameters
    ----------
    formula
        "outcome ~ variable", or "outcome ~ variable | controls".
    data
        A data frame, a file's path, or a name from `el.catalogue()`.
    by
        A column of up to eight groups. Each gets a colour and a regression of its own.
    bins
        Draw the means of this many bins of about equal size. By default there are 40 above 2,000
        rows, and 0 draws every row.
    text
        A column, such as the countries' names, to write in place of the dots.
    subset
        A condition on the rows, such as "age > 30".
    weights
        The column of sampling weights, for the line, the bins' means and the dots' sizes.
    labels
        What to print for a variable, as in `el.table`.
    title
        Above the plot.
    ax
        The matplotlib axes to draw on. By default, a new figure's.
    """
    from ...report.plots import estimates as plots
    from ...report.plots.style import reworded

    if bins is not None:
        check_count("bins", bins, 0)
    if bins and text is not None:
        raise FormulaError("text= names single rows, and bins= averages them. Drop one.")
    table = Table(data)
    names = checked_labels(labels, table.variable_labels)
    if subset is not None:
        table = table.take(rows_where(subset, table))
    columns = {option: name for option, name in [("by", by), ("text", text)] if name is not None}

    def design_of(part: Table) -> Design:
        design = build_design(formula, part, weights=weights, labels=columns, adjust_groups=True)
        if len(design.d) != 1 or len(design.z) or not design.model.intercept:
            raise FormulaError(
                "A scatter plot takes one numeric variable, an intercept and no instruments: "
                "'y ~ x', or 'y ~ x | controls'. Groups go in by=."
            )
        return design

    whole = design_of(table)
    designs = {"": whole}
    if by is not None:
        designs = {name: design_of(table.take(rows)) for name, rows in _groups(whole, by).items()}
    clouds = {}
    for name, design in designs.items():
        x, y, slope = _adjusted(design, name)
        mass = np.ones(design.nobs) if design.weights is None else design.weights
        clouds[name] = plots.Cloud(x, y, mass, slope, _texts(design.extra.get("text")))
    if bins is None:
        bins = plots.BINS if whole.nobs > plots.MAX_POINTS and text is None else 0
    adjusted = ", given the controls" if len(whole.x) or whole.effects else ""
    across, up = whole.d.names[0] + adjusted, whole.outcome_name + adjusted
    note = "Means within bins" if bins else ""
    if weights is not None:
        note = f"{note}, weighted by {weights}" if bins else f"Weighted by {weights}"
    return reworded(plots.clouds(clouds, across, up, note, bins, ax), names, title)


def _groups(design: Design, by: str) -> dict[str, Array]:
    """Each group's positions in the data."""
    factor = design.extra["by"]
    assert isinstance(factor, Factor)
    if len(used := factor.used()) > MOST_GROUPS:
        raise DataError(
            f"by={by!r} has {len(used):,} groups, and a plot can tell {MOST_GROUPS} apart. "
            "Merge some, or cut a number into bins in a new column."
        )
    rows = np.arange(design.nobs) if design.rows is None else design.rows
    return {f"{by} = {spell(factor.levels[code])}": rows[factor.codes == code] for code in used}


def _texts(names: Any) -> list[str]:
    return [] if names is None else [spell(names.levels[code]) for code in names.codes]


def _adjusted(design: Design, group: str) -> tuple[Array, Array, float]:
    """The variable and the outcome without the controls, at their own means, and the slope."""
    within = absorb_effects(design)
    targets = within.targets
    controls = LeastSquares(
        within.design.x.matrix(design.intercept), targets.values, design.weights
    )
    try:
        left = targets.holding(controls.residuals).check(by="the controls")
    except DataError as error:
        raise DataError(f"Where {group}: {error}" if group else str(error)) from None
    x, y = left.d[:, 0], left.y
    slope = np.average(x * y, weights=design.weights) / np.average(x * x, weights=design.weights)
    x_mean, y_mean = np.average([design.d.array[:, 0], design.y], axis=1, weights=design.weights)
    return x + x_mean, y + y_mean, float(slope)
