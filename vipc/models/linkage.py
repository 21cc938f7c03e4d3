"""Reduce a robot's description to one rigid body per controlled joint."""

import math
import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vipc import limits
from vipc.checks import Array, number, vector
from vipc.errors import InputError, unknown
from vipc.models.urdf import Joint, Link, Robot, Shape, turned


@dataclass(frozen=True)
class Segment:
    """A controlled joint and all that it carries rigidly, in a frame whose z axis is the joint's axis."""

    joint: Joint
    parent: int  # -1 is the base
    pose: Array  # 4 x 4, in the parent's frame at position zero
    link: Link


@dataclass(frozen=True)
class Linkage:
    """A robot with its fixed and uncontrolled joints merged away. Its base frame is the world's.

    Attributes:
        segments: one per controlled joint, in the order of the state.
        order: their indices, parents first.
        tip, tip_point: the segment that carries a payload, and where in its frame.
    """

    segments: tuple[Segment, ...]
    order: tuple[int, ...]
    home: Array
    tip: int
    tip_point: Array
    base_visuals: tuple[Shape, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(segment.joint.name for segment in self.segments)

    def column(self, attribute: str) -> Array:
        """One attribute of every joint, such as "effort"."""
        return np.array([getattr(segment.joint, attribute) for segment in self.segments])


def linkage_of(
    robot: Robot,
    joints: Sequence[str] | None = None,
    home: Any = None,
    ready: Mapping[str, float] | None = None,
) -> Linkage:
    """Lock every joint but `joints` at its home position.

    Args:
        joints: the names of those to control. By default all that move, except mimic joints and
            the joints they follow, which are nearly always a gripper.
        home: one position per controlled joint, or positions by name for any joints.
        ready: positions by name for the joints that `home` leaves out; else the middle of their range.
    """
    names = _controlled_joints(robot, joints)
    positions = _home_positions(robot, names, home, ready or {})
    index = {name: i for i, name in enumerate(names)}
    # For each link: the segment that it belongs to, and its pose in that segment's frame.
    placed = {robot.root: (-1, np.eye(4))}
    depth = {robot.root: (0, 0)}
    mounts = {}
    for joint in robot.joints:
        owner, pose = placed[joint.parent]
        if joint.name in index:
            alignment = _z_onto(joint.axis)
            mounts[index[joint.name]] = (joint, owner, pose @ joint.pose @ alignment)
            placed[joint.child] = (index[joint.name], alignment.T)
        else:
            placed[joint.child] = (owner, pose @ joint.pose @ _motion(joint, positions.get(joint.name, 0.0)))
        depth[joint.child] = (depth[joint.parent][0] + (joint.name in index), depth[joint.parent][1] + 1)
    carried: dict[int, list[Link]] = {i: [] for i in range(-1, len(names))}
    for name, (owner, pose) in placed.items():
        carried[owner].append(_moved(robot.links[name], pose))
    last = max(reversed(robot.links), key=depth.__getitem__)
    tip, pose = placed[last]
    return Linkage(
        tuple(Segment(*mounts[i], _merged(carried[i], names[i])) for i in range(len(names))),
        tuple(mounts),
        np.array([positions[name] for name in names]),
        tip,
        _moved(robot.links[last], pose).center,
        tuple(shape for link in carried[-1] for shape in link.visuals),
    )


def _point_inertia(mass: float, point: Array) -> Array:
    return mass * (point @ point * np.eye(3) - np.outer(point, point))


def _controlled_joints(robot: Robot, joints: Any) -> list[str]:
    movable = {joint.name: joint for joint in robot.joints if joint.kind != "fixed"}
    if joints is None:
        followed = {joint.mimics for joint in movable.values()}
        joints = [name for name, joint in movable.items() if not joint.mimics and name not in followed]
    joints = [joints] if isinstance(joints, str) else joints
    if not isinstance(joints, list | tuple):
        raise InputError(f"joints must be a list of joint names, got {reprlib.repr(joints)}.")
    for name in joints:
        if not isinstance(name, str) or name not in movable:
            raise unknown("movable joint", name, movable)
    if not 0 < 2 * len(joints) <= limits.STATES:
        raise InputError(
            f"The robot {robot.name!r} has {len(joints)} joints to control; it needs 1 to "
            f"{limits.STATES // 2}. Name its revolute, continuous or prismatic joints in joints=."
        )
    name, count = Counter(joints).most_common(1)[0]
    if count > 1:
        raise InputError(f"joints names {name!r} {count} times; name each joint once.")
    return list(joints)


def _home_positions(
    robot: Robot, names: list[str], home: Any, ready: Mapping[str, float]
) -> dict[str, float]:
    movable = {joint.name: joint for joint in robot.joints if joint.kind != "fixed"}
    if not isinstance(home, Mapping):
        home = {} if home is None else dict(zip(names, vector("home", home, len(names)), strict=True))
    positions = {
        name: (j.lower + j.upper) / 2 if j.upper - j.lower < math.inf else min(max(0.0, j.lower), j.upper)
        for name, j in movable.items()
    }
    for name, position in {**positions, **ready, **home}.items():
        if name not in movable:
            raise unknown("movable joint", name, movable)
        joint, positions[name] = movable[name], number(f"home of {name!r}", position)
        if not joint.lower <= positions[name] <= joint.upper:
            raise InputError(
                f"home puts joint {name!r} at {positions[name]:g}, "
                f"outside its limits {joint.lower:g} to {joint.upper:g}."
            )
    return positions


def _motion(joint: Joint, position: float) -> Array:
    if joint.kind != "prismatic":
        return turned(joint.axis, position)
    pose = np.eye(4)
    pose[:3, 3] = position * joint.axis
    return pose


def _z_onto(axis: Array) -> Array:
    x, y, z = axis
    across = math.hypot(x, y)
    return turned(np.array([-y, x, 0.0]) / across if across else np.eye(3)[0], math.atan2(across, z))


def _moved(link: Link, pose: Array) -> Link:
    """The link as seen from a frame in which it has this pose."""
    rotation = pose[:3, :3]
    return replace(
        link,
        center=rotation @ link.center + pose[:3, 3],
        inertia=rotation @ link.inertia @ rotation.T,
        visuals=tuple(replace(shape, pose=pose @ shape.pose) for shape in link.visuals),
    )


def _merged(links: list[Link], joint: str) -> Link:
    name, mass = links[0].name, sum(link.mass for link in links)
    if mass <= 0:
        raise InputError(
            f"Link {name!r}, which joint {joint!r} moves, has no mass. Give it an <inertial> with a positive "
            "mass in the URDF, or leave the joint out of joints=."
        )
    center = np.sum([link.mass * link.center for link in links], axis=0) / mass
    inertia = np.sum(
        [link.inertia + _point_inertia(link.mass, link.center - center) for link in links], axis=0
    )
    moments = np.linalg.eigvalsh(inertia)
    if moments[0] < -1e-9 * moments[2]:
        raise InputError(
            f"Link {name!r} has a negative moment of inertia ({moments[0]:g}). Correct its <inertia>."
        )
    return Link(name, mass, center, inertia, tuple(shape for link in links for shape in link.visuals), ())
