"""Sine and cosine as plain arithmetic. Library calls are a third of an arm's step, and have no lanes."""

from __future__ import annotations

from math import factorial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vipc.numerics.instructions import Instructions

# pi / 2 in three parts. The first two are short, so that their multiples are exact (Cody and Waite, 1980).
QUARTER_TURN = tuple(map(float.fromhex, ("0x1.921fb544p+0", "0x1.0b4611a6p-34", "0x1.3198a2e037073p-69")))
TERMS = 8  # of each Taylor series, after its first; the rest is below 1e-18 within an eighth of a turn


def sine_or_cosine(code: Instructions, name: str, angle: str) -> str:
    """LLVM merges the work that the two have in common."""
    apply, number = code.apply, code.constant
    turns = apply("RINT", apply("MUL", angle, number(1 / sum(QUARTER_TURN))))
    for part in QUARTER_TURN:
        angle = apply("FMA", turns, number(-part), angle)
    square = apply("SQ", angle)

    def series(first: str, odd: int) -> str:
        total = number((-1) ** TERMS / factorial(2 * TERMS + odd))
        for k in range(TERMS - 1, 0, -1):
            total = apply("FMA", total, square, number((-1) ** k / factorial(2 * k + odd)))
        return apply("FMA", total, apply("MUL", first, square) if odd else square, first)

    # In quarter turns from the nearest whole turn: -2 to 2.
    quarter = apply("FMA", apply("RINT", apply("MUL", turns, number(0.25))), number(-4), turns)
    sine, cosine, away = series(angle, 1), series(number(1), 0), apply("FABS", quarter)
    sideways, facing = apply("EQ", away, number(1)), apply("SUB", number(1), away)
    if name == "SIN":
        return apply("SELECT", sideways, apply("MUL", quarter, cosine), apply("MUL", facing, sine))
    return apply("SELECT", sideways, apply("NEG", apply("MUL", quarter, sine)), apply("MUL", facing, cosine))
