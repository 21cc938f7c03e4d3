import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import cos, pi, sin

from vipc.errors import InputError
from vipc.references import Chirp, parse_expression

t = np.linspace(-1, 5, 41)
READABLE = {
    "sin(t)": sin(t),
    "sin(0.3t)": sin(0.3 * t),
    "0.5*sin(2*t) + 1": 0.5 * sin(2 * t) + 1,
    "0.6 sin(1.8t)": 0.6 * sin(1.8 * t),
    "-cos(2*pi*t + pi/4)/2": -cos(2 * pi * t + pi / 4) / 2,
    " SIN(T) ": sin(t),
    "1e-3": 1e-3 + 0 * t,
    "\N{MINUS SIGN}.5·sin(2πt)": -0.5 * sin(2 * pi * t),
    "1/2 sin(3(t - 1)) - 2(cos(t/4) - 1)": sin(3 * (t - 1)) / 2 - 2 * (cos(t / 4) - 1),
    "sin(t) + sin(t)*cos(pi/3)": 1.5 * sin(t),
    "1 - 0.5 step(t - 2)": 1 - 0.5 * (t >= 2),
    "2chirp(0.1, pi, 4)": Chirp(2, 0.1, pi, 4)(t)[:, 0],
}
UNREADABLE = {
    "": "found the end",
    "tan(t)": "'tan'",
    "sinh(t)": "'sinh'",
    "sin(x)": "'x'",
    "sin(t": r"expected '\)'",
    "sin(t)^2": "powers",
    "sin(t)cos(t)": "product",
    "sin(sin(t))": "argument of sin",
    "sin(t/2pi)": "add parentheses",
    "0,5 sin(t)": "decimals take a point",
    "2 3": "found '3'",
    "t": "only inside",
    "1/0": "zero",
    "sin(1e999)": "too large",
    "step(2)": "a step at 2 s",
    "chirp(1, 2, 0)": "duration must be positive",
    "__import__('os')": "__import__",
    "(" * 999: "nests",
    "1+" * 9999: "characters",
}


@pytest.mark.parametrize("text", READABLE)
def test_reads_what_people_type(text):
    reference = parse_expression(text)
    np.testing.assert_allclose(reference(t)[:, 0], READABLE[text], atol=1e-13)
    assert str(reference) == text


@pytest.mark.parametrize("text", UNREADABLE, ids=lambda text: text[:20])
def test_names_what_it_cannot_read(text):
    with pytest.raises(InputError, match=UNREADABLE[text]):
        parse_expression(text)


PIECES = [*"t()+-*/,. 012π", "sin(", "cos(", "step(", "chirp(", "1e308", "1e-320", "sin(t)"]


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(max_size=8))
def test_any_text_gives_a_reference_or_an_input_error(text):
    try:
        reference = parse_expression(text)
    except InputError:
        return
    assert reference(0.0).shape == (1,)
