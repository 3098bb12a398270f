"""What a variance hands back: a covariance, degrees of freedom, and anything to be said of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import listing
from ..numerics.rows import Array, Groups
from .influence import Influence
from .satterthwaite import QuadraticForm


class Caution(NamedTuple):
    """A warning on the estimates in a mask. In its text, {} stands for their names."""

    about: Array
    text: str


class Source(NamedTuple):
    """What a bootstrap needs: each equation's influence, and the clusters if there are any."""

    influences: Sequence[Influence]
    clusters: Groups | None


@dataclass(frozen=True, eq=False, repr=False)
class Uncertainty:
    """The covariance is NaN wherever a standard error is withheld."""

    covariance: Array
    df: float = np.inf  # of the t distribution
    own_df: Array | None = None  # of each estimate, where they differ
    form: QuadraticForm | None = None
    cautions: Sequence[Caution] = ()
    remarks: Sequence[str] = ()
    source: Source | None = None

    @property
    def each_df(self) -> Array:
        return np.full(len(self.covariance), float(self.df)) if self.own_df is None else self.own_df

    @property
    def withheld(self) -> Array:
        return np.isnan(np.diag(self.covariance))

    def withholding(self, *reasons: Caution) -> "Uncertainty":
        """Without the errors that these cautions are about."""
        result = self
        for about, text in reasons:
            if (new := about & ~result.withheld).any():
                covariance = np.where(new | new[:, None], np.nan, result.covariance)
                cautions = [*result.cautions, Caution(new, text)]
                result = replace(result, covariance=covariance, cautions=cautions)
        return result

    def warning(self, *cautions: Caution) -> "Uncertainty":
        """With these cautions, on the errors that are still given."""
        kept = [Caution(about & ~self.withheld, text) for about, text in cautions]
        return replace(self, cautions=[*self.cautions, *kept])

    def messages(self, names: Sequence[str]) -> list[str]:
        return [
            text.replace("{}", listing([names[j] for j in np.flatnonzero(about).tolist()]), 1)
            for about, text in self.cautions
            if about.any()
        ]

    def take(self, positions: Array | Sequence[int]) -> "Uncertainty":
        """For some of the estimates, in this order."""
        at = np.asarray(positions, dtype=int)
        return replace(
            self,
            covariance=self.covariance[np.ix_(at, at)],
            own_df=None if self.own_df is None else self.own_df[at],
            form=self.form and self.form.take(at),
            cautions=[Caution(about[at], text) for about, text in self.cautions],
            source=None,
        )

    def of(self, mix: Array) -> "Uncertainty":
        """For the combinations of estimates in the rows of `mix`."""
        uses = mix != 0
        covariance, own_df = mix @ np.nan_to_num(self.covariance) @ mix.T, None
        if self.own_df is not None:
            own_df = np.where(uses, self.own_df, self.df).min(axis=1)
        result = Uncertainty(covariance, self.df, own_df)
        if self.form is not None:
            result = Uncertainty.of_form(self.form.of(mix), self.df)
        reason = "{} depends on an estimate that has no standard error, and so has none."
        return result.withholding(Caution(uses[:, self.withheld].any(axis=1), reason))

    @classmethod
    def of_form(cls, form: QuadraticForm, df: float) -> "Uncertainty":
        """Each estimate gets its own scale and degrees of freedom."""
        scale, own_df = form.own_scale(), np.minimum(form.own_df(), df)
        return cls(form.value * np.outer(scale, scale), df, own_df, form)

    def joint_test(self) -> tuple[Array, float, float]:
        """For testing all k estimates: a covariance, a factor for Wald / k, and the F's second df.

        A covariance on few degrees of freedom makes the Wald statistic Hotelling's T², not an F.
        """
        if self.own_df is None:
            return self.covariance, 1.0, self.df
        covariance, df = self.covariance, float(self.own_df.min())
        if self.form is not None and self.form.has_joint_df:
            covariance, df = self.form.covariance(), min(self.form.df(), self.df)
        left = df - len(covariance) + 1
        return covariance, left / df if left > 0 else np.nan, left

    def fields(self) -> dict[str, Any]:
        """As the fields of an `Estimates`."""
        return {"covariance": self.covariance, "df": self.df, "uncertainty": self}


def median_rule(
    estimates: Sequence[Array], found: Sequence[Uncertainty]
) -> tuple[Array, Uncertainty]:
    """Pool splits: the median estimate, and the median of (variance + squared distance from it).

    Correlations come from the mean of those matrices, which unlike their median is a covariance.
    """
    if len(estimates) == 1:
        return np.asarray(estimates[0]), found[0]
    centre = np.median(estimates, axis=0)
    spreads = np.array(
        [
            np.nan_to_num(each.covariance) + np.outer(estimate - centre, estimate - centre)
            for estimate, each in zip(estimates, found, strict=True)
        ]
    )
    mean, variance = spreads.mean(axis=0), np.median(np.einsum("rii->ri", spreads), axis=0)
    scale = np.sqrt(variance / np.where(np.diag(mean) > 0, np.diag(mean), 1))
    first = found[0]
    own_df = None if first.own_df is None else np.median([e.each_df for e in found], axis=0)
    pooled = Uncertainty(
        mean * np.outer(scale, scale), first.df, own_df, remarks=first.remarks, source=first.source
    )
    reasons = [Caution(about & e.withheld, text) for e in found for about, text in e.cautions]
    return centre, pooled.withholding(*reasons).warning(*first.cautions)
