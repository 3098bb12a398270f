"""From the `learner` option to learners: presets by name, users' estimators, stacks and dicts."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from ..errors import FormulaError, check_choice
from . import presets
from .linear_learners import CrossValidated, LinearLearner, Plugin, Unpenalised
from .plugin_lasso import PluginPenalty
from .presets import Preset
from .process import MOST_TUNING_ROWS
from .user_estimators import Estimator, is_estimator

ROLES = ("outcome", "treatment", "instrument")


Learner: TypeAlias = LinearLearner | Preset | Estimator

PRESETS: dict[str, Learner] = {
    learner.name: learner
    for learner in (
        Unpenalised("linear"),
        CrossValidated("lasso"),
        Plugin("post_lasso"),
        CrossValidated("ridge", lasso=0.0, ridge=1.0),
        CrossValidated("elastic_net", ridge=1.0),
        CrossValidated("spline_lasso", smooth=True),
        Preset("tree", presets.pruned_tree),
        Preset("forest", presets.forest),
        Preset("boosting", presets.boosting, has_classifier=True, takes_codes=True),
        Preset("neural_net", presets.neural_net, has_classifier=True),
        Preset("gaussian_process", presets.gaussian_process),
    )
}
STACK = ("linear", "lasso", "spline_lasso", "boosting")
FEWEST_TO_BOOST = 300  # rows, in the automatic stack
WORTH_THREADS = 60_000  # rows times columns


def members(learner: Any, n_rows: int, n_columns: int) -> list[Learner]:
    """The learners to fit for one nuisance. Several are stacked."""
    if isinstance(learner, Learner):
        return [learner]
    if isinstance(learner, str):
        check_choice("learner", learner, [*PRESETS, "stack", "auto"])
        if learner == "auto":
            return _automatic(n_rows, n_columns)
        if learner != "stack":
            return [PRESETS[learner]]
        # With a column for every few rows, OLS only interpolates and splines only add noise.
        crowded = 4 * n_columns > n_rows
        return [PRESETS[n] for n in STACK if not (crowded and n in ("linear", "spline_lasso"))]
    if isinstance(learner, list | tuple) and learner:
        return [each for item in learner for each in members(item, n_rows, n_columns)]
    if isinstance(learner, PluginPenalty):
        return [Plugin("post_lasso" if learner.post else "plug-in lasso", penalty=learner)]
    if not is_estimator(learner):
        raise FormulaError(
            f"learner={learner!r} is not a learner. Pass a name such as 'lasso', a scikit-learn "
            "estimator such as Ridge(), a list of these to stack or, in dml, a dict by role."
        )
    return [Estimator(learner)]


def _automatic(n_rows: int, n_columns: int) -> list[Learner]:
    """The stack and a Gaussian process, less the members that the process makes idle.

    It has curves and steps of its own, so while it is tuned on every row it needs only the Lasso,
    which sees the formula's columns.
    """
    chosen = members("stack", n_rows, n_columns)
    if n_rows < FEWEST_TO_BOOST:
        chosen = [each for each in chosen if each.name != "boosting"]
    if n_rows <= MOST_TUNING_ROWS:
        chosen = [each for each in chosen if each.name not in ("linear", "spline_lasso")]
    return [*chosen, PRESETS["gaussian_process"]]


def is_automatic(learner: Any) -> bool:
    return isinstance(learner, str) and learner == "auto"


def by_role(learner: Any) -> dict[str, Any]:
    """A dict names a learner for some roles. The instrument follows the treatment, if only that
    is given, and other roles get the stack."""
    if not isinstance(learner, Mapping):
        return dict.fromkeys(ROLES, learner)
    for role in learner:
        check_choice("A learner's role", role, ROLES)
    chosen = dict.fromkeys(ROLES, "stack") | {"instrument": learner.get("treatment", "stack")}
    return chosen | dict(learner)


def works_from_sums(learner: Any) -> bool:
    """Whether every role has a learner that needs only sums over the rows."""
    chosen = _of_any_role(learner)
    return all(isinstance(each, LinearLearner) and not each.smooth for each in chosen)


def is_mostly_python(learner: Learner, n_rows: int, n_columns: int) -> bool:
    """Whether fits in threads would only wait for the interpreter, and be slower than in turn."""
    has_short_steps = isinstance(learner, LinearLearner) or learner.name.startswith("boosting")
    has_short_steps |= learner.name in ("LinearRegression", "Ridge", "LogisticRegression")
    return has_short_steps and n_rows * n_columns < WORTH_THREADS


def has_plugin_lasso(learner: Any) -> bool:
    return any(isinstance(each, Plugin) for each in _of_any_role(learner))


def can_leave_out_columns(learner: Any) -> bool:
    """Whether every role has a Lasso on the formula's columns, to which some can be barred."""
    return all(
        isinstance(each, Plugin)
        or (isinstance(each, CrossValidated) and each.lasso > 0 and not each.smooth)
        for each in _of_any_role(learner)
    )


def has_classifier(learner: Any) -> bool:
    return any(isinstance(each, Estimator) and each.classifies for each in _of_any_role(learner))


def _of_any_role(learner: Any) -> list[Learner]:
    return members(list(by_role(learner).values()), 1, 0)


def label(learner: Any) -> str:
    if isinstance(learner, Mapping):
        return "; ".join(f"{role}: {label(each)}" for role, each in learner.items())
    if isinstance(learner, list | tuple):
        return " + ".join(map(label, learner))
    return learner if isinstance(learner, str) else members(learner, 1, 0)[0].name


def distinct_names(learners: list[Learner]) -> list[str]:
    names = [learner.name for learner in learners]
    return [
        f"{n} {names[: j + 1].count(n)}" if names.count(n) > 1 else n for j, n in enumerate(names)
    ]
