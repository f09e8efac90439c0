"""The application, and the arguments that its commands share."""

from pathlib import Path
from typing import Annotated

import typer

import rlfleet

app = typer.Typer(
    help="Reinforcement-learning studies as batch jobs, on a laptop or on Kubernetes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

RUNNING, READING, CLUSTER, STORE = "Run a study", "See a study", "Use a cluster", "Manage results"
PANELS = RUNNING, READING, CLUSTER, STORE
"""The groups of commands, in the order of `--help`."""

SpecPath = Annotated[Path, typer.Argument(metavar="SPEC", help="The experiment file.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="An experiment: NAME or NAME@HASH.")]
StageName = Annotated[str, typer.Argument(metavar="STAGE", help="The name of one of its stages.")]
StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store", help="A folder or s3://BUCKET/PREFIX. By default $RLFLEET_STORE, or ./results."
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="PATH=VALUE", help="Change a field, such as stages.ppo.train.seeds=4."
    ),
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(rlfleet.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass
