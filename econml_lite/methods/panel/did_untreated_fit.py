"""Weighted least squares on the untreated rows: group effects, dummies, and other controls.

Each is partialled out of the next, and only the last are ever spelled out in full.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...numerics import lapack
from ...numerics.least_squares import LeastSquares, independent_by_cholesky, negligible
from ...numerics.matrix import Matrix, check_memory
from ...numerics.rows import Array, side_by_side, weighted
from ...numerics.sparse_matrix import dummies, scale_rows
from .did_sample import Sample

DENSE_SHARE = 0.1  # of a matrix's entries, from which dense products are faster


class Independent(NamedTuple):
    """The columns that earlier ones do not explain, and the Cholesky factor of their Gram."""

    kept: Array
    root: Array
    scale: Array

    @classmethod
    def of(cls, gram: Array, squares: Array) -> "Independent":
        """`squares` are the columns' own, before anything was partialled out of `gram`."""
        scale = np.where(squares > 0, np.sqrt(squares), np.inf)
        kept, root = independent_by_cholesky(gram / scale / scale[:, None])
        return cls(kept, root, scale)

    def solve(self, cross: Array) -> Array:
        """Coefficients, which are zero for the other columns."""
        coef, scale = np.zeros(cross.shape), self.scale[self.kept, None]
        if len(self.kept) and cross.size:
            coef[self.kept] = lapack.dpotrs(self.root, cross[self.kept] / scale)[0] / scale
        return coef


class GroupsAndDummies:
    """An effect for each group, and a coefficient for each of some sparse `columns`."""

    def __init__(self, groups: sparse.csr_array, columns: sparse.csr_array, weights: Array):
        check_memory(3 * columns.shape[1], columns.shape[1], "The dummies of these controls")
        self.groups, self.columns, self.weights = groups, columns, weights
        mass, scaled = weights @ groups, scale_rows(columns, weights)
        self._per_mass = 1 / np.where(mass > 0, mass, np.inf)
        self._sums = sparse.csr_array(groups.T @ scaled)
        between = scale_rows(self._sums, np.sqrt(self._per_mass))
        if between.nnz > DENSE_SHARE * np.prod(between.shape):
            between = between.toarray()
        gram = (columns.T @ scaled).toarray()
        self.independent = Independent.of(gram - between.T @ between, gram.diagonal())

    def solve(self, on_groups: Array, on_columns: Array) -> tuple[Array, Array]:
        """The coefficients, from the weighted sums of some outcomes."""
        means = weighted(on_groups, self._per_mass)
        coef = self.independent.solve(on_columns - self._sums.T @ means)
        return means - weighted(self._sums @ coef, self._per_mass), coef

    def residuals(self, values: Array) -> Array:
        """In every row, also those with no weight."""
        scaled = weighted(values, self.weights)
        by_group, by_column = self.solve(self.groups.T @ scaled, self.columns.T @ scaled)
        return values - self.groups @ by_group - self.columns @ by_column

    def out_of_reach(self) -> Array:
        """The rows that break a relation which the columns obey wherever there is weight."""
        relation = np.random.default_rng(0).uniform(1, 2, self.columns.shape[1])
        relation[self.independent.kept] = 0
        return np.abs(self.residuals(side_by_side(self.columns @ relation))[:, 0]) > 1e-6


class UntreatedFit:
    """Of the outcome on the controls and both sets of effects. `categories` are dummies."""

    def __init__(self, sample: Sample, x: Array, categories: sparse.csr_array, untreated: Array):
        self.sample, self.weights = sample, sample.weights * untreated
        periods = dummies(sample.period, len(sample.periods))
        columns = sparse.hstack([periods, categories], format="csr")
        self.effects = GroupsAndDummies(
            dummies(sample.group, len(sample.groups)), columns, self.weights
        )
        values = np.c_[sample.y, x]
        within = self.effects.residuals(values - values.mean(axis=0))
        floor = negligible(np.linalg.norm(x - x.mean(axis=0), axis=0), np.linalg.norm(x, axis=0))
        self.x, self.floor = within[:, 1:], 10 * floor
        varies = np.flatnonzero(np.linalg.norm(self.x[untreated], axis=0) > self.floor)
        root, self.kept = np.zeros((x.shape[1], 0)), varies
        if len(varies):
            fit = LeastSquares(Matrix.of(self.x[:, varies]), x[:, :0], self.weights)
            root, self.kept = np.zeros((x.shape[1], fit.rank)), varies[fit.kept]
            root[varies] = fit.inverse_root
        self.basis = self.x @ root  # orthonormal among the untreated
        self.residual = self._less_basis(within[:, :1])[:, 0]  # in every row

    @property
    def kept_categories(self) -> Array:
        kept = self.effects.independent.kept - len(self.sample.periods)
        return kept[kept >= 0]

    def _less_basis(self, within: Array) -> Array:
        return within - self.basis @ (self.basis.T @ weighted(within, self.weights))

    def out_of_reach(self) -> Array:
        """The rows whose prediction needs a slope that the untreated rows leave open."""
        dropped = np.setdiff1d(np.arange(self.x.shape[1]), self.kept)
        left = self._less_basis(self.x[:, dropped])
        return (np.abs(left) > 100 * self.floor[dropped]).any(axis=1) | self.effects.out_of_reach()

    def _by_member(self, residual: Array) -> sparse.csr_array:
        """Members x rows: each row's weighted residual, beside its member."""
        members = dummies(self.sample.member, self.sample.n_members)
        return sparse.csr_array(scale_rows(members, self.weights * residual).T)

    @cached_property
    def _scores(self) -> sparse.csr_array:
        return self._by_member(self.residual)

    def _through_fit(self, left: sparse.csr_array, right: sparse.csr_array) -> Array:
        """left X (X'WX)^-1 X' right', where X holds every column of the fit."""
        groups, columns = self.effects.groups, self.effects.columns
        by_group, by_column = self.effects.solve(
            (right @ groups).toarray().T, (right @ columns).toarray().T
        )
        effects = (left @ groups) @ by_group + (left @ columns) @ by_column
        return effects + (left @ self.basis) @ (right @ self.basis).T

    def influence_on_predictions(self, mix: sparse.csr_array) -> Array:
        """How each member moves some sums of predictions. `mix` is sums x rows."""
        return self._through_fit(self._scores, mix).T

    def with_dummies(self, added: sparse.csr_array) -> tuple[Array, Array]:
        """Their coefficients, were these columns added to the fit, and each member's influence.

        A column that the earlier ones explain gets zeros.
        """
        sums = sparse.csr_array(scale_rows(added, self.weights).T)
        gram = (sums @ added).toarray()
        independent = Independent.of(gram - self._through_fit(sums, sums), gram.diagonal())
        coef = independent.solve(side_by_side(sums @ self.residual))
        explained = self._less_basis(self.effects.residuals(added @ coef))[:, 0]
        scores = self._by_member(self.residual - explained)
        moments = (scores @ added).toarray() - self._through_fit(scores, sums)
        return coef[:, 0], independent.solve(moments.T)
