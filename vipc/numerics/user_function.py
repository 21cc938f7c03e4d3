"""A user's NumPy function inside a step: as a graph where it can be traced, and called as it is otherwise."""

import logging
import sysconfig
import traceback
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.errors import VipcError
from vipc.numerics.derivatives import Graph
from vipc.numerics.flow import Outside
from vipc.numerics.packing import places
from vipc.numerics.traced import TraceError

_LIBRARIES = (
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)


def cause_of(error: Exception) -> str:
    """Why a function could not be traced, and where."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if not each.filename.startswith(_LIBRARIES)]
    place = f"at line {own[-1].lineno} of {Path(own[-1].filename).name}, " if own else ""
    cause = error if isinstance(error, TraceError) else error.__cause__
    if isinstance(cause, TraceError):
        return f"{place}{cause}"
    if any("linalg" in each.filename for each in frames):
        return f"{place}it hands np.linalg a matrix that was built with np.array; use vipc.solve"
    said = f"{type(error).__name__}: {' '.join(str(error).split())[:100]}"
    return f"{place}it needs plain numbers ({said}); write it with NumPy's functions alone"


@cache
def _say_once(line: str) -> None:
    logging.getLogger("vipc").warning(line)


class Inlined(NamedTuple):
    """What stands for a function that has a graph while a step is traced."""

    graph: Graph

    def __call__(self, arguments: Any, results: int) -> Any:
        parts = places({name: shape[0] for name, shape in self.graph.arguments.items()})
        return self.graph(**{name: arguments[place] for name, place in parts.items()})["result"]


class UserFunction(Outside):
    """`function` takes vectors by name, and returns one. A step passes them joined, in the order of `sizes`.

    The function may read values that change, such as a global. It is traced again before each run, and
    tried at one point before each step that Python takes.

    Args:
        usual: values for the arguments at which it must not be tried at random.
    """

    def __init__(
        self, name: str, function: Callable[..., Any], sizes: Mapping[str, int], usual: Mapping[str, Array]
    ) -> None:
        self._name, self._function, self._places, self._usual = name, function, places(sizes), dict(usual)
        self._shapes = {key: (size,) for key, size in sizes.items()}
        generator = np.random.default_rng(0)
        self._probe = {key: generator.uniform(0.1, 0.5, size) for key, size in sizes.items()} | self._usual
        self._answer, self._is_slow = b"", False

    def __deepcopy__(self, _: object) -> "UserFunction":
        return self

    def evaluate(self, arguments: Array, results: Array) -> None:
        results[:] = self._function(**{key: arguments[place] for key, place in self._places.items()})

    def _probed(self) -> bytes:
        with np.errstate(all="ignore"):
            return self._function(**self._probe).tobytes()

    def _as_table(self, **arguments: Any) -> dict[str, Any]:
        return {"result": self._function(**arguments)}

    def update(self, thoroughly: bool = False) -> None:
        if self._is_slow or (self.inlined and not thoroughly and self._probed() == self._answer):
            return
        try:
            graph = Graph(self._as_table, self._shapes)
            if graph.fingerprint != self.fingerprint:
                graph.check(self._as_table, **self._usual)
            self.inlined, self.fingerprint, self._answer = Inlined(graph), graph.fingerprint, self._probed()
        except VipcError:
            raise
        except Exception as error:
            self._give_up(cause_of(error))

    def watch(self) -> None:
        if self.inlined and self._probed() != self._answer:
            self._give_up("it reads a value that changes during the run; model that as a push or a payload")

    def _give_up(self, cause: str) -> None:
        self.inlined, self.fingerprint, self._is_slow = None, Outside.fingerprint, True
        _say_once(f"vipc: {self._name} runs slowly, as it cannot be compiled: {cause}.")
