import re
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

from vipc.errors import InputError
from vipc.frozen import altered
from vipc.models.rigid_body import RigidBodyModel
from vipc.models.urdf import read_urdf

SCARA = Path(__file__).parents[2] / "envs" / "scara.urdf"


def random_tree(folder, size, branching):
    """Every joint type, with skew axes and rotated inertial frames."""
    rng = np.random.default_rng(size)

    def three():
        return " ".join(map(str, rng.uniform(-0.6, 0.6, 3)))

    parts = ['<link name="l0"/>']
    for i in range(1, size + 1):
        kind = ["fixed", "revolute", "prismatic", "continuous", "revolute"][i % 5]
        axis = rng.normal(size=3)
        parts.append(
            f"""<link name="l{i}"><inertial><origin xyz="{three()}" rpy="{three()}"/>
            <mass value="{rng.uniform(0.5, 2)}"/>
            <inertia ixx="0.03" iyy="0.04" izz="0.05" ixy="0.002" ixz="-0.004" iyz="0.001"/></inertial></link>
            <joint name="j{i}" type="{kind}"><origin xyz="{three()}" rpy="{three()}"/>
            <parent link="l{rng.integers(max(0, i - branching), i)}"/><child link="l{i}"/>
            <axis xyz="{" ".join(map(str, axis / np.linalg.norm(axis)))}"/>
            <limit lower="-1" upper="2" effort="50" velocity="1"/>
            <dynamics damping="0.3" friction="0.2"/></joint>"""
        )
    path = folder / "tree.urdf"
    path.write_text(f'<robot name="tree">{"".join(parts)}</robot>')
    return path


def assert_equals_pinocchio(path, model, tip=None):
    """Pinocchio keeps every joint; those that the model locks stay in the middle of their range."""
    pin = pytest.importorskip("pinocchio")
    full = pin.buildModelFromUrdf(str(path))
    if tip:
        frame = full.frames[full.getFrameId(tip[0])]
        payload = pin.Inertia(model.payload, np.array(tip[1]), np.zeros((3, 3)))
        full.appendBodyToJoint(frame.parentJoint, payload, frame.placement)
    data, rng = full.createData(), np.random.default_rng(0)
    columns = [full.joints[full.getJointId(name)].idx_v for name in model.linkage.names]
    for _ in range(3):
        q, v, a = np.zeros((3, full.nv))
        for joint in list(full.joints)[1:]:
            q[joint.idx_v] = (full.lowerPositionLimit + full.upperPositionLimit)[joint.idx_q] / 2
        q[columns], v[columns], a[columns] = motion = rng.uniform(-2, 2, (3, model.joints))
        configuration = pin.integrate(full, pin.neutral(full), q)
        friction = (full.damping * v + full.friction * np.tanh(v / 0.02))[columns]
        expected = pin.rnea(full, data, configuration, v, a)[columns] + friction
        np.testing.assert_allclose(model.inverse_dynamics(*motion), expected, rtol=1e-10, atol=1e-10)
        mass = pin.crba(full, data, configuration)[np.ix_(columns, columns)]
        np.testing.assert_allclose(model.mass_matrix(motion[0]), mass, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(("size", "branching"), [(1, 1), (6, 1), (12, 4), (45, 3)])
def test_trees_equal_pinocchio(tmp_path, size, branching):
    path = random_tree(tmp_path, size, branching)
    assert_equals_pinocchio(path, RigidBodyModel.from_urdf(path))


def test_quaternions_equal_pinocchio(tmp_path):
    path, rng = random_tree(tmp_path, 6, 2), np.random.default_rng(0)
    text = re.sub(
        'rpy="[^"]*"', lambda _: 'quat_xyzw="{} {} {} {}"'.format(*rng.normal(size=4)), path.read_text()
    )
    path.write_text(text.replace("<robot ", '<robot version="1.1" '))
    assert_equals_pinocchio(path, RigidBodyModel.from_urdf(path))


def assert_equals_geared_pinocchio(path, model):
    """Pinocchio moves every joint on its own, and the gears are applied here, from the file's text."""
    pin = pytest.importorskip("pinocchio")
    full, rng, robot = pin.buildModelFromUrdf(str(path)), np.random.default_rng(0), read_urdf(path)
    data, names = full.createData(), model.linkage.names

    def position(name, q):
        if name in names:
            return q[names.index(name)]
        joint = robot.movable.get(name)
        if joint and joint.mimic:
            return joint.mimic.multiplier * position(joint.mimic.leader, q) + joint.mimic.offset
        return (joint.lower + joint.upper) / 2 if joint and np.isfinite(joint.lower) else 0.0

    def spread(q):
        return np.array([position(name, q) for name in list(full.names)[1:]])

    gears = np.transpose([spread(row) - spread(0 * row) for row in np.eye(model.joints)])
    q, v, a = rng.uniform(-1, 1, (3, model.joints))
    configuration = pin.integrate(full, pin.neutral(full), spread(q))
    force = gears.T @ (pin.rnea(full, data, configuration, gears @ v, gears @ a) + full.damping * (gears @ v))
    np.testing.assert_allclose(model.inverse_dynamics(q, v, a), force, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(
        model.mass_matrix(q), gears.T @ pin.crba(full, data, configuration) @ gears, atol=1e-9
    )


@pytest.mark.parametrize("joints", [None, ["j9", "j1"], ["j1", "j2", "j7"]])
def test_mimic_joints_equal_pinocchio(tmp_path, joints):
    path = random_tree(tmp_path, 12, 2)
    text = path.read_text()
    for follower, leader, multiplier in [(2, 1, -1.5), (7, 2, 0.4), (3, 9, 2), (12, 11, 1)]:
        mimic = f'<mimic joint="j{leader}" multiplier="{multiplier}" offset="0.3"/>'
        text = text.replace(f'<child link="l{follower}"/>', f'<child link="l{follower}"/>{mimic}')
    path.write_text(text)
    model = RigidBodyModel.from_urdf(path, joints, coulomb=0)
    assert model.joints == len(joints or range(6))
    assert_equals_geared_pinocchio(path, model)


def example_robots():
    files = [file for each in metadata.distributions(name="example-robot-data") for file in each.files]
    return [
        pytest.param(file.locate(), id="/".join(file.parts[4:])) for file in files if file.suffix == ".urdf"
    ]


FAULTY = {
    "quadrotor_base": "0 joints",
    "iris_simple": "0 joints",
    "ur3": "exactly one link",  # it is empty
    "romeo_laas_small": "negative moment of inertia .-0.0027",
}


@pytest.mark.parametrize("path", example_robots())
def test_vendors_robots_equal_pinocchio(path):
    if path.stem in FAULTY:
        with pytest.raises(InputError, match=FAULTY[path.stem]):
            RigidBodyModel.from_urdf(path)
        return
    assert_equals_geared_pinocchio(path, RigidBodyModel.from_urdf(path, coulomb=0))
    free = [name for name, joint in read_urdf(path).movable.items() if not joint.mimic]
    if path.stem != "romeo":  # whose fingers have no mass
        assert_equals_geared_pinocchio(path, RigidBodyModel.from_urdf(path, free, coulomb=0))


def test_chosen_joints_in_any_order_equal_pinocchio(tmp_path):
    path = random_tree(tmp_path, 12, 2)
    assert_equals_pinocchio(path, RigidBodyModel.from_urdf(path, ["j9", "j2", "j11", "j3"]))


@pytest.mark.parametrize(
    ("name", "tip"),
    [
        ("kuka_iiwa/model.urdf", ("lbr_iiwa_link_7", [0, 0, 0.02])),
        ("franka_panda/panda.urdf", ("panda_grasptarget", [0.0, 0, 0])),
    ],
)
def test_bundled_arms_with_a_payload_equal_pinocchio(name, tip):
    path = Path(pytest.importorskip("pybullet_data").getDataPath(), name)
    model = RigidBodyModel.from_urdf(path, payload=1.5)
    assert model.joints == 7
    assert_equals_pinocchio(path, model, tip)


@pytest.mark.parametrize("compensated", [False, True])
def test_regressor_equals_finite_differences(tmp_path, compensated):
    model = RigidBodyModel.from_urdf(
        random_tree(tmp_path, 12, 4), payload=1, gravity_compensation=compensated
    )
    q, v, a = np.random.default_rng(1).uniform(-1, 1, (3, model.joints))
    v[0] = 0.01

    def regressor(query, state, given):
        return state, {"slopes": query.dynamics.regressor(query.theta, given.q, given.v, given.a)}

    slopes = model._ask(regressor, q=q[None], v=v[None], a=a[None])["slopes"][0]
    thetas = model.theta + np.eye(len(model.theta))
    nudged = np.array([altered(model, theta=theta).inverse_dynamics(q, v, a) for theta in thetas])
    np.testing.assert_allclose(slopes, nudged - model.inverse_dynamics(q, v, a), atol=1e-10)


def test_compensation_leaves_only_the_weight_of_an_unknown_payload():
    model = RigidBodyModel.from_urdf(SCARA, payload=1, gravity_compensation=True)
    rest = model.linkage.home, np.zeros(4), np.zeros(4)
    np.testing.assert_allclose(model.inverse_dynamics(*rest), 0, atol=1e-12)
    model = RigidBodyModel.from_urdf(SCARA, payload=3, gravity_compensation=True, compensated_payload=1)
    np.testing.assert_allclose(model.inverse_dynamics(*rest), [0, 0, -2 * 9.81, 0], atol=1e-12)


def test_mass_scale_and_parameters():
    light, heavy = (RigidBodyModel.from_urdf(SCARA, mass_scale=scale) for scale in (1, 2))
    np.testing.assert_allclose(heavy.mass_matrix(0.3), 2 * light.mass_matrix(0.3))
    assert light.parameters[0] == ("payload", 0, pytest.approx(1.6), 0, np.inf, True)
    assert light.theta.tolist() == [0, 0.4, 0.2, 2, 0.02, 0, 0, 0, 0]
    assert all(parameter.spread > 0 for parameter in light.parameters)
