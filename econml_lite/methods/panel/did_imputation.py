"""The imputation estimator (Borusyak, Jaravel and Spiess 2024).

Group effects, period effects and the controls are fitted to the untreated rows alone. A treated
row's effect is its outcome less their prediction.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse

from ...errors import DataError, dropped_note, listing
from ...model_frame.part import Part
from ...numerics.matrix import check_memory
from ...numerics.rows import Array, Groups
from ...numerics.sparse_matrix import dummies
from .completion_solver import linked
from .did_cells import Averages, Cells, Effects, in_one_cluster
from .did_sample import Sample
from .did_untreated_fit import UntreatedFit


@dataclass(frozen=True, eq=False)
class Imputation:
    sample: Sample
    fit: UntreatedFit
    cells: Cells
    cell: Array  # of each row: cohort * periods + period, or -1 if it is in none
    cohorts_are_fixed: bool  # whether errors leave out how effects differ from cell to cell
    compared: Array  # the members with an untreated row while others are treated
    used: Array  # rows of the sample

    def average(self, averages: Averages) -> Effects:
        sample, count = self.sample, len(averages.keys)
        check_memory(sample.n_members, 4 * count, "This many effects")
        label = np.append(averages.labels, -1)[self.cell]
        rows = np.flatnonzero(label >= 0)
        label, member = label[rows], sample.member[rows]
        shares = sample.weights[rows] / averages.total(self.cells.sizes)[label]

        def by_member(values: Array) -> Array:
            totals = np.bincount(
                label * sample.n_members + member, values, count * sample.n_members
            )
            return totals.reshape(count, -1)

        treated, imputed = by_member(shares), self.fit.weights[rows] == 0
        shares, gaps = shares * imputed, self.fit.residual[rows]
        estimates = np.bincount(label, shares * gaps, count)
        typical = estimates[label]
        if self.cohorts_are_fixed:
            cell, squares = self.cell[rows], sample.weights[rows] ** 2
            typical = np.bincount(cell, squares * gaps)[cell] / np.bincount(cell, squares)[cell]
        mix = sparse.csr_array((shares, (label, rows)), (count, len(self.cell)))
        influence = by_member(shares * (gaps - typical)) - self.fit.influence_on_predictions(mix)

        # An untreated row has no effect to impute. Averages of those are by event time.
        if not imputed.all():
            at, first = np.unique(label[~imputed], return_index=True)
            since = self.cells.since.ravel()[self.cell[rows[~imputed][first]]]
            estimates[at], influence[at] = self._leads(since)
        # The errors count the members that move an effect, and rounding must not add to those.
        influence[np.abs(influence) < 1e-11 * np.abs(influence).max(axis=1, keepdims=True)] = 0
        return Effects(estimates, influence, treated)

    def _leads(self, since: Array) -> tuple[Array, Array]:
        """The coefficients of these event times among untreated rows, and the members' influence.

        They are measured from the last such time. If every group adopts, from the first as well.
        """
        event = np.append(self.cells.since, 0)[self.cell] * (self.fit.weights > 0)
        times = np.unique(event[event < 0])[-2::-1]
        leads = dummies(-np.minimum(event, 0), 1 - event.min())[:, -times]
        coef, influence = self.fit.with_dummies(leads)
        chosen = since[:, None] == times
        return chosen @ coef, chosen @ influence


def impute(
    sample: Sample, anticipation: int, cohorts_are_fixed: bool
) -> tuple[Imputation, list[str]]:
    """The fit to the untreated rows, and notes on it."""
    n_periods, start = len(sample.periods), sample.adoption[sample.group]
    adopts = start < n_periods
    untreated = ~adopts | (sample.period < start - anticipation)
    controls = _Controls.of(sample)
    fit, notes = UntreatedFit(sample, controls.x, controls.categories, untreated), controls.notes
    seen = np.zeros((len(sample.groups), n_periods), dtype=bool)
    seen[sample.group[untreated], sample.period[untreated]] = True
    used = untreated | linked(seen)[sample.group, sample.period]
    if (alone := fit.out_of_reach() & used & ~untreated).any():
        raise DataError(
            f"No untreated row has controls like those of {sample.named(sample.group[alone])} once "
            "treated, so their outcome cannot be predicted. Drop them, or merge or leave out the "
            "category that only treated rows are in."
        )
    kept = {*controls.of_x[fit.kept], *controls.of_categories[fit.kept_categories]}
    names = enumerate(sample.design.x.names)
    notes += dropped_note("control", [name for j, name in names if j not in kept])

    starts = np.unique(start[adopts & used])
    cell = np.where(adopts & used, np.searchsorted(starts, start) * n_periods + sample.period, -1)
    counts, sizes = (
        np.bincount(cell + 1, each, len(starts) * n_periods + 1)[1:].reshape(-1, n_periods)
        for each in (None, sample.weights)
    )
    check_memory(sample.n_members, n_periods // 8, "This model")
    standing_in = np.zeros((n_periods, sample.n_members), dtype=bool)
    standing_in[sample.period[untreated], sample.member[untreated]] = True
    after = np.arange(n_periods) >= starts[:, None] - anticipation
    lone = in_one_cluster(standing_in, sample.clusters) & after
    cells = Cells(starts, starts - 1 - anticipation, counts, sizes, lone)
    compared = standing_in[(after & (sizes > 0)).any(axis=0)].any(axis=0)
    found = Imputation(sample, fit, cells, cell, cohorts_are_fixed, compared, used)
    return found, notes


@dataclass(frozen=True, eq=False)
class _Controls:
    """The columns to fit, and the control that each comes from.

    A group's own effect would swallow a control that never changes, so that one gets a slope in
    each period: as in the other estimator, trends may differ with it.
    """

    x: Array
    of_x: Array
    categories: sparse.csr_array
    of_categories: Array
    notes: list[str]

    @classmethod
    def of(cls, sample: Sample) -> "_Controls":
        part, later = sample.design.x.take(sample.rows), np.arange(1, len(sample.periods))
        first_row = Groups(sample.group, len(sample.groups)).examples()[sample.group]
        categories, of_categories = _category_columns(part, len(sample.rows))
        of_x = np.setdiff1d(np.arange(len(part)), of_categories)
        x = part.select(of_x).array if len(of_x) else np.zeros((len(sample.rows), 0))

        moving = (x != x[first_row]).any(axis=0)
        fixed = ~moving & (np.ptp(x, axis=0) > 0)
        names = of_x[fixed]
        of_x = np.r_[of_x[moving], np.repeat(of_x[fixed], len(later))]
        check_memory(len(x), 4 * len(of_x), "A slope in each period for controls that never change")
        centred = x[:, fixed] - x[:, fixed].mean(axis=0)
        by_period = centred[:, :, None] * (sample.period[:, None] == later)[:, None]
        x = np.c_[x[:, moving], by_period.reshape(len(x), -1)]

        moving = abs(categories - categories[first_row]).sum(axis=0) > 0
        fixed = ~moving & (categories.max(axis=0) != categories.min(axis=0)).toarray().ravel()
        names = np.sort(np.r_[names, of_categories[fixed]])
        of_categories = np.r_[of_categories[moving], np.tile(of_categories[fixed], len(later))]
        by_periods = _in_each_period(categories[:, fixed], sample.period, len(sample.periods))
        categories = sparse.hstack([categories[:, moving], by_periods], format="csr")

        notes = []
        if len(names):
            listed = listing([part.names[j] for j in names])
            notes.append(f"Controls that never change get a slope in each period: {listed}.")
        return cls(x, of_x, categories, of_categories, notes)


def _in_each_period(columns: sparse.csr_array, period: Array, count: int) -> sparse.csr_array:
    """A copy of the columns for each period but the first, which is zero in the others."""
    width, entries = columns.shape[1], columns.tocoo()
    at = entries.row, period[entries.row] * width + entries.col
    return sparse.csr_array((entries.data, at), (len(period), count * width))[:, width:]


def _category_columns(part: Part, n_rows: int) -> tuple[sparse.csr_array, Array]:
    """The columns that are made of categories alone, and their positions."""
    blocks, positions = [sparse.csr_array((n_rows, 0))], []
    for keys, own in part.categories().items():
        levels = (Groups.of(part.variables.per_row(key).codes) for key in sorted(keys))
        cells = reduce(Groups.crossed, levels)
        blocks.append(sparse.csr_array(part.select(own).take(cells.examples()).array)[cells.codes])
        positions += own
    return sparse.hstack(blocks, format="csr"), np.array(positions, dtype=int)
