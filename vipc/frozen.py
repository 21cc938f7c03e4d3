"""Attributes that others are worked out from. A change would go unnoticed, so it is refused."""

import copy
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from vipc.errors import ReadOnlyError

T = TypeVar("T")


class FrozenDict(dict[str, Any]):
    """`frozen | changes` gives an ordinary dictionary."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ReadOnlyError(
            "These values cannot be changed, as nothing would follow them. Make a new object from a changed "
            "copy, as in make_controller(name, env, **controller.settings | changes)."
        )

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> Any:
        return FrozenDict, (dict(self),)


def snapshot(value: Any) -> Any:
    """A copy of any lists, tables and arrays in a value, which their owner may go on to change."""
    if type(value) is dict:
        return {key: snapshot(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(snapshot, value))
    return value.copy() if type(value) is np.ndarray else value


def _frozen(value: Any) -> Any:
    if type(value) is np.ndarray:
        value = value.view()
        value.flags.writeable = False
    return FrozenDict(value) if type(value) is dict else value


class _SetOnce:
    """It has no `__get__`, so reading the attribute costs no call."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __set__(self, owner: Any, value: Any) -> None:
        if self._name not in vars(owner):
            vars(owner)[self._name] = _frozen(value)
        elif not _is_same(vars(owner)[self._name], value):
            kind = type(owner).__name__
            raise ReadOnlyError(
                f"The {self._name} of a {kind} cannot be changed, as nothing would follow it. Make a new one."
            )


def _is_same(held: Any, value: Any) -> bool:
    """A subclass may well keep an argument that its parent has kept already."""
    plain = isinstance(value, int | float | list | np.ndarray)
    return held is value or (plain and np.array_equal(np.ravel(held), np.ravel(value)))


def read_only(*names: str) -> Callable[[type[T]], type[T]]:
    """Let each of these attributes be set once. Their arrays and dictionaries are read-only too."""

    def decorate(cls: type[T]) -> type[T]:
        for name in names:
            setattr(cls, name, _SetOnce(name))
        cls.__setstate__ = _set_state  # type: ignore[attr-defined]
        return cls

    return decorate


def _set_state(owner: Any, state: dict[str, Any]) -> None:
    """Arrays are writable again after a copy."""
    for name, value in state.items():
        fixed = isinstance(getattr(type(owner), name, None), _SetOnce)
        vars(owner)[name] = _frozen(value) if fixed else value


def altered(original: T, **changes: Any) -> T:
    """A shallow copy with other attributes."""
    changed = copy.copy(original)
    _set_state(changed, changes)
    return changed
