"""Controllers by name."""

import contextlib
import copy
import inspect
import os
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium as gym

from vipc.controllers.controller import Controller
from vipc.controllers.design import ControllerType
from vipc.controllers.files import read_settings
from vipc.controllers.policy import PolicyController, is_policy
from vipc.controllers.translated import Translated, untranslated
from vipc.controllers.vector import VectorController
from vipc.descriptions import match_keys, naming
from vipc.errors import InputError, unknown
from vipc.models.task import Task
from vipc.plugins import installed, load_plugin
from vipc.wrappers.copies import copies_of, is_ours, task_of
from vipc.wrappers.translation import Translation, translation_of

BUILT_IN = {
    "reactive": "controllers.reactive:REACTIVE",
    "predictive": "controllers.predictive:PREDICTIVE",
    "predictive-feedforward": "controllers.predictive:PREDICTIVE_FEEDFORWARD",
    "unbiased": "controllers.unbiased:UNBIASED",
    "planning": "controllers.planning:PLANNING",
    "adaptive": "controllers.planning:ADAPTIVE",
    "generalized": "generalized.controller:GENERALIZED",
    "lqg": "controllers.lqg:LQG",
    "pid": "controllers.pid:PID",
    "computed-torque": "controllers.computed_torque:COMPUTED_TORQUE",
    "mrac": "controllers.mrac:MRAC",
    "self-tuning": "controllers.self_tuning:SELF_TUNING",
}
ENTRY_POINTS = "vipc.controllers"

Factory = Callable[..., Any]


def resolve(controller: Any) -> tuple[str, ControllerType | Factory, dict[str, Any]]:
    """The name, the maker and the stored settings behind a name, a file, `module:factory` or a factory."""
    controller = untranslated(controller)
    if is_policy(controller):
        return type(controller).__name__, partial(PolicyController, controller), {}
    if isinstance(controller, partial) and not controller.args:
        return (*resolve(controller.func)[:2], dict(controller.keywords))
    if not isinstance(controller, str | os.PathLike):
        if isinstance(controller, Controller):
            return controller.name, controller.kind, controller.given
        if isinstance(controller, ControllerType):
            return getattr(controller, "name", "controller"), controller, {}
        if not callable(controller) or (hasattr(controller, "reset") and not inspect.isclass(controller)):
            raise InputError(
                f"Expected a controller's name, a settings file or a factory(task), got {controller!r}."
            )
        return f"{controller.__module__}:{getattr(controller, '__name__', 'factory')}", controller, {}
    text = os.fspath(controller)
    if text.lower().endswith(".toml"):
        stored, settings = read_settings(text)
        with naming(text):
            name, maker, _ = resolve(stored)
            declared, others = declared_settings(maker)
            return name, maker, match_keys(settings, declared, f"{name} setting", others=others)
    name = text.strip().lower().replace("_", "-")
    if name in BUILT_IN:
        module, _, attribute = BUILT_IN[name].partition(":")
        return name, getattr(import_module(f"vipc.{module}"), attribute), {}
    if ":" not in text and text not in installed(ENTRY_POINTS):
        raise unknown("controller", text, [*BUILT_IN, *installed(ENTRY_POINTS)])
    plugin = load_plugin(text, ENTRY_POINTS)
    return text, resolve(plugin)[1], {}


def declared_settings(maker: ControllerType | Factory) -> tuple[list[str], bool]:
    """The names of its settings, and whether it takes others too."""
    if isinstance(maker, ControllerType):
        return list(maker.settings), False
    parameters = list(inspect.signature(maker).parameters.values())[1:]
    names = [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]
    return names, len(names) < len(parameters)


def make_controller(name: Any, env_or_task: Any, **settings: Any) -> Any:
    """A controller for an environment or a `Task`.

    `name` is a built-in's name, a settings file, a plug-in (`module:factory`, `file.py:factory` or
    an entry point) or a `factory(task, **settings)`. Settings that are left out follow from the task.
    """
    name, maker, stored = resolve(name)
    if isinstance(env_or_task, gym.vector.VectorEnv):
        copies = [
            _translated(build(name, maker, task, stored | settings), translation)
            for task, translation in copies_of(env_or_task)
        ]
        return VectorController(copies, env_or_task)
    return fitted(build(name, maker, task_of(env_or_task), stored | settings), env_or_task)


def fitted(controller: Any, env: Any) -> Any:
    """A controller that works in the plant's units, made ready for the wrappers of `env`."""
    return _translated(untranslated(controller), translation_of(env, task_of(env)) if is_ours(env) else None)


def is_from_task(controller: Any) -> bool:
    """Whether `build` made it. Any other object is called as it is, like in a Gym loop."""
    return isinstance(controller, Translated) or hasattr(controller, "given")


def _translated(controller: Any, translation: Translation | None) -> Any:
    if isinstance(controller, PolicyController):
        controller = copy.copy(controller)  # the original may stay in use on its own environment
        controller.fit(translation)
        return controller
    return Translated(controller, translation) if translation and translation.is_needed else controller


def build(name: str, maker: ControllerType | Factory, task: Task, settings: Mapping[str, Any]) -> Any:
    if isinstance(maker, ControllerType):
        return Controller(name, maker, task, settings)
    if not inspect.signature(maker).parameters:
        raise InputError(f"The plug-in {name} must take the task: factory(task, **settings).")
    declared, others = declared_settings(maker)
    for key in () if others else settings.keys() - set(declared):
        raise unknown(f"{name} setting", key, declared)
    controller = untranslated(maker(task, **settings))
    controller = PolicyController(controller, task) if is_policy(controller) else controller
    for attribute, value in {"name": name, "given": dict(settings)}.items():  # what `save_controller` writes
        if not hasattr(controller, attribute):
            with contextlib.suppress(AttributeError):
                setattr(controller, attribute, value)
    return controller
