"""Torque-controlled arms."""

import math
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np

from vipc.checks import Array
from vipc.envs import bundled_arms
from vipc.envs.arm_viewer import ArmViewer
from vipc.envs.base import TrackingEnv, split_nominal
from vipc.envs.imperfections import Payload
from vipc.envs.physics.arm import LONGEST_STEP, ArmPhysics
from vipc.envs.physics.bullet import Bullet
from vipc.envs.physics.bullet_arm import check_size
from vipc.envs.physics.bullet_client import import_pybullet
from vipc.errors import InputError, unknown
from vipc.frozen import read_only
from vipc.models.linkage import linkage_of
from vipc.models.rigid_body import RigidBodyModel
from vipc.models.urdf import Robot, read_urdf
from vipc.references import Sinusoid, as_reference

PHYSICS = ("bullet", "compiled")
_SWING = 0.3  # of the default reference


@read_only("joint_names", "home", "lower", "upper", "mass_scale", "damping", "coulomb", "physics")
class ArmEnv(TrackingEnv):
    """An arm that starts at rest in its home pose. It stops at its joint limits and touches nothing.

    Spaces, reward, episode and the common arguments are `TrackingEnv`'s. A joint that reaches
    100 rad/s has run away, and the episode terminates.

    Args:
        joints: the names of those to control. The others are locked at home, or follow one that they mimic.
        home: one position per controlled joint, or positions by name for any joints.
        reference: numbers and expressions are offsets from home; objects, functions and recordings
            are absolute. By default "0.3 sin(t)", or less on a joint that lacks the room.
        action_limit: by default the URDF's effort limits.
        gravity_compensation: the arm cancels the weight of its links and of the payload that it is
            told of. That torque does not count toward the action limit.
        mass_scale: multiplies every link's mass and inertia.
        damping, coulomb: viscous and smooth Coulomb friction per joint, by default the URDF's.
        nominal: told values of `payload`, `mass_scale`, `damping` and `coulomb`.
        physics: "bullet" or "compiled", which is the model's own dynamics. By default PyBullet, if installed.

    Attributes:
        joint_names, home, lower, upper: one entry per controlled joint.
    """

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 30}  # noqa: RUF012
    ready_pose: ClassVar[Mapping[str, float]] = {}

    def __init__(
        self,
        robot: Robot,
        /,
        *,
        joints: Sequence[str] | None = None,
        home: Any = None,
        reference: Any = None,
        initial_state: Any = None,
        action_limit: Any = None,
        gravity_compensation: bool = False,
        mass_scale: float = 1.0,
        damping: Any = None,
        coulomb: Any = None,
        nominal: Mapping[str, Any] | None = None,
        physics: str | None = None,
        **arguments: Any,
    ) -> None:
        if physics not in (None, *PHYSICS):
            raise unknown("physics", physics, PHYSICS)
        self.physics = physics or ("bullet" if find_spec("pybullet") else "compiled")
        linkage = linkage_of(robot, joints, home, self.ready_pose)
        self.joint_names, self.home, n = linkage.names, linkage.home.copy(), len(linkage.names)
        self.lower, self.upper = linkage.column("lower"), linkage.column("upper")
        truth: dict[str, Any] = {"mass_scale": mass_scale, "damping": damping, "coulomb": coulomb}
        told, common = split_nominal(nominal, ["payload", *truth])
        self._truth = RigidBodyModel(linkage, gravity_compensation=gravity_compensation, **truth)
        model = RigidBodyModel(linkage, gravity_compensation=gravity_compensation, **truth | told)
        self.mass_scale, self.damping, self.coulomb = (getattr(self._truth, name) for name in truth)
        self._told_payload = model.payload
        reference = self._default_reference() if reference is None else reference
        super().__init__(
            model,
            reference=as_reference(reference, n, self.home, model.axes),
            initial_state=np.concatenate([self.home, np.zeros(n)])
            if initial_state is None
            else initial_state,
            action_limit=linkage.column("effort") if action_limit is None else action_limit,
            nominal=common,
            **arguments,
        )
        self._check_limits("initial_state", self.initial_state[None, :n], "Start inside them.")
        self._check_limits(
            f"The reference {self.reference}",
            self.reference(np.linspace(0, self.duration, min(self.steps + 1, 5001))),
            "Make it smaller, or change home. Expressions are offsets from home; objects and files are not.",
        )
        self._bullet: Bullet | None = None
        self._true_models: dict[float, RigidBodyModel] = {}
        self._simulate_with(self._physics(), self.initial_state)
        self._viewer = ArmViewer(linkage, self.render_mode == "human")

    def _physics(self) -> ArmPhysics:
        truth, carries = self.true_model(0.0), bool(self.world.all(Payload))
        substeps = max(1, math.ceil(self.dt / LONGEST_STEP - 1e-9))
        if self.physics == "bullet":
            import_pybullet()
            check_size(truth.linkage, carries)
            self._bullet = Bullet(truth, self.dt / substeps, carries)
        truth.check_regular(truth.mass_matrix(self.home))
        return ArmPhysics(
            truth.dynamics,
            truth.damping,
            truth.coulomb,
            self.lower,
            self.upper,
            step=self.dt / substeps,
            substeps=substeps,
            carries=carries,
            resists=bool(truth.damping.any() or truth.coulomb.any()),
            simulator=self._bullet,
        )

    def compiled(self) -> "ArmEnv":
        return self if self.physics == "compiled" else self.changed(physics="compiled", render_mode=None)

    def true_model(self, payload: float) -> RigidBodyModel:
        if payload not in self._true_models:
            self._true_models[payload] = self._loaded(payload)
        return self._true_models[payload]

    def _loaded(self, payload: float) -> RigidBodyModel:
        truth = self._truth
        return RigidBodyModel(
            truth.linkage,
            payload=payload,
            mass_scale=truth.mass_scale,
            damping=truth.damping + self.world.viscous,
            coulomb=truth.coulomb,
            gravity_compensation=truth.gravity_compensation,
            compensated_payload=self._told_payload,
        )

    def render(self) -> Any:
        return self._viewer.image(self.true_state) if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        if self._bullet:
            self._bullet.close()
        self._viewer.close()

    def _show(self) -> None:
        self._viewer.show(self.true_state, self.dt)

    def _default_reference(self) -> Any:
        swing = np.minimum(_SWING, 0.9 * np.minimum(self.upper - self.home, self.home - self.lower))
        return f"{_SWING} sin(t)" if (swing == _SWING).all() else Sinusoid(swing) + self.home

    def _check_limits(self, what: str, positions: Array, fix: str) -> None:
        positions = positions + np.zeros_like(self.home)
        excess = np.maximum(self.lower - positions, positions - self.upper)
        row, joint = np.unravel_index(excess.argmax(), excess.shape)
        if excess[row, joint] > 1e-9:
            raise InputError(
                f"{what} takes joint {self.joint_names[joint]!r} to {positions[row, joint]:.5g}, "
                f"outside its limits {self.lower[joint]:.5g} to {self.upper[joint]:.5g} "
                f"(home is {self.home[joint]:.5g}). {fix}"
            )


class ManipulatorEnv(ArmEnv):
    """Any fixed-base robot, with the inertias of its file. Home is the middle of each joint's range.

    Args:
        urdf: the path of its description. The other arguments are `ArmEnv`'s.
    """

    def __init__(self, urdf: Any = None, **arguments: Any) -> None:
        if urdf is None:
            raise InputError('This environment needs the path of a robot, as in urdf="robot.urdf".')
        super().__init__(read_urdf(urdf), **arguments)


class PandaEnv(ArmEnv):
    """The Franka Panda's seven joints, with its fingers locked. The arguments are `ArmEnv`'s."""

    ready_pose = bundled_arms.PANDA_READY

    def __init__(self, joints: Sequence[str] | None = None, **arguments: Any) -> None:
        super().__init__(
            bundled_arms.panda(), joints=list(self.ready_pose) if joints is None else joints, **arguments
        )


class IiwaEnv(ArmEnv):
    """The KUKA LBR iiwa's seven joints. The arguments are `ArmEnv`'s."""

    ready_pose = bundled_arms.IIWA_READY

    def __init__(self, **arguments: Any) -> None:
        super().__init__(bundled_arms.iiwa(), **arguments)
