"""Results as people read them: which columns, notes and figures."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from vipc.experiments.summary import Summary
from vipc.outputs.document import Document
from vipc.outputs.table import Row, Table, cell
from vipc.simulation.run import percent

LABELS = ("env", "condition", "reference", "controller")
HEADINGS = {"steady_state_mae": "settled MAE", "action_peak": "peak action", "effort": "effort"}
AT_LIMIT = "at limit"
AT_LIMIT_NOTE = f'"{AT_LIMIT}" is the share of the scored time with an action at its limit.'
SHOWN_ROWS = 300  # past this, people see only the best point of each grid
DRAWN_SCENARIOS = 30
NAMED_FAILURES = 12


def present(results: Summary, per_joint: bool) -> Document:
    rows, places = results.rows, range(len(results.cases))
    notes = _notes(results)
    if len(rows) > SHOWN_ROWS and any(case.varied for case in results.cases):
        places = [index for group in results.groups for index in best_points(results, group)]  # type: ignore[assignment]
        notes.append(f"Of each grid only the best point is shown. CSV and JSON have all {len(rows):,} rows.")
    tables = [_table("table", results.name, rows, [rows[index] for index in places], results.baseline)]
    if per_joint:
        tables.insert(
            0, _table("joints", f"{results.name}, per joint", results.joint_rows, results.joint_rows, None)
        )
    figures = {}
    trajectories = lru_cache(1)(
        lambda place: {i: results.trajectory(i) for i in best_points(results, results.groups[place])}
    )
    for place, group in enumerate(results.groups[:DRAWN_SCENARIOS]):
        if any(results.facts(index) for index in group):
            for kind in ("response", "error", "action", "effort"):
                figures[f"{place + 1}-{kind}"] = partial(
                    _draw, results, group, kind, partial(trajectories, place)
                )
    if len(results.groups) > DRAWN_SCENARIOS:
        notes.append(f"Figures show the first {DRAWN_SCENARIOS} scenarios.")
    return Document(results.name, tables, figures, notes)


def _draw(results: Summary, group: Sequence[int], kind: str, trajectories: Callable[[], Any]) -> Any:
    from vipc.outputs import plots

    title = ", ".join(filter(None, (results.labels[group[0]][name] for name in LABELS[:3])))
    if kind == "effort":
        return plots.error_against_effort(title, [(results.cases[i].name, results.rows[i]) for i in group])
    lines = [
        plots.Line(results.cases[index].label, trajectory, results.records[index][results.seeds[0]]["status"])
        for index, trajectory in trajectories().items()
    ]
    joints = next(results.facts(index)["joints"] for index in group if results.facts(index))
    return plots.over_time(title, kind, lines, joints)


def best_points(results: Summary, group: Sequence[int]) -> list[int]:
    """Each controller of a scenario; of a grid, the point with the least MAE."""
    named: dict[str, list[int]] = {}
    for index in group:
        named.setdefault(results.cases[index].name, []).append(index)
    return [min(indices, key=lambda index: results.rows[index]["mae"]) for indices in named.values()]


def _table(name: str, title: str, rows: Sequence[Row], shown: Sequence[Row], baseline: str | None) -> Table:
    return _trimmed(name, title, rows, [_line(row, baseline) for row in shown])


def labeled_table(name: str, title: str, rows: Sequence[Row], headings: Mapping[str, str]) -> Table:
    """People see each row's labels, its status if that is not "ok", and the columns that have a heading."""
    lines = [
        {key: row[key] for key in LABELS}
        | {"status": "" if row.get("status") == "ok" else row.get("status", "")}
        | {heading: cell(row.get(key)) for key, heading in headings.items()}
        | {AT_LIMIT: at_limit(row)}
        for row in rows
    ]
    return _trimmed(name, title, rows, lines)


def _trimmed(name: str, title: str, rows: Sequence[Row], lines: Sequence[Row]) -> Table:
    """A label that all rows share moves to the title, and a column that is empty goes."""
    shared = [key for key in ("env", "condition") if len({row[key] for row in rows}) == 1]
    kept = [key for key in lines[0] if key not in shared and any(line[key] for line in lines)]
    place = ", ".join(filter(None, (rows[0][key] for key in shared)))
    return Table(
        name,
        f"{title}: {place}" if place else title,
        rows,
        [{key: line[key] for key in kept} for line in lines],
    )


def _line(row: Row, baseline: str | None) -> dict[str, str]:
    line = {key: row.get(key, "") for key in (*LABELS, "joint")}
    ok = row["status"] == "ok"
    count = f" ({row['failures']} of {row['seeds']})" if row["seeds"] > 1 else ""
    line["MAE"] = _interval(row, "mae") if ok else row["status"] + count
    line["best"] = "*" if row.get("best") else ""
    line[f"minus {baseline}"] = _interval(row, "difference") if "difference" in row else ""
    line |= {heading: cell(row.get(name)) if ok else "" for name, heading in HEADINGS.items()}
    return line | {AT_LIMIT: at_limit(row), "uses": row.get("uses", "")}


def at_limit(row: Row) -> str:
    """The share of the scored time that a row spends at its action limit; empty if it spends none."""
    share = row.get("saturation")
    return percent(share) if share and math.isfinite(share) else ""


def _interval(row: Row, name: str) -> str:
    half = row.get(f"{name}_high", math.nan) - row[name]
    return cell(row[name]) + (f" ± {half:.1e}" if half > 0 else "")


def _notes(results: Summary) -> list[str]:
    notes = [
        "MAE is the mean of |position - reference|, and settled MAE the same over the second half. Effort is "
        "the settled action beyond what the reference needs, where 1 is the limit for fair tuning."
    ]
    notes += [AT_LIMIT_NOTE] * any(map(at_limit, results.rows))
    if any(starts := sorted({case.scenario.start for case in results.cases})):
        notes.append(f"Scoring starts at {' or '.join(f'{each:g}' for each in starts)} s.")
    if len(results.seeds) > 1:
        notes.append(
            f"Means of {len(results.seeds)} seeds, with the same noise for every controller. ± is the 95% "
            "confidence interval, where runs differ. * marks the best only if its paired difference from "
            "every other row is real at that level."
        )
    failures: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for case, row in zip(results.cases, results.rows, strict=True):
        if row["status"] != "ok":
            failures.setdefault((case.name, *(row[key] for key in LABELS[:3])), []).append(row)
    for (_, *place), (row, *others) in list(failures.items())[:NAMED_FAILURES]:
        more = f" {len(others):,} more points of its grid failed." if others else ""
        cause = f"{row['status']}: {row['reason'].rstrip('.')}"
        notes.append(f"{row['controller']} on {', '.join(filter(None, place))}: {cause}.{more}")
    if len(failures) > NAMED_FAILURES:
        notes.append("More rows failed. CSV and JSON give each reason.")
    return notes
