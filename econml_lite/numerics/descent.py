"""Minimise a smooth function with L-BFGS, stopping by the caller's own rule."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .threads import one_thread

MAX_STEPS = 2000


class Trial(NamedTuple):
    objective: float
    gradient: np.ndarray
    done: bool
    details: tuple = ()  # whatever else the evaluation worked out


@one_thread()  # SciPy's optimiser and NumPy's products would fight for the cores
def descend(evaluate: Callable[[np.ndarray], Trial], start: np.ndarray) -> tuple[np.ndarray, Trial]:
    """The last point tried, and its trial. The function should have curvature near one."""
    from scipy.optimize import minimize

    point, trial = start, evaluate(start)
    if trial.done:
        return point, trial
    # L-BFGS first moves a distance of one. In these units that is a plain gradient step.
    scale = np.linalg.norm(trial.gradient)

    def scaled(move: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal point, trial
        if move.any():
            point = start + scale * move
            trial = evaluate(point)
            if trial.done:
                raise StopIteration
        return trial.objective / scale**2, trial.gradient / scale

    options = {"ftol": 0, "gtol": 0, "maxiter": MAX_STEPS}
    try:
        end = minimize(scaled, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    except StopIteration:
        return point, trial
    # Status 1 is running out of steps. Otherwise rounding error hides any further descent.
    point = start + scale * end.x
    return point, evaluate(point)._replace(done=end.status != 1)
