"""`vipc list`."""

from typing import Annotated

from typer import Argument

from vipc.cli import options
from vipc.cli.options import FormatName
from vipc.cli.terminal import show


def list_all(
    topic: Annotated[
        str | None, Argument(metavar="[TOPIC]", help="envs, controllers, studies, or one name in detail.")
    ] = None,
    format_name: options.Format = FormatName.table,
) -> None:
    """Environments, controllers and studies, with their settings."""
    from vipc.cli.catalog import catalog

    show(catalog(topic), format_name)
