"""What a score asks to have learned, and what it gets back."""

from dataclasses import dataclass, field

import numpy as np

from ..numerics.rows import Array, crossprod, sums, weighted


@dataclass(frozen=True, eq=False)
class Nuisance:
    """A conditional mean, E[target | controls], to be learned.

    Parameters
    ----------
    name
        Its row in the summary.
    target
        One value for each row.
    role
        Which entry of a `learner` dict applies: "outcome", "treatment" or "instrument".
    among
        A mask of the rows to learn from, such as the treated. Every row gets a prediction.
    kind
        "mean"; "probability", for which linear learners fit a logit; or "propensity", a probability
        that a score divides by, and that is therefore clipped.
    by_process
        Held-out predictions, up to a constant, to use as those of the Gaussian process. A score
        that has fitted a process of its own passes them; yours can leave this alone.
    """

    name: str
    target: Array
    role: str = "outcome"
    among: Array | None = None
    kind: str = "mean"
    by_process: Array | None = None

    @property
    def probability(self) -> bool:
        return self.kind != "mean"


@dataclass(frozen=True, eq=False)
class Learned:
    """A nuisance's out-of-fold predictions, and how good they are."""

    nuisance: Nuisance
    predictions: Array
    errors: dict[str, float] = field(default_factory=dict)  # mean squared, by learner
    weights: dict[str, float] = field(default_factory=dict)  # in the stack
    bounds: tuple[float, float] | None = None  # of a learned propensity
    by_process: Array | None = None  # the Gaussian process's predictions, as they were stacked
    tuned: dict[str, float] = field(default_factory=dict)  # settings, in the median fold

    @property
    def process_part(self) -> Array:
        return np.zeros(len(self.predictions)) if self.by_process is None else self.by_process

    @property
    def clipped(self) -> Array:
        """The predictions as a score uses them."""
        return self.predictions if self.bounds is None else np.clip(self.predictions, *self.bounds)


def nuisance_weights(nuisance: Nuisance, weights: Array | None) -> Array | None:
    return weights if nuisance.among is None else weighted(1.0 * nuisance.among, weights)


def mean_squared_error(nuisance: Nuisance, predictions: Array, weights: Array | None) -> float:
    """In the rows that the nuisance is learned from."""
    mass, miss = nuisance_weights(nuisance, weights), nuisance.target - predictions
    return float(crossprod(miss, miss, mass) / (len(miss) if mass is None else sums(mass)))
