"""A reference page for every public name, and for every class that their results lead to."""

import inspect
import re
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

import econml_lite as el
from econml_lite.debiasing.cross_fitted import CrossFitted
from econml_lite.formula.unsupervised import LearnedTerm
from econml_lite.inference.printed import Printed
from econml_lite.inference.wald import Test
from econml_lite.inference.weak_instruments import ConfidenceSet
from econml_lite.model_frame.design import Design
from econml_lite.reading.datasets import Codebook
from econml_lite.report.frames import ReportFrame
from econml_lite.report.grid import Grid

GROUPS = {
    "functions": "Functions",
    "classes": "Variances, settings and errors",
    "results": "Results",
    "lab": "The lab",
}
IN_EXAMPLES = 'The examples assume `import econml_lite as el` and `wages = el.load_data("wages")`.'


@cache
def public() -> dict[str, dict[str, object]]:
    """Each group's objects, by the name that heads their page."""
    groups: dict[str, dict[str, object]] = {group: {} for group in GROUPS}
    things = {f"el.{name}": getattr(el, name) for name in el.__all__ if name != "lab"}
    things |= {f"el.lab.{name}": getattr(el.lab, name) for name in el.lab.__all__}
    for name, thing in things.items():
        if inspect.isclass(thing):
            group = "results" if issubclass(thing, Printed | el.Fits) else "classes"
        else:
            group = "lab" if name.startswith("el.lab.") else "functions"
        groups[group][name] = thing

    for module in walk_packages(el.__path__, "econml_lite."):
        if not module.name.endswith("__main__"):
            import_module(module.name)  # so that every subclass exists
    results = {Codebook, ConfidenceSet, Design, Grid, ReportFrame, Test}
    results |= {*_below(Printed), *_below(LearnedTerm)}
    for kind in results - {CrossFitted, *things.values()}:
        if not kind.__name__.startswith("_"):
            groups["results"][kind.__name__] = kind
    return groups


def _below(kind: type) -> list[type]:
    ours = [child for child in kind.__subclasses__() if _is_ours(child)]
    return [each for child in ours for each in (child, *_below(child))]


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("econml_lite")


def members(kind: type) -> list[str]:
    """What tab completion offers, less what the docstring or a base class's page describes."""
    if issubclass(kind, el.Variance) and kind is not el.Variance:
        return []  # a user only passes it as vcov=
    if kind is Design:
        return []  # its docstring has what a user needs, and the rest serves the methods
    documented = {thing for group in public().values() for thing in group.values()}
    lineage = [base for base in kind.__mro__ if _is_ours(base)]
    elsewhere = {each for base in lineage[1:] if base in documented for each in base.__mro__}
    hidden = {name for base in lineage for name in vars(base).get("_internal", ())}
    for line in re.findall(r"^\w+(?:, \w+)*$", inspect.getdoc(kind) or "", re.MULTILINE):
        hidden |= set(line.split(", "))
    hidden.add("of")  # how the package builds it
    names = set()
    for base in set(lineage) - elsewhere:
        names |= {*vars(base), *inspect.get_annotations(base)}
    return sorted(name for name in names - hidden if not name.startswith("_"))


def write(folder: Path) -> None:
    for group, things in public().items():
        # A folder for each group, since many file systems cannot tell el.fit from el.Fit.
        (folder / group).mkdir(parents=True, exist_ok=True)
        names = sorted(things, key=lambda name: (not name.startswith("el."), name.lower()))
        lines = [IN_EXAMPLES, "", ".. list-table::", ""]
        for name in names:
            lines += [f"   * - :doc:`{group}/{name}`", f"     - {_first_paragraph(things[name])}"]
            _save(folder / group / f"{name}.rst", name, _page(name, things[name]))
        lines += ["", ".. toctree::", "   :hidden:", "", *(f"   {group}/{name}" for name in names)]
        _save(folder / f"{group}.rst", GROUPS[group], lines)


def _first_paragraph(thing: object) -> str:
    return " ".join((inspect.getdoc(thing) or "").split("\n\n")[0].split())


def _page(name: str, thing: object) -> list[str]:
    path = name.replace("el.", "econml_lite.", 1)
    if not inspect.isclass(thing):
        return [f".. autofunction:: {path}"]
    if not name.startswith("el."):
        path = f"{thing.__module__}.{name}"
    results = {kind: title for title, kind in public()["results"].items()}
    bases = [f":doc:`{results[base]}`" for base in thing.__mro__[1:] if base in results]
    lines = [f"It also has the members of {' and '.join(bases)}.", ""] if bases else []
    is_result = thing in results
    lines.append(f".. autoclass:: {path}{'()' if is_result else ''}")  # nobody constructs a result
    for member in members(thing):
        lines += ["", *_member(thing, member)]
    return lines


def _member(kind: type, name: str) -> list[str]:
    found = inspect.getattr_static(kind, name, None)
    if isinstance(found, property | cached_property):
        return [f"   .. autoproperty:: {name}"]
    if inspect.isroutine(found):
        return [f"   .. automethod:: {name}"]
    return [f"   .. attribute:: {name}"]


def _save(path: Path, title: str, lines: list[str]) -> None:
    text = "\n".join([title, "=" * len(title), "", *lines, ""])
    if not path.exists() or path.read_text("utf-8") != text:  # Sphinx rereads what is touched
        path.write_text(text, "utf-8")
