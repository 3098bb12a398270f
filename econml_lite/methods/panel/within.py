"""A panel's variables net of unit and period effects, and what those leave identified."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ...errors import DataError, dropped_note
from ...inference.partial_out import Targets, check_identified, drop_redundant_instruments, spreads
from ...numerics.least_squares import LeastSquares
from ...numerics.low_rank import LowRankProblem
from ...numerics.matrix import Matrix, check_memory
from ...numerics.panel_stack import Stack, remove_effects, units_and_periods
from ...numerics.rows import Array, side_by_side
from ...numerics.sparse_matrix import SparseMatrix, dummies, scale_rows
from ...numerics.sparse_regression import SparseRegressors
from .panel import Panel

FEWEST_THIN = 100  # dummies; fewer are as quick dense


class WithinPanel(NamedTuple):
    """The outcome and the regressors, net of unit and period effects."""

    y: Array  # units x periods
    stack: Stack  # the treatments first
    names: list[str]
    protected: Array  # for each regressor, whether it must be kept out of any penalty
    notes: list[str]
    places: Array  # of each regressor, in the formula's order

    @property
    def x(self) -> Array:
        """Regressors x units x periods: all but the thin ones."""
        return self.stack.dense

    def labelled(self, slopes: Array) -> pd.Series:
        """The slopes of all the regressors, or of the controls alone, in the formula's order."""
        first = len(self.names) - len(slopes)
        series = pd.Series(slopes, self.names[first:], name="slope")
        return series.iloc[np.argsort(self.places[first:])]


def within_variables(panel: Panel, thin_controls: bool = False) -> WithinPanel:
    """A treatment that is not identified is an error, and such a control is dropped.

    Many dummies of groups stay thin. With `thin_controls`, so do those of a large category.
    """
    design = panel.design
    levels, thin = _group_dummies(panel)
    is_thin = np.arange(len(levels) + len(design.x)) < len(levels)
    if thin_controls and len(design.x) >= FEWEST_THIN and (own := design.x.sparse_rows):
        thin, is_thin[len(levels) :] = sparse.hstack([thin, own.thin], format="csr"), own.is_sparse
    if thin.shape[1] >= FEWEST_THIN and len(is_thin) + 1 < design.nobs - sum(panel.row.shape):
        dense = design.x.select(np.flatnonzero(~is_thin[len(levels) :]))
        if found := _within(panel, levels, dense.blocks(), thin, is_thin):
            return found
    check_memory(panel.row.size, 3 * (1 + len(design.d) + len(is_thin)), "This panel")
    blocks = [thin[:, : len(levels)].toarray()] if levels else []
    found = _within(panel, levels, blocks + design.x.blocks(), None, np.zeros_like(is_thin))
    assert found is not None
    return found


def _within(
    panel: Panel,
    levels: list[str],
    blocks: list[Array],
    thin: sparse.csr_array | None,
    is_thin: Array,
) -> WithinPanel | None:
    """The controls are the groups' `levels` and then the design's, each in `blocks` or in `thin`.

    None if the thin ones are too nearly collinear to stay so.
    """
    design, observed, names = panel.design, panel.observed, levels + panel.design.x.names
    targets, k = Targets.of(replace(design, weights=None)), len(design.d)
    values = side_by_side(targets.values, *blocks) if blocks else targets.values
    check_memory(observed.size, 3 * values.shape[1], "This panel")
    within = remove_effects(panel.wide(values, 0.0), observed)
    if not observed.all():
        within *= observed
    cells = within.reshape(len(within), -1).T
    targets = targets.holding(cells[:, : 1 + k]).check(by="the unit and period effects")
    if k == 1 and not names:
        stack, places = Stack(within[1:]), np.zeros(1)
        return WithinPanel(within[0], stack, design.d.names, np.ones(1, dtype=bool), [], places)

    column = np.where(is_thin, np.cumsum(is_thin) - 1, k + np.cumsum(~is_thin))  # of thin, or cells
    varies = is_thin.copy()
    floor = spreads(values[:, 1 + k :], None)[1]
    varies[~is_thin] = np.linalg.norm(cells[:, 1 + k :], axis=0) > floor
    always = np.r_[: len(levels), len(levels) + design.x.always]
    kept = np.flatnonzero(varies)
    kept = kept[np.argsort(~np.isin(kept, always), kind="stable")]  # of two equal, the first stays
    dense = cells[:, column[kept[~is_thin[kept]]]]
    if thin is None:
        controls = Matrix.with_intercept(dense)
        check_identified(controls, targets)
        if controls.n_columns < design.nobs - sum(observed.shape):
            kept = kept[LeastSquares(controls, cells[:, :0]).kept[1:] - 1]
    else:
        seen, thin = observed.ravel(), _in_cells(panel, thin)
        controls = SparseMatrix(
            dense[seen], thin[seen][:, column[kept[is_thin[kept]]]], is_thin[kept]
        )
        regression = SparseRegressors.of(controls, units_and_periods(observed)).regression(None)
        if regression is None:
            return None
        drop_redundant_instruments(
            targets.holding(regression.residuals(targets.values[seen])).check()
        )
        kept = kept[regression.kept]
    kept = kept[np.lexsort([kept, is_thin[kept]])]
    of_dense, of_thin = column[kept[~is_thin[kept]]], column[kept[is_thin[kept]]]
    dropped = np.setdiff1d(np.arange(len(levels), len(names)), kept)
    return WithinPanel(
        within[0],
        Stack(
            within[np.r_[1 : 1 + k, of_dense]],
            thin[:, of_thin] if thin is not None and len(of_thin) else None,
        ),
        design.d.names + [names[j] for j in kept],
        np.r_[np.ones(k, dtype=bool), np.isin(kept, always)],
        dropped_note("control", [names[j] for j in dropped]),
        np.r_[-k:0, kept],
    )


def _group_dummies(panel: Panel) -> tuple[list[str], sparse.csr_array]:
    """Names and columns for the groups that the unit and period effects do not already hold."""
    design, names, columns = panel.design, [], []
    sides = [design.extra[side].groups() for side in ("unit", "time")] if design.effects else []
    for name, groups in design.effects.items():
        if not any(side.nested_in(groups) for side in sides):
            names += [f"{name} (group {level + 1})" for level in range(1, groups.count)]
            columns.append(dummies(groups.codes, groups.count)[:, 1:])
    if not columns:
        return names, sparse.csr_array((design.nobs, 0))
    return names, sparse.hstack(columns, format="csr")


def _in_cells(panel: Panel, columns: sparse.csr_array) -> sparse.csr_array:
    """A row for every cell, empty where it is not observed."""
    cells = scale_rows(columns[panel.row.ravel()], 1.0 * panel.observed.ravel())
    cells.eliminate_zeros()
    return cells


def check_overlap(panel: Panel, problem: LowRankProblem, treated: Array) -> None:
    alone = problem.out_of_reach() & treated
    if alone.any():
        raise DataError(
            f"No untreated row has controls like those of {panel.named(alone.any(axis=1))} once "
            "treated, so their outcome cannot be predicted. Drop those units, or merge or leave "
            "out the category that only treated rows are in."
        )
