"""What leaving one cluster out does to a regression, found without refitting.

Let Q be the regressors made orthonormal, Q_g a cluster's rows of it, and H_g = Q_g Q_g' their block
of the hat matrix. An estimate r'y changes by u_g'e_g when the cluster is left out, where e is the
residual and u_g = (I - H_g)^-1 r_g. With the power 1/2, u_g is Bell and McCaffrey's adjustment.
Every array here has a first axis that runs over clusters.

Each `Batch` solves for u_g in its own space: `ByGrams` and `ByRows` here, `leave_out_levels` with
one large category, and `leave_out_refits` with several. `leave_out_stages` turns any of their
answers into that of 2SLS.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from . import lapack
from .rows import Array

BATCH_CELLS = 2**19
LOT = 32  # estimates at a time, since all of them for every cluster may not fit in memory
LEVERAGE_OF_ONE = 1 - 1e-7
LEAST_ROOM = 1e-4  # below one, for a leverage that needs no eigenvalues
MANY_DIRECTIONS = 8  # with one for every eight columns, solving beats a series
ONE_BY_ONE = 40  # from this size, a loop of Cholesky factors beats NumPy's stacked solver
SERIES_TERMS = 25
SERIES_TOLERANCE = 1e-13


class Cells(NamedTuple):
    """Values for the levels of a category, given only for those that each cluster has."""

    sizes: Array  # how many levels each cluster has
    levels: Array  # which they are, cluster after cluster
    values: Array  # one row for each of those, and a column for each direction
    n_levels: int

    @property
    def clusters(self) -> Array:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def times(self, mixes: Array) -> "Cells":
        """With each cluster's directions combined in its own way."""
        each = np.split(self.values, np.cumsum(self.sizes[:-1]))
        return self._replace(values=np.concatenate(list(map(np.matmul, each, mixes))))


class LeftOut(NamedTuple):
    """For some directions r, which are the columns of Q times `mix`."""

    products: Array  # u'v, for each outcome v
    squares: Array  # u'u, less the squares of any `cells`
    reach: Array  # Q_g'u
    alone: Array  # r'r, for the part of r that no other cluster has anything to say about
    cells: Cells | None = None  # Q_g'u for a category's columns, which `reach` then omits


class Batch(Protocol):
    """Some clusters, ready to be left out."""

    @property
    def may_be_singular(self) -> bool:
        """Whether the regression might lose a column without one of them."""

    def of(self, mix: Array) -> LeftOut: ...


class ByGrams:
    """For clusters with many rows, from the Gram matrices of Q_g beside the outcomes."""

    def __init__(self, grams: Array, rank: int, power: float, reused: bool):
        self.hat, self.outcomes = grams[:, :rank, :rank], grams[:, :rank, rank:]
        self.stretch = Stretch(self.hat, power, reused)
        self.may_be_singular = self.stretch.may_be_singular

    def of(self, mix: Array) -> LeftOut:
        coef, alone = self.stretch(np.broadcast_to(mix, (len(self.hat), *mix.shape)))
        reach = self.hat @ coef
        return LeftOut(coef.mT @ self.outcomes, coef.mT @ reach, reach, alone)


class ByRows:
    """For clusters with fewer rows than regressors, from Q_g beside the outcomes."""

    def __init__(self, rows: Array, rank: int, power: float, reused: bool):
        self.basis, self.outcomes = rows[:, :, :rank], rows[:, :, rank:]
        self.stretch = Stretch(self.basis @ self.basis.mT, power, reused)
        self.may_be_singular = self.stretch.may_be_singular

    def of(self, mix: Array) -> LeftOut:
        adjusted, alone = self.stretch(self.basis @ mix)
        reach = self.basis.mT @ adjusted
        return LeftOut(adjusted.mT @ self.outcomes, adjusted.mT @ adjusted, reach, alone)


class Stretch:
    """Multiplies by (I - hat)^-power. If it is to be `reused`, it works that matrix out first."""

    def __init__(self, hat: Array, power: float, reused: bool):
        self.power, self.reused, self.matrix = power, reused, hat
        if reused:
            identity = np.broadcast_to(np.eye(hat.shape[1]), hat.shape)
            self.matrix, self.singular, self.null = _inverse_power(hat, identity, power)
        self.may_be_singular = not reused or len(self.singular) > 0

    def __call__(self, start: Array) -> tuple[Array, Array]:
        """The product, and the Gram matrix of the part of `start` that I - hat maps to zero."""
        if self.reused:
            total, singular, null = self.matrix @ start, self.singular, self.null
        else:
            total, singular, null = _inverse_power(self.matrix, start, self.power)
        alone, along = (
            np.zeros((len(start), start.shape[2], start.shape[2])),
            null @ start[singular],
        )
        alone[singular] = along.mT @ along
        return total, alone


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
    if power == 1 and MANY_DIRECTIONS * start.shape[2] > hat.shape[1]:
        total, unsettled = _by_solving(hat, start)
    else:
        total, unsettled = _by_series(hat, start, power)
    leverage, vectors = np.linalg.eigh(hat[unsettled])
    is_one = leverage >= LEVERAGE_OF_ONE
    room = np.where(is_one, np.inf, 1 - leverage)[:, :, None]
    total[unsettled] = vectors @ (vectors.mT @ start[unsettled] * room**-power)
    singular, last = is_one.any(axis=1), is_one.any(axis=0)
    return total, unsettled[singular], (vectors.mT * is_one[:, :, None])[singular][:, last]


def _by_series(hat: Array, start: Array, power: float) -> tuple[Array, Array]:
    """Most clusters have little leverage, so the binomial series soon ends. Names the others."""
    total, term = start.copy(), start
    floor = SERIES_TOLERANCE**2 * _squared_lengths(start)
    for j in range(SERIES_TERMS):
        term = hat @ term
        term *= (power + j) / (j + 1)
        total += term
        unsettled = np.flatnonzero((_squared_lengths(term) > floor).any(axis=1))
        if len(unsettled) <= len(hat) // 50:
            break
    return total, unsettled


def _by_solving(hat: Array, start: Array) -> tuple[Array, Array]:
    """(I - hat)^-1 times `start`, and the clusters whose leverage is too near one for that."""
    identity, unsettled = np.eye(hat.shape[1]), []
    room = identity - hat
    for cluster in np.flatnonzero(np.einsum("gij,gij->g", hat, hat) > (1 - LEAST_ROOM) ** 2):
        if lapack.dpotrf(room[cluster] - LEAST_ROOM * identity)[1]:
            room[cluster] = identity
            unsettled.append(cluster)
    if len(identity) < ONE_BY_ONE:
        return np.linalg.solve(room, start), np.array(unsettled, dtype=np.intp)
    total = np.empty(start.shape)
    for own, right, out in zip(room, start, total, strict=True):
        root = lapack.dtrtri(lapack.dpotrf(own.T, overwrite_a=True)[0], overwrite_c=True)[0]
        np.matmul(root, root.T @ right, out=out)
    return total, np.array(unsettled, dtype=np.intp)


def _squared_lengths(columns: Array) -> Array:
    return np.einsum("gij,gij->gj", columns, columns)
