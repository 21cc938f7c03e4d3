"""The rows of an experiment. Each is plain data, so that it can be stored and sent to another process."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vipc.checks import number
from vipc.controllers.declared import FreeEnergy
from vipc.controllers.policy import is_controller
from vipc.controllers.registry import BUILT_IN, declared_settings, resolve
from vipc.descriptions import map_files, spelling
from vipc.experiments.environments import match_arguments, merged, resolve_env


@dataclass(frozen=True)
class Scenario:
    """A plant with its reference and imperfections, in which controllers are compared.

    Attributes:
        env: anything that `--env` takes, or a function that makes an environment.
        arguments: of that environment.
        name, condition, reference: its labels in tables. Name and reference have defaults.
        start: scoring starts at this time.
        varied: the values that a grid gave it.
        source: the file that described it, for messages.
    """

    env: Any = "mass-spring-damper"
    arguments: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    condition: str = ""
    reference: str = ""
    start: float = 0.0
    varied: Mapping[str, Any] = field(default_factory=dict)
    source: str = ""

    def resolved(self) -> "Scenario":
        """With the contents of a description in place of its path, and with its labels."""
        env, stored = resolve_env(self.env)
        arguments = merged(stored, match_arguments(env, self.arguments))
        return replace(
            self,
            env=env,
            arguments=arguments,
            name=self.name or label(self.env),
            reference=self.reference or describe(map_files(arguments.get("reference", ""), os.path.basename)),
            start=number("start", self.start, "nonnegative"),
            source=self.source or (os.fspath(self.env) if stored else ""),
        )

    @property
    def labels(self) -> tuple[str, str, str]:
        return self.name, ", ".join(filter(None, [self.condition, describe(self.varied)])), self.reference


@dataclass(frozen=True)
class Case:
    """One row of the table: a controller in a scenario.

    Attributes:
        controller: anything that `make_controller` takes, a controller, or a policy with `predict`.
        name: its label in tables.
        varied: the settings that a grid gave it. They are in `settings` too.
        source: the settings file that it came from, for messages.
    """

    scenario: Scenario
    controller: Any
    settings: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    varied: Mapping[str, Any] = field(default_factory=dict)
    source: str = ""

    def resolved(self) -> "Case":
        """With the contents of a settings file in place of its path, and with its label."""
        controller, stored, source = self.controller, {}, self.source
        if (
            isinstance(getattr(controller, "given", None), dict)
            and getattr(controller, "name", "") in BUILT_IN
        ):
            controller, stored = controller.name, controller.given
        elif isinstance(controller, str | os.PathLike):
            controller = os.fspath(controller)
            if controller.lower().endswith(".toml"):
                source, (controller, _, stored) = controller, resolve(controller)
            controller = (
                controller if controller in BUILT_IN else spelling(controller, BUILT_IN) or controller
            )
        name = self.name or label(source or controller)
        return Case(self.scenario, controller, {**stored, **self.settings}, name, self.varied, source)

    @property
    def is_made(self) -> bool:
        """Whether `controller` is one already, and not something to make one from."""
        return is_controller(self.controller)

    def declared(self) -> tuple[list[str], bool]:
        """The names of the controller's settings, and whether it takes others too."""
        return ([], False) if self.is_made else declared_settings(resolve(self.controller)[1])

    @property
    def labels(self) -> dict[str, str]:
        """The columns that say which row this is."""
        names = ("env", "condition", "reference", "controller")
        return dict(zip(names, (*self.scenario.labels, self.label), strict=True))

    @property
    def label(self) -> str:
        return f"{self.name} ({describe(self.varied)})" if self.varied else self.name


def label(source: Any) -> str:
    """A file goes by its stem, a plug-in by its factory, an object by its class."""
    if not isinstance(source, str | os.PathLike):
        return getattr(source, "__name__", type(source).__name__)
    text = os.fspath(source)
    return Path(text).stem if text.lower().endswith((".toml", ".urdf")) else text.rpartition(":")[2]


def told_apart(cases: list[Case]) -> list[Case]:
    """A plug-in that shares its name with another controller also gets that of its file."""
    sources: dict[str, set[Any]] = {}
    for case in cases:
        source = case.controller if isinstance(case.controller, str) else id(case.controller)
        sources.setdefault(case.name, set()).add(source)

    def renamed(case: Case) -> Case:
        source = case.controller.name if isinstance(case.controller, FreeEnergy) else case.controller
        if len(sources[case.name]) < 2 or not isinstance(source, str) or not source.endswith(f":{case.name}"):
            return case
        return replace(case, name=f"{Path(source.rpartition(':')[0]).name.removesuffix('.py')}:{case.name}")

    return list(map(renamed, cases))


def describe(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={describe(each)}" for key, each in value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(describe, value))}]"
    return f"{value:.12g}" if isinstance(value, float) else getattr(value, "__name__", None) or str(value)
