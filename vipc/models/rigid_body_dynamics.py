"""Newton-Euler and composite-rigid-body passes over a kinematic tree (Featherstone, 2008).

For an arm of usual size the passes are written out, so that the zeros of its geometry fold away.
"""

import hashlib
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.models.linkage import Linkage, point_inertia
from vipc.numerics.flow import as_index, indexable, loop, unrolling, variable, when, zeros

FRICTION_SPEED = 0.02  # rad/s or m/s: Coulomb friction is coulomb * tanh(v / FRICTION_SPEED)
UNROLLED_BODIES = 10
SNAP = 1e-10  # of the largest entry; files give right angles to about a dozen digits

Z = np.array([0.0, 0.0, 1.0])


def _snapped(values: Array) -> Array:
    return np.where(np.abs(values) > SNAP * np.abs(values).max(), values, 0.0)


class Tree:
    """A linkage as tables. Row 0 is the base, and parents come before their children.

    A body moves along or about its own z axis, by its `ratio` times its `joint`. Its first moment and its
    inertia are about its own origin.
    """

    def __init__(self, linkage: Linkage, mass_scale: float, gravity: float, compensated: bool) -> None:
        rows = {index: row for row, index in enumerate((-1, *linkage.order))}
        segments = [linkage.segments[index] for index in (linkage.order[0], *linkage.order)]
        links = [segment.link for segment in segments]
        rotation = _snapped(np.array([segment.pose[:3, :3] for segment in segments]))
        inertias = [_snapped(link.inertia + point_inertia(link.mass, link.center)) for link in links]
        self.tables = {
            "parent": np.array([rows[segment.parent] for segment in segments]),
            "joint": np.array([segment.driver for segment in segments]),
            "ratio": np.array([segment.ratio for segment in segments]),
            "slides": np.array([segment.joint.kind == "prismatic" for segment in segments], float),
            "rotation": np.where(np.abs(np.abs(rotation) - 1) < 1e-15, np.sign(rotation), rotation),
            "origin": _snapped(np.array([segment.pose[:3, 3] for segment in segments])),
            "mass": mass_scale * np.array([link.mass for link in links]),
            "moment": mass_scale * np.array([_snapped(link.mass * link.center) for link in links]),
            "inertia": mass_scale * np.array(inertias),
            "carries": np.eye(len(rows)),  # whether the column's body carries the row's
        }
        for row, parent in list(enumerate(self.tables["parent"]))[1:]:
            self.tables["carries"][row] += self.tables["carries"][parent]
        self.rows, self.tip, self.tip_point = len(rows), rows[linkage.tip], _snapped(linkage.tip_point)
        self.gravity, self.compensated = gravity, compensated
        numbers = [*self.tables.values(), self.tip_point, [self.tip, gravity, compensated]]
        self.fingerprint = hashlib.sha256(np.concatenate(numbers, axis=None).tobytes()).hexdigest()

    def __deepcopy__(self, _: object) -> "Tree":
        return self


class _Motion(NamedTuple):
    """Of each body, along its own axes."""

    spin: Any
    spin_rate: Any
    acceleration: Any  # of its origin, less that of free fall
    up: Any


class _Posed:
    """A tree at joint positions q."""

    def __init__(self, tree: Tree, q: Any) -> None:
        self.tree, self.joints = tree, len(q)
        self.body = body = SimpleNamespace(**{name: indexable(each) for name, each in tree.tables.items()})
        self.turn, self.offset = zeros(tree.rows, 2), zeros(tree.rows, 3)  # cosine and sine; from the parent
        for row in loop(1, tree.rows):
            position, slides = self.moved(row, q), body.slides[row]
            self.turn[row] = [np.cos(position * (1 - slides)), np.sin(position * (1 - slides))]
            self.offset[row] = body.origin[row] + body.rotation[row][:, 2] * (slides * position)

    def moved(self, row: Any, joints: Any) -> Any:
        return self.body.ratio[row] * indexable(joints)[as_index(self.body.joint[row])]

    def parent(self, row: Any) -> Any:
        return as_index(self.body.parent[row])

    def _about_z(self, row: Any) -> Any:
        cos, sin = self.turn[row]
        return np.stack([np.stack([cos, -sin, 0 * cos]), np.stack([sin, cos, 0 * cos]), Z])

    def from_parent(self, row: Any, vector: Any) -> Any:
        return vector @ self.body.rotation[row] @ self._about_z(row)

    def to_parent(self, row: Any, vector: Any) -> Any:
        return self.body.rotation[row] @ (self._about_z(row) @ vector)

    def motion(self, v: Any, a: Any) -> _Motion:
        tree = self.tree
        spin, spin_rate, acceleration, up = motion = _Motion(*(zeros(tree.rows, 3) for _ in range(4)))
        acceleration[0], up[0] = Z * (0.0 if tree.compensated else tree.gravity), Z
        for row in loop(1, tree.rows):
            parent, slides = self.parent(row), self.body.slides[row]
            rate, gain = Z * self.moved(row, v), Z * self.moved(row, a)
            carried = self.from_parent(row, spin[parent])
            swept = np.cross(carried, rate)
            origin = self.from_parent(row, _of_point(motion, parent, self.offset[row]))
            spin_rate[row] = self.from_parent(row, spin_rate[parent]) + (1 - slides) * (gain + swept)
            spin[row] = carried + (1 - slides) * rate
            acceleration[row] = origin + slides * (gain + 2 * swept)
            up[row] = self.from_parent(row, up[parent])
        return motion

    def joint_forces(self, moments: Any, forces: Any, payload: Any) -> Any:
        """Pass what each body takes, and the force on the payload, down to the joints."""
        tree, result = self.tree, zeros(self.joints)
        moments[tree.tip] += np.cross(tree.tip_point, payload)
        forces[tree.tip] += payload
        for back in loop(1, tree.rows):
            row = tree.rows - back
            parent, slides = self.parent(row), self.body.slides[row]
            along = slides * forces[row, 2] + (1 - slides) * moments[row, 2]
            result[as_index(self.body.joint[row])] += self.body.ratio[row] * along
            push = self.to_parent(row, forces[row])
            moments[parent] += self.to_parent(row, moments[row]) + np.cross(self.offset[row], push)
            forces[parent] += push
        return result

    def per_kilogram(self, motion: _Motion) -> Any:
        """The force on a payload."""
        tree = self.tree
        weight = motion.up[tree.tip] * (tree.gravity if tree.compensated else 0.0)
        return _of_point(motion, tree.tip, tree.tip_point) + weight


def _of_point(motion: _Motion, row: Any, point: Any, mass: Any = 1.0) -> Any:
    """A point's acceleration; or, for a first moment and a mass, the force on them."""
    spin = motion.spin[row]
    turning = np.cross(motion.spin_rate[row], point) + np.cross(spin, np.cross(spin, point))
    return mass * motion.acceleration[row] + turning


def _spread(left: Any, right: Any) -> Any:
    """The inertia that a mass at `left` adds about the origin, where `right` is the mass times `left`."""
    return np.eye(3) * (left @ right) - np.outer(left, right)


def _symmetric(matrix: Any) -> Any:
    """From the upper triangle alone, so that the lower is never computed."""
    rows, columns = np.sort(np.indices((3, 3)), axis=0)
    return matrix[rows, columns]


class RigidBodyDynamics(NamedTuple):
    """theta is the payload, then each joint's damping, then each joint's Coulomb friction."""

    tree: Tree
    weightless_payload: float  # kg whose weight the arm compensates

    def force(self, theta: Any, q: Any, v: Any, a: Any) -> Any:
        n = len(q)
        force = variable(self.rigid_force(theta[0], q, v, a) + theta[1 : n + 1] * v)

        @when(np.any(theta[n + 1 :] != 0))
        def _() -> None:
            force[...] += theta[n + 1 :] * np.tanh(v / FRICTION_SPEED)

        return force

    def rigid_force(self, payload: Any, q: Any, v: Any, a: Any) -> Any:
        """Without damping and friction."""
        tree = self.tree
        with unrolling(tree.rows <= UNROLLED_BODIES + 1):
            posed = _Posed(tree, q)
            body, motion = posed.body, posed.motion(v, a)
            moments, forces = zeros(tree.rows, 3), zeros(tree.rows, 3)
            for row in loop(1, tree.rows):
                inertia, spin = body.inertia[row], motion.spin[row]
                turning = inertia @ motion.spin_rate[row] + np.cross(spin, inertia @ spin)
                moments[row] = turning + np.cross(body.moment[row], motion.acceleration[row])
                forces[row] = _of_point(motion, row, body.moment[row], body.mass[row])
            load = payload * posed.per_kilogram(motion)
            if tree.compensated:
                load = load - motion.up[tree.tip] * (self.weightless_payload * tree.gravity)
            return posed.joint_forces(moments, forces, load)

    def regressor(self, theta: Any, q: Any, v: Any, a: Any) -> Any:
        rows = self.tree.rows
        with unrolling(rows <= UNROLLED_BODIES + 1):
            posed = _Posed(self.tree, q)
            payload = posed.joint_forces(
                zeros(rows, 3), zeros(rows, 3), posed.per_kilogram(posed.motion(v, a))
            )
        return np.concatenate([payload[None], np.diag(v), np.diag(np.tanh(v / FRICTION_SPEED))])

    def mass(self, theta: Any, q: Any, v: Any) -> Any:
        """Each body takes in the inertia that it carries, and meets the joints in the world's frame."""
        tree, rows = self.tree, self.tree.rows
        with unrolling(rows <= UNROLLED_BODIES + 1):
            posed = _Posed(tree, q)
            body, rotation, origin, axis = posed.body, zeros(rows, 3, 3), zeros(rows, 3), zeros(rows, 6)
            rotation[0] = np.eye(3)
            for row in loop(1, rows):
                parent, slides = posed.parent(row), body.slides[row]
                origin[row] = origin[parent] + rotation[parent] @ posed.offset[row]
                rotation[row] = np.stack([posed.from_parent(row, each) for each in rotation[parent]])
                z = body.ratio[row] * rotation[row][:, 2]
                axis[row] = np.concatenate(
                    [(1 - slides) * z, (1 - slides) * np.cross(origin[row], z) + slides * z]
                )
            mass, moment, inertia = variable(body.mass), variable(body.moment), variable(body.inertia)
            mass[tree.tip] += theta[0]
            moment[tree.tip] += theta[0] * tree.tip_point
            inertia[tree.tip] += theta[0] * _spread(tree.tip_point, tree.tip_point)
            half = zeros(len(q), len(q))  # the mass matrix is this plus its transpose
            for back in loop(1, rows):
                row = rows - back
                parent, joint, slides = posed.parent(row), as_index(body.joint[row]), body.slides[row]
                turning, sliding = Z * (body.ratio[row] * (1 - slides)), Z * (body.ratio[row] * slides)
                twist = inertia[row] @ turning + np.cross(moment[row], sliding)
                push = mass[row] * sliding + np.cross(turning, moment[row])
                half[joint, joint] += (turning @ twist + sliding @ push) / 2
                push = rotation[row] @ push
                wrench = variable(np.concatenate([rotation[row] @ twist + np.cross(origin[row], push), push]))
                for other in loop(1, row):
                    half[joint, as_index(body.joint[other])] += body.carries[row, other] * (
                        axis[other] @ wrench
                    )
                offset, own = posed.offset[row], posed.to_parent(row, moment[row])
                turned = posed.to_parent(row, posed.to_parent(row, inertia[row]).T)
                shifted = own + mass[row] * offset
                inertia[parent] += _symmetric(turned + _spread(offset, shifted) + _spread(own, offset))
                moment[parent] += shifted
                mass[parent] += mass[row]
            return half + half.T
