"""Pictures of an arm. They come from a client of their own, so the physics never loads a mesh."""

import os
import sys
import time
from typing import Any
from weakref import WeakSet

import numpy as np

from vipc.checks import Array
from vipc.envs.physics.bullet_arm import BulletArm
from vipc.envs.physics.bullet_client import quiet
from vipc.errors import InputError
from vipc.models.linkage import Linkage

WIDTH, HEIGHT = 480, 360
_YAW, _PITCH, _FIELD_OF_VIEW = 40.0, -20.0, 40.0  # degrees
_FRAME = 1 / 60  # seconds between a window's updates
_windows: WeakSet[BulletArm] = WeakSet()


class ArmViewer:
    """Connects on first use, and again after `close` or being copied."""

    def __init__(self, linkage: Linkage, window: bool) -> None:
        self._linkage, self._window = linkage, window
        self._arm: BulletArm | None = None
        self._unshown = self._shown_at = 0.0

    def image(self, state: Array) -> Array:
        """RGB, shape (HEIGHT, WIDTH, 3)."""
        arm = self._arm or self._connect()
        arm.place(state)
        api, distance = arm.api, self._distance
        view = api.computeViewMatrixFromYawPitchRoll(self._target, distance, _YAW, _PITCH, 0, 2, arm.client)
        lens = api.computeProjectionMatrixFOV(_FIELD_OF_VIEW, WIDTH / HEIGHT, distance / 20, distance * 20)
        light = [1.0, -2.0, 3.0]
        with quiet():
            pixels = api.getCameraImage(WIDTH, HEIGHT, view, lens, light, physicsClientId=arm.client)[2]
        return np.asarray(pixels, np.uint8).reshape(HEIGHT, WIDTH, 4)[:, :, :3].copy()

    def show(self, state: Array, elapsed: float) -> None:
        """Keep the window in step with the clock, `elapsed` simulated seconds after the last call."""
        self._unshown += elapsed
        if self._arm is None or self._unshown >= _FRAME:
            arm = self._arm or self._connect()
            time.sleep(max(0.0, self._shown_at + self._unshown - time.monotonic()))
            self._unshown, self._shown_at = 0.0, time.monotonic()
            if arm.api.isConnected(arm.client):  # the user may have closed it
                arm.place(state)

    def close(self) -> None:
        if self._arm:
            self._arm.close()
            _windows.discard(self._arm)
        self._arm = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_arm": None}

    def _connect(self) -> BulletArm:
        self._check()
        self._arm = arm = BulletArm(self._linkage, visible=True, window=self._window)
        arm.place(np.concatenate([self._linkage.home, np.zeros(len(arm.joints))]))
        links = arm.api.getLinkStates(arm.body, arm.links, 0, 1, arm.client)
        points = np.array([(0, 0, 0), *(link[0] for link in links), *(link[4] for link in links)])
        self._target = ((points.min(axis=0) + points.max(axis=0)) / 2).tolist()
        self._distance = 2 * float(np.linalg.norm(np.ptp(points, axis=0))) or 1.0
        if self._window:
            _windows.add(arm)
            arm.api.configureDebugVisualizer(arm.api.COV_ENABLE_GUI, 0, physicsClientId=arm.client)
            arm.api.resetDebugVisualizerCamera(self._distance / 2, _YAW, _PITCH, self._target, arm.client)
        return arm

    def _check(self) -> None:
        if self._window and _windows:
            raise InputError(
                "PyBullet allows one window per process. Close the other environment, "
                'or use render_mode="rgb_array".'
            )
        if self._window and sys.platform == "linux" and not os.environ.get("DISPLAY"):  # PyBullet would exit
            raise InputError('render_mode="human" needs a display, and DISPLAY is not set. Use "rgb_array".')
        shapes = [shape for segment in self._linkage.segments for shape in segment.link.visuals]
        for shape in (*self._linkage.base_visuals, *shapes):
            if shape.fault:
                raise InputError(f"Cannot draw the robot: {shape.fault}")
            if shape.mesh and not shape.mesh.lower().endswith((".obj", ".stl", ".dae")):
                raise InputError(
                    f"PyBullet cannot draw the mesh {shape.mesh}. Convert it to OBJ, STL or DAE."
                )
