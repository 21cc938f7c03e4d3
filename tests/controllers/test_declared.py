"""Free energies that users declare."""

import math
import pickle
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import vipc
from vipc.errors import DesignError, InputError
from vipc.simulation import lanes

FILE = Path(__file__).parents[2] / "controllers" / "own_free_energy.py"
OWN = f"{FILE}:reactive"
RATES = {"tau": 0.7, "belief_rate": 60, "action_rate": 900}
UNIT = RATES | {"attractor_precision": 1, "attractor_velocity_precision": 1}
PAPER = runpy.run_path(str(FILE))


def declared(errors=PAPER["errors"], **changes):
    own = PAPER["reactive"]
    parts = {name: own.parts[name] for name in ("beliefs", "drift", "action_effect")}
    settings = {name: own.declared[name] for name in RATES}
    return vipc.FreeEnergy(
        errors, **parts | {"precisions": dict.fromkeys(own.errors, 1), "settings": settings} | changes
    )


def through_a_camera(position, velocity, mu, mu1, mu2, reference, reference_velocity, tau):
    found = PAPER["errors"](position, velocity, mu, mu1, mu2, reference, reference_velocity, tau)
    return found | {"position": np.arctan(position) - np.arctan(mu)}


@pytest.mark.parametrize("learning", [{}, {"learn_precision": True, "learning_rate": 1}])
def test_the_shipped_declaration_is_the_built_in_controller(spring, learning):
    env = spring(duration=3, position_noise=1e-3, initial_state=[-0.5, -1])
    own, built_in = (
        vipc.simulate(env, vipc.make_controller(name, env, **settings, **learning), record=True)
        for name, settings in ((OWN, RATES), ("reactive", UNIT))
    )
    np.testing.assert_allclose(own.action, built_in.action, atol=1e-9)
    np.testing.assert_allclose(own.trace["free_energy"], built_in.trace["free_energy"], atol=1e-9)
    np.testing.assert_allclose(
        own.trace["beliefs"]["mu"], built_in.trace["beliefs"]["position_belief"], atol=1e-9
    )
    assert own.trace["learned"].keys() == built_in.trace["learned"].keys()
    assert bool(own.trace["learned"]) == bool(learning)


def test_a_nonlinear_error_descends_as_derived_by_hand(spring):
    env = spring(reference=0.8)
    controller = vipc.make_controller(declared(through_a_camera), env, **RATES)
    measurements, (tau, k_mu, k_a) = np.random.default_rng(0).normal(size=(20, 2)), RATES.values()
    (m, m1), m2, a = measurements[0], 0.0, 0.0
    for o, o1 in measurements:
        e = np.array([np.arctan(o) - np.arctan(m), o1 - m1, m1 - (0.8 - m) / tau, m2 + m1 / tau])
        gradient = np.array([e[2] / tau - e[0] / (1 + m**2), e[2] + e[3] / tau - e[1], e[3]])
        m, m1, m2 = np.array([m, m1, m2]) + 0.001 * (np.array([m1, m2, 0]) - k_mu * gradient)
        a -= 0.001 * k_a * (e[0] / (1 + o**2) + e[1])
        assert controller(np.array([o, o1])) == pytest.approx(a, rel=1e-11)
        assert controller.free_energy == pytest.approx(e @ e / 2)


def test_a_gauss_newton_step_finds_the_papers_minimum():
    def errors(measurement, s, s1, action, task):
        A, B = task.plant.A, task.plant.B
        return {
            "o": measurement - s,
            "prior": s - [-0.4, -0.9],
            "f": s1 - A @ s - B @ action,
            "goal": s1 - [0, 1],
            "a": action,
        }

    predictive = vipc.FreeEnergy(
        errors,
        precisions=dict.fromkeys(["o", "prior", "f", "goal"], 1) | {"a": 0.01},
        beliefs={"s": [0, 0], "s1": [0, 0]},
        descent="newton",
    )
    controller = predictive(vipc.Task(vipc.LinearModel([[1, 0.1], [-0.1, 0.99]], [0, 0.1], dt=0.1), 0, 0.1))
    assert controller(np.array([-0.5, -1])) == pytest.approx(5.423695903)
    np.testing.assert_allclose(controller.beliefs["s"], [-0.3682819157, -0.6706433964], atol=1e-9)
    assert controller.free_energy + np.log(0.01) / 2 == pytest.approx(0.5783467065)


@pytest.mark.parametrize("errors", [PAPER["errors"], through_a_camera])
def test_a_declaration_is_analyzed_and_swept_in_lanes(spring, monkeypatch, errors):
    env, energy = spring(duration=20, reference="0.5 sin(t)"), declared(errors)
    long = vipc.simulate(spring(duration=300, reference="0.5 sin(t)"), energy)
    report = vipc.analyze(env, energy)
    assert report.steady_state_mae == pytest.approx(long.steady_state_mae, rel=0.002)
    assert report.poles.size == 6
    singly = [vipc.simulate(env, vipc.make_controller(energy, env, tau=tau)).mae for tau in (0.8, 1.5)]
    monkeypatch.setattr("vipc.simulation.sweep.simulate", None)
    np.testing.assert_allclose(vipc.sweep(env, energy, {"tau": [0.8, 1.5]}).mae, singly, rtol=1e-9)
    assert lanes.takes_lanes(env.unwrapped, vipc.make_controller(energy, env).design)


def test_tuning_keeps_to_the_ranges_and_can_be_saved_and_compared(spring, tmp_path):
    env = spring(duration=5)
    tuned = vipc.tune(env, OWN, budget=200, max_sensitivity=5)
    assert tuned.tuning.within_limits
    assert tuned.tuning.mae < vipc.simulate(env, OWN).mae
    assert 0.01 <= tuned.settings["tau"] <= 10
    assert tuned.settings["attractor_precision"] == 1
    vipc.save_controller(tuned, tmp_path / "own.toml")
    rows = (
        vipc.Experiment(
            vipc.cross(controllers=[tmp_path / "own.toml", PAPER["reactive"]], settings={"duration": 5})
        )
        .run()
        .rows
    )
    assert rows[0]["mae"] == pytest.approx(tuned.tuning.mae)
    assert (rows[1]["controller"], rows[1]["status"]) == ("reactive", "ok")


def test_a_state_that_leaves_the_numbers_is_no_plain_score(spring, gym_loop):
    def errors(position, mu, action):
        return {"sensed": np.sqrt(position - 1) - mu, "rest": 0 * action}

    energy = declared(
        errors,
        precisions={"sensed": 1, "rest": 1},
        drift=None,
        action_effect=None,
        settings={"belief_rate": 1, "action_rate": 1},
    )
    env = spring(duration=1)
    assert vipc.simulate(env, energy).status == "diverged"
    assert np.isinf(vipc.sweep(env, energy, {"belief_rate": [1, 2]}).mae).all()
    assert vipc.simulate(gym.wrappers.ClipAction(env), energy).status == "diverged"
    with pytest.raises(DesignError, match="The error 'sensed' is not finite at the measurement"):
        gym_loop(env, vipc.make_controller(energy, env))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"errors": lambda positon: {}}, InputError, "Did you mean 'position'"),
        ({"errors": lambda position: [position]}, InputError, "must return a dictionary"),
        ({"errors": lambda position, mu: {"e": position - mu}}, InputError, r"errors are \['e'\]"),
        ({"drift": lambda mu: {"mu": math.sin(mu[0])}}, InputError, "line .* as `math`"),
        ({"drift": lambda mu: {"mu": mu if mu[0] > 0 else -mu}}, InputError, "np.where"),
        ({"drift": lambda mu: {"mu": np.random.default_rng().random() * mu}}, InputError, "pure function"),
        ({"drift": lambda measurement: {"mu": measurement}}, InputError, r"'mu' must have shape \(1,\)"),
        ({"drift": lambda mu: {"nu": mu}}, InputError, "drift 'nu'.*Valid: mu"),
        ({"action_effect": None}, DesignError, "does not depend on the action"),
        ({"settings": {"tau": 1}}, InputError, "belief_rate"),
        ({"beliefs": {"action": 0}}, InputError, "name is taken"),
        ({"settings": RATES | {"tua": 1}}, InputError, "No function takes the setting 'tua'"),
        ({"precision_factors": {"position": -1}}, InputError, "zero or positive"),
        ({"precisions": dict.fromkeys(PAPER["reactive"].errors, np.eye(2))}, InputError, "For a matrix"),
        ({"descent": "newten"}, InputError, "Did you mean 'newton'"),
        ({"precisions": dict.fromkeys(PAPER["reactive"].errors, -1)}, InputError, "must be positive"),
    ],
)
def test_mistakes_are_named(spring, changes, error, message):
    with pytest.raises(error, match=message):
        vipc.make_controller(declared(**changes), spring())


def test_a_plug_in_can_stand_beside_the_built_in_of_its_name():
    rows = vipc.Experiment(vipc.cross(controllers=["reactive", OWN], settings={"duration": 1})).run().rows
    assert [row["controller"] for row in rows] == ["reactive", "own_free_energy:reactive"]


def test_a_gauss_newton_step_keeps_within_the_limit_and_takes_a_matrix():
    energy = vipc.FreeEnergy(
        lambda action, copy, M: {"sum": M @ action - 10, "effort": action, "copy": copy - action},
        precisions={"sum": 1e8, "effort": 1, "copy": 1},
        beliefs={"copy": [0, 0]},
        settings={"M": [[2, 2]]},
        descent="newton",
    )
    controller = energy(vipc.Task(vipc.LinearModel(-np.eye(2), np.eye(2)), 0, 0.01, [1, 50]), M=[[1, 1]])
    np.testing.assert_allclose(pickle.loads(pickle.dumps(controller))(np.zeros(2)), [1, 9], atol=1e-3)  # noqa: S301
    controller(np.zeros(2))
    np.testing.assert_allclose(controller.beliefs["copy"], [1, 9], atol=1e-3)


def test_the_action_moves_a_signal_by_whichever_name_it_is_read(spring):
    def errors(measurement, velocity, mu, mu1, mu2, reference, reference_velocity, tau):
        return PAPER["errors"](measurement[:1], velocity, mu, mu1, mu2, reference, reference_velocity, tau)

    env = spring(duration=1)
    np.testing.assert_allclose(
        vipc.simulate(env, declared(errors)).action, vipc.simulate(env, OWN).action, atol=1e-9
    )


def test_a_declaration_without_a_name_is_not_saved_as_another(spring, tmp_path):
    with pytest.raises(InputError, match="has no name"):
        vipc.save_controller(vipc.make_controller(declared(), spring()), tmp_path / "own.toml")
    with pytest.raises(InputError, match="tau must be one number"):
        vipc.make_controller(OWN, spring(), tau=[2, 3])


def test_the_settled_error_of_a_law_that_saturates_by_itself(spring):
    energy = vipc.FreeEnergy(
        lambda action, position, velocity, reference: {
            "law": action - 2 * np.tanh(40 * (reference - position) - 8 * velocity)
        },
        precisions={"law": 1},
        beliefs={},
        descent="newton",
    )
    report = vipc.analyze(spring(dt=0.01, duration=5, reference=3), energy)
    assert report.steady_state_mae == pytest.approx(1, rel=0.01)
