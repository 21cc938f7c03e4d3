"""State-space matrices from python-control's and SciPy's linear systems."""

from typing import Any

import numpy as np

from vipc.checks import Array

SAME_ROOT = 1e-6  # a zero and a pole this close, relative to their rate, are one factor


def matrices_of(system: Any) -> tuple[Array, Array, Array, Array]:
    """A, B, C and D. A transfer function's common factors are canceled, unless their mode decays."""
    polynomials = _polynomials(system)
    if polynomials is None or not polynomials[0].any():
        form = system.to_ss()
        return form.A, form.B, form.C, form.D
    from scipy.signal import tf2ss

    numerator, denominator = _canceled(*polynomials, discrete=bool(system.dt))
    # SciPy drops a numerator's leading coefficients if they are below 1e-14, as a slow plant's are.
    A, B, C, D = tf2ss(numerator / numerator[0], denominator / denominator[0])
    gain = numerator[0] / denominator[0]
    return A, B, gain * C, gain * D


def _polynomials(system: Any) -> tuple[Array, Array] | None:
    """The numerator and denominator of a transfer function with one input and one output."""
    if hasattr(system, "gain"):
        parts = system.gain * np.poly(system.zeros), np.poly(system.poles)
    elif hasattr(system, "num") and (system.issiso() if hasattr(system, "issiso") else system.outputs == 1):
        parts = system.num, system.den
    else:
        return None
    numerator, denominator = (np.trim_zeros(np.ravel(part).real.astype(float), "f") for part in parts)
    return numerator, denominator


def _canceled(numerator: Array, denominator: Array, discrete: bool) -> tuple[Array, Array]:
    zeros, poles = np.roots(numerator).tolist(), []
    for pole in np.roots(denominator).tolist():
        near = SAME_ROOT * abs(pole - discrete) + 1e-10 * discrete
        lasting = (abs(pole) - 1 if discrete else pole.real) >= -near
        twins = [zero for zero in zeros if lasting and abs(zero - pole) <= near]
        if twins:
            zeros.remove(twins[0])
        else:
            poles.append(pole)
    if not 0 < len(poles) < len(denominator) - 1:
        return numerator, denominator
    return numerator[0] * np.atleast_1d(np.poly(zeros)).real, denominator[0] * np.poly(poles).real
