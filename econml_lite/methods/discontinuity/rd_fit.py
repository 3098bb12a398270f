"""The result of a regression discontinuity: its stages, its checks and its pictures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ...errors import DataError, check_positive, dropped_note, plural
from ...inference.estimates import Estimates
from ...inference.results import Fit, from_design
from ...numerics.rows import Array
from ...report.numbers import number
from . import pictures
from .effect import Effect, instrument_strength
from .jump import Discontinuity, Jumps
from .local_polynomial import Pair
from .manipulation import Manipulation, manipulation_test
from .window import Window

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FEW_VALUES = 5  # of the running variable, on a side and within the bandwidth
MULTIPLES = (0.5, 0.625, 0.75, 0.875, 1, 1.25, 1.5, 1.75, 2)
_UNCORRECTED = "Without the bias correction"


class Choices(NamedTuple):
    """What the summary says of the call, and the `step` in the treatment or the instrument."""

    running: str
    cutoff: float
    kernel: str
    rule: str
    learner: str
    step: float
    notes: Sequence[str]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DiscontinuityFit(Fit):
    """The effect at a cut-off, corrected for the bias of the local polynomials.

    Attributes
    ----------
    conventional
        The fit without that correction, whose interval is too short.
    bandwidth, bias_bandwidth
        Of the estimate and of its correction, on the left and on the right.
    n_within
        The rows within `bandwidth`, on the left and on the right.
    """

    conventional: Fit
    bandwidth: Pair
    bias_bandwidth: Pair
    n_within: Pair
    _problem: Discontinuity
    _choices: Choices
    _target: int | None  # which jump a stage of a fuzzy design reports

    @property
    def first_stage(self) -> "DiscontinuityFit":
        """In a fuzzy design, the jump in the treatment, at the same bandwidths."""
        return self._stage(1)

    @property
    def reduced_form(self) -> "DiscontinuityFit":
        """In a fuzzy design, the jump in the outcome, at the same bandwidths."""
        return self._stage(0)

    def _stage(self, target: int) -> "DiscontinuityFit":
        self._instrumented()
        jumps = Jumps(self._problem, self.bandwidth, self.bias_bandwidth)
        return describe_fit(jumps, self._choices, target)

    def _reporting(self, other: Estimates, warnings: Sequence[str] = ()) -> Fit:
        """The uncorrected figure is for the effect, not for a function of it."""
        notes = [note for note in self.notes if not note.startswith(_UNCORRECTED)]
        return replace(super()._reporting(other, warnings), notes=notes)

    def statistics(self) -> dict[str, object]:
        """The rows beneath the estimates. With one instrument, there is only one F."""
        return {k: value for k, value in super().statistics().items() if k != "Effective F"}

    def _balancing_weights(self) -> Array:
        """The kernel's, which keep the rows near the cut-off."""
        near, weights = Window(self._problem.sides, self.bandwidth), np.zeros(self.nobs)
        weights[near.rows] = near.kernel_weights
        own = self._problem.design.weights  # which `balance` applies itself
        return weights if own is None else weights / own

    def manipulation(self) -> Manipulation:
        """Do units bunch on one side of the cut-off? A small p-value says that they do."""
        return manipulation_test(self._problem.sides)

    def by_bandwidth(self, multiples: Sequence[float] = MULTIPLES) -> pd.DataFrame:
        """The estimate at other bandwidths. A multiple that leaves too few rows gets NaN.

        Parameters
        ----------
        multiples
            Of the fit's own bandwidth. The one for the bias is scaled with it.
        """
        rows = []
        for multiple in multiples:
            check_positive("Each multiple", multiple)
            main, bias = (
                Pair(multiple * left, multiple * right)
                for left, right in (self.bandwidth, self.bias_bandwidth)
            )
            rows.append(main._asdict())
            try:
                jumps = Jumps(self._problem, main, bias)
                effect = _effect(jumps, self._choices, self._target)
                estimate, uncertainty = effect.measured(jumps, jumps.corrected)
            except DataError:
                continue
            found = Estimates(names=self.names, estimates=estimate, **uncertainty.fields())
            rows[-1] |= {"rows": len(jumps.near.rows), **found.tidy().iloc[0]}
        columns = ["left", "right", "rows", "estimate", "std_error", "ci_low", "ci_high"]
        return pd.DataFrame(rows, pd.Index(multiples, name="multiple"), columns)

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        from ...report.plots import discontinuity as plots

        problem, (running, cutoff, *_) = self._problem, self._choices

        def binned(target: int, ax: "Axes | None") -> "Axes":
            name = [problem.design.outcome_name, *problem.design.d.names][target]
            points, curves = pictures.binned(problem, target, self.bandwidth, cutoff)
            title = "Binned means, and the fit within the bandwidth"
            if problem.controls.size or problem.effects:
                title += ", without controls"
            return plots.two_sides(points, curves, cutoff, running, name, title, ax)

        def density(ax: "Axes | None") -> "Axes":
            test = self.manipulation()
            points, curves = pictures.density(test, cutoff)
            title = str(test).splitlines()[0]
            return plots.two_sides(points, curves, cutoff, running, "Density", title, ax)

        kinds: dict[str, Callable[[Axes | None], Axes]] = {
            "bins": partial(binned, self._target or 0),
            "bandwidth": lambda ax: plots.by_bandwidth(self.by_bandwidth(), self.names[0], ax),
            "density": density,
        }
        if self.instrument_strength:
            kinds["first_stage"] = partial(binned, 1)
        return kinds | {k: plot for k, plot in super()._plots().items() if k != "diagram"}


def _effect(jumps: Jumps, choices: Choices, target: int | None) -> Effect:
    if target is None:
        return Effect.of(jumps, choices.step)
    return Effect(np.eye(2)[target] / choices.step)


def describe_fit(jumps: Jumps, choices: Choices, target: int | None = None) -> DiscontinuityFit:
    problem, near, design = jumps.problem, jumps.near, jumps.problem.design
    values: Array = near.of(problem.targets[:, 0])
    if np.ptp(values) == 0:
        raise DataError(f"The outcome {design.outcome_name} is constant near the cut-off.")
    effect, is_ratio = _effect(jumps, choices, target), problem.is_fuzzy and target is None
    facts = {
        "Running variable": f"{choices.running}, cut-off {choices.cutoff:.10g}",
        "Polynomial": f"degree {problem.degree}, {choices.kernel} kernel",
        "Bandwidth": f"{_widths(near.bandwidth)} ({choices.rule})",
        "Bias bandwidth": _widths(jumps.wide.bandwidth),
        "Rows within bandwidth": "{:,} left, {:,} right".format(*near.counts),
        "Learner": choices.learner,
        "Standard errors": jumps.variance_name,
    }
    notes = [*choices.notes, *dropped_note("control", jumps.dropped)]
    if jumps.in_full:
        notes.append(
            f"The controls and groups take {jumps.n_adjusted:,} parameters, so they are fitted "
            "afresh for the bias, and the errors come from residuals."
        )
    shared: dict[str, Any] = from_design(design, facts, notes)
    shared |= {"names": design.d.names, "warnings": _coarseness(jumps, choices.running)}
    method = "Fuzzy RD" if is_ratio else "Sharp RD"
    if target is not None:
        outcome = [design.outcome_name, *design.d.names][target]
        method = ["RD reduced form", "RD first stage"][target]
        roles = {"Outcome": [outcome], "Controls": shared["roles"]["Controls"]}
        shared |= {"names": design.z.names, "outcome": outcome, "roles": roles}
        if target == 1:
            shared["_design"] = replace(design, y=problem.targets[:, 1])

    estimate, uncertainty = effect.measured(jumps, jumps.conventional)
    conventional = Fit(
        method=f"{method}, conventional", estimates=estimate, **uncertainty.fields(), **shared
    )
    uncorrected = f"{number(estimate[0])} ({number(conventional.se.iloc[0]) or 'no error'})"
    shared["notes"] = (f"{_UNCORRECTED}: {uncorrected}.", *shared["notes"])
    estimate, uncertainty = effect.measured(jumps, jumps.corrected)
    return DiscontinuityFit(
        method=method,
        estimates=estimate,
        instrument_strength=instrument_strength(jumps, choices.step) if is_ratio else None,
        conventional=conventional,
        bandwidth=near.bandwidth,
        bias_bandwidth=jumps.wide.bandwidth,
        n_within=Pair(*near.counts),
        _problem=problem,
        _choices=choices,
        _target=target,
        **uncertainty.fields(),
        **shared,
    )


def _widths(pair: Pair) -> str:
    if pair.left == pair.right:
        return number(pair.left)
    return f"{number(pair.left)} left, {number(pair.right)} right"


def _coarseness(jumps: Jumps, running: str) -> list[str]:
    near = jumps.near
    fewest = min(
        s.count_distinct(width) for s, width in zip(near.sides, near.bandwidth, strict=True)
    )
    if fewest >= FEW_VALUES:
        return []
    return [
        f"Within the bandwidth, {running} takes only {plural(fewest, 'value')} on one side, so the "
        "estimate rests on the polynomial's shape, and the interval does not allow for that."
    ]
