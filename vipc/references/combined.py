"""References made of other references."""

from functools import cached_property

import numpy as np

from vipc.checks import Array
from vipc.errors import InputError
from vipc.frozen import altered, read_only
from vipc.references.base import FixedReference, Reference, Spectrum
from vipc.references.sinusoids import merged


@read_only("parts")
class _Combination(FixedReference):
    """Adds up its parts, each on its own range of columns."""

    def __init__(self, parts: list[Reference], columns: list[slice], joints: int) -> None:
        self.parts, self._columns, self.joints = tuple(parts), columns, joints
        self.live = any(part.live for part in parts)
        self.end = min(part.end for part in parts)

    @property
    def fixed(self) -> bool:  # type: ignore[override]
        return super().fixed and all(part.fixed for part in self.parts)

    def sample(self, times: Array) -> Array:
        samples = np.zeros((3, len(times), self.joints))
        for part, columns in zip(self.parts, self._columns, strict=True):
            samples[:, :, columns] += part.sample(times)
        return samples

    @cached_property
    def waves(self) -> Spectrum | None:
        return self.spectrum() if self.fixed and all(part.waves for part in self.parts) else None

    def sampled_every(self, dt: float, duration: float | None = None) -> Reference:
        parts = tuple(part.sampled_every(dt, duration) for part in self.parts)
        return self if parts == self.parts else altered(self, parts=parts)

    def check_reachable(self) -> None:
        for part in self.parts:
            part.check_reachable()

    def spectrum(self) -> Spectrum | None:
        frequencies, amplitudes = [], []
        for part, columns in zip(self.parts, self._columns, strict=True):
            spectrum = part.spectrum()
            if spectrum is None:
                return None
            frequencies.append(spectrum.frequencies)
            amplitudes.append(np.zeros((len(spectrum.frequencies), self.joints), complex))
            amplitudes[-1][:, columns] = spectrum.amplitudes
        return merged(np.concatenate(frequencies), np.concatenate(amplitudes))


class Sum(_Combination):
    """What `a + b` gives. A part with one column is added to every joint."""

    def __init__(self, *references: Reference) -> None:
        parts = [p for r in _checked(references) for p in (r.parts if isinstance(r, Sum) else [r])]
        widths = sorted({part.joints for part in parts} - {1})
        if len(widths) > 1:
            raise InputError(
                f"Cannot add references for {widths[0]} and {widths[1]} joints; they must agree."
            )
        super().__init__(parts, [slice(None)] * len(parts), max(widths, default=1))

    def describe(self) -> str:
        return " + ".join(map(str, self.parts)).replace("+ -", "- ")


class Stack(_Combination):
    """References side by side: the first drives the first joint or joints, and so on."""

    def __init__(self, *references: Reference) -> None:
        parts = _checked(references)
        edges = np.cumsum([0] + [part.joints for part in parts]).tolist()
        super().__init__(parts, list(map(slice, edges, edges[1:])), edges[-1])

    def describe(self) -> str:
        return "[" + ", ".join(map(str, self.parts)) + "]"


def _checked(references: tuple[Reference, ...]) -> list[Reference]:
    if not references or not all(isinstance(reference, Reference) for reference in references):
        raise InputError("Give one or more Reference objects; vipc.as_reference converts other values.")
    return list(references)
