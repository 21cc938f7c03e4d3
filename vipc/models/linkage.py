"""Reduce a robot's description to one rigid body per joint that moves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.errors import InputError
from vipc.models.joint_choice import controlled_joints, followers, home_positions
from vipc.models.shapes import Shape
from vipc.models.urdf import Joint, Link, Mimic, Robot
from vipc.models.urdf_text import turned

ROUND_OFF = 1e-9  # of a robot's largest moment of inertia; CAD exports leave negative ones below it


@dataclass(frozen=True)
class Segment:
    """A moving joint and all that it carries rigidly, in a frame whose z axis is the joint's axis.

    It moves by `ratio` times the controlled joint `driver`, which is itself unless it mimics one.
    """

    joint: Joint
    parent: int  # -1 is the base
    pose: Array  # 4 x 4, in the parent's frame where its driver is at zero
    link: Link
    driver: int
    ratio: float


@dataclass(frozen=True)
class Linkage:
    """A robot with its fixed and uncontrolled joints merged away. Its base frame is the world's.

    Attributes:
        segments: one per controlled joint, in the order of the state, and then those that mimic one.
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
    def joints(self) -> list[Joint]:
        """The controlled ones."""
        return [segment.joint for segment in self.segments[: len(self.home)]]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(joint.name for joint in self.joints)

    def column(self, attribute: str) -> Array:
        """One attribute of every controlled joint, such as "effort"."""
        return np.array([getattr(joint, attribute) for joint in self.joints])

    def carried_masses(self) -> Array:
        """Per segment, its own mass and that of all beyond it."""
        masses = np.array([segment.link.mass for segment in self.segments])
        for index in reversed(self.order):
            if (parent := self.segments[index].parent) >= 0:
                masses[parent] += masses[index]
        return masses

    def reflected(self, values: Any, power: int) -> Array:
        """Per controlled joint, the sum of the segments' values, each times a power of its gear ratio."""
        drivers, ratios = zip(*((segment.driver, segment.ratio) for segment in self.segments), strict=True)
        return np.bincount(drivers, np.abs(ratios) ** power * values)


def linkage_of(
    robot: Robot,
    joints: Sequence[str] | None = None,
    home: Any = None,
    ready: Mapping[str, float] | None = None,
) -> Linkage:
    """Lock every joint at its home position, but `joints` and those that mimic them.

    Args:
        joints: the names of those to control. A mimic joint among them follows no other.
        home: one position per controlled joint, or positions by name for any joints.
        ready: positions by name for the joints that `home` leaves out; else the middle of their range.
    """
    names = controlled_joints(robot, joints)
    positions = home_positions(robot, names, home, ready or {})
    moving = {name: Mimic(name) for name in names}
    moving |= {
        name: mimic
        for name, mimic in followers(robot, names).items()
        if mimic.leader in moving and mimic.multiplier
    }
    index = {name: i for i, name in enumerate(moving)}
    # For each link: the segment that it belongs to, and its pose in that segment's frame.
    placed = {robot.root: (-1, np.eye(4))}
    depth = {robot.root: (0, 0)}
    mounts = {}
    for joint in robot.joints:
        owner, pose = placed[joint.parent]
        if joint.name in index:
            alignment, offset = _z_onto(joint.axis), _motion(joint, moving[joint.name].offset)
            mounts[index[joint.name]] = (joint, owner, pose @ joint.pose @ offset @ alignment)
            placed[joint.child] = (index[joint.name], alignment.T)
        else:
            placed[joint.child] = (owner, pose @ joint.pose @ _motion(joint, positions.get(joint.name, 0.0)))
        depth[joint.child] = (depth[joint.parent][0] + (joint.name in names), depth[joint.parent][1] + 1)
    carried: dict[int, list[Link]] = {i: [] for i in range(-1, len(moving))}
    for name, (owner, pose) in placed.items():
        carried[owner].append(_moved(robot.links[name], pose))
    last = max(reversed(robot.links), key=depth.__getitem__)
    tip, pose = placed[last]
    largest = max(np.abs(link.inertia).max() for link in robot.links.values())
    return Linkage(
        tuple(
            Segment(*mounts[i], _merged(carried[i], largest), index[mimic.leader], mimic.multiplier)
            for i, mimic in enumerate(moving.values())
        ),
        tuple(mounts),
        np.array([positions[name] for name in names]),
        tip,
        _moved(robot.links[last], pose).center,
        tuple(shape for link in carried[-1] for shape in link.visuals),
    )


def point_inertia(mass: float, point: Array) -> Array:
    return mass * (point @ point * np.eye(3) - np.outer(point, point))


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


def _merged(links: list[Link], largest_moment: float) -> Link:
    name, mass = links[0].name, sum(link.mass for link in links)
    center = np.sum([link.mass * link.center for link in links], axis=0) / (mass or 1.0)
    inertia = np.sum(
        [link.inertia + point_inertia(link.mass, link.center - center) for link in links], axis=0
    )
    moments = np.linalg.eigvalsh(inertia)
    if moments[0] < -ROUND_OFF * max(moments[2], largest_moment):
        raise InputError(
            f"Link {name!r} has a negative moment of inertia ({moments[0]:g}). Correct its <inertia>."
        )
    return Link(name, mass, center, inertia, tuple(shape for link in links for shape in link.visuals), ())
