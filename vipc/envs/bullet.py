"""A linkage in a PyBullet client of its own."""

import ctypes
import math
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np

from vipc.checks import Array
from vipc.errors import MissingExtraError
from vipc.models.linkage import Linkage
from vipc.models.urdf import Shape, turned

_FAR = 1e9  # stands for no limit, which a URDF's sliding joint cannot state


def import_pybullet() -> Any:
    try:
        import pybullet
    except ImportError:
        raise MissingExtraError.naming("Simulating an arm", "PyBullet", "arm") from None
    return pybullet


class BulletArm:
    """Connects and loads. The file that it loads is written from the linkage, and has no collision shapes.

    Attributes:
        joints: PyBullet's index of each controlled joint, in the linkage's order.
        payload_link: its index of the point that carries a payload, if `carries`.
    """

    def __init__(
        self, linkage: Linkage, *, carries: bool = False, visible: bool = False, window: bool = False
    ) -> None:
        self.api = api = import_pybullet()
        with quiet(visible), tempfile.TemporaryDirectory() as folder:
            self.client = client = api.connect(api.GUI if window else api.DIRECT)
            self.close = weakref.finalize(self, _disconnect, api, client, visible, os.getpid())
            path = Path(folder, "arm.urdf")
            ElementTree(_description(linkage, carries, visible)).write(path, encoding="utf-8")
            flags = api.URDF_USE_INERTIA_FROM_FILE
            self.body = body = api.loadURDF(str(path), useFixedBase=True, flags=flags, physicsClientId=client)
        count = api.getNumJoints(body, client)
        index = {api.getJointInfo(body, i, client)[1].decode(): i for i in range(count)}
        self.joints = [index[f"joint{i}"] for i in range(len(linkage.segments))]
        self.payload_link = index.get("payload")
        # Every joint loads with a motor that holds it still, and every link with air drag.
        off = [0.0] * len(self.joints)
        api.setJointMotorControlArray(
            body, self.joints, api.VELOCITY_CONTROL, forces=off, physicsClientId=client
        )
        for link in range(-1, count):
            api.changeDynamics(
                body, link, linearDamping=0, angularDamping=0, jointDamping=0, physicsClientId=client
            )

    def weigh(self, link: int | None, mass: float, inertia: Array) -> None:
        """Set a link's mass. Given in the file, an inertia that no solid could have would be dropped."""
        moments = _principal(inertia)[0].tolist()
        self.api.changeDynamics(
            self.body, link, mass=mass, localInertiaDiagonal=moments, physicsClientId=self.client
        )

    def place(self, state: Array) -> None:
        positions, velocities = state.reshape(2, -1).tolist()
        for joint, position, velocity in zip(self.joints, positions, velocities, strict=True):
            self.api.resetJointState(self.body, joint, position, velocity, self.client)


@contextmanager
def quiet(needed: bool = True) -> Iterator[None]:
    """Send what PyBullet's graphics code prints to standard error: standard output belongs to results."""
    if not needed or os.name != "posix":
        yield
        return
    flush = ctypes.CDLL(None).fflush
    flush(None)
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        flush(None)
        os.dup2(kept, 1)
        os.close(kept)


def _disconnect(api: Any, client: int, visible: bool, owner: int) -> None:
    if os.getpid() == owner and api.isConnected(client):  # a forked worker must not close its parent's window
        with quiet(visible):
            api.disconnect(client)


def _description(linkage: Linkage, carries: bool, visible: bool) -> Element:
    robot = Element("robot", name="arm")

    def add_link(name: str, center: Array, inertia: Array, shapes: tuple[Shape, ...]) -> None:
        link = SubElement(robot, "link", name=name)
        inertial = SubElement(link, "inertial")
        _add_origin(inertial, _principal(inertia)[1], center)
        SubElement(inertial, "mass", value="1")  # `weigh` sets the true values
        SubElement(inertial, "inertia", ixx="1", iyy="1", izz="1", ixy="0", ixz="0", iyz="0")
        for number, shape in enumerate(shapes if visible else ()):
            visual = SubElement(link, "visual")
            _add_origin(visual, shape.pose[:3, :3], shape.pose[:3, 3])
            SubElement(SubElement(visual, "geometry"), shape.kind, shape.attributes)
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

    add_link("link-1", np.zeros(3), np.eye(3), linkage.base_visuals)
    for i, segment in enumerate(linkage.segments):
        link, given, pose = segment.link, segment.joint, segment.pose
        add_link(f"link{i}", link.center, link.inertia, link.visuals)
        joint = add_joint(f"joint{i}", given.kind, segment.parent, f"link{i}", pose[:3, :3], pose[:3, 3])
        if given.kind != "continuous":
            lower, upper = str(max(given.lower, -_FAR)), str(min(given.upper, _FAR))
            SubElement(joint, "limit", lower=lower, upper=upper, effort="0", velocity="0")
    if carries:
        add_link("payload", np.zeros(3), np.eye(3), ())
        add_joint("payload", "fixed", linkage.tip, "payload", np.eye(3), linkage.tip_point)
    indent(robot)  # PyBullet breaks long lines wherever they fall, also inside a name or a number
    return robot


def _principal(inertia: Array) -> tuple[Array, Array]:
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
    return " ".join(str(float(value)) for value in values)
