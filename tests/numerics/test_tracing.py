"""A compiled step against the same code on plain NumPy arrays."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pytest
from scipy.optimize import lsq_linear

from vipc.numerics.flow import Outside, delayed, halt_if, loop, until, variable, when
from vipc.numerics.graph import ELEMENTWISE
from vipc.numerics.linearize import linearize
from vipc.numerics.packing import Packed
from vipc.numerics.runner import Runner, evaluate
from vipc.numerics.solvers import Factors, inverse, restrain


class State(NamedTuple):
    x: Any
    line: Any


class Tangle(NamedTuple):
    """Products, a factorization, a branch and a loop whose length depends on the data."""

    A: Any
    M: Any

    def step(self, state, given):
        late, line = delayed(given.u, state.line)
        x = variable(Factors.of(self.M + np.outer(state.x, state.x)).solve(self.A @ state.x + late))
        when(x[0] > 0, lambda: x.__setitem__(..., x @ inverse(self.M + self.A @ self.A.T)))

        @until(9)
        def _(_):
            x[...] = 2 * x
            return x @ x > 1

        for k in loop(1, len(x)):
            x[k] = np.sin(x[k] + x[k - 1])
        return State(x, line), x[:1]

    def run(self, state, given):
        return self.step(state, given)[0], {}


def tangle(size, runs=()):
    rng = np.random.default_rng(size)
    A, root = rng.normal(size=(2, size, size)) / size**0.5
    A[np.abs(A) < 0.3 / size**0.5] = 0
    first = State(rng.normal(size=(*runs, size)), rng.normal(size=(2, size)))
    return Tangle(A, root @ root.T + np.eye(size)), first, rng.normal(size=(4, size))


@pytest.mark.parametrize(("size", "lanes"), [(1, 1), (3, 1), (3, 8), (12, 8), (70, 1)])
def test_compiled_code_equals_numpy_at_any_size_and_in_lanes(size, lanes):
    step, first, inputs = tangle(size, [11])
    state = Packed(first, like=first._replace(x=first.x[0]), runs=11)
    runner = Runner(Tangle.run, Packed(step, fixed=True), state, {"u": (size,)}, lanes)
    runner.feed({"u": inputs})
    assert runner.run(4) == 4
    for run in (0, 5, 10) if size < 50 else (10,):
        expected = first._replace(x=first.x[run])
        for u in inputs:
            expected = step.step(expected, SimpleNamespace(u=u))[0]
        np.testing.assert_allclose(state.unpacked().x[run], expected.x, atol=1e-9)


@pytest.mark.parametrize("size", [2, 12])
def test_the_linearization_equals_finite_differences(size):
    step, first, inputs = tangle(size)
    form = linearize(Tangle.step, Packed(step, fixed=True), Packed(first), {"u": inputs[0]}, 1)

    def following(point):
        x, *line, u = point.reshape(4, size)
        state, y = step.step(State(x, np.array(line)), SimpleNamespace(u=u))
        return np.concatenate([state.x, *state.line, y])

    point = np.concatenate([first.x, *first.line, inputs[0]])
    slopes = [(following(point + h) - following(point - h)) / 2e-6 for h in 1e-6 * np.eye(len(point))]
    found = np.block([[form.A, form.B], [form.C, form.D]])
    np.testing.assert_allclose(found[:, :-1], np.transpose(slopes), atol=1e-6)
    np.testing.assert_allclose(found[:, -1], following(point), atol=1e-12)


def test_every_elementwise_function_equals_numpys():
    functions = {name: getattr(np, name) for name in ELEMENTWISE if hasattr(np, name)}
    functions = {name: each for name, each in functions.items() if "bitwise" not in name and name != "invert"}
    x, y = np.random.default_rng(0).uniform(-3, 3, (2, 200, 1))
    x[:6, 0], y[:3, 0] = [0, 0.5, 1.5, -2.5, 1e5, -1e7], [1, 0.5, 2]

    def step(_, state, given):
        return state, {name: each(*(given.x, given.y)[: each.nin]) for name, each in functions.items()}

    with np.errstate(all="ignore"):
        for name, found in evaluate(step, None, {"x": x, "y": y}).items():
            expected = functions[name](*(x, y)[: functions[name].nin])
            np.testing.assert_allclose(
                found, expected, rtol=1e-8 if name == "remainder" else 1e-14, err_msg=name
            )


@pytest.mark.parametrize("seed", range(5))
def test_friction_is_the_least_squares_force_within_its_grip(seed):
    rng = np.random.default_rng(seed)
    root, free, grip = rng.normal(size=(4, 4)) + 3 * np.eye(4), 3 * rng.normal(size=4), rng.uniform(0, 0.5, 4)
    expected = lsq_linear(root, -np.linalg.solve(root.T, free), (-grip, grip), "bvls", 1e-14).x
    np.testing.assert_allclose(restrain(free, root.T @ root, np.zeros(4), grip), expected, atol=1e-8)


def test_a_halt_and_an_outside_failure_end_the_run_before_the_step_counts():
    class Fussy(Outside):
        def evaluate(self, arguments, results):
            results[:] = 1 / int(arguments[0])

    def step(function, total, given):
        halt_if(given.x[0] < 0)
        return total + function(given.x, 1), {}

    total = Packed(np.zeros(1))
    runner = Runner(step, Packed(Fussy()), total, {"x": (1,)})
    runner.feed({"x": np.array([[1], [2], [-1], [4]])})
    assert runner.run(4) == 2
    runner.feed({"x": np.array([[4], [0]])})
    with pytest.raises(ZeroDivisionError):
        runner.run(2)
    assert total.values == [1.75]
