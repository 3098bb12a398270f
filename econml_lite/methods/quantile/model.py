"""The columns of a quantile regression: which are reported, and which no penalty may touch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...errors import DataError, listing
from ...model_frame.design import INTERCEPT, Design
from ...model_frame.group_controls import MANY_LEVELS
from ...model_frame.linear_predictor import Combination, LinearPredictor, Span
from ...model_frame.redundant import held_by_effects
from ...numerics.matrix import Matrix
from ...numerics.quantile import QuantileProblem
from ...numerics.quantile_lp import QuantileFit
from ...numerics.rows import Array, Groups
from ...numerics.sparse_matrix import SparseMatrix

FEWEST_SWEPT = 100  # levels of a second effect; with fewer, its dummies are as quick
MAX_DUMMY_CELLS = 2**27  # the solver holds several arrays of this size


@dataclass(frozen=True, eq=False)
class QuantileModel:
    """One matrix holds the intercept, the effects' dummies, the controls and then the treatments.

    Effects with many levels have no dummies: they are `swept`, the largest first, by the solver.
    So are the controls that the matrix holds as sparse.
    """

    design: Design
    x: Matrix
    weights: Array  # with a mean of one
    swept: dict[str, Groups]
    dummies: dict[str, range]  # for each other effect, the columns of its levels after the first

    @classmethod
    def of(cls, design: Design, needs_leverage: bool = False) -> "QuantileModel":
        """A row's leverage is known beside one swept effect, but not beside two."""
        swept: dict[str, Groups] = {}
        for name, groups in sorted(design.effects.items(), key=lambda item: -item[1].count):
            is_costly = (
                groups.count >= FEWEST_SWEPT or 4 * groups.count * design.nobs > MAX_DUMMY_CELLS
            )
            if groups.count >= MANY_LEVELS and (not swept or (is_costly and not needs_leverage)):
                swept[name] = groups
        effects = {name: each for name, each in design.effects.items() if name not in swept}
        _check_size(effects, design.nobs)
        intercept = design.intercept or bool(design.effects)
        x = design.d.dense_matrix(intercept) if design.d.sparse else design.d.matrix(intercept)
        if len(design.x):
            x = controls_of(design).joined(x)
        for effect in reversed(effects.values()):
            x = _after_dummies(effect, x)
        dummies, start = {}, 1
        for name, effect in effects.items():
            dummies[name] = range(start, start + effect.count - 1)
            start += effect.count - 1
        weights = np.ones(design.nobs) if design.weights is None else design.weights
        return cls(design, x, weights / weights.mean(), swept, dummies)

    @property
    def effects(self) -> list[Groups]:
        return list(self.swept.values())

    @property
    def groups(self) -> Groups | None:
        """Those of the largest effect, if it is swept."""
        return next(iter(self.swept.values()), None)

    @property
    def has_bar(self) -> bool:
        return len(self.design.model.parts) > 1

    @property
    def treatments(self) -> range:
        return range(self.x.n_columns - len(self.design.d), self.x.n_columns)

    @property
    def controls(self) -> range:
        return range(self.treatments.start - len(self.design.x), self.treatments.start)

    @property
    def names(self) -> dict[int, str]:
        """Of the controls and the treatments, by column."""
        return dict(enumerate(self.design.x.names + self.design.d.names, self.controls.start))

    @property
    def unpenalised(self) -> list[int]:
        """The dummies, and the columns inside always()."""
        return [
            *(column for columns in self.dummies.values() for column in columns),
            *(self.controls[j] for j in self.design.x.always),
            *(self.treatments[j] for j in self.design.d.always if not self.has_bar),
        ]

    def offered(self) -> list[int]:
        """The columns that may be dropped or selected. The effects hold some categories already."""
        if not self.has_bar:
            return list(self.treatments)
        return [self.controls[j] for j in np.flatnonzero(~held_by_effects(self.design))]

    def reported(self, among: Array | None = None) -> dict[int, str]:
        """The treatments by column or, if the formula has no '|', every column `among` these."""
        names = dict(zip(self.treatments, self.design.d.names, strict=True))
        if self.has_bar:
            return names
        if self.design.intercept:
            names = {0: INTERCEPT} | names
        return {j: name for j, name in names.items() if among is None or j in among}

    def problem(self, columns: Array | None = None) -> QuantileProblem:
        """The unpenalised regression on the groups and every column, or only these."""
        x = self.x if columns is None else self.x.select(columns)
        return QuantileProblem(x, self.design.y, self.design.weights, self.effects)

    def to_reported(
        self, problem: QuantileProblem, columns: Array, reported: dict[int, str]
    ) -> Array:
        """The map to the reported coefficients from those of a problem on these columns."""
        basis = np.zeros((self.x.n_columns, problem.basis.shape[1]))
        basis[columns] = problem.basis
        return self.x.unshift(basis)[list(reported)]

    def require_treatments(self, kept: Array) -> None:
        """Refuse a treatment that the solver found redundant, since its zero is no estimate."""
        lost = [name for column, name in self.reported().items() if column not in kept]
        if self.has_bar and lost:
            raise DataError(
                f"The treatment {listing(lost)} is explained exactly by the controls, so no "
                "effect is identified. Remove whatever repeats it."
            )

    def predictor(self, fit: QuantileFit, span: Span) -> LinearPredictor:
        """It refuses new rows outside the `span`, about which the data say nothing."""
        rule = self._combination(fit.coef, fit.effects)
        return LinearPredictor(self.design.recipe, rule.intercept, rule.slopes, rule.effects, span)

    def span(self, problem: QuantileProblem) -> Span:
        """Of the unpenalised problem. If that swept out sparse columns, it has the relations."""
        regression = problem.regression
        if regression is None or not regression.regressors.is_sparse.any():
            return Span.of_design(self.design)
        return Span.of_sparse(self.design, regression, self._combination)

    def _combination(self, coef: Array, levels: Sequence[Array]) -> Combination:
        coef, of_swept = self.x.unshift(coef), dict(zip(self.swept, levels, strict=True))
        slopes = {"treatments": coef[self.treatments], "controls": coef[self.controls]}
        effects = [
            np.r_[0.0, coef[self.dummies[name]]] if name in self.dummies else of_swept[name]
            for name in self.design.effects
        ]
        return Combination(coef[0] if self.design.intercept or effects else 0.0, slopes, effects)


def controls_of(design: Design) -> Matrix:
    """With an intercept if the model has one, or has effects."""
    if design.effects and design.sparse_controls:
        return design.sparse_controls.after_intercept()
    return design.x.matrix(design.intercept or bool(design.effects))


def _after_dummies(groups: Groups, x: Matrix) -> Matrix:
    """An intercept, a dummy for each group but the first, and then the other columns of x."""
    rows = np.eye(groups.count)
    rows[:, 0] = 1
    first = Matrix(rows, groups.codes, np.zeros(groups.count))
    if isinstance(x, SparseMatrix):
        none = np.zeros(groups.count, dtype=bool)
        first = SparseMatrix(first.to_array(), x.thin[:, :0], none, first.shift)
    return first.joined(x)


def _check_size(effects: dict[str, Groups], n_rows: int) -> None:
    count = sum(groups.count for groups in effects.values() if groups.count >= MANY_LEVELS)
    if count * n_rows > MAX_DUMMY_CELLS:
        raise DataError(
            f"{listing(list(effects))} would add {count:,} dummies, and with {n_rows:,} rows the "
            f"limit is {MAX_DUMMY_CELLS // n_rows:,}. Use coarser groups, or the default vcov."
        )
