"""Finding products and jumps in slope, on more rows than can tune a kernel.

A kernel that is tuned on a few hundred rows only approximates these, and so do trees. In a large
sample the standard error falls below the confounding that such an approximation leaves. So terms
are added one at a time, as in MARS (Friedman 1991), each with its cut placed on all the rows
searched. A term is a factor times a variable, or times a step in one. A factor is one, a variable,
or a step that was found earlier.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from ..numerics.least_squares import independent_by_cholesky
from ..numerics.rows import Array, Groups, group_sums, side_by_side, sums_of_squares

MOST_TERMS = 10  # for each target
BINS = 16  # of each variable, in the rough search
SHORTLIST = 4  # of the rough search's best terms, which are then judged exactly
FEWEST_ROWS = 30  # on each side of a cut


class Factor(NamedTuple):
    """A standardised variable or, with a cut, whether it lies above that."""

    variable: int
    cut: float | None = None


Term = tuple[Factor, ...]


def columns_of(terms: Sequence[Term], z: Array) -> Array:
    columns = np.ones((len(z), len(terms)), order="F")
    for column, term in zip(columns.T, terms, strict=True):
        for variable, cut in term:
            column *= z[:, variable] if cut is None else z[:, variable] > cut
    return columns


def find_terms(
    z: Array, beside: Array, targets: Sequence[tuple[Array, Array]], clusters: Sequence[Groups]
) -> list[Term]:
    """The terms that any target needs `beside` some columns. Each comes with columns of its own."""
    rough, terms = _RoughSearch.of(z), list[Term]()
    # The squared t statistic that the luckiest term would reach in pure noise, and a margin.
    price = 8 + 2 * np.log(z.shape[1] ** 2 * np.sqrt(len(z)))
    shared = _extended(np.empty((len(z), 0)), beside)
    for values, own in targets:
        basis = _extended(shared, side_by_side(own, columns_of(terms, z)))
        earlier = list(terms)
        for _ in range(MOST_TERMS):
            left = values - basis @ (basis.T @ values)
            if left.std() <= 1e-6 * values.std():
                break
            factors = [(), *((Factor(j),) for j in range(z.shape[1])), *_steps_in(terms)]
            listed = [_placed(term, z, left, basis) for term in rough.shortlist(left, factors)]
            gains, statistics = _judged(columns_of(listed, z), left, basis, clusters)
            if statistics.max() < price:
                break
            term = listed[np.argmax(gains.round(6) * (statistics >= price))]
            # A product comes with its steps, so that the variables' origins do not matter.
            new = [each for each in dict.fromkeys([*_steps_in([term]), term]) if each not in terms]
            terms += new
            basis = _extended(basis, columns_of(new, z))
        else:  # no few terms describe this target, as with a smooth surface, which suits a kernel
            terms = earlier
    for (step,) in _steps_in(terms):
        terms = _with_step_moved(terms, step, z, shared, targets)
    return terms


def _steps_in(terms: Sequence[Term]) -> list[Term]:
    steps = ((factor,) for term in terms for factor in term if factor.cut is not None)
    return list(dict.fromkeys(steps))


def _extended(basis: Array, columns: Array) -> Array:
    """An orthonormal basis, with what it leaves of these columns."""
    columns = columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    columns -= basis @ (basis.T @ columns)
    kept, root = independent_by_cholesky(columns.T @ columns)
    if not len(kept):
        return basis
    return side_by_side(basis, solve_triangular(root, columns[:, kept].T, trans="T").T)


@dataclass(frozen=True, eq=False)
class _RoughSearch:
    """Ranks every term at a few cuts, as if the basis explained none of it."""

    z: Array
    cuts: Array  # variables x cuts
    bins: sparse.csr_array  # the bins of each variable in turn x rows

    @classmethod
    def of(cls, z: Array) -> "_RoughSearch":
        n, p = z.shape
        cuts = np.sort(z, axis=0)[np.arange(1, BINS) * n // BINS].T
        codes = side_by_side(*(j * BINS + np.searchsorted(cuts[j], z[:, j]) for j in range(p)))
        members = (np.ones(n * p), codes.ravel(), np.arange(n + 1) * p)
        return cls(z, cuts, sparse.csr_array(members, (n, p * BINS)).T.tocsr())

    def shortlist(self, left: Array, factors: Sequence[Term]) -> list[Term]:
        z, values = self.z, columns_of(factors, self.z)
        values[:, 1:] -= values[:, 1:].mean(axis=0)
        products, squares = values * left[:, None], values**2
        by_line = (z.T @ products) ** 2 / np.maximum((z**2).T @ squares, 1e-300)
        below, mass = (
            (self.bins @ each).reshape(z.shape[1], BINS, -1).cumsum(axis=1)
            for each in (products, squares)
        )
        spread = mass[:, :-1] * (1 - mass[:, :-1] / np.maximum(mass[:, -1:], 1e-300))
        by_step = below[:, :-1] ** 2 / np.where(spread > 1e-6, spread, np.inf)
        found: list[Term] = []
        for j, f in _largest(by_line, 1):
            found.append((*factors[f], Factor(j)))
        for j, f in _largest(by_step.max(axis=1), SHORTLIST - 1):
            found.append((*factors[f], Factor(j, self.cuts[j, by_step[j, :, f].argmax()])))
        return found


def _largest(values: Array, count: int) -> list[tuple[int, int]]:
    order = np.argsort(-values.round(6), axis=None, kind="stable")[:count]
    return [divmod(at, values.shape[1]) for at in order.tolist()]


def _judged(
    columns: Array, left: Array, basis: Array, clusters: Sequence[Groups]
) -> tuple[Array, Array]:
    """Each column's squared t statistic: the classical one, and the least of it and robust ones.

    With the second, no outlier, noisy corner or single cluster can make a term.
    """
    new = columns - basis @ (basis.T @ columns)
    size, scores = sums_of_squares(new), new * left[:, None]
    classical = np.where(size > 1e-8 * sums_of_squares(columns), left.var() * size, np.inf)
    totals = [scores, *(group_sums(scores, each.codes, each.count) for each in clusters)]
    largest = np.max([classical, *map(sums_of_squares, totals)], axis=0)
    return scores.sum(axis=0) ** 2 / classical, scores.sum(axis=0) ** 2 / largest


def _placed(term: Term, z: Array, left: Array, basis: Array) -> Term:
    """With any new cut in its best place."""
    *rest, (variable, cut) = term
    if cut is None:
        return term
    factor = columns_of([tuple(rest)], z)[:, 0]
    return (*rest, Factor(variable, _best_cut(z[:, variable], factor, left, basis)))


def _best_cut(x: Array, factor: Array, left: Array, basis: Array) -> float:
    """Where the factor times a step in x takes most from the squared error."""
    order = np.argsort(x, kind="stable")
    x, factor = x[order], factor[order]
    explained = basis.T.take(order, axis=1)
    explained *= factor
    np.cumsum(explained, axis=1, out=explained)
    size = np.cumsum(factor**2)
    new = size - np.einsum("ji,ji->i", explained, explained)
    new = np.where(new > 1e-8 * size, new, np.inf)
    return _cut_at_most(x, np.cumsum(factor * left[order]) ** 2 / new)


def _with_step_moved(
    terms: Sequence[Term],
    step: Factor,
    z: Array,
    shared: Array,
    targets: Sequence[tuple[Array, Array]],
) -> list[Term]:
    """Once every term is known, all the targets together place a cut far more exactly."""
    x, holds = z[:, step.variable], [step in term for term in terms]
    switched = columns_of([tuple(f for f in term if f != step) for term in terms], z) * holds
    costs = np.zeros(len(z))  # of each row's lying below the cut, and not above it
    for values, own in targets:
        columns = side_by_side(values, columns_of(terms, z))
        basis = _extended(shared, own)
        columns -= basis @ (basis.T @ columns)
        coef = np.linalg.lstsq(columns[:, 1:], columns[:, 0])[0]
        left, jump = columns[:, 0] - columns[:, 1:] @ coef, switched @ coef
        below = left + jump * (x > step.cut)
        costs += (below**2 - (below - jump) ** 2) / max(left.var(), 1e-12)
    order = np.argsort(x, kind="stable")
    moved = Factor(step.variable, _cut_at_most(x[order], -np.cumsum(costs[order])))
    return [tuple(moved if factor == step else factor for factor in term) for term in terms]


def _cut_at_most(x: Array, gains: Array) -> float:
    """The cut in sorted `x` with the most gain. Gain i is that of a cut just above row i."""
    allowed = np.r_[x[1:] > x[:-1], False]
    allowed[: FEWEST_ROWS - 1] = allowed[-FEWEST_ROWS:] = False
    at = int(np.where(allowed, gains.round(6), -np.inf).argmax())
    return float(x[at] + x[at + 1]) / 2 if allowed[at] else np.inf
