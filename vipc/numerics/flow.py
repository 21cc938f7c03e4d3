"""Memory, loops and branches for a step. Outside a trace, each does the same with plain NumPy arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.numerics.graph import Node
from vipc.numerics.tape import Buffer, Call, Convert, Counter, Halt, Index, Until, When, is_tracing, tape
from vipc.numerics.traced import in_memory, loop, scratch, traced, view_of

__all__ = [
    "Outside",
    "as_index",
    "delayed",
    "halt_if",
    "indexable",
    "loop",
    "number_of",
    "unrolling",
    "until",
    "variable",
    "when",
    "zeros",
]


def variable(value: Any) -> Any:
    """A copy that may be assigned to, also in loops and branches."""
    if not is_tracing():
        return np.array(value, float)
    result = scratch(traced(value).shape)
    result[...] = value
    return result


def zeros(*shape: int) -> Any:
    if not is_tracing():
        return np.zeros(shape)
    result = scratch(shape)
    result[...] = 0.0
    return result


@contextmanager
def unrolling(wanted: bool = True) -> Iterator[None]:
    """Write out every loop and every array, whatever its size."""
    if not is_tracing():
        yield
        return
    before, tape().unrolls = tape().unrolls, wanted or tape().unrolls
    yield
    tape().unrolls = before


def indexable(value: Any) -> Any:
    """The array, for a loop's counter to index."""
    return in_memory(value) if is_tracing() else np.asarray(value)


def delayed(value: Any, line: Any) -> tuple[Any, Any]:
    """What leaves a delay line as `value` enters, and the line after that. Its newest row comes first."""
    return (line[-1], np.concatenate([value[None], line[:-1]])) if len(line) else (value, line)


def number_of(index: Any) -> Any:
    """A loop's counter as a number to compute with."""
    return traced(index) if isinstance(index, Index) else float(index)


def as_index(value: Any) -> Any:
    """A whole number as an index. It must be the same in all lanes."""
    entry = traced(value).entries.item() if is_tracing() else value
    if not isinstance(entry, Node):
        return int(entry)
    counter = Counter()
    tape().statements.append(Convert(counter, entry))
    return Index(0, ((counter, 1),))


def when(condition: Any, body: Callable[[], object] | None = None) -> Any:
    """Run `body` if the condition holds. As a decorator, it runs the function below it there and then."""
    if body is None:
        return lambda body: when(condition, body)
    entry = traced(condition).entries.item() if is_tracing() else condition
    if not isinstance(entry, Node):
        return body() if entry else None
    with tape().block(repeats=False, conditional=True) as statements:
        body()
    tape().statements.append(When(entry, statements))
    return None


def until(most: int) -> Callable[[Callable[[Any], Any]], None]:
    """Repeat the function below, with the number of its pass, until it returns true or ran `most` times."""

    def repeat(body: Callable[[Any], Any]) -> None:
        if most == 1:
            body(0)
        elif is_tracing():
            trace(body)
        else:
            any(map(body, range(most)))

    def trace(body: Callable[[Any], Any]) -> None:
        counter = Counter()
        with tape().block(repeats=True, conditional=True) as statements:
            done = traced(body(traced(Index(0, ((counter, 1),))))).entries.item()
        tape().statements.append(Until(counter, most, statements, done))

    return repeat


def halt_if(condition: Any) -> None:
    """End a single run before this step counts."""
    when(condition, lambda: tape().statements.append(Halt()))


class Outside(ABC):
    """Python code that a step calls, such as another library's simulator. It rules out lanes."""

    inlined: Any = None  # what a step can trace in its place
    fingerprint = "outside"  # of that

    def update(self, thoroughly: bool = False) -> None:  # noqa: B027
        """Bring `inlined` up to date before a run."""

    def watch(self) -> None:  # noqa: B027
        """The same between two steps."""

    @abstractmethod
    def evaluate(self, arguments: Array, results: Array) -> None:
        """Overwrite `results`."""

    def __call__(self, arguments: Any, results: int) -> Array:
        self.evaluate(np.asarray(arguments, float), answer := np.empty(results))
        return answer


class Opaque(Outside):
    """A function that is called as it is, although it could be traced."""

    def __init__(self, function: Outside) -> None:
        self._function = function

    def evaluate(self, arguments: Array, results: Array) -> None:
        self._function.evaluate(arguments, results)


class OutsideCall(NamedTuple):
    """What stands for an `Outside` while a step is traced."""

    function: int

    def __call__(self, arguments: Any, results: int) -> Any:
        arguments = traced(arguments)
        given, answer = (view_of(Buffer("exchange", size), (size,)) for size in (arguments.size, results))
        given[...] = arguments
        tape().statements.append(Call(self.function, given.buffer, answer.buffer))
        return answer
