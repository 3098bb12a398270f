"""Why a quantile regression's standard errors are withheld, and when they need a warning."""

from collections.abc import Sequence

import numpy as np

from ...inference.uncertainty import Caution
from .estimators import POOLED, QuantileEstimate
from .model import QuantileModel

ROWS_PER_PARAMETER = 5  # with fewer beyond the quantile, the normal approximation is poor


def without_errors(estimates: Sequence[QuantileEstimate]) -> list[Caution]:
    """For each quantile, a reason to withhold the errors for which it found no density."""
    lacking = np.concatenate([~each.has_error for each in estimates])
    quantile = np.repeat(range(len(estimates)), len(estimates[0].reported))
    return [
        Caution(
            lacking & (quantile == at),
            _heaped(each) if each.directions is None else _no_density(each),
        )
        for at, each in enumerate(estimates)
    ]


def warnings_on(model: QuantileModel, estimate: QuantileEstimate) -> list[str]:
    tau, warnings = estimate.tau, []
    if estimate.heap:
        warnings.append(_heaped(estimate))
    if not estimate.has_error.any():
        return warnings
    beyond = model.design.nobs * min(tau, 1 - tau)
    if beyond < ROWS_PER_PARAMETER * estimate.n_columns:
        warnings.append(
            f"Only about {beyond:,.0f} rows lie beyond tau = {tau:g}, for "
            f"{estimate.n_columns} parameters, so the interval may be too short."
        )
    has_no_allowance = estimate.errors != POOLED
    if (
        has_no_allowance
        and model.groups
        and tau != 0.5
        and beyond < ROWS_PER_PARAMETER * model.groups.count
    ):
        warnings.append(
            f"A group has about {model.design.nobs / model.groups.count:,.0f} rows, too few to "
            f"place its quantile at tau = {tau:g}. If a regressor changes the outcome's spread, "
            "its coefficient is pulled towards the median's, which the interval does not allow for."
        )
    return warnings


def _no_density(estimate: QuantileEstimate) -> str:
    return (
        f"No standard error for {{}} at tau = {estimate.tau:g}: the outcome's density cannot be "
        "estimated. Either the outcome repeats one value there, or too few rows lie near that "
        "quantile. Try a tau nearer 0.5, or merge rare categories."
    )


def _heaped(estimate: QuantileEstimate) -> str:
    return (
        f"At tau = {estimate.tau:g}, {estimate.heap:.0%} of the rows lie exactly on the fit, so "
        "the outcome has no density there and no standard error is valid. For a discrete "
        "outcome, use el.ols on the chance of exceeding a value, such as I(y > 2)."
    )
