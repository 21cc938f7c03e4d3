"""Environments by name: a bundled one, a plant description, a URDF, a Gymnasium id or a plug-in."""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from vipc import noise, references
from vipc.descriptions import beside, match_keys, naming, read_description, spelling, take_text
from vipc.errors import InputError, unknown
from vipc.plugins import installed, load_module, load_plugin

BUILT_IN = {
    "mass-spring-damper": "vipc/MassSpringDamper-v0",
    "panda": "vipc/Panda-v0",
    "iiwa": "vipc/Iiwa-v0",
    "manipulator": "vipc/Manipulator-v0",
    "linear-system": "vipc/LinearSystem-v0",
}
ENTRY_POINTS = "vipc.envs"
# Objects that a file gives as a table with a "kind".
REFERENCES = {name.lower(): getattr(references, name) for name in ("Sinusoid", "Step", "Chirp", "Waypoints")}
REFERENCES["recording"] = references.Recording.from_csv
NOISES = {"filter": noise.NoiseFilter, "gaussian": noise.GaussianNoise}


def resolve_env(env: Any) -> tuple[Any, dict[str, Any]]:
    """The name or factory that `make_env` takes, and the arguments that a file gives it."""
    if callable(env):
        return env, {}
    if not isinstance(env, str | os.PathLike):
        raise InputError(f"env must be a name, a file or a function that makes an environment, got {env!r}.")
    text = os.fspath(env)
    if text.lower().endswith(".toml"):
        return _read_plant(Path(text))
    if text.lower().endswith(".urdf"):
        return "manipulator", {"urdf": text}
    return spelling(text, BUILT_IN) or {value: key for key, value in BUILT_IN.items()}.get(text, text), {}


def _read_plant(path: Path) -> tuple[str, dict[str, Any]]:
    with naming(path):
        contents = match_keys(beside(path.parent, read_description(path)), ["env"], "key", others=True)
        base = take_text(contents, "env", "mass-spring-damper")
        if base.lower().endswith(".toml"):
            raise InputError(
                "env must be a name, a URDF or a plug-in, not another description. Copy its lines."
            )
        name, arguments = resolve_env(base)
        return name, arguments | match_arguments(name, contents)


def spec_of(env: Any) -> EnvSpec | None:
    """What a Gymnasium id stands for. In `module:Id-v0`, importing the module registers it."""
    if not isinstance(env, str):
        return None
    module, _, identifier = BUILT_IN.get(env, env).rpartition(":")
    if module and re.search(r"-v\d+$|/", identifier):
        load_module(module)
        if identifier not in gym.registry:
            homes = {
                name: getattr(each.entry_point, "__module__", each.entry_point)
                for name, each in gym.registry.items()
            }
            own = [name for name, home in homes.items() if not str(home).startswith("gymnasium.")]
            raise unknown(f"Gymnasium id in {module}:", identifier, own)
    elif module:
        return None
    return gym.registry.get(identifier)


def knowing_ids(function: Callable[[Any], Any], envs: Iterable[Any]) -> Callable[[Any], Any]:
    """The function for another process, which has not run the script that registered these environments."""
    specs = [gym.spec(env) for env in {env for env in envs if isinstance(env, str)} & gym.registry.keys()]
    # A class of that script is sent whole, as the worker cannot import it by name.
    specs = [
        replace(each, entry_point=env_maker(each.id)) if "__main__:" in str(each.entry_point) else each
        for each in specs
    ]
    return partial(_call_knowing, specs, function)


def _call_knowing(specs: list[EnvSpec], function: Callable[[Any], Any], item: Any) -> Any:
    gym.registry.update({spec.id: spec for spec in specs})
    return function(item)


def env_maker(env: Any) -> Callable[..., Any]:
    if callable(env):
        return env
    if spec := spec_of(env):
        point = spec.entry_point
        return point if callable(point) else load_plugin(str(point), ENTRY_POINTS)
    if ":" not in env and env not in installed(ENTRY_POINTS):
        raise unknown("environment", env, [*BUILT_IN, *installed(ENTRY_POINTS)])
    return load_plugin(env, ENTRY_POINTS)


def env_arguments(env: Any) -> tuple[dict[str, Any], bool]:
    """The arguments that an environment declares, with their defaults, and whether it may take others."""
    maker = env_maker(env)
    return (maker.arguments(), False) if hasattr(maker, "arguments") else _parameters(maker)


def _parameters(maker: Callable[..., Any]) -> tuple[dict[str, Any], bool]:
    parameters = inspect.signature(maker).parameters.values()
    named = {each.name: each.default for each in parameters if each.kind is not each.VAR_KEYWORD}
    return named, len(named) < len(parameters)


def match_arguments(env: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    declared, others = env_arguments(env)
    return match_keys(arguments, declared, "environment argument", others=others)


def make_env(env: Any, /, **arguments: Any) -> gym.Env[Any, Any]:
    """An environment from anything that `--env` takes. `arguments` go on top of a description's."""
    name, stored = resolve_env(env)
    given = merged(stored, match_arguments(name, arguments))
    for key, value in given.items():
        if key == "reference" or key.endswith("_noise"):
            given[key] = _objects(key, value, REFERENCES if key == "reference" else NOISES)
    if (spec := spec_of(name)) is None:
        return _called(f"The environment {name}", env_maker(name), given)
    try:
        return gym.make(spec.id, disable_env_checker=True, **given)
    except (TypeError, AttributeError) as error:  # Gymnasium reads some arguments before any check
        raise InputError(f"Cannot make the environment {name}: {error}") from error


def merged(arguments: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Imperfections add up, `nominal` is updated key by key, and anything else is replaced."""
    result = {**arguments, **changes}
    for key in arguments.keys() & changes.keys():
        old, new = arguments[key], changes[key]
        if key == "imperfections":
            result[key] = [
                each for part in (old, new) for each in (part if isinstance(part, list | tuple) else [part])
            ]
        elif key == "nominal" and isinstance(old, Mapping) and isinstance(new, Mapping):
            result[key] = {**old, **new}
    return result


def _objects(key: str, value: Any, kinds: Mapping[str, Callable[..., Any]]) -> Any:
    if isinstance(value, list):
        return [_objects(key, each, kinds) for each in value]
    if not isinstance(value, Mapping):
        return value
    arguments = match_keys(value, ["kind"], "key", others=True)
    given = arguments.pop("kind", None)
    if (kind := spelling(str(given), kinds)) is None:
        raise unknown(f"kind of {key}", given, kinds)
    return _called(
        f"The {key}", kinds[kind], match_keys(arguments, _parameters(kinds[kind])[0], f"key of {kind}")
    )


def _called(what: str, maker: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    try:
        inspect.signature(maker).bind(**arguments)
    except TypeError as error:
        raise InputError(f"{what} cannot be made: {error}.") from None
    return maker(**arguments)
