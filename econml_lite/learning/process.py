"""Gaussian-process regression, as a ridge regression on a kernel's features.

The kernel is tuned once, on a few hundred rows. It is exact in a small sample, and its rank falls
as the sample grows, so that the cost stays near linear in the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ..numerics.grouped_gram import moments_by
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, Groups, side_by_side, weighted
from ..numerics.threads import one_thread
from .features import Features, PlainColumns
from .folds import Split, is_two_valued
from .kernel import FEW_CURVED, STAIR, LowRank, Shapes, kernel_features
from .kernel_tuning import Prior, Sample, Target, tune
from .products import Term, columns_of, find_terms
from .standardiser import Standardiser

FEWEST_TUNING_ROWS, MOST_TUNING_ROWS = 300, 800
TUNING_BUDGET = 6_000_000  # tuning rows times all rows: the kernel matters less as these grow
LEAST_RANK, MOST_RANK = 16, 400
ALONE_RANK = 100  # the least for a process that was asked for by name, and has no stack to lean on
RANK_BUDGET = 4_000_000  # the rank times the distinct rows
RUN = 10  # rows of one fixed effect's group that enter the tuning sample together
NEGLIGIBLE_WEIGHT = 0.2  # of the mean; tuning discounts the rows below this
SEARCHED_ROWS = 10_000  # for products and jumps in slope
TERM_SD = 10.0  # the prior for their coefficients, in units of the noise
UNSHRUNK = 1e-8  # the penalty on a free column, which only settles exact collinearity


def affordable_rank(features: Features) -> int:
    """Zero where there are so many distinct rows that a kernel would be too coarse to matter."""
    rows, index = features.stored_variables
    distinct = len(index) if features.effects and index is not None else len(rows)
    rank = min(RANK_BUDGET // distinct, MOST_RANK)
    return rank if rank >= LEAST_RANK and rows.shape[1] else 0


@dataclass(frozen=True, eq=False)
class Question:
    """What a kernel is to be tuned for, with a value for every row."""

    values: Array
    free: Array | None = None  # columns to hold fixed, beside the intercept and always()
    by_arm: bool = False


@dataclass(frozen=True, eq=False)
class TunedKernels:
    shapes: Shapes
    priors: Sequence[Prior]  # one for each question
    sample: Array  # the variables of the rows that tuned them
    terms: Sequence[Term] = ()  # in the standardised variables; they are all but unshrunk

    @classmethod
    def of(
        cls,
        features: Features,
        questions: Sequence[Question],
        arm: Array | None = None,
        effects: Sequence[Groups] = (),
    ) -> "TunedKernels":
        """`arm` numbers each row's arm, and is negative in rows that are not to be learned from."""
        n = len(questions[0].values)
        arm = np.zeros(n, dtype=np.intp) if arm is None else arm
        rows = _tuning_rows(arm, features.weights, effects)
        variables = Matrix(*features.stored_variables)
        shapes = Shapes.of(variables.every(n // 5000 + 1).to_array())
        noisiness = np.ones(len(rows))
        if features.weights is not None:
            share = features.weights[rows] / features.weights[rows].mean()
            noisiness = np.maximum(NEGLIGIBLE_WEIGHT / share, 1)
        sample = Sample(
            variables.take(rows).to_array(),
            noisiness,
            [groups.codes[rows] for groups in effects],
            [groups.codes[rows] for groups in features.clusters],
        )
        edges = np.searchsorted(arm[rows], np.arange(arm.max() + 2))
        arms = [slice(*edges[at : at + 2]) for at in range(len(edges) - 1)]
        terms = []
        if len(rows) < np.count_nonzero(arm >= 0):
            with one_thread():
                terms = _terms(features, shapes, questions, np.flatnonzero(arm >= 0))
        always = always_columns(features)[rows]
        always = side_by_side(always, columns_of(terms, shapes.units(sample.x)))

        def target(question: Question) -> Target:
            free = side_by_side(np.ones(len(rows)), always)
            if question.free is not None:
                free = side_by_side(free, Standardiser.of(question.free[rows])(question.free[rows]))
            values = Standardiser.of(question.values[rows])(question.values[rows])
            return Target(values, free, arms if question.by_arm else ())

        with one_thread():
            shapes, priors = tune(sample, shapes, [*map(target, questions)])
        priors = [
            Prior(prior.kernels, prior.noise * question.values[rows].var(), prior.arm_noise)
            for prior, question in zip(priors, questions, strict=True)
        ]
        return cls(shapes, priors, sample.x, terms)

    def low_rank(self, rank: int, n_rows: int) -> list[list[LowRank]]:
        """Each prior's kernels. Up to `rank`, they miss less in all than one row's noise."""
        points, found = self.shapes(self.sample), []
        for prior in self.priors:
            shared, *own = prior.kernels
            found.append([LowRank.of(shared, points, rank, 1 / n_rows)])
            found[-1] += [LowRank.of(k, points, rank // (2 * len(own)), 1 / n_rows) for k in own]
        return found

    def features(self, features: Features) -> list[list[Array]]:
        """For each prior and each of its kernels, the features of the distinct rows."""
        rows, index = features.stored_variables
        rank = max(affordable_rank(features), LEAST_RANK)
        with one_thread():
            kernels = self.low_rank(rank, len(rows if index is None else index))
            flat = iter(kernel_features(rows, self.shapes, [k for each in kernels for k in each]))
        found = [[next(flat) for _ in each] for each in kernels]
        return [[self.with_terms(rows, shared), *own] for shared, *own in found]

    def with_terms(self, x: Array, features: Array) -> Array:
        """A kernel's features of the rows `x`, and then the terms."""
        if not self.terms:
            return features
        return side_by_side(features, TERM_SD * columns_of(self.terms, self.shapes.units(x)))


def _terms(
    features: Features, shapes: Shapes, questions: Sequence[Question], rows: Array
) -> list[Term]:
    """Those that stand out beside each variable's line and curves, on a fixed sample of `rows`."""
    if not len(shapes.curved) or shapes.n_variables > FEW_CURVED:
        return []
    if len(rows) > SEARCHED_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, SEARCHED_ROWS, replace=False))
    x, targets = Matrix(*features.stored_variables).take(rows).to_array(), []
    for question in reversed(questions):  # the treatment first, as its terms cloud the outcome's
        values = question.values[rows]
        if not is_two_valued(values):  # a chance bends wherever it nears 0 or 1
            own = x[:, :0] if question.free is None else question.free[rows]
            targets.append((Standardiser.of(values)(values), own))
    curves = shapes(x).columns[:, shapes.layout[0] < STAIR]
    beside = side_by_side(np.ones(len(x)), always_columns(features)[rows], curves)
    clusters = [groups.take(rows) for groups in features.clusters]
    return find_terms(shapes.units(x), beside, targets, clusters)


def _tuning_rows(arm: Array, weights: Array | None, effects: Sequence[Groups]) -> Array:
    """A fixed sample that no seed changes, sorted by arm. A rare arm is taken whole."""
    n, sizes = len(arm), np.bincount(arm[arm >= 0])
    room = int(np.clip(TUNING_BUDGET // sizes.sum(), FEWEST_TUNING_ROWS, MOST_TUNING_ROWS))
    random = np.random.default_rng(0)
    ticket = random.random(n)
    if effects:  # a row says nothing unless others of its group come with it
        finest = max(effects, key=lambda groups: groups.count)
        runs = np.maximum(finest.sizes // RUN, 1)
        first = np.cumsum(runs) - runs
        run = first[finest.codes] + (ticket * runs[finest.codes]).astype(np.intp)
        ticket = random.random(runs.sum())[run]
    if weights is not None:
        ticket /= weights
    chosen = {}
    for done, at in enumerate(np.argsort(sizes, kind="stable").tolist()):
        members = np.flatnonzero(arm == at)
        count = min(len(members), max(room // (len(sizes) - done), 1))
        chosen[at] = np.sort(members[np.argpartition(ticket[members], count - 1)[:count]])
        room -= count
    return np.concatenate([chosen[at] for at in sorted(chosen)])


def always_columns(features: Features) -> Array:
    """The controls that always() keeps out of every penalty, standardised."""
    if not len(features.always):
        rows, index = features.stored_variables
        return np.empty((len(rows if index is None else index), 0))
    columns = features.matrix.select(np.r_[0, features.always]).to_array()[:, 1:]
    return Standardiser.of(columns)(columns)


@dataclass(frozen=True, eq=False)
class Process:
    """A regression in which the first `n_free` columns are free, and the others have prior N(0, 1).

    `precision` is that of each row's noise.
    """

    matrix: Matrix
    n_free: int
    precision: Array | None

    @classmethod
    def of(cls, features: Features, *stored: Array, among: Array | None = None) -> "Process":
        """On some kernels' features of the distinct rows, less any fixed effects."""
        index, always = features.stored_variables[1], always_columns(features)
        if features.effects or always.size:
            per_row = Matrix(side_by_side(*stored), index).to_array()
            stored, index = (always, features.within(per_row)), None
        matrix = Matrix(side_by_side(np.ones(len(stored[0])), *stored), index)
        precision = row_precision(features.weights)
        if among is not None:
            precision = weighted(1.0 * among, precision)
        return cls(matrix, 1 + always.shape[1], precision)

    @cached_property
    def gram(self) -> Array:
        return self.matrix.gram(self.precision)

    def factor(self, gram: Array, widening: float = 1.0) -> tuple[Array, bool]:
        """For the normal equations, under a prior whose variance is `widening` times as large."""
        penalty = np.full(len(gram), 1 / widening)
        penalty[: self.n_free] = UNSHRUNK
        # The last term outweighs the rounding errors of a nearly noiseless fit.
        penalised = gram + np.diag(penalty + 1e-13 * np.diag(gram).max())
        with one_thread():
            return cho_factor(penalised, lower=True, overwrite_a=True, check_finite=False)

    def coef(self, factor: tuple[Array, bool], targets: Array) -> Array:
        cross = self.matrix.crossprod(weighted(targets, self.precision))
        return cho_solve(factor, cross, check_finite=False)

    def residuals(self, factor: tuple[Array, bool], targets: Array) -> Array:
        return targets - self.matrix.matvec(self.coef(factor, targets))

    def coef_by_fold(self, split: Split, targets: Array) -> Array:
        """Folds x columns x targets. Each fold's model lacks that fold's rows."""
        by_cell = moments_by(self.matrix, split.cell, split.n_cells, targets, self.precision)
        totals, found = [each.sum(axis=0) for each in by_cell], []
        for training in split.training:
            gram, cross = (
                t - each[~training].sum(0) for t, each in zip(totals, by_cell, strict=True)
            )
            found.append(cho_solve(self.factor(gram), cross, check_finite=False))
        return np.array(found)

    def held_out(self, split: Split, targets: Array) -> Array:
        """Each row's prediction of each target, from the folds that train its own."""
        centre = targets.mean(axis=0)
        coef = self.coef_by_fold(split, targets - centre)
        columns = (self.matrix.matvec_by(split.row_fold, each) for each in coef.T)
        return centre + side_by_side(*columns)


@dataclass(frozen=True, eq=False)
class ProcessRule:
    """A process that is tuned and fitted on some rows, and kept for new ones."""

    tuned: TunedKernels
    kernel: LowRank
    coef: Array  # the intercept, and then the features'

    @classmethod
    def of(cls, x: Array, y: Array, weights: Array | None) -> "ProcessRule":
        columns = PlainColumns([str(j) for j in range(x.shape[1])], x, np.empty(0, dtype=np.intp))
        features = Features([columns], weights)
        tuned = TunedKernels.of(features, [Question(y)])
        ((kernel,),) = tuned.low_rank(max(affordable_rank(features), ALONE_RANK), len(y))
        process = Process.of(
            features, tuned.with_terms(x, *kernel_features(x, tuned.shapes, [kernel]))
        )
        return cls(tuned, kernel, process.coef(process.factor(process.gram), y))

    def predict(self, x: Array) -> Array:
        (features,) = kernel_features(x, self.tuned.shapes, [self.kernel])
        return self.coef[0] + self.tuned.with_terms(x, features) @ self.coef[1:]


def row_precision(weights: Array | None) -> Array | None:
    """Sampling weights, scaled to sum to the effective number of rows."""
    if weights is None:
        return None
    relative = weights / weights.mean()
    return relative / np.mean(relative**2)
