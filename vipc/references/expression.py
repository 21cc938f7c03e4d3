"""Read a reference as people type it, such as `0.5 sin(2t) + 1`. Nothing is ever evaluated as code."""

import math
import re
import reprlib
from typing import Any

from vipc import limits
from vipc.errors import InputError
from vipc.references.base import Reference
from vipc.references.combined import Sum
from vipc.references.paths import Step
from vipc.references.sinusoids import Chirp, Constant, Sinusoid

# A value is a weighted sum of terms. A term is its kind, followed by its arguments.
Terms = dict[tuple[Any, ...], float]
_ONE, _TIME = ("one",), ("time",)

_FUNCTIONS = ("sin", "cos", "step", "chirp")
_TYPOGRAPHY = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{GREEK SMALL LETTER PI}": "pi"}
    | dict.fromkeys("\N{MULTIPLICATION SIGN}\N{MIDDLE DOT}\N{DOT OPERATOR}", "*")
)
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?")
_TOKEN = re.compile(
    rf"{_NUMBER.pattern}|(?:pi|t)(?=(?:pi|t|{'|'.join(_FUNCTIONS)}){{0,3}}(?![a-z]))|[a-z_]+|\*\*|\S"
)
_FORMS = (
    "Write a sum of terms such as 0.5*sin(2*t + pi/4), cos(0.3t), 1.5, step(t - 2) and "
    "chirp(0.1, 5, 30), or name a CSV file."
)


def parse_expression(text: str) -> Reference:
    """The reference that `text` describes. Its `str()` is `text`."""
    if len(text) > limits.EXPRESSION_LENGTH:
        raise InputError(
            f"The reference has {len(text):,} characters; at most {limits.EXPRESSION_LENGTH:,} are allowed. "
            "Put a long trajectory in a CSV file."
        )
    try:
        reference = _build(_Parser(text).whole())
    except InputError as error:
        typed = repr(text) if len(text) < 200 else reprlib.repr(text)
        raise InputError(f"Cannot read the reference {typed}: {str(error).rstrip('.')}. {_FORMS}") from None
    reference.label = text
    return reference


class _Parser:
    """Recursive descent over sums, products and factors."""

    def __init__(self, text: str) -> None:
        self.tokens = ["", *reversed(_TOKEN.findall(text.lower().translate(_TYPOGRAPHY)))]
        self.depth = 0

    def whole(self) -> Terms:
        terms = self.sum()
        self.expect("")
        return terms

    def sum(self) -> Terms:
        terms = self.product()
        while self.tokens[-1] in ("+", "-"):  # the sign is read as part of the next factor
            for term, weight in self.product().items():
                terms[term] = terms.get(term, 0.0) + weight
        return terms

    def product(self) -> Terms:
        terms, divided = self.factor(), False
        while (token := self.tokens[-1]) in ("*", "/", "(", "t", "pi", *_FUNCTIONS):
            if token in ("*", "/"):
                self.tokens.pop()
            elif divided and token not in _FUNCTIONS:
                raise InputError("a/bc can mean a/(b*c) or (a/b)*c; add parentheses")
            right, divided = self.factor(), token == "/"
            if divided:
                divisor = _constant(right, "only a number can divide")
                if not divisor:
                    raise InputError("it divides by zero")
                terms = {term: weight / divisor for term, weight in terms.items()}
            else:
                if set(terms) == {_ONE}:
                    terms, right = right, terms
                terms = _scaled(terms, _constant(right, "one side of each product must be a number"))
        return terms

    def factor(self) -> Terms:
        sign = 1.0
        while self.tokens[-1] in ("+", "-"):
            sign *= -1.0 if self.tokens.pop() == "-" else 1.0
        token = self.tokens[-1]
        if token == "(":
            return _scaled(self.arguments(1)[0], sign)
        if token in _FUNCTIONS:
            self.tokens.pop()
            return _scaled(_apply(token, self.arguments(3 if token == "chirp" else 1)), sign)
        if token not in ("t", "pi") and not _NUMBER.fullmatch(token):
            raise self.surprise("a number, t or a function")
        self.tokens.pop()
        return {_TIME: sign} if token == "t" else {_ONE: sign * (math.pi if token == "pi" else float(token))}

    def arguments(self, count: int) -> list[Terms]:
        self.depth += 1
        if self.depth > limits.EXPRESSION_DEPTH:
            raise InputError(f"it nests more than {limits.EXPRESSION_DEPTH} parentheses")
        values = []
        for opening in "(" + "," * (count - 1):
            self.expect(opening)
            values.append(self.sum())
        self.expect(")")
        self.depth -= 1
        return values

    def expect(self, token: str) -> None:
        if self.tokens[-1] != token:
            raise self.surprise(repr(token) if token else "+, - or the end")
        self.tokens.pop()

    def surprise(self, expected: str) -> InputError:
        token = self.tokens[-1]
        if token in ("^", "**"):
            return InputError("powers are not supported")
        hint = " (decimals take a point, as in 0.5)" if token == "," else ""
        return InputError(f"expected {expected}, found {reprlib.repr(token) if token else 'the end'}{hint}")


def _scaled(terms: Terms, factor: float) -> Terms:
    return {term: factor * weight for term, weight in terms.items()}


def _constant(terms: Terms, complaint: str) -> float:
    if set(terms) != {_ONE}:
        raise InputError(complaint)
    return _finite(terms)[_ONE]


def _finite(terms: Terms) -> Terms:
    if not all(map(math.isfinite, terms.values())):
        raise InputError("a number is too large")
    return terms


def _apply(function: str, arguments: list[Terms]) -> Terms:
    if function == "chirp":
        complaint = (
            "chirp takes three numbers: the first and last frequency in rad/s, and the seconds between"
        )
        return {("chirp", *(_constant(argument, complaint) for argument in arguments)): 1.0}
    argument = _finite(arguments[0])
    if set(argument) - {_ONE, _TIME}:
        raise InputError(f"the argument of {function} must have the form a*t + b")
    slope, intercept = argument.get(_TIME, 0.0), argument.get(_ONE, 0.0)
    if function == "step":
        if slope <= 0:
            raise InputError("a step at 2 s is written step(t - 2)")
        return {("step", 0.0 - intercept / slope): 1.0}
    if not slope:
        return {_ONE: math.sin(intercept) if function == "sin" else math.cos(intercept)}
    return {("sin", slope, intercept + (math.pi / 2 if function == "cos" else 0.0)): 1.0}


def _build(terms: Terms) -> Reference:
    if _finite(terms).pop(_TIME, 0.0):
        raise InputError("t may appear only inside sin, cos or step")
    offset = terms.pop(_ONE, 0.0)
    kinds: dict[str, Any] = {"sin": Sinusoid, "step": Step, "chirp": Chirp}
    parts = [kinds[kind](weight, *arguments) for (kind, *arguments), weight in terms.items()]
    if not parts:
        return Constant(offset)
    reference = parts[0] if len(parts) == 1 else Sum(*parts)
    return reference + offset if offset else reference
