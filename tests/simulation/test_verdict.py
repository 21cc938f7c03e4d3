"""One loop gets one verdict, whoever wrote the controller and whenever things happen."""

import threading

import control
import gymnasium as gym
import numpy as np
import pytest

import vipc

SPRING, LINEAR = "vipc/MassSpringDamper-v0", "vipc/LinearSystem-v0"


class Hidden:
    """Makes a built-in controller count as a plug-in."""

    def __init__(self, controller):
        self.controller = controller

    def reset(self):
        self.controller.reset()

    def __call__(self, observation):
        return self.controller(observation)


def falling(stiffness, **arguments):
    return {"id": LINEAR, "A": [[0, 1], [stiffness, 0]], "B": [0, 1], "dt": 0.01, **arguments}


def coarse(**arguments):
    return {"id": SPRING, "dt": 0.01, "duration": 15, **arguments}


LATE_PUSH, BRIEF_PAYLOAD = vipc.Push(0.01, start=28, end=28.5), vipc.Payload(30, start=5, end=5.05)
SLOW_PLANT = {
    "id": LINEAR,
    "system": control.tf(0.05, np.polymul([600, 1], [60, 1])),
    "dt": 5,
    "duration": 14400,
}
ON_FINE_STEPS = {  # too long to repeat in Python
    "small limit cycle": ({"id": SPRING, "action_delay": 10}, "mrac", "diverged"),
    "large limit cycle": ({"id": SPRING, "action_delay": 42, "position_noise": 1e-3}, "adaptive", "diverged"),
    "cycle with a payload": (
        {"id": SPRING, "action_delay": 49, "position_noise": 1e-4, "payload": 0.5},
        "adaptive",
        "diverged",
    ),
    "brief payload": ({"id": SPRING, "imperfections": [BRIEF_PAYLOAD]}, "pid", "ok"),
}
CASES = {
    "delay": (coarse(action_delay=14), "lqg", "diverged"),
    "runaway before a late push": (
        falling(0.5, action_limit=1, reference="3step(t-1)", imperfections=[LATE_PUSH]),
        "lqg",
        "diverged",
    ),
    "runaway after a late step": (falling(2.8, action_limit=1.2, reference="step(t-20)"), "pid", "diverged"),
    "runaway that has just begun": (
        falling(2.8, action_limit=1.2, reference="step(t-29.8)"),
        "lqg",
        "diverged",
    ),
    "payload in the last moment": (coarse(imperfections=[vipc.Payload(60, start=14.9)]), "pid", "diverged"),
    "unstable but never moved": (coarse(action_delay=14, reference=0), "lqg", "diverged"),
    "cycle after a collision": (
        coarse(action_delay=26, action_limit=4, imperfections=[vipc.Collision(start=13, end=13.1)]),
        "lqg",
        "diverged",
    ),
    "beating reference": (
        coarse(duration=30, action_limit=1.5, damping=0.11, reference="sin(0.32t)-sin(0.42t)+1"),
        "adaptive",
        "ok",
    ),
    "slow plant": (SLOW_PLANT | {"reference": 20}, "generalized", "ok"),
    "passing payload": (coarse(imperfections=[vipc.Payload(60, start=5, end=5.5)]), "pid", "ok"),
    "late step": (coarse(reference="step(t - 14.9)", action_limit=5), "pid", "ok"),
    "too much to follow": (coarse(reference="sin(3t)", action_limit=0.5), "pid", "ok"),
    "chatter from noise": (coarse(imperfections=[vipc.NoiseBurst(0.5, start=5)]), "lqg", "ok"),
    "chatter from rounding": (coarse(imperfections=[vipc.Quantization(0.3)]), "lqg", "ok"),
    "square wave": (coarse(reference=lambda t: float(t % 2 < 1), action_limit=20), "pid", "ok"),
    "ramp": (coarse(reference=lambda t: t, stiffness=0), "reactive", "ok"),
    "held by friction": (
        coarse(action_delay=8, reference=0, imperfections=[vipc.Friction(coulomb=5)]),
        "lqg",
        "ok",
    ),
}


@pytest.mark.parametrize("case", ON_FINE_STEPS)
def test_the_verdict_on_fine_steps(case):
    arguments, name, status = ON_FINE_STEPS[case]
    assert vipc.simulate(gym.make(**arguments), name).status == status


@pytest.mark.parametrize("case", CASES)
def test_every_way_to_ask_gives_the_same_verdict(case):
    arguments, name, status = CASES[case]
    env = gym.make(**arguments)
    controller = vipc.make_controller(name, env)
    key = "action_rate" if name in ("reactive", "generalized") else "bandwidth"
    found = {
        "built-in": vipc.simulate(env, controller).status,
        "plug-in": vipc.simulate(env, Hidden(controller)).status,
        "wrapped": vipc.simulate(gym.wrappers.ClipAction(env), controller).status,
        "sweep": vipc.sweep(
            env, name, {key: [None if name == "generalized" else controller.settings[key]]}
        ).status[0],
        "analyze": vipc.analyze(env, controller).status,
    }
    assert found == dict.fromkeys(found, status)


def test_lanes_judge_saturating_runs_as_simulate_does(spring):
    env = spring(dt=0.01, duration=15, action_delay=4, action_limit=2.5, reference="sin(1.9t)", mass=0.9)
    bandwidths = np.geomspace(1, 30, 24)
    found = vipc.sweep(env, "pid", {"bandwidth": bandwidths}, metrics="saturation")
    runs = [vipc.simulate(env, vipc.make_controller("pid", env, bandwidth=each)) for each in bandwidths]
    assert found.status.tolist() == [run.status for run in runs]
    assert found.saturation == pytest.approx([run.saturation for run in runs])
    assert {run.status for run in runs if run.saturation} == {"ok", "diverged"}


def test_a_loop_that_is_stable_only_within_its_limit_shows_no_steady_state():
    report = vipc.analyze(gym.make(**CASES["runaway after a late step"][0]), "lqg")
    assert (report.stable, report.status, report.steady_state_mae) == (True, "diverged", np.inf)
    assert "running away" in report.note


def test_a_relay_is_a_limit_cycle_at_whatever_level_it_switches(spring):
    class Relay:
        def reset(self):
            pass

        def __call__(self, observation):
            return [20 * np.sign(1 - observation[0] - 0.2 * observation[1])]

    assert vipc.simulate(spring(dt=0.01, duration=10, reference=1), Relay()).status == "diverged"


class PID:
    def __init__(self, integral_gain=0, limit=np.inf):
        self.integral_gain, self.limit = integral_gain, limit

    def reset(self):
        self.time = self.integral = 0.0

    def __call__(self, observation):
        error, rate = np.sin(self.time) - observation[0], np.cos(self.time) - observation[1]
        self.time, self.integral = self.time + 0.01, self.integral + 0.01 * error
        return [
            min(max(100 * error + 20 * rate + self.integral_gain * self.integral, -self.limit), self.limit)
        ]


@pytest.mark.parametrize("duration", [3, 8])
@pytest.mark.parametrize("gain", [-1, -30, -60, -200])
def test_a_plug_in_with_a_growing_mode_has_diverged_however_slow_it_is(spring, gain, duration):
    assert vipc.simulate(spring(dt=0.01, duration=duration), PID(gain)).status == "diverged"


@pytest.mark.parametrize(("own", "action_limit"), [(50, 1000), (2, 50)])
def test_a_cycle_within_a_plug_ins_own_limit_has_diverged(spring, own, action_limit):
    env = spring(dt=0.01, duration=15, action_delay=10, action_limit=action_limit)
    assert vipc.simulate(env, PID(limit=own)).status == "diverged"


def logging_controller(kind, gain):
    """A PD law on the default reference, which keeps its time and a log in ways that copies may not."""
    log, table = [], np.sin(0.01 * np.arange(600))

    class Controller:
        def __init__(self):
            self.log = []
            self.lock = threading.Lock() if kind == "cannot be copied" else None

        def reset(self):
            self.samples().clear()

        def samples(self):
            return log if kind == "state in a closure" else self.log

        def __call__(self, observation):
            step = len(self.samples())
            self.samples().append(observation[0])
            target = table[step] if kind == "ends with the run" else np.sin(0.01 * step)
            return [100 * (target - observation[0]) - gain * observation[1]]

    return Controller()


@pytest.mark.parametrize("kind", ["plain", "state in a closure", "cannot be copied", "ends with the run"])
@pytest.mark.parametrize(("gain", "status"), [(10, "ok"), (300, "diverged")])
def test_a_plug_in_is_judged_and_left_as_its_run_left_it(spring, kind, gain, status):
    env, controller = (
        gym.wrappers.RecordEpisodeStatistics(spring(dt=0.01, duration=6)),
        logging_controller(kind, gain),
    )
    run = vipc.simulate(env, controller)
    assert run.status == status
    assert controller.samples() == run.position[:, 0].tolist()
    assert list(env.length_queue) == [600]
    assert env.unwrapped.time == 6
    assert vipc.analyze(env, controller).status == status
    assert controller.samples() == run.position[:, 0].tolist()


def test_a_learner_keeps_what_it_learned_in_the_run(spring, noise, gym_loop):
    env = spring(**noise, duration=5, mass=2, nominal={"mass": 1})
    simulated, looped = (vipc.make_controller("adaptive", env) for _ in range(2))
    vipc.simulate(env, simulated, 0)
    gym_loop(env, looped, 0)
    assert simulated.learned == looped.learned


def test_an_event_after_a_time_limit_does_not_count(spring):
    arguments = {"dt": 0.01, "imperfections": [vipc.Payload(60, start=20)]}
    assert vipc.simulate(spring(**arguments), "pid").status == "diverged"
    assert vipc.simulate(spring(**arguments, max_episode_steps=1000), "pid").status == "ok"
