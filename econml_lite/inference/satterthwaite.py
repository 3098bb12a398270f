"""How noisy a clustered variance is itself, which sets its degrees of freedom.

The variance V is a sum over clusters of (m_g'e)(m_g'e)', where e holds the errors. Were these
independent with variance one, V's mean and spread would follow from the products m_g'm_h. Matching
them to a Wishart distribution gives degrees of freedom: Satterthwaite's for one estimate (Bell and
McCaffrey 2002), and Hotelling's for several (Pustejovsky and Tipton 2018).
"""

from dataclasses import dataclass, replace

import numpy as np

from ..numerics.rows import Array

UNSEEN = 1e-12
PAIRWISE_CLUSTERS = 100  # up to here, forming every m_g'm_h is cheap, and keeps the most digits


@dataclass(frozen=True, eq=False)
class QuadraticForm:
    """m_g'm_h is reach_g' diag(signs) reach_h, plus own_g when the two clusters are the same."""

    value: Array  # V, as observed
    target: Array  # the estimates' covariance, under those errors
    own: Array  # clusters x estimates x estimates
    reach: Array  # clusters x columns x estimates
    signs: Array
    light: Array  # the mean of V's part from clusters that are too light to look at one by one
    n_light: int
    rescale: bool  # whether to undo V's bias, as Hansen (2025) does

    def of(self, mix: Array) -> "QuadraticForm":
        """The same for the combinations of estimates in the rows of `mix`."""
        used = np.flatnonzero(mix.any(axis=0))
        mix = mix[:, used]

        def combined(square: Array) -> Array:
            return mix @ square[..., used[:, None], used] @ mix.T

        return replace(
            self,
            value=combined(self.value),
            target=combined(self.target),
            own=combined(self.own),
            reach=self.reach[:, :, used] @ mix.T,
            light=combined(self.light),
        )

    def _blocks(self) -> Array:
        """m_g'm_g for each cluster."""
        return self.own + self.reach.mT @ (self.signs[:, None] * self.reach)

    def mean(self) -> Array:
        # The last term keeps it positive for an estimate that no residual says anything about.
        return self._blocks().sum(axis=0) + self.light + UNSEEN * self.target

    def _own_blocks(self) -> Array:
        """The diagonals of `_blocks`, which are all that an estimate needs when taken alone."""
        return np.einsum("gii->gi", self.own) + self.signs @ self.reach**2

    def _own_mean(self, blocks: Array) -> Array:
        return blocks.sum(axis=0) + np.diag(self.light) + UNSEEN * np.diag(self.target)

    def own_df(self) -> Array:
        """`df` for each estimate, taken alone."""
        blocks = self._own_blocks()
        mean = np.maximum(self._own_mean(blocks), 1e-300)
        spread = ((blocks / mean) ** 2).sum(axis=0)
        spread += (np.diag(self.light) / mean) ** 2 / max(self.n_light, 1)
        for j, reach in enumerate(self.reach.transpose(2, 0, 1)):
            spread[j] += _between_clusters((reach / np.sqrt(mean[j]))[:, :, None], self.signs) / 2
        return np.clip(1 / np.maximum(spread, 1e-300), 1, len(self.own) + self.n_light)

    def own_scale(self) -> Array:
        """The factor that gives each standard error, taken alone, the right mean square."""
        if not self.rescale:
            return np.ones(len(self.value))
        return np.sqrt(np.diag(self.target) / self._own_mean(self._own_blocks()))

    def scaling(self) -> Array:
        """T such that T V T' has the right mean, whatever the estimates' units."""
        if not self.rescale:
            return np.eye(len(self.value))
        whiten = _whitener(self.target)
        spectrum, vectors = np.linalg.eigh(whiten @ self.mean() @ whiten.T)
        shrink = (vectors * np.maximum(spectrum, 1e-12) ** -0.5) @ vectors.T
        return np.linalg.solve(whiten, shrink @ whiten)

    def covariance(self) -> Array:
        scaling = self.scaling()
        return scaling @ self.value @ scaling.T

    def df(self) -> float:
        k, unit = len(self.value), self.of(_whitener(self.mean()))
        spread = _spread(unit._blocks()) + _between_clusters(unit.reach, self.signs)
        spread += _spread(unit.light[None]) / max(self.n_light, 1)
        return float(np.clip(k * (k + 1) / max(spread, 1e-300), 1, len(self.own) + self.n_light))


def _between_clusters(reach: Array, signs: Array) -> float:
    """`_spread` of the m_g'm_h of different clusters."""
    count, width, k = reach.shape
    if count <= max(width, PAIRWISE_CLUSTERS):
        flat = reach.mT.reshape(count * k, width)
        pairs = (flat * signs @ flat.T).reshape(count, k, count, k).swapaxes(1, 2)
        pairs[np.arange(count), np.arange(count)] = 0
        return _spread(pairs)
    flat = reach.reshape(count, width * k)
    products = (flat.T @ flat).reshape(width, k, width, k)
    signed = products * np.outer(signs, signs)[:, None, :, None]
    every_pair = (signed * (products + products.swapaxes(1, 3))).sum()
    return max(every_pair - _spread(reach.mT @ (signs[:, None] * reach)), 0)


def _spread(blocks: Array) -> float:
    """What these m_g'm_h add to the total variance of V's entries."""
    return (np.einsum("...ii->...", blocks) ** 2).sum() + (blocks * blocks.mT).sum()


def _whitener(covariance: Array) -> Array:
    """W such that W covariance W' is the identity."""
    se = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    spectrum, vectors = np.linalg.eigh(covariance / np.outer(se, se))
    return (vectors * np.maximum(spectrum, 1e-14) ** -0.5).T / se
