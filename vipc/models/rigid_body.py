"""The rigid-body model of an arm. It needs no simulator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vipc.checks import Array, number, vector
from vipc.errors import DesignError, InputError
from vipc.frozen import read_only
from vipc.models.linkage import Linkage, linkage_of
from vipc.models.mechanical import MechanicalModel, Parameter
from vipc.models.rigid_body_dynamics import RigidBodyDynamics, Tree
from vipc.models.urdf import read_urdf
from vipc.references.columns import Axis

GRAVITY = 9.81


@read_only(
    "linkage",
    "payload",
    "mass_scale",
    "damping",
    "coulomb",
    "gravity",
    "gravity_compensation",
    "compensated_payload",
)
class RigidBodyModel(MechanicalModel):
    """force = M(q) a + C(q, v) v + g(q) + damping v + coulomb tanh(v / 0.02).

    Its parameters are the payload, then each joint's damping, then each joint's Coulomb friction.

    Args:
        linkage: the bodies and joints; `from_urdf` reads them from a file.
        payload: a point mass in kg at the center of mass of the last link.
        mass_scale: multiplies every link's mass and inertia.
        damping, coulomb: one value, or one per joint. By default the URDF's.
        gravity: in m/s^2, along the base's negative z axis.
        gravity_compensation: whether the arm cancels the weight of its links by itself.
        compensated_payload: the kg whose weight it then cancels too; by default `payload`.
    """

    sliding_speed = 1.0

    def __init__(
        self,
        linkage: Linkage,
        *,
        payload: float = 0.0,
        mass_scale: float = 1.0,
        damping: Any = None,
        coulomb: Any = None,
        gravity: float = GRAVITY,
        gravity_compensation: bool = False,
        compensated_payload: float | None = None,
    ) -> None:
        if not isinstance(gravity_compensation, bool | np.bool_):
            raise InputError(f"gravity_compensation must be True or False, got {gravity_compensation!r}.")
        n = len(linkage.joints)
        self.linkage, self.gravity_compensation = linkage, bool(gravity_compensation)
        self.gravity = number("gravity", gravity)
        self.mass_scale = number("mass_scale", mass_scale, "positive")
        self.payload = number("payload", payload, "nonnegative")
        known = payload if compensated_payload is None else compensated_payload
        self.compensated_payload = number("compensated_payload", known, "nonnegative")
        if damping is None:
            damping = linkage.reflected([segment.joint.damping for segment in linkage.segments], 2)
        if coulomb is None:
            coulomb = linkage.reflected([segment.joint.friction for segment in linkage.segments], 1)
        self.damping = vector("damping", damping, n, "nonnegative")
        self.coulomb = vector("coulomb", coulomb, n, "nonnegative")
        self.axes = [
            Axis(joint.name, "length" if joint.kind == "prismatic" else "angle") for joint in linkage.joints
        ]
        self._tree = Tree(linkage, self.mass_scale, self.gravity, self.gravity_compensation)
        # The spreads follow from the mass matrix, which needs the values first.
        self.joints, self.theta = n, np.concatenate([[self.payload], self.damping, self.coulomb])
        super().__init__(n, self._parameters())

    @classmethod
    def from_urdf(
        cls, path: Any, joints: Sequence[str] | None = None, home: Any = None, **options: Any
    ) -> "RigidBodyModel":
        """`joints` and `home` are those of `linkage_of`; the options are the constructor's."""
        return cls(linkage_of(read_urdf(path), joints, home), **options)

    @property
    def dynamics(self) -> RigidBodyDynamics:
        return RigidBodyDynamics(self._tree, self.compensated_payload)

    def impedance(self, position: Array, velocity: Array, acceleration: Array) -> tuple[Array, Array, Array]:
        stiffness, damping, mass = super().impedance(position, velocity, acceleration)
        self.check_regular(mass)
        return stiffness, damping, mass

    def check_regular(self, mass: Array) -> None:
        """Refuse a mass matrix with which forces do not decide the accelerations."""
        sizes = np.sqrt(mass.diagonal().clip(1e-300))
        shares, motions = np.linalg.eigh(mass / np.outer(sizes, sizes))
        if shares[0] < 1e-12:
            joints = np.array(self.linkage.names)[np.abs(motions[:, 0]) > 1e-3].tolist()
            raise DesignError(
                f"The joints {joints} can move against each other without moving any mass. Give their links "
                "a mass and an inertia in the URDF, leave one of them out of joints=, or choose another home."
            )

    def __repr__(self) -> str:
        return f"RigidBodyModel({', '.join(self.linkage.names)})"

    def _parameters(self) -> list[Parameter]:
        linkage = self.linkage
        mass = self.mass_matrix(linkage.home)
        _check_inertia(linkage, mass)
        masses = self.mass_scale * np.array([segment.link.mass for segment in linkage.segments])
        carried = self.mass_scale * linkage.carried_masses()
        # A joint is built for about the weight that it carries, held at its radius of gyration.
        friction = np.minimum(
            0.5 * GRAVITY * np.sqrt(mass.diagonal() * linkage.reflected(carried, 2)),
            0.05 * linkage.column("effort"),
        )
        return [Parameter("payload", self.payload, float(masses.sum()) / 5, 0.0, np.inf, changing=True)] + [
            Parameter(f"{kind}[{name}]", float(value), float(max(value, spread)), 0.0, np.inf)
            for kind, values in (("damping", self.damping), ("coulomb", self.coulomb))
            for name, value, spread in zip(linkage.names, values, friction, strict=True)
        ]


def _check_inertia(linkage: Linkage, mass: Array) -> None:
    """A link between two joints may be massless, as long as each joint moves something."""
    inertia = mass.diagonal()
    if inertia.min() <= 1e-14:
        segment = linkage.segments[inertia.argmin()]
        link, joint = repr(segment.link.name), repr(segment.joint.name)
        fault = (
            f" has no inertia about joint {joint}"
            if segment.link.mass
            else f", which joint {joint} moves, has no mass"
        )
        raise InputError(
            f"Link {link}{fault}. Give it an <inertial> with a positive mass and inertia in the URDF, "
            "or leave the joint out of joints=."
        )
