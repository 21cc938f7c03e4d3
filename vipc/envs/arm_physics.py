"""The simulated body of an arm."""

import math
from struct import pack_into
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.envs.bullet import BulletArm
from vipc.envs.joint_forces import joint_forces
from vipc.models.rigid_body import RigidBodyModel

LONGEST_STEP = 0.001  # seconds
SPEED_CLAMP = 100.0  # PyBullet holds every joint's speed to this, so a runaway never overflows


class ArmPhysics:
    """Steps `model` in PyBullet. It connects on first use, and again after `close` or being copied.

    Args:
        grip: per joint, further Coulomb friction that also holds it at rest.
        carries: whether there will ever be a payload.
    """

    def __init__(self, model: RigidBodyModel, dt: float, grip: Array, carries: bool) -> None:
        self._model, self._carries, self._payload = model, carries, 0.0
        substeps = max(1, math.ceil(dt / LONGEST_STEP - 1e-9))
        self._substeps, self._step = range(substeps), dt / substeps
        weighs = model.gravity_compensation and (carries or model.compensated_payload)
        resists = grip.any() or model.damping.any() or model.coulomb.any()
        self._forces = joint_forces(model, grip, self._step) if weighs or resists else None
        self._arm: BulletArm | None = None
        # Packing Python floats into an array takes half the time of assigning them.
        self._state_format = f"{model.states}d"

    def place(self, state: Array) -> None:
        (self._arm or self._connect()).place(state)
        if self._forces:
            self._forces.core.holding[:] = 0

    def move(self, force: list[float], payload: float, state: Array) -> bool:
        """Hold the force for one control period and overwrite `state`. Return whether the arm ran away."""
        arm, forces, n = self._arm, self._forces, len(force)
        if arm is None:
            arm = self._connect()
            arm.place(state)
        if payload != self._payload:
            self._carry(arm, payload)
        api, body, joints, client = arm.api, arm.body, arm.joints, arm.client
        if forces:
            forces.incoming[:n] = force
        for _ in self._substeps:
            if forces:
                forces.incoming[n:] = state
                forces.run(forces.handle, 0)
                force = forces.outgoing.tolist()
            # A torque lasts for one physics step only.
            api.setJointMotorControlArray(
                body, joints, api.TORQUE_CONTROL, forces=force, physicsClientId=client
            )
            api.stepSimulation(client)
            positions, velocities, _, _ = zip(*api.getJointStates(body, joints, client))  # noqa: B905
            pack_into(self._state_format, state, 0, *positions, *velocities)  # type: ignore[arg-type]
            if not math.hypot(*velocities) < SPEED_CLAMP and not max(map(abs, velocities)) < SPEED_CLAMP:
                return True
        return False

    def close(self) -> None:
        if self._arm:
            self._arm.close()
        self._arm = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_arm": None}

    def _connect(self) -> BulletArm:
        model = self._model
        model.check_regular(model.mass_matrix(model.linkage.home))
        self._arm = arm = BulletArm(model.linkage, carries=self._carries)
        arm.api.setTimeStep(self._step, arm.client)
        arm.api.setGravity(0, 0, 0 if model.gravity_compensation else -model.gravity, arm.client)
        for link, segment in zip(arm.links, model.linkage.segments, strict=True):
            arm.weigh(link, model.mass_scale * segment.link.mass, model.mass_scale * segment.link.inertia)
        arm.constrain()
        if self._carries:
            self._carry(arm, self._payload)
        return arm

    def _carry(self, arm: BulletArm, payload: float) -> None:
        self._payload = payload
        arm.weigh(arm.payload_link, payload, np.zeros((3, 3)))
        if self._forces:
            self._forces.core.theta[0] = payload
