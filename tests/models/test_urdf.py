import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vipc.errors import InputError
from vipc.models.rigid_body import RigidBodyModel
from vipc.models.urdf import read_urdf

SCARA = Path(__file__).parents[2] / "envs" / "scara.urdf"
TEXT = SCARA.read_text()
BOX = '<box size="0.5 0.1 0.06"/>'


def edited(folder, old, new):
    assert old in TEXT
    path = folder / "robot.urdf"
    path.write_text(TEXT.replace(old, new), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</robot>", "", "not well-formed XML.*line"),
        ("robot", "sdf", "<sdf>, not <robot>"),
        (BOX, "<xacro:arm/>", "Expand them"),
        ('value="4"', 'value="${mass}"', "Expand them"),
        ("<robot ", '<robot version="2.0" ', "version 2.0"),
        ("<origin ", '<origin quat_xyzw="1 0 0 0" ', 'version="1.1"'),
        ('value="2.4"', 'value="2,4"', "link 'forearm': value in <mass> .* got '2,4'"),
        ('value="2.4"', 'value="nan"', "finite"),
        ('izz="0.00141"', 'izz="0"', "no inertia about joint 'wrist'"),
        ('izz="0.00141"', 'izz="-1"', "negative moment"),
        ("continuous", "floating", "joint 'wrist': its type 'floating'"),
        ('xyz="0 0 -1"', 'xyz="0 0 0"', "axis is zero"),
        ('<parent link="quill"/>', '<parent link="quil"/>', "Did you mean 'quill'"),
        ('<parent link="column"/>', '<parent link="tool"/>', "loop"),
        ('<child link="tool"/>', '<child link="quill"/>', "two joints"),
        ("</robot>", '<link name="stray"/></robot>', "'stray'"),
        ('name="elbow"', 'name="lift"', "name of its own"),
    ],
)
def test_a_faulty_file_names_its_fault(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        RigidBodyModel.from_urdf(edited(tmp_path, old, new))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "nowhere.urdf"}, "nowhere.urdf: No such file"),
        ({"joints": ["elbo"]}, "Did you mean 'elbow'"),
        ({"joints": ["lift", "lift"]}, "2 times"),
        ({"joints": []}, "0 joints"),
        ({"home": {"lift": 1}}, "'lift' at 1, outside"),
        ({"home": [0, 0]}, "list of 4"),
        ({"payload": -1}, "payload must be zero or positive"),
    ],
)
def test_a_faulty_argument_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        RigidBodyModel.from_urdf(**{"path": SCARA, **arguments})


@pytest.mark.parametrize(
    "name", ["../meshes/a.stl", "package://arm/meshes/a.stl", "package://x/meshes/a.stl", "{}"]
)
def test_meshes_are_found(tmp_path, name):
    mesh = tmp_path / "arm" / "meshes" / "a.stl"
    for folder in (mesh.parent, tmp_path / "arm" / "urdf"):
        folder.mkdir(parents=True)
    mesh.touch()
    robot = read_urdf(edited(folder, BOX, f'<mesh filename="{name.format(mesh.as_uri())}"/>'))
    assert mesh.samefile(robot.links["upper_arm"].visuals[0].mesh)


def test_a_mesh_on_a_windows_drive_is_found(tmp_path):
    mesh = tmp_path / "a b.stl" if tmp_path.drive else tmp_path / "C:" / "a b.stl"
    mesh.parent.mkdir(exist_ok=True)
    mesh.touch()
    uri = mesh.as_uri() if tmp_path.drive else "file:///C:/a%20b.stl"
    assert mesh.samefile(
        read_urdf(edited(tmp_path, BOX, f'<mesh filename="{uri}"/>')).links["upper_arm"].visuals[0].mesh
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("</robot>", "<!-- ---- --></robot>"),
        ("</robot>", '<gazebo><sensor:camera a:b="${c}">R&D &nbsp;</sensor:camera></gazebo></robot>'),
        ("<?xml", "\n<!-- first -->\n<?xml"),
        ('" izz=', '"izz='),
        (BOX, '<mesh filename="missing.stl"/>'),
        (BOX, "<box/>"),
        (
            "</robot>",
            '<link name="a"><inertial/></link><joint name="a" type="fixed">'
            '<parent link="tool"/><child link="a"/></joint></robot>',
        ),
    ],
)
def test_sloppiness_that_urdfdom_forgives_changes_nothing(tmp_path, old, new):
    sloppy, clean = map(RigidBodyModel.from_urdf, (edited(tmp_path, old, new), SCARA))
    np.testing.assert_array_equal(sloppy.mass_matrix(0.3), clean.mass_matrix(0.3))


@pytest.mark.parametrize(
    "limit", ["", '<limit lower="0" upper="0" effort="0"/>', '<limit lower="1" upper="-1"/>']
)
def test_missing_zero_and_reversed_limits_are_no_limits(tmp_path, limit):
    path = edited(tmp_path, '<limit lower="-0.6" upper="2.6" effort="30" velocity="6"/>', limit)
    elbow = read_urdf(path).joints[1]
    assert (elbow.lower, elbow.upper, elbow.effort) == (-np.inf, np.inf, np.inf)


PIECES = re.split(r'("[^"]*"|<[^<>"]*>)', TEXT)
VALUES = ["", '""', '"0"', '"-1"', '"1e308"', '"inf"', '"0 0 0"', '"1e30 1e-320 0"', '"tool"', '"fixed"', "<"]


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(st.dictionaries(st.sampled_from(range(1, len(PIECES), 2)), st.sampled_from(VALUES), max_size=2))
def test_any_edit_gives_a_model_or_an_input_error(tmp_path_factory, edits):
    path = tmp_path_factory.getbasetemp() / "fuzzed.urdf"
    path.write_text("".join(edits.get(i, piece) for i, piece in enumerate(PIECES)))
    try:
        model = RigidBodyModel.from_urdf(path)
    except InputError:
        return
    assert np.isfinite(model.mass_matrix(model.linkage.home)).all()
