"""Our loops beside the fastest others that do the same work."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import control
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pybullet
import pybullet_data
from timing import Row, gym_loop, least

import vipc

SPRING = "vipc/MassSpringDamper-v0"


def one_run(name: str, count: int) -> Row:
    """Each turn has a new pair of controller and environment, which `simulate` must check first."""
    env = gym.make(SPRING, action_limit=1e3)
    controller = vipc.make_controller(name, env)
    loop, run = vipc.export(controller, env), vipc.simulate(env, controller)
    signals = controller.design.inputs(0, len(run.time))
    known = {
        f"{name}[{index}]": values for name, rows in signals.items() for index, values in enumerate(rows.T)
    }
    inputs = np.array([known.get(label, 0 * run.time) for label in loop.input_labels])
    assert np.allclose(
        control.forced_response(loop, run.time, inputs).outputs[0], run.position[:, 0], atol=1e-6
    )
    fresh = [gym.make(SPRING, action_limit=1e3) for _ in range(8)]
    pairs = [(each, vipc.make_controller(name, each)) for each in fresh]
    ours, peer = least(
        lambda: [vipc.simulate(*pair).mae for pair in [pairs.pop()] * count],
        lambda: control.forced_response(loop, run.time, inputs),
    )
    work = f"30,000 steps of `{name}`, " + ("alone" if count == 1 else f"one of {count} runs")
    return work, ours / count, "`control.forced_response`", peer, "100x faster"


def reactive_step(xp: Any, s: Any, o: Any, o1: Any, r: Any, r1: Any, k_a: Any, k_mu: Any, dt: float) -> Any:
    """The paper's update as its users write it, with our default precisions and tau = 1."""
    m, m1, m2, a = s
    e_o, e_o1, e_m, e_m1 = o - m, o1 - m1, 0.03 * (m1 - (r - m)), 0.03 * (m2 - (r1 - m1))
    return (
        m + dt * (m1 - k_mu * (e_m - e_o)),
        m1 + dt * (m2 - k_mu * (e_m + e_m1 - e_o1)),
        m2 - dt * k_mu * e_m1,
        xp.clip(a - dt * k_a * (e_o + e_o1), -50, 50),
    )


def sweep() -> Row:
    jax.config.update("jax_enable_x64", True)
    env, rates = gym.make(SPRING), np.geomspace(2e4, 2e5, 1024)
    plant, times = vipc.task_of(env).plant, np.arange(30_000) * 0.001
    (a, b), (c, d) = plant.A.tolist()
    (e,), (f,) = plant.B.tolist()

    def mae(rate: Any) -> Any:
        def step(carry: Any, reference: Any) -> Any:
            x, v, s, total = carry
            s = reactive_step(jnp, s, x, v, *reference, rate, 500.0, 0.001)
            return (
                a * x + b * v + e * s[3],
                c * x + d * v + f * s[3],
                s,
                total + abs(x - reference[0]),
            ), None

        return jax.lax.scan(step, (0.0, 0.0, (0.0,) * 4, 0.0), (np.sin(times), np.cos(times)))[0][3] / len(
            times
        )

    compiled = jax.jit(jax.vmap(mae))

    def ours() -> Any:
        return vipc.sweep(env, "reactive", {"action_rate": rates}, belief_rate=500).mae

    assert np.allclose(ours(), compiled(rates))
    return (
        "Sweep of 1,024 settings",
        *_beside(least(ours, lambda: compiled(rates).block_until_ready()), "JAX"),
        "3x faster",
    )


def _beside(times: list[float], peer: str, count: int = 1) -> tuple[float, str, float]:
    return times[0] / count, peer, times[1] / count


def controller_call() -> Row:
    controller, observation, count = (
        vipc.make_controller("reactive", gym.make(SPRING)),
        np.array([0.1, 0.2]),
        20_000,
    )

    def ours() -> None:
        for _ in range(count):
            controller(observation)

    def plain() -> None:
        s = (np.zeros(1),) * 4
        for step in range(count):
            t = step * 0.001
            s = reactive_step(
                np, s, observation[:1], observation[1:], np.sin(t), np.cos(t), 6e4, 500.0, 0.001
            )

    return "One controller call", *_beside(least(ours, plain), "plain NumPy", count), "5x faster"


def environment_step() -> Row:
    def stepping(name: str) -> Any:
        env = gym.make(name).unwrapped
        action = np.ones(1, env.action_space.dtype)

        def run() -> None:
            env.reset(seed=0)
            for _ in range(20_000):
                env.step(action)

        return run

    return (
        "One environment step",
        *_beside(least(stepping(SPRING), stepping("Pendulum-v1")), "`Pendulum-v1`", 20_000),
        "3x faster",
    )


def arm(name: str, file: str, controller: str) -> Row:
    """The bare loop replays our torques, so that both arms make much the same motion."""
    env = gym.make(f"vipc/{name}-v0", duration=2)
    ours, joints = vipc.make_controller(controller, env), list(range(7))
    torques = vipc.simulate(env, ours).action.tolist()
    client = pybullet.connect(pybullet.DIRECT)
    body = pybullet.loadURDF(
        str(Path(pybullet_data.getDataPath(), file)), useFixedBase=True, physicsClientId=client
    )
    pybullet.setGravity(0, 0, -9.81, client)
    pybullet.setTimeStep(0.001, client)
    pybullet.setJointMotorControlArray(
        body, joints, pybullet.VELOCITY_CONTROL, forces=[0] * 7, physicsClientId=client
    )

    def bare() -> None:
        for joint, position in enumerate(env.unwrapped.home):
            pybullet.resetJointState(body, joint, position, 0, client)
        for forces in torques:
            pybullet.setJointMotorControlArray(
                body, joints, pybullet.TORQUE_CONTROL, forces=forces, physicsClientId=client
            )
            pybullet.stepSimulation(client)
            pybullet.getJointStates(body, joints, client)

    times = least(lambda: gym_loop(env, ours), bare, repeats=15)
    pybullet.disconnect(client)
    target = {"reactive": 2, "predictive": 3, "adaptive": 6}[controller]
    return (
        f"{name} loop, `{controller}`",
        *_beside(times, "bare PyBullet", len(torques)),
        f"at most {target}x its time",
    )


def tuning() -> Row:
    env = gym.make(SPRING)
    loop = vipc.export(vipc.make_controller("reactive", env), env)
    times, inputs = np.arange(30_000) * 0.001, np.ones((loop.ninputs, 30_000))
    ours, peer = least(
        lambda: vipc.tune(env, "reactive"), lambda: control.forced_response(loop, times, inputs), repeats=3
    )
    return "Tuning `reactive`", ours, "20 runs of `forced_response`", 20 * peer, "faster"


def rows() -> Iterator[Row]:
    yield from itertools.starmap(one_run, itertools.product(("reactive", "predictive-feedforward"), (1, 20)))
    yield from (row() for row in (sweep, controller_call, environment_step, tuning))
    arms = {"Iiwa": "kuka_iiwa/model.urdf", "Panda": "franka_panda/panda.urdf"}
    for (name, file), controller in itertools.product(arms.items(), ("reactive", "predictive", "adaptive")):
        yield arm(name, file, controller)
