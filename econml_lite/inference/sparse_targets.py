"""Partialling out where the treatments or the instruments are many dummies, as in an event study.

The steps are those of `partial_out`, but the targets are a `Matrix` that is never filled in.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from ..model_frame.design import Design
from ..numerics.absorb import absorb_beside, parameters
from ..numerics.combined import Combined, combined, lean_or_array
from ..numerics.least_squares import LeastSquares, negligible
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, side_by_side, weighted
from ..numerics.sparse_matrix import FEWEST_COLUMNS, SparseMatrix, as_sparse, join_sparse
from ..numerics.swept import with_slopes
from .cluster_grams import ClusterGrams
from .partial_out import Targets, Within


@dataclass(frozen=True, eq=False)
class SparseTargets(Targets):
    values: Any

    def columns(self, positions: Any) -> Any:
        chosen = np.arange(len(self.names))[positions]
        return lean_or_array(Matrix.of(self.values).select(chosen))

    def _squares_left(self) -> Array:
        return Matrix.of(self.values).column_squares(self.weights)

    def filled_in(self) -> Targets:
        return Targets(**vars(self)).holding(Matrix.of(self.values).to_array())

    def regressed_on(self, controls: Matrix) -> LeastSquares:
        """Its residuals are a matrix, whose source starts with the controls."""
        values, weights = self.values, self.weights
        if not isinstance(values, Matrix):  # a few columns were selected
            return super().regressed_on(controls)
        p, y = controls.n_columns, side_by_side(self.y)
        if not p:
            fit = LeastSquares(controls, y, weights)
            fit.coef, vars(fit)["residuals"] = np.empty((0, values.n_columns)), values
            return fit
        both = controls.joined(values)
        gram, cross = np.hsplit(both.gram(weights)[:p], [p])
        fit = LeastSquares(controls, y, weights, (gram, cross[:, :1]))
        if not fit.by_gram:  # such controls need QR, which needs the rows
            return self.filled_in().regressed_on(controls)
        fit.coef = np.hstack([fit.coef, fit.solve(cross[:, 1:])])
        vars(fit)["residuals"] = self._left(both, fit.coef)
        return fit

    def less(self, controls: Matrix, coef: Array) -> Targets:
        if not isinstance(self.values, Matrix):
            return super().less(controls, coef)
        return replace(self, values=self._left(controls.joined(self.values), coef))

    def _left(self, with_controls: Matrix, coef: Array) -> Matrix:
        left = combined(with_controls, np.vstack([-coef, np.eye(len(self.names))]))
        return left.keeping_digits(self.weights) if isinstance(left, Combined) else left


@dataclass(frozen=True, eq=False)
class SparseWithin(Within):
    _targets: Any = None

    @classmethod
    def of(cls, design: Design) -> "SparseWithin | None":
        """None unless there are such dummies, and they outnumber any dense controls."""
        d, z, x, weights = design.d, design.z, design.x, design.weights
        effects, many = list(design.effects.values()), z if len(z) else d
        if len(many) < FEWEST_COLUMNS or (len(x) >= len(many) and not x.sparse):
            return None
        if with_slopes(effects) or not many.sparse_rows:
            return None
        y = Matrix(side_by_side(design.y))
        every = _sparse([y, *([d.matrix(False)] if many is z else []), many.sparse_rows])
        names = [design.outcome_name, *d.names, *z.names]
        targets = SparseTargets(every, names, len(d), weights, *_spreads(every, weights), x)
        if not effects:
            return cls(design, _targets=targets)

        absorbed, left = absorb_beside([], _sparse([every, x.matrix(False)]), effects, weights)
        ends = np.cumsum([0, 1, len(d), len(z), len(x)])
        outcome, *own = (left.select(np.arange(*each)) for each in pairwise(ends))
        d, z, x = (
            replace(part, absorbed=lean_or_array(each))
            for part, each in zip((d, z, x), own, strict=True)
        )
        within = replace(design, y=outcome.to_array()[:, 0], d=d, z=z, x=x)
        counted = parameters(effects, list(design.clusters.values()))
        targets = replace(targets, values=left.select(np.arange(ends[3])))
        return cls(within, absorbed, counted, targets)

    @cached_property
    def targets(self) -> Targets:
        return self._targets

    def regress_on_controls(self, left_out: object) -> tuple[LeastSquares, ClusterGrams | None]:
        return self.targets.regressed_on(self.design.x.matrix(self.design.intercept)), None


def _sparse(matrices: list[Matrix]) -> SparseMatrix:
    return reduce(join_sparse, map(as_sparse, matrices))


def _spreads(matrix: Matrix, weights: Array | None) -> tuple[Array, Array]:
    """As `partial_out.spreads` gives them."""
    mass = weighted(np.ones(matrix.n_rows), weights)
    centre = matrix.crossprod(mass) / mass.sum()
    squares = matrix.column_squares(weights, centre)
    return squares, negligible(np.sqrt(squares), np.abs(centre) * np.sqrt(mass.sum()))
