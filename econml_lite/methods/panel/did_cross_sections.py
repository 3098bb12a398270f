"""Group-time effects when each period samples different individuals."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...errors import DataError, dropped_note, listing, plural
from ...numerics.families import LOGIT
from ...numerics.least_squares import LeastSquares
from ...numerics.logistic import logistic
from ...numerics.matrix import Matrix, check_memory
from ...numerics.progress import tracked
from ...numerics.rows import Array, take_rows
from .did_cells import Averages, Cells, Effects
from .did_contrast import Contrast, Mean, Wave, contrast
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
    used, compared = np.zeros((2, *counts.shape), dtype=bool)
    terms, comparer = _Terms(sample), _Comparer(sample, clip, unshrink)

    @cache
    def side(among: tuple[int, ...], period: int) -> _Side:
        return _Side([rows_in[j * n_periods + period] for j in among], terms, unshrink)

    for g, own in enumerate(tracked(adopting.tolist(), "Cohorts")):
        start, size = dates[own], sample.weights[date == own].sum()
        clean = np.broadcast_to(rules.clean(dates, start, n_periods), counts.T.shape)
        seen = (counts[own] > 0) & counts[clean[0]].any(axis=0)
        baseline = np.flatnonzero(seen[: start - rules.anticipation])
        if not len(baseline):
            continue
        baseline = baseline if rules.from_mean else baseline[-1:]
        baselines[g] = baseline[-1]
        to_baseline = np.isin(range(n_periods), baseline) / len(baseline)
        for t in np.flatnonzero(counts[own]).tolist():
            signs = (np.arange(n_periods) == t) - to_baseline
            periods, others = np.flatnonzero(signs), np.flatnonzero(clean[t])
            if not counts[others[:, None], [t, *periods]].any(axis=0).all():
                continue
            sizes[g, t] = size
            if not len(periods):  # the baseline itself
                continue
            ones = [side((own,), s) for s in periods.tolist()]
            zeros = [side(tuple(others.tolist()), s) for s in periods.tolist()]
            cell, signs = g * n_periods + t, signs[periods]
            if len(sample.design.x) or any(each.mean.has_exact_row for each in ones):
                rows, found = comparer.compare(start, signs, ones, zeros)
                estimates[g, t], exact[g, t] = found.estimate, found.is_exact
                terms.count(cell, terms.add(rows, found.influence, found.pull), 1, True)
            else:  # cells share their sides' means, so each row is read once
                for sign, one, zero in zip(signs, ones, zeros, strict=True):
                    estimates[g, t] += sign * (one.mean.estimate - zero.mean.estimate)
                    exact[g, t] |= zero.mean.is_exact
                    terms.count(cell, one.mean.term, sign, True)
                    terms.count(cell, zero.mean.term, -sign, False)
            lone[g, t] = any(each.is_one_cluster for each in zeros)
            used[own, periods] = used[others[:, None], periods] = True
            compared[others[:, None], periods] |= t >= start

    cohort = np.full(n_members, -1)
    cohort[sample.member] = np.where(np.isin(date, adopting), np.searchsorted(adopting, date), -1)
    cells = Cells(dates[adopting], baselines, counts[adopting], sizes, lone, exact)
    weights = np.bincount(sample.member, sample.weights, n_members)
    stands_in = np.bincount(sample.member, compared.ravel()[key], n_members) > 0
    result = CrossSections(
        cells, estimates, *terms.matrices(sizes.size), cohort, weights, stands_in, used.ravel()[key]
    )
    return result, comparer.notes()


@dataclass(eq=False)
class _Terms:
    """The terms that the cells' effects are sums of, each with its influence and pull by member."""

    sample: Sample
    entries: list[tuple[Array, Array, Array]] = field(default_factory=list)
    uses: list[tuple[int, int, float, bool]] = field(default_factory=list)

    def add(self, rows: Array, influence: Array, pull: Array) -> int:
        """A new term, and its number."""
        members, count = self.sample.member[rows], self.sample.n_members
        if count < len(rows):
            influence, pull = (np.bincount(members, each, count) for each in (influence, pull))
            members = np.arange(count)
        kept = (influence != 0) | (pull != 0)
        self.entries.append((members[kept], influence[kept], pull[kept]))
        return len(self.entries) - 1

    def count(self, cell: int, term: int, sign: float, pulls: bool) -> None:
        """Only a term with treated rows `pulls`."""
        self.uses.append((cell, term, sign, pulls))

    def matrices(self, n_cells: int) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The influence and the pull, as cells x members."""
        count, n_members = len(self.entries), self.sample.n_members
        if not self.uses:
            return sparse.csr_array((n_cells, n_members)), sparse.csr_array((n_cells, n_members))
        members, *values = map(np.concatenate, zip(*self.entries, strict=True))
        starts = np.cumsum([0, *(len(entry[0]) for entry in self.entries)])
        cells, terms, *factors = map(np.array, zip(*self.uses, strict=True))
        influence, pull = (
            sparse.csr_array((1.0 * factor, (cells, terms)), (n_cells, count))
            @ sparse.csr_array((own, members, starts), (count, n_members))
            for factor, own in zip(factors, values, strict=True)
        )
        return influence, pull


class _SharedMean(NamedTuple):
    estimate: float
    term: int
    has_exact_row: bool
    is_exact: bool  # in every row


@dataclass(eq=False)
class _Side:
    """The rows of some cohorts in one period."""

    pieces: list[Array]
    terms: _Terms
    unshrink: bool

    @property
    def rows(self) -> Array:
        return np.concatenate(self.pieces)

    @cached_property
    def is_one_cluster(self) -> bool:
        return self.terms.sample.is_one_cluster(self.rows)

    @cached_property
    def mean(self) -> _SharedMean:
        sample, rows = self.terms.sample, self.rows
        found = Mean.of(sample.y[rows], sample.weights[rows], self.unshrink)
        term = self.terms.add(rows, found.influence, found.pull)
        return _SharedMean(found.estimate, term, bool(found.exact.any()), bool(found.exact.all()))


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
        self, start: int, signs: Array, ones: list[_Side], zeros: list[_Side]
    ) -> tuple[Array, Contrast]:
        sample, pieces = self.sample, [each.rows for each in (*ones, *zeros)]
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
            moved = pull_on_logit(Matrix(x), d, propensity, weights, terms[:, None])
            found = found._replace(influence=found.influence - moved[:, 0])
        return rows, found

    def _controls(self, rows: Array) -> Array:
        """A constant, and the controls that vary in these rows, on one scale."""
        design = self.sample.design
        if not len(design.x):
            return np.ones((len(rows), 1))
        matrix = Matrix.with_intercept(take_rows(design.x.array, self.sample.rows[rows]))
        kept = LeastSquares(matrix, np.empty((len(rows), 0))).kept
        self.informative.update((kept[1:] - 1).tolist())
        x = matrix.to_array().T[kept]  # a row for each column, which is the quick way to sum them
        x[1:] -= x[1:].mean(axis=1, keepdims=True)
        x /= np.sqrt(np.einsum("ij,ij->i", x, x) / len(rows))[:, None]
        return x.T

    def _propensity(self, start: int, rows: Array, x: Array, d: Array) -> Array | None:
        from ...debiasing.repeats import clip_bounds

        if d.sum() < 2 * x.shape[1]:
            self.small.add(start)
            return None
        weights = self.sample.weights[rows]
        fitted = LOGIT.mean(x @ logistic(Matrix(x), d, weights))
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
