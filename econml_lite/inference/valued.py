"""A decision rule's held-out value, beside those of its rivals."""

from dataclasses import dataclass

import pandas as pd

from .estimates import Estimates
from .printed import Printed


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Valued(Printed):
    """A rule for whom to treat, with its held-out value.

    Attributes
    ----------
    values
        The rule's own value, net of cost, and then those that it is compared with.
    """

    values: Estimates

    @property
    def value(self) -> float:
        """The rule's held-out value, net of cost."""
        return float(self.values.coef.iloc[0])

    @property
    def se(self) -> float:
        """The standard error of that value."""
        return float(self.values.se.iloc[0])

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Intervals for the values and their differences.

        Parameters
        ----------
        level
            Their confidence.
        """
        return self.values.confint(level)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """One row for each value and difference.

        Parameters
        ----------
        level
            The confidence of the intervals.
        """
        return self.values.tidy(level)
