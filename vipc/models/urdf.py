"""Read a fixed-base URDF into a plain description, exactly as it is written."""

import math
import reprlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from vipc import limits
from vipc.checks import Array
from vipc.errors import InputError, unknown
from vipc.files import read_bytes
from vipc.models.shapes import Shape, shapes_of
from vipc.models.urdf_text import child, document, numbers_of, pose_of

JOINT_TYPES = ("revolute", "continuous", "prismatic", "fixed")


class Mimic(NamedTuple):
    leader: str
    multiplier: float = 1.0
    offset: float = 0.0

    def at(self, leader_position: float) -> float:
        return self.multiplier * leader_position + self.offset


@dataclass(frozen=True)
class Link:
    name: str
    mass: float
    center: Array  # of mass, in the link's frame
    inertia: Array  # about the center of mass, along the link's axes
    visuals: tuple[Shape, ...]
    collisions: tuple[Shape, ...]


@dataclass(frozen=True)
class Joint:
    """A limit that the file leaves out, sets to zero or gives the wrong way round is infinite."""

    name: str
    kind: str
    parent: str
    child: str
    pose: Array  # 4 x 4, of the child in the parent's frame at position zero
    axis: Array
    lower: float
    upper: float
    effort: float
    damping: float
    friction: float
    mimic: Mimic | None


@dataclass(frozen=True)
class Robot:
    """`links` are in the file's order. `joints` are in depth-first order from the link `root`."""

    name: str
    root: str
    links: dict[str, Link]
    joints: tuple[Joint, ...]

    @cached_property
    def movable(self) -> dict[str, Joint]:
        return {joint.name: joint for joint in self.joints if joint.kind != "fixed"}


def read_urdf(path: Any) -> Robot:
    content = read_bytes("URDF", path, limits.FILE_BYTES)
    try:
        return _robot(document(content), Path(path).absolute().parent)
    except InputError as error:
        raise InputError(f"Cannot use the URDF {path}: {error}") from None


def _robot(root: Element, folder: Path) -> Robot:
    colors = {m.get("name"): color for m in root.iter("material") if (color := m.find("color")) is not None}
    parts: dict[str, dict[str, Any]] = {"link": {}, "joint": {}}
    for element in root:
        if element.tag in parts:
            name = element.get("name")
            if not name or name in parts[element.tag]:
                raise InputError(f"every <{element.tag}> needs a name of its own; found name={name!r}.")
            try:
                part = (
                    _link(name, element, folder, colors) if element.tag == "link" else _joint(name, element)
                )
            except InputError as error:
                raise InputError(f"{element.tag} {name!r}: {error}") from None
            parts[element.tag][name] = part
    links = parts["link"]
    base, joints = _tree(links, list(parts["joint"].values()))
    return Robot(root.get("name", "robot"), base, links, joints)


def _tree(links: dict[str, Link], joints: list[Joint]) -> tuple[str, tuple[Joint, ...]]:
    """The root link, and the joints in depth-first order."""
    below: dict[str, list[Joint]] = {name: [] for name in links}
    children = set()
    for joint in reversed(joints):
        for name in (joint.parent, joint.child):
            if name not in links:
                raise InputError(f"joint {joint.name!r}: {unknown('link', name, links)}")
        if joint.child in children:
            raise InputError(
                f"link {joint.child!r} is the child of two joints; closed loops are not supported."
            )
        children.add(joint.child)
        below[joint.parent].append(joint)
    roots = [name for name in links if name not in children]
    if len(roots) != 1:
        raise InputError(
            f"exactly one link, the base, must have no parent joint; found {reprlib.repr(roots)}."
        )
    ordered, waiting = [], below[roots[0]]
    while waiting:
        ordered.append(waiting.pop())
        waiting += below[ordered[-1].child]
    if len(ordered) < len(joints):
        raise InputError("some joints form a loop that is not connected to the base.")
    return roots[0], tuple(ordered)


def _link(name: str, element: Element, folder: Path, colors: dict[Any, Element]) -> Link:
    mass, pose, inertia = 0.0, np.eye(4), np.zeros((3, 3))
    if (inertial := element.find("inertial")) is not None and inertial.find("*") is not None:
        (mass,) = numbers_of(child(inertial, "mass"), "value", 1)
        pose, entries = pose_of(inertial), inertial.find("inertia")
        for row, column in zip(*np.triu_indices(3), strict=True):
            key, needed = f"i{'xyz'[row]}{'xyz'[column]}", row == column and entries is not None
            inertia[row, column] = inertia[column, row] = numbers_of(
                entries, key, 1, None if needed else "0"
            )[0]
    if mass < 0:
        raise InputError(f"its mass is {mass:g}; it must not be negative.")
    visuals, collisions = (
        tuple(shape for part in element.findall(tag) for shape in shapes_of(name, part, folder, colors))
        for tag in ("visual", "collision")
    )
    return Link(name, float(mass), pose[:3, 3], pose[:3, :3] @ inertia @ pose[:3, :3].T, visuals, collisions)


def _joint(name: str, element: Element) -> Joint:
    kind = element.get("type", "")
    if kind not in JOINT_TYPES:
        raise InputError(f"its type {kind!r} is not supported. Use one of: {', '.join(JOINT_TYPES)}.")
    axis = (
        np.array([1.0, 0.0, 0.0]) if kind == "fixed" else numbers_of(element.find("axis"), "xyz", 3, "1 0 0")
    )
    if not (length := math.hypot(*axis)):
        raise InputError('its axis is zero. Give a direction, such as <axis xyz="0 0 1"/>.')
    lower, upper, effort = (
        float(numbers_of(element.find("limit"), key, 1, "0", infinite=True)[0])
        for key in ("lower", "upper", "effort")
    )
    damping, friction = (
        float(numbers_of(element.find("dynamics"), key, 1, "0")[0]) for key in ("damping", "friction")
    )
    if kind in ("continuous", "fixed") or lower == upper == 0 or lower > upper:
        lower, upper = -math.inf, math.inf
    if min(damping, friction) < 0:
        raise InputError(f"its damping ({damping:g}) and friction ({friction:g}) must not be negative.")
    parent, moved = (child(element, tag).get("link", "") for tag in ("parent", "child"))
    mimic = None
    if kind != "fixed" and (tag := element.find("mimic")) is not None:
        (multiplier,), (offset,) = numbers_of(tag, "multiplier", 1, "1"), numbers_of(tag, "offset", 1, "0")
        mimic = Mimic(tag.get("joint", ""), multiplier, offset)
    effort = effort if effort > 0 else math.inf
    return Joint(
        name,
        kind,
        parent,
        moved,
        pose_of(element),
        axis / length,
        lower,
        upper,
        effort,
        damping,
        friction,
        mimic,
    )
