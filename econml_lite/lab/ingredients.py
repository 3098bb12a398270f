"""The three ingredients of DML, each of which can be left out.

The model is y = theta d + g(x) + e with d = m(x) + v. The learner is kernel ridge regression, which
both shrinks and overfits, as flexible learners do, and takes only milliseconds.
"""

from dataclasses import replace
from functools import partial
from io import BytesIO
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.spatial.distance import cdist

from ..errors import needs_extra, verb
from ..numerics.rows import Array
from .generators import partially_linear
from .monte_carlo import Simulation, simulate

FOLDS = 5
KERNEL_DECAY = 0.02
GOOD_PENALTY, POOR_PENALTY = 0.2, 10.0


def label(orthogonal: bool, cross_fitted: bool, good_learner: bool) -> str:
    words = ["Orthogonal" if orthogonal else "Naive"]
    if cross_fitted:
        words.append("cross-fitted")
    if not good_learner:
        words.append("poor learner")
    return ", ".join(words)


def _nuisances(
    kernel: Array, y: Array, d: Array, train: Array, test: Array, penalty: float
) -> Array:
    """g and m at the test rows. g is learned together with a slope on d that is not penalised."""
    system = kernel[train][:, train] + penalty * np.eye(len(train))
    weights = linalg.cho_solve(linalg.cho_factor(system), np.c_[y, d][train])
    slope = (d[train] @ weights[:, 0]) / (d[train] @ weights[:, 1])
    fitted_y, fitted_d = (kernel[test][:, train] @ weights).T
    return np.array([fitted_y - slope * fitted_d, fitted_d])


def solve_score(y: Array, d: Array, g: Array, z: Array) -> tuple[float, float]:
    """The theta at which z (y - g - theta d) averages zero, and its standard error."""
    theta = z @ (y - g) / (z @ d)
    return theta, float(np.linalg.norm(z * (y - g - theta * d)) / abs(z @ d))


def _estimates(data: pd.DataFrame, qualities: tuple[bool, ...]) -> dict[str, tuple[float, float]]:
    y, d, x = data["y"].to_numpy(), data["d"].to_numpy(), data.iloc[:, 2:].to_numpy()
    kernel, rows = np.exp(-KERNEL_DECAY * cdist(x, x, "sqeuclidean")), np.arange(len(y))
    held_out = [(np.delete(rows, fold), fold) for fold in np.array_split(rows, FOLDS)]
    results = {}
    for good, cross_fitted in product(qualities, (False, True)):
        penalty = GOOD_PENALTY if good else POOR_PENALTY
        splits = held_out if cross_fitted else [(rows, rows)]
        g, m = np.hstack([_nuisances(kernel, y, d, train, test, penalty) for train, test in splits])
        results[label(False, cross_fitted, good)] = solve_score(y, d, g, d)
        results[label(True, cross_fitted, good)] = solve_score(y, d, g, d - m)
    return results


@verb
def why_dml(
    draws: int = 500, *, every_combination: bool = False, seed: int = 0, n_jobs: int = -1
) -> Simulation:
    """Plugging in a learner fails. An orthogonal score helps, and cross-fitting does the rest.

    Parameters
    ----------
    draws
        The number of samples.
    every_combination
        Also try a poor learner, which gives eight estimators in all.
    seed, n_jobs
        The seed fixes the result, whatever the number of workers (-1 for every core).
    """
    estimators = partial(_estimates, qualities=(True, False) if every_combination else (True,))
    study = simulate(partially_linear, estimators, draws, seed=seed, n_jobs=n_jobs)
    if not every_combination:
        study = study.only("Naive", "Orthogonal", "Orthogonal, cross-fitted")
    note = (
        "The naive estimate inherits the learner's shrinkage. The orthogonal score removes most of "
        "that bias, but overfitted residuals make its standard error too small. Cross-fitting "
        "gives honest residuals."
    )
    return replace(study, title="Why DML works", notes=[note])


@verb
def switches(draws: int = 300, *, seed: int = 0, n_jobs: int = -1) -> Any:
    """In Jupyter, a check box for each ingredient of `why_dml`. Needs ipywidgets.

    Parameters
    ----------
    draws
        The number of samples.
    seed, n_jobs
        The seed fixes the result, whatever the number of workers (-1 for every core).
    """
    needing = "A panel of switches (unlike el.lab.why_dml(every_combination=True))"
    with needs_extra("widgets", "ipywidgets", needing):
        import ipywidgets as widgets
    from matplotlib.figure import Figure

    study = why_dml(draws, every_combination=True, seed=seed, n_jobs=n_jobs)
    titles = ("Orthogonal score", "Cross-fitting", "Good learner")
    boxes = [widgets.Checkbox(False, description=title, indent=False) for title in titles]
    picture, table = widgets.Image(format="png", width=560), widgets.HTML()

    def show(change: Any = None) -> None:
        chosen = replace(study.only(label(*(box.value for box in boxes))), notes=())
        figure, png = Figure((5.6, 3.2), layout="constrained"), BytesIO()
        chosen.plot(figure.subplots())
        figure.savefig(png, format="png", dpi=150)
        picture.value, table.value = png.getvalue(), chosen.summary().html

    for box in boxes:
        box.observe(show, "value")
    show()
    return widgets.VBox([widgets.HBox(boxes), picture, table])
