import control
import numpy as np
import pytest
from vipc.numerics.lanes import LANES
from vipc.numerics.machine import advance

from vipc.errors import DesignError
from vipc.numerics.linear_map import apply, constant, symbol
from vipc.numerics.program import Program
from vipc.numerics.riccati import solve_riccati
from vipc.numerics.state_space import System


@pytest.mark.parametrize("seed", range(10))
def test_program_and_state_space_equal_a_plain_recursion(seed):
    rng = np.random.default_rng(seed)
    n, m, lag = rng.integers(1, 6, 3).tolist()
    A, B, start = (
        0.3 * rng.normal(size=(n, n)) * (rng.random((n, n)) < 0.6),
        rng.normal(size=(n, m)),
        rng.normal(size=n),
    )
    system = System()
    system.define("x", A @ system.past("x", constant(start)) + B @ system.input("u", m).delayed(lag) + 0.5)
    inputs, x, expected = rng.normal(size=(m, 40)), start, []
    for k in range(40):
        x = A @ x + (B @ inputs[:, k - lag] if k >= lag else 0) + 0.5
        expected.append(x)
    program, record = Program(system, ["x"]), np.empty(40 * n)
    machine = program.machine()
    program.restart(machine, system.history({}))
    advance(machine, np.empty(0), inputs, 0, 40, record)
    np.testing.assert_allclose(record.reshape(40, n), expected, rtol=1e-10, atol=1e-12)
    form, z = system.state_space(["x"]), 1.7 + 0.4j
    transfer = form.C @ np.linalg.solve(z * np.eye(len(form.A)) - form.A, form.B) + form.D
    np.testing.assert_allclose(transfer[:, :m], np.linalg.solve(np.eye(n) - A / z, B) / z**lag, atol=1e-12)


@pytest.mark.parametrize("kind", ["round", "abs", "exp", "multiply", "divide", "maximum", "clip"])
def test_every_operation_equals_numpy_in_every_lane(kind):
    gains, value = np.linspace(-3.3, 3.1, LANES)[:, None], np.array([0.7])
    system = System()
    scaled = gains * system.input("u", 1)
    operands = [scaled, symbol("u", 1) + 1][: 2 if kind in ("multiply", "divide", "maximum") else 1]
    system.define("y", scaled.clip(-1, 2) if kind == "clip" else apply(kind, *operands))
    program, record = Program(system, ["y"]), np.empty((1, LANES))
    advance(program.machine(np.arange(LANES)), np.empty(0), value[:, None], 0, 1, record)
    arguments = [gains[:, 0] * value, *([-1, 2] if kind == "clip" else [value + 1][: len(operands) - 1])]
    np.testing.assert_allclose(record[0], getattr(np, kind)(*arguments), rtol=1e-14)


@pytest.mark.parametrize("seed", range(10))
def test_riccati_equals_python_control(seed):
    rng = np.random.default_rng(seed)
    A, B, scales = rng.normal(size=(4, 4)), rng.normal(size=(4, 2)), np.array([0.01, 1, 1e4])
    _, gains = solve_riccati(A, B, scales[:, None, None] * np.eye(4), np.eye(2), "failed")
    for scale, gain in zip(scales, gains, strict=True):
        np.testing.assert_allclose(
            gain, control.dlqr(A, B, scale * np.eye(4), np.eye(2))[0], rtol=1e-6, atol=1e-8
        )


def test_riccati_refuses_an_unreachable_growing_mode():
    with pytest.raises(DesignError, match="failed"):
        solve_riccati(np.diag([1.1, 0.5]), np.array([[0.0], [1.0]]), np.eye(2), np.eye(1), "failed")
