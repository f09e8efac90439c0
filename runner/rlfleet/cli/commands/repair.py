"""`repair`."""

import sys
from typing import Annotated

import typer

from rlfleet.cli.app import STORE, Name, StoreOption, app


@app.command(rich_help_panel=STORE)
def repair(
    name: Name,
    store: StoreOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the damage.")] = False,
) -> None:
    """Check an experiment's files against their sums, and mark damaged results to be redone."""
    from rlfleet.store import Store
    from rlfleet.store.repair import damaged_results, withdraw

    opened = Store.open(store)
    damaged = damaged_results(opened, opened.experiments.open(name))
    for record, reason in damaged:
        print(f"{record.task}: {reason}")
        if not dry_run:
            withdraw(opened, record, reason)
    advice = " Run the spec again to redo them." if damaged and not dry_run else ""
    print(f"Damaged results: {len(damaged)}.{advice}", file=sys.stderr)
    raise typer.Exit(1 if damaged and dry_run else 0)
