"""`run`."""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from rlfleet.cli.app import RUNNING, Overrides, SpecPath, StoreOption, app
from rlfleet.cli.tables import Format, print_rows

if TYPE_CHECKING:
    from rlfleet.engine.job import Outcome

_FAILURES_SHOWN, _SETTINGS_SHOWN = 10, 20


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
    from rlfleet.report.status import status_of_job

    try:
        with progress_display() as show:
            outcome = launch(
                spec,
                store,
                workers=workers,
                overrides=overrides or (),
                report=report,
                watcher=lambda heartbeat, labels: show(status_of_job(heartbeat, labels)),
            )
    except Stopped as stopped:
        print("Stopped. Run the same command to go on.", file=sys.stderr)
        raise typer.Exit(stopped.exit_status) from None
    _print_ending(outcome)
    raise typer.Exit(1 if outcome.failures else 0)


def _print_ending(outcome: "Outcome") -> None:
    from rlfleet.report.comparison import ranking_rows
    from rlfleet.report.standings import leading_stage, standings_of
    from rlfleet.report.tabular import readable
    from rlfleet.report.view import StageView
    from rlfleet.store import Store
    from rlfleet.store.reports import newest_report

    store = Store.reopen(outcome.store)
    experiment = store.experiments.open(outcome.experiment)
    stages = [StageView(store, experiment, name) for name in experiment.snapshot.stage_names]
    shown = leading_stage(stages) or stages[-1]
    standings = standings_of(shown)
    if rows := ranking_rows(standings) if standings else shown.rows:
        measure = f": {standings.measure}, across seeds" if standings else ""
        print(f"\n{readable(shown.name)}{measure}", file=sys.stderr)
        print_rows(rows[:_SETTINGS_SHOWN], Format.table, sys.stderr)
        more = len(rows) - _SETTINGS_SHOWN
        print(f"and {more:,} more\n" if more > 0 else "", file=sys.stderr)
    for failure in outcome.failures[:_FAILURES_SHOWN]:
        print(f"{failure.stage}: {failure.task} failed. {failure.cause}", file=sys.stderr)
    counts = f"{outcome.computed} computed, {outcome.reused} reused, {len(outcome.failures)} failed"
    print(f"{outcome.experiment}: {counts}. Results are in {outcome.store}", file=sys.stderr)
    command = ["rlfleet", "results", experiment.snapshot.name, shown.name, "--store", store.url]
    print(f"Every row: {shlex.join(command)}", file=sys.stderr)
    if page := newest_report(store.backend, experiment):
        print(f"Report: {store.url}/{page}", file=sys.stderr)
