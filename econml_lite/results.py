"""What every method returns: estimates, their one covariance, and the model in words."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .core import joint
from .core.final_stage import Score
from .core.hypotheses import restrictions
from .core.weak_instruments import ConfidenceSet, FirstStage, wald
from .errors import DataError, FormulaError, check_choice, listing
from .formula.design import INTERCEPT, Design
from .numerics.least_squares import LeastSquares
from .numerics.matrix import Matrix
from .numerics.rows import Array
from .report import summary as summaries
from .report.grid import Grid
from .report.numbers import cell, number, pvalue

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TIDY = ("estimate", "std_error", "statistic", "pvalue", "ci_low", "ci_high")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimates:
    """Named estimates with their covariance, which is NaN where there is no valid error."""

    names: Sequence[str]
    estimates: Array
    covariance: Array
    df: float = np.inf  # of the t distribution

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(list(self.names))

    def _series(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, self._index.copy(), name=name, copy=True)

    @property
    def _se(self) -> Array:
        return np.sqrt(np.maximum(np.diag(self.covariance), 0))

    @property
    def _t(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.estimates / self._se

    @property
    def coef(self) -> pd.Series:
        return self._series(self.estimates, "estimate")

    @property
    def se(self) -> pd.Series:
        return self._series(self._se, "std_error")

    @property
    def tstat(self) -> pd.Series:
        return self._series(self._t, "statistic")

    @property
    def pvalue(self) -> pd.Series:
        return self._series(joint.t_pvalue(self._t, self.df), "pvalue")

    @property
    def vcov(self) -> pd.DataFrame:
        return pd.DataFrame(self.covariance, self._index.copy(), self._index.copy(), copy=True)

    def confint(self, level: float = 0.95, *, joint: bool = False, seed: int = 0) -> pd.DataFrame:
        """Confidence intervals; with `joint`, bands that cover all the coefficients at once."""
        ends = np.transpose(self._ends(level, joint, seed))
        return pd.DataFrame(ends, self._index.copy(), ["ci_low", "ci_high"])

    def _ends(self, level: float, together: bool = False, seed: int = 0) -> list[Array]:
        margin = self._critical_value(check_level(level), together, seed) * self._se
        return [self.estimates - margin, self.estimates + margin]

    def _critical_value(self, level: float, together: bool, seed: int) -> float:
        known = np.isfinite(np.diag(self.covariance))  # a band covers those that have errors
        if together and known.any():
            return joint.joint_quantile(self.covariance[np.ix_(known, known)], level, self.df, seed)
        return joint.t_quantile(level, self.df)

    def romano_wolf(self, seed: int = 0) -> pd.Series:
        """p-values that allow for testing all the coefficients at once."""
        return self._series(joint.romano_wolf(self._t, self._errors(), self.df, seed), "pvalue")

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """One row for each coefficient."""
        return pd.DataFrame(self._rows(level), self._index.rename("term"), list(TIDY))

    def _rows(self, level: float = 0.95) -> Array:
        pvalues = joint.t_pvalue(self._t, self.df)
        return np.transpose([self.estimates, self._se, self._t, pvalues, *self._ends(level)])

    def test(self, hypothesis: str | Sequence[str]) -> "WaldTest":
        """Test linear restrictions, such as "a + b = 0" or "a = b = 0"."""
        labels, rows = restrictions(hypothesis, self.names)
        gaps, mix = rows @ np.r_[self.estimates, 1], rows[:, :-1]
        used = np.flatnonzero(mix.any(axis=0))
        covariance = mix[:, used] @ self._errors(used) @ mix[:, used].T
        return WaldTest(names=labels, estimates=gaps, covariance=covariance, df=self.df)

    def _errors(self, used: Array | slice = slice(None)) -> Array:
        covariance: Array = self.covariance[used][:, used]
        if np.isnan(covariance).any():
            raise DataError("This fit gives no standard errors here, so there is nothing to test.")
        return covariance

    def _grid(self, digits: int | None = None) -> Grid:
        return summaries.coefficients(self.tidy(), "t" if np.isfinite(self.df) else "z", digits)


class Printed:
    """Shows `summary()` in a terminal and in Jupyter."""

    def summary(self) -> summaries.Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html


@dataclass(frozen=True)
class Test:
    statistic: float
    pvalue: float
    distribution: str

    def __repr__(self) -> str:
        p = pvalue(self.pvalue)
        return f"{self.distribution} = {number(self.statistic)}, p {'= ' * (p[:1] != '<')}{p}"


def f_test(statistic: float, k: int, df: float) -> Test:
    if np.isnan(statistic):
        raise DataError(f"There are too few clusters to test {k} restrictions at once.")
    name = f"F({k}, {'∞' if np.isinf(df) else f'{df:.0f}'})"
    return Test(statistic, float(joint.f_pvalue(statistic, k, df)), name)


class WaldTest(Printed):
    """The joint F test, and in `restrictions` each left side less its right side."""

    def __init__(self, **estimates: Any):
        self.restrictions = gaps = Estimates(**estimates)
        k = len(gaps.names)
        self.joint = f_test(wald(gaps.estimates, gaps.covariance) / k, k, gaps.df)
        self.statistic, self.pvalue = self.joint.statistic, self.joint.pvalue

    def summary(self) -> summaries.Summary:
        return summaries.compose(f"Wald test: {self.joint}", self.restrictions._grid())


def check_level(level: float) -> float:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise FormulaError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return level


@dataclass(frozen=True, eq=False)
class Residuals:
    """Two variables once the controls are removed from both."""

    x_name: str
    y_name: str
    x: Array
    y: Array
    weights: Array | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Printed, Estimates):
    """A fitted model.

    `facts` become rows of the summary and of `el.table`; `roles`, `details` and `notes` appear in
    the summary alone; `warnings` lead the summary and are footnotes in tables.
    """

    method: str
    formula: str
    outcome: str
    nobs: int
    roles: Mapping[str, Sequence[str]] = field(default_factory=dict)
    variables: Mapping[str, Sequence[str]] = field(default_factory=dict)  # data columns by role
    facts: Mapping[str, object] = field(default_factory=dict)
    details: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    learned_terms: Mapping[str, Any] = field(default_factory=dict)  # pca(), kmeans(), topics()
    first_stage: FirstStage | None = None
    partialled_out: Residuals | None = None

    @property
    def first_stage_f(self) -> float | pd.Series:
        """The instruments' F under the fit's own variance; a Series for several treatments."""
        f = self._instrumented().f
        return f[0] if len(f) == 1 else pd.Series(f, list(self.names), name="first_stage_f")

    @property
    def anderson_rubin(self) -> ConfidenceSet | None:
        """The 95% set that weak instruments cannot spoil. None where there is no valid one."""
        return self._instrumented().anderson_rubin

    def _instrumented(self) -> FirstStage:
        if self.first_stage is None:
            raise AttributeError(
                "This fit has no instruments; they go in the formula's third part."
            )
        return self.first_stage

    @property
    def weak_instruments(self) -> bool:
        return (
            self.first_stage is not None
            and not np.min(self.first_stage.f) >= self.first_stage.weak_below
        )

    def statistics(self) -> dict[str, object]:
        """The rows beneath the estimates."""
        rows = dict(self.facts)
        if self.first_stage:
            rows["First-stage F"] = ", ".join(number(f, 1) or "n/a" for f in self.first_stage.f)
            if self.anderson_rubin is not None:
                rows["Anderson-Rubin 95%"] = self.anderson_rubin.intervals
        return rows | {"Observations": self.nobs}

    def summary(self, digits: int | None = None) -> summaries.Summary:
        """The regression table, and the model in words."""
        roles = {role: listing(names, 9) for role, names in self.roles.items() if names}
        return summaries.compose(
            f"{self.method}: {self.formula}",
            [*self._weakness(digits), *self.warnings],
            self._grid(digits),
            summaries.facts(roles | self.statistics(), digits),
            *(Grid.of(frame, digits, title) for title, frame in self.details.items()),
            self.notes,
        )

    def _weakness(self, digits: int | None) -> list[str]:
        if not self.weak_instruments:
            return []
        weak = f"The instruments are weak (first-stage F {self.statistics()['First-stage F']})"
        if self.anderson_rubin is None:
            return [f"{weak}, so the intervals and p-values below cannot be trusted."]
        return [
            f"Anderson-Rubin 95% set: {cell(self.anderson_rubin.intervals, digits)}",
            f"{weak}, so trust that set, not the interval and p-value below.",
        ]

    def plot(self, kind: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the fit, and return the matplotlib axes.

        `kind` is "coefficients", "residuals" or "diagram"; with instruments, also "first_stage"
        and "anderson_rubin". Some methods add their own.
        """
        kinds = self._plots()
        if kind == "residuals" and kind not in kinds:
            raise FormulaError(
                "The residual plot is for the slope of one treatment column before a '|', without "
                f"instruments. This fit has: {listing(list(kinds))}."
            )
        if kind is not None:
            check_choice("kind", kind, kinds)
        return kinds[kind or next(iter(kinds))](ax)

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        """Each kind of plot by name. The first is the default."""
        from .report import diagrams, plots

        def scatter(pair: Residuals, title: str) -> Callable[["Axes | None"], "Axes"]:
            x = pd.Series(np.ravel(pair.x), name=pair.x_name)
            y = pd.Series(np.ravel(pair.y), name=pair.y_name)
            return lambda ax: plots.residuals(x, y, pair.weights, title, ax)

        def coefficients(ax: "Axes | None") -> "Axes":
            tidy = self.tidy()
            shown = tidy.drop(INTERCEPT, errors="ignore") if len(tidy) > 1 else tidy
            return plots.coefficients({self.method: shown}, self.outcome, ax)

        kinds: dict[str, Callable[[Axes | None], Axes]] = {"coefficients": coefficients}
        if self.variables:
            kinds["diagram"] = lambda ax: diagrams.causal_diagram(self.variables, ax)
        if self.partialled_out and self.first_stage:
            kinds["first_stage"] = scatter(
                self.partialled_out, f"First stage, F = {self.first_stage.f[0]:,.1f}"
            )
        elif self.partialled_out:
            kinds["residuals"] = scatter(self.partialled_out, "Residual on residual")
        if self.first_stage and self.anderson_rubin is not None:
            kinds["anderson_rubin"] = self._plot_anderson_rubin
        return kinds

    def _plot_anderson_rubin(self, ax: "Axes | None") -> "Axes":
        from .report import plots

        form, usual = self._instrumented().reduced_form, self.confint().iloc[0].tolist()
        assert form is not None
        ends = np.array([*usual, *(self.anderson_rubin or ())])
        grid = np.linspace(ends.min() - np.ptp(ends) / 2, ends.max() + np.ptp(ends) / 2, 600)
        curve = pd.Series([form.statistic(effect) for effect in grid], grid, name=self.names[0])
        return plots.anderson_rubin(curve, form.critical_value(), usual, ax)


def variables_by_role(design: Design) -> dict[str, list[str]]:
    roles = {role: design.columns_of(role) for role in ("treatments", "controls", "instruments")}
    roles["controls"] += [name for name in design.effects if name not in roles["controls"]]
    return {"outcome": [design.outcome_name], **roles}


def from_design(
    design: Design, facts: Mapping[str, object], notes: Sequence[str] = ()
) -> dict[str, Any]:
    """The fields of a `Fit` that say what the model was."""
    labels = design.model.labels
    roles = {
        "Outcome": [design.outcome_name],
        "Treatments" if len(design.model.parts) > 1 else "Regressors": labels("treatments"),
        "Controls": labels("controls"),
        "Instruments": labels("instruments"),
    }
    shared = {
        "Base level": design.base_levels,
        "Intercept": "none" * (not design.model.intercept and not design.effects),
        "Fixed effects": ", ".join(design.effects),
        "Weights": design.weights_name,
    }
    return {
        "formula": " ".join(design.model.text.split()),
        "outcome": design.outcome_name,
        "nobs": design.nobs,
        "roles": roles,
        "learned_terms": design.learned_terms,
        "variables": variables_by_role(design),
        "facts": {name: v for name, v in (shared | dict(facts)).items() if v not in (None, "")},
        "notes": (*design.row_notes, *notes),
    }


def residual_pair(design: Design, score: Score) -> Residuals | None:
    """What to plot for one treatment: the outcome against it, or it against its instrument."""
    if len(design.d) > 1 or score.treatments is None:
        return None
    names, across, up = (design.d.names[0], design.outcome_name), score.d, score.outcome
    if score.instruments is not None:
        up, across = score.d, score.z
        if across.shape[1] > 1:
            across = across @ LeastSquares(Matrix(across), up, design.weights).coef
        names = design.z.names[0] if len(design.z) == 1 else "the combined instruments", names[0]
    return Residuals(*names, across, up, design.weights)
