"""The result of difference-in-differences: the overall effect, its parts, and checks on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...errors import DataError, FormulaError, check_choice, check_level
from ...inference.estimates import Estimates
from ...inference.results import Fit
from ...inference.uncertainty import Uncertainty
from ...numerics.progress import tracked
from ...numerics.rows import Array
from .did_bacon import Bacon, decompose
from .did_cells import Averages
from .did_pretrends import Pretrends
from .did_sensitivity import TrendSensitivity, relative_magnitudes
from .did_study import Plan, Study
from .panel import Panel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

EVENT_TIME = "periods since adoption"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EffectsFit(Fit):
    """Average effects by event time, cohort or period."""

    _places: pd.Index  # where each one goes on a plot
    _baseline: Sequence[int] | None  # in an event study, the times that are zero by construction
    _seed: int

    def _frame(self) -> pd.DataFrame:
        """The effects with their intervals and band, and the zeros of any baseline."""
        ends = [*self._ends(0.95), *self._ends(0.95, True, self._seed)]
        values, index = np.column_stack([self.estimates, self._se, *ends]), self._places
        if self._baseline:
            zeros = np.tile([0, *[np.nan] * 5], (len(self._baseline), 1))
            times = np.r_[index, self._baseline]
            values = np.vstack([values, zeros])[np.argsort(times)]
            index = pd.Index(np.sort(times), name=EVENT_TIME)
        names = ["estimate", "std_error", "ci_low", "ci_high", "band_low", "band_high"]
        return pd.DataFrame(values, index, names)

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        from ...report.plots import panel as panel_plots

        draw = panel_plots.over_time if self._baseline is None else panel_plots.event_study
        return {"effects": lambda ax: draw(self._frame(), self.outcome, ax), **super()._plots()}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DiDFit(Fit):
    """The average effect on the treated, with `by()` for its parts."""

    _plan: Plan
    _study: Study

    def by(self, kind: str) -> EffectsFit:
        """The effects by event time, cohort or period, as a fit to test, table or plot.

        Parameters
        ----------
        kind
            "event" gives event[-2], event[0] and so on, by periods since adoption; those before it
            should be near zero. "cohort" and "period" average the effects from adoption on.
        """
        check_choice("kind", kind, ("event", "cohort", "period"))
        if kind == "event":
            return self._events[0]
        cells, periods = self._study.cells, self._plan.data.periods
        keys = cells.starts[:, None] if kind == "cohort" else np.arange(len(periods))
        averages = cells.by(keys, cells.since >= 0)
        index = periods[averages.keys].rename("cohort" if kind == "cohort" else periods.name)
        return self._parts(kind, index, *self._study.average(averages), None)

    def _parts(
        self, kind: str, index: pd.Index, values: Array, found: Uncertainty, zeros: list[int] | None
    ) -> EffectsFit:
        labels = index
        if pd.api.types.is_float_dtype(index) and (index % 1 == 0).all():
            labels = index.astype(int)
        names = [f"{kind}[{label}]" for label in labels.astype(str)]
        plain = self._reporting(Estimates(names=names, estimates=values, **found.fields()))
        return EffectsFit(
            **{each.name: getattr(plain, each.name) for each in fields(plain)},
            _places=index,
            _baseline=zeros,
            _seed=self._plan.learning.seed,
        )

    def _event_fit(self, study: Study) -> tuple[EffectsFit, Averages]:
        averages = study.cells.by(study.cells.since)
        (values, found), times = study.average(averages), averages.keys
        # A baseline is zero, with no error, by construction.
        is_zero = (values == 0) & ~(np.diag(found.covariance) > 0)
        is_zero &= times < -self._plan.rules.anticipation
        kept = np.flatnonzero(~is_zero)
        index, zeros = pd.Index(times[kept], name=EVENT_TIME), times[is_zero].tolist()
        return self._parts("event", index, values[kept], found.take(kept), zeros), averages

    @cached_property
    def _events(self) -> tuple[EffectsFit, Averages]:
        return self._event_fit(self._study)

    @property
    def event_study(self) -> pd.DataFrame:
        """Effects by periods since adoption, with 95% intervals and a band that covers them all."""
        return self._event_study.copy()

    @cached_property
    def _event_study(self) -> pd.DataFrame:
        fit, averages = self._events
        frame = fit._frame()
        for at, (name, values) in enumerate(self._sizes(averages).items(), 2):
            frame.insert(at, name, values)
        return frame

    @property
    def group_time(self) -> pd.DataFrame:
        """Each cohort's effect in each period. Those before adoption should be near zero."""
        cells, periods, parts = self._study.cells, self._plan.data.periods, []
        shown = cells.sizes > 0
        if self._plan.imputes:  # it has no effect of a cohort's own for an untreated period
            shown &= cells.since >= -self._plan.rules.anticipation
        for start in tracked(cells.starts[shown.any(axis=1)], "Cohorts"):
            averages = cells.by(np.arange(len(periods)), shown & (cells.starts == start)[:, None])
            values, found = self._study.average(averages)
            error = np.sqrt(np.diag(found.covariance))
            columns = {"estimate": values, "std_error": np.where(error > 0, error, np.nan)}
            parts.append(columns | self._sizes(averages))
        g, t = np.nonzero(shown)
        index = pd.MultiIndex.from_arrays([periods[cells.starts[g]].rename("cohort"), periods[t]])
        return pd.DataFrame(
            {k: np.concatenate([each[k] for each in parts]) for k in parts[0]}, index
        )

    def _sizes(self, averages: Averages) -> dict[str, Array]:
        """The treated rows behind each effect and, if that is not what it counts as, its weight."""
        cells, data = self._study.cells, self._plan.data
        sizes = {"treated": averages.total(cells.counts).astype(int)}
        if data.design.weights is not None or not isinstance(data, Panel):
            sizes["weight"] = averages.total(cells.sizes) / cells.overall().total(cells.sizes)
        return sizes

    @cached_property
    def _from_last(self) -> Study:
        """The same effects, measured from the last period before adoption."""
        plan = self._plan
        if plan.imputes or not plan.rules.from_mean:
            return self._study
        return replace(plan, rules=plan.rules._replace(from_mean=False)).carry_out()

    def pretrends(self) -> Pretrends:
        """Test that the treated moved with their comparisons before adoption.

        Passing does not show that trends are parallel: `sensitivity()` allows for the departures
        that the data cannot rule out.
        """
        study = self._from_last
        fit = (self._events if study is self._study else self._event_fit(study))[0]
        before = np.asarray(fit._places < -self._plan.rules.anticipation)
        if not before.any():
            raise DataError(
                "There is no trend to test: that takes two periods before adoption, within the "
                "window and ahead of any anticipation."
            )
        kept = np.flatnonzero(before & ~fit._uncertainty.withheld)
        if not len(kept):
            raise DataError(
                "No effect before adoption has a standard error, so none can be tested."
            )
        names = [fit.names[j] for j in kept.tolist()]
        leads = Estimates(
            names=names, estimates=fit.estimates[kept], **fit._uncertainty.take(kept).fields()
        )
        left_out = [
            fit.names[j] for j in np.flatnonzero(before & fit._uncertainty.withheld).tolist()
        ]
        return Pretrends(leads, left_out, self._plan.learning.seed)

    def sensitivity(
        self,
        magnitudes: float | Sequence[float] = (0.5, 1, 1.5, 2),
        *,
        event: int | None = None,
        level: float = 0.95,
    ) -> TrendSensitivity:
        """Confidence sets that hold even if trends are not quite parallel.

        From one period to the next after adoption, the trends may part by some multiple of the most
        that they did before it. The `breakdown` value is the multiple at which zero enters the set.

        Parameters
        ----------
        magnitudes
            Those multiples.
        event
            Bound the effect this many periods after adoption. By default, the overall effect.
        level
            The confidence of the sets.

        References
        ----------
        Rambachan and Roth (2023), under relative magnitudes.
        """
        if self._plan.imputes:
            raise FormulaError(
                "sensitivity() bounds departures from the last period before adoption, and "
                "imputation measures from all of them. Use estimator='group_time'."
            )
        study, ahead = self._from_last, self._plan.rules.anticipation
        name = self.names[0] if event is None else f"event[{event}]"
        return relative_magnitudes(
            study, ahead, event, magnitudes, check_level(level), name, self.outcome
        )

    def bacon(self) -> Bacon:
        """The two-by-two comparisons that a two-way fixed effects regression would have averaged.

        Those of later with earlier adopters are biased if effects change over time.

        References
        ----------
        Goodman-Bacon (2021).
        """
        return decompose(self._plan.data)

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        from ...report.plots import panel as panel_plots

        return {
            "event_study": lambda ax: panel_plots.event_study(self.event_study, self.outcome, ax),
            **super()._plots(),
        }
