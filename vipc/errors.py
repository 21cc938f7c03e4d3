"""The errors that vipc raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class VipcError(Exception):
    """Root of all vipc errors. The command line prints these without a traceback."""


class InputError(VipcError, ValueError):
    """A value, name or file that cannot be used. The message says what is allowed."""


class DesignError(VipcError, ValueError):
    """No such controller exists for this plant, or it does not suit the plant."""


class NotFiniteError(DesignError):
    """A declared controller has no action for a measurement. In a run, that counts as diverged."""


class ReadOnlyError(VipcError, AttributeError):
    """An attribute that cannot be changed."""


class MissingExtraError(VipcError, ImportError):
    """An optional dependency is not installed."""

    @classmethod
    def naming(cls, purpose: str, package: str, extra: str) -> "MissingExtraError":
        return cls(f'{purpose} needs {package}. In your clone of vipc, run: pip install ".[{extra}]"')


def unknown(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a name that does not exist: it gives the nearest valid name and lists all."""
    names = list(valid)
    nearest = get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Valid: {', '.join(names) or 'none'}.")
