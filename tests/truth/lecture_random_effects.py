"""Random effects, on designs whose groups move the outcome but not the treatment."""

from . import cross_sections
from .cells import Allow, Lecture
from .options import CLUSTERS, WEIGHTS


def design(name, formula, allow=Allow.ANSWER, options=None, then=lambda data, _: data, **how):
    def with_effects(data, generator):
        data["y"] += generator.normal(scale=0.5, size=data.code.max() + 1)[data.code]
        return then(data, generator)

    return cross_sections.design(name, formula, allow, options, by=(), then=with_effects, **how)


def in_groups(count):
    return lambda data, generator: data.code < count


DESIGNS = [
    design("plain", "y ~ d | x + spare"),
    design("no bar", "y ~ d + x"),
    design("periods as fe", "y ~ d | x + fe(batch)"),
    design("controls that never change", "y ~ d | x + left + factor(stratum)", groups=30),
    design("uneven units", "y ~ d | x", then=lambda data, _: data[data.tick % 70 <= data.code]),
    design("missing rows", "y ~ d | x", then=cross_sections.with_holes),
    design("other units", "y ~ d | x + spare", then=cross_sections.in_other_units),
    design("redundant controls", "y ~ d | x + I(2 * x) + stratum"),
    design("treated by unit", "y ~ d | x", groups=200, size=5, assign=in_groups(100)),
    design("one treated unit", "y ~ d | x", Allow.NO_ERROR, {"cluster": "g"}, assign=in_groups(1)),
    design("the unit as a control", "y ~ d | x + g", Allow.REFUSAL),
    design("one row for each unit", "y ~ d | x", Allow.REFUSAL, groups=500, size=1),
    design(
        "determined",
        "y ~ d | x + factor(stratum)",
        Allow.REFUSAL,
        assign=lambda f, _: f.stratum == 0,
    ),
]


def exceptions(design, options):
    return Allow.REFUSAL if options.get("instrumented") else None


LECTURES = [
    Lecture("random_effects", designs, axes, {"unit": "g"}, exceptions=exceptions)
    for designs, axes in ((DESIGNS, [[*CLUSTERS[:3], {"vcov": "iid"}], WEIGHTS]), (DESIGNS[:2], []))
]
