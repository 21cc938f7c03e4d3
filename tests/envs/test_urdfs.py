"""Robots as their files describe them, in the model and in the simulator."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import vipc
from vipc.envs.arms import ManipulatorEnv
from vipc.errors import DesignError, InputError

pytest.importorskip("pybullet")


def link(name, mass=1, inertia=0.02, more=""):
    moments = " ".join(f'i{axes}="{inertia}"' for axes in ("xx", "yy", "zz"))
    inertial = f'<inertial><origin xyz="0.15 0 0"/><mass value="{mass}"/><inertia {moments}/></inertial>'
    return f'<link name="{name}">{inertial}{more}</link>'


def joint(name, parent, child, kind="revolute", axis="0 1 0", origin='xyz="0.3 0 0"', span=(-2, 2), more=""):
    return (
        f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>'
        f'<origin {origin}/><axis xyz="{axis}"/>'
        f'<limit lower="{span[0]}" upper="{span[1]}" effort="60"/>{more}</joint>'
    )


def mimic(leader, multiplier=-1, offset=0):
    return f'<mimic joint="{leader}" multiplier="{multiplier}" offset="{offset}"/>'


@pytest.fixture
def robot(tmp_path):
    def write(*parts):
        path = tmp_path / "robot.urdf"
        path.write_text(
            f'<robot name="{tmp_path.name}" version="1.1"><link name="base"/>{"".join(parts)}</robot>'
        )
        return path

    return write


LIFT = link("a"), joint("lift", "base", "a")
LEVEL = *LIFT, link("b"), joint("level", "a", "b", more=mimic("lift"))
SLIDES = joint("x", "base", "a", "prismatic", "1 0 0"), joint("y", "a", "b", "prismatic", "0 1 0")
LIGHT_LEADER = (
    '<link name="a"/>',
    LIFT[1],
    *(part for name in "bc" for part in (link(name), joint(name, "base", name, more=mimic("lift", 1)))),
)
WEIGHT = 9.81 * 0.15


@pytest.mark.parametrize(
    ("parts", "position", "acceleration", "force"),
    [
        (
            [link("a"), joint("j", "base", "a", axis="0 0 1", origin='quat_xyzw="1 0 0 1"')],
            [0],
            [0],
            [WEIGHT],
        ),
        (LEVEL, [0.5], [0], [-3 * WEIGHT * np.cos(0.5)]),
        (LEVEL, [0], [1], [0.02 + 0.15**2 + 0.3**2 - 3 * WEIGHT]),
        (
            [*LIFT, '<link name="b"/>', joint("dial", "a", "b", more=mimic("lift"))],
            [0],
            [1],
            [0.0425 - WEIGHT],
        ),
        ([*LIGHT_LEADER], [0], [1], [2 * (0.0425 - WEIGHT)]),
        ([*LIFT, link("b"), joint("j", "a", "b", more=mimic("lift", 0))], [0], [1], [0.265 - 4 * WEIGHT]),
        (['<link name="a"/>', link("b"), *SLIDES], [0, 0], [1, 2], [1, 2]),
        ([link("a"), joint("j", "base", "a", span=(1, -1))], [3], [0], [-WEIGHT * np.cos(3)]),
        (
            [link("a", inertia=-5e-20), *LIFT[1:], link("b"), joint("j", "base", "b")],
            [0, 0],
            [0, 0],
            [-WEIGHT] * 2,
        ),
    ],
    ids=[
        "quaternion",
        "mimic",
        "mimic's inertia",
        "massless mimic",
        "massless leader",
        "still mimic",
        "massless",
        "reversed limits",
        "round-off",
    ],
)
def test_model_and_simulator_need_the_force_of_a_closed_form(robot, parts, position, acceleration, force):
    env, rest = ManipulatorEnv(robot(*parts), home=position), np.zeros(len(position))
    assert env.task.model.inverse_dynamics(position, rest, acceleration) == pytest.approx(force)
    env.reset()
    assert env.step(np.array(force, float))[0][len(rest) :] / env.dt == pytest.approx(acceleration, abs=1e-6)


def test_geared_joints_keep_their_energy_and_their_ratio(robot):
    path = robot(
        *LEVEL,
        link("c"),
        joint("reach", "b", "c", "prismatic", "1 0 0", span=(0, 0.01), more=mimic("level", 0.1, 0.2)),
        link("d", 3),
        joint("wrist", "c", "d", "continuous"),
    )
    env = ManipulatorEnv(path, duration=1, initial_state=[-0.5, 0, 2, 1], gravity_compensation=True)
    env.reset()
    states = np.array([env.step(np.zeros(2))[0] for _ in range(500)])
    energy = [x[2:] @ env.task.model.mass_matrix(x[:2]) @ x[2:] for x in states[[0, -1]]]
    assert np.ptp(states[:, 0]) > 0.5
    assert energy[1] == pytest.approx(energy[0], rel=5e-3)
    env.reset()
    np.testing.assert_array_equal([env.step(np.zeros(2))[0] for _ in range(500)], states)
    assert vipc.simulate(ManipulatorEnv(path, duration=2), "lqg").after(1).mae < 1e-4


def test_a_light_leader_stops_its_mimics(robot):
    env = ManipulatorEnv(robot(*LIGHT_LEADER), home=1.9, gravity_compensation=True)
    env.reset()
    assert [env.step(np.full(1, 5.0))[0] for _ in range(300)][-1] == pytest.approx([2, 0], abs=1e-3)


def test_a_rotor_may_turn_faster_than_a_joint(robot):
    rotor = link("b", 0, 1e-5), joint("rotor", "base", "b", "continuous", more=mimic("lift", 100))
    env = ManipulatorEnv(robot(*LIFT, *rotor), gravity_compensation=True)
    env.reset()
    assert [env.step(np.ones(1))[0] for _ in range(300)][-1][1] == pytest.approx(0.3 / 0.1425)


def test_a_mimic_joint_follows_a_locked_leader(robot):
    path = robot(*LEVEL, link("c"), joint("wrist", "b", "c"))
    model = vipc.RigidBodyModel.from_urdf(path, ["wrist"], {"lift": 1.0})
    assert model.inverse_dynamics([0], [0], [0]) == pytest.approx([-WEIGHT])


def test_only_a_gripper_is_locked_by_default_and_that_is_said(robot, caplog):
    fingers = link("l"), link("r"), joint("finger", "b", "l"), joint("other", "b", "r", more=mimic("finger"))
    massless = '<link name="tip"/>', joint("thumb", "b", "tip")
    assert ManipulatorEnv(robot(*LEVEL, *fingers, *massless)).joint_names == ("lift",)
    assert "add ['finger', 'thumb'] to joints=" in caplog.text


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (
            [
                link("a"),
                link("b"),
                joint("p", "base", "a", more=mimic("q")),
                joint("q", "a", "b", more=mimic("p")),
            ],
            "each other",
        ),
        ([*LIFT, '<link name="b"/>', joint("j", "a", "b")], "'b', which joint 'j' moves, has no mass"),
        ([part for i in range(122) for part in (link(i), joint(i, "base", i))], "at most 121 joints"),
    ],
    ids=["circle", "massless", "large"],
)
def test_a_robot_that_cannot_be_simulated_is_refused(robot, parts, message):
    with pytest.raises(InputError, match=message):
        ManipulatorEnv(robot(*parts))


def test_the_largest_robot_runs(robot):
    env = ManipulatorEnv(robot(*(part for i in range(121) for part in (link(i), joint(i, "base", i)))))
    env.reset()
    assert env.step(np.zeros(121))[0][121:] == pytest.approx(WEIGHT / 0.0425 * env.dt)


def test_joints_that_move_no_mass_together_are_named(robot):
    path = robot('<link name="a"/>', link("b"), SLIDES[0], joint("again", "a", "b", "prismatic", "1 0 0"))
    task = vipc.Task(vipc.RigidBodyModel.from_urdf(path), 0, 0.001)
    for use in (lambda: ManipulatorEnv(path), lambda: vipc.make_controller("lqg", task)):
        with pytest.raises(DesignError, match=r"\['x', 'again'\] can move against each other"):
            use()


def test_a_stop_holds_any_load(robot):
    env = ManipulatorEnv(
        robot(link("a", 1e5), joint("j", "base", "a", "prismatic", "0 0 -1", span=(-0.5, 0.01))), home=0
    )
    env.reset()
    assert [env.step(np.zeros(1))[0][0] for _ in range(500)][-1] == pytest.approx(0.01, abs=1e-3)


def test_wrapped_angles_on_a_continuous_joint(robot, tmp_path):
    times = np.arange(601) / 100
    np.savetxt(tmp_path / "log.csv", np.c_[times, (times + np.pi) % (2 * np.pi) - np.pi], header="time j")
    urdf = robot(link("a"), joint("j", "base", "a", "continuous", "0 0 1"))
    run = vipc.simulate(ManipulatorEnv(urdf, reference=tmp_path / "log.csv", duration=5), "lqg")
    assert run.position[-1] == pytest.approx([5], abs=0.01)


def test_a_mesh_in_text_is_drawn_and_a_missing_one_named(robot, tmp_path):
    path = robot(link("a", more='<visual><geometry><mesh filename="a.stl"/></geometry></visual>'), LIFT[1])
    with pytest.raises(InputError, match=r"link 'a': the mesh 'a\.stl' is missing"):
        ManipulatorEnv(path, render_mode="rgb_array").render()
    corners = ["vertex 0 0 0", "vertex 0.2 0 0", "vertex 0 0 0.2"]
    facets = "".join(
        f"facet normal 0 0 0 outer loop {' '.join(corners[::way])} endloop endfacet\n" for way in (1, -1)
    )
    (tmp_path / "a.stl").write_text(f"solid a\n{facets}endsolid a\n")
    assert (ManipulatorEnv(path, render_mode="rgb_array").render() != 255).any(axis=2).mean() > 0.01


NEIGHBOR = """
import locale, sys, gymnasium, numpy, vipc

def state(env):
    env.reset()
    return [env.step(numpy.ones(7))[0] for _ in range(20)][-1].tolist()

env = gymnasium.make("vipc/Panda-v0")
before = state(env)
import pybullet
assert pybullet.connect(pybullet.DIRECT) == 0
pybullet.setGravity(0, 0, -1.62)
pybullet.resetSimulation()
assert state(env) == before
pybullet.disconnect()
if len(sys.argv) > 1:
    locale.setlocale(locale.LC_ALL, sys.argv[1])
    assert locale.localeconv()["decimal_point"] == ","
assert state(gymnasium.make("vipc/Panda-v0")) == state(env) == before
"""


@pytest.mark.parametrize("comma", [False, True])
def test_a_users_own_client_and_locale_change_nothing(tmp_path, comma):
    build = ["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "de"]
    if comma and not (shutil.which(build[0]) and subprocess.run(build, capture_output=True).returncode == 0):
        pytest.skip("cannot build a locale with a decimal comma")
    command, variables = (
        [sys.executable, "-c", NEIGHBOR, *["de"] * comma],
        os.environ | {"LOCPATH": str(tmp_path)},
    )
    done = subprocess.run(command, capture_output=True, text=True, env=variables if comma else None)
    assert done.returncode == 0, done.stderr
    assert "build time" not in done.stdout + done.stderr
