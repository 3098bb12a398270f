"""The estimands that `dml` knows by name, with their options and their kinds of result."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from ...debiasing import arm_means, dose, quantile_effects, scores
from ...debiasing.estimand import Estimand, ScoreFunction, arms_of_one_treatment
from ...errors import FormulaError, check_choice, listing
from .curve_fit import describe_doses, describe_quantiles
from .means_fit import describe_means

USUAL_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
MOST_POINTS = 200  # on a curve


def quantile_effects_at(tau: Any = USUAL_QUANTILES) -> Estimand:
    from ..quantile.regression import check_quantiles

    taus = _few("tau", check_quantiles(tau))
    return Estimand(
        "qte",
        partial(quantile_effects.quantile_effects, taus=taus),
        quantile_effects.arms_or_compliers,
        label="quantile effects",
        assess=quantile_effects.assess,
        result=partial(describe_quantiles, taus=taus),
    )


def dose_response_at(doses: Any = None) -> Estimand:
    if doses is not None:
        given = np.ravel(np.array(doses, dtype=object)).tolist()
        if not given or not all(isinstance(e, Real) and np.isfinite(float(e)) for e in given):
            raise FormulaError(f"doses is a list of values of the treatment, not {doses!r}.")
        doses = _few("doses", sorted({float(f"{each:.12g}") for each in given}))
    return Estimand(
        "dose",
        partial(dose.dose_response, doses=doses),
        dose.one_continuous_treatment,
        label="mean outcome at each dose",
        result=partial(describe_doses, doses=doses),
    )


def _few(option: str, points: list[float]) -> list[float]:
    if len(points) > MOST_POINTS:
        raise FormulaError(f"{option} may have up to {MOST_POINTS} values, not {len(points):,}.")
    return points


def _usual_options(estimand: Estimand) -> tuple[str, ...]:
    return () if estimand.partially_linear else ("clip", "normalize")


MEANS = Estimand(
    "means",
    arm_means.arm_means,
    arms_of_one_treatment,
    label="mean outcome in each arm",
    result=describe_means,
    compares_means=True,
)
OVERLAP = Estimand(
    "overlap",
    arm_means.overlap,
    arm_means.two_arms,
    label="overlap-weighted effect",
    without_overlap=arm_means.none_without_overlap,
    compares_means=True,
)
DERIVATIVE = Estimand(
    "derivative", dose.derivative, dose.one_continuous_treatment, label="average derivative"
)

# Each estimand, or the function that makes it from its own option, and the options that it takes.
BUILT_IN: dict[str, tuple[Any, tuple[str, ...]]] = {
    **{name: (each, _usual_options(each)) for name, each in scores.ESTIMANDS.items()},
    "overlap": (OVERLAP, ("clip",)),
    "means": (MEANS, ("clip", "normalize")),
    "qte": (quantile_effects_at, ("tau", "clip", "normalize")),
    "derivative": (DERIVATIVE, ()),
    "dose": (dose_response_at, ("doses",)),
}


def choose_estimand(option: str | Estimand | ScoreFunction, **options: Any) -> Estimand:
    """`options` are those of `dml` that only some estimands take. None means not given."""
    takes: tuple[str, ...]
    if callable(option):
        chosen = option if isinstance(option, Estimand) else Estimand.of_function(option)
        takes = _usual_options(chosen)
    else:
        check_choice("estimand", option, BUILT_IN)
        chosen, takes = BUILT_IN[option]
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if name not in takes:
            takers = [repr(each) for each, (_, own) in BUILT_IN.items() if name in own]
            which = (
                f"estimand={takers[0]}" if len(takers) == 1 else f"the estimands {listing(takers)}"
            )
            raise FormulaError(f"{name} is for {which}.")
    if isinstance(chosen, Estimand):
        return chosen
    return chosen(**{name: given[name] for name in ("tau", "doses") if name in given})
