"""Do the treated resemble the others in their controls, before and after weighting?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..errors import FormulaError, listing
from ..model_frame.design import Design
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, sums, weighted
from ..report import summary as summaries
from ..report.grid import Grid
from .printed import Printed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

IMBALANCE = 0.1  # the usual threshold, in standard deviations


@dataclass(frozen=True, eq=False, repr=False)
class Balance(Printed):
    """For each control, the treated's mean less the others', in standard deviations.

    Attributes
    ----------
    group
        The name of the 0/1 variable.
    differences
        The column "Before" and, if there are weights, "After".
    means
        Each control's mean in each group, before weighting.
    """

    group: str
    differences: pd.DataFrame
    means: pd.DataFrame

    def summary(self) -> summaries.Summary:
        """The means and their standardised differences."""
        last = self.differences.iloc[:, -1]
        apart = last.index[last.abs() > IMBALANCE].tolist()
        when = " after weighting" if last.name == "After" else ""
        titles = {"Before": "Std. difference", "After": "After weighting"}
        return summaries.compose(
            f"Balance of the controls by {self.group}",
            Grid.of(self.means.join(self.differences.rename(columns=titles))),
            [f"More than {IMBALANCE} standard deviations apart{when}: {listing(apart) or 'none'}."],
        )

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        labels: Mapping[str, str] | None = None,
        title: str | None = None,
    ) -> "Axes":
        """Draw the standardised differences, and return the matplotlib axes.

        Parameters
        ----------
        ax
            The axes to draw on; by default, new ones.
        labels
            What to print for a variable.
        title
            Of the plot.
        """
        from ..report.plots import estimates as plots

        return plots.balance(self.differences, ax=ax, labels=labels, title=title)


def balance(design: Design, weights: Array | None = None) -> Balance:
    """`weights` are a method's own, such as inverse propensities, and multiply the design's.

    Without them, it is the design's weights that are put to the test. With an instrument, the
    groups are the instrument's.
    """
    part = design.z if len(design.z) else design.d
    if len(part) != 1 or not len(design.x) or not _is_dummy(np.asarray(part.array)):
        raise FormulaError(
            "balance() compares two groups in their controls. It needs one 0/1 treatment or "
            "instrument, and controls behind the bar: y ~ d | x."
        )
    before, after = None, design.weights
    if weights is not None:
        before, after = design.weights, weighted(weights, design.weights)
    names, stored, index = design.x.underlying()
    controls, sides = Matrix(stored, index), (part.array[:, 0], 1 - part.array[:, 0])

    # Both columns use the spread before weighting, so that only a change of the means shows.
    means = [_mean(controls, weighted(side, before)) for side in sides]
    variances = [
        controls.column_squares(weighted(side, before), mean) / sums(side, before)
        for side, mean in zip(sides, means, strict=True)
    ]
    varies = np.ptp(stored, axis=0) > 0
    spread = np.sqrt(np.mean(variances, axis=0))
    gaps = {"Before": means[0] - means[1]}
    if after is not None:
        treated, others = (_mean(controls, side * after) for side in sides)
        gaps["After"] = treated - others
    group = part.names[0]
    return Balance(
        group,
        pd.DataFrame(gaps, names).div(spread, axis=0)[varies],
        pd.DataFrame({f"{group} = 1": means[0], f"{group} = 0": means[1]}, names)[varies],
    )


def _is_dummy(values: Array) -> bool:
    return set(np.unique(values)) == {0, 1}


def _mean(controls: Matrix, weights: Array) -> Array:
    return controls.crossprod(weights) / weights.sum()
