"""PyBullet as the simulator of an arm's links."""

from struct import pack_into
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.envs.physics.bullet_arm import BulletArm
from vipc.models.rigid_body import RigidBodyModel
from vipc.numerics.flow import Outside


class Bullet(Outside):
    """One physics step. It connects on first use, and again after `close` or being copied.

    Args:
        carries: whether there will ever be a payload.
    """

    def __init__(self, model: RigidBodyModel, step: float, carries: bool) -> None:
        self._model, self._step, self._carries = model, step, carries
        self._arm: BulletArm | None = None
        self._held: list[float] = []  # the payload and the state that PyBullet has
        # Packing Python floats into an array takes half the time of assigning them.
        self._joints, self._state_format = model.joints, f"{model.states}d"

    def evaluate(self, arguments: Array, results: Array) -> None:
        values, n, arm = arguments.tolist(), self._joints, self._arm
        if arm is None or values[n:] != self._held:
            arm = self._placed(values[n], arguments[n + 1 :])
        api, body, joints, client = arm.api, arm.body, arm.joints, arm.client
        # A torque lasts for one physics step only.
        api.setJointMotorControlArray(
            body, joints, api.TORQUE_CONTROL, forces=values[:n], physicsClientId=client
        )
        api.stepSimulation(client)
        positions, velocities, _, _ = zip(*api.getJointStates(body, joints, client))  # noqa: B905
        self._held = [values[n], *positions, *velocities]
        pack_into(self._state_format, results, 0, *positions, *velocities)  # type: ignore[arg-type]

    def close(self) -> None:
        if self._arm:
            self._arm.close()
        self._arm = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_arm": None}

    def _placed(self, payload: float, state: Array) -> BulletArm:
        arm = self._arm or self._connect()
        if self._carries:
            arm.weigh(arm.payload_link, payload, np.zeros((3, 3)))
        arm.place(state)
        return arm

    def _connect(self) -> BulletArm:
        model = self._model
        self._arm = arm = BulletArm(model.linkage, carries=self._carries)
        arm.api.setTimeStep(self._step, arm.client)
        arm.api.setGravity(0, 0, 0 if model.gravity_compensation else -model.gravity, arm.client)
        for link, segment in zip(arm.links, model.linkage.segments, strict=True):
            arm.weigh(link, model.mass_scale * segment.link.mass, model.mass_scale * segment.link.inertia)
        arm.constrain()
        return arm
