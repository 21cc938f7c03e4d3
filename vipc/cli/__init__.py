"""The command line. Each command imports what it needs when it runs, so that `--help` answers at once."""

import atexit
import gc
import logging
import os
import sys

import typer

from vipc.cli import design, experiments, listing
from vipc.cli.terminal import diverting_prints
from vipc.errors import VipcError

app = typer.Typer(
    help="Simulate, compare, analyze and tune tracking controllers. Start with: vipc compare",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    experiments.compare,
    experiments.run,
    experiments.report,
    design.analyze,
    design.tune,
    experiments.reproduce,
):
    app.command()(diverting_prints(command))
app.command("list")(diverting_prints(listing.list_all))


def main() -> None:
    """Exit with 2 on bad input, 1 if the system fails us, and 130 after Ctrl-C."""
    # Matrices here are small, and SciPy's idle threads cost more than they give.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and tracing make objects in great numbers, which the collector would search again and again.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    logging.basicConfig(format="vipc: %(message)s")
    logging.getLogger("vipc").setLevel(logging.INFO)
    try:
        app(prog_name="vipc")
    except (VipcError, OSError) as error:
        print(f"vipc: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, VipcError) else 1)
