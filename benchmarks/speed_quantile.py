"""Quantile regression beside statsmodels and pyfixest.

The peers estimate the density in other ways, so only the estimate is compared. They also stop
short of the exact solution, hence the looser tolerance.
"""

import numpy as np
import pandas as pd

import econml_lite as el

from .harness import Race


def median_regression(outcome, terms, data, **race):
    import pyfixest
    import statsmodels.formula.api as smf
    import statspai

    formula, first = f"{outcome} ~ {' + '.join(terms)}", terms[0]
    peers = {
        "statsmodels": lambda: smf.quantreg(formula, data).fit(0.5).params[first],
        "statspai": lambda: statspai.qreg(data, formula).params[first],
        "pyfixest": lambda: pyfixest.quantreg(formula, data, vcov="nid").coef()[first],
    }
    return Race(lambda: el.quantile_regression(formula, data).coef[first], peers, rtol=1e-3, **race)


def dense(n, p, **race):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(n, p))).add_prefix("x")
    data = x.assign(y=x.sum(axis=1) + random.normal(size=n))
    return median_regression("y", list(x), data, **race)


def survey():
    terms = ["female", "educ", "region", "age", "I(age**2)"]
    return median_regression("wage", terms, el.load_data("wages").astype({"age": float}))


def graph(spread):
    """No peer draws a graph, so the rival has only a t test of each term, given all the others.

    Both sides test the same terms, and share the nodes among the cores. Ours also selects, adjusts
    for curves and makes the p-values family-wise, so only the number of tests is compared.
    """
    from joblib import Parallel, delayed

    values, taus = np.random.default_rng(0).standard_t(5, (2000, 30)), [0.1, 0.25, 0.5, 0.75, 0.9]
    for j in range(1, 30):
        values[:, j] += 0.5 * values[:, j - 1]
    data = pd.DataFrame(values).add_prefix("x")

    def tests_of(node):
        import statsmodels.api as sm

        x = np.delete(values, node, axis=1)
        if spread:
            x = np.c_[x, np.abs(x - np.median(x, axis=0))]
        model = sm.QuantReg(values[:, node], sm.add_constant(x))
        return [model.fit(tau).tvalues[1:] for tau in taus]

    def ours():
        return len(el.quantile_graph("~ .", data, tau=taus, spread=spread).tests)

    def regressions():
        return np.size(Parallel(-1)(delayed(tests_of)(node) for node in range(30)))

    return Race(ours, {"statsmodels, regressions only": regressions})


RACES = {
    "Median regression, 100,000 x 30": lambda: dense(100_000, 30, target=4, rival="statsmodels"),
    "Median regression, 1,000 x 5": lambda: dense(1_000, 5),
    "Median regression, wages": survey,
    "Quantile graph, 30 nodes, 2,000 rows, five quantiles": lambda: graph(spread=True),
    "The same graph without spread terms": lambda: graph(spread=False),
}
