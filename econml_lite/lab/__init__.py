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

from .bandits import Bandit, bandit
from .folds import CrossFitting, cross_fitting
from .generators import binary_treatment, instrumented, partially_linear, sparse
from .ingredients import switches, why_dml
from .lessons import double_selection, orthogonality, overfitting, prediction_rate, weak_instruments
from .markets import demand, job_ads
from .monte_carlo import Curves, Simulation, simulate
from .over_time import feedback, later_state

__all__ = [
    "Bandit",
    "CrossFitting",
    "Curves",
    "Simulation",
    "bandit",
    "binary_treatment",
    "cross_fitting",
    "demand",
    "double_selection",
    "feedback",
    "instrumented",
    "job_ads",
    "later_state",
    "orthogonality",
    "overfitting",
    "partially_linear",
    "prediction_rate",
    "simulate",
    "sparse",
    "switches",
    "weak_instruments",
    "why_dml",
]
