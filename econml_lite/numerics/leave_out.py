"""What leaving one cluster out does to a regression, found without refitting.

Let Q be the regressors made orthonormal, Q_g a cluster's rows of it, and H_g = Q_g Q_g' their block
of the hat matrix. An estimate r'y changes by u_g'e_g when the cluster is left out, where e is the
residual and u_g = (I - H_g)^-1 r_g. With the power 1/2, u_g is Bell and McCaffrey's adjustment.
Every array here has a first axis that runs over clusters.

Each `Batch` solves for u_g in its own space: `ByGrams` and `ByRows` here, `leave_out_levels` with
one large category, and `leave_out_refits` with several. `leave_out_stages` turns any of their
answers into that of 2SLS.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from . import lapack
from .rows import Array
from .threads import one_thread

BATCH_CELLS = 2**19
LEVERAGE_OF_ONE = 1 - 1e-7
LEAST_ROOM = 1e-4  # below one, for a leverage that needs no eigenvalues
MANY_DIRECTIONS = 8  # with one for every eight columns, solving beats a series
ONE_BY_ONE = 40  # from this size, a loop of Cholesky factors beats repeated squaring
SERIES_TERMS = 25
SERIES_TOLERANCE = 1e-13


class Cells(NamedTuple):
    """Values for the levels of a category, given only for those that each cluster has."""

    sizes: Array  # how many levels each cluster has
    levels: Array  # which they are, cluster after cluster
    values: Array  # one row for each of those, and a column for each direction
    n_levels: int

    @classmethod
    def joined(cls, batches: Sequence["Cells"]) -> "Cells":
        sizes, levels, values, n_levels = zip(*batches, strict=True)
        return cls(np.concatenate(sizes), np.concatenate(levels), np.vstack(values), n_levels[0])

    @property
    def clusters(self) -> Array:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def by_cluster(self) -> list[Array]:
        return np.split(self.values, np.cumsum(self.sizes[:-1]))

    def times(self, mixes: Array) -> "Cells":
        return self._replace(values=np.concatenate(list(map(np.matmul, self.by_cluster(), mixes))))


class LeftOut(NamedTuple):
    """For some directions r, which are the columns of Q times `mix`."""

    products: Array  # u'v, for each outcome v
    factors: Sequence[tuple[Array, Array]]  # pairs A, B whose A'B add up to `squares`
    reach: Array  # Q_g'u
    alone: Array  # coordinates of the part of r that no other cluster has anything to say about
    cells: Cells | None = None  # Q_g'u for a category's columns, which `reach` then omits

    def squares(self) -> Array:
        """u'u, less the squares of any `cells`."""
        return reduce(np.add, (left.mT @ right for left, right in self.factors))

    def own_squares(self) -> Array:
        """The diagonal of that."""
        return reduce(np.add, (_column_products(*pair) for pair in self.factors))

    def times(self, mixes: Array) -> "LeftOut":
        """With each cluster's directions combined in its own way."""
        return LeftOut(
            mixes.mT @ self.products,
            [(left @ mixes, right @ mixes) for left, right in self.factors],
            self.reach @ mixes,
            self.alone @ mixes,
            self.cells and self.cells.times(mixes),
        )


class Batch(Protocol):
    """Some clusters, ready to be left out."""

    @property
    def may_be_singular(self) -> bool:
        """Whether the regression might lose a column without one of them."""

    def of(self, mix: Array) -> LeftOut:
        """Each cluster may have a `mix` of its own. It needs no rows for levels that it omits."""

    def shortened(self, count: int) -> tuple["Batch", Array]:
        """With the last `count` columns as outcomes, before the others; and Q_g'v for those."""


class ByGrams:
    """For clusters with many rows, from the Gram matrices of Q_g beside the outcomes."""

    def __init__(self, grams: Array, rank: int, power: float, reused: bool):
        self.grams, self.rank = grams, rank
        self.hat, self.outcomes = grams[:, :rank, :rank], grams[:, :rank, rank:]
        self.stretch = Stretch(self.hat, power, reused)
        self.may_be_singular = self.stretch.may_be_singular

    def of(self, mix: Array) -> LeftOut:
        coef, alone = self.stretch(mix)
        is_inverse = self.stretch.power == 1 and not alone.size  # so that (I - hat) coef is mix
        reach = coef - mix if is_inverse else self.hat @ coef
        return LeftOut(coef.mT @ self.outcomes, [(coef, reach)], reach, alone)

    def shortened(self, count: int) -> tuple[Batch, Array]:
        return ByGrams(self.grams, self.rank - count, 1, False), self.outcomes


class ByRows:
    """For clusters with fewer rows than regressors, from Q_g beside the outcomes."""

    def __init__(self, rows: Array, rank: int, power: float, reused: bool):
        self.rows, self.rank = rows, rank
        self.basis, self.outcomes = rows[:, :, :rank], rows[:, :, rank:]
        self.stretch = Stretch(self.basis @ self.basis.mT, power, reused)
        self.may_be_singular = self.stretch.may_be_singular

    def of(self, mix: Array) -> LeftOut:
        adjusted, alone = self.stretch(self.basis @ mix)
        reach = self.basis.mT @ adjusted
        return LeftOut(adjusted.mT @ self.outcomes, [(adjusted, adjusted)], reach, alone)

    def shortened(self, count: int) -> tuple[Batch, Array]:
        return by_rows(self.rows, self.rank - count, 1, False), self.basis.mT @ self.outcomes


def by_rows(rows: Array, rank: int, power: float, reused: bool) -> Batch:
    """From Q_g beside the outcomes, in the smaller of the two spaces."""
    if rows.shape[1] < rank:
        return ByRows(rows, rank, power, reused)
    return ByGrams(rows.mT @ rows, rank, power, reused)


class Stretch:
    """Multiplies by (I - hat)^-power. If it is to be `reused`, it works that matrix out first."""

    def __init__(self, hat: Array, power: float, reused: bool):
        self.power, self.reused, self.matrix = power, reused, hat
        if reused:
            self.matrix, self.singular, self.null = _inverse_power(hat, np.eye(hat.shape[1]), power)
        self.may_be_singular = not reused or len(self.singular) > 0

    def __call__(self, start: Array) -> tuple[Array, Array]:
        """The product, and the coordinates of the part of `start` that I - hat maps to zero."""
        start = _for_each(self.matrix, start)
        if self.reused:
            total, singular, null = self.matrix @ start, self.singular, self.null
        else:
            total, singular, null = _inverse_power(self.matrix, start, self.power)
        alone = np.zeros((len(start), null.shape[1], start.shape[2]))
        alone[singular] = null @ start[singular]
        return total, alone


def _for_each(clusters: Array, columns: Array) -> Array:
    return np.broadcast_to(columns, (len(clusters), *columns.shape[-2:]))


def turned(grams: Array, root: Array) -> Array:
    """The Gram matrices of the columns times `root`."""
    return root.T @ (grams.reshape(-1, len(root)) @ root).reshape(len(grams), len(root), -1)


def in_batches(count: int, cells_each: int) -> Iterator[slice]:
    size = max(BATCH_CELLS // cells_each, 1)
    return (slice(start, start + size) for start in range(0, count, size))


def alike(sizes: Array, more_rows: int, width: int) -> Iterator[tuple[Array, Array, Array]]:
    """Groups of about one size, with their members' positions, and which are not padding."""
    starts, size_class = np.cumsum(sizes) - sizes, np.frexp(sizes)[1]
    for each in np.unique(size_class[sizes > 0]):
        alike = np.flatnonzero(size_class == each)
        alike = alike[np.argsort(sizes[alike], kind="stable")]
        for batch in in_batches(len(alike), (sizes[alike[-1]] + more_rows) * width):
            groups = alike[batch]
            steps = np.arange(sizes[groups[-1]])
            real = steps < sizes[groups, None]
            yield groups, starts[groups, None] + steps * real, real


def _inverse_power(hat: Array, start: Array, power: float) -> tuple[Array, Array, Array]:
    """(I - hat)^-power times `start`, the clusters where it is singular, and their null spaces."""
    start = _for_each(hat, start)
    if power == 1 and MANY_DIRECTIONS * start.shape[2] > hat.shape[1]:
        total, unsettled = _by_solving(hat, start)
    else:
        total, unsettled = _by_series(hat, start, power)
        if power == 1:
            total[unsettled], still = _by_solving(hat[unsettled], start[unsettled])
            unsettled = unsettled[still]
    leverage, vectors = np.linalg.eigh(hat[unsettled])
    is_one = leverage >= LEVERAGE_OF_ONE
    room = np.where(is_one, np.inf, 1 - leverage)[:, :, None]
    total[unsettled] = vectors @ (vectors.mT @ start[unsettled] * room**-power)
    singular, last = is_one.any(axis=1), is_one.any(axis=0)
    return total, unsettled[singular], (vectors.mT * is_one[:, :, None])[singular][:, last]


def _by_series(hat: Array, start: Array, power: float) -> tuple[Array, Array]:
    """Most clusters have little leverage, so the binomial series soon ends. Names the others."""
    total, term = start.copy(), start
    floor = SERIES_TOLERANCE**2 * _column_products(start, start)
    for j in range(SERIES_TERMS):
        term = hat @ term
        term *= (power + j) / (j + 1)
        total += term
        unsettled = np.flatnonzero((_column_products(term, term) > floor).any(axis=1))
        if len(unsettled) <= len(hat) // 50:
            break
    return total, unsettled


def _by_solving(hat: Array, start: Array) -> tuple[Array, Array]:
    """(I - hat)^-1 times `start`, and the clusters whose leverage is too near one for that."""
    identity, unsettled = np.eye(hat.shape[1]), []
    with one_thread():  # once, and not at each call of LAPACK
        for cluster in np.flatnonzero(_norms(hat) > 1 - LEAST_ROOM):
            if lapack.dpotrf((1 - LEAST_ROOM) * identity - hat[cluster])[1]:
                unsettled.append(cluster)
        if unsettled:
            hat = hat.copy()
            hat[unsettled] = 0
        if len(identity) < ONE_BY_ONE:
            return _by_squaring(hat) @ start, np.array(unsettled, dtype=np.intp)
        total = np.empty(start.shape)
        for own, right, out in zip(identity - hat, start, total, strict=True):
            root = lapack.dtrtri(lapack.dpotrf(own.T, overwrite_a=True)[0], overwrite_c=True)[0]
            np.matmul(root, root.T @ right, out=out)
    return total, np.array(unsettled, dtype=np.intp)


def _by_squaring(hat: Array) -> Array:
    """(I - H)^-1 is (I + H)(I + H²)(I + H⁴)..., and small products are far quicker than solving."""
    inverse = np.eye(hat.shape[1]) + hat
    while _norms(hat).max(initial=0) ** 2 > np.finfo(float).eps:
        hat = hat @ hat
        inverse += inverse @ hat
    return inverse


def _norms(matrices: Array) -> Array:
    return np.sqrt(np.einsum("gij,gij->g", matrices, matrices))


def _column_products(left: Array, right: Array) -> Array:
    return np.einsum("gij,gij->gj", left, right)
