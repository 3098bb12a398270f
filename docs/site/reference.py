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
from econml_lite.inference.weak_instruments import ConfidenceSet
from econml_lite.model_frame.design import Design
from econml_lite.report.frames import ReportFrame
from econml_lite.report.grid import Grid

GROUPS = {
    "functions": "Functions",
    "classes": "Variances, settings and errors",
    "results": "Results",
    "lab": "The lab",
}


@cache
def public() -> dict[str, dict[str, object]]:
    """Each group's objects, by the name that heads their page."""
    groups: dict[str, dict[str, object]] = {group: {} for group in GROUPS}
    for name in el.__all__:
        thing = getattr(el, name)
        if thing in (el.Fit, el.Fits):
            groups["results"][f"el.{name}"] = thing
        elif inspect.isclass(thing):
            groups["classes"][f"el.{name}"] = thing
        elif callable(thing):
            groups["functions"][f"el.{name}"] = thing
    groups["lab"] = {f"el.lab.{name}": getattr(el.lab, name) for name in el.lab.__all__}

    for module in walk_packages(el.__path__, "econml_lite."):
        if not module.name.endswith("__main__"):
            import_module(module.name)  # so that every subclass exists
    results = {ConfidenceSet, Design, Grid, ReportFrame, *_below(Printed), *_below(LearnedTerm)}
    for kind in results - {el.Fit, CrossFitted, *groups["lab"].values()}:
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
    folder.mkdir(exist_ok=True)
    for group, things in public().items():
        names = sorted(things, key=lambda name: (not name.startswith("el."), name.lower()))
        rows = [f"   * - :doc:`{name}`\n     - {_first_sentence(things[name])}" for name in names]
        listing = [".. list-table::", "   :class: names", "", *rows]
        menu = [".. toctree::", "   :hidden:", "", *(f"   {name}" for name in names)]
        _save(folder / f"{group}.rst", GROUPS[group], [*listing, "", *menu])
        for name in names:
            _save(folder / f"{name}.rst", name, _page(name, things[name]))


def _first_sentence(thing: object) -> str:
    return " ".join((inspect.getdoc(thing) or "").split("\n\n")[0].split())


def _page(name: str, thing: object) -> list[str]:
    path = name.replace("el.", "econml_lite.", 1)
    if not inspect.isclass(thing):
        return [f".. autofunction:: {path}"]
    if not name.startswith("el."):
        path = f"{thing.__module__}.{name}"
    pages = {kind: title for group in public().values() for title, kind in group.items()}
    bases = [f":doc:`{pages[base]}`" for base in thing.__mro__[1:] if base in pages]
    lines = [f"It also has all that {' and '.join(bases)} have.", ""] if bases else []
    if len(bases) == 1:
        lines[0] = lines[0].replace(" have.", " has.")
    is_result = name in public()["results"] or issubclass(thing, Printed)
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
