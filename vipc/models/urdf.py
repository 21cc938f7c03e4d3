"""Read a fixed-base URDF into a plain description, exactly as it is written."""

import math
import os
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from vipc import limits
from vipc.checks import Array
from vipc.errors import InputError, unknown
from vipc.files import read_bytes

JOINT_TYPES = ("revolute", "continuous", "prismatic", "fixed")
_SHAPE_SIZES = {"box": {"size": 3}, "sphere": {"radius": 1}, "mesh": {"scale": 3}} | {
    kind: {"radius": 1, "length": 1} for kind in ("cylinder", "capsule")
}


@dataclass(frozen=True)
class Shape:
    """A piece of geometry; `kind` and `attributes` are the URDF's, with a mesh's path made absolute."""

    kind: str
    attributes: dict[str, str]
    pose: Array  # 4 x 4, in the link's frame
    color: Array | None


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
    """A limit that the file leaves out, or sets to zero, is infinite."""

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
    mimics: str | None


@dataclass(frozen=True)
class Robot:
    """`links` are in the file's order. `joints` are in depth-first order from the link `root`."""

    name: str
    root: str
    links: dict[str, Link]
    joints: tuple[Joint, ...]


def read_urdf(path: Any) -> Robot:
    content = read_bytes("URDF", path, limits.FILE_BYTES)
    try:
        return _robot(_document(content), Path(path).absolute().parent)
    except InputError as error:
        raise InputError(f"Cannot use the URDF {path}: {error}") from None


def _document(content: bytes) -> Element:
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        if b"<xacro:" not in content:
            raise InputError(f"it is not well-formed XML ({error}).") from None
        root = Element("xacro")
    if any("xacro" in e.tag or any("${" in value for value in e.attrib.values()) for e in root.iter()):
        raise InputError("it holds xacro macros. Expand them first: xacro robot.urdf.xacro > robot.urdf")
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # some exporters declare a default namespace
    if root.tag != "robot":
        raise InputError(f"its outermost element is <{root.tag}>, not <robot>.")
    return root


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
    if (inertial := element.find("inertial")) is not None:
        (mass,) = _numbers(_child(inertial, "mass"), "value", 1)
        pose, entries = _pose(inertial), _child(inertial, "inertia")
        for row, column in zip(*np.triu_indices(3), strict=True):
            key, default = f"i{'xyz'[row]}{'xyz'[column]}", None if row == column else "0"
            inertia[row, column] = inertia[column, row] = _numbers(entries, key, 1, default)[0]
    if mass < 0:
        raise InputError(f"its mass is {mass:g}; it must not be negative.")
    visuals, collisions = (
        tuple(shape for part in element.findall(tag) for shape in _shapes(part, folder, colors))
        for tag in ("visual", "collision")
    )
    return Link(name, float(mass), pose[:3, 3], pose[:3, :3] @ inertia @ pose[:3, :3].T, visuals, collisions)


def _shapes(element: Element, folder: Path, colors: dict[Any, Element]) -> Iterator[Shape]:
    color = None
    if (material := element.find("material")) is not None:
        entry = next(material.iter("color"), colors.get(material.get("name")))
        color = None if entry is None else _numbers(entry, "rgba", 4)
    for shape in element.findall("geometry/*"):
        if shape.tag not in _SHAPE_SIZES:  # other simulators' own shapes do not affect the dynamics
            continue
        attributes = {
            key: " ".join(map(str, _numbers(shape, key, count, "1 1 1" if key == "scale" else None)))
            for key, count in _SHAPE_SIZES[shape.tag].items()
        }
        if shape.tag == "mesh":
            attributes["filename"] = _find_mesh(shape.get("filename", ""), folder)
        yield Shape(shape.tag, attributes, _pose(element), color)


def _find_mesh(name: str, folder: Path) -> str:
    path = name.strip().replace("\\", "/")
    folders, tails = [folder, *folder.parents], [path]
    if path.startswith("file://"):
        tails = [unquote(path.removeprefix("file://"))]
    elif path.startswith(("package://", "model://")):
        path = path.partition("://")[2]
        tails = [path, path.partition("/")[2]]  # a downloaded package's folder often has another name
        folders += [
            Path(entry) for entry in os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep) if entry
        ]
    for candidate in (place / tail for place in folders for tail in tails):
        if os.path.isfile(candidate):
            return str(candidate)
    raise InputError(
        f"the mesh {name!r} is missing; looked in {folder} and the folders above it. Put the file there, "
        "add its package's parent folder to ROS_PACKAGE_PATH, or remove the element: dynamics need no mesh."
    )


def _joint(name: str, element: Element) -> Joint:
    kind = element.get("type", "")
    if kind not in JOINT_TYPES:
        raise InputError(f"its type {kind!r} is not supported. Use one of: {', '.join(JOINT_TYPES)}.")
    axis = np.array([1.0, 0.0, 0.0]) if kind == "fixed" else _numbers(element.find("axis"), "xyz", 3, "1 0 0")
    if not (length := math.hypot(*axis)):
        raise InputError('its axis is zero. Give a direction, such as <axis xyz="0 0 1"/>.')
    lower, upper, effort = (
        float(_numbers(element.find("limit"), key, 1, "0", infinite=True)[0])
        for key in ("lower", "upper", "effort")
    )
    damping, friction = (
        float(_numbers(element.find("dynamics"), key, 1, "0")[0]) for key in ("damping", "friction")
    )
    if kind in ("continuous", "fixed") or lower == upper == 0:
        lower, upper = -math.inf, math.inf
    if lower > upper:
        raise InputError(f"its lower limit {lower:g} is above its upper limit {upper:g}.")
    if min(damping, friction) < 0:
        raise InputError(f"its damping ({damping:g}) and friction ({friction:g}) must not be negative.")
    parent, child = (_child(element, tag).get("link", "") for tag in ("parent", "child"))
    mimics = next((mimic.get("joint") for mimic in element.findall("mimic")), None)
    effort = effort if effort > 0 else math.inf
    return Joint(
        name,
        kind,
        parent,
        child,
        _pose(element),
        axis / length,
        lower,
        upper,
        effort,
        damping,
        friction,
        mimics,
    )


def _child(element: Element, tag: str) -> Element:
    if (child := element.find(tag)) is None:
        raise InputError(f"<{element.tag}> has no <{tag}>.")
    return child


def _numbers(
    element: Element | None, key: str, count: int, default: str | None = None, *, infinite: bool = False
) -> Array:
    element = Element("") if element is None else element
    text = element.get(key, default)
    try:
        values = np.array([float(word) for word in (text or "").split()])
    except ValueError:
        values = np.empty(0)
    if len(values) != count or not (np.abs(values) <= (math.inf if infinite else 1e30)).all():
        wanted = (
            "a finite number such as 0.5" if count == 1 else f"{count} finite numbers separated by spaces"
        )
        raise InputError(f"{key} in <{element.tag}> must be {wanted}, got {reprlib.repr(text)}.")
    return values


def _pose(element: Element) -> Array:
    origin = element.find("origin")
    roll, pitch, yaw = _numbers(origin, "rpy", 3, "0 0 0")
    x, y, z = np.eye(3)
    pose = turned(z, yaw) @ turned(y, pitch) @ turned(x, roll)
    pose[:3, 3] = _numbers(origin, "xyz", 3, "0 0 0")
    return pose


def turned(axis: Array, angle: float) -> Array:
    """The 4 x 4 pose after a turn about a unit axis."""
    x, y, z = axis
    cross = np.array([[0, -z, y, 0], [z, 0, -x, 0], [-y, x, 0, 0], [0, 0, 0, 0]])
    return np.eye(4) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross
