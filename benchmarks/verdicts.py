"""Check the verdict on random runs against plain Gym loops that are ten times as long.

python benchmarks/verdicts.py [RUNS] [FIRST_SEED]
"""

import sys
from collections import Counter
from typing import Any

import gymnasium as gym
import numpy as np
from timing import print_table

import vipc

NAMES = ("reactive", "predictive", "predictive-feedforward", "unbiased", "planning", "adaptive")
NAMES += ("lqg", "pid", "computed-torque", "mrac", "self-tuning")
WRAPPERS = (
    gym.wrappers.ClipAction,
    gym.wrappers.RecordEpisodeStatistics,
    lambda env: gym.wrappers.TransformObservation(env, lambda o: o.astype(np.float32), None),
)


class Hidden:
    """Makes a built-in controller count as a plug-in."""

    def __init__(self, controller: Any) -> None:
        self.controller = controller

    def reset(self) -> None:
        self.controller.reset()

    def __call__(self, observation: Any) -> Any:
        return self.controller(observation)


def draw(rng: np.random.Generator) -> dict[str, Any]:
    """A mass-spring-damper's arguments. A fifth are unstable by themselves, and a fifth lack force."""
    dt, duration = rng.choice([0.002, 0.005, 0.01]), rng.choice([10, 20, 30])
    late, mass, frequency = (
        duration * rng.uniform(0.6, 0.98),
        10 ** rng.uniform(-0.5, 0.5),
        rng.uniform(0.3, 2),
    )
    stiffness = rng.uniform(0, 3) * (-1 if rng.random() < 0.2 else 1)
    need = abs(stiffness) + mass * frequency**2
    events = [
        [],
        [vipc.Push(need * rng.uniform(0, 2), start=late, end=late + 0.5)],
        [vipc.Payload(mass * 10 ** rng.uniform(-1, 1.3), start=late)],
        [vipc.Payload(30 * mass, start=late, end=late + 0.05)],
        [vipc.SensorBias(0.05, start=late)],
        [vipc.Collision(start=late, end=late + 0.1)],
        [vipc.Friction(0.1, 0.1 * need), vipc.Quantization(1e-4)],
    ]
    references = [
        f"sin({frequency}t)",
        f"sin({frequency}t) + 0.2 sin({2.3 * frequency}t)",
        "1",
        f"step(t - {late})",
    ]
    return {
        "dt": dt,
        "duration": duration,
        "mass": mass,
        "stiffness": stiffness,
        "damping": mass * 10 ** rng.uniform(-1.5, 0),
        "action_limit": need * (rng.uniform(0.4, 1.2) if rng.random() < 0.2 else 10 ** rng.uniform(0.5, 1.7)),
        "reference": rng.choice(references).item(),
        "imperfections": events[rng.integers(len(events))],
        "position_noise": rng.choice([0, 1e-4, 1e-3]),
        rng.choice(["action_delay", "sensor_delay"]).item(): rng.choice(
            [0, rng.integers(12), rng.integers(50)]
        ),
    }


def looped(env: Any, controller: Any) -> tuple[Any, Any]:
    """Errors and actions of a Gym loop. An infinite error marks one that was terminated."""
    (observation, info), rows, done = env.reset(seed=0), [], False
    controller.reset()
    while not done:
        observation, _, terminated, truncated, info = env.step(controller(observation))
        rows.append(
            (np.inf if terminated else abs(info["position"] - info["reference"])[0], info["action"][0])
        )
        done = terminated or truncated
    return np.transpose(rows)


def kind_of(errors: Any, actions: Any, steps: int, limit: float) -> str:
    """What the long run shows, by rules that share nothing with the verdict's."""
    if errors[-1] > 30 and errors[-1] > 1.5 * errors[: len(errors) // 2].max():
        return "runs away" if errors[min(steps, len(errors)) - 1] > 2 else "runs away only later"

    def at_both_limits(part: Any) -> bool:
        return min((part >= limit).mean(), (part <= -limit).mean()) > 0.1

    end = slice(len(errors) * 3 // 4, None)
    if at_both_limits(actions[end]):
        sides = np.sign(actions[end][abs(actions[end]) >= limit])
        return (
            f"at both limits, {np.count_nonzero(np.diff(sides))}"
            if at_both_limits(actions[steps * 3 // 4 : steps])
            else "other"
        )
    earlier = errors[len(errors) // 2 : end.start].max()
    growing = errors[end].max() > 1.5 * earlier + 1e-9
    following = errors[end].max() < 0.2 and (abs(actions[end]) >= limit).mean() < 0.02
    return "bounded and following" if following and not growing else "other"


def judged(seed: int) -> tuple[str, str, bool] | None:
    """The kind of run, its verdict, and whether a plug-in, a wrapper and `analyze` all get that verdict."""
    rng = np.random.default_rng(seed)
    arguments, name = draw(rng), NAMES[seed % len(NAMES)]
    env, long = (
        gym.make("vipc/MassSpringDamper-v0", **arguments | {"duration": factor * arguments["duration"]})
        for factor in (1, 10)
    )
    try:
        controller = vipc.make_controller(
            name, env, **{"reference_velocity": True} if name == "reactive" else {}
        )
    except vipc.VipcError:
        return None
    loops = [(env, controller), (env, Hidden(controller)), (WRAPPERS[rng.integers(3)](env), controller)]
    statuses = [vipc.simulate(*loop).status for loop in loops]
    kind = kind_of(*looped(long, controller), env.unwrapped.steps, arguments["action_limit"])
    if kind.startswith("at both limits"):
        turns = env.unwrapped.reference.spectrum().frequencies.max() * 2.5 * arguments["duration"] / np.pi
        kind = (
            "lives at both limits"
            if int(kind.split()[-1]) > 1.2 * turns + 2
            else "at its limits in step with the reference"
        )
    return kind, statuses[seed % 3], len({*statuses, vipc.analyze(env, controller).status}) == 1


if __name__ == "__main__":
    runs, first = (int(each) for each in [*sys.argv[1:], *("1000", "0")[len(sys.argv) - 1 :]])
    counts: Counter[Any] = Counter()
    for seed in range(first, first + runs):
        if found := judged(seed):
            kind, status, same = found
            counts.update([(kind, status), (kind, same)])
            wrong = {"runs away": "ok", "lives at both limits": "ok", "bounded and following": "diverged"}
            if wrong.get(kind) == status or not same:
                print(
                    f"Seed {seed}: {NAMES[seed % len(NAMES)]} {kind}, {status}, alike: {same}",
                    file=sys.stderr,
                )
    print_table(
        ["The long run", "ok", "diverged", "Not alike for plug-in, wrapper and analyze"],
        (
            [kind, *(str(counts[kind, column]) for column in ("ok", "diverged", False))]
            for kind in sorted({kind for kind, _ in counts})
        ),
    )
