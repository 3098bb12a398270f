"""Do the treated resemble the others in their controls, before and after weighting?"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from ..errors import FormulaError, listing
from ..model_frame.design import Design
from ..model_frame.part import Dummy, Part
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, side_by_side, sums, weighted
from ..numerics.sparse_matrix import SparseMatrix, dummies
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
    names, controls = _varying(design.x)
    sides = part.array[:, 0], 1 - part.array[:, 0]

    # Both columns use the spread before weighting, so that only a change of the means shows.
    means = [_mean(controls, weighted(side, before)) for side in sides]
    variances = [
        controls.column_squares(weighted(side, before), mean) / sums(side, before)
        for side, mean in zip(sides, means, strict=True)
    ]
    spread = np.sqrt(np.mean(variances, axis=0))
    gaps = {"Before": means[0] - means[1]}
    if after is not None:
        treated, others = (_mean(controls, side * after) for side in sides)
        gaps["After"] = treated - others
    group = part.names[0]
    return Balance(
        group,
        pd.DataFrame(gaps, names).div(spread, axis=0),
        pd.DataFrame({f"{group} = 1": means[0], f"{group} = 0": means[1]}, names),
    )


def _varying(controls: Part) -> tuple[list[str], Matrix]:
    """The underlying variables that are not constant, with the categories' dummies sparse."""
    features, variables = controls.underlying_variables(), controls.variables
    is_dummy = np.array([isinstance(each, Dummy) for each in features.values()], dtype=bool)
    numbers = [each for each in features.values() if not isinstance(each, Dummy)]
    dense = side_by_side(np.empty((variables.n_stored, 0)), *numbers)
    thin = [sparse.csr_array((variables.n_stored, 0))]
    for _, run in groupby((f for f in features.values() if isinstance(f, Dummy)), lambda f: f.key):
        category = list(run)
        codes, levels = category[0].codes, [each.level for each in category]
        thin.append(dummies(codes, 1 + max(int(codes.max()), *levels))[:, levels])
    stored = SparseMatrix(dense, sparse.hstack(thin, format="csr"), is_dummy)
    varies = np.empty(len(features), dtype=bool)
    varies[~is_dummy] = np.ptp(dense, axis=0) > 0
    varies[is_dummy] = stored.thin.sum(axis=0) % variables.n_stored > 0
    rows = stored if variables.index is None else stored.take(variables.index)
    return np.array(list(features))[varies].tolist(), rows.select(np.flatnonzero(varies))


def _is_dummy(values: Array) -> bool:
    return set(np.unique(values)) == {0, 1}


def _mean(controls: Matrix, weights: Array) -> Array:
    return controls.crossprod(weights) / weights.sum()
