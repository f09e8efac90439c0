"""`results`."""

from typing import Annotated

import typer

from rlfleet.cli.app import READING, Name, StageName, StoreOption, app
from rlfleet.cli.tables import Format, print_rows


@app.command(rich_help_panel=READING)
def results(
    name: Name,
    stage: StageName,
    store: StoreOption = None,
    form: Annotated[Format, typer.Option("--format", help="How to print.")] = Format.table,
) -> None:
    """Print a stage's table."""
    from rlfleet import api

    print_rows(api.results(name, stage, store), form)
