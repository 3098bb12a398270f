"""Test statistics, and their distributions."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ..errors import DataError
from ..numerics.lapack import dposv, dpotrf
from ..numerics.rows import Array
from ..report.numbers import number, pvalue
from .joint import f_pvalue
from .uncertainty import Uncertainty


@dataclass(frozen=True)
class Test:
    """A test statistic, its p-value, and the name of its distribution."""

    statistic: float
    pvalue: float
    distribution: str

    def __repr__(self) -> str:
        p = pvalue(self.pvalue)
        relation = "" if p.startswith("<") else "= "
        return f"{self.distribution} = {number(self.statistic)}, p {relation}{p}"


def chi_square_test(statistic: float, df: int) -> Test:
    return Test(statistic, float(special.chdtrc(df, statistic)), f"chi2({df})")


def f_test(statistic: float, k: int, df: float) -> Test:
    if np.isnan(statistic):
        raise DataError(
            f"These {k} restrictions cannot be tested at once: there are too few clusters for so "
            "many, or the estimates move almost in step, as those of year and I(year^2) do. Test "
            "fewer, or write poly(year, 2)."
        )
    second = "inf" if np.isinf(df) else f"{df:.1f}".removesuffix(".0")
    return Test(statistic, float(f_pvalue(statistic, k, df)), f"F({k}, {second})")


def wald_test(estimates: Array, uncertainty: Uncertainty) -> Test:
    """The F test that all these estimates are zero."""
    covariance, factor, df = uncertainty.joint_test()
    return f_test(factor * wald(estimates, covariance) / len(estimates), len(estimates), df)


def wald(estimate: Array, covariance: Array) -> float:
    """estimate' covariance^-1 estimate, or NaN if there are too few clusters to invert it."""
    if not np.isfinite(covariance).all():
        return np.nan
    se = np.sqrt(np.maximum(np.diag(covariance), 0))
    if (se <= 1e-12 * np.abs(estimate)).any():
        return np.inf
    correlation = covariance / np.outer(se, se)
    _, is_singular = dpotrf(correlation - 1e-12 * np.eye(len(se)))  # an eigenvalue is below that
    if is_singular:
        return np.nan
    return float((estimate / se) @ dposv(correlation, estimate / se)[1])
