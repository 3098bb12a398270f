"""Functions of the coefficients, written as text: "female + female:educ[cg] = 0", "exp(b) - 1"."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..errors import FormulaError, listing, suggestion
from ..formula.syntax import Node, parse_expression
from ..numerics.rows import Array


def _normal_density(x: float) -> float:
    return np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)


# Each function, and its derivative.
_FUNCTIONS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "exp": (np.exp, np.exp),
    "expm1": (np.expm1, np.exp),
    "log": (np.log, lambda x: 1 / x),
    "log1p": (np.log1p, lambda x: 1 / (1 + x)),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "abs": (np.abs, np.sign),
    "sinh": (np.sinh, np.cosh),
    "tanh": (np.tanh, lambda x: np.cosh(x) ** -2),
    "pnorm": (special.ndtr, _normal_density),
    "dnorm": (_normal_density, lambda x: -x * _normal_density(x)),
    "plogis": (special.expit, lambda x: special.expit(x) * special.expit(-x)),
    "qlogis": (special.logit, lambda x: 1 / (x * (1 - x))),
}


class UnknownCoefficient(FormulaError):
    """The text names something that the fit does not report."""


class Function(NamedTuple):
    """A function's value at the estimates, and its gradient there."""

    value: Any
    gradient: Array
    is_linear: bool = True
    divisors: tuple["Function", ...] = ()  # near whose zeros it is far from linear

    @property
    def is_constant(self) -> bool:
        return self.is_linear and not self.gradient.any()


def expression(text: str, names: Sequence[str], at: Array) -> Function:
    """One function of the coefficients `names`, at the values `at`."""
    if not isinstance(text, str) or "=" in (coded := _coded(text, names)):
        raise FormulaError(f"{text!r} is not an expression, such as 'exp(a) - 1' or 'a / b'.")
    found = _read(coded, text, names, at)
    if found.is_constant:
        raise FormulaError(f"{text!r} involves no coefficient.")
    return found


def restrictions(
    hypotheses: str | Sequence[str], names: Sequence[str], at: Array
) -> dict[str, Function]:
    """Each restriction's text, and its left side less its right side.

    Commas and semicolons separate restrictions. "a = b = 0" is two, and "a" alone means "a = 0".
    A term, such as a category, stands for each of its coefficients.
    """
    given = [hypotheses] if isinstance(hypotheses, str) else hypotheses
    if not isinstance(given, list | tuple) or not all(isinstance(text, str) for text in given):
        raise FormulaError("A hypothesis is text, such as 'a + b = 0', or a list of such texts.")
    found = []
    for text in given:
        for equation in _split(_coded(text, names), ",;"):
            sides = [side.strip() for side in _split(equation.replace("==", "="), "=")]
            if len(sides) == 1:
                sides.append("0")
            for side in (each for left in sides[:-1] for each in _members(left, names)):
                label = re.sub(r"`(\d+)`", lambda m: names[int(m[1])], f"{side} = {sides[-1]}")
                found.append((label, _read(f"({side}) - ({sides[-1]})", label, names, at)))
    gradients = np.array([function.gradient for _, function in found])
    if not found or np.linalg.matrix_rank(gradients) < len(found):
        raise FormulaError("Each restriction must involve a coefficient, and add something new.")
    return dict(found)


def _coded(text: str, names: Sequence[str]) -> str:
    """Names such as poly(x, 2)[1] hold operators and commas, so they are swapped for numbers."""
    if not len(names):
        return text
    longest_first = sorted(range(len(names)), key=lambda j: -len(names[j]))
    spellings = "|".join(
        f"(?P<c{j}>{' *'.join(map(re.escape, names[j].replace(' ', '')))})" for j in longest_first
    )
    pattern = re.compile(rf"`?(?<![\w.:\[])(?:{spellings})(?![\w.:\[(])`?")
    return pattern.sub(lambda match: f"`{str(match.lastgroup)[1:]}`", text)


def _split(text: str, separators: str) -> list[str]:
    """At the separators that stand outside any brackets."""
    pieces, depth = [""], 0
    for letter in text:
        depth += (letter in "([") - (letter in ")]")
        if letter in separators and depth <= 0:
            pieces.append("")
        else:
            pieces[-1] += letter
    return pieces


def _members(side: str, names: Sequence[str]) -> list[str]:
    """The coefficients of the term that `side` names, or else `side` itself."""
    if re.fullmatch(r"`\d+`", side):
        return [side]
    typed = re.sub(r"`(\d+)`", lambda m: names[int(m[1])], side)
    wanted = _variables(re.sub(r"\b(?:factor|C|relevel)\(([^(),]*)(?:,[^()]*)?\)", r"\1", typed))
    terms = (re.sub(r"\[.*?\](?=:|$)", "", name) for name in names)  # educ[cg]:d is of educ:d
    return [f"`{j}`" for j, term in enumerate(terms) if _variables(term) == wanted] or [side]


def _variables(term: str) -> list[str]:
    return sorted(re.sub(r"[ `]", "", term).split(":"))


def _read(coded: str, label: str, names: Sequence[str], at: Array) -> Function:
    try:
        with np.errstate(all="ignore"):
            found = _differentiate(parse_expression(coded), at)
    except FormulaError:
        raise _unreadable(coded, label, names) from None
    if not np.isfinite(np.r_[found.value, found.gradient]).all():
        raise FormulaError(f"{label!r} is undefined at the estimates.")
    return found


def _unreadable(coded: str, label: str, names: Sequence[str]) -> FormulaError:
    known = rf"`\d+`|\b(?:np\.)?(?:{'|'.join(_FUNCTIONS)})\(|\b[\d.]+e[-+]?\d+"
    if unknown := re.search(r"[^\W\d][^\s+*/=^)-]*", re.sub(known, " ", coded)):
        name = unknown[0] + ")" * unknown[0].count("(")
        return UnknownCoefficient(f"There is no coefficient {name!r}. {suggestion(name, names)}")
    return FormulaError(
        f"{label!r} cannot be read. Combine coefficients with + - * / ^ and the functions "
        f"{listing(list(_FUNCTIONS), 20)}, as in 'a + 2*b = 1'."
    )


def _differentiate(node: Node, at: Array) -> Function:
    node, gradient = node.unbracketed(), np.zeros(len(at))
    if node.kind == "number":
        return Function(np.float64(node.value), gradient)
    if node.kind == "name" and node.value.isdecimal() and int(node.value) < len(at):
        gradient[int(node.value)] = 1
        return Function(at[int(node.value)], gradient)

    args = [_differentiate(arg, at) for arg in node.args]
    value, slopes = _value_and_slopes(node, [arg.value for arg in args])
    varying = [j for j, arg in enumerate(args) if not arg.is_constant]
    for j in varying:  # the chain rule
        gradient += slopes[j] * args[j].gradient
    if node.value == "*":
        keeps_linear = len(varying) < 2
    elif node.value == "/":
        keeps_linear = 1 not in varying
    else:
        keeps_linear = node.value in ("", "+", "-") or not varying
    divisors = [each for arg in args for each in arg.divisors]
    if node.value == "/" and 1 in varying:
        divisors.append(args[1])
    elif node.value == "^" and 0 in varying and args[1].value < 0:
        divisors.append(args[0])
    is_linear = keeps_linear and all(arg.is_linear for arg in args)
    return Function(value, gradient, is_linear, tuple(divisors))


def _value_and_slopes(node: Node, args: list[Any]) -> tuple[Any, Sequence[Any]]:
    """One step of an expression, and its derivative in each argument."""
    if node.kind == "sum" or (node.kind == "operator" and node.value in ("+", "-")):
        signs = [1 if sign == "+" else -1 for sign in node.tags or node.value]
        return np.dot(signs, args), signs
    if node.kind == "operator" and node.value in ("*", "/", "^"):
        a, b = args
        if node.value == "*":
            return a * b, [b, a]
        if node.value == "/":
            return a / b, [1 / b, -a / b**2]
        return a**b, [b * a ** (b - 1), a**b * np.log(a)]
    if node.kind == "call" and len(args) == 1 and node.value.removeprefix("np.") in _FUNCTIONS:
        function, derivative = _FUNCTIONS[node.value.removeprefix("np.")]
        return function(args[0]), [derivative(args[0])]
    raise node.error("This is not a function of the coefficients.")
