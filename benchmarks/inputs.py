"""Data for the races, and the peers' calls that several of them share."""

import numpy as np
import pandas as pd

import econml_lite as el

HEADLINE = "wage ~ female | poly(exp,3)*educ*region"
HEADLINE_LONG = "wage ~ female + poly(exp,3)*educ*region"
PENSION_CONTROLS = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]


def survey(n, seed=0):
    """Workers drawn from `wages` with the three education levels of the lecture, and new noise."""
    generator = np.random.default_rng(seed)
    wages = el.load_data("wages").query("educ in ['hsg', 'sc', 'cg']")
    data = wages.iloc[generator.integers(0, len(wages), n)].reset_index(drop=True)
    data["educ"] = data.educ.cat.remove_unused_categories()
    return data.assign(wage=data.wage + generator.normal(size=n))


def dense(n, p, seed=0):
    """Continuous controls, whose coefficients fall off as 1 / j^2, and two instruments."""
    generator = np.random.default_rng(seed)
    x, (z1, z2, v, e) = generator.normal(size=(n, p)), generator.normal(size=(4, n))
    signal = x @ (1 / np.arange(1, p + 1) ** 2)
    d = signal + (z1 + z2) / 2 + v
    extra = {"d": d, "y": d + signal + e, "z1": z1, "z2": z2, "w": generator.uniform(0.5, 2, n)}
    extra["firm"] = generator.integers(0, max(n // 50, 2), n)
    return pd.concat([pd.DataFrame(x).add_prefix("x"), pd.DataFrame(extra)], axis=1)


def names(p):
    return [f"x{j}" for j in range(p)]


def terms(p):
    return " + ".join(names(p))


def answer(fit):
    return fit.coef.iloc[0], fit.se.iloc[0]


def pyfixest(formula, data, treatment, vcov="hetero", **options):
    import pyfixest as pf

    fit = pf.feols(formula, data, vcov=vcov, **options)
    return fit.coef()[treatment], fit.se()[treatment]


def statsmodels(formula, data, treatment):
    import statsmodels.formula.api as smf

    fit = smf.ols(formula, data).fit(cov_type="HC1")
    return fit.params[treatment], fit.bse[treatment]
