"""The scenarios that planning and learning are built for, each against its tuned rivals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from vipc.checks import integer
from vipc.experiments.cases import Case, Scenario
from vipc.experiments.experiment import Experiment
from vipc.experiments.presentation import AT_LIMIT, AT_LIMIT_NOTE, at_limit
from vipc.experiments.tuned import tune_cases
from vipc.outputs.document import Document
from vipc.outputs.table import Table
from vipc.studies import Options, Study

SPRING = "mass-spring-damper"
NOISE = {"dt": 0.01, "position_noise": 1e-3, "velocity_noise": 1e-2, "force_noise": 0.05}
RIVALS: dict[str, tuple[str, dict[str, Any]]] = {
    "lqg-disturbance": ("lqg", {"disturbance_state": True}),
    **{name: (name, {}) for name in ("pid", "mrac", "computed-torque")},
}


def _cases(scenario: Scenario, *names: str) -> list[Case]:
    return [Case(scenario, *RIVALS.get(name, (name, {})), name=name) for name in names]


def _report(options: Options, title: str, untuned: Sequence[Case], rivals: Sequence[Case]) -> Document:
    """Tuning sees one seed, and scoring the ones after it."""
    shared: dict[str, Any] = {
        "jobs": options.jobs,
        "scheduler": options.scheduler,
        "progress": options.progress,
    }
    budget, seeds = (integer(key, options.settings[key], 1, 10**5) for key in ("budget", "seeds"))
    tuned = tune_cases(
        rivals, seed=options.seed, budget=budget, out=options.out and options.out / "tuned", **shared
    )
    if len(tuned) < len(rivals) or any(summary.get("interrupted") for _, summary in tuned):
        raise KeyboardInterrupt
    labeled = [
        replace(case, name=f"{case.name}, tuned{'' if summary.get('within_limits') else '*'}")
        for case, summary in tuned
    ]
    scored = range(options.seed + 1, options.seed + 1 + seeds)
    results = Experiment([*untuned, *labeled], scored, name=title).run(**shared)
    columns = ("env", "controller", "status", "mae", "mae_low", "mae_high", "effort", "action_rms", "uses")
    shown = [{name: row[name] for name in columns} | {AT_LIMIT: at_limit(row)} for row in results.rows]
    note = (
        "A star marks a controller for which tuning found no setting within the limits on margin and effort."
    )
    return Document(title, [Table("results", title, results.rows, shown)], notes=[note, AT_LIMIT_NOTE])


def saturation(options: Options) -> Document:
    arguments = {"dt": 0.01, "duration": 40, "action_limit": 3, "reference": "0.6 sin(1.8t) + 0.08 sin(5.9t)"}
    place = Scenario(SPRING, arguments, start=10)
    rivals = _cases(place, "planning", "reactive", "predictive-feedforward", "unbiased", "lqg", *RIVALS)
    return _report(options, "Saturation", _cases(place, "planning"), rivals)


def wrong_model(options: Options) -> Document:
    arguments = NOISE | {"duration": 60, "action_limit": 10, "reference": "sin(t) + 0.3 sin(2.7t)"}
    arguments |= {"mass": 2, "stiffness": 3, "damping": 0.4}
    wrong = Scenario(SPRING, arguments | {"nominal": {"mass": 1, "stiffness": 1, "damping": 0.1}}, start=30)
    told = Case(Scenario(SPRING, arguments, start=30), "lqg", name="lqg told the truth")
    learners = _cases(wrong, "adaptive", "self-tuning")
    return _report(options, "Wrong model", learners, [*learners, *_cases(wrong, "lqg-disturbance"), told])


def failing_sensor(options: Options) -> Document:
    burst = {"kind": "noise-burst", "size": 0.1, "start": 20}
    place = Scenario(
        SPRING, NOISE | {"duration": 60, "reference": "sin(t)", "imperfections": [burst]}, start=30
    )

    def pairs() -> Iterator[Case]:
        for name in ("predictive", "unbiased", "reactive"):
            yield Case(place, name)
            yield Case(place, name, {"learn_precision": True}, f"{name}, learning")

    return _report(options, "Failing sensor", [*pairs(), Case(place, "adaptive")], _cases(place, "lqg"))


def payload(options: Options) -> Document:
    arguments = {
        "duration": 20,
        "reference": "0.3 sin(t) + 0.1 sin(2.7t)",
        "position_noise": 1e-4,
        "velocity_noise": 1e-2,
    }
    untuned, rivals = [], []
    for arm in ("panda", "iiwa"):
        place = Scenario(
            arm, arguments | {"imperfections": [{"kind": "payload", "mass": 2, "start": 5}]}, start=10
        )
        told = Scenario(arm, arguments | {"payload": 2, "nominal": {"payload": 2}}, start=10)
        untuned += _cases(place, "adaptive")
        rivals += [
            *_cases(place, "adaptive", "self-tuning", *RIVALS),
            Case(told, "lqg", name="lqg told the truth"),
        ]
    return _report(options, "Payload", untuned, rivals)


SATURATION = Study("Planning against controllers without preview", saturation, {"budget": 320, "seeds": 1})
WRONG_MODEL = Study("Learning a mass-spring-damper's parameters", wrong_model, {"budget": 320, "seeds": 20})
FAILING_SENSOR = Study("Learning precisions as a sensor fails", failing_sensor, {"budget": 320, "seeds": 20})
PAYLOAD = Study("Both arms pick up 2 kg", payload, {"budget": 64, "seeds": 3})
