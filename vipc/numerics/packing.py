"""Trees of named arrays, such as a step's parameters or its state, in one block of memory.

A tree is made of tuples, named or not, and dictionaries. Its floats and arrays are inputs of the compiled
code. Its other leaves, its shapes, and where its matrices have zeros or ones are its structure: trees with
one structure share their code.
"""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.numerics.flow import Opaque, Outside

FOREIGN = "foreign:"  # marks code that is not vipc's, which may differ in the next process


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    if isinstance(tree, dict):
        return {
            key: map_leaves(function, part, *[each[key] for each in others]) for key, part in tree.items()
        }
    if isinstance(tree, tuple):
        return tuple.__new__(type(tree), map(partial(map_leaves, function), tree, *others))
    return function(tree, *others)


def leaves(tree: Any) -> list[Any]:
    found, waiting = [], [tree]
    while waiting:
        if isinstance(part := waiting.pop(), (tuple, dict)):
            waiting += reversed(part.values() if isinstance(part, dict) else part)
        else:
            found.append(part)
    return found


def fingerprint(tree: Any) -> str:
    """Text that differs whenever the structure does."""
    if type(tree) in (Slot, Packed):
        return tree.fingerprint
    if isinstance(tree, dict):
        return "{" + ",".join(f"{key!r}:{fingerprint(part)}" for key, part in tree.items()) + "}"
    if isinstance(tree, tuple):
        kind = fingerprint(type(tree)) if hasattr(tree, "_make") else ""
        return f"{kind}({','.join(map(fingerprint, tree))})"
    if tree is None or isinstance(tree, int | str):
        return repr(tree)
    if not hasattr(tree, "__qualname__"):
        return tree.fingerprint
    name = f"{tree.__module__}.{tree.__qualname__}"
    return name if name.startswith("vipc.") and "<" not in name else f"{FOREIGN}{name}{id(tree)}"


@dataclass(slots=True)
class Slot:
    """Where an array lies in the block. `known` holds a matrix's zeros and ones, and NaN elsewhere."""

    offset: int
    shape: tuple[int, ...]
    size: int
    known: Array | None = None

    @property
    def fingerprint(self) -> str:
        pattern = "" if self.known is None else hashlib.sha1(self.known.tobytes()).hexdigest()
        return f"{self.shape}{pattern}"


@dataclass(slots=True)
class OutsideSlot:
    index: int
    fingerprint = "outside"


class Packed:
    """`values` is one row of numbers, or one row for each run of a batch.

    Args:
        fixed: whether the numbers never change, so that their zeros and ones may be compiled in.
        like: for a batch, the same tree for one run. An array with one axis more has a row per run.
    """

    def __init__(self, tree: Any, *, fixed: bool = False, like: Any = None, runs: int = 0) -> None:
        self.outside: list[Outside] = []
        parts: list[Array] = []
        self.size = 0

        def place(leaf: Any, single: Any) -> Any:
            if isinstance(leaf, Outside):
                self.outside.append(leaf)
                return OutsideSlot(len(self.outside) - 1)
            if not isinstance(leaf, float | np.ndarray):
                return leaf
            leaf, single = np.asarray(leaf, float), np.asarray(single)
            slot = Slot(self.size, single.shape, single.size)
            rows = leaf.reshape(len(leaf) if leaf.ndim > single.ndim else 1, slot.size)
            if fixed and single.ndim > 1:
                plain = (rows == rows[0]).all(axis=0) & ((rows[0] == 0) | (rows[0] == 1))
                slot.known = np.where(plain, np.abs(rows[0]), np.nan)
            parts.append(np.broadcast_to(rows, (runs, slot.size)) if runs else rows[0])
            self.size += slot.size
            return slot

        self.skeleton = map_leaves(place, tree, tree if like is None else like)
        self.values = np.concatenate([np.empty((runs, 0) if runs else 0), *parts], axis=-1)
        self.fingerprint = fingerprint(self.skeleton)

    def of_runs(self, runs: Array) -> Packed:
        """A batch of these runs. A single tree is the same in each."""
        other = copy.copy(self)
        other.values = self.values[runs] if self.values.ndim > 1 else np.tile(self.values, (len(runs), 1))
        return other

    def opaque(self) -> Packed:
        """With no function traced, so that slopes come from differences."""
        other = copy.copy(self)
        other.outside = list(map(Opaque, self.outside))
        return other

    def fill(self, tree: Any) -> None:
        """Take the numbers of another tree of the same structure."""
        parts = [np.ravel(leaf) for leaf in leaves(tree) if isinstance(leaf, float | np.ndarray)]
        np.concatenate([np.empty(0), *parts], out=self.values)

    @property
    def is_sound(self) -> bool:
        """Whether there is no NaN, and no matrix is infinite as a limit may be."""
        matrices = (
            each for each in leaves(self.skeleton) if isinstance(each, Slot) and each.known is not None
        )
        finite = (
            np.isfinite(self.values[..., each.offset : each.offset + each.size]).all() for each in matrices
        )
        return not np.isnan(self.values).any() and all(finite)

    def unpacked(self) -> Any:
        """The tree, whose arrays are views of `values`. In a batch, each has the runs on its first axis."""

        def array(leaf: Any) -> Any:
            if isinstance(leaf, Slot):
                part = self.values[..., leaf.offset : leaf.offset + leaf.size]
                return part.reshape(self.values.shape[:-1] + leaf.shape)
            return self.outside[leaf.index] if isinstance(leaf, OutsideSlot) else leaf

        return map_leaves(array, self.skeleton)

    def __deepcopy__(self, memo: dict[int, Any]) -> Packed:
        other = copy.copy(self)
        other.values, other.outside = self.values.copy(), copy.deepcopy(self.outside, memo)
        return other


def places(sizes: Any) -> dict[Any, slice]:
    """Where each part lies when vectors of these sizes, by name, are joined."""
    result, start = {}, 0
    for name, size in sizes.items():
        result[name] = slice(start, start + size)
        start += size
    return result
