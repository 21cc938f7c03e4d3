"""Where a key such as `mass`, `nominal.mass` or `reactive.tau` belongs: the environment or a controller."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vipc.descriptions import spelling
from vipc.errors import InputError, unknown
from vipc.experiments.cases import Case
from vipc.experiments.environments import env_arguments, merged


class Assigned(NamedTuple):
    """Arguments of the environment, and settings for each controller."""

    arguments: dict[str, Any]
    settings: list[dict[str, Any]]


def flattened(values: Mapping[str, Any], prefixes: Sequence[str]) -> dict[str, Any]:
    """TOML reads `reactive.tau = 1` as a table in a table. This gives such keys back their dots."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping) and spelling(key, [*prefixes, "env", "nominal"])
        flat |= {f"{key}.{inner}": each for inner, each in value.items()} if nested else {key: value}
    return flat


def assign(values: Mapping[str, Any], env: Any, controllers: Sequence[Case]) -> Assigned:
    """A bare key goes to the environment if that declares it, and else to each controller that does."""
    assigned = Assigned({}, [{} for _ in controllers])
    if not values:
        return assigned
    arguments, takes_others = env_arguments(env)
    declared = [each.declared()[0] for each in controllers]
    names = [each.name for each in controllers]
    known, seen = dict.fromkeys([*arguments, *(one for each in declared for one in each)]), set()
    # Bare keys come first, so that `reactive.tau` wins over `tau` in either order.
    for key, value in sorted(flattened(values, names).items(), key=lambda item: "." in item[0]):
        owner, dot, name = key.rpartition(".")
        if (spelled := (owner.lower(), spelling(name, known) or name)) in seen:
            raise InputError(f"The setting {key!r} is given twice, in two spellings. Remove one.")
        seen.add(spelled)
        owners = [index for index, each in enumerate(names) if dot and spelling(owner, [each])]
        if not dot and not spelling(name, arguments):
            owners = [index for index, each in enumerate(declared) if spelling(name, each)]
        for index in owners:
            assigned.settings[index][spelling(name, declared[index]) or name] = value
        if owners:
            continue
        owner = owner.lower().removeprefix("env.")
        if owner in ("", "env") and (takes_others or spelling(name, arguments)):
            assigned.arguments[spelling(name, arguments) or name] = value
        elif not dot:
            raise unknown("setting", key, known)
        elif owner in ("nominal", "home"):
            old = assigned.arguments.get(owner, {})
            assigned.arguments[owner] = merged({"nominal": old}, {"nominal": {name: value}})["nominal"]
        elif owner == "env":
            raise unknown("environment argument", name, arguments)
        else:
            raise unknown(f"start of {key!r}:", owner, [*names, "env", "nominal"])
    return assigned
