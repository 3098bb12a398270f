"""Simulations with known truth, for teaching.

>>> study = el.lab.simulate(
...     el.lab.instrumented,
...     {"2SLS": lambda data: el.ols("y ~ d | x | z1", data)},
...     draws=20,
...     n_jobs=1,
... )
>>> bool(abs(study.table.loc["2SLS", "Bias"]) < 0.1)
True
"""

from .generators import binary_treatment, instrumented, partially_linear, sparse
from .ingredients import switches, why_dml
from .lessons import double_selection, orthogonality, overfitting, weak_instruments
from .monte_carlo import Curves, Simulation, simulate

__all__ = [
    "Curves",
    "Simulation",
    "binary_treatment",
    "double_selection",
    "instrumented",
    "orthogonality",
    "overfitting",
    "partially_linear",
    "simulate",
    "sparse",
    "switches",
    "weak_instruments",
    "why_dml",
]
