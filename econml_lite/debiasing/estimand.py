"""What DML needs to know of a quantity to estimate it. `scores.py` has the built-in ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from ..errors import DataError, FormulaError, listing
from ..inference.final_stage import Score, Solution
from ..inference.uncertainty import Uncertainty
from ..inference.variances.base import Variance
from ..learning.nuisance import Learned, Nuisance
from ..model_frame.design import Design
from ..model_frame.part import Part
from ..numerics.rows import Array, sums
from .nonlinear import tangent


@dataclass(frozen=True, eq=False)
class Observed:
    """What a score sees of the data. `d` and `z` have a column for each treatment or instrument."""

    y: Array
    d: Array
    z: Array
    weights: Array | None
    y_name: str
    d_names: Sequence[str]
    z_names: Sequence[str]
    normalize: bool = False  # whether inverse-propensity weights are scaled to average one

    def solve(self, moment: Callable[[float], Array], start: float = 0.0) -> Score:
        """The `Score` for a moment condition, E[moment(theta)] = 0, that is not linear in theta.

        Parameters
        ----------
        moment
            A function of one number that gives a value for each row. It may be a step function.
        start
            Where the search for its root begins.
        """
        return tangent(moment, start, self.weights)


Learn: TypeAlias = Callable[..., list[Array]]
Scores: TypeAlias = Score | Sequence[Score] | Mapping[str, Score]
ScoreFunction: TypeAlias = Callable[[Observed, Learn], Scores]
BiasTerms: TypeAlias = Callable[[Sequence[Learned], Solution, Array | None], tuple[Array, Array]]


def any_treatments(design: Design, estimand: str) -> None:
    """Accept whatever the formula gives."""


def arms_of_one_treatment(design: Design, estimand: str) -> None:
    """Accept a 0/1 treatment, or the levels of a categorical one."""
    if len(design.z):
        raise FormulaError("With an instrument, use estimand='late' or 'slope'.")
    check_binary(design.d, "treatment", estimand)
    assigned = design.d.array @ np.ones(len(design.d))
    if len(design.d) > 1 and (sums(assigned > 1) or not sums(assigned == 0)):
        raise DataError(
            f"estimand={estimand!r} compares the arms of one treatment with its base level, but "
            f"{listing(design.d.names)} are not such arms. Use interaction(a, b) for every "
            "combination, or fit.cate() for effects by group."
        )


def binary_treatment_and_instrument(design: Design, estimand: str) -> None:
    """Accept one 0/1 treatment with one 0/1 instrument."""
    if len(design.d) != 1 or len(design.z) != 1:
        raise FormulaError(
            f"estimand={estimand!r} needs one treatment and one instrument: y ~ d | x | z."
        )
    check_binary(design.d, "treatment", estimand)
    check_binary(design.z, "instrument", estimand)


def check_binary(part: Part, role: str, estimand: str) -> None:
    for j, name in enumerate(part.names):
        values = part.array[:, j]
        if sums((values != 0) & (values != 1)):
            raise DataError(
                f"estimand={estimand!r} needs a 0/1 {role}, but {name!r} takes other values. For a "
                f"continuous {role}, use estimand='slope'; for separate arms, write factor({name})."
            )


def count_clipped(learned: Sequence[Learned]) -> int:
    """The rows in which any propensity was clipped."""
    outside = [each.clipped != each.predictions for each in learned if each.bounds]
    return int(sums(reduce(np.logical_or, outside))) if outside else 0


def share_clipped(learned: Sequence[Learned]) -> float:
    return count_clipped(learned) / len(learned[0].predictions) if learned else 0.0


@dataclass(frozen=True)
class Heterogeneity:
    """Says that the score also holds given X, so that `cate` may project it."""

    final_stage: str | None = None  # the name of that projection; with one, a learner may make it
    gives_welfare: bool = False  # whether each row's signal is its gain from treatment


@dataclass(frozen=True, eq=False)
class Estimand:
    """A quantity to estimate by DML.

    Parameters
    ----------
    name
        As the `estimand` option spells it.
    score
        A function of the observed data and of `learn`, which gives cross-fitted predictions. It
        returns a `Score`, a list with one for each treatment, or a dict that names its outputs.
        For a moment that is not linear in the effect, `data.solve(moment)` makes the `Score`.
    accepts
        Raises unless the estimand suits a design's treatments and instruments.
    label
        Its name in the summary, if that differs.
    partially_linear
        Whether the score is a regression of residuals on residuals. Fixed effects are then
        absorbed beforehand, and each treatment takes the others as controls.
    bias_terms
        For `sensitivity`, from the nuisances, the solution and the weights: the outcome's residual,
        and a signal whose mean is the mean square of the Riesz representer.
    bias_nuisances
        Any nuisances that `bias_terms` needs and the score does not.
    without_overlap
        From the nuisances, the share of its population that has no counterpart in another arm.
    heterogeneity
        For `cate` and `policy`.
    assess
        One split's uncertainty, from its solutions and the variance, if not that of a linear score.
    result
        Turns the fit into a more particular kind, such as a curve.
    compares_means
        Whether the score is linear in the outcome and in the arms' predicted means. If an arm has
        few clusters, the predictions and the errors can then allow for that.
    """

    name: str
    score: ScoreFunction
    accepts: Callable[[Design, str], None] = any_treatments
    label: str | None = None
    partially_linear: bool = False
    bias_terms: BiasTerms | None = None
    bias_nuisances: Callable[[Observed], Sequence[Nuisance]] | None = None
    without_overlap: Callable[[Sequence[Learned]], float] = share_clipped
    heterogeneity: Heterogeneity | None = None
    assess: Callable[[Sequence[Solution], Variance], Uncertainty] | None = None
    result: Callable[[Any], Any] | None = None
    compares_means: bool = False

    @classmethod
    def of_function(cls, score: ScoreFunction) -> "Estimand":
        """A user's score. Nothing is assumed of it, whatever it is called."""
        inner = getattr(score, "func", score)  # a functools.partial has no name of its own
        return cls(getattr(inner, "__name__", type(inner).__name__), score)

    def __call__(self, data: Observed, learn: Learn) -> Scores:
        return self.score(data, learn)
