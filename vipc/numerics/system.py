"""Discrete-time systems as ordered equations between named signals."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.numerics.signals import ONE, Operation, Signal, Symbol, symbol

# Round-off moves a double pole at 1 by about this much, so only poles beyond it count as growing.
UNIT_CIRCLE = 1 + 2e-8


class StateSpace(NamedTuple):
    """x+ = A x + B u, y = C x + D u. `inputs` and `outputs` give each signal's place in u and y."""

    A: Array
    B: Array
    C: Array
    D: Array
    inputs: dict[str, slice]
    outputs: dict[str, slice]

    def poles(self) -> Array:
        return np.linalg.eigvals(np.nan_to_num(self.A, nan=1e300))

    def radius(self) -> Array:
        return np.abs(self.poles()).max(axis=-1, initial=0)

    def grows(self) -> Array:
        return self.radius() > UNIT_CIRCLE


class System:
    """Each sample evaluates the equations in order.

    An equation may read inputs, earlier equations, and the past of any signal. Before the first
    sample, a signal has its `initial` value, which may depend on the first inputs, or zero.
    """

    def __init__(self) -> None:
        self.inputs: dict[str, int] = {}
        self.equations: dict[str, Signal] = {}
        self.initial: dict[str, Signal] = {}

    def input(self, name: str, size: int) -> Signal:
        self.inputs[name] = size
        return symbol(name, size)

    def past(self, name: str, initial: Signal) -> Signal:
        """The previous value of a signal that is defined further on."""
        self.initial[name] = initial
        return symbol(name, initial.size, lag=1)

    def define(self, name: str, signal: Signal) -> Signal:
        self.equations[name] = signal
        return symbol(name, signal.size)

    def include(self, other: System) -> None:
        """Append another system. Its inputs connect to the equations that have their names."""
        self.inputs |= {name: size for name, size in other.inputs.items() if name not in self.equations}
        self.equations |= other.equations
        self.initial |= other.initial

    def size(self, name: str) -> int:
        return self.inputs[name] if name in self.inputs else self.equations[name].size

    def history(self, first_inputs: Mapping[str, Any]) -> dict[str, Array]:
        return {name: signal.evaluate(first_inputs) for name, signal in self.initial.items()}

    def depths(self, outputs: Iterable[str]) -> dict[str, int]:
        """The signals that the outputs depend on, each with the longest lag at which it is read."""
        depths = dict.fromkeys(outputs, 0)
        waiting = list(depths)
        while waiting:
            equation = self.equations.get(waiting.pop())
            for source in equation.sources() if equation else ():
                if isinstance(source, Symbol) and source != ONE:
                    if source.name not in depths:
                        waiting.append(source.name)
                    depths[source.name] = max(source.lag, depths.get(source.name, 0))
        return depths

    @property
    def is_linear(self) -> bool:
        """Whether limits and rounding are all that is not linear."""
        return not any(
            isinstance(source, Operation) and source.kind not in ("clip", "round")
            for equation in self.equations.values()
            for source in equation.sources()
        )

    @property
    def is_finite(self) -> bool:
        signals = list(self.equations.values())
        for source in [source for signal in signals for source in signal.sources()]:
            signals += source.operands if isinstance(source, Operation) else ()
        return all(np.isfinite(matrix).all() for signal in signals for matrix in signal.terms.values())

    def state_space(self, outputs: Sequence[str]) -> StateSpace:
        """The linear form, for signals too small to reach a limit. The last input, "one", is constant."""
        depths = self.depths(outputs)
        past = [Symbol(name, lag) for name, depth in depths.items() for lag in range(1, depth + 1)]
        states = places({source: self.size(source.name) for source in past})
        inputs = places({name: size for name, size in self.inputs.items() if name in depths} | {ONE.name: 1})
        order = sum(self.size(source.name) for source in past)
        basis = np.eye(order + inputs[ONE.name].stop)
        values = {source: basis[place] for source, place in states.items()}
        values |= {Symbol(name): basis[order:][place] for name, place in inputs.items()}

        for name, equation in self.equations.items():
            if name in depths:
                values[Symbol(name)] = _expand(equation, values)
        update = _stack([basis[:0], *(values[Symbol(name, lag - 1)] for name, lag in past)])
        output = _stack([values[Symbol(name)] for name in outputs])
        keep = _observed(update[..., :order], output[..., :order])
        # A state that nothing moves, such as an integral with no gain, is no pole of the loop.
        moved = (update != basis[:order]).any(axis=(*range(update.ndim - 2), -1))
        keep = keep[moved[keep]]
        return StateSpace(
            update[..., keep, :][..., keep],
            update[..., keep, order:],
            output[..., keep],
            output[..., order:],
            inputs,
            places({name: self.size(name) for name in outputs}),
        )


def places(sizes: Mapping[Any, int]) -> dict[Any, slice]:
    """Where each part lies when vectors of these sizes are joined."""
    result, start = {}, 0
    for name, size in sizes.items():
        result[name] = slice(start, start + size)
        start += size
    return result


def _expand(signal: Signal, values: Mapping[Symbol, Array]) -> Array:
    """A signal's coefficients on the states and inputs, passing through limits and rounding."""
    total = np.zeros((signal.size, values[ONE].shape[-1]))
    for source, matrix in signal.terms.items():
        total = total + matrix @ (
            values[source] if isinstance(source, Symbol) else _expand(source.operands[0], values)
        )
    return total


def _stack(blocks: Sequence[Array]) -> Array:
    batch = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    return np.concatenate([np.broadcast_to(block, batch + block.shape[-2:]) for block in blocks], axis=-2)


def _observed(A: Array, C: Array) -> Array:
    """Indices of the states that have a path to an output."""
    reads = (A != 0).any(axis=tuple(range(A.ndim - 2)))
    keep = added = (C != 0).any(axis=tuple(range(C.ndim - 1)))
    while added.any():
        added = reads[added].any(axis=0) & ~keep
        keep = keep | added
    return np.flatnonzero(keep)
