"""Published tables and figures, by name. A study is one file here and one line in `STUDIES`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from vipc.descriptions import match_keys
from vipc.errors import unknown
from vipc.outputs.document import Document, Progress

STUDIES = {
    "paper": "paper:PAPER",
    "table-1": "paper:TABLE_1",
    "figure-1": "paper:FIGURE_1",
    "figure-2": "paper:FIGURE_2",
    "figure-3": "paper:FIGURE_3",
    "figure-4": "paper:FIGURE_4",
    "figure-5": "paper:FIGURE_5",
    "saturation": "beyond_paper:SATURATION",
    "wrong-model": "beyond_paper:WRONG_MODEL",
    "failing-sensor": "beyond_paper:FAILING_SENSOR",
    "payload": "beyond_paper:PAYLOAD",
    "benchmark": "benchmark:BENCHMARK",
    "comparison-1": "thesis_equivalence:COMPARISON_1",
    "comparison-2": "thesis_costs:COMPARISON_2",
    "smooth-noise": "thesis_smooth_noise:SMOOTH_NOISE",
}


@dataclass(frozen=True)
class Options:
    """What the user asked for.

    Attributes:
        settings: the study's settings, with the defaults filled in.
        out: the folder that will receive the report. A study may keep more there.
        progress: call it with the amount done and the total.
    """

    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    jobs: int = 1
    scheduler: str | None = None
    out: Path | None = None
    progress: Progress = field(default=lambda done, total: None)


@dataclass(frozen=True)
class Study:
    """`settings` holds the default of each key that `--set` may change."""

    summary: str
    run: Callable[[Options], Document]
    settings: Mapping[str, Any] = field(default_factory=dict)


def find_study(name: str) -> Study:
    if name.lower() not in STUDIES:
        raise unknown("study", name, STUDIES)
    module, _, attribute = STUDIES[name.lower()].partition(":")
    return getattr(import_module(f"{__name__}.{module}"), attribute)


def reproduce(name: str, options: Options | None = None) -> Document:
    """Run a study. `vipc.outputs.save.save_report` writes its files."""
    study, options = find_study(name), options or Options()
    given = match_keys(options.settings, study.settings, f"setting of {name}")
    return study.run(replace(options, settings={**study.settings, **given}))
