"""Estimates with their covariance, and the intervals and tests that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from ..errors import DataError, check_level, listing
from ..numerics.rows import Array
from ..report import summary as summaries
from ..report.grid import Grid
from . import joint
from .hypotheses import Function, expression, restrictions
from .printed import Printed
from .uncertainty import Caution, Uncertainty
from .wald import wald_test

TIDY = ("estimate", "std_error", "statistic", "pvalue", "ci_low", "ci_high")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimates(Printed):
    """Named estimates with their covariance, which is NaN where there is no valid error."""

    names: Sequence[str]
    estimates: Array
    covariance: Array
    df: float = np.inf  # of the t distribution; with clusters, an upper limit on each one's own
    uncertainty: Uncertainty | None = None  # the same two, with whatever else the variance found

    _internal: ClassVar[tuple[str, ...]] = ("names", "estimates", "covariance", "uncertainty")

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        return self.uncertainty or Uncertainty(self.covariance, self.df)

    @property
    def _df(self) -> Array:
        return self._uncertainty.each_df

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
        """The estimates, by name."""
        return self._series(self.estimates, "estimate")

    @property
    def se(self) -> pd.Series:
        """The standard errors. One that the data cannot support is NaN."""
        return self._series(self._se, "std_error")

    @property
    def tstat(self) -> pd.Series:
        """Each estimate over its standard error."""
        return self._series(self._t, "statistic")

    @property
    def pvalue(self) -> pd.Series:
        """Two-sided, against zero."""
        return self._series(joint.t_pvalue(self._t, self._df), "pvalue")

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance of the estimates."""
        return pd.DataFrame(self.covariance, self._index.copy(), self._index.copy(), copy=True)

    def confint(self, level: float = 0.95, *, joint: bool = False, seed: int = 0) -> pd.DataFrame:
        """Confidence intervals.

        Parameters
        ----------
        level
            The confidence, such as 0.95.
        joint
            Whether to widen them into bands that cover all the coefficients at once.
        seed
            Of the simulation behind those bands.
        """
        ends = np.transpose(self._ends(level, joint, seed))
        return pd.DataFrame(ends, self._index.copy(), ["ci_low", "ci_high"])

    def _ends(self, level: float, together: bool = False, seed: int = 0) -> list[Array]:
        margin = self._critical_value(check_level(level), together, seed) * self._se
        return [self.estimates - margin, self.estimates + margin]

    def _critical_value(self, level: float, together: bool, seed: int) -> Array:
        known = ~self._uncertainty.withheld  # a band covers those that have errors
        critical = joint.t_quantiles(level, self._df)
        if together and known.any():
            covariance = self.covariance[np.ix_(known, known)]
            critical[known] = joint.band_quantiles(covariance, level, self._df[known], seed)
        return critical

    def romano_wolf(self, seed: int = 0) -> pd.Series:
        """p-values that allow for testing all the coefficients at once.

        Parameters
        ----------
        seed
            Of the simulation.
        """
        known, pvalues = ~self._uncertainty.withheld, np.full(len(self.estimates), np.nan)
        if not known.any():
            raise DataError("This fit gives no standard errors, so there is nothing to test.")
        covariance = self.covariance[np.ix_(known, known)]
        pvalues[known] = joint.romano_wolf(self._t[known], covariance, self._df[known], seed)
        return self._series(pvalues, "pvalue")

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """One row for each coefficient. `df` is that of its t distribution.

        Parameters
        ----------
        level
            The confidence of the intervals.
        """
        df = np.where(self._uncertainty.withheld, np.nan, self._df)
        rows = np.column_stack([self._rows(level), df])
        return pd.DataFrame(rows, self._index.rename("term"), [*TIDY, "df"])

    def _rows(self, level: float = 0.95) -> Array:
        pvalues = joint.t_pvalue(self._t, self._df)
        return np.transpose([self.estimates, self._se, self._t, pvalues, *self._ends(level)])

    def test(self, hypothesis: str | Sequence[str]) -> "WaldTest":
        """Test restrictions on the coefficients. Nonlinear ones use the delta method.

        Parameters
        ----------
        hypothesis
            Such as "a + b = 0" or "a / b = 1". Commas, a list or "a = b = 0" test several at once.
            A term's name, such as "educ", tests that all its coefficients are zero.
        """
        return WaldTest(self._of_functions(self._restrictions(hypothesis, self.estimates)))

    def _of_expressions(self, named: Mapping[str, str]) -> "Estimates":
        functions = {k: expression(text, self.names, self.estimates) for k, text in named.items()}
        return self._of_functions(functions)

    def _of_functions(self, functions: Mapping[str, Function]) -> "Estimates":
        """The delta method."""
        values = np.array([each.value for each in functions.values()])
        gradients = np.array([each.gradient for each in functions.values()])
        unstable = np.array([any(map(self._may_be_zero, f.divisors)) for f in functions.values()])
        caution = Caution(
            unstable,
            "{} divides by something that may well be zero, so its standard error and interval "
            "cannot be trusted. To test a / b = 2, test a = 2*b.",
        )
        uncertainty = self._uncertainty.of(gradients).warning(caution)
        return Estimates(names=list(functions), estimates=values, **uncertainty.fields())

    def _may_be_zero(self, divisor: Function) -> bool:
        """By the rule for a weak instrument, whose first stage is a divisor too."""
        variance = self._uncertainty.of(divisor.gradient[None]).covariance[0, 0]
        return bool(divisor.value**2 < 10 * variance)

    def _restrictions(self, hypothesis: str | Sequence[str], at: Array) -> dict[str, Function]:
        found = restrictions(hypothesis, self.names, at)
        used = np.any([each.gradient for each in found.values()], axis=0)
        if lacking := np.flatnonzero(used & self._uncertainty.withheld).tolist():
            raise DataError(
                f"This fit gives no standard errors for {listing([self.names[j] for j in lacking])}"
                ", so there is nothing to test. Its summary says why."
            )
        return found

    def summary(self) -> summaries.Summary:
        """Each estimate, with its error and interval."""
        cautions = summaries.Warnings(self._uncertainty.messages(self.names))
        return summaries.compose("Estimates", cautions, self._grid())

    def _grid(self, digits: int | None = None) -> Grid:
        statistic, own_df = "t" if np.isfinite(self.df) else "z", self._uncertainty.own_df
        return summaries.coefficients(self.tidy(), statistic, digits, show_df=own_df is not None)


class WaldTest(Printed):
    """A joint F test of restrictions on the coefficients.

    Attributes
    ----------
    statistic, pvalue
        The F statistic, and the chance of one as large if every restriction holds.
    restrictions
        Each left side less its right side, with its error.
    """

    def __init__(self, restrictions: Estimates):
        self.restrictions = restrictions
        self.joint = wald_test(restrictions.estimates, restrictions._uncertainty)
        self.statistic, self.pvalue = self.joint.statistic, self.joint.pvalue

    def summary(self) -> summaries.Summary:
        """The test, and each restriction by itself."""
        each = self.restrictions
        cautions = summaries.Warnings(each._uncertainty.messages(each.names))
        return summaries.compose(f"Wald test: {self.joint}", cautions, each._grid())
