from pathlib import Path

import numpy as np
import pytest

from vipc.models.rigid_body import RigidBodyModel
from vipc.models.rigid_body_kernels import newton_euler, parameter_slopes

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
    slopes, nudged = np.full((2, len(model.theta), model.joints), np.nan)
    parameter_slopes(model.body(), model.theta, q, v, a, slopes)
    for theta, force in zip(model.theta + np.eye(len(model.theta)), nudged, strict=True):
        newton_euler(model.body(), theta, q, v, a, force)
    np.testing.assert_allclose(slopes, nudged - model.inverse_dynamics(q, v, a), atol=1e-10)


def test_compensation_leaves_only_the_weight_of_an_unknown_payload():
    model = RigidBodyModel.from_urdf(SCARA, payload=1, gravity_compensation=True)
    rest = model.linkage.home, np.zeros(4), np.zeros(4)
    np.testing.assert_allclose(model.inverse_dynamics(*rest), 0, atol=1e-12)
    model.theta[0] = 3
    np.testing.assert_allclose(model.inverse_dynamics(*rest), [0, 0, -2 * 9.81, 0], atol=1e-12)


def test_mass_scale_and_parameters():
    light, heavy = (RigidBodyModel.from_urdf(SCARA, mass_scale=scale) for scale in (1, 2))
    np.testing.assert_allclose(heavy.mass_matrix(0.3), 2 * light.mass_matrix(0.3))
    assert light.parameters[0] == ("payload", 0, pytest.approx(1.6), 0, np.inf, True)
    assert light.theta.tolist() == [0, 0.4, 0.2, 2, 0.02, 0, 0, 0, 0]
    assert all(parameter.spread > 0 for parameter in light.parameters)
