"""A linkage in a PyBullet client of its own."""

import os
import tempfile
import weakref
from pathlib import Path

import numpy as np

from vipc import limits
from vipc.checks import Array
from vipc.envs.physics.bullet_client import connect, disconnect, import_pybullet, quiet
from vipc.envs.physics.bullet_file import hubs_of, principal, write_urdf
from vipc.errors import InputError
from vipc.models.linkage import Linkage

_UNYIELDING = 1e30  # N or N m that a stop or a gear may exert
_FAINT = 1e-9  # kg and kg m^2; PyBullet would lock a joint that moves nothing, and all geared to it


def check_size(linkage: Linkage, carries: bool) -> None:
    if (count := len(linkage.segments) + carries) > limits.SIMULATED_JOINTS:
        raise InputError(
            f"PyBullet simulates at most {limits.SIMULATED_JOINTS} joints, mimic joints and a payload "
            f"included, and this robot has {count}. Name fewer in joints=."
        )


class BulletArm:
    """Connects and loads.

    Attributes:
        links: PyBullet's index of each segment, and of the joint that moves it.
        joints: those of the controlled joints, in the linkage's order.
        payload_link: its index of the point that carries a payload, if `carries`.
    """

    def __init__(
        self, linkage: Linkage, *, carries: bool = False, visible: bool = False, window: bool = False
    ) -> None:
        self.api = api = import_pybullet()
        self._segments, self._hubs = linkage.segments, hubs_of(linkage)
        with quiet(visible), tempfile.TemporaryDirectory() as folder:
            self.client = client = connect(api, window)
            self.close = weakref.finalize(self, disconnect, api, client, visible, os.getpid())
            path, flags = write_urdf(Path(folder), linkage, carries, visible), api.URDF_USE_INERTIA_FROM_FILE
            self.body = body = api.loadURDF(str(path), useFixedBase=True, flags=flags, physicsClientId=client)
        count = api.getNumJoints(body, client)
        index = {api.getJointInfo(body, i, client)[1].decode(): i for i in range(count)}
        self.links = [index[f"joint{i}"] for i in range(len(linkage.segments))]
        self.joints = self.links[: len(linkage.joints)]
        self.payload_link = index.get("payload")
        # Every joint loads with a motor that holds it still, and every link with air drag.
        off = [0.0] * len(self.links)
        api.setJointMotorControlArray(
            body, self.links, api.VELOCITY_CONTROL, forces=off, physicsClientId=client
        )
        for link in range(-1, count):
            api.changeDynamics(
                body, link, linearDamping=0, angularDamping=0, jointDamping=0, physicsClientId=client
            )

    def weigh(self, link: int | None, mass: float, inertia: Array) -> None:
        """Set a link's mass. Given in the file, an inertia that no solid could have would be dropped."""
        least = _FAINT * (link in self.links and self.links.index(link) not in self._hubs)
        moments = np.maximum(principal(inertia)[0], least).tolist()
        self.api.changeDynamics(
            self.body, link, mass=max(mass, least), localInertiaDiagonal=moments, physicsClientId=self.client
        )

    def constrain(self) -> None:
        """Make the stops hold any load, and gear together the joints that move as one."""
        api, body, client, nowhere = self.api, self.body, self.client, [0, 0, 0]
        for link, segment in zip(self.links, self._segments, strict=True):
            hub = self._hubs[segment.driver]
            if link == self.links[hub]:
                api.changeDynamics(body, link, jointLimitForce=_UNYIELDING, physicsClientId=client)
                continue
            gear = api.createConstraint(
                body,
                link,
                body,
                self.links[hub],
                api.JOINT_GEAR,
                [0, 0, 1],
                nowhere,
                nowhere,
                physicsClientId=client,
            )
            ratio = segment.ratio / self._segments[hub].ratio
            api.changeConstraint(
                gear, gearRatio=-ratio, maxForce=_UNYIELDING, erp=0.2, physicsClientId=client
            )
        if len(self.links) > len(self.joints):
            api.setPhysicsEngineParameter(
                solverResidualThreshold=1e-24, numSolverIterations=1000, physicsClientId=client
            )
            # The clamp on speeds acts before the gears, and would take a light or fast link's momentum.
            api.changeDynamics(body, -1, maxJointVelocity=_UNYIELDING, physicsClientId=client)

    def place(self, state: Array) -> None:
        for link, segment in zip(self.links, self._segments, strict=True):
            position, velocity = (segment.ratio * state[segment.driver :: len(self.joints)]).tolist()
            self.api.resetJointState(self.body, link, position, velocity, self.client)
