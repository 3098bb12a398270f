"""Unconditional quantile regression (Firpo, Fortin and Lemieux 2009).

A regressor moves a quantile of the whole population by moving the share of people above it. So
regress "is above the quantile" on the regressors, and divide by the density there. That is least
squares on the quantile's recentred influence function (RIF).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from scipy.linalg import block_diag

from ...errors import DataError, FormulaError, dropped_note, listing
from ...inference.combining import combined, widened
from ...inference.estimates import Estimates
from ...inference.final_stage import Score, Solution, solve
from ...inference.influence import Influence, check_spare_rows
from ...inference.partial_out import absorb_effects, drop_redundant_instruments, effects_leverage
from ...inference.results import from_design
from ...inference.uncertainty import Caution, Uncertainty
from ...inference.variances.base import Variance
from ...inference.variances.independent import Classical
from ...model_frame.design import INTERCEPT, Design
from ...model_frame.redundant import dropped_controls_note
from ...numerics.absorb import absorb
from ...numerics.distribution import FEWEST_BEYOND, LARGEST_HEAP, Distribution, Recentred, silverman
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
        width = silverman(distribution.ordered)
        rifs = [Recentred(distribution, tau, width) for tau in taus]
        names, notes, mean, solutions = _regress(design, variance, [rif.values for rif in rifs])
        joint = _uncertainty(design, variance, rifs, solutions)

    errors = str(variance)
    if isinstance(variance, Classical):
        errors += ", taking the quantile and the density as known"
    fits, own = [], np.arange(len(joint.covariance)).reshape(len(taus), -1)
    for rif, solution, positions in zip(rifs, solutions, own, strict=True):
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
            estimates=solution.coef,
            **joint.take(positions).fields(),
            tau=rif.tau,
            quantile=rif.quantile,
            density=rif.density,
            bandwidth=width,
            _target=rif.values,
            _residuals=solution.residual,
            **from_design(design, facts, notes),
        )
        fits.append(fit)
    if len(fits) == 1:
        return fits[0]
    of_mean = solve(mean, design.weights)
    found = variance.assess(Influence.of(of_mean))
    mean_effect = Estimates(names=names, estimates=of_mean.coef, **found.fields())
    return describe_process(design, fits, joint, mean_effect)


def _regress(
    design: Design, variance: Variance, rifs: Sequence[Array]
) -> tuple[list[str], list[str], Score, list[Solution]]:
    """The coefficients' names, any notes, the outcome's own score, and each RIF's regression."""
    within, weights = absorb_effects(design), design.weights
    effects = list(design.effects.values())
    outcomes = absorb(rifs, effects, weights).left if effects else side_by_side(*rifs)
    leverage = effects_leverage(design) if variance.needs_leverage else None
    if len(design.model.parts) == 1:
        regressors = within.design.d.matrix(design.intercept)
        score = Score(within.design.y, regressors, None, within.rank, leverage, None, effects)
        names = [INTERCEPT, *design.d.names] if design.intercept else design.d.names
    else:
        targets, k = within.targets, 1 + len(design.d)
        matrix = within.design.x.matrix(design.intercept)
        controls = LeastSquares(matrix, side_by_side(targets.values, outcomes), weights)
        used = controls.rank + within.rank
        check_spare_rows(design.nobs, used + len(design.d))
        left, _ = drop_redundant_instruments(targets.holding(controls.residuals[:, :k]).check())
        leverage = None if leverage is None else leverage + controls.leverage()
        score = Score(left.y, left.d, None, used, leverage, controls, effects)
        outcomes, names = controls.residuals[:, k:], design.d.names
    solutions = [solve(replace(score, outcome=each), weights) for each in outcomes.T]

    kept = solutions[0].stage.kept
    if score.controls:
        notes = dropped_controls_note(design, score.controls.kept)
    elif len(design.d) and len(kept) <= design.intercept:
        where = "within the fixed effects" if design.effects else "in the rows used"
        raise DataError(f"{listing(design.d.names)} must vary {where}, or no slope is identified.")
    else:
        notes = dropped_note("column", np.delete(names, kept).tolist())
    return [names[j] for j in kept], notes, score, solutions


def _uncertainty(
    design: Design, variance: Variance, rifs: Sequence[Recentred], solutions: Sequence[Solution]
) -> Uncertainty:
    regressions = [Influence.of(solution) for solution in solutions]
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
        residuals = rif.errors().T / rif.distribution.shares
        influences += [regression, *(replace(mean, residual=each) for each in residuals)]
    found = variance.assess(*influences)

    def coefficients(outcome: Array) -> Array:
        first = regressions[0]
        return first.regressors.coordinates(weighted(outcome, design.weights)) @ first.mix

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
