"""What compiled controllers may ask of a mechanical model.

`body` is the model's kernel data and `theta` its parameters, which a controller may be learning.
Each model implements the three functions for its own class of `body`.
"""

from typing import Any

from vipc.checks import Array
from vipc.numerics.jit import generic, kernel


@generic
def inverse_dynamics(body: Any, theta: Array, q: Array, v: Array, a: Array, force: Array) -> None:
    """Write the force that gives acceleration `a` at position `q` and velocity `v`."""


@generic
def mass_matrix(body: Any, theta: Array, q: Array, v: Array, mass: Array) -> None:
    """Write the derivative of that force in `a`, shape (joints, joints)."""


@generic
def regressor(body: Any, theta: Array, q: Array, v: Array, a: Array, slopes: Array) -> None:
    """Write the derivative of that force in `theta`, shape (parameters, joints)."""


@kernel
def forces_along(body: Any, theta: Array, q: Array, v: Array, a: Array, forces: Array) -> None:
    for row in range(len(q)):
        inverse_dynamics(body, theta, q[row], v[row], a[row], forces[row])


@kernel
def mass_at(body: Any, theta: Array, q: Array, v: Array, mass: Array) -> None:
    mass_matrix(body, theta, q, v, mass)
