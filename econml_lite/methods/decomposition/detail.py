"""Each term's share of a gap."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ...inference.combining import widened
from ...inference.uncertainty import Caution, Uncertainty
from ...numerics.distribution import LARGEST_HEAP, Recentred
from ...numerics.rows import Array, crossprod, side_by_side, weighted
from .by_row import Contributions
from .evidence import Evidence
from .oaxaca import LONE_ROWS, Oaxaca
from .reweighting import QuantileGaps, Sample

NONLINEAR = "(Nonlinear)"


class Entry(NamedTuple):
    position: int  # of its quantile, or of its column before the bar
    part: str  # "explained" or "unexplained"
    term: str


@dataclass(frozen=True, eq=False)
class Detail:
    entries: Sequence[Entry]
    estimates: Array
    uncertainty: Uncertainty


def detail_of_means(evidence: Evidence, oaxaca: Oaxaca) -> Detail:
    with evidence.design.threads():
        return _detail_of_means(evidence, oaxaca)


def _detail_of_means(evidence: Evidence, oaxaca: Oaxaca) -> Detail:
    design, comparison = evidence.design, evidence.comparison
    each_term, entries, found, lone = np.eye(len(oaxaca.terms.labels)), [], [], []
    for position, contrast in enumerate(np.eye(1 + len(design.d))[1:]):
        parts = oaxaca.explained(each_term, contrast)
        for part in ("explained", "unexplained") if comparison.members else ("explained",):
            if part == "unexplained":
                parts = oaxaca.unexplained(each_term, explained=parts)
            labels, shown = oaxaca.by_term(parts, intercept=part == "unexplained")
            entries += [Entry(position, part, label) for label in labels]
            found.append(shown)
            lone.append(oaxaca.rests_on_lone_rows(shown))
    uncertainty = evidence.assess_parts(*(each.rows for each in found))
    uncertainty = uncertainty.withholding(Caution(np.concatenate(lone), LONE_ROWS))
    return Detail(entries, np.concatenate([each.values for each in found]), uncertainty)


def detail_of_quantiles(
    evidence: Evidence, sample: Sample, taus: Sequence[float], gaps: QuantileGaps
) -> Detail:
    """The explained part of each group's own RIF (Firpo, Fortin and Lemieux 2018).

    That is a linear approximation, and what it misses of the reweighted total gets its own entry.
    """
    pairs = list(zip(sample.observed, sample.widths, strict=True))
    rifs = [[Recentred(group, tau, width) for group, width in pairs] for tau in taus]
    outcomes = [np.where(sample.members[1], one.values, zero.values) for zero, one in rifs]
    oaxaca = Oaxaca(
        evidence.design, evidence.variance, evidence.comparison, side_by_side(*outcomes)
    )
    each_term = np.eye(len(oaxaca.terms.labels))
    entries, values, rows, unseen, heaped = [], [], [], [], []
    for position, both in enumerate(rifs):
        labels, parts = oaxaca.by_term(oaxaca.explained(each_term, outcome=position), False)
        own, on_outcome = (Contributions(each).array() for each in (parts.rows, parts.on_outcome))
        more = np.zeros((len(labels), len(labels)))
        for rif, member, margins in zip(both, sample.members, gaps.margins, strict=True):
            sums = partial(crossprod, weighted(on_outcome, member))
            allowance = rif.allowance(sums, margins[position])
            errors = weighted(side_by_side(*rif.deviations()), rif.distribution.shares)
            own = own + errors @ [allowance.by_quantile, allowance.by_density]
            more += allowance.unseen

        total = len(taus) + position
        with_rest = np.c_[np.eye(len(labels)), -np.ones(len(labels))]
        is_rest = np.r_[np.zeros(len(labels)), 1]
        entries += [Entry(position, "explained", label) for label in [*labels, NONLINEAR]]
        values.append(parts.values @ with_rest + gaps.estimates[total] * is_rest)
        rows.append(own @ with_rest + np.outer(gaps.rows[:, total], is_rest))
        unseen.append(with_rest.T @ more @ with_rest + np.diag(gaps.jumps[total] * is_rest))
        largest = max(rif.distribution.heap(rif.quantile) for rif in both)
        heaped += [largest > LARGEST_HEAP or gaps.uncertainty.withheld[total]] * len(is_rest)
    reason = Caution(
        np.array(heaped),
        "No standard error for {}: the outcome's density cannot be estimated at that quantile, "
        "because it repeats one value there, or too few rows lie beyond it.",
    )
    uncertainty = widened(evidence.assess(side_by_side(*rows)), block_diag(*unseen))
    return Detail(entries, np.concatenate(values), uncertainty.withholding(reason))
