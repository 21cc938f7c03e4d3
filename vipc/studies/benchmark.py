"""The standard benchmark: every controller in every scenario,
tuned alike and scored on other references and seeds.
"""

import itertools
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from statistics import fmean, geometric_mean
from typing import Any

import tomli_w

from vipc.checks import integer
from vipc.errors import InputError, unknown
from vipc.experiments.cases import Case
from vipc.experiments.experiment import Experiment
from vipc.experiments.presentation import at_limit
from vipc.experiments.tuned import tune_cases
from vipc.outputs.document import Document
from vipc.outputs.folder import Folder
from vipc.outputs.table import Row, Table
from vipc.studies import Options, Study
from vipc.studies.benchmark_scenarios import (
    CLASSICAL,
    CONDITIONS,
    PLANTS,
    SCORING_SPEEDS,
    VARIATIONAL,
    scenario,
)

ROWS = VARIATIONAL | CLASSICAL
SHIPPED = "benchmark_settings.toml"
WRONG_MODEL = ("wrong-model", "payload", "friction")
CONTENDER = "adaptive-planning"  # the one controller of ours that the summary is about, whatever the scores
TUNING_SEED = 0

Tuned = dict[str, dict[str, dict[str, dict[str, Any]]]]  # by plant, condition and row


def _chosen(options: Options, key: str, valid: Sequence[str]) -> list[str]:
    given = options.settings[key]
    names = valid if given == "all" else given if isinstance(given, list) else str(given).split(",")
    for name in set(names) - set(valid):
        raise unknown(f"entry of {key}", name, valid)
    return list(names)


def _retuned(plants: Sequence[str], conditions: Sequence[str], options: Options) -> Tuned:
    if options.out is None:
        raise InputError("retune=true takes over half an hour and needs --out, where it keeps what is done.")
    tuned: Tuned = {}
    for plant in plants:
        keys = list(itertools.product(conditions, ROWS))
        cases = [Case(scenario(plant, condition), *ROWS[row], name=row) for condition, row in keys]
        found = tune_cases(
            cases,
            seed=TUNING_SEED,
            budget=PLANTS[plant].budget,
            jobs=options.jobs,
            scheduler=options.scheduler,
            out=options.out / "tuned",
            progress=options.progress,
        )
        if len(found) < len(cases) or found[-1].summary.get("interrupted"):
            raise KeyboardInterrupt
        for (condition, row), (case, summary) in zip(keys, found, strict=True):
            entry = {"within_limits": summary.get("within_limits", False), **case.settings}
            tuned.setdefault(plant, {}).setdefault(condition, {})[row] = entry
    Folder(options.out).write({SHIPPED: tomli_w.dumps(tuned).encode()})
    return tuned


def run(options: Options) -> Document:
    plants, conditions = _chosen(options, "plants", list(PLANTS)), _chosen(options, "conditions", CONDITIONS)
    if options.settings["retune"]:
        tuned = _retuned(plants, conditions, options)
    else:
        tuned = tomllib.loads((files(__package__) / SHIPPED).read_text(encoding="utf-8"))
    cases = []
    for plant, condition, speed in itertools.product(plants, conditions, SCORING_SPEEDS):
        place = scenario(plant, condition, speed)
        for row, entry in tuned[plant][condition].items():
            cases.append(
                Case(place, ROWS[row][0], {k: v for k, v in entry.items() if k != "within_limits"}, row)
            )
    first = TUNING_SEED + 1 + options.seed
    seeds = range(first, first + integer("seeds", options.settings["seeds"], 1, 1000))
    results = Experiment(cases, seeds, name="Standard benchmark").run(
        jobs=options.jobs,
        scheduler=options.scheduler,
        progress=options.progress,
        out=options.out and options.out / "runs",
    )
    rows = list(_pooled(results.rows, tuned))
    duels = [
        _duel(list(group)) for _, group in itertools.groupby(rows, lambda row: (row["env"], row["condition"]))
    ]
    tables = [
        Table("benchmark", "MAE of each tuned controller", rows, list(_matrix(rows))),
        Table("families", f"{CONTENDER} against the best classical controller", duels),
    ]
    notes = [
        "Each controller was tuned on one reference and seed, and is scored on two other references and "
        f"{len(seeds)} other seeds. A star marks one for which tuning found no setting within the limits on "
        "margin and effort. A percentage is the share of the time at the action limit. P is preview, "
        "F feedforward and L learning.",
        *_summary(duels),
    ]
    return Document("Standard benchmark", tables, notes=notes)


def _summary(duels: Sequence[Row]) -> Iterator[str]:
    groups = {
        "Where the model is wrong": WRONG_MODEL,
        "Where the actuator saturates, and no classical row has preview": ("saturation",),
    }
    for place, conditions in groups.items():
        if chosen := [duel for duel in duels if duel["condition"] in conditions]:
            any_kind, fixed = (
                geometric_mean(duel[key] for duel in chosen) for key in ("ratio", "ratio_to_fixed")
            )
            yield (
                f"{place}, the MAE of {CONTENDER} is in geometric mean {any_kind:.2f} of the best classical "
                f"one, and {fixed:.2f} of the best that does not learn its model."
            )


def _pooled(rows: Sequence[Row], tuned: Tuned) -> Iterator[Row]:
    """One row per controller and scenario, over the scoring references."""
    groups: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row["env"], row["condition"], row["controller"]), []).append(row)
    for (plant, condition, name), group in groups.items():
        means = {
            key: fmean(row[key] for row in group)
            for key in ("mae", "effort", "action_rms", "action_peak", "saturation")
        }
        yield {
            "env": plant,
            "condition": condition,
            "controller": name,
            "reference": "; ".join(row["reference"] for row in group),
            "status": next((row["status"] for row in group if row["status"] != "ok"), "ok"),
            **means,
            "uses": group[0]["uses"],
            "within_limits": tuned[plant][condition][name]["within_limits"],
            "failures": sum(row["failures"] for row in group),
        }


def _matrix(rows: Sequence[Row]) -> Iterator[Row]:
    lines: dict[tuple[str, str], dict[str, Any]] = {}
    for row in rows:
        marks = "".join(
            use[0].upper() for use in ("preview", "feedforward", "learning") if use in row["uses"]
        )
        line = lines.setdefault(
            (row["env"], row["controller"]),
            {"plant": row["env"], "controller": row["controller"], "uses": marks},
        )
        star = "" if row["within_limits"] else "*"
        share = f" ({at_limit(row)})" * bool(at_limit(row))
        line[row["condition"]] = f"{row['mae']:.1e}{star}{share}" if row["status"] == "ok" else row["status"]
    yield from lines.values()


def _duel(rows: Sequence[Row]) -> Row:
    def best(names: Mapping[str, Any] | set[str]) -> Row:
        return min((row for row in rows if row["controller"] in names), key=lambda row: row["mae"])

    ours, theirs, fixed = best({CONTENDER}), best(CLASSICAL), best(CLASSICAL.keys() - {"self-tuning"})
    return {
        "env": ours["env"],
        "condition": ours["condition"],
        "variational": ours["controller"],
        "saturation": ours["saturation"],
        "classical": theirs["controller"],
        "ratio": ours["mae"] / theirs["mae"],
        "fixed_classical": fixed["controller"],
        "ratio_to_fixed": ours["mae"] / fixed["mae"],
    }


BENCHMARK = Study(
    "Every controller on three plants under eight conditions",
    run,
    {"plants": "all", "conditions": "all", "seeds": 2, "retune": False},
)
