"""The jump at the cut-off, its bias correction, and how each row moves the two.

Both estimates are weighted sums of the outcome. The corrected one's weights include the estimate of
the bias, so its error allows for that estimate's noise (Calonico, Cattaneo and Titiunik 2014).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...debiasing.groups import on_rows
from ...errors import DataError, plural
from ...inference.influence import Influence, Orthonormal
from ...inference.partial_out import effects_leverage
from ...inference.uncertainty import Uncertainty
from ...inference.variances.base import Variance
from ...inference.variances.independent import Robust
from ...model_frame.design import Design
from ...numerics.absorb import parameters
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, Groups, side_by_side, typical_row, weights_at
from .local_polynomial import LocalPolynomial, Pair, Side
from .neighbours import Neighbours, mixed
from .window import Regression, Window

# With fewer rows than this for each control, fitting the controls is no longer a negligible error.
ROWS_PER_CONTROL = 20


@dataclass(frozen=True, eq=False)
class Discontinuity:
    """Everything that fixes an estimate, but for the bandwidths."""

    design: Design
    sides: Sequence[Side]
    targets: Array  # the outcome and, in a fuzzy design, the treatment
    controls: Array
    control_names: Sequence[str]
    degree: int
    variance: Variance
    by_neighbours: bool  # whether the variance is the default one for independent rows

    @property
    def effects(self) -> list[Groups]:
        return list(self.design.effects.values())

    @property
    def is_fuzzy(self) -> bool:
        return self.targets.shape[1] == 2

    @property
    def row_errors(self) -> str:
        """What stands in for each row's error, in a fit to one side."""
        if self.by_neighbours:
            return "neighbours"
        return self.variance.kind if isinstance(self.variance, Robust) else "HC1"

    @cached_property
    def by_side(self) -> list[Neighbours]:
        """The targets and the controls, in each side's order."""
        columns = side_by_side(self.targets, self.controls).T
        if not self.is_fuzzy:  # a fuzzy design's bandwidth rule divides by levels, so it needs them
            columns = columns - typical_row(columns.T)[:, None]
        return [Neighbours(side.distance, columns.take(side.rows, axis=1)) for side in self.sides]

    def without_controls(self) -> "Discontinuity":
        """Any groups stay."""
        return replace(self, controls=self.controls[:, :0], control_names=[])

    def regression(self, window: Window, degree: int) -> Regression:
        targets, controls = window.of(self.targets), window.of(self.controls)
        # A kernel has the same area at any bandwidth. That matters if the sides' bandwidths differ.
        heights = np.repeat(min(window.bandwidth) / np.array(window.bandwidth), window.counts)
        weights = window.kernel_weights * heights
        return window.regression(degree, targets, weights, controls, self.effects)


@dataclass(frozen=True, eq=False)
class Jump:
    """One estimate for each target: the sum over a window of the smoother times its values."""

    window: Window
    smoother: Array
    values: Array
    bandwidth: Pair  # and degree, of the polynomial whose residuals go with it
    degree: int

    @cached_property
    def estimates(self) -> Array:
        return self.smoother @ (self.values - typical_row(self.values))


class Jumps:
    """The `conventional` and the `corrected` jump at given bandwidths, and their uncertainty.

    A few controls are fitted once, and taken off the targets (Calonico, Cattaneo, Farrell and
    Titiunik 2019). Groups, or many controls, are instead fitted `in_full` in each regression.
    """

    def __init__(self, problem: Discontinuity, main: Pair, bias: Pair):
        self.problem, degree = problem, problem.degree
        self.near, self.wide = Window(problem.sides, main), Window(problem.sides, bias)
        _check_values(self.near, degree + 1, "bandwidth")
        _check_values(self.wide, degree + 2, "bias_bandwidth")
        both = Window(problem.sides, Pair(*np.maximum(main, bias).tolist()))
        values = both.of(problem.targets)
        self.in_full, self.n_adjusted = False, 0
        self.dropped: list[str] = []
        self._slopes = np.zeros((0, values.shape[1]))  # of the targets, on the controls

        if problem.controls.size or problem.effects:
            pooled = _identified(problem.regression(self.near, degree))
            _check_outcome(pooled, values[:, 0], problem.design.outcome_name)
            self.in_full = self._needs_full_adjustment(pooled)
            self.n_adjusted = pooled.n_adjusted
            self.dropped = np.array(problem.control_names)[~pooled.kept_controls].tolist()
            if not self.in_full:
                controls, self._slopes = both.of(problem.controls), pooled.control_slopes
                values = values - (controls - typical_row(controls)) @ self._slopes

        if self.in_full:
            higher = _identified(problem.regression(self.wide, degree + 1))
            plain = both.joined(self.near.halves(pooled.jump_smoother()))
            tops = [both.joined(self.wide.halves(each)) for each in higher.top_smoothers()]
        else:
            plain, tops = self._one_side_at_a_time(both)

        # The first power left out leaks into the jump, by as much as its coefficient says.
        corrected = plain.copy()
        for side, width, half, top in zip(both.sides, bias, both.halves(plain), tops, strict=True):
            corrected -= (half @ side.scaled(width, len(half)) ** (degree + 1)) * top
        self.conventional = Jump(both, plain, values, main, degree)
        self.corrected = Jump(both, corrected, values, bias, degree + 1)
        self.sides_apart = type(problem.variance) is Robust and not self.in_full

    def _one_side_at_a_time(self, both: Window) -> tuple[Array, list[Array]]:
        degree, nothing = self.problem.degree, np.empty(0)
        limits, tops = [], []
        for side, main, bias in zip(
            both.sides, self.near.bandwidth, self.wide.bandwidth, strict=True
        ):
            limits.append(side.sign * LocalPolynomial(side, main, degree).smoother(0))
            tops.append(LocalPolynomial(side, bias, degree + 1).smoother(-1))
        return both.joined(limits), [
            both.joined([tops[0], nothing]),
            both.joined([nothing, tops[1]]),
        ]

    def _needs_full_adjustment(self, pooled: Regression) -> bool:
        n_rows, n_controls = len(self.near.rows), pooled.kept_controls.sum()
        if pooled.effects or n_controls * ROWS_PER_CONTROL > n_rows:
            return True
        if pooled.kept_controls.all():
            return False
        # A rare category may occur only beyond the bandwidth, where the bias is still estimated.
        wider = self.problem.regression(self.wide, self.problem.degree)
        return bool(wider.kept_controls.sum() > n_controls)

    @property
    def variance_name(self) -> str:
        if self.sides_apart and self.problem.by_neighbours:
            return "robust (nearest neighbours)"
        return str(self._variance(self.near))

    @property
    def short_variance_name(self) -> str:
        if self.sides_apart and self.problem.by_neighbours:
            return "NN"
        return self.problem.variance.short_name

    def uncertainty(self, jump: Jump, mix: Array) -> Uncertainty:
        """Of one combination of the targets' jumps."""
        variance, (influence,) = self.influences(jump, mix[None])
        return variance.assess(influence)

    def influences(self, jump: Jump, mixes: Array) -> tuple[Variance, list[Influence]]:
        """The variance to use, and an influence for each row of `mixes`."""
        if self.sides_apart:
            return Robust("HC0"), [self._by_side(jump, mix) for mix in mixes]
        if jump is self.conventional:  # its weights are zero beyond the main bandwidth
            is_near = jump.window.joined([np.ones(n) for n in self.near.counts]) > 0
            smoother, values = jump.smoother[is_near], jump.values[is_near]
            jump = replace(jump, window=self.near, smoother=smoother, values=values)
        return self._variance(jump.window), self._by_regression(jump, jump.values @ mixes.T)

    def _design(self, window: Window) -> Design:
        return on_rows(self.problem.design, window.rows)

    def _variance(self, window: Window) -> Variance:
        variance = self.problem.variance
        if type(variance) is Robust:
            return variance
        design = self._design(window)
        for name in variance.clusters:
            if name in design.clusters and design.clusters[name].count < 2:
                raise DataError(
                    f"The rows near the cut-off all lie in one cluster of {name}. Clustering needs "
                    "many groups."
                )
        return variance.fitted_to(design)

    def _by_side(self, jump: Jump, mix: Array) -> Influence:
        """For independent rows: each side supplies its own rows' errors."""
        problem, kind, errors = self.problem, self.problem.row_errors, []
        mix = np.r_[mix, -self._slopes @ mix]
        each = zip(problem.sides, problem.by_side, jump.bandwidth, jump.window.counts, strict=True)
        for side, data, width, n_rows in each:
            if kind == "neighbours":
                errors.append(data.errors(mix, n_rows))
            else:
                fit = LocalPolynomial(side, width, jump.degree)
                errors.append(fit.errors(mixed(mix, data.columns[:, :n_rows]), kind))
        length = np.array([[np.linalg.norm(jump.smoother)]])
        span = Orthonormal(Matrix.of(jump.smoother[:, None]), 1 / length)
        return Influence(span, length, np.concatenate(errors), asymptotic=True)

    def _by_regression(self, jump: Jump, values: Array) -> list[Influence]:
        """The jump as a coefficient of a regression, for variances that need its leverage.

        That regression has the polynomials, any controls, and the smoother as one more column.
        The kernel is in the smoother, and not in the weights, since it says nothing of precision.
        """
        problem, window = self.problem, jump.window
        weights = weights_at(problem.design.weights, window.rows)
        direction = jump.smoother if weights is None else jump.smoother / weights
        columns = (
            side_by_side(window.of(problem.controls), direction) if self.in_full else direction
        )
        regression = window.regression(
            jump.degree, values, weights, side_by_side(columns), problem.effects
        )
        fit = regression.fit
        span, effects = Orthonormal.of(fit), regression.effects
        partialled = parameters(effects) if self.in_full else self.n_adjusted
        if len(window.rows) <= span.rank + partialled:
            raise DataError(_TOO_FEW.format(plural(len(window.rows), "row")))
        leverage = None
        if effects and problem.variance.needs_leverage:
            leverage = effects_leverage(self._design(window))
        mix = span.coordinates(jump.smoother[:, None])
        return [
            Influence(span, mix, residual, weights, None, effects, partialled, leverage)
            for residual in fit.residuals.T
        ]


_TOO_FEW = (
    "The {} near the cut-off leave no residuals beside the polynomials and controls. Pass a wider "
    "bandwidth= or fewer controls, or let learner='lasso' combine them."
)


def _check_values(window: Window, needed: int, option: str) -> None:
    for side, width in zip(window.sides, window.bandwidth, strict=True):
        found = side.count_distinct(width)
        if found < needed or side.count(width) <= needed:
            raise DataError(
                f"Within {width:g} of the cut-off, the {side.name} side has "
                f"{plural(side.count(width), 'row')} at {plural(found, 'value')} of the running "
                f"variable. Its polynomial needs {needed} values, and a row to spare. Pass a wider "
                f"{option}= or a lower degree=."
            )


def _check_outcome(pooled: Regression, outcome: Array, name: str) -> None:
    left = max(np.abs(pooled.fit.residuals[:, 0]).max(), abs(pooled.fit.coef[-1, 0]))
    if left < 1e-9 * np.ptp(outcome):
        raise DataError(
            f"Near the cut-off, the controls explain the outcome {name} exactly. Remove whatever "
            "repeats it."
        )


def _identified(regression: Regression) -> Regression:
    n_rows = regression.fit.matrix.n_rows
    if n_rows <= regression.fit.rank + parameters(regression.effects):
        raise DataError(_TOO_FEW.format(plural(n_rows, "row")))
    if not regression.is_identified:
        raise DataError(
            "Near the cut-off, the controls or groups fix which side a row is on, or how far, so "
            "no jump is identified. Remove them; a group can be named in cluster= instead."
        )
    return regression
