import copy
import gc
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from vipc.envs.arms import IiwaEnv, ManipulatorEnv, PandaEnv
from vipc.envs.imperfections import Collision, Friction, Payload
from vipc.errors import InputError, MissingExtraError

pybullet = pytest.importorskip("pybullet")
SCARA = Path(__file__).parents[2] / "envs" / "scara.urdf"


def scara(**arguments):
    return ManipulatorEnv(SCARA, **arguments)


def lift(**arguments):
    """1.6 kg on a slide that points down."""
    return scara(**{"joints": ["lift"], "damping": 0, "gravity_compensation": True, **arguments})


ARMS = pytest.mark.parametrize("make", [PandaEnv, IiwaEnv, scara])


def states(env, actions, reset=True):
    if reset:
        env.reset(seed=0)
    return np.array([env.step(np.array(action, float))[4]["state"] for action in actions])


def wild_actions(env, count=300):
    """Enough to throw the arm against its joint limits."""
    signs = np.random.default_rng(0).uniform(-1, 1, (count // 100, env.task.inputs))
    return np.repeat(signs, 100, axis=0) * env.task.action_limit / 4


def moving_state(make, **arguments):
    home = make(**arguments).home
    rng = np.random.default_rng(0)
    return np.concatenate([home + rng.uniform(-0.2, 0.2, len(home)), rng.uniform(0.3, 1, len(home))])


def clients():
    gc.collect()
    return sum(map(pybullet.isConnected, range(1024)))


@ARMS
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"payload": 2, "mass_scale": 1.3},
        {"payload": 2, "nominal": {"payload": 0.5}, "gravity_compensation": True},
    ],
)
def test_inverse_then_forward_dynamics_round_trips(make, arguments):
    start = moving_state(make)
    env = make(initial_state=start, damping=0, action_limit=np.inf, **arguments)
    q, v = start.reshape(2, -1)
    wanted = np.linspace(-1, 1, len(q))
    force = env.true_model(arguments.get("payload", 0)).inverse_dynamics(q, v, wanted)
    np.testing.assert_allclose((states(env, [force])[0, len(q) :] - v) / env.dt, wanted, atol=1e-7)


def test_a_tree_with_skew_axes_and_an_impossible_inertia_round_trips(tmp_path):
    text = SCARA.read_text().replace('<parent link="quill"/>', '<parent link="upper_arm"/>')
    text = text.replace('xyz="0 0 1"', 'xyz="1 0 0"', 1).replace('xyz="0 0 1"', 'xyz="1 -2 0.5"')
    path = tmp_path / "tree.urdf"
    path.write_text(text.replace('izz="0.0302" ixy="0"', 'izz="0.3" ixy="0.002"'))
    env = ManipulatorEnv(path, joints=["wrist", "lift", "shoulder", "elbow"], damping=0)
    force = env.task.model.inverse_dynamics(env.home, np.zeros(4), [1, 2, 3, 4])
    np.testing.assert_allclose(states(env, [force])[0, 4:] / env.dt, [1, 2, 3, 4], atol=1e-7)


def test_chosen_joints_in_any_order_move_as_in_the_original_file():
    import pybullet_data

    env = IiwaEnv(joints=["lbr_iiwa_joint_4", "lbr_iiwa_joint_2"], damping=0)
    client = pybullet.connect(pybullet.DIRECT)
    path, flags = pybullet_data.getDataPath() + "/kuka_iiwa/model.urdf", pybullet.URDF_USE_INERTIA_FROM_FILE
    body = pybullet.loadURDF(path, useFixedBase=True, flags=flags, physicsClientId=client)
    pybullet.setGravity(0, 0, -9.81, client)
    wanted = [0, -2.0, 0, 1.0, 0, 0, 0]
    force = pybullet.calculateInverseDynamics(body, list(env.ready_pose.values()), [0] * 7, wanted, 0, client)
    pybullet.disconnect(client)
    np.testing.assert_allclose(states(env, [[force[3], force[1]]])[0, 2:] / env.dt, [1, -2], atol=1e-6)


@ARMS
@pytest.mark.parametrize("dt", [1 / 1000, 1 / 240, 1 / 100])
@pytest.mark.parametrize("coulomb", [None, 0.1])
def test_prediction_agrees_with_the_step(make, dt, coulomb):
    start = moving_state(make)
    env = make(dt=dt, initial_state=start, coulomb=coulomb)
    q, v = start.reshape(2, -1)
    force = env.task.model.inverse_dynamics(q, v, np.linspace(-1, 1, len(q)))
    position, velocity = np.abs(states(env, [force])[0] - env.task.model.predict(start, force, dt)).reshape(
        2, -1
    )
    # PyBullet's integrator is of first order, at steps of up to 1 ms.
    assert position.max() < 1e-3 * dt
    assert velocity.max() < 0.1 * dt


@pytest.mark.parametrize("arguments", [{}, {"damping": 50}, {"coulomb": 5}])
def test_friction_only_takes_energy_at_any_period(arguments):
    env = IiwaEnv(dt=1 / 240, gravity_compensation=True, initial_state=moving_state(IiwaEnv), **arguments)
    path = states(env, np.zeros((60, 7)))
    energy = np.array([x[7:] @ env.task.model.mass_matrix(x[:7]) @ x[7:] for x in path])
    assert (np.diff(energy) < 1e-12).all()


def test_a_torque_acts_on_every_substep_and_is_clipped_to_the_effort_limit():
    env = lift(dt=0.01)
    env.reset()
    info = env.step(np.array([1e4]))[4]
    assert info["action"] == [150]
    assert info["state"][1] == pytest.approx(150 / 1.6 * 0.01)


def test_the_speed_clamp_terminates():
    env = scara(joints=["wrist"])
    env.reset()
    ended = next(step for step in (env.step(np.array([5.0])) for _ in range(200)) if step[2])
    assert ended[4]["state"][1] == 100


def test_joint_limits_stop_the_arm():
    assert states(lift(gravity_compensation=False), np.zeros((1500, 1)))[-1, 0] == pytest.approx(
        0.35, abs=1e-3
    )


def test_a_payload_is_picked_up_and_put_down():
    path = states(lift(imperfections=Payload(0.4, start=0.01, end=0.02)), np.zeros((30, 1)))
    np.testing.assert_allclose(path[[9, 19, 29], 1], np.array([0, 1, 1]) * 9.81 * 0.4 / 2 * 0.01, atol=1e-9)


@pytest.mark.parametrize(
    ("friction", "force", "speed"),
    [
        (Friction(coulomb=2), 1.9, 0),
        (Friction(coulomb=2), 3.6, 0.1),
        (Friction(viscous=16), 16, 1 - np.exp(-1)),
        (Friction(viscous=1e5, coulomb=2), 12, 1e-4),
    ],
)
def test_friction_follows_its_law(friction, force, speed):
    path = states(lift(imperfections=friction), np.full((100, 1), force))
    assert path[-1, 1] == pytest.approx(speed, rel=1e-5, abs=1e-10)


def test_coulomb_friction_holds_coupled_joints_at_rest():
    env = IiwaEnv(gravity_compensation=True, imperfections=Friction(coulomb=1))
    path = states(env, np.tile([0.9, -0.9, -0.9, 0.9, 0.9, -0.9, 0.9], (100, 1)))
    np.testing.assert_allclose(path[-1], env.initial_state, atol=1e-8)


def test_a_collision_holds_the_arm():
    path = states(PandaEnv(imperfections=Collision(start=0.01, end=0.02)), np.zeros((30, 7)))
    assert (path[10:20, :7] == path[9, :7]).all()
    assert not path[10:20, 7:].any()
    assert path[20, 7:].any()


def test_what_is_told_can_differ_from_the_truth():
    env = scara(payload=2, mass_scale=2, damping=1, nominal={"payload": 1, "mass_scale": 3})
    assert env.task.model.mass_matrix(env.home)[2, 2] == pytest.approx(3 * 1.6 + 1)
    assert env.true_model(2).mass_matrix(env.home)[2, 2] == pytest.approx(2 * 1.6 + 2)
    assert env.task.model.damping.tolist() == [1] * 4


def test_the_pandas_inertia_is_what_pybullet_computes_from_its_shapes():
    import pybullet_data

    env = PandaEnv()
    client = pybullet.connect(pybullet.DIRECT)
    path = pybullet_data.getDataPath() + "/franka_panda/panda.urdf"
    body = pybullet.loadURDF(path, useFixedBase=True, physicsClientId=client)
    expected = np.array(pybullet.calculateMassMatrix(body, [*env.home, 0.02, 0.02], physicsClientId=client))
    pybullet.disconnect(client)
    # PyBullet pads each shape with a collision margin.
    np.testing.assert_allclose(
        env.task.model.mass_matrix(env.home).diagonal(), expected.diagonal()[:7], rtol=0.1
    )


@pytest.mark.parametrize("make", [PandaEnv, IiwaEnv])
def test_an_expression_is_an_offset_from_the_ready_pose(make):
    env = make(reference="sin(t)")
    np.testing.assert_allclose(env.reference(np.pi / 2), env.home + 1)
    assert str(env.reference) == "sin(t)"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PandaEnv(reference="1.5 sin(t)"), "'panda_joint4' to -3.5, outside its limits"),
        (lambda: lift(initial_state=[1, 0]), "initial_state takes joint 'lift' to 1"),
        (lambda: PandaEnv(joints=["panda_joint8"]), "Unknown movable joint"),
        (lambda: PandaEnv(urdf=SCARA), "Unknown environment argument 'urdf'"),
        (ManipulatorEnv, "urdf="),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_without_pybullet_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pybullet", None)
    with pytest.raises(MissingExtraError, match=r"\[arm\]"):
        scara(physics="bullet")


@ARMS
def test_reused_copied_and_interleaved_arms_equal_a_fresh_one(make):
    arguments = {"imperfections": [Payload(1, start=0.05), Friction(coulomb=0.1)]}
    env, other = make(**arguments), make(**arguments)
    actions = wild_actions(env, 600)
    fresh = states(env, actions)
    env.reset(seed=0)
    other.reset(seed=0)
    for action, expected in zip(actions[:300], fresh, strict=False):
        other.step(-action)
        assert (env.step(action)[4]["state"] == expected).all()
    other.close()
    other.close()
    for twin in (copy.deepcopy(env), pickle.loads(pickle.dumps(env)), env):  # noqa: S301
        np.testing.assert_array_equal(states(twin, actions[300:], reset=False), fresh[300:])
    np.testing.assert_array_equal(states(other, actions), fresh)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_and_clients_stay_flat():
    def use(environments, resets):
        for index in range(environments):
            env = lift(duration=0.01)
            for _ in range(resets):
                states(env, [[1]])
            if index % 2:  # the others are left to the garbage collector
                env.close()
        del env
        return clients(), int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before, after = use(20, 5), (use(200, 1), use(1, 1000))[1]
    assert after[0] == before[0]
    assert after[1] - before[1] < 30e6


@pytest.mark.parametrize("name", ["Panda", "Iiwa"])
@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
def test_gymnasium_accepts_it(name):
    check_env(gym.make(f"vipc/{name}-v0").unwrapped, skip_render_check=True)


@ARMS
def test_pictures_follow_the_arm_and_nothing_is_printed(make, capfd):
    env = make(render_mode="rgb_array")
    env.reset()
    first = env.render()
    states(env, wild_actions(env, 200))
    assert (first.shape, first.dtype) == ((360, 480, 3), np.uint8)
    assert (first != env.render()).mean() > 0.01
    env.close()
    assert capfd.readouterr().out == ""


WINDOWS = """
import sys, numpy as np
from vipc.envs.arms import ManipulatorEnv
first, second = (ManipulatorEnv(sys.argv[1], render_mode="human") for _ in range(2))
first.reset()
for _ in range(50):
    first.step(np.zeros(4))
try:
    second.reset()
except ValueError as error:
    print(error)
first.close()
second.reset()
"""


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs a virtual display")
def test_a_second_window_is_refused_until_the_first_closes():
    command = ["xvfb-run", "-a", sys.executable, "-c", WINDOWS, SCARA]
    lines = subprocess.run(
        command, capture_output=True, text=True, check=True, timeout=120
    ).stdout.splitlines()
    assert [line[:31] for line in lines if "PyBullet" in line] == ["PyBullet allows one window per "]


@pytest.mark.skipif(sys.platform != "linux", reason="only X11 can lack a display")
def test_a_window_without_a_display_is_refused(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(InputError, match="needs a display"):
        scara(render_mode="human").reset()
