"""A run as a GIF."""

import io
import math
from contextlib import closing
from typing import Any

import gymnasium as gym
from PIL import Image

from vipc.errors import InputError
from vipc.experiments.cases import Case, Scenario
from vipc.experiments.presentation import best_points
from vipc.experiments.results import Results
from vipc.experiments.worker import controller_for, env_for
from vipc.outputs.document import Progress
from vipc.outputs.folder import Folder, file_name
from vipc.simulation.loops import tracking_env
from vipc.simulation.simulate import simulate

FRAMES = 120  # a longer run plays faster
FRAME_TIME = 0.06  # seconds


class _Camera(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        inner = tracking_env(env)
        self._every = max(round(FRAME_TIME / inner.dt), math.ceil(inner.steps / FRAMES))
        self._steps, self.frames = 0, list[Image.Image]()

    def step(self, action: Any) -> Any:
        if self._steps % self._every == 0:
            self.frames.append(Image.fromarray(self.env.render()))  # type: ignore[arg-type]
        self._steps += 1
        return self.env.step(action)


def check_drawable(scenario: Scenario) -> None:
    with closing(env_for(scenario)) as env:
        if "rgb_array" not in env.metadata["render_modes"]:
            raise InputError(f"The environment {scenario.name} has no picture. Leave out --animate.")


def animation(case: Case, seed: int) -> bytes:
    with closing(_Camera(env_for(case.scenario, render_mode="rgb_array"))) as camera:
        simulate(camera, controller_for(case, camera), seed)
    file, (first, *others) = io.BytesIO(), camera.frames
    first.save(file, "GIF", save_all=True, append_images=others, duration=1000 * FRAME_TIME, loop=0)
    return file.getvalue()


def save_animations(results: Results, folder: Folder, progress: Progress) -> None:
    """The first seed of each controller in each scenario, numbered as the plots are."""
    rows = [
        (number, index)
        for number, group in enumerate(results.groups, 1)
        for index in best_points(results, group)
        if results.facts(index)
    ]
    for done, (number, index) in enumerate(rows):
        progress(done, len(rows))
        case = results.cases[index]
        folder.write({f"animations/{number}-{file_name(case.name)}.gif": animation(case, results.seeds[0])})
