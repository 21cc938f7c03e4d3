"""Reading the TOML files that users write."""

import tomllib
from pathlib import Path
from typing import Any

from vipc import limits
from vipc.errors import InputError
from vipc.files import read_bytes

FORMAT = 1


def read_description(path: str | Path) -> dict[str, Any]:
    """A file's contents without its optional `format` key, which is checked."""
    try:
        contents = tomllib.loads(read_bytes("file", path, limits.DESCRIPTION_BYTES).decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    version = contents.pop("format", FORMAT)
    if version != FORMAT:
        raise InputError(
            f"{path} has format = {version!r}, and this vipc reads format {FORMAT}. Update vipc."
        )
    return contents
