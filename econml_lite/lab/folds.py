"""Cross-fitting, laid out one fold at a time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..errors import FormulaError, verb
from ..formula.table import Table
from ..inference.printed import Printed
from ..inference.results import Fit
from ..methods.dml.dml import dml
from ..model_frame.build import build_design
from ..report import summary as summaries
from ..report.drawn import Drawn
from ..report.grid import Grid
from ..report.numbers import number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class CrossFitting(Printed, Drawn):
    """One split of DML. `plot()` draws which folds are learned from, and predicted, in each round.

    Attributes
    ----------
    table
        For each round: its rows, its held-out errors, and its own slope with that slope's weight.
    residuals
        Each row's fold, and its outcome and treatment less their out-of-fold predictions.
    fit
        The result of `el.dml` on this split.
    """

    table: pd.DataFrame
    residuals: pd.DataFrame
    fit: Fit

    @property
    def _pooled(self) -> str:
        return f"{number(self.fit.coef.item())} (standard error {number(self.fit.se.item())})"

    def summary(self) -> summaries.Summary:
        note = (
            "Each round learns from the other folds and predicts its own. One regression of "
            f"residual on residual, over all the folds, gives {self._pooled}."
        )
        title = f"Cross-fitting the effect of {self.fit.names[0]} on {self.fit.outcome}"
        return summaries.compose(title, Grid.of(self.table, None, "Round"), [note, *self.fit.notes])

    def _draw(self, ax: "Axes | None") -> "Axes":
        from ..report.plots import lab as lab_plots

        title = f"Cross-fitting the effect of {self.fit.names[0]}: {self._pooled}"
        return lab_plots.folds(self.table["Rows predicted"].to_numpy(), title, ax)


@verb
def cross_fitting(
    formula: str,
    data: Any,
    learner: Any = "lasso",
    *,
    folds: int | str = 5,
    cluster: str | None = None,
    weights: str | None = None,
    seed: int = 0,
    n_jobs: int = -1,
) -> CrossFitting:
    """How can every row be used, when no row may be predicted by a learner that saw it?

    Runs `el.dml` on one split and shows its steps.

    Parameters
    ----------
    formula
        "outcome ~ treatment | controls", with one treatment column.
    data
        A data frame, a file's path, or a name from `el.catalogue()`.
    learner
        As in `el.dml`, but not "auto", which does more than regress residual on residual.
    folds
        A number of folds, or a column of fold labels.
    cluster
        The column whose groups stay whole in the folds.
    weights
        A column of sampling weights.
    seed
        Fixes the folds and the learners.
    n_jobs
        How many learners to fit at once; -1 uses every core.

    Examples
    --------
    >>> lesson = el.lab.cross_fitting("wage ~ female | exp + educ", wages, "linear", folds=3)
    >>> lesson.table["Rows predicted"].tolist()
    [20465, 20465, 20465]
    """
    if not isinstance(cluster, str | None) or isinstance(folds, list | tuple):
        raise FormulaError("This lesson shows one split, with one column of clusters at most.")
    if isinstance(learner, str) and learner == "auto":
        raise FormulaError("'auto' also rebalances the score. Try learner='stack' or 'lasso'.")
    table = Table(data)
    design = build_design(formula, table)
    if len(design.d) != 1 or len(design.z):
        raise FormulaError("This lesson takes one treatment column and no instruments: y ~ d | x.")
    options: dict[str, Any] = {"cluster": cluster, "weights": weights, "n_jobs": n_jobs}
    fit = dml(formula, table, learner=learner, folds=folds, repeats=1, seed=seed, **options)
    left = fit.partialled_out
    assert left is not None
    y, d, fold = np.ravel(left.y), np.ravel(left.x), fit.predictions.iloc[:, 0]
    mass = np.ones(len(y)) if left.weights is None else left.weights
    rows = np.bincount(fold)
    total, yy, dd, dy = (np.bincount(fold, mass * each) for each in (1, y * y, d * d, d * y))
    columns = {
        "Rows learned from": len(y) - rows,
        "Rows predicted": rows,
        "RMSE, outcome": np.sqrt(yy / total),
        "RMSE, treatment": np.sqrt(dd / total),
        "Slope": dy / np.where(dd > 0, dd, np.nan),
        "Weight": dd / dd.sum(),
    }
    rounds = pd.DataFrame(columns, pd.RangeIndex(1, len(rows) + 1, name="round"))
    residuals = pd.DataFrame({"fold": fold + 1, "outcome": y, "treatment": d})
    return CrossFitting(rounds, residuals, fit)
