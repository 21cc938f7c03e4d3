"""What is registered, for `vipc list`."""

import inspect
import textwrap
from typing import Any

from vipc.controllers import registry
from vipc.controllers.design import ControllerType
from vipc.descriptions import spelling
from vipc.errors import VipcError, unknown
from vipc.experiments import environments
from vipc.outputs.document import Document
from vipc.outputs.table import Table
from vipc.plugins import installed
from vipc.studies import STUDIES, find_study

Entry = tuple[str, dict[str, str]]  # a summary, and a word on each setting


def _first_line(thing: Any) -> str:
    return (inspect.getdoc(thing) or "").partition("\n")[0].partition(". ")[0].rstrip(".")


def _defaults(values: Any) -> dict[str, str]:
    unset = (None, inspect.Parameter.empty)
    return {
        key: "" if any(value is each for each in unset) else f"default: {value}"
        for key, value in values.items()
    }


def _env(name: str) -> Entry:
    return _first_line(environments.env_maker(name)), _defaults(environments.env_arguments(name)[0])


def _controller(name: str) -> Entry:
    maker = registry.resolve(name)[1]
    if isinstance(maker, ControllerType):
        return maker.summary, {key: setting.help for key, setting in maker.settings.items()}
    parameters = inspect.signature(maker).parameters
    return _first_line(maker), _defaults(
        {key: parameters[key].default for key in registry.declared_settings(maker)[0]}
    )


def _study(name: str) -> Entry:
    study = find_study(name)
    return study.summary, _defaults(study.settings)


def catalog(topic: str | None = None) -> Document:
    """Everything, one kind of thing, or one thing with a line on each of its settings."""
    kinds = {
        "envs": ([*environments.BUILT_IN, *installed(environments.ENTRY_POINTS)], _env),
        "controllers": ([*registry.BUILT_IN, *installed(registry.ENTRY_POINTS)], _controller),
        "studies": (list(STUDIES), _study),
    }
    for names, describe in kinds.values():
        plug_in = topic if topic and ":" in topic and describe is _controller else None
        if topic and (name := spelling(topic, names) or plug_in):
            summary, settings = describe(name)
            lines = [{"setting": key, "meaning": meaning} for key, meaning in settings.items()]
            return Document(name, [Table("settings", f"{name}: {summary}", lines)])
    if topic and topic.lower() not in kinds:
        raise unknown("topic", topic, [*kinds, *(name for names, _ in kinds.values() for name in names)])
    rows, shown = [], []
    for kind, (names, describe) in kinds.items():
        for name in names if (topic or kind).lower() == kind else ():
            try:
                summary, settings = describe(name)
            except (
                VipcError,
                ImportError,
                AttributeError,
            ) as error:  # one broken entry does not hide the rest
                summary, settings = f"Cannot be loaded: {error}", {}
            rows.append({"kind": kind, "name": name, "summary": summary, "settings": list(settings)})
            shown.append({"kind": kind * (name == names[0]), "name": name, "summary and settings": summary})
            shown += [
                {"summary and settings": f"  {line}"} for line in textwrap.wrap(", ".join(settings), 72)
            ]
    note = "`vipc list NAME` explains the settings of one. Change them with --set KEY=VALUE."
    return Document("Registered", [Table("list", "Registered", rows, shown)], notes=[note])
