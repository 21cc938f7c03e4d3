"""The state-space form of a compiled step, by forward-mode differentiation of the step itself."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.numerics.derivatives import Tangents
from vipc.numerics.flow import variable
from vipc.numerics.packing import Packed, leaves, map_leaves, places
from vipc.numerics.program import Step
from vipc.numerics.runner import Runner
from vipc.numerics.state_space import StateSpace

ASIDE = ("seen", "learned", "plan")  # fields of a state that are no part of its dynamics


class _Point(NamedTuple):
    step: Any
    parameters: Any
    inputs: Any

    def column(self, state: Any, given: Any) -> tuple[Any, dict[str, Any]]:
        """One column of the Jacobian in the moving part of the state, and then in the inputs."""
        tangents, first = Tangents(), 0
        moving, inputs = map_leaves(tangents.seeded, (_moving(state), self.inputs))
        for leaf in leaves((moving, inputs)):
            order = np.arange(first, first + leaf.size).reshape(leaf.shape)
            tangents.of(leaf)[...], first = order == given.column[0], first + leaf.size
        with tangents.recording():
            following, output = self.step(
                self.parameters, state._replace(**moving), SimpleNamespace(**inputs)
            )
            parts = [*leaves(_moving(following)), output]
            result = variable(np.concatenate([np.reshape(each, -1) for each in parts]))
        return state, {"slopes": tangents.of(result), "values": result}


def _moving(state: Any) -> dict[str, Any]:
    return {name: part for name, part in state._asdict().items() if name not in ASIDE and part is not None}


def linearize(
    step: Step, parameters: Any, state: Packed, inputs: dict[str, Array], wanted: int
) -> StateSpace:
    """About this state and these inputs, of which the form has the first `wanted`.

    The step gives the next state and one "output". The fields of the state that `ASIDE` names are held as
    they are. The form's last input, "one", has the values at the point.
    """
    order = sum(slot.size for slot in leaves(_moving(state.skeleton)))
    sizes = {name: each.size for name, each in list(inputs.items())[:wanted]}
    count = order + sum(sizes.values())
    runner = Runner(_Point.column, _Point(step, parameters, Packed(inputs)), state, {"column": (1,)})
    rows = np.empty((*state.values.shape[:-1], count, runner.program.width))
    runner.feed({"column": np.arange(float(count))[:, None]})
    runner.record(rows)
    runner.run(count)
    if any(each.inlined for each in runner.functions) and not np.isfinite(rows).all():
        # An exact slope can be NaN where the function is harmless, as a root's is at zero.
        opaque = map_leaves(lambda each: each.opaque() if isinstance(each, Packed) else each, parameters)
        return linearize(step, opaque, state, inputs, wanted)
    height = runner.program.width // 2
    table = np.concatenate([rows[..., :height], rows[..., -1:, height:]], axis=-2).mT
    (A, B), (C, D) = (
        (part[..., :order], part[..., order:]) for part in (table[..., :order, :], table[..., order:, :])
    )
    return StateSpace(A, B, C, D, places(sizes | {"one": 1}), {"output": slice(0, height - order)})
