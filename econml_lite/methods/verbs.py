"""The one table of verbs, which serves `el.<verb>`, `el.fit`, the command and the truth table."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from ..errors import check_choice, respelling
from ..inference.results import Fit
from ..numerics.progress import clocked
from .many import with_many_fits


class Verb(NamedTuple):
    module: str  # under methods/; it is loaded on first use, to keep start-up short
    estimates: bool = True  # whether it takes a formula and data, and returns a fit


VERBS = {
    "ols": Verb("linear.ols"),
    "post_lasso": Verb("linear.post_lasso"),
    "dml": Verb("dml.dml"),
    "quantile_regression": Verb("quantile.regression"),
    "logit": Verb("glm.glm"),
    "probit": Verb("glm.glm"),
    "poisson": Verb("glm.glm"),
    "rd": Verb("discontinuity.rd"),
    "random_effects": Verb("random_effects.random_effects"),
    "decompose": Verb("decomposition.decompose"),
    "dynamic": Verb("dynamic.dynamic"),
    "did": Verb("panel.did"),
    "synthetic_control": Verb("panel.synthetic"),
    "synthetic_did": Verb("panel.synthetic"),
    "matrix_completion": Verb("panel.matrix_completion"),
    "interactive_effects": Verb("panel.interactive_effects"),
    "panel_quantile": Verb("panel.panel_quantile"),
    "quantile_graph": Verb("quantile.graph", estimates=False),
    "learn": Verb("prediction.learn", estimates=False),
    "compare_learners": Verb("prediction.compare_learners", estimates=False),
    "pca": Verb("unsupervised.pca", estimates=False),
    "kmeans": Verb("unsupervised.kmeans", estimates=False),
    "topics": Verb("unsupervised.topics", estimates=False),
    "design": Verb("display.describe", estimates=False),
    "describe": Verb("display.describe", estimates=False),
    "density": Verb("display.describe", estimates=False),
    "diagram": Verb("display.describe", estimates=False),
    "scatter": Verb("display.scatter", estimates=False),
    "table": Verb("display.table", estimates=False),
    "coefplot": Verb("display.table", estimates=False),
}
METHODS = tuple(name for name, entry in VERBS.items() if entry.estimates)

# What to write instead of a function from another tool.
_HABITS = {
    ("lm", "OLS", "reg", "regress", "lm_robust"): "el.ols('y ~ d + x', data)",
    ("feols", "felm", "reghdfe", "areg", "plm", "xtreg", "PanelOLS"): (
        "el.ols('y ~ d | x + fe(firm)', data): after '|' come controls, and fe() absorbs effects"
    ),
    ("wls", "WLS"): "el.ols('y ~ d + x', data, weights='w')",
    (
        "iv",
        "ivreg",
        "ivregress",
        "tsls",
        "IV2SLS",
    ): "el.ols('y ~ d | controls | instruments', data)",
    ("glm", "feglm"): "el.logit, el.probit or el.poisson",
    ("fepois", "ppml", "ppmlhdfe"): "el.poisson('y ~ d | x + fe(firm)', data)",
    ("rq", "qreg", "quantreg"): "el.quantile_regression('y ~ d | x', data, tau=0.5)",
    ("rlassoEffect", "rlassoEffects", "rlassoIV", "pdslasso"): "el.post_lasso('y ~ d | x', data)",
    ("etable", "modelsummary", "stargazer", "esttab"): "el.table(fits)",
}


def pointer(name: str) -> str:
    """What to tell someone who asks for a verb that does not exist."""
    for habits, instead in _HABITS.items():
        if name in habits:
            return f"Write {instead}."
    return respelling(name, VERBS)


@cache
def load(name: str) -> Callable[..., Any]:
    function = getattr(import_module(f".{VERBS[name].module}", __package__), name)
    public = clocked(with_many_fits(function) if VERBS[name].estimates else function)
    public.__module__ = __name__.partition(".")[0]  # where pickle will find this very function
    return public


def fit(formula: str, data: Any, method: str = "ols", **options: Any) -> Fit:
    """Call a verb by its name, so that one loop can try several.

    Parameters
    ----------
    formula, data
        As the verb takes them.
    method
        The verb's name, such as "ols", "post_lasso", "dml" or "did".
    **options
        Passed on to it.

    Examples
    --------
    >>> [el.fit("wage ~ female | educ", wages, m).method for m in ("ols", "post_lasso")]
    ['OLS', 'Post-Lasso']
    """
    check_choice("method", method, METHODS)
    return load(method)(formula, data, **options)
