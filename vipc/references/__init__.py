"""Target trajectories with their derivatives."""

from vipc.references.base import Reference, Spectrum
from vipc.references.combined import Stack, Sum
from vipc.references.convert import as_reference
from vipc.references.custom import FunctionReference, LiveTarget
from vipc.references.expression import parse_expression
from vipc.references.paths import Step, Waypoints
from vipc.references.recorded import Recording
from vipc.references.sinusoids import Chirp, Constant, Sinusoid

__all__ = [
    "Chirp",
    "Constant",
    "FunctionReference",
    "LiveTarget",
    "Recording",
    "Reference",
    "Sinusoid",
    "Spectrum",
    "Stack",
    "Step",
    "Sum",
    "Waypoints",
    "as_reference",
    "parse_expression",
]
