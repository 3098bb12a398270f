"""What if the controls miss a confounder? Bounds, robustness values and benchmarks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...debiasing.cross_fitted import CrossFitted
from ...debiasing.plan import Plan
from ...debiasing.repeats import Repeat
from ...errors import (
    DataError,
    FormulaError,
    check_choice,
    check_correlation,
    check_level,
    check_number,
    verb,
)
from ...formula.evaluate import columns_in
from ...inference.joint import t_quantile
from ...inference.printed import Printed
from ...inference.uncertainty import Uncertainty, median_rule
from ...model_frame.design import Design
from ...report import summary as summaries
from ...report.drawn import Drawn
from ...report.numbers import cell
from .bias_bounds import BiasScale, equal_shares, raised_to, strength

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_SHARE, MOST_SHARE = 0.03, 0.99


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Printed, Drawn):
    """Bounds on the effect under a confounder of strength `cf_y`, `cf_d` and `rho`.

    `plot()` draws contours of the bound nearer to zero, as the confounder grows stronger.

    Attributes
    ----------
    treatment, estimate
        The treatment's name, and its effect if nothing is omitted.
    cf_y, cf_d, rho
        The confounder's strength, as given or as benchmarked.
    level, df
        The confidence of the one-sided limits, and their degrees of freedom.
    benchmark
        The benchmark's `name`, `cf_y`, `cf_d` and `rho`, and the `shift` from omitting it.
    """

    treatment: str
    estimate: float
    _scales: Sequence[BiasScale]  # one for each split
    cf_y: float
    cf_d: float
    rho: float
    level: float
    df: float
    benchmark: Mapping[str, float | str] | None

    def _bound(self, signed: float) -> tuple[float, float]:
        values, variances = zip(*(scale.bound(signed) for scale in self._scales), strict=True)
        value, pooled = median_rule(values, [Uncertainty(each) for each in variances])
        return float(value[0]), float(np.sqrt(pooled.covariance[0, 0]))

    def _limit(self, signed: float, side: float) -> float:
        value, se = self._bound(signed)
        return value + side * t_quantile(2 * self.level - 1, self.df) * se

    @property
    def _strength(self) -> float:
        return float(strength(self.cf_y, self.cf_d, self.rho))

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of the effect."""
        return self._bound(-self._strength)[0], self._bound(self._strength)[0]

    @property
    def bounds_se(self) -> tuple[float, float]:
        """Each bound's standard error."""
        return self._bound(-self._strength)[1], self._bound(self._strength)[1]

    @property
    def confidence_bounds(self) -> tuple[float, float]:
        """The bounds, each widened by its one-sided sampling error."""
        return self._limit(-self._strength, -1), self._limit(self._strength, 1)

    @property
    def robustness_value(self) -> float:
        """The cf_y = cf_d at which a bound reaches zero."""
        return self._share_to_reach_zero(with_error=False)

    @property
    def robustness_value_alpha(self) -> float:
        """The cf_y = cf_d at which the one-sided limit reaches zero."""
        return self._share_to_reach_zero(with_error=True)

    def _share_to_reach_zero(self, with_error: bool) -> float:
        from scipy.optimize import brentq

        side = -np.sign(self.estimate)

        def distance(size: float) -> float:
            if with_error:
                return -side * self._limit(side * size, side)
            return -side * self._bound(side * size)[0]

        if np.isnan(distance(0)):  # the standard error is withheld
            return np.nan
        if distance(0) <= 0:
            return 0.0
        if not all(s.sigma2 for s in self._scales):  # nothing is left for a confounder to explain
            return 1.0
        ample = 2 * max(abs(s.estimate) / np.sqrt(s.sigma2 * s.nu2) for s in self._scales)
        needed = brentq(distance, 0, ample, xtol=1e-14 * ample)
        return equal_shares(needed / abs(self.rho)) if self.rho else 1.0

    def summary(self) -> summaries.Summary:
        at_alpha = self.robustness_value_alpha
        facts = {
            "Estimate": self.estimate,
            "Confounder": f"cf_y = {self.cf_y:.3g}, cf_d = {self.cf_d:.3g}, rho = {self.rho:.3g}",
            "Bounds": (self.bounds,),
            f"One-sided {self.level:.0%} limits": (self.confidence_bounds,),
            "Robustness value": f"{self.robustness_value:.1%}",
            "For that limit to reach zero": "n/a" if np.isnan(at_alpha) else f"{at_alpha:.1%}",
        }
        notes = [
            f"To explain the effect away, a confounder must account for {self.robustness_value:.1%}"
            " of what the controls leave of both the outcome and the treatment."
        ]
        if mark := self.benchmark:
            notes.append(
                f"Benchmark: {mark['name']} has cf_y = {mark['cf_y']:.3g}, "
                f"cf_d = {mark['cf_d']:.3g} and rho = {mark['rho']:.2f}. "
                f"Omitting it moves the estimate by {cell(mark['shift'])}, and those shares are "
                "at least what such a move takes."
            )
        title = f"Sensitivity of {self.treatment} to an omitted confounder"
        return summaries.compose(title, summaries.facts(facts), notes)

    def _draw(self, ax: "Axes | None") -> "Axes":
        from ...report.plots import estimates as plots

        marks = {
            "scenario": (self.cf_d, self.cf_y),
            "robustness value": (self.robustness_value,) * 2,
        }
        if mark := self.benchmark:
            point = float(mark["cf_d"]), float(mark["cf_y"])
            marks = {k: v for k, v in marks.items() if v != point} | {
                f"as strong as {mark['name']}": point
            }
        shares = np.linspace(0, min(1.5 * max(0.02, *map(max, marks.values())), 0.99), 80)
        side, sizes = -np.sign(self.estimate), strength(shares[:, None], shares, self.rho)
        each = [s.estimate + side * sizes * np.sqrt(s.sigma2 * s.nu2) for s in self._scales]
        title = f"{'Lower' if side < 0 else 'Upper'} bound on the effect of {self.treatment}"
        return plots.sensitivity(
            pd.DataFrame(np.median(each, axis=0), shares, shares), marks, title, ax
        )


@verb
def sensitivity(
    fit: CrossFitted,
    cf_y: float | None = None,
    cf_d: float | None = None,
    *,
    rho: float = 1.0,
    level: float = 0.95,
    benchmark: str | Sequence[str] | None = None,
) -> Sensitivity:
    """How far could an omitted confounder move the estimate?

    Parameters
    ----------
    cf_y, cf_d
        The confounder's strength: the share that it would explain of what the controls leave of
        the outcome, and of the treatment. Each is 0.03 unless given or benchmarked.
    rho
        How closely its two effects line up; 1 is the worst case.
    level
        The confidence of the one-sided limits around the bounds.
    benchmark
        A control, or a list of them: suppose that the confounder is as strong as these.

    References
    ----------
    Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis (2022), "Long story short".
    """
    if fit._plan.estimand.bias_terms is None or fit.instrument_strength or len(fit.names) > 1:
        raise FormulaError(
            "sensitivity() covers the slope, ATE or ATT of one treatment without instruments. "
            "Move any other treatments to the controls."
        )
    if fit._uncertainty.withheld.any():
        raise DataError("This fit has no standard error, and so no limits. See its summary.")
    if check_level(level) <= 0.5:
        raise FormulaError(f"level is the confidence of each limit, such as 0.95, not {level!r}.")
    scales = _scales(fit, fit._plan, fit._repeats)
    mark = None if benchmark is None else _benchmark(fit, scales, benchmark)
    shares = {"cf_y": cf_y, "cf_d": cf_d}
    for name, share in shares.items():
        if share is None:
            shares[name] = float(mark[name]) if mark else DEFAULT_SHARE
        else:
            check_number(name, share, "a share, at least 0 and below 1", lambda v: 0 <= v < 1)
    check_correlation("rho", rho)
    cf_y, cf_d = (float(share or 0) for share in shares.values())
    estimate = float(fit.estimates[0])
    return Sensitivity(fit.names[0], estimate, scales, cf_y, cf_d, rho, level, fit._df[0], mark)


def _scales(fit: CrossFitted, plan: Plan, repeats: Sequence[Repeat]) -> list[BiasScale]:
    terms = plan.estimand.bias_terms
    assert terms is not None
    if plan.estimand.bias_nuisances:
        repeats = plan.learn_also(repeats, plan.estimand.bias_nuisances)
    return [BiasScale.of(plan, repeat, terms, fit._variance) for repeat in repeats]


def _without(design: Design, names: Sequence[str]) -> Design:
    """The design less every control and fixed effect that draws on these columns."""

    def sources(keys: Iterable[str]) -> list[str]:
        nodes = design.model.variables
        return [name for key in keys for name in columns_in(nodes[key], design.table)]

    in_effects = {effect: sources(design.model.effects[effect]) for effect in design.effects}
    offered = [*design.columns_of("controls"), *chain.from_iterable(in_effects.values())]
    if not offered:
        raise FormulaError("A benchmark is one of the fit's controls, and this fit has none.")
    for name in names:
        check_choice("benchmark", name, offered)
    omitted = set(names)
    kept = [
        j
        for j, column in enumerate(design.x.columns)
        if omitted.isdisjoint(sources(atom.key for atom in column))
    ]
    effects = {e: g for e, g in design.effects.items() if omitted.isdisjoint(in_effects[e])}
    return replace(design, x=design.x.select(kept), effects=effects)


def _benchmark(
    fit: CrossFitted, full: Sequence[BiasScale], names: str | Sequence[str]
) -> dict[str, float | str]:
    """Refit on the same folds without these controls, and see how much they were explaining."""
    names = [names] if isinstance(names, str) else list(names)
    plan = replace(fit._plan, design=_without(fit._plan.design, names))
    short = _scales(fit, plan, plan.cross_fit()[0])
    rows = []
    for a, b in zip(full, short, strict=True):
        gain_y, gain_d = max(b.sigma2 - a.sigma2, 0), max(a.nu2 - b.nu2, 0)
        shift, most = b.estimate - a.estimate, np.sqrt(gain_y * gain_d)
        rho = np.clip(shift / most, -1, 1) if most else np.sign(shift)
        cf_y = min(gain_y / a.sigma2, MOST_SHARE) if a.sigma2 else 0.0
        rows.append((cf_y, min(gain_d / b.nu2, MOST_SHARE), rho, shift))
    cf_y, cf_d, rho, shift = np.median(rows, axis=0).tolist()
    # Both gains are differences of noisy fits. The shift is seen directly, and a confounder as
    # strong as these controls must at least be able to cause it.
    scale = min((each.sigma2 * each.nu2) ** 0.5 for each in full)
    if scale and strength(cf_y, cf_d, 1) < abs(shift) / scale:
        cf_y, cf_d = raised_to(abs(shift) / scale, cf_y, cf_d)
        rho = float(np.sign(shift))
    return {"name": " + ".join(names), "cf_y": cf_y, "cf_d": cf_d, "rho": rho, "shift": shift}
