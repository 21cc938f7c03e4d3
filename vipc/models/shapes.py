"""A link's geometry. The dynamics need none, so a fault in it counts only when a picture is drawn."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree.ElementTree import Element

import numpy as np

from vipc.checks import Array
from vipc.errors import InputError
from vipc.models.urdf_text import numbers_of, pose_of

_SIZES = {"box": {"size": 3}, "sphere": {"radius": 1}, "mesh": {"scale": 3}} | {
    kind: {"radius": 1, "length": 1} for kind in ("cylinder", "capsule")
}


@dataclass(frozen=True)
class Shape:
    """`kind` and `sizes` are the URDF's. `fault` says why it cannot be drawn, if it cannot."""

    kind: str
    sizes: dict[str, Array]
    pose: Array  # 4 x 4, in the link's frame
    color: Array | None = None
    mesh: str = ""  # an absolute path
    fault: str = ""


def shapes_of(link: str, element: Element, folder: Path, colors: dict[Any, Element]) -> Iterator[Shape]:
    """Of a <visual> or a <collision>. Other simulators' own kinds are left out."""
    for shape in (each for each in element.findall("geometry/*") if each.tag in _SIZES):
        try:
            sizes = {
                key: numbers_of(shape, key, count, "1 1 1" if key == "scale" else None)
                for key, count in _SIZES[shape.tag].items()
            }
            mesh = _find_mesh(shape.get("filename", ""), folder) if shape.tag == "mesh" else ""
            yield Shape(shape.tag, sizes, pose_of(element), _color(element, colors), mesh)
        except InputError as error:
            yield Shape(shape.tag, {}, np.eye(4), fault=f"link {link!r}: {error}")


def _color(element: Element, colors: dict[Any, Element]) -> Array | None:
    material = element.find("material")
    entry = None if material is None else next(material.iter("color"), colors.get(material.get("name")))
    return None if entry is None else numbers_of(entry, "rgba", 4)


def _find_mesh(name: str, folder: Path) -> str:
    path = name.strip().replace("\\", "/")
    folders, tails = [folder, *folder.parents], [path]
    if path.startswith("file://"):
        tails = [
            unquote(re.sub(r"^file://(localhost(?=/))?(/(?=[A-Za-z]:))?", "", path))
        ]  # file:///C:/ is C:/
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
        "add its package's parent folder to ROS_PACKAGE_PATH, or remove the element."
    )
