"""A linkage as a URDF that PyBullet reads the same everywhere. It has no collision shapes."""

import math
import re
from decimal import Decimal
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np

from vipc.checks import Array
from vipc.models.linkage import Linkage
from vipc.models.shapes import Shape
from vipc.models.urdf_text import turned

_FAR = 1e9  # stands for no limit, which a URDF's sliding joint cannot state


def hubs_of(linkage: Linkage) -> list[int]:
    """Per controlled joint, the heaviest segment that it drives, which gets its stops and its gears.

    PyBullet solves these one at a time, which takes too many rounds through a light link.
    """
    weights = linkage.carried_masses() * [segment.ratio**2 for segment in linkage.segments]
    drivers = np.array([segment.driver for segment in linkage.segments])
    return [int(np.where(drivers == joint, weights, -1).argmax()) for joint in range(len(linkage.joints))]


def write_urdf(folder: Path, linkage: Linkage, carries: bool, visible: bool) -> Path:
    """Its joints are "joint0" and so on, one per segment, and "payload" if it `carries` one."""
    robot = Element("robot", name="arm")

    def add_link(name: str, center: Array, inertia: Array, shapes: tuple[Shape, ...]) -> None:
        link = SubElement(robot, "link", name=name)
        inertial = SubElement(link, "inertial")
        _add_origin(inertial, principal(inertia)[1], center)
        SubElement(inertial, "mass", value="1")  # `weigh` sets the true values
        SubElement(inertial, "inertia", ixx="1", iyy="1", izz="1", ixy="0", ixz="0", iyz="0")
        for number, shape in enumerate(shapes if visible else ()):
            visual = SubElement(link, "visual")
            _add_origin(visual, shape.pose[:3, :3], shape.pose[:3, 3])
            attributes = {key: _text(values) for key, values in shape.sizes.items()}
            if shape.mesh:
                attributes["filename"] = _readable_mesh(shape.mesh, folder / f"{name}_{number}.stl")
            SubElement(SubElement(visual, "geometry"), shape.kind, attributes)
            if shape.color is not None:
                SubElement(
                    SubElement(visual, "material", name=f"{name}_{number}"), "color", rgba=_text(shape.color)
                )

    def add_joint(name: str, kind: str, parent: int, child: str, rotation: Array, point: Array) -> Element:
        joint = SubElement(robot, "joint", name=name, type=kind)
        SubElement(joint, "parent", link=f"link{parent}")
        SubElement(joint, "child", link=child)
        SubElement(joint, "axis", xyz="0 0 1")
        _add_origin(joint, rotation, point)
        return joint

    hubs = set(hubs_of(linkage))
    add_link("link-1", np.zeros(3), np.eye(3), linkage.base_visuals)
    for i, segment in enumerate(linkage.segments):
        link, given, pose = segment.link, segment.joint, segment.pose
        add_link(f"link{i}", link.center, link.inertia, link.visuals)
        driver = linkage.segments[segment.driver].joint
        span = (
            sorted([segment.ratio * driver.lower, segment.ratio * driver.upper])
            if i in hubs
            else [-np.inf, np.inf]
        )
        kind = (
            given.kind
            if given.kind == "prismatic"
            else "revolute"
            if np.isfinite(span).any()
            else "continuous"
        )
        joint = add_joint(f"joint{i}", kind, segment.parent, f"link{i}", pose[:3, :3], pose[:3, 3])
        if kind != "continuous":
            lower, upper = _text(np.clip(span, -_FAR, _FAR)).split()
            SubElement(joint, "limit", lower=lower, upper=upper, effort="0", velocity="0")
    if carries:
        add_link("payload", np.zeros(3), np.eye(3), ())
        add_joint("payload", "fixed", linkage.tip, "payload", np.eye(3), linkage.tip_point)
    indent(robot)  # PyBullet breaks long lines wherever they fall, also inside a name or a number
    ElementTree(robot).write(folder / "arm.urdf", encoding="utf-8")
    return folder / "arm.urdf"


def _readable_mesh(mesh: str, spare: Path) -> str:
    """PyBullet draws nothing of an STL file in text, so that is written to `spare` in binary."""
    content = Path(mesh).read_bytes() if mesh.lower().endswith(".stl") else b""
    is_binary = len(content) == 84 + 50 * int.from_bytes(content[80:84], "little")
    corners = [] if is_binary else re.findall(rb"vertex\s+(\S+)\s+(\S+)\s+(\S+)", content, re.IGNORECASE)
    if not corners:
        return mesh
    facets = np.zeros(len(corners) // 3, [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
    facets["corners"] = points = np.array(corners[: 3 * len(facets)], float).reshape(-1, 3, 3)
    normals = np.cross(points[:, 1] - points[:, 0], points[:, 2] - points[:, 0])
    facets["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
    spare.write_bytes(bytes(80) + len(facets).to_bytes(4, "little") + facets.tobytes())
    return str(spare)


def principal(inertia: Array) -> tuple[Array, Array]:
    """The principal moments, and their axes as a rotation."""
    moments, axes = np.linalg.eigh(inertia)
    return np.maximum(moments, 0.0), axes * np.sign(np.linalg.det(axes))


def _add_origin(element: Element, rotation: Array, point: Array) -> None:
    # Taking the yaw out first keeps the other two angles exact at a pitch of 90 degrees.
    yaw = math.atan2(rotation[1, 0], rotation[0, 0])
    rest = turned(np.eye(3)[2], -yaw)[:3, :3] @ rotation
    angles = [math.atan2(-rest[1, 2], rest[1, 1]), math.atan2(-rest[2, 0], rest[0, 0]), yaw]
    SubElement(element, "origin", xyz=_text(point), rpy=_text(angles))


def _text(values: Any) -> str:
    """As 333e-3, without a decimal point: PyBullet reads numbers in the locale, which may want a comma."""
    parts = (Decimal(repr(float(value))).as_tuple() for value in values)
    return " ".join(f"{'-' * sign}{''.join(map(str, digits))}e{exponent}" for sign, digits, exponent in parts)
