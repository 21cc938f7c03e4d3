"""Newton-Euler, composite-rigid-body and regressor passes over a kinematic tree.

Motions and forces are spatial vectors along the world's axes and about its origin, so passing
them between bodies is plain addition. Three-vectors are tuples, which stay in registers.
"""

import math
from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.models.dynamics import inverse_dynamics, mass_matrix, regressor
from vipc.numerics.jit import implements, kernel

Vector = tuple[float, float, float]

FRICTION_SPEED = 0.02  # rad/s or m/s: Coulomb friction is coulomb * tanh(v / FRICTION_SPEED)

# Slots of `Body.constants`. A matrix takes three slots, one per column. They are NumPy integers
# because Numba would compile a helper once for each Python integer passed to it.
ROTATION, ORIGIN, CENTER, INERTIA, SCALARS, PAYLOAD_POINT, CONSTANT_SLOTS = np.array([0, 3, 4, 5, 8, 9, 10])
MASS, SLIDES, RATIO = 0, 1, 2  # within SCALARS
# Slots of `Body.work`, after ROTATION and ORIGIN. Each spatial vector is angular, then linear.
AXIS, VELOCITY, ACCELERATION, FORCE, MOMENTS, WORK_SLOTS = np.array([4, 6, 8, 10, 12, 17])
# Columns of `Body.tree`.
JOINT, PARENT = 0, 1


class Body(NamedTuple):
    """Row 0 of each array is the base; parents come before their children.

    A body moves by its RATIO times its JOINT. Several bodies have one joint where some mimic it.

    theta is the payload, then each joint's damping, then each joint's Coulomb friction.
    """

    tree: Array  # (bodies + 1, 2), integers
    constants: Array  # (bodies + 1, CONSTANT_SLOTS, 3)
    work: Array  # (bodies + 1, WORK_SLOTS, 3)
    tip: int  # the row that carries the payload
    link_gravity: float
    payload_gravity: float
    weightless_payload: float  # kg whose weight the arm compensates


@kernel
def _get(table: Array, row: int, slot: int) -> Vector:
    return table[row, slot, 0], table[row, slot, 1], table[row, slot, 2]


@kernel
def _put(table: Array, row: int, slot: int, a: Vector) -> None:
    table[row, slot, 0], table[row, slot, 1], table[row, slot, 2] = a


@kernel
def _add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@kernel
def _scale(factor: float, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@kernel
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def _times(table: Array, row: int, slot: int, a: Vector) -> Vector:
    x, y, z = _get(table, row, slot), _get(table, row, slot + 1), _get(table, row, slot + 2)
    return _add(_add(_scale(a[0], x), _scale(a[1], y)), _scale(a[2], z))


@kernel
def _to_local(work: Array, row: int, a: Vector) -> Vector:
    x, y, z = _get(work, row, ROTATION), _get(work, row, ROTATION + 1), _get(work, row, ROTATION + 2)
    return _dot(x, a), _dot(y, a), _dot(z, a)


@kernel
def _to_world(work: Array, row: int, point: Vector) -> Vector:
    return _add(_get(work, row, ORIGIN), _times(work, row, ROTATION, point))


@kernel
def _along_axis(work: Array, row: int, moment: Vector, force: Vector) -> float:
    return _dot(_get(work, row, AXIS), moment) + _dot(_get(work, row, AXIS + 1), force)


@kernel
def _place(tree: Array, constants: Array, work: Array, q: Array) -> None:
    """Each body's pose and joint axis."""
    for row in range(1, len(tree)):
        ratio, parent = constants[row, SCALARS, RATIO], tree[row, PARENT]
        position = ratio * q[tree[row, JOINT]]
        x = _times(work, parent, ROTATION, _get(constants, row, ROTATION))
        z = _times(work, parent, ROTATION, _get(constants, row, ROTATION + 2))
        origin = _to_world(work, parent, _get(constants, row, ORIGIN))
        if constants[row, SCALARS, SLIDES]:
            origin = _add(origin, _scale(position, z))
            angular, linear = (0.0, 0.0, 0.0), z
        else:
            x = _add(_scale(math.cos(position), x), _scale(math.sin(position), _cross(z, x)))
            angular, linear = z, _cross(origin, z)
        _put(work, row, ROTATION, x)
        _put(work, row, ROTATION + 1, _cross(z, x))
        _put(work, row, ROTATION + 2, z)
        _put(work, row, ORIGIN, origin)
        _put(work, row, AXIS, _scale(ratio, angular))
        _put(work, row, AXIS + 1, _scale(ratio, linear))


@kernel
def _move(tree: Array, work: Array, v: Array, a: Array) -> None:
    """Each placed body's velocity and acceleration."""
    for row in range(1, len(tree)):
        joint, parent = tree[row, JOINT], tree[row, PARENT]
        angular, linear = _get(work, row, AXIS), _get(work, row, AXIS + 1)
        spin, drift = _get(work, parent, VELOCITY), _get(work, parent, VELOCITY + 1)
        axis_rate = _cross(spin, angular), _add(_cross(spin, linear), _cross(drift, angular))
        for half in range(2):
            axis = _get(work, row, AXIS + half)
            gained = _add(_scale(a[joint], axis), _scale(v[joint], axis_rate[half]))
            _put(
                work, row, VELOCITY + half, _add(_get(work, parent, VELOCITY + half), _scale(v[joint], axis))
            )
            _put(work, row, ACCELERATION + half, _add(_get(work, parent, ACCELERATION + half), gained))


@kernel
def _force_per_kilogram(work: Array, row: int, point: Vector, gravity: float) -> Vector:
    """What it takes to carry a point mass along with a moving body."""
    spin = _get(work, row, VELOCITY)
    velocity = _add(_get(work, row, VELOCITY + 1), _cross(spin, point))
    spatial = _add(_get(work, row, ACCELERATION + 1), _cross(_get(work, row, ACCELERATION), point))
    return _add(_add(spatial, _cross(spin, velocity)), (0.0, 0.0, gravity))


@implements(inverse_dynamics, Body)
@kernel
def newton_euler(body: Body, theta: Array, q: Array, v: Array, a: Array, force: Array) -> None:
    tree, constants, work, joints = body.tree, body.constants, body.work, len(q)
    _place(tree, constants, work, q)
    _move(tree, work, v, a)
    for row in range(1, len(tree)):
        center = _to_world(work, row, _get(constants, row, CENTER))
        push = _scale(
            constants[row, SCALARS, MASS], _force_per_kilogram(work, row, center, body.link_gravity)
        )
        spin = _to_local(work, row, _get(work, row, VELOCITY))
        spin_rate = _to_local(work, row, _get(work, row, ACCELERATION))
        twist = _add(
            _times(constants, row, INERTIA, spin_rate), _cross(spin, _times(constants, row, INERTIA, spin))
        )
        moment = _add(_times(work, row, ROTATION, twist), _cross(center, push))
        if row == body.tip:
            point = _to_world(work, row, _get(constants, row, PAYLOAD_POINT))
            load = _scale(theta[0], _force_per_kilogram(work, row, point, body.payload_gravity))
            load = _add(load, (0.0, 0.0, -body.weightless_payload * body.payload_gravity))
            moment, push = _add(moment, _cross(point, load)), _add(push, load)
        _put(work, row, FORCE, moment)
        _put(work, row, FORCE + 1, push)
    for joint in range(joints):
        force[joint] = theta[1 + joint] * v[joint]
        if theta[1 + joints + joint]:
            force[joint] += theta[1 + joints + joint] * math.tanh(v[joint] / FRICTION_SPEED)
    for row in range(len(tree) - 1, 0, -1):
        joint, parent = tree[row, JOINT], tree[row, PARENT]
        moment, push = _get(work, row, FORCE), _get(work, row, FORCE + 1)
        force[joint] += _along_axis(work, row, moment, push)
        if parent:
            _put(work, parent, FORCE, _add(_get(work, parent, FORCE), moment))
            _put(work, parent, FORCE + 1, _add(_get(work, parent, FORCE + 1), push))


@kernel
def _add_point_mass(work: Array, row: int, mass: float, point: Vector) -> None:
    """MOMENTS holds the inertia about the world's origin (three slots), the first moment, and the mass."""
    for i in range(3):
        for j in range(3):
            work[row, MOMENTS + i, j] -= mass * point[i] * point[j]
        work[row, MOMENTS + i, i] += mass * _dot(point, point)
        work[row, MOMENTS + 3, i] += mass * point[i]
    work[row, MOMENTS + 4, 0] += mass


@implements(mass_matrix, Body)
@kernel
def composite_bodies(body: Body, theta: Array, q: Array, v: Array, mass: Array) -> None:
    tree, constants, work, joints = body.tree, body.constants, body.work, len(q)
    _place(tree, constants, work, q)
    for row in range(1, len(tree)):
        for i in range(3):
            direction = work[row, ROTATION, i], work[row, ROTATION + 1, i], work[row, ROTATION + 2, i]
            _put(
                work,
                row,
                MOMENTS + i,
                _times(work, row, ROTATION, _times(constants, row, INERTIA, direction)),
            )
            work[row, MOMENTS + 3, i] = work[row, MOMENTS + 4, i] = 0.0
        _add_point_mass(
            work, row, constants[row, SCALARS, MASS], _to_world(work, row, _get(constants, row, CENTER))
        )
    for joint in range(joints):
        for other in range(joints):
            mass[joint, other] = 0.0
    _add_point_mass(
        work, body.tip, theta[0], _to_world(work, body.tip, _get(constants, body.tip, PAYLOAD_POINT))
    )
    for row in range(len(tree) - 1, 0, -1):
        angular, linear, first = (
            _get(work, row, AXIS),
            _get(work, row, AXIS + 1),
            _get(work, row, MOMENTS + 3),
        )
        moment = _add(_times(work, row, MOMENTS, angular), _cross(first, linear))
        push = _add(_scale(work[row, MOMENTS + 4, 0], linear), _cross(angular, first))
        joint, parent, above = tree[row, JOINT], tree[row, PARENT], row
        while above:
            other, coupling = tree[above, JOINT], _along_axis(work, above, moment, push)
            mass[joint, other] += coupling
            if above != row:
                mass[other, joint] += coupling
            above = tree[above, PARENT]
        if parent:
            for slot in range(MOMENTS, WORK_SLOTS):
                _put(work, parent, slot, _add(_get(work, parent, slot), _get(work, row, slot)))


@implements(regressor, Body)
@kernel
def parameter_slopes(body: Body, theta: Array, q: Array, v: Array, a: Array, slopes: Array) -> None:
    tree, work, row, joints = body.tree, body.work, body.tip, len(q)
    for parameter in range(1 + 2 * joints):
        for joint in range(joints):
            slopes[parameter, joint] = 0.0
    for joint in range(joints):
        slopes[1 + joint, joint] = v[joint]
        slopes[1 + joints + joint, joint] = math.tanh(v[joint] / FRICTION_SPEED)
    _place(tree, body.constants, work, q)
    _move(tree, work, v, a)
    point = _to_world(work, row, _get(body.constants, row, PAYLOAD_POINT))
    load = _force_per_kilogram(work, row, point, body.payload_gravity)
    while row:
        slopes[0, tree[row, JOINT]] += _along_axis(work, row, _cross(point, load), load)
        row = tree[row, PARENT]
