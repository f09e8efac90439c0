"""`run`."""

import sys
from typing import Annotated

import typer

from rlfleet.cli.app import RUNNING, Overrides, SpecPath, StoreOption, app

_FAILURES_SHOWN = 10


@app.command(rich_help_panel=RUNNING)
def run(
    spec: SpecPath,
    store: StoreOption = None,
    workers: Annotated[
        int | None,
        typer.Option(min=0, help="The most worker processes. 0 stays in this one, for a debugger."),
    ] = None,
    overrides: Overrides = None,
    report: Annotated[bool, typer.Option(help="Leave a report in the store at the end.")] = True,
) -> None:
    """Run a spec here, or on the Ray cluster in RAY_ADDRESS. Finished work is reused."""
    from rlfleet.cli.progress import progress_display
    from rlfleet.engine.job import Stopped
    from rlfleet.launch import launch

    try:
        with progress_display() as watcher:
            outcome = launch(
                spec,
                store,
                workers=workers,
                overrides=overrides or (),
                report=report,
                watcher=watcher,
            )
    except Stopped as stopped:
        print("Stopped. Run the same command to go on.", file=sys.stderr)
        raise typer.Exit(stopped.exit_status) from None
    for failure in outcome.failures[:_FAILURES_SHOWN]:
        print(f"{failure.stage}: {failure.task} failed. {failure.cause}", file=sys.stderr)
    counts = f"{outcome.computed} computed, {outcome.reused} reused, {len(outcome.failures)} failed"
    print(f"{outcome.experiment}: {counts}. Results are in {outcome.store}", file=sys.stderr)
    raise typer.Exit(1 if outcome.failures else 0)
