"""Users' labels in place of variable names."""

import re
from collections.abc import Mapping

from ..errors import FormulaError


def checked_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(labels or {}, Mapping):
        raise FormulaError("labels is a dict from a name to what to print, such as {'x': 'Age'}.")
    return {name: str(label) for name, label in (labels or {}).items()}


def labelled(name: str, labels: Mapping[str, str]) -> str:
    """A variable's label also serves its levels and its interactions: educ[cg]:d."""
    if name in labels:
        return labels[name]
    pieces = re.split(r":(?![^\[(]*[\])])", name)
    words = []
    for piece in pieces:
        variable, _, level = piece.removesuffix("]").partition("[")
        by_variable = f"{labels[variable]}: {level}" if level and variable in labels else piece
        words.append(labels.get(piece, by_variable))
    return name if words == pieces else " × ".join(words)
