"""Unconditional quantile regression (Firpo, Fortin and Lemieux 2009).

A regressor moves a quantile of the whole population by moving the share of people above it. So
regress "is above the quantile" on the regressors, and divide by the density there. That is least
squares on the quantile's recentred influence function (RIF).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy.linalg import block_diag

from ...errors import DataError, FormulaError, dropped_note, listing
from ...inference.combining import combined, widened
from ...inference.estimates import Estimates
from ...inference.final_stage import Score, Solution
from ...inference.influence import Influence, check_spare_rows
from ...inference.partial_out import absorb_effects, drop_redundant_instruments, effects_leverage
from ...inference.results import from_design
from ...inference.uncertainty import Caution, Uncertainty
from ...inference.variances.base import Variance
from ...inference.variances.independent import Classical
from ...model_frame.design import INTERCEPT, Design
from ...model_frame.redundant import dropped_controls_note
from ...numerics.absorb import absorb
from ...numerics.distribution import FEWEST_BEYOND, LARGEST_HEAP, Distribution, Recentred
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix, check_memory
from ...numerics.rows import Array, side_by_side, weighted
from .regression_fit import OneQuantileFit, QuantileProcessFit, describe_process

METHOD = "Unconditional quantile regression"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UnconditionalFit(OneQuantileFit):
    """An unconditional quantile regression. `fitted` and `residuals` are the RIF's.

    Attributes
    ----------
    quantile
        The outcome's quantile in the whole sample.
    density, bandwidth
        The outcome's density at that quantile, and the width of the kernel that measured it.
    """

    quantile: float
    density: float
    bandwidth: float

    def predict(self, new: Any) -> NoReturn:
        """Refused: these coefficients describe a population, and predict no one row's quantile.

        Parameters
        ----------
        new
            Any rows.
        """
        raise FormulaError(
            "An unconditional quantile belongs to the population, so no row has its own. To "
            "predict, leave out unconditional=True."
        )


def unconditional_regression(
    design: Design, variance: Variance, taus: Sequence[float]
) -> UnconditionalFit | QuantileProcessFit:
    check_memory(design.nobs, len(taus) * (len(design.d) + 8), "The covariance across quantiles")
    with design.threads():
        distribution = Distribution.of(design.y, design.weights)
        width = distribution.bandwidth
        rifs = [Recentred(distribution, tau, width) for tau in taus]
        outcomes = [rif.values for rif in rifs]
        if len(taus) > 1:  # several quantiles are shown beside the mean
            outcomes.append(design.y)
        names, notes, coef, influences = _regress(design, variance, outcomes)
        joint = _uncertainty(design, variance, rifs, influences[: len(rifs)])

    errors = str(variance)
    if isinstance(variance, Classical):
        errors += ", taking the quantile and the density as known"
    fits, own = [], np.arange(len(joint.covariance)).reshape(len(taus), -1)
    for at, rif in enumerate(rifs):
        facts = {
            "Quantile": f"{rif.tau:g}",
            "Outcome there": f"{rif.quantile:,.5g}",
            "Density there": f"{rif.density:.3g}",
            "Bandwidth": f"{width:,.3g}",
            "Standard errors": errors,
        }
        fit = UnconditionalFit(
            method=METHOD,
            names=names,
            estimates=coef[:, at],
            **joint.take(own[at]).fields(),
            tau=rif.tau,
            quantile=rif.quantile,
            density=rif.density,
            bandwidth=width,
            _target=rif.values,
            _residuals=influences[at].residual,
            **from_design(design, facts, notes),
        )
        fits.append(fit)
    if len(fits) == 1:
        return fits[0]
    found = variance.assess(influences[-1])
    mean_effect = Estimates(names=names, estimates=coef[:, -1], **found.fields())
    return describe_process(design, fits, joint, mean_effect)


class _Regressions(NamedTuple):
    names: list[str]
    notes: list[str]
    coef: Array  # a column for each outcome
    influences: list[Influence]


def _regress(design: Design, variance: Variance, outcomes: Sequence[Array]) -> _Regressions:
    """Least squares of several outcomes, which share the work on the regressors."""
    within, weights = absorb_effects(design), design.weights
    effects = list(design.effects.values())
    values = absorb(outcomes, effects, weights).left if effects else side_by_side(*outcomes)
    leverage = effects_leverage(design) if variance.needs_leverage else None
    if len(design.model.parts) == 1:
        regressors, controls, used = within.design.d.matrix(design.intercept), None, within.rank
        names = [INTERCEPT, *design.d.names] if design.intercept else design.d.names
    else:
        targets, k = within.targets, 1 + len(design.d)
        matrix = within.design.x.matrix(design.intercept)
        controls = LeastSquares(matrix, side_by_side(targets.values, values), weights)
        used = controls.rank + within.rank
        check_spare_rows(design.nobs, used + len(design.d))
        leverage = None if leverage is None else leverage + controls.leverage()
        left, _ = drop_redundant_instruments(targets.holding(controls.residuals[:, :k]).check())
        regressors, values, names = Matrix.of(left.d), controls.residuals[:, k:], design.d.names
    fit = LeastSquares(regressors, values, weights)

    if controls:
        notes = dropped_controls_note(design, controls.kept)
    elif len(design.d) and fit.rank <= design.intercept:
        where = "within the fixed effects" if design.effects else "in the rows used"
        raise DataError(f"{listing(design.d.names)} must vary {where}, or no slope is identified.")
    else:
        notes = dropped_note("column", np.delete(names, fit.kept).tolist())
    score = Score(values[:, 0], regressors, None, used, leverage, controls, effects)
    first = Influence.of(Solution(score, fit, fit.residuals[:, 0]))
    influences = [replace(first, residual=residual) for residual in fit.residuals.T]
    coef = regressors.unshift(fit.coef)[fit.kept]
    return _Regressions([names[j] for j in fit.kept], notes, coef, influences)


def _uncertainty(
    design: Design, variance: Variance, rifs: Sequence[Recentred], regressions: Sequence[Influence]
) -> Uncertainty:
    if isinstance(variance, Classical):
        joint = variance.assess(*regressions)
    else:
        joint = _with_quantile_and_density(design, variance, rifs, regressions)
    quantile = np.repeat(range(len(rifs)), regressions[0].n_estimates)
    for at, rif in enumerate(rifs):
        if reason := _no_density(rif):
            joint = joint.withholding(Caution(quantile == at, reason))
    return joint


def _with_quantile_and_density(
    design: Design, variance: Variance, rifs: Sequence[Recentred], regressions: Sequence[Influence]
) -> Uncertainty:
    """The regression's own error, and that of the quantile and density behind its outcome."""
    mean = Influence.of_regression(Matrix(np.ones((design.nobs, 1))), design.y, design.weights)
    influences, k = [], regressions[0].n_estimates
    for rif, regression in zip(rifs, regressions, strict=True):
        influences += [regression, *(replace(mean, residual=each) for each in rif.deviations())]
    found = variance.assess(*influences)

    def coefficients(outcomes: Array) -> Array:
        first = regressions[0]
        return first.mix.T @ first.regressors.coordinates(weighted(outcomes, design.weights))

    quantile_errors = np.sqrt(np.nan_to_num(np.diag(found.covariance)[k :: k + 2]))
    allowances = [
        rif.allowance(coefficients, 1.96 * error * rif.density)
        for rif, error in zip(rifs, quantile_errors, strict=True)
    ]
    mix = block_diag(*(np.c_[np.eye(k), each.by_quantile, each.by_density] for each in allowances))
    return widened(combined(found, mix), block_diag(*(each.unseen for each in allowances)))


def _no_density(rif: Recentred) -> str | None:
    opening = f"No standard error for {{}} at tau = {rif.tau:g}"
    if (heap := rif.distribution.heap(rif.quantile)) > min(LARGEST_HEAP, rif.tau, 1 - rif.tau):
        return (
            f"{opening}: {heap:.0%} of the outcomes equal {rif.quantile:g}, so there is no density "
            f"there. Use el.ols on the chance of exceeding it, I(y > {rif.quantile:g})."
        )
    if rif.distribution.rows_beyond(rif.tau) < FEWEST_BEYOND:
        return f"{opening}: fewer than {FEWEST_BEYOND} rows lie beyond it. Try a tau nearer 0.5."
    return None
