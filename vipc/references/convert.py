"""Turn whatever a user gives as `reference=` into a `Reference`."""

import os
import reprlib
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.errors import InputError
from vipc.references.base import Reference
from vipc.references.columns import Axis
from vipc.references.combined import Stack
from vipc.references.custom import FunctionReference
from vipc.references.expression import parse_expression
from vipc.references.recorded import Recording, read_recording
from vipc.references.sinusoids import Constant

_RECORDING_SUFFIXES = (".csv", ".tsv", ".txt")


def as_reference(
    value: Any, joints: int = 1, origin: Array | None = None, axes: Sequence[Axis] = ()
) -> Reference:
    """A reference with one column or `joints` columns.

    Args:
        value: a `Reference`, a number, an expression, a function of time, the path of a CSV file,
            or a list with one of those per joint.
        joints: how many joints it has to drive.
        origin: one position per joint, from which numbers and expressions are offsets.
            Objects, functions and recordings are absolute.
        axes: the joints' names and kinds, by which a recording's columns are chosen and read.
    """
    axes = axes or [Axis()] * joints
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if not isinstance(value, list | tuple):
        return _single(value, joints, origin, axes)
    if len(value) != joints:
        raise InputError(f"The reference lists {len(value)} entries; give one, or one per joint ({joints}).")
    return Stack(
        *(
            _single(v, 1, None if origin is None else origin[i : i + 1], axes[i : i + 1])
            for i, v in enumerate(value)
        )
    )


def _single(value: Any, joints: int, origin: Array | None, axes: Sequence[Axis]) -> Reference:
    reference: Reference
    if isinstance(value, Recording) and value.joints in (1, joints):
        angles = [axis.kind == "angle" for axis in axes]
        reference = value.on_angles(angles if value.joints > 1 else [all(angles)])
    elif isinstance(value, Reference):
        reference = value
    elif isinstance(value, os.PathLike) or (
        isinstance(value, str) and value.lower().endswith(_RECORDING_SUFFIXES)
    ):
        reference = read_recording(value, axes)
    elif isinstance(value, str | Real):
        reference = parse_expression(value) if isinstance(value, str) else Constant(value)
        if origin is not None:
            label, reference = str(reference), reference + origin
            reference.label = label
    elif callable(value):
        reference = FunctionReference(value)
    else:
        raise InputError(
            f"reference must be an expression such as 'sin(t)', a number, a function of time, a CSV file "
            f"or a Reference, got {reprlib.repr(value)}."
        )
    if reference.joints not in (1, joints):
        allowed = "1" if joints == 1 else f"1, or one per joint ({joints})"
        raise InputError(f"The reference {reference} has {reference.joints} columns; it needs {allowed}.")
    return reference
