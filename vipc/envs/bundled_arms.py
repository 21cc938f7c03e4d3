"""The robots that come with PyBullet."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from vipc.envs.physics.bullet_client import import_pybullet
from vipc.models.urdf import Link, Robot, read_urdf

# Ready poses, bent away from singularities. Every joint has over 1 rad of room either way.
PANDA_READY = {f"panda_joint{i}": q for i, q in enumerate((0.0, -0.3, 0.0, -2.0, 0.0, 1.8, 0.8), 1)}
IIWA_READY = {f"lbr_iiwa_joint_{i}": q for i, q in enumerate((0.0, 0.5, 0.0, -1.0, 0.0, 0.9, 0.0), 1)}


@cache
def iiwa() -> Robot:
    return _read("kuka_iiwa/model.urdf")


@cache
def panda() -> Robot:
    """The file gives every link a placeholder inertia of 0.1, so they are computed from the shapes."""
    robot = _read("franka_panda/panda.urdf")
    return replace(robot, links={name: _as_solid_box(link) for name, link in robot.links.items()})


def _read(name: str) -> Robot:
    import_pybullet("The file of this robot, unlike a URDF of your own,")
    import pybullet_data

    return read_urdf(Path(pybullet_data.getDataPath(), name))


def _as_solid_box(link: Link) -> Link:
    """The link with the inertia of the box around its collision meshes, which are OBJ files."""
    corners = []
    for shape in link.collisions:
        lines = Path(shape.mesh).read_text(encoding="utf-8").splitlines()
        vertices = np.array([line.split()[1:4] for line in lines if line.startswith("v ")], dtype=float)
        corners.append(vertices @ shape.pose[:3, :3].T + shape.pose[:3, 3])
    squares = np.ptp(np.concatenate(corners), axis=0) ** 2 if corners else np.zeros(3)
    return replace(link, inertia=link.mass / 12 * np.diag(squares.sum() - squares))
