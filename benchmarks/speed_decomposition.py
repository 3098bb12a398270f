"""Decompositions beside statsmodels and statspai, whose gaps are group 0 less group 1.

statsmodels gives the totals alone, and errors only by a bootstrap, which is left off. statspai's
errors are classical, and take the means, the quantile and the density as known, which is far less
work than our default. It has valid errors through its bootstrap, which gets races of its own.
"""

from functools import partial

import numpy as np
import pandas as pd

import econml_lite as el

from .harness import Race

DRAWS = 50  # Stata's default, and few: they give a standard error to within about a tenth


def dense(n, p):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(n, p))).add_prefix("x")
    d = 1 * (x.x0 + random.normal(size=n) > 0)
    return x.assign(d=d, y=d + x.sum(axis=1) + random.normal(size=n)), list(x)


def survey():
    """The peers take no formula, so everyone gets the dummies ready made."""
    wages = el.load_data("wages")
    x = pd.get_dummies(wages[["exp", "educ", "region"]], drop_first=True).astype(float)
    x["exp2"] = x.exp**2
    return x.assign(d=1.0 * wages.female, y=np.log(wages.wage)), list(x)


def totals(data, controls):
    import statspai
    from statsmodels.stats.oaxaca import OaxacaBlinder

    formula = f"y ~ d | {' + '.join(controls)}"

    def by_statsmodels():
        model = OaxacaBlinder(data.y, data[["d", *controls]], "d", hasconst=False)
        return abs(model.two_fold(two_fold_type="pooled").params[2])

    def by_statspai():
        found = statspai.oaxaca(data, "y", "d", controls, reference="pooled", detail=False)
        return abs(found.overall["gap"])

    peers = {"statsmodels": by_statsmodels, "statspai": by_statspai}
    return Race(lambda: abs(el.decompose(formula, data).coef["gap"]), peers)


def bootstrapped(statistic, data):
    """statspai's estimates, and then their standard errors."""
    import statspai

    found = statspai.bootstrap(data, statistic, n_boot=DRAWS, seed=0)
    return np.r_[found.params, found.std_errors]


def by_term(data, controls, bootstrap=False):
    """Ours also splits the unexplained part, and has the covariance of all the entries."""
    import statspai

    formula = f"y ~ d | {' + '.join(controls)}"

    def by_statspai(rows):
        found = statspai.oaxaca(rows, "y", "d", controls, reference=0).detailed
        return -found.set_index("variable")["contribution"][controls]

    def ours(*columns):
        detail = el.decompose(formula, data, reference=0).detail
        return detail.loc[controls, list(columns)].to_numpy().T

    if bootstrap:
        peers = {"statspai's bootstrap": partial(bootstrapped, by_statspai, data)}
        return Race(partial(ours, "explained", "explained_se"), peers, rtol=0.35)
    return Race(partial(ours, "explained"), {"statspai": partial(by_statspai, data)})


def unconditional(data, controls, bootstrap=False):
    """statspai has two rules for the bandwidth: a quick one of its own, and R's, which is ours."""
    import statspai

    formula = f"y ~ d + {' + '.join(controls)}"

    def ours(vcov):
        fit = el.quantile_regression(formula, data, tau=0.9, unconditional=True, vcov=vcov)
        return np.r_[fit.coef, fit.se]

    def by_statspai(convention):
        fit = statspai.rifreg(formula, data, tau=0.9, quantile_convention=convention)
        return np.r_[fit.params, fit.std_errors]

    def coefficients(rows):
        return statspai.rifreg(formula, rows, tau=0.9).params

    default = partial(ours, "robust")
    if bootstrap:
        peers = {"statspai's bootstrap": partial(bootstrapped, coefficients, data)}
        return Race(default, peers, rtol=0.35)
    peers = {
        "statspai": partial(by_statspai, "statspai"),
        "statspai, R's bandwidth": partial(by_statspai, "rifreg"),
    }
    return Race(partial(ours, "iid"), peers, rtol=0.002, default=("default errors", default))


RACES = {
    "Oaxaca-Blinder totals, 200,000 x 20": lambda: totals(*dense(200_000, 20)),
    "Oaxaca-Blinder totals, wages": lambda: totals(*survey()),
    "Oaxaca-Blinder by term, 200,000 x 20": lambda: by_term(*dense(200_000, 20)),
    "Oaxaca-Blinder by term, wages": lambda: by_term(*survey()),
    "Oaxaca-Blinder with valid errors by term, 200,000 x 20": lambda: by_term(
        *dense(200_000, 20), bootstrap=True
    ),
    "Unconditional quantile regression, 200,000 x 20": lambda: unconditional(*dense(200_000, 20)),
    "Unconditional quantiles with valid errors, 200,000 x 20": lambda: unconditional(
        *dense(200_000, 20), bootstrap=True
    ),
}
