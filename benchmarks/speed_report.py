"""The verbs that look at data and present fits, beside what one would otherwise call."""

from functools import partial

import numpy as np
import pandas as pd

import econml_lite as el

from .harness import Race
from .inputs import HEADLINE, HEADLINE_LONG, dense, survey, terms


def design(n):
    from formulaic import model_matrix

    data = survey(n)

    def ours():
        found = el.design(HEADLINE, data)
        return found.controls.shape[1] + found.treatments.shape[1]

    return Race(
        ours, {"formulaic": lambda: model_matrix(HEADLINE_LONG, data, output="numpy").rhs.shape[1]}
    )


def describe(n):
    data = survey(n)

    def pandas():
        columns = pd.get_dummies(data[["wage", "exp", "educ", "region"]], dtype=float)
        means = columns.groupby(data.female).mean().T.assign(All=columns.mean())
        return means[["All", 0, 1]]

    return Race(
        lambda: el.describe("wage + exp + educ + region ~ female", data).iloc[:-1],
        {"pandas": pandas},
    )


def drawn(plot):
    """A plot's time runs until its picture exists. The answer is only that it has something."""
    import matplotlib.pyplot as plt
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    plt.switch_backend("agg")

    def runner():
        figure = plot().figure
        # pyfixest closes its figure, whose own canvas then draws nothing.
        FigureCanvasAgg(figure).draw()
        plt.close("all")
        return figure.axes[0].has_data()

    return runner


def density(n):
    import matplotlib.pyplot as plt
    import seaborn
    from statsmodels.nonparametric.kde import KDEUnivariate

    data = survey(n)

    def binned():
        """Like ours, it bins the values before it smooths them."""
        ax = plt.subplots(layout="constrained")[1]
        for group, wages in data.groupby("female").wage:
            curve = KDEUnivariate(wages.to_numpy(copy=True)).fit(bw="silverman", gridsize=512)
            ax.plot(curve.support, curve.density, label=group)
            ax.fill_between(curve.support, curve.density, alpha=0.1)
        ax.set(xlabel="wage", ylabel="Density", title=f"Bandwidth {curve.bw:.3g}")
        ax.legend()
        return ax

    peers = {
        "statsmodels": drawn(binned),
        "seaborn": drawn(lambda: seaborn.kdeplot(data, x="wage", hue="female", common_norm=False)),
    }
    return Race(drawn(lambda: el.density("wage ~ female", data)), peers)


def four_fits():
    import pyfixest as pf
    import statsmodels.formula.api as smf
    import statspai as sp

    data, formulas = dense(3000, 12), [f"y ~ d + {terms(p)}" for p in (1, 4, 8, 12)]
    fits = el.ols, pf.feols, lambda *model: smf.ols(*model).fit(), sp.regress
    return [[fit(formula, data) for formula in formulas] for fit in fits]


def table():
    import pyfixest as pf
    import statspai as sp
    from statsmodels.iolib.summary2 import summary_col

    ours, pyfixest, statsmodels, statspai = four_fits()
    peers = {
        "pyfixest": lambda: "x11" in pf.etable(pyfixest, type="tex"),
        "statsmodels": lambda: "x11" in summary_col(statsmodels).as_latex(),
        "statspai": lambda: "x11" in sp.regtable(*statspai).to_latex(),
    }
    return Race(lambda: "x11" in el.table(*ours).to_latex(), peers)


def coefplot():
    import pyfixest as pf
    import statspai as sp

    ours, pyfixest, _, statspai = four_fits()
    peers = {
        "pyfixest": drawn(lambda: pf.coefplot(pyfixest, plot_backend="matplotlib")),
        "statspai": drawn(lambda: sp.coefplot(*statspai)[0]),
    }
    return Race(drawn(lambda: el.coefplot(*ours)), peers)


def predict(n):
    import pyfixest as pf

    data, new = survey(20_000), survey(n, seed=1)
    ours, theirs = el.ols(HEADLINE, data), pf.feols(HEADLINE_LONG, data)
    return Race(lambda: ours.predict(new), {"pyfixest": lambda: np.asarray(theirs.predict(new))})


RACES = {
    "design, 5,000 rows": partial(design, 5000),
    "design, 400,000 rows": partial(design, 400_000),
    "describe, 5,000 rows": partial(describe, 5000),
    "describe, 900,000 rows": partial(describe, 900_000),
    "density, 60,000 rows": partial(density, 60_000),
    "table of four fits, in LaTeX": table,
    "coefplot of four fits": coefplot,
    "OLS predictions for 250,000 rows": partial(predict, 250_000),
}
