"""Every combination of environments, conditions, references, controllers and grid points."""

import itertools
import math
import os
import reprlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from vipc import limits
from vipc.errors import InputError
from vipc.experiments.assignments import assign, flattened
from vipc.experiments.cases import Case, Scenario, describe
from vipc.experiments.environments import merged
from vipc.files import relative

Named = TypeVar("Named", Scenario, Case)


def cross(
    envs: Sequence[Any] = ("mass-spring-damper",),
    controllers: Sequence[Any] = ("reactive", "predictive", "predictive-feedforward", "lqg"),
    references: Sequence[Any] | Mapping[str, Any] = (),
    *,
    settings: Mapping[str, Any] | None = None,
    conditions: Mapping[str, Mapping[str, Any]] | None = None,
    grid: Mapping[str, Any] | None = None,
    start: float = 0.0,
) -> list[Case]:
    """The rows for an `Experiment`. `settings`, each condition and `grid` take the keys of `--set`.

    Args:
        envs: names, files, factories or `Scenario`s.
        controllers: what `Case.controller` takes, or `Case`s, whose scenario is replaced.
        references: a list, or a mapping from their labels. By default each environment keeps its own.
        conditions: named changes, such as noise or imperfections, that are tried one at a time.
        grid: a list of values for each key.
    """
    plants = [
        (each if isinstance(each, Scenario) else Scenario(each, start=start)).resolved() for each in envs
    ]
    rows = [(each if isinstance(each, Case) else Case(Scenario(), each)).resolved() for each in controllers]
    plants, rows = _told_apart(plants), _told_apart(rows)
    named = (
        list(references.items())
        if isinstance(references, Mapping)
        else [(describe(each), each) for each in references]
    )
    axes = {
        key: _axis(key, values) for key, values in flattened(grid or {}, [row.name for row in rows]).items()
    }
    cases: list[Case] = []
    for plant, (condition, changes) in itertools.product(plants, (conditions or {"": {}}).items()):
        fixed = [assign(each, plant.env, rows) for each in (settings or {}, changes)]
        arguments = merged(merged(plant.arguments, fixed[0].arguments), fixed[1].arguments)
        targets = {key: assign({key: values[0]}, plant.env, rows) for key, values in axes.items()}
        plant_axes = {key: axes[key] for key, target in targets.items() if target.arguments}
        row_axes = [
            {name: axes[key] for key, target in targets.items() for name in target.settings[index]}
            for index in range(len(rows))
        ]
        size = len(cases) + (len(named) or 1) * _size(plant_axes) * sum(map(_size, row_axes))
        if size > limits.GRID:
            raise InputError(
                f"The experiment has {size:,} rows or more; the limit is {limits.GRID:,}. Split it."
            )
        for point, (label, reference) in itertools.product(_points(plant_axes), named or [("", None)]):
            given = merged(arguments, assign(point, plant.env, rows).arguments)
            given |= {} if reference is None else {"reference": reference}
            label = (
                label if given.get("reference") is not plant.arguments.get("reference") else plant.reference
            )
            scenario = replace(
                plant, arguments=given, condition=condition or plant.condition, reference=label, varied=point
            )
            for index, row in enumerate(rows):
                common = {**row.settings, **fixed[0].settings[index], **fixed[1].settings[index]}
                cases += [
                    replace(row, scenario=scenario, settings=common | varied, varied=varied)
                    for varied in _points(row_axes[index])
                ]
    return cases


def _told_apart(items: list[Named]) -> list[Named]:
    """Where a file's stem is taken, as by `reactive` beside `reactive.toml`, it goes by more of its path."""
    for longer in (os.path.basename, lambda path: relative(path, os.curdir)):
        counts = Counter(each.name for each in items)
        items = [
            replace(each, name=longer(each.source))
            if each.source
            and counts[each.name] > 1
            and each.name in (Path(each.source).stem, Path(each.source).name)
            else each
            for each in items
        ]
    return items


def _axis(key: str, values: Any) -> list[Any]:
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if not isinstance(values, list | tuple | range) or not values:
        raise InputError(
            f"The grid's {key!r} must be a list of one or more values, got {reprlib.repr(values)}."
        )
    return list(values)


def _size(axes: Mapping[str, list[Any]]) -> int:
    return math.prod(map(len, axes.values()))


def _points(axes: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
