"""Derivatives of traced code, and users' functions as graphs."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.numerics.flow import unrolling, variable
from vipc.numerics.graph import Node, casadi, column, entries_of
from vipc.numerics.tape import GRAPH_LOCK, Buffer, Call, Load, Store, Tape, is_tracing, tape, tracing
from vipc.numerics.traced import Traced, TraceError, View, traced

STEP = 6e-6  # of a central difference, as a share of the value: the cube root of the round-off
PROBES = 12  # points at which a user's trace is compared with the function itself


def symbols(shape: tuple[int, ...]) -> Traced:
    return Traced(np.array([Node() for _ in range(int(np.prod(shape)))], object).reshape(shape))


def _at(point: Any, function: Callable[[Any], Any], derive: Callable[[Any, Any], Any]) -> Traced:
    with unrolling():
        unknowns = symbols(np.shape(point))
        x, y = column(unknowns.cells.ravel()), column(traced(function(unknowns)).entries.ravel())
    return Traced(entries_of(casadi.substitute(derive(y, x), x, column(traced(point).entries.ravel()))))


def jacobian(function: Callable[[Any], Any], point: Any) -> Any:
    """Shape (outputs, inputs). The function must be free of loops and branches."""
    return _at(point, function, casadi.jacobian)


def pull_back(function: Callable[[Any], Any], point: Any, weights: Any) -> Any:
    """The Jacobian's transpose times `weights`."""
    seeds = column(traced(weights).entries)
    return _at(point, function, lambda y, x: casadi.jtimes(y, x, seeds, True))[:, 0]


def difference(function: Callable[[Any], Any], point: Array, direction: Array) -> Array:
    """The derivative along a direction. The step follows the size of what it moves."""
    moved = direction != 0
    if not moved.any():
        return 0 * np.ravel(function(point))
    sizes = np.abs(point[moved])
    step = STEP * (np.maximum(sizes, 1e-2 * np.abs(point).max() or 1.0) / np.abs(direction[moved])).min()
    return np.ravel(function(point + step * direction) - function(point - step * direction)) / (2 * step)


class Graph:
    """A user's function of named arrays, traced once. It gives a table of named arrays.

    Raises `TraceError` if the function cannot be traced, or gives other results on numbers.
    """

    def __init__(
        self, function: Callable[..., Mapping[str, Any]], shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        self.arguments = dict(shapes)
        with tracing(recorded := Tape(unrolls=True)):
            given = {name: symbols(shape) for name, shape in shapes.items()}
            inputs = [column(each.cells.ravel()) for each in given.values()]
            results = {name: traced(value) for name, value in function(**given).items()}
            for refusal in recorded.refusals:
                raise refusal
            self.results = {name: value.shape for name, value in results.items()}
            self._function = casadi.Function(
                "f", inputs, [column(each.entries.ravel()) for each in results.values()]
            )
            text = repr((self.arguments, self.results)) + self._function.serialize()
        self.fingerprint = hashlib.sha256(text.encode()).hexdigest()

    def __deepcopy__(self, _: object) -> "Graph":
        return self

    def __call__(self, **given: Any) -> dict[str, Any]:
        if is_tracing():
            outputs = self._function.call(
                [column(traced(given[name]).entries.ravel()) for name in self.arguments]
            )
            values = [Traced(entries_of(each)) for each in outputs]
        else:
            with GRAPH_LOCK:
                values = [
                    each.full() for each in self._function.call([np.ravel(given[n]) for n in self.arguments])
                ]
        return {
            name: value.reshape(shape)
            for (name, shape), value in zip(self.results.items(), values, strict=True)
        }

    def is_affine(self, names: Sequence[str], results: Sequence[str] | None = None) -> bool:
        """Whether the results are affine in these arguments together."""
        with GRAPH_LOCK:
            inputs = self._function.sx_in()
            outputs = zip(self.results, self._function.call(inputs), strict=True)
            x = casadi.vertcat(
                *(each for name, each in zip(self.arguments, inputs, strict=True) if name in names)
            )
            y = casadi.vertcat(*(each for name, each in outputs if results is None or name in results))
            # A step or a sign has no slope, so the slope's values must also explain the results.
            rest = casadi.substitute(y, x, casadi.DM.zeros(x.shape)) + casadi.jacobian(y, x) @ x - y
            if casadi.depends_on(casadi.jacobian(y, x), x):
                return False
            miss = casadi.Function("miss", inputs, [casadi.norm_inf(rest) - 1e-9 * casadi.norm_inf(y)])
            return all(
                float(miss.call([np.ravel(v) for v in point.values()])[0]) <= 0 for point in self.probes()
            )

    def probes(self) -> Iterator[dict[str, Array]]:
        """Points of both signs and of several sizes. The first is positive throughout."""
        generator = np.random.default_rng(0)
        for size in np.geomspace(0.5, 50, PROBES):
            yield {
                name: size * generator.uniform(0.2 if size < 1 else -1, 1, shape)
                for name, shape in self.arguments.items()
            }

    def check(self, function: Callable[..., Mapping[str, Any]], **fixed: Any) -> None:
        """NumPy code can trace without an error and still wrongly, as random or stateful code does."""
        for point in self.probes():
            with np.errstate(all="ignore"):
                ours, theirs = self(**point | fixed), function(**point | fixed)
            for name, value in ours.items():
                size = np.abs(value[np.isfinite(value)]).max(initial=0)
                if not np.allclose(value, theirs[name], rtol=0, atol=1e-9 * size, equal_nan=True):
                    raise TraceError(
                        "its results on symbols differ from those on numbers; make it a pure function, "
                        "without random numbers, memory, `try` or tests of a type"
                    )


class Tangents:
    """Forward-mode differentiation of whatever is traced in between, loops and branches included.

    Each buffer gets a twin that holds its tangents. That of a state starts at zero.
    """

    def __init__(self) -> None:
        self._twins: dict[Buffer, Buffer] = {}
        self._loads: list[tuple[Node, Node]] = []
        self._stores: list[Store] = []
        self._first = 0

    def _twin(self, buffer: Buffer) -> Buffer:
        if buffer.kind == "exchange":
            return buffer
        # A state's twin is one that is never held in registers, so that it has its zeros.
        kind = "scratch" if buffer.kind == "scratch" else "exchange"
        return self._twins.setdefault(buffer, Buffer(kind, buffer.size, branches=buffer.branches))  # type: ignore[arg-type]

    def of(self, value: View) -> View:
        return View(self._twin(value.buffer), value.cells, value.start)

    def seeded(self, value: Any) -> View:
        """A copy whose tangent is to be written through `of`. Make all before `recording`."""
        result = variable(value)
        tape().forget(result.buffer)
        return result

    @contextmanager
    def recording(self) -> Iterator[None]:
        with tape().block(repeats=True, conditional=False) as body:
            yield
        tape().statements += self._with_tangents(body)
        for twin in self._twins.values():
            tape().forget(twin)
        values, seeds = (column([pair[side] for pair in self._loads]) for side in (0, 1))
        slopes = casadi.jtimes(column([store.value for store in self._stores]), values, seeds)
        for store, slope in zip(self._stores, entries_of(slopes).flat, strict=True):
            store.value = slope

    def _with_tangents(self, statements: list[Any]) -> list[Any]:
        result = []
        for each in statements:
            result.append(each)
            if isinstance(each, Load | Store) and not each.buffer.is_fixed:
                place = (
                    self._twin(each.buffer),
                    each.address + each.buffer.size * (each.buffer.kind == "exchange"),
                )
                if isinstance(each, Load):
                    self._loads.append((each.value, seed := Node()))
                    result.append(Load(*place, seed))
                else:
                    self._stores.append(Store(*place, each.value))
                    result.append(self._stores[-1])
            elif isinstance(each, Call):
                result[-1] = each._replace(tangents=True)
            elif hasattr(each, "body"):
                each.body[:] = self._with_tangents(each.body)
        return result
