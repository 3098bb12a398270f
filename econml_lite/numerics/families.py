"""How an index sets the mean of an outcome, and the likelihood that goes with it."""

import numpy as np
from scipy import special

from .rows import Array

TINY = 1e-100  # stands for a curvature that has underflowed, so that it can still divide


class Family:
    """Each method takes the index, and gives a value for each row."""

    name: str
    top = 1.0  # the largest outcome; the smallest is zero
    is_canonical = True  # then the curvature does not depend on the outcome

    def __reduce__(self) -> str:
        """Each family is one object, named below, and a pickle or a copy must give that one."""
        return self.name.upper()

    def mean(self, index: Array) -> Array:
        raise NotImplementedError

    def link(self, mean: Array) -> Array:
        """The index that gives this mean."""
        raise NotImplementedError

    def slope(self, index: Array) -> Array:
        """The derivative of the mean."""
        raise NotImplementedError

    def bend(self, index: Array) -> Array:
        """The second derivative of the mean, over the first."""
        raise NotImplementedError

    def loss(self, index: Array, y: Array) -> Array:
        """Minus the log-likelihood, less any term in the outcome alone."""
        raise NotImplementedError

    def derivatives(self, index: Array, y: Array) -> tuple[Array, Array]:
        """The log-likelihood's derivative, which is the score, and the loss's curvature."""
        raise NotImplementedError

    def information(self, index: Array) -> Array:
        """The expected curvature."""
        return self.slope(index)

    def least_loss(self, y: Array) -> Array:
        """The loss of a perfect fit."""
        least, shares = np.zeros(len(y)), (y > 0) & (y < 1)
        least[shares] = special.entr(y[shares]) + special.entr(1 - y[shares])
        return least

    def constant_loss(self, y: Array) -> Array:
        """The term in the outcome alone, which `loss` leaves out."""
        return np.zeros(len(y))


class Logit(Family):
    name = "Logit"

    def mean(self, index: Array) -> Array:
        with np.errstate(over="ignore"):  # which gives the zero that is due
            return 1 / (1 + np.exp(-index))

    def link(self, mean: Array) -> Array:
        return special.logit(mean)

    def slope(self, index: Array) -> Array:
        odds = np.exp(-np.abs(index))
        return odds / (1 + odds) ** 2

    def bend(self, index: Array) -> Array:
        return -np.tanh(index / 2)

    def loss(self, index: Array, y: Array) -> Array:
        return np.log1p(np.exp(-np.abs(index))) + (np.maximum(index, 0) - y * index)

    def derivatives(self, index: Array, y: Array) -> tuple[Array, Array]:
        odds = np.exp(np.minimum(index, 700))  # beyond that it would overflow
        no = 1 / (1 + odds)
        yes = odds * no  # 1 - no would lose the tail
        return y * no - (1 - y) * yes, yes * no


class Probit(Family):
    name = "Probit"
    is_canonical = False

    def mean(self, index: Array) -> Array:
        return special.ndtr(index)

    def link(self, mean: Array) -> Array:
        return special.ndtri(mean)

    def slope(self, index: Array) -> Array:
        return np.exp(-(index**2) / 2) / np.sqrt(2 * np.pi)

    def bend(self, index: Array) -> Array:
        return -index

    def loss(self, index: Array, y: Array) -> Array:
        return -y * special.log_ndtr(index) - (1 - y) * special.log_ndtr(-index)

    def derivatives(self, index: Array, y: Array) -> tuple[Array, Array]:
        up, down = _inverse_mills(index), _inverse_mills(-index)
        curvature = y * up * (up + index) + (1 - y) * down * (down - index)
        return y * up - (1 - y) * down, curvature

    def information(self, index: Array) -> Array:
        return _inverse_mills(index) * _inverse_mills(-index)


def _inverse_mills(index: Array) -> Array:
    """The normal density over the distribution function, accurate in both tails."""
    return np.sqrt(2 / np.pi) / special.erfcx(-index / np.sqrt(2))


class Poisson(Family):
    name = "Poisson"
    top = np.inf

    def mean(self, index: Array) -> Array:
        with np.errstate(over="ignore"):  # a trial step may go that far, and is then shortened
            return np.exp(index)

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def slope(self, index: Array) -> Array:
        return self.mean(index)

    def bend(self, index: Array) -> Array:
        return np.ones_like(index)

    def loss(self, index: Array, y: Array) -> Array:
        return self.mean(index) - y * index

    def derivatives(self, index: Array, y: Array) -> tuple[Array, Array]:
        mean = self.mean(index)
        return y - mean, mean

    def least_loss(self, y: Array) -> Array:
        return y + special.entr(y)

    def constant_loss(self, y: Array) -> Array:
        return special.gammaln(y + 1)


LOGIT, PROBIT, POISSON = Logit(), Probit(), Poisson()
