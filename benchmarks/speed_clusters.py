"""The cluster jackknife and the wild bootstrap, and what the default costs beside CR1."""

from functools import partial

import numpy as np

import econml_lite as el

from .harness import Race
from .inputs import answer, dense, terms
from .scaling import Shape, panel


def clustered(n, p, clusters):
    generator = np.random.default_rng(1)
    groups = {"firm": generator.integers(0, clusters, n), "year": generator.integers(0, 20, n)}
    return dense(n, p).assign(**groups)


def jackknife(with_effects, target):
    """pyfixest's CRV3 is our CR3 times a factor, so the estimates are compared."""
    import pyfixest as pf

    data = clustered(200_000, 10, 50)
    ours = f"y ~ d | {terms(10)}" + (" + fe(firm) + fe(year)" if with_effects else "")
    theirs = f"y ~ d + {terms(10)}" + (" | firm + year" if with_effects else "")
    return Race(
        lambda: el.ols(ours, data, cluster="firm").coef["d"],
        {"pyfixest": lambda: pf.feols(theirs, data, vcov={"CRV3": "firm"}).coef()["d"]},
        target,
    )


def wild_bootstrap():
    """Both fit the model, and then test its true coefficient. The t statistics are compared."""
    import pyfixest as pf

    data = clustered(200_000, 10, 50).assign(y=lambda rows: rows.y - rows.d)

    def ours():
        found = el.ols(f"y ~ d | {terms(10)}", data, cluster="firm", vcov="CR1").wild_bootstrap()
        return found.statistic, 0 <= found.pvalue <= 1

    def theirs():
        fit = pf.feols(f"y ~ d + {terms(10)}", data, vcov={"CRV1": "firm"})
        found = fit.wildboottest(reps=9999, param="d", seed=0)
        return float(found["t value"]), 0 <= float(found["Pr(>|t|)"]) <= 1

    return Race(ours, {"pyfixest": theirs}, 5, rtol=1e-4)


def beside_cr1(n, p, clusters, effects="", in_order=False):
    """The default should take at most half as long again, which is a ratio of 2/3."""
    data = clustered(n, p, clusters)
    if in_order:
        data = data.sort_values("firm")

    def fit(vcov):
        return answer(el.ols(f"y ~ d | {terms(p)}{effects}", data, cluster="firm", vcov=vcov))[0]

    return Race(partial(fit, "robust"), {"our CR1": partial(fit, "CR1")}, 0.67)


def crossed_beside_cr1(n, firms):
    """Clustered by year, so that every firm's effect is estimated afresh without each cluster."""
    data = clustered(n, 2, firms)

    def fit(vcov):
        return answer(el.ols(f"y ~ d | {terms(2)}{BOTH}", data, cluster="year", vcov=vcov))[0]

    return Race(partial(fit, "robust"), {"our CR1": partial(fit, "CR1")}, 0.67)


def wide_beside_cr1(formula, units=2000, periods=10, behind_the_bar=False):
    """Many coefficients or levels, in 200 clusters.

    Each reported coefficient's degrees of freedom need every pair of clusters, which CR1 is spared.
    """
    data = panel(Shape(units, periods))

    def fit(vcov):
        found = el.ols(formula, data, cluster="state", vcov=vcov)
        return (found.controls if behind_the_bar else found).coef.to_numpy()

    return Race(partial(fit, "robust"), {"our CR1": partial(fit, "CR1")}, 0.67)


CROSSING = f"y ~ d0 + d1 + d2 | {terms(10)} + g"
EVENTS = "y ~ i(time, ever, ref=3) | fe(unit) + fe(time)"
BOTH = " + fe(firm) + fe(year)"
RACES = {
    "Cluster jackknife, 200,000 x 11, 50 clusters": partial(jackknife, False, 3),
    "Cluster jackknife, the same with two fixed effects": partial(jackknife, True, 50),
    "Wild cluster bootstrap, the same rows, 9,999 draws": wild_bootstrap,
    "Default against CR1, 200,000 x 11, 50 clusters": partial(beside_cr1, 200_000, 10, 50),
    "Default against CR1, the same with two effects": partial(beside_cr1, 200_000, 10, 50, BOTH),
    "Default against CR1, 1,000,000 x 26, 1,000 clusters": partial(beside_cr1, 10**6, 25, 1000),
    "Default against CR1, the same sorted by cluster": partial(
        beside_cr1, 10**6, 25, 1000, "", True
    ),
    "Default against CR1, 2 million rows, 100,000 clusters and two effects": partial(
        beside_cr1, 2_000_000, 2, 100_000, BOTH
    ),
    "Default against CR1, a million rows, 20 clusters that cross 20,000 effects": partial(
        crossed_beside_cr1, 1_000_000, 20_000
    ),
    "Default against CR1, 200 levels that cross 200 clusters, 20,000 rows": partial(
        wide_beside_cr1, CROSSING
    ),
    "Default against CR1, 200 levels that cross 200 clusters, a million rows": partial(
        wide_beside_cr1, CROSSING, 100_000
    ),
    "Default against CR1, 200 levels reported, 20,000 rows": partial(wide_beside_cr1, "y ~ d0 + g"),
    "Default against CR1, 200 levels reported, a million rows": partial(
        wide_beside_cr1, "y ~ d0 + g", 100_000
    ),
    "Default against CR1, fit.controls with 200 levels, 20,000 rows": partial(
        wide_beside_cr1, CROSSING, behind_the_bar=True
    ),
    "Default against CR1, an event study of 100 periods, 200,000 rows": partial(
        wide_beside_cr1, EVENTS, periods=100
    ),
}
