"""Least squares and the Lasso, with and without instruments."""

import econml_lite as el

from . import cross_sections
from .cells import Allow, Lecture, each
from .options import CLUSTERS

INSTRUMENTED = {"instrumented": True}
WITH_INSTRUMENTS = [design for design in cross_sections.DESIGNS if design.variants[1:]]


def exceptions(design, options):
    if options.get("vcov") == "iid" and design.name.startswith("one treated row"):
        return Allow.NO_WRONG_ANSWER  # the user vouches that this row is as noisy as the rest
    return None


def lasso_exceptions(design, options):
    if design is cross_sections.TWO_WAYS and options.get("vcov") in ("HC2", "HC3"):
        return Allow.REFUSAL  # two absorbed effects have no leverage
    return exceptions(design, options)


LECTURES = [
    Lecture(
        "ols",
        cross_sections.DESIGNS,
        axes=[[{}, {"drop_singletons": False}]],
        exceptions=exceptions,
    ),
    Lecture(
        "ols",
        WITH_INSTRUMENTS,
        axes=[each("estimator", "liml", "fuller", "gmm"), CLUSTERS[:3]],
        options=INSTRUMENTED,
    ),
    Lecture(
        "post_lasso",
        cross_sections.DESIGNS,
        axes=[[{}, {"selection": "double", "penalty": el.PluginPenalty(c=1.2)}]],
        exceptions=lasso_exceptions,
    ),
    Lecture(
        "post_lasso",
        WITH_INSTRUMENTS,
        axes=[
            [
                *each("select", "both", "instruments"),
                {"select": "instruments", "penalize_controls": False},
                {"penalize_categories": True},
            ],
            CLUSTERS[:3],
        ],
        options=INSTRUMENTED,
    ),
]
