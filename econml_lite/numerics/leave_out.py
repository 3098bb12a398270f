"""What leaving one cluster out does to a regression, found without refitting.

Let Q be the regressors made orthonormal, Q_g a cluster's rows of it, and H_g = Q_g Q_g' their block
of the hat matrix. An estimate r'y changes by u_g'e_g when the cluster is left out, where e is the
residual and u_g = (I - H_g)^-1 r_g. With the power 1/2, u_g is Bell and McCaffrey's adjustment.
Every array here has a first axis that runs over clusters.
"""

from typing import NamedTuple

import numpy as np

from . import lapack
from .rows import Array

LEVERAGE_OF_ONE = 1 - 1e-7
LEAST_ROOM = 1e-4  # below one, for a leverage that needs no eigenvalues
MANY_DIRECTIONS = 8  # with one for every eight columns, solving beats a series
SERIES_TERMS = 25
SERIES_TOLERANCE = 1e-13


class LeftOut(NamedTuple):
    """For some directions r, which are the columns of Q times `mix`."""

    products: Array  # u'v, for each outcome v
    squares: Array  # u'u
    reach: Array  # Q_g'u
    alone: Array  # r'r, for the part of r that no other cluster has anything to say about


def from_grams(grams: Array, mix: Array, power: float) -> LeftOut:
    """For clusters with many rows, from the Gram matrices of Q_g beside the outcomes."""
    k = len(mix)
    hat = grams[:, :k, :k]
    coef, alone = _inverse_power(hat, np.broadcast_to(mix, (len(grams), *mix.shape)), power)
    reach = hat @ coef
    return LeftOut(coef.mT @ grams[:, :k, k:], coef.mT @ reach, reach, alone)


def from_rows(rows: Array, mix: Array, power: float) -> LeftOut:
    """For clusters with fewer rows than regressors, from Q_g beside the outcomes."""
    basis, outcomes = rows[:, :, : len(mix)], rows[:, :, len(mix) :]
    adjusted, alone = _inverse_power(basis @ basis.mT, basis @ mix, power)
    return LeftOut(adjusted.mT @ outcomes, adjusted.mT @ adjusted, basis.mT @ adjusted, alone)


def _inverse_power(hat: Array, start: Array, power: float) -> tuple[Array, Array]:
    """(I - hat)^-power times `start`, and the Gram matrix of the part that I - hat maps to zero."""
    if power == 1 and MANY_DIRECTIONS * start.shape[2] > hat.shape[1]:
        total, unsettled = _by_solving(hat, start)
    else:
        total, unsettled = _by_series(hat, start, power)
    leverage, vectors = np.linalg.eigh(hat[unsettled])
    along = vectors.mT @ start[unsettled]
    room = np.where(leverage < LEVERAGE_OF_ONE, 1 - leverage, np.inf)[:, :, None]
    total[unsettled] = vectors @ (along * room**-power)
    alone = np.zeros((len(hat), start.shape[2], start.shape[2]))
    alone[unsettled] = along.mT @ (along * np.isinf(room))
    return total, alone


def _by_series(hat: Array, start: Array, power: float) -> tuple[Array, Array]:
    """Most clusters have little leverage, so the binomial series soon ends. Names the others."""
    total, term = start.copy(), start
    floor = SERIES_TOLERANCE**2 * _squared_lengths(start)
    for j in range(SERIES_TERMS):
        term = hat @ term * ((power + j) / (j + 1))
        total += term
        unsettled = np.flatnonzero((_squared_lengths(term) > floor).any(axis=1))
        if len(unsettled) <= len(hat) // 50:
            break
    return total, unsettled


def _by_solving(hat: Array, start: Array) -> tuple[Array, Array]:
    """(I - hat)^-1 times `start`, and the clusters whose leverage is too near one for that."""
    room, unsettled = np.eye(hat.shape[1]) - hat, []
    for cluster in np.flatnonzero(np.linalg.norm(hat, axis=(1, 2)) > 1 - LEAST_ROOM):  # a bound
        own = room[cluster]
        if lapack.dpotrf(own - LEAST_ROOM * np.eye(len(own)))[1]:
            room[cluster] = np.eye(len(own))
            unsettled.append(cluster)
    return np.linalg.solve(room, start), np.array(unsettled, dtype=np.intp)


def _squared_lengths(columns: Array) -> Array:
    return np.einsum("gij,gij->gj", columns, columns)


def two_stage_mix(left: LeftOut, totals: Array) -> tuple[Array, Array, Array]:
    """How 2SLS combines the instruments once each cluster is left out, first stage included.

    The directions are the instruments, which are the last columns of Q. The outcomes are the
    residual and then the treatments, and `totals` has their products with the instruments. Returns
    the combination, the estimate less the whole sample's, and which treatments lose identification.
    """
    q = len(totals)
    spread = np.eye(q) + left.reach[:, -q:]  # the inverse Gram matrix of the other clusters
    slopes = spread.mT @ totals - left.products
    lost, vectors = np.linalg.eigh(left.alone)  # instruments that vary in no other cluster
    usable = (vectors * (lost < 1e-7)[:, None, :]) @ vectors.mT
    gram = usable @ np.linalg.inv(usable @ spread @ usable + np.eye(q) - usable) @ usable
    first_stage = slopes[:, :, 1:]

    unit = np.linalg.norm(totals[:, 1:], axis=0)
    moved = first_stage.mT @ gram @ first_stage / np.outer(unit, unit)
    strength, vectors = np.linalg.eigh(moved)
    strength = np.where(strength > 1e-12, strength, np.inf)[:, None, :]
    mix = gram @ first_stage @ ((vectors / strength) @ vectors.mT / np.outer(unit, unit))
    unidentified = (vectors**2 * np.isinf(strength)).sum(axis=2) > 1e-6
    return mix, (mix.mT @ slopes[:, :, :1])[:, :, 0], unidentified
