"""A continuous treatment: its dose-response curve, and its average derivative.

The outcome is g(X) + b(D)'beta(X), for a spline basis b. The learners take X out of the outcome and
of each column of b, as for a slope. A last regression of residual on residuals lets beta vary with
the dose that X leads one to expect, and with the spread around it. Those two are a generalised
propensity score (Imai and van Dyk 2004): where they describe how doses are assigned, effects may
differ with X in any other way too.

A spline would round off a kink or a jump, so the curve also gets a finer broken line that is the
same for all X.

Averaging over the rows gives the estimate. The regression's weights on the outcomes are the Riesz
representer, so no density is estimated and none is divided by.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, ndtr

from ..errors import DataError, FormulaError
from ..inference.final_stage import Score
from ..learning.nuisance import Nuisance
from ..model_frame.design import Design
from ..numerics.least_squares import LeastSquares
from ..numerics.matrix import Matrix
from ..numerics.rows import (
    Array,
    crossprod,
    means,
    side_by_side,
    sums,
    sums_of_squares,
    variances,
    weighted,
)
from .estimand import Learn, Observed
from .quantile_effects import rows_in_memory

FEWEST_VALUES = 5
FEWEST_ROWS = 60  # the last regression has about 20 columns in a sample this small
OUTER_KNOT = 0.01  # the curve is straight beyond this quantile, at each end
ROWS_PER_KNOT = 20
MOST_KNOTS = 64
LEAST_NEW = 0.01  # the share of a finer column that the spline must leave unexplained
MARGIN = 4  # times as many knots as the residuals are seen to need
SIGNIFICANCE = 0.05  # of the test that the curve is too smooth
KINK_SIGNIFICANCE = 0.3  # lenient, since a missed kink costs coverage and a false one only width
NARROWEST = 1 / 3  # of the mean spread; one over a smaller spread would single out a few rows


@dataclass(frozen=True, eq=False)
class Spline:
    """Natural cubic splines: the dose itself, and a bump at each inner knot."""

    knots: Array

    @classmethod
    def of(cls, d: Array) -> "Spline":
        """The knots grow as n^(1/5). To keep bias low, there are more than would predict best."""
        return cls(_knots(d, max(round(1.5 * len(d) ** 0.2), 4)))

    def __call__(self, d: Array) -> Array:
        inside = np.clip(d, self.knots[0], self.knots[-1])
        return self._inside(inside, 0) + self.slopes(d) * (d - inside)[:, None]

    def slopes(self, d: Array) -> Array:
        return self._inside(np.clip(d, self.knots[0], self.knots[-1]), 1)

    def _inside(self, d: Array, derivative: int) -> Array:
        from scipy.interpolate import CubicSpline

        heights = side_by_side(self.knots, np.eye(len(self.knots))[:, 1:-1])
        return CubicSpline(self.knots, heights, bc_type="natural")(d, derivative)


def _knots(d: Array, count: int) -> Array:
    values, ties = np.unique(d, return_counts=True)
    mass = np.minimum(ties, len(d) / count)  # a heap, as at zero, takes a single knot
    levels = np.linspace(OUTER_KNOT, 1 - OUTER_KNOT, count)
    return np.unique(values[np.searchsorted(np.cumsum(mass) / mass.sum(), levels)])


@dataclass(frozen=True, eq=False)
class Detail:
    """What a broken line through many knots adds to a spline: room for a kink or a jump.

    These columns wiggle too fast for the controls to predict, so they need no learner.
    """

    spline: Spline
    knots: Array
    on_spline: Array  # each tent's regression on a constant and the spline
    mix: Array  # the combinations of tents that are in use

    @classmethod
    def of(cls, spline: Spline, d: Array, count: int, weights: Array | None) -> "Detail":
        knots = _knots(d, count)
        smooth, tents = side_by_side(np.ones(len(d)), spline(d)), _tents(d, knots)
        fit, size = LeastSquares(Matrix(smooth), tents, weights), sums_of_squares(tents, weights)
        left = crossprod(fit.residuals, fit.residuals, weights) / np.sqrt(np.outer(size, size))
        # Some combinations only retrace the spline, and would be nothing but noise beside it.
        new_share, mix = np.linalg.eigh(left)
        return cls(spline, knots, fit.coef, mix[:, new_share > LEAST_NEW] / np.sqrt(size)[:, None])

    def __call__(self, d: Array) -> Array:
        smooth = side_by_side(np.ones(len(d)), self.spline(d))
        return (_tents(d, self.knots) - smooth @ self.on_spline) @ self.mix


def _tents(d: Array, knots: Array) -> Array:
    """A column for each knot, which is one there and falls to zero at its neighbours."""
    place, rows = np.interp(d, knots, np.arange(len(knots))), np.arange(len(d))
    below = np.minimum(place.astype(int), len(knots) - 2)
    tents = np.zeros((len(d), len(knots)), order="F")
    tents[rows, below], tents[rows, below + 1] = below + 1 - place, place - below
    return tents


@dataclass(frozen=True, eq=False)
class Response:
    """The last regression. Column j is the curve's column `spline[j]` times `modifiers[:, j]`."""

    basis: Spline
    spline: Array
    modifiers: Array
    fit: LeastSquares
    coef: Array
    weights: Array | None
    detail: Detail | None = None

    @cached_property
    def residual(self) -> Array:
        """As if each row were held out."""
        return self.fit.residuals[:, 0] / np.maximum(1 - self.fit.leverage(), 0.05)

    def curve(self, d: Array) -> Array:
        """The columns that the curve is made of, at these doses."""
        return side_by_side(self.basis(d), self.detail(d)) if self.detail else self.basis(d)

    def with_detail(self, d: Array, count: int) -> "Response":
        detail = Detail.of(self.basis, d, count, self.weights)
        more = detail(d)
        matrix = Matrix(side_by_side(self.fit.matrix.to_array(), more))
        fit = LeastSquares(matrix, self.fit.residuals, self.weights)
        coef = np.r_[self.coef, np.zeros(more.shape[1])]
        return replace(
            self,
            spline=np.r_[self.spline, self.spline.max() + 1 + np.arange(more.shape[1])],
            modifiers=side_by_side(self.modifiers, np.ones_like(more)),
            fit=fit,
            coef=coef + fit.coef[-len(coef) :, 0],
            detail=detail,
        )

    def misfits(self, d: Array, count: int) -> bool:
        """Whether this curve, of `count` knots, leaves a pattern over finer bins of doses."""
        errors = weighted(self.fit.residuals[:, 0], self.weights)
        codes = np.searchsorted(_knots(d, MARGIN * count + 1)[1:-1], d)
        totals, squares = np.bincount(codes, errors), np.bincount(codes, errors**2)
        statistic = np.sum(totals[squares > 0] ** 2 / squares[squares > 0])
        return bool(chdtrc(max(len(totals) - count, 1), statistic) < SIGNIFICANCE)

    def misses_kink(self, d: Array, count: int) -> bool:
        """Whether the slope changes abruptly at some dose. Among many bins, that goes unseen."""
        hinges = np.maximum(d[:, None] - _knots(d, MARGIN * count + 1)[1:-1], 0)
        curve = Matrix.with_intercept(self.curve(d))
        new = LeastSquares(curve, hinges, self.weights).residuals
        errors = weighted(self.fit.residuals[:, 0], self.weights)
        totals, squares = errors @ new, sums_of_squares(new, errors**2)
        is_new = (sums_of_squares(new) > 1e-12 * sums_of_squares(hinges)) & (squares > 0)
        largest = np.max(np.abs(totals[is_new]) / np.sqrt(squares[is_new]), initial=0)
        # Neighbouring hinges are much alike, so they amount to about two tests for each knot.
        return bool(2 * ndtr(-largest) * 2 * count < KINK_SIGNIFICANCE)

    def signal(self, change: Array) -> Array:
        """For the mean effect of this change in each row's spline columns."""
        columns = change[:, self.spline] * self.modifiers
        wanted = np.zeros(self.fit.matrix.n_columns)
        wanted[-len(self.coef) :] = sums(columns, self.weights)
        root = self.fit.inverse_root
        representer = self.fit.matrix.matvec(root @ (root.T @ wanted))
        error = representer * self.residual
        return columns @ self.coef + error - means(error, self.weights)


def response(data: Observed, learn: Learn) -> Response:
    d, name, weights = data.d[:, 0], data.d_names[0], data.weights
    basis = Spline.of(d)
    b = basis(d)
    names = [name, *(f"{name}, spline {j}" for j in range(1, b.shape[1]))]
    expected = side_by_side(*learn(*map(_of_treatment, names, b.T)))
    left = b - expected

    # Whatever a learner has missed of these functions of the expected dose is regressed out.
    usual = _standardised(expected[:, 0], weights)
    curved = Spline(np.linspace(-2, 2, 5))(usual)
    controls = side_by_side(np.ones(len(d)), curved)

    # An outcome without the bulk of the effect leaves none for its learner to absorb.
    first = LeastSquares(Matrix(side_by_side(controls, left)), side_by_side(data.y), weights)
    pilot = first.coef[controls.shape[1] :, 0]
    rest, distance = data.y - b @ pilot, np.abs(left[:, 0])
    baseline, spread = learn(
        Nuisance(f"{data.y_name} less the effect", rest),
        _of_treatment(f"spread of {name}", distance),
    )
    spread = np.clip(spread / means(distance, weights), NARROWEST, 1 / NARROWEST)
    widths = side_by_side(_standardised(spread, weights), _standardised(spread**-2, weights))

    # The whole curve varies with the expected dose, and its slope with three more terms.
    k, bounded = b.shape[1], np.clip(usual, -3, 3)
    spline = np.r_[np.arange(k), np.arange(k), 0, 0, 0]
    modifiers = side_by_side(*[np.ones(len(d))] * k, *[bounded] * k, bounded**2, widths)
    controls = side_by_side(controls, widths, widths * bounded[:, None])
    columns = side_by_side(controls, left[:, spline] * modifiers)
    fit = LeastSquares(Matrix(columns), side_by_side(rest - baseline), weights)
    coef = fit.coef[-len(spline) :, 0] + np.r_[pilot, np.zeros(len(spline) - k)]
    return Response(basis, spline, modifiers, fit, coef, weights)


def sharpened(smooth: Response, d: Array) -> Response:
    """Double the knots until the residuals show no pattern, and then add a margin.

    No test can see a bias that is only as large as the noise. The margin makes it smaller.
    """
    count, finest = len(smooth.basis.knots), min(len(d) // ROWS_PER_KNOT, MOST_KNOTS)
    if finest <= count:
        return smooth
    while MARGIN * count < finest:
        tested = smooth.with_detail(d, count) if count > len(smooth.basis.knots) else smooth
        if not (tested.misfits(d, count) or tested.misses_kink(d, count)):
            break
        count *= 2
    return smooth.with_detail(d, min(MARGIN * count, finest))


def _of_treatment(name: str, target: Array) -> Nuisance:
    return Nuisance(name, target, "treatment")


def _standardised(values: Array, weights: Array | None) -> Array:
    spread, centre = np.sqrt(variances(values, weights)), means(values, weights)
    return (values - centre) / spread if spread > 1e-12 * abs(centre) else np.zeros(len(values))


def derivative(data: Observed, learn: Learn) -> Score:
    """The mean, over the rows, of the outcome's slope in the dose at the dose that each got."""
    fitted = response(data, learn)
    return Score(fitted.signal(fitted.basis.slopes(data.d[:, 0])))


def dose_response(data: Observed, learn: Learn, doses: Sequence[float] | None) -> dict[str, Score]:
    """E[Y(d)] at each dose d: the outcome, plus the effect of moving from its own dose to that."""
    d, name = data.d[:, 0], data.d_names[0]
    grid = chosen_doses(d, name, doses)
    fitted = sharpened(response(data, learn), d)
    own = fitted.curve(d)
    return {
        f"{name}[{dose:.12g}]": Score(data.y + fitted.signal(there - own))
        for dose, there in zip(grid, fitted.curve(grid), strict=True)
    }


def chosen_doses(d: Array, name: str, doses: Sequence[float] | None) -> Array:
    """The user's, or else up to 20 round numbers between the 5th and the 95th percentile."""
    if doses is not None:
        if min(doses) < d.min() or max(doses) > d.max():
            raise DataError(
                f"doses must lie where there are data: {name} runs from {d.min():.6g} to "
                f"{d.max():.6g}."
            )
        return np.array(doses, dtype=float)
    low, high = np.quantile(d, [0.05, 0.95])
    if low == high:
        low, high = d.min(), d.max()
    steps = 10 ** np.floor(np.log10((high - low) / 20)) * np.array([1, 2, 5, 10])
    step = steps[(high - low) / steps < 20][0]
    if (d == np.round(d)).all():  # no one has half a child
        step = max(step, 1)
    return np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1) * step + 0.0


def one_continuous_treatment(design: Design, estimand: str) -> None:
    """Accept one treatment column with many values, and no instrument."""
    rows_in_memory(design, estimand)
    if len(design.z):
        raise FormulaError(f"estimand={estimand!r} takes no instrument. Use estimand='slope'.")
    if len(design.d) != 1:
        raise FormulaError(
            f"estimand={estimand!r} needs one numeric treatment, as in y ~ d | x, and finds the "
            "curve itself. For a category, use estimand='means'."
        )
    name, count = design.d.names[0], len(np.unique(design.d.array))
    if count < FEWEST_VALUES:
        raise DataError(
            f"estimand={estimand!r} needs a continuous treatment, but {name!r} takes only {count} "
            f"values. Write factor({name}), with estimand='means' or 'ate'."
        )
    if design.nobs < FEWEST_ROWS:
        raise DataError(
            f"estimand={estimand!r} fits a curve, which needs {FEWEST_ROWS} rows or more. With "
            f"{design.nobs}, use estimand='slope'."
        )
