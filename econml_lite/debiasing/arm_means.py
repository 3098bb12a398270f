"""Two more scores for a treatment with arms: each arm's mean, and the overlap-weighted effect."""

from collections.abc import Sequence

from ..errors import FormulaError
from ..inference.final_stage import Score
from ..learning.nuisance import Learned
from ..model_frame.design import Design
from .estimand import Learn, Observed, arms_of_one_treatment
from .scores import arms, potential_outcome


def arm_means(data: Observed, learn: Learn) -> list[Score]:
    """E[Y(a)] for each arm a, the base level first."""
    return [Score(potential_outcome(data.y, arm, data)) for arm in arms(data, learn)]


def overlap(data: Observed, learn: Learn) -> Score:
    """The average effect with weights p(1 - p), for the propensity p (Li, Morgan, Zaslavsky 2018).

    Nothing is divided by p, so rows without a counterpart in the other arm simply drop out.
    """
    untreated, treated = arms(data, learn)
    expected = untreated.propensity * untreated.mean + treated.propensity * treated.mean
    return Score(data.y - expected, treated.member - treated.propensity)


def none_without_overlap(learned: Sequence[Learned]) -> float:
    """Rows that lack a counterpart are not of the overlap-weighted population."""
    return 0.0


def two_arms(design: Design, estimand: str) -> None:
    """Accept one 0/1 treatment."""
    arms_of_one_treatment(design, estimand)
    if len(design.d) > 1:
        raise FormulaError(
            f"estimand={estimand!r} compares two arms, but the treatment has {len(design.d) + 1}. "
            "Choose two with subset=, or use estimand='ate'."
        )
