"""Least squares on fixed effects, sparse columns and a few dense ones, as with slopes by group.

By Frisch-Waugh-Lovell, only the dense columns are left for `LeastSquares`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from .absorb import without_remnants
from .least_squares import SHARE_OF_SPREAD, LeastSquares, negligible
from .matrix import Matrix
from .rows import Array, Groups, sums_of_squares, typical_row, weighted
from .sparse_columns import Factored, SparseColumns
from .sparse_matrix import SparseMatrix, dummies, scale_rows

NO_GROUP = -1  # the code of a row that has no effect
INVOLVED = 1e-6  # a column's share in a relation, below which it is rounding error


@dataclass(frozen=True, eq=False)
class SparseRegressors:
    """`columns` holds the levels of the `effects`, and the sparse columns of `matrix`."""

    matrix: Matrix
    effects: Sequence[Groups]
    groups: Groups  # those of the layers
    columns: SparseColumns
    places: Array  # in `columns`, of each level and then each sparse column; -1 if that is all zero

    @classmethod
    def of(cls, matrix: Matrix, effects: Sequence[Groups]) -> "SparseRegressors":
        """With layers for the groups that hold the most columns whole."""
        thin = matrix.thin if isinstance(matrix, SparseMatrix) else None
        choices = [(each, _layer_of_each(thin, each)) for each in (*effects, *_groups_in(thin))]
        groups, (home, layer) = max(
            choices, key=lambda c: (c[0] in effects) * c[0].count + np.count_nonzero(c[1][1] >= 0)
        )
        codes, count = np.maximum(groups.codes, 0), groups.count
        layers = [1.0 * (groups.codes != NO_GROUP)] if groups in effects else []
        local, first = layer >= 0, len(layers)
        places = np.where(local, (first + layer) * count + home, -1)
        if thin is not None:
            layers += [thin @ (1.0 * (layer == j)) for j in range(layer.max() + 1)]
        layers = layers or [np.zeros(len(codes))]

        crossing: list[sparse.csr_array] = []
        levels, start = [], len(layers) * count
        for each in effects:
            levels.append(np.arange(each.count) + (0 if each is groups else start))
            if each is not groups:
                # Beside another effect one level is redundant, and it costs less not to find that.
                own = np.maximum(each.codes, 0)
                base = np.bincount(own).argmax() if first or crossing else NO_GROUP
                has_dummy = (each.codes != NO_GROUP) & (each.codes != base)
                crossing.append(scale_rows(dummies(own, each.count), 1.0 * has_dummy))
                start += each.count
        if thin is not None and len(others := np.flatnonzero(~local & (home >= 0))):
            crossing.append(thin[:, others])
            places[others] = start + np.arange(len(others))
        joined = sparse.hstack(crossing, format="csr") if crossing else None
        columns = SparseColumns(codes, count, layers, joined)
        return cls(matrix, effects, groups, columns, np.concatenate([*levels, places]))

    @cached_property
    def is_sparse(self) -> Array:
        """A mask of the matrix's columns."""
        if isinstance(self.matrix, SparseMatrix):
            return self.matrix.is_sparse
        return np.zeros(self.matrix.n_columns, dtype=bool)

    @property
    def sparse_places(self) -> Array:
        return self.places[sum(each.count for each in self.effects) :]

    @property
    def n_crossing(self) -> int:
        return self.columns.count - self.columns.n_local

    @cached_property
    def centred(self) -> tuple[Array, Array]:
        """The dense columns less a typical row, if the effects can take that up, and that row."""
        matrix = self.matrix
        dense = matrix.dense if isinstance(matrix, SparseMatrix) else matrix.to_array()
        if matrix.shift is None and self.effects and self.effects[0].codes.min() != NO_GROUP:
            centre = typical_row(dense)
            return dense - centre, centre
        return dense, np.zeros(dense.shape[1])

    def in_order(self, of_dense: Array, of_columns: Array) -> Array:
        """One entry, or row, for each column of the matrix."""
        both = np.empty((len(self.is_sparse), *of_dense.shape[1:]))
        both[~self.is_sparse] = of_dense
        both[self.is_sparse] = weighted(of_columns[self.sparse_places], self.sparse_places >= 0)
        return both

    def regression(self, weights: Array | None, as_in_r: bool = True) -> "SparseRegression | None":
        """None if the crossing columns are too nearly collinear for their Gram matrix.

        Of columns that repeat one another, `as_in_r` drops the last, and never an effect.
        """
        mass = np.ones(self.matrix.n_rows) if weights is None else weights
        found = self._without(np.zeros(len(self.is_sparse), dtype=bool), mass)
        if found is None or not as_in_r:
            return found
        dropped = found.last_of_each_relation()
        if not dropped[found.kept].any():
            return found
        again = self._without(dropped, mass)
        return again if again and again.n_parameters == found.n_parameters else None

    def _without(self, dropped: Array, weights: Array) -> "SparseRegression | None":
        columns, (dense, centre) = self.columns, self.centred
        if dropped[self.is_sparse].any():
            goes = np.isin(range(columns.count), self.sparse_places[dropped[self.is_sparse]])
            columns = columns.scaled(1.0 - goes)
        factored = columns.factor(weights)
        if not _confirms_lost_columns(columns, factored):
            return None
        means, left = factored.split(dense)
        lengths = np.sqrt(sums_of_squares(dense, weights))
        level = centre if self.matrix.shift is None else self.matrix.shift[~self.is_sparse]
        floor = negligible(lengths, np.abs(level) * np.sqrt(weights.sum()))
        left = without_remnants(left, floor, weights)
        left *= ~dropped[~self.is_sparse]
        within = LeastSquares(Matrix(np.asfortranarray(left)), left[:, :0], weights)
        return SparseRegression(self, columns, factored, means, lengths, within)


def _groups_in(thin: sparse.csr_array | None) -> Iterator[Groups]:
    """The rows grouped by their first sparse column, and by their last: a category's levels."""
    if thin is not None and thin.nnz:
        has_entry, columns = np.diff(thin.indptr) > 0, thin.sorted_indices().indices
        for at in thin.indptr[:-1], thin.indptr[1:] - 1:
            codes = np.where(has_entry, columns.take(at, mode="clip") + 1, 0)
            yield Groups.among(codes, thin.shape[1] + 1)


def homes(thin: sparse.csr_array, groups: Groups) -> tuple[Array, Array]:
    """For each column, a group that it is in, or -1 if it is all zero; and whether it strays."""
    is_entry, home = thin.data != 0, np.full(thin.shape[1], -1)
    codes, columns = np.repeat(groups.codes, np.diff(thin.indptr))[is_entry], thin.indices[is_entry]
    home[columns] = codes
    return home, np.bincount(columns, codes != home[columns], len(home)) > 0


def _layer_of_each(thin: sparse.csr_array | None, groups: Groups) -> tuple[Array, Array]:
    """Each column's group, and how many earlier ones lie within that; -1 if it has no layer."""
    if thin is None:
        return np.zeros(0, dtype=np.intp), np.zeros(0, dtype=np.intp)
    home, strays = homes(thin, groups)
    layer, local = np.full(len(home), -1), (home >= 0) & ~strays
    layer[local] = pd.Series(home[local]).groupby(home[local]).cumcount()
    layer[layer >= np.diff(thin.indptr).max()] = -1  # or the layers would be mostly zeros
    return home, layer


def _confirms_lost_columns(columns: SparseColumns, factored: Factored) -> bool:
    """A Gram matrix only suggests that columns are redundant. The rows tell, from a random mix."""
    if factored.rest is None:
        return True
    lengths = factored.rest.lengths
    lost, mix = np.setdiff1d(np.flatnonzero(lengths), factored.rest.kept), np.zeros(columns.count)
    if not len(lost):
        return True
    mix[columns.n_local + lost] = np.random.default_rng(0).uniform(1, 2, len(lost)) / lengths[lost]
    left = factored.split(columns.matvec(mix))[1]
    return bool(sums_of_squares(left, factored.weights) <= SHARE_OF_SPREAD**2)


@dataclass(frozen=True, eq=False)
class SparseRegression:
    regressors: SparseRegressors
    columns: SparseColumns  # the regressors', with zeros for any that were dropped
    factored: Factored
    means: Array  # the dense columns' coefficients on the others
    lengths: Array  # of the dense columns
    within: LeastSquares  # on what the others leave of them

    @cached_property
    def kept(self) -> Array:
        """The matrix's columns that are not redundant."""
        of_dense = np.isin(np.arange(len(self.lengths)), self.within.kept)
        return np.flatnonzero(self.regressors.in_order(of_dense, self.factored.lengths))

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def n_parameters(self) -> int:
        """The rank of the matrix and the effects together."""
        return self.within.rank + int(np.count_nonzero(self.factored.lengths))

    @property
    def inverse_root(self) -> Array:
        """As in `LeastSquares`, but right only for the dense columns: the others' rows are zero."""
        root = np.zeros((len(self.regressors.is_sparse), self.within.rank))
        root[~self.regressors.is_sparse] = self.within.inverse_root
        return root

    def factored_at(self, weights: Array) -> Factored:
        return self.factored if weights is self.factored.weights else self.columns.factor(weights)

    def regress(self, target: Array) -> tuple[Array, list[Array]]:
        """The coefficients of the matrix's columns, and the levels of each effect."""
        own, left = self.factored.split(target)
        return self.coefficients(self._split(left)[0], own)

    def residuals(self, targets: Array, refine: bool = True) -> Array:
        return self._split(self.factored.split(targets, refine)[1])[1]

    def _split(self, left: Array) -> tuple[Array, Array]:
        """The regression on `within`. If that is ill-conditioned, repeats win back lost digits."""
        slopes = np.zeros((len(self.lengths), *left.shape[1:]))
        for _ in range(1 if self.within.by_gram else 3):
            more = self._on_dense(left)
            slopes, left = slopes + more, left - self.within.matrix.matvec(more)
        return slopes, left

    def coefficients(self, slopes: Array, own: Array) -> tuple[Array, list[Array]]:
        """The same, from `slopes` on the columns of `within` and the sparse columns' `own`."""
        regressors, own = self.regressors, own - self.means @ slopes
        ends = np.cumsum([each.count for each in regressors.effects], dtype=int)
        levels = [own[places] for places in np.split(regressors.places, ends)[:-1]]
        if levels:
            levels[0] -= regressors.centred[1] @ slopes
        return regressors.in_order(slopes, own), levels

    def _on_dense(self, values: Array) -> Array:
        root, matrix = self.within.inverse_root, self.within.matrix
        return root @ (root.T @ matrix.crossprod(weighted(values, self.factored.weights)))

    def random_relation(self, sizes: Array) -> tuple[Array, list[Array]]:
        """Coefficients and levels that make zero in every row, with each redundant column in it."""
        coef = np.random.default_rng(0).uniform(1, 2, len(sizes)) / np.where(sizes > 0, sizes, 1)
        coef[self.kept] = 0
        repeated, levels = self.regress(self.regressors.matrix.matvec(coef))
        return coef - repeated, [-each for each in levels]

    def last_of_each_relation(self) -> Array:
        """A mask of the columns that the effects and earlier columns explain, by elimination."""
        regressors, dropped = self.regressors, np.ones(len(self.regressors.is_sparse), dtype=bool)
        dropped[self.kept] = False
        if not regressors.is_sparse.any():
            return dropped
        relations = self._relations()
        dropped &= ~relations.any(axis=1)
        while len(involved := np.flatnonzero((np.abs(relations) > INVOLVED).any(axis=1))):
            last = involved[-1]
            pivot = relations[:, np.abs(relations[last]).argmax()]
            relations = relations - np.outer(pivot / pivot[last], relations[last])
            dropped[last] = True
        return dropped

    def _relations(self) -> Array:
        """Columns x relations: each one's part, by length, in a mix that the effects explain."""
        factored, p = self.factored, len(self.lengths)
        lost, lengths = (
            np.setdiff1d(np.arange(p), self.within.kept),
            np.where(self.lengths, self.lengths, 1),
        )
        slopes = np.eye(p)[:, lost] - self._on_dense(self.within.matrix.to_array()[:, lost])
        slopes /= lengths[lost]
        crossing = factored.relations()
        of_dense = np.hstack([slopes, np.zeros((p, crossing.shape[1]))])
        of_columns = np.hstack([-self.means @ slopes, crossing])
        sizes = factored.lengths
        if factored.rest is not None:
            sizes[factored.swept.n_local :] = factored.rest.lengths
        return self.regressors.in_order(weighted(of_dense, lengths), weighted(of_columns, sizes))
