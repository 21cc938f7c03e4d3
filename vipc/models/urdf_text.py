"""A URDF's elements and numbers, read as leniently as urdfdom reads them."""

import math
import re
import reprlib
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from vipc.checks import Array
from vipc.errors import InputError

NEWEST = (1, 2)
_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:]]>|\Z)", re.DOTALL)  # XML forbids "--" in one
_BARE_AMPERSAND = re.compile(rb"&(?!(?:amp|lt|gt|quot|apos|#\w+);)")
_TOUCHING_ATTRIBUTES = re.compile(rb'(="[^"<]*")(?=\w+=")')


def document(content: bytes) -> Element:
    """The element <robot>. Prefixes such as <sensor:camera> need no declaration."""
    content = _COMMENT.sub(lambda comment: b"\n" * comment[0].count(b"\n"), content)
    content = _TOUCHING_ATTRIBUTES.sub(rb"\1 ", _BARE_AMPERSAND.sub(b"&amp;", content))
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    try:
        parser.Parse(content.lstrip(), True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        skipped = content.removesuffix(content.lstrip()).count(b"\n")
        fault = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + skipped), str(error))
        raise InputError(f"it is not well-formed XML ({fault}).") from None
    root = builder.close()
    if root.tag != "robot":
        raise InputError(f"its outermost element is <{root.tag}>, not <robot>.")
    read = [each for part in root if part.tag in ("link", "joint") for each in part.iter()]
    if any("xacro" in each.tag for each in (*root, *read)) or any("${" in str(each.attrib) for each in read):
        raise InputError("it holds xacro macros. Expand them first: xacro robot.urdf.xacro > robot.urdf")
    _check_version(root)
    return root


def _check_version(root: Element) -> None:
    text = root.get("version", "1.0")
    version = tuple(map(int, re.findall(r"\d{1,9}", text)[:2]))
    if version > NEWEST:
        raise InputError(f"it has version {text}, and vipc reads up to {'.'.join(map(str, NEWEST))}.")
    if version < (1, 1) and root.find(".//origin[@quat_xyzw]") is not None:
        raise InputError(
            f'it has quat_xyzw, which urdfdom ignores in version {text}. Write <robot version="1.1" ...>.'
        )


def child(element: Element, tag: str) -> Element:
    if (found := element.find(tag)) is None:
        raise InputError(f"<{element.tag}> has no <{tag}>.")
    return found


def numbers_of(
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


def pose_of(element: Element) -> Array:
    """Of its <origin>, 4 x 4."""
    origin = element.find("origin")
    if origin is not None and "quat_xyzw" in origin.attrib:
        if "rpy" in origin.attrib:
            raise InputError("its <origin> has both rpy and quat_xyzw. Keep one.")
        *vector, scalar = numbers_of(origin, "quat_xyzw", 4)
        sine = math.hypot(*vector)
        pose = turned(np.divide(vector, sine or 1), 2 * math.atan2(sine, scalar))
    else:
        roll, pitch, yaw = numbers_of(origin, "rpy", 3, "0 0 0")
        x, y, z = np.eye(3)
        pose = turned(z, yaw) @ turned(y, pitch) @ turned(x, roll)
    pose[:3, 3] = numbers_of(origin, "xyz", 3, "0 0 0")
    return pose


def turned(axis: Array, angle: float) -> Array:
    """The 4 x 4 pose after a turn about a unit axis."""
    x, y, z = axis
    cross = np.array([[0, -z, y, 0], [z, 0, -x, 0], [-y, x, 0, 0], [0, 0, 0, 0]])
    return np.eye(4) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross
