"""The planning step beside other solvers of the same problem, in closed loop under saturation."""

import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
import numpy as np
import osqp
from scipy import sparse
from timing import Row

import vipc

HORIZON, STEPS, LIMIT = 20, 2000, 3.0
Call = Callable[[int, np.ndarray], np.ndarray]  # from the step and the state to the action


class Problem:
    """Peers get the reference's states and actions ready-made, which our call has to work out."""

    def __init__(self, horizon: int = HORIZON) -> None:
        reference = "0.6 sin(1.8t) + 0.08 sin(5.9t)"
        self.env = gym.make("vipc/MassSpringDamper-v0", dt=0.01, action_limit=LIMIT, reference=reference)
        self.controller = controller = vipc.make_controller("planning", self.env, horizon=horizon)
        self.A, self.B = controller.task.plant.A, controller.task.plant.B
        self.Q, self.final = (np.array(controller.settings[f"{name}_precision"]) for name in ("path", "goal"))
        targets = controller.design.lookahead.targets.along(controller.task.reference, 0, STEPS + horizon + 1)
        self.states, self.actions = targets[:2], targets[2:]

    def run(self, make: Callable[["Problem"], Call], repeats: int = 5) -> tuple[float, float]:
        """The least mean time per call, and the MAE after the start."""
        times = []
        for _ in range(repeats):
            call, (state, _), spent, errors = make(self), self.env.reset(seed=0), 0.0, []
            for step in range(STEPS):
                began = time.perf_counter()
                action = call(step, state)
                spent += time.perf_counter() - began
                state, reward, *_ = self.env.step(np.array(action, float))
                errors.append(-float(reward))
            times.append(spent / STEPS)
        return min(times), float(np.mean(errors[STEPS // 4 :]))


def ours(problem: Problem) -> Call:
    problem.controller.reset()
    return lambda _, state: problem.controller(state)


def with_osqp(p: Problem) -> Call:
    """Condensed to the actions, which at this horizon is OSQP's faster form."""
    powers = [np.linalg.matrix_power(p.A, k) for k in range(HORIZON + 1)]
    free = np.vstack(powers[1:])
    forced = np.block(
        [
            [powers[k - j] @ p.B if j <= k else np.zeros((2, 1)) for j in range(HORIZON)]
            for k in range(HORIZON)
        ]
    )
    weighted = forced.T @ sparse.block_diag([p.Q] * (HORIZON - 1) + [p.final]).toarray()
    known = [
        -weighted @ p.states[:, k + 1 : k + HORIZON + 1].T.ravel() - p.actions[0, k : k + HORIZON]
        for k in range(STEPS)
    ]
    solver, bound, of_state = osqp.OSQP(), np.full(HORIZON, LIMIT), weighted @ free
    hessian = sparse.csc_matrix(np.triu(weighted @ forced + np.eye(HORIZON)))
    solver.setup(hessian, known[0], sparse.identity(HORIZON, format="csc"), -bound, bound, verbose=False)

    def call(step: int, state: np.ndarray) -> np.ndarray:
        solver.update(q=known[step] + of_state @ state)
        return solver.solve(raise_error=False).x[:1]

    return call


def with_tinympc(p: Problem) -> Call:
    import tinympc

    solver, bound = tinympc.TinyMPC(), np.array([LIMIT])
    solver.setup(p.A, p.B, p.Q, np.eye(1), HORIZON + 1, rho=1.0, u_min=-bound, u_max=bound, max_iter=100)
    # Checked after one iteration, it would return the last solution unchanged.
    solver.update_settings(en_state_bound=False, check_termination=2)

    def call(step: int, state: np.ndarray) -> np.ndarray:
        solver.set_x0(state)
        solver.set_x_ref(p.states[:, step : step + HORIZON + 1])
        solver.set_u_ref(p.actions[:, step : step + HORIZON])
        return solver.solve()["controls"]

    return call


def with_do_mpc(p: Problem) -> Call:
    with warnings.catch_warnings(action="ignore"):
        import do_mpc

    model = do_mpc.model.Model("discrete")
    x, u = model.set_variable("_x", "x", (2, 1)), model.set_variable("_u", "u")
    model.set_variable("_tvp", "goal", (2, 1))
    model.set_variable("_tvp", "prior")
    model.set_rhs("x", p.A @ x + p.B @ u)
    model.setup()
    error, excess = model.x["x"] - model.tvp["goal"], model.u["u"] - model.tvp["prior"]
    mpc: Any = do_mpc.controller.MPC(model)
    mpc.settings.n_horizon, mpc.settings.t_step = HORIZON, 0.01
    mpc.settings.supress_ipopt_output()
    mpc.set_objective(mterm=error.T @ p.final @ error, lterm=error.T @ p.Q @ error + excess**2)
    mpc.set_rterm(u=0)
    mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = -LIMIT, LIMIT
    template, rows = mpc.get_tvp_template(), np.vstack([p.states, p.actions]).T

    def preview(now: Any) -> Any:
        step = round(np.ravel(now)[0] / 0.01)
        return template(rows[step : step + HORIZON + 1].ravel())

    mpc.set_tvp_fun(preview)
    mpc.setup()
    mpc.set_initial_guess()
    return lambda _, state: mpc.make_step(state[:, None]).ravel()


@contextmanager
def silenced() -> Iterator[None]:
    """TinyMPC prints a line for every solve."""
    kept = os.dup(1)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def rows() -> Iterator[Row]:
    problem = Problem()
    seconds, mae = problem.run(ours)
    peers = {"OSQP": (with_osqp, 5), "TinyMPC": (with_tinympc, 5), "do-mpc": (with_do_mpc, 1)}
    for name, (make, repeats) in peers.items():
        if name != "TinyMPC" or find_spec("tinympc"):
            with silenced():
                peer, theirs = problem.run(make, repeats)
            yield (
                f"Planning step, H = 20 (MAE {mae:.2e})",
                seconds,
                f"{name} (MAE {theirs:.2e})",
                peer,
                "4x faster",
            )
    short, long = (Problem(horizon).run(ours)[0] for horizon in (10, 200))
    yield "Planning step, H = 200", long, "H = 10", short, "at most 20x its time"
