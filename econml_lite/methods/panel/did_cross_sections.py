"""Group-time effects when each period samples different individuals."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.special import expit

from ...errors import DataError, dropped_note, listing, plural
from ...numerics.least_squares import LeastSquares
from ...numerics.logistic import logistic
from ...numerics.matrix import Matrix, check_memory
from ...numerics.progress import tracked
from ...numerics.rows import Array
from .did_cells import Averages, Cells, Effects
from .did_contrast import Contrast, Wave, contrast
from .did_doubly_robust import pull_on_logit
from .did_group_time import Rules
from .did_sample import Sample


@dataclass(frozen=True, eq=False)
class CrossSections:
    cells: Cells
    estimates: Array  # cohorts x periods
    influence: sparse.csr_array  # cells x members
    pull: sparse.csr_array
    cohort: Array  # of each member, or -1
    weights: Array  # of each member
    compared: Array  # the members that stand in for treated ones after adoption
    used: Array  # rows of the sample

    def average(self, averages: Averages) -> Effects:
        count, labels, shares = len(averages.keys), averages.labels, self.cells.shares(averages)
        check_memory(len(self.cohort), 4 * count, "Without cluster=, this many effects")
        g, t = np.nonzero(labels >= 0)
        at = labels[g, t]
        mix = sparse.csr_array((shares[g, t], (at, g * labels.shape[1] + t)), (count, labels.size))
        estimates = mix @ self.estimates.ravel()
        # A cohort counts as its share of all the rows, and that share is estimated too.
        excess = np.zeros((count, len(labels) + 1))
        distance = self.estimates[g, t] - estimates[at]
        np.add.at(excess, (at, g), shares[g, t] / self.cells.sizes[g, t] * distance)
        influence = (mix @ self.influence).toarray() + excess[:, self.cohort] * self.weights
        return Effects(estimates, influence, (mix @ self.pull).toarray())


def compare_cross_sections(
    sample: Sample, rules: Rules, clip: float | None, unshrink: bool
) -> tuple[CrossSections, list[str]]:
    """Every cell's effect, and notes on how they were made."""
    n_periods, n_members = len(sample.periods), sample.n_members
    dates, date = np.unique(sample.adoption[sample.group], return_inverse=True)
    order = np.argsort(key := date * n_periods + sample.period, kind="stable")
    counts = np.bincount(key, minlength=len(dates) * n_periods)
    rows_in = np.split(order, np.cumsum(counts)[:-1])  # for each date of adoption and period
    counts = counts.reshape(-1, n_periods)
    adopting = np.flatnonzero((dates > rules.anticipation) & (dates < n_periods))

    shape = len(adopting), n_periods
    (estimates, sizes), (lone, exact) = np.zeros((2, *shape)), np.zeros((2, *shape), dtype=bool)
    baselines = np.zeros(len(adopting), dtype=int)
    used, compared = np.zeros(len(key), dtype=bool), np.zeros(n_members, dtype=bool)
    influence, pull = _ByMember(sample), _ByMember(sample)
    comparer = _Comparer(sample, clip, unshrink)
    for g, own in enumerate(tracked(adopting.tolist(), "Cohorts")):
        start, size = dates[own], sample.weights[date == own].sum()
        clean = np.broadcast_to(rules.clean(dates, start, n_periods), counts.T.shape)
        seen = (counts[own] > 0) & counts[clean[0]].any(axis=0)
        baseline = np.flatnonzero(seen[: start - rules.anticipation])
        if not len(baseline):
            continue
        baseline = baseline if rules.from_mean else baseline[-1:]
        baselines[g] = baseline[-1]
        for t in np.flatnonzero(counts[own]).tolist():
            signs = (np.arange(n_periods) == t) - np.isin(range(n_periods), baseline) / len(
                baseline
            )
            periods, others = np.flatnonzero(signs), np.flatnonzero(clean[t])
            if not counts[others][:, [t, *periods]].any(axis=0).all():
                continue
            sizes[g, t] = size
            if not len(periods):  # the baseline itself
                continue
            ones = [rows_in[own * n_periods + s] for s in periods]
            zeros = [np.concatenate([rows_in[j * n_periods + s] for j in others]) for s in periods]
            rows, found = comparer.compare(start, signs[periods], ones, zeros)
            estimates[g, t], exact[g, t], used[rows] = found.estimate, found.is_exact, True
            lone[g, t] = any(map(sample.is_one_cluster, zeros))
            influence.add(g * n_periods + t, rows, found.influence)
            pull.add(g * n_periods + t, rows, found.pull)
            if t >= start:
                compared[sample.member[np.concatenate(zeros)]] = True

    cohort = np.full(n_members, -1)
    cohort[sample.member] = np.where(np.isin(date, adopting), np.searchsorted(adopting, date), -1)
    cells = Cells(dates[adopting], baselines, counts[adopting], sizes, lone, exact)
    weights = np.bincount(sample.member, sample.weights, n_members)
    matrices = influence.matrix(sizes.size), pull.matrix(sizes.size)
    result = CrossSections(cells, estimates, *matrices, cohort, weights, compared, used)
    return result, comparer.notes()


@dataclass(eq=False)
class _ByMember:
    """Gathers rows' values into a sparse matrix of cells x members."""

    sample: Sample
    entries: list[tuple[Array, Array, Array]] = field(default_factory=list)

    def add(self, cell: int, rows: Array, values: Array) -> None:
        members, count = self.sample.member[rows], self.sample.n_members
        if count < len(rows):
            members, values = np.arange(count), np.bincount(members, values, count)
        kept = values != 0
        self.entries.append((np.full(kept.sum(), cell), members[kept], values[kept]))

    def matrix(self, n_cells: int) -> sparse.csr_array:
        shape = n_cells, self.sample.n_members
        if not self.entries:
            return sparse.csr_array(shape)
        cells, members, values = map(np.concatenate, zip(*self.entries, strict=True))
        return sparse.csr_array((values, (cells, members)), shape)


@dataclass(eq=False)
class _Comparer:
    """Fits the models behind one cell after another, and remembers what is to be said of them."""

    sample: Sample
    clip: float | None
    unshrink: bool
    clipped: set[int] = field(default_factory=set)  # rows
    small: set[int] = field(default_factory=set)  # cohorts that got no propensity model
    informative: set[int] = field(default_factory=set)  # controls that vary in some comparison

    def compare(
        self, start: int, signs: Array, ones: list[Array], zeros: list[Array]
    ) -> tuple[Array, Contrast]:
        sample, pieces = self.sample, [*ones, *zeros]
        rows, ends = np.concatenate(pieces), np.cumsum([0, *map(len, pieces)])
        parts = [slice(*pair) for pair in pairwise(ends)]
        waves = list(map(Wave, signs, parts[: len(ones)], parts[len(ones) :]))
        d, weights = 1.0 * (np.arange(len(rows)) < ends[len(ones)]), sample.weights[rows]
        x, propensity = self._controls(rows), None
        if x.shape[1] > 1:
            propensity = self._propensity(start, rows, x, d)
        odds = np.ones(len(rows)) if propensity is None else propensity / (1 - propensity)
        try:
            found, terms = contrast(sample.y[rows], x, weights, d, odds, waves, self.unshrink)
        except DataError as error:
            raise DataError(f"For those who adopt in {sample.periods[start]}: {error}") from None
        if propensity is not None:
            moved = pull_on_logit(
                Matrix.with_intercept(x[:, 1:]), d, propensity, weights, terms[:, None]
            )
            found = found._replace(influence=found.influence - moved[:, 0])
        return rows, found

    def _controls(self, rows: Array) -> Array:
        """A constant, and the controls that vary in these rows, on one scale."""
        design = self.sample.design
        if not len(design.x):
            return np.ones((len(rows), 1))
        matrix = Matrix.with_intercept(x := design.x.array[self.sample.rows[rows]])
        kept = LeastSquares(matrix, x[:, :0]).kept[1:] - 1
        self.informative.update(kept.tolist())
        x = x[:, kept] - x[:, kept].mean(axis=0)
        return np.c_[np.ones(len(rows)), x / x.std(axis=0)]

    def _propensity(self, start: int, rows: Array, x: Array, d: Array) -> Array | None:
        from ...debiasing.repeats import clip_bounds

        if d.sum() < 2 * x.shape[1]:
            self.small.add(start)
            return None
        controls, weights = Matrix.with_intercept(x[:, 1:]), self.sample.weights[rows]
        fitted = expit(controls.matvec(logistic(controls, d, weights)))
        propensity = np.clip(fitted, *clip_bounds(self.clip, weights @ d / weights.sum()))
        self.clipped.update(rows[propensity != fitted].tolist())
        return propensity

    def notes(self) -> list[str]:
        columns = enumerate(self.sample.design.x.names)
        notes = dropped_note("control", [name for j, name in columns if j not in self.informative])
        if self.clipped:
            rows = plural(len(self.clipped), "row")
            notes.append(f"Propensities near 0 or 1 were clipped for {rows}.")
        if self.small:
            notes.append(
                "Some comparisons have under two rows for each coefficient that adopt in "
                f"{listing(list(self.sample.periods[sorted(self.small)]))}, so there the controls "
                "adjust the trend, but there is no propensity model."
            )
        return notes
