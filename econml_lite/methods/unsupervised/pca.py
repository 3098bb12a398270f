"""Principal components: the few directions in which many variables move together."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ...errors import verb
from ...formula.unsupervised import Components
from ...inference.printed import Printed
from ...numerics.rows import Array
from ...report import summary as summaries
from .rows import Rows, as_data_error, check_request


@dataclass(frozen=True, eq=False, repr=False)
class PrincipalComponents(Printed, Components):
    """The components of a formula's variables. `plot()` draws "scree" or "loadings".

    Attributes
    ----------
    scores
        Each complete row's value on each component.
    """

    _rows: Rows

    @property
    def scores(self) -> pd.DataFrame:
        return self._scores(self._rows.x).set_axis(self._rows.design.index)

    def predict(self, new: Any) -> pd.DataFrame:
        """The scores of new rows, on the components that were already found.

        Parameters
        ----------
        new
            A frame with the formula's variables.
        """
        return self._rows.applied(new, self._scores)

    def _scores(self, x: Array) -> pd.DataFrame:
        return pd.DataFrame(self._project(x), columns=self.loadings.columns)

    def summary(self) -> summaries.Summary:
        facts = {
            "Share of the variance": ", ".join(f"{share:.1%}" for share in self.explained),
            "In all": f"{self.explained.sum():.1%}",
        }
        table = self.loadings.add_prefix("Component ")
        return self._rows.summary("Principal components", table, "Loadings", facts)


@verb
def pca(
    formula: str, data: Any, k: int = 2, *, scale: bool = True, weights: str | None = None
) -> PrincipalComponents:
    """Can a few indices stand in for many variables?

    The first component is the combination of the variables that varies most. Each later one varies
    most among those that are uncorrelated with the earlier ones.

    Parameters
    ----------
    formula
        "~ variables". A category counts as a dummy for each level, and "~ ." is every column.
    data
        A data frame, a file's path, or a name from `el.catalogue()`.
    k
        The number of components to keep.
    scale
        Whether to standardise the variables. False suits variables that share one unit.
    weights
        The column of sampling weights.

    Examples
    --------
    >>> el.pca("~ age + exp + education", wages).explained.round(2).tolist()
    [0.66, 0.34]
    """
    check_request(formula, k, 1)
    rows = Rows.of(formula, data, weights)
    with as_data_error():
        found = Components._of(rows.scaling(scale), rows.x, rows.mass, k)
    return PrincipalComponents(**vars(found), _rows=rows)
