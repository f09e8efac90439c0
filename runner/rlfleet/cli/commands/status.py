"""`list` and `status`."""

import shutil
import sys
from time import sleep, time
from typing import TYPE_CHECKING, Annotated

import typer

from rlfleet.cli.app import READING, Name, StoreOption, app
from rlfleet.cli.cluster_options import OptionalProfile
from rlfleet.cli.tables import Format, FormatOption, print_rows
from rlfleet.errors import InputError
from rlfleet.report.tabular import as_json, count, duration
from rlfleet.settings import Json

if TYPE_CHECKING:
    from rlfleet.report.status import Status
    from rlfleet.store import Store

_WATCH_SECONDS = 2
_SCREEN_WITHOUT_TERMINAL = (120, 40)


@app.command("list", rich_help_panel=READING)
def list_experiments(store: StoreOption = None, form: FormatOption = Format.table) -> None:
    """List the experiments in the store, the most recent first."""
    from rlfleet.report.status import read_status
    from rlfleet.store import Store
    from rlfleet.store.backend import in_parallel

    opened = Store.open(store)
    statuses = in_parallel(
        lambda pointer: read_status(opened.experiments.open(f"{pointer.name}@{pointer.hash}")),
        opened.experiments.pointers(),
    )
    statuses.sort(key=lambda each: -(each.updated or 0))
    print_rows([_listed(each, form) for each in statuses], form)
    if not statuses:
        print(f"{opened.url} holds no experiments.", file=sys.stderr)


def _listed(status: "Status", form: Format) -> Json:
    name, _, digest = status.experiment.rpartition("@")
    if form is not Format.table:
        return {"name": name, "hash": digest} | status.row()
    total = status.total
    return {
        "name": name,
        "hash": digest,
        "state": status.state,
        "tasks": f"{total.finished}/{len(total.tasks)}",
        "failed": total.states["failed"] or None,
        "steps": count(total.step),
        "elapsed": status.elapsed and duration(status.elapsed),
        "eta": total.eta and duration(total.eta),
        "updated": status.updated and f"{duration(max(0, time() - status.updated))} ago",
    }


@app.command(rich_help_panel=READING)
def status(
    name: Name,
    store: StoreOption = None,
    watch: Annotated[bool, typer.Option("--watch", help="Follow the job until it ends.")] = False,
    runs: Annotated[bool, typer.Option("--runs", help="List every run, however many.")] = False,
    form: FormatOption = Format.table,
    cluster: OptionalProfile = None,
) -> None:
    """Show progress, return, speed and ETA, for each run and overall."""
    from rlfleet.cli.screen import screen
    from rlfleet.store import Store

    if cluster:
        from rlfleet.kube.diagnosis import why_not_running
        from rlfleet.kube.profile import load_profile

        store = store or load_profile(cluster).store.configured()
        # First, since a job that never started has left nothing in the store.
        for reason in (reasons := why_not_running(name, cluster)):
            print(reason, file=sys.stderr)
    opened = Store.open(store)
    if cluster and reasons:
        _wait_for_start(opened, name, watch)
    now = _follow(opened, name) if watch else _read(opened, name)
    if form is Format.json:
        stages = [{"name": each.name, **each.row(), "rows": each.rows()} for each in now.stages]
        print(as_json(now.row() | {"stages": stages}))
    elif form is Format.csv:
        print_rows([row for stage in now.stages for row in stage.rows()], form)
    else:
        height = shutil.get_terminal_size(_SCREEN_WITHOUT_TERMINAL).lines
        print("\n".join(screen(now, None if runs else height - 1)))
    raise typer.Exit(1 if watch and now.state != "done" else 0)


def _read(store: "Store", name: str) -> "Status":
    from rlfleet.report.status import read_status

    return read_status(store.experiments.open(name))


def _wait_for_start(store: "Store", name: str, watch: bool) -> None:
    while True:
        try:
            store.experiments.open(name)
            return
        except InputError:
            if not watch:
                print(f"'{name}' has written nothing to {store.url} yet.", file=sys.stderr)
                raise typer.Exit(1) from None
        sleep(_WATCH_SECONDS)


def _follow(store: "Store", name: str) -> "Status":
    from rlfleet.cli.progress import progress_display

    with progress_display() as show:
        while (now := _read(store, name)).state in ("running", "waiting"):
            show(now)
            sleep(_WATCH_SECONDS)
    return now
