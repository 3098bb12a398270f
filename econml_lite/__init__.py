"""R-style, formula-driven econometrics: one formula, every method, one table.

>>> import econml_lite as el
>>> fit = el.ols("wage ~ female | poly(exp, 3) * educ * region", el.load_data("wages"))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.final_stage import Score
from .core.plugin import PluginPenalty
from .datasets import catalogue, codebook, load_data
from .errors import DataError, FormulaError
from .methods.describe import density, describe, design, diagram
from .methods.fit import fit
from .methods.ols import ols
from .methods.post_lasso import post_lasso
from .methods.table import coefplot, table
from .results import Fit

if TYPE_CHECKING:
    from . import lab
    from .core.cross_fitting import Nuisance
    from .methods.compare_learners import compare_learners
    from .methods.did import did
    from .methods.dml import dml
    from .methods.interactive_effects import interactive_effects
    from .methods.learn import learn
    from .methods.matrix_completion import matrix_completion
    from .methods.panel_quantile import panel_quantile
    from .methods.quantile_graph import quantile_graph
    from .methods.quantile_regression import quantile_regression
    from .methods.synthetic import synthetic_control, synthetic_did

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "Fit",
    "FormulaError",
    "Nuisance",
    "PluginPenalty",
    "Score",
    "catalogue",
    "codebook",
    "coefplot",
    "compare_learners",
    "density",
    "describe",
    "design",
    "diagram",
    "did",
    "dml",
    "fit",
    "interactive_effects",
    "lab",
    "learn",
    "load_data",
    "matrix_completion",
    "ols",
    "panel_quantile",
    "post_lasso",
    "quantile_graph",
    "quantile_regression",
    "synthetic_control",
    "synthetic_did",
    "table",
]

# Loaded on first use, to keep start-up short.
_LAZY = {
    "Nuisance": "core.cross_fitting",
    "dml": "methods.dml",
    "learn": "methods.learn",
    "compare_learners": "methods.compare_learners",
    "quantile_regression": "methods.quantile_regression",
    "quantile_graph": "methods.quantile_graph",
    "did": "methods.did",
    "synthetic_control": "methods.synthetic",
    "synthetic_did": "methods.synthetic",
    "matrix_completion": "methods.matrix_completion",
    "interactive_effects": "methods.interactive_effects",
    "panel_quantile": "methods.panel_quantile",
}


def __getattr__(name: str) -> Any:
    if name == "lab":
        return import_module(".lab", __name__)
    if name in _LAZY:
        return getattr(import_module(f".{_LAZY[name]}", __name__), name)
    raise AttributeError(f"econml_lite has no {name!r}.")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
