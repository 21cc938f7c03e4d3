"""Reading the TOML files that users write."""

import os
import re
import reprlib
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from vipc import limits
from vipc.errors import InputError, unknown
from vipc.files import read_bytes

FORMAT = 1
DEEPEST = 20  # tables and lists inside each other
_FILE = re.compile(r"(.+\.(?:csv|tsv|txt|urdf|toml))()|(.+\.py)(:[\w./-]+)", re.IGNORECASE)


def read_description(path: str | Path) -> dict[str, Any]:
    """A file's contents without its optional `format` key, which is checked."""
    try:
        text = read_bytes("file", path, limits.DESCRIPTION_BYTES).decode("utf-8-sig")
        contents = tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # Quoting the line shows what an editor hides, such as a no-break space.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].rstrip("\r")[:100] if place else ""
        raise InputError(f"{path} is not valid TOML: {error}{f', in {line!r}' if line else ''}.") from None
    with naming(path):
        _check_depth(contents, DEEPEST)
        contents = match_keys(contents, ["format"], "key", others=True)
    version = contents.pop("format", FORMAT)
    if str(version) != str(FORMAT):
        raise InputError(
            f"{path} has format = {version!r}, and this vipc reads format {FORMAT}. Update vipc."
        )
    return contents


def _check_depth(value: Any, room: int) -> None:
    if isinstance(value, dict | list):
        if not room:
            raise InputError(f"Tables and lists may nest at most {DEEPEST} deep. Flatten them.")
        for each in value.values() if isinstance(value, dict) else value:
            _check_depth(each, room - 1)


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Start the message of an input error with the place, if any, that the input came from."""
    try:
        yield
    except InputError as error:
        if not place or str(place) in str(error):
            raise
        raise InputError(f"{place}: {error}") from error.__cause__


def spelling(key: str, valid: Iterable[str]) -> str | None:
    """The valid key that differs from `key` only in letter case, or in hyphens and spaces for underscores."""

    def folded(text: str) -> str:
        return re.sub(r"[- ]", "_", text.strip().lower())

    names = list(valid)
    return key if key in names else next((name for name in names if folded(name) == folded(key)), None)


def match_keys(table: Any, valid: Iterable[str], kind: str, *, others: bool = False) -> dict[str, Any]:
    """The table with its keys spelled as in `valid`. Any other key is refused, unless `others`."""
    if not isinstance(table, Mapping):
        raise InputError(f"Expected a table with a value for each {kind}, got {reprlib.repr(table)}.")
    names, matched = list(valid), {}
    for key, value in table.items():
        name = spelling(key, names)
        if name is None and not others:
            raise unknown(kind, key, names)
        if (name or key) in matched:
            raise InputError(f"The {kind} {name!r} is given twice, once as {key!r}. Remove one.")
        matched[name or key] = value
    return matched


def take_text(table: dict[str, Any], key: str, example: str) -> str:
    """Remove and return a value that must be there, and must be text."""
    for near in () if key in table else get_close_matches(key, table, n=1):
        raise unknown("key", near, [key])
    if not isinstance(value := table.pop(key, None), str):
        found = "" if value is None else f", got {reprlib.repr(value)}"
        raise InputError(f'Expected a line such as {key} = "{example}"{found}.')
    return value


def map_files(value: Any, change: Callable[[str], str], folder: Path = Path()) -> Any:
    """The value with `change` applied to each path in it, also to the one in `file.py:name`.

    A path has a suffix that vipc reads, or names a file that exists in `folder`, such as a policy's weights.
    """
    if isinstance(value, Mapping):
        return {
            key: each if key == "name" else map_files(each, change, folder) for key, each in value.items()
        }
    if isinstance(value, list):
        return [map_files(each, change, folder) for each in value]
    if not isinstance(value, str):
        return value
    if found := _FILE.fullmatch(value):
        return change(found[1] or found[3]) + (found[4] or "")
    return change(value) if "." in value and os.path.isfile(folder / value) else value


def beside(folder: Path, value: Any) -> Any:
    """The value with its paths, which are relative to `folder`, made absolute."""
    return map_files(value, lambda path: os.path.abspath(folder / path), folder)
