"""A controller gives the same run through any wrapper that can be undone, and names any other."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box
from hypothesis import given, settings
from hypothesis import strategies as st

import vipc
from vipc.errors import InputError


def spring(**arguments):
    return gym.make("vipc/MassSpringDamper-v0", **{"duration": 2, "dt": 0.01, **arguments})


def rescaled(env, low=-1.0, high=1.0):
    return wrappers.RescaleAction(env, np.array([low]), np.array([high]))


class Millimeters(gym.Wrapper):
    """A user's own, which says nothing in its spaces."""

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return {"position": 1e3 * observation[:1], "rest": observation[1:]}, info

    def step(self, action):
        observation, *rest = self.env.step(action / 1e3)
        return {"position": 1e3 * observation[:1], "rest": observation[1:]}, *rest


class Skip(gym.Wrapper):
    def __init__(self, env, counts=(4,)):
        super().__init__(env)
        self.counts, self.calls = counts, 0

    def step(self, action):
        self.calls += 1
        return [self.env.step(action) for _ in range(self.counts[self.calls % len(self.counts)])][-1]


class FromStart(gym.Wrapper):
    def reset(self, **options):
        self.start, info = self.env.reset(**options)
        return 0 * self.start, info

    def step(self, action):
        observation, *rest = self.env.step(action)
        return observation - self.start, *rest


class WarmUp(gym.Wrapper):
    def reset(self, **options):
        self.env.reset(**options)
        return self.env.step(np.zeros(1))[::4]


UNDONE = {
    "from the start": FromStart,
    "rescaled": rescaled,
    "shifted": lambda env: wrappers.ClipAction(rescaled(env, 0.0, 1.0)),
    "own": Millimeters,
    "time": wrappers.TimeAwareObservation,
    "frames": lambda env: wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 3)),
    "reshaped": lambda env: wrappers.ReshapeObservation(env, (1, 2)),
    "swapped": lambda env: wrappers.TransformObservation(env, lambda o: -o[::-1] + 1, None),
    "normalized": lambda env: wrappers.NormalizeObservation(rescaled(env)),
}


@pytest.mark.parametrize("wrap", UNDONE.values(), ids=UNDONE)
def test_a_wrapper_that_can_be_undone_changes_nothing(wrap, gym_loop):
    plain, env = vipc.simulate(spring(), "lqg"), wrap(spring())
    vipc.check_controller("lqg", env, steps=5)
    for run in (vipc.simulate(env, "lqg"), vipc.simulate(env, vipc.make_controller("lqg", spring()))):
        np.testing.assert_allclose(run.position, plain.position, atol=1e-6)
    np.testing.assert_allclose(gym_loop(env, vipc.make_controller("lqg", env))[0], plain.position, atol=1e-6)


@settings(max_examples=15, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["frames", "swapped", "time"]), max_size=3), st.floats(-3, 3))
def test_any_stack_of_them_changes_nothing(names, decades):
    env = plain = spring(duration=0.3, reference=1, action_limit=87)
    env = rescaled(env, -(10**decades), 3 * 10**decades)
    for name in names:
        env = UNDONE[name](env)
    run, expected = vipc.simulate(env, "pid"), vipc.simulate(plain, "pid")
    np.testing.assert_allclose(run.action, expected.action, atol=1e-6)
    assert run.saturation == expected.saturation


def test_every_tool_works_through_a_rescaled_action(tmp_path):
    plain, env = (
        spring(action_limit=87, reference="3 step(t - 1)"),
        rescaled(spring(action_limit=87, reference="3 step(t - 1)")),
    )
    grid = {"bandwidth": [5, 20]}
    np.testing.assert_allclose(
        vipc.sweep(env, "lqg", grid).mae, vipc.sweep(plain, "lqg", grid).mae, rtol=1e-6
    )
    controller = vipc.make_controller("lqg", env, bandwidth=20)
    assert vipc.simulate(env, controller).saturation == vipc.simulate(plain, controller).saturation > 0
    assert controller(np.array([9.0, 0])) in env.action_space
    assert vipc.analyze(env, controller).sensitivity_peak == pytest.approx(
        vipc.analyze(plain, controller).sensitivity_peak, rel=0.02
    )
    assert vipc.simulate(env, "predictive", record=True).trace["free_energy"].shape == (200,)
    tuned = vipc.tune(env, "lqg", budget=3, max_effort=np.inf)
    assert tuned(np.array([1e6, 0])) == pytest.approx(-1)
    assert tuned.tuning.held_out_mae == pytest.approx(
        vipc.tune(plain, "lqg", budget=3, max_effort=np.inf).tuning.held_out_mae
    )
    vipc.save_controller(tuned, tmp_path / "tuned.toml")
    assert vipc.simulate(plain, tmp_path / "tuned.toml").mae == pytest.approx(tuned.tuning.mae)


class Proportional:
    def __init__(self, task=None, gain=20.0):
        self.gain = gain

    def reset(self):
        pass

    def __call__(self, observation):
        return self.gain * (1 - observation[:1] - 0.3 * observation[1:])


def test_a_factory_works_in_the_tasks_units_and_an_object_in_the_wrappers():
    env, expected = rescaled(spring(reference=1)), vipc.simulate(spring(reference=1), Proportional()).mae
    assert vipc.simulate(env, vipc.make_controller(Proportional, env)).mae == pytest.approx(expected)
    assert vipc.simulate(env, Proportional(gain=20 / 50)).mae == pytest.approx(expected)


def test_a_factory_whose_controller_takes_no_attributes_is_tuned_through_wrappers():
    class Slotted:
        __slots__ = ("gain",)
        __init__, reset, __call__ = Proportional.__init__, Proportional.reset, Proportional.__call__

    env, limits = spring(reference=1), {"budget": 1, "max_effort": np.inf, "max_sensitivity": np.inf}
    tuned = vipc.tune(rescaled(env), Slotted, **limits)
    assert vipc.simulate(rescaled(env), tuned).mae == pytest.approx(vipc.simulate(env, Proportional()).mae)


REPEATERS = [Skip, *([lambda env: wrappers.RepeatAction(env, 4)] * hasattr(wrappers, "RepeatAction"))]


@pytest.mark.parametrize("repeat", REPEATERS)
def test_a_repeated_action_is_a_longer_time_step(repeat):
    env, coarse = repeat(spring(dt=0.0025, sensor_delay=4)), spring(sensor_delay=1)
    assert vipc.task_of(env).dt == 0.01
    expected = vipc.simulate(coarse, "lqg")
    for controller in ("lqg", vipc.make_controller("lqg", coarse)):
        run = vipc.simulate(env, controller)
        np.testing.assert_allclose(
            [run.time, run.error[:, 0]], [expected.time, expected.error[:, 0]], atol=1e-9
        )
    assert vipc.analyze(env, "lqg").sensitivity_peak == pytest.approx(
        vipc.analyze(coarse, "lqg").sensitivity_peak, rel=0.02
    )
    assert len(vipc.simulate(repeat(spring(max_episode_steps=40)), "lqg").time) == 10
    with pytest.raises(InputError, match="Make the controller for this environment"):
        vipc.simulate(env, vipc.make_controller("lqg", env.unwrapped))


def test_skipped_frames_and_discrete_actions_still_track():
    assert vipc.simulate(wrappers.MaxAndSkipObservation(spring(dt=0.001), 4), "lqg").mae < 1e-2
    if hasattr(wrappers, "DiscretizeAction"):
        assert vipc.simulate(wrappers.DiscretizeAction(spring(), 1001), "lqg").mae < 1e-2


class Filtered(gym.ObservationWrapper):
    def reset(self, **options):
        self.last = 0
        return super().reset(**options)

    def observation(self, observation):
        self.last += 0.5 * (observation + self.np_random.normal(0, 1e-3, 2) - self.last)
        return self.last.copy()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.TransformAction(env, lambda action: 0.7 * action, None),
        lambda env: wrappers.TransformObservation(env, lambda observation: observation + 0.01, None),
        lambda env: wrappers.DelayObservation(env, 1),
        Filtered,
    ],
)
def test_an_imperfection_is_not_undone(wrap, gym_loop):
    expected = gym_loop(wrap(spring()), vipc.make_controller("lqg", spring()))[0]
    np.testing.assert_allclose(vipc.simulate(wrap(spring()), "lqg").position, expected, atol=1e-12)
    inside = vipc.simulate(rescaled(wrap(spring())), "lqg")
    np.testing.assert_allclose(inside.position, expected, atol=1e-9)


class TrackingError(gym.ObservationWrapper):
    def observation(self, observation):
        return observation - [self.unwrapped.reference(self.unwrapped.time)[0], 0]


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (lambda env: wrappers.TransformObservation(env, lambda o: o[:1], None), "TransformObservation"),
        (lambda env: wrappers.TransformObservation(env, np.cos, None), "TransformObservation"),
        (
            lambda env: wrappers.TransformAction(env, lambda a: 50 * np.tanh(3 * a), Box(-1, 1)),
            "TransformAction",
        ),
        (lambda env: wrappers.ClipAction(TrackingError(env)), "TrackingError"),
        (
            lambda env: wrappers.FrameStackObservation(wrappers.NormalizeObservation(env), 2),
            "NormalizeObservation",
        ),
        (lambda env: wrappers.TransformObservation(env, np.tanh, None), "TransformObservation"),
        (lambda env: wrappers.TransformObservation(env, lambda o: o.clip(-0.8, 0.8), None), "TransformObs"),
        (WarmUp, "WarmUp"),
        (lambda env: Skip(env, (1, 2)), "Skip"),
        (lambda env: Skip(env, (1,) * 99 + (9,)), "Skip"),
    ],
)
def test_any_other_is_refused_by_name(wrap, name):
    with pytest.raises(InputError, match=f"The wrapper {name}"):
        vipc.simulate(wrap(spring()), "lqg")


def test_a_wrapper_that_terminates_is_named():
    class Done(gym.Wrapper):
        def step(self, action):
            observation, reward, _, truncated, info = self.env.step(action)
            return observation, reward, info["time"] > 1, truncated, info

    assert "the wrapper Done terminated" in vipc.simulate(Done(spring()), "lqg").reason


def test_a_wrapper_that_cannot_be_copied_sees_only_the_run(tmp_path):
    class Logger(gym.Wrapper):
        def step(self, action):
            self.file.write(".")
            return self.env.step(action)

    env = Logger(spring())
    with (tmp_path / "log").open("w") as env.file:
        assert isinstance(vipc.make_controller("lqg", env), vipc.Controller)
    assert not (tmp_path / "log").read_text()


class Policy:
    """It commands the same force, whatever range it was trained with."""

    def __init__(self, home, gain=1.0, offset=0.0):
        self.observation_space, self.action_space = home.observation_space, home.action_space
        self.gain, self.offset = gain, offset

    def predict(self, o, deterministic=True):
        return self.gain * np.tanh([13.8 * (o[2] - o[0]) + 0.97 * (o[3] - o[1])]) + self.offset, None


def test_a_policy_keeps_the_scale_it_was_trained_with():
    home = spring(observe_reference=True)
    expected = vipc.simulate(home, Policy(home, 50)).action
    policies = Policy(rescaled(home)), Policy(rescaled(home, 0.0, 1.0), 0.5, 0.5), Policy(home, 50)
    for policy in policies:
        for env in (spring(), rescaled(spring()), rescaled(home, 2.0, 3.0), UNDONE["frames"](spring())):
            np.testing.assert_allclose(vipc.simulate(env, policy).action, expected, atol=1e-6)
    stronger = spring(action_limit=500)
    np.testing.assert_allclose(vipc.simulate(stronger, policies[2]).action, expected, atol=1e-6)
    for policy in policies[:2]:
        controller = vipc.make_controller(policy, stronger, action_scale=50)
        np.testing.assert_allclose(
            vipc.simulate(stronger, copy.deepcopy(controller)).action, expected, atol=1e-6
        )
