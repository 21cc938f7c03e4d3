"""What the timing scripts share."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

Row = tuple[str, float, str, float, str]  # the work, our seconds, the peer, its seconds, the target


def least(*functions: Callable[[], object], repeats: int = 7) -> list[float]:
    """Each function's least time, after one call to warm up. They run in turns, under equal load."""
    times = np.empty((repeats + 1, len(functions)))
    for repeat, index in np.ndindex(times.shape):
        began = time.perf_counter()
        functions[index]()
        times[repeat, index] = time.perf_counter() - began
    return times[1:].min(axis=0).tolist()


def gym_loop(env: Any, controller: Any) -> None:
    observation, _ = env.reset(seed=0)
    controller.reset()
    done = False
    while not done:
        observation, _, terminated, truncated, _ = env.step(controller(observation))
        done = terminated or truncated


def readable(seconds: float) -> str:
    size, unit = next(
        each
        for each in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
        if seconds >= each[0] or each[1] == "ns"
    )
    return f"{seconds / size:.3g} {unit}"


def print_table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    """In Markdown, a row at a time."""
    headings = list(headings)
    print("\n| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
