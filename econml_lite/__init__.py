"""R-style, formula-driven econometrics: one formula, every method, one table.

>>> import econml_lite as el
>>> fit = el.ols("wage ~ female | poly(exp, 3) * educ * region", el.load_data("wages"))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .debiasing.estimand import Estimand
from .errors import DataError, FormulaError
from .inference.final_stage import Score
from .inference.results import Fit
from .inference.variances.base import Variance
from .inference.variances.spatial import Conley
from .inference.variances.time_series import DriscollKraay, NeweyWest
from .learning.nuisance import Nuisance
from .learning.plugin_lasso import PluginPenalty
from .learning.settings import preset
from .methods import verbs as _verbs
from .methods.fits import Fits
from .methods.verbs import fit
from .reading.datasets import catalogue, codebook, load_data

# The verbs load on first use. These lines show editors their options, docstrings and results.
# mypy skips them, or it would refuse subset= and split=, which are added as a verb loads.
MYPY = False
if TYPE_CHECKING and not MYPY:
    from . import lab
    from .methods.decomposition.decompose import decompose as decompose
    from .methods.discontinuity.rd import rd as rd
    from .methods.display.describe import density as density
    from .methods.display.describe import describe as describe
    from .methods.display.describe import design as design
    from .methods.display.describe import diagram as diagram
    from .methods.display.scatter import scatter as scatter
    from .methods.display.table import coefplot as coefplot
    from .methods.display.table import table as table
    from .methods.dml.dml import dml as dml
    from .methods.dynamic.dynamic import dynamic as dynamic
    from .methods.glm.glm import logit as logit
    from .methods.glm.glm import poisson as poisson
    from .methods.glm.glm import probit as probit
    from .methods.linear.ols import ols as ols
    from .methods.linear.post_lasso import post_lasso as post_lasso
    from .methods.panel.did import did as did
    from .methods.panel.interactive_effects import interactive_effects as interactive_effects
    from .methods.panel.matrix_completion import matrix_completion as matrix_completion
    from .methods.panel.panel_quantile import panel_quantile as panel_quantile
    from .methods.panel.synthetic import synthetic_control as synthetic_control
    from .methods.panel.synthetic import synthetic_did as synthetic_did
    from .methods.prediction.compare_learners import compare_learners as compare_learners
    from .methods.prediction.learn import learn as learn
    from .methods.quantile.graph import quantile_graph as quantile_graph
    from .methods.quantile.regression import quantile_regression as quantile_regression
    from .methods.random_effects.random_effects import random_effects as random_effects
    from .methods.unsupervised.kmeans import kmeans as kmeans
    from .methods.unsupervised.pca import pca as pca
    from .methods.unsupervised.topics import topics as topics

__version__ = "0.2.0"
__all__ = [
    "Conley",
    "DataError",
    "DriscollKraay",
    "Estimand",
    "Fit",
    "Fits",
    "FormulaError",
    "NeweyWest",
    "Nuisance",
    "PluginPenalty",
    "Score",
    "Variance",
    "catalogue",
    "codebook",
    "fit",
    "lab",
    "load_data",
    "preset",
]
__all__ += list(_verbs.VERBS)


def __getattr__(name: str) -> Any:
    if name == "lab":
        return import_module(".lab", __name__)
    if name in _verbs.VERBS:
        return _verbs.load(name)
    raise AttributeError(f"econml_lite has no {name!r}. {_verbs.pointer(name)}".strip())


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
