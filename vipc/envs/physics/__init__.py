"""How a plant moves over one step: one file for each simulator."""

from typing import Any, NamedTuple, Protocol


class Body(NamedTuple):
    """The plant's own state, and the friction that held it last, from which the next search starts."""

    state: Any
    friction: Any


class Physics(Protocol):
    def output(self, state: Any) -> Any:
        """What perfect sensors would read."""

    def held(self, state: Any) -> Any:
        """The next state while something holds the plant still."""

    def move(self, body: Body, force: Any, grip: Any, given: Any) -> tuple[Body, Any]:
        """The body one step later, and whether it has left the simulator's range.

        `grip` is the Coulomb friction that also holds a joint at rest, or None. `given` has the payload.
        """


def standing(state: Any) -> Any:
    """Positions and velocities, with the velocities at zero."""
    joints = len(state) // 2
    return state * ([1.0] * joints + [0.0] * joints)
