"""The options that name a cluster."""

from pathlib import Path
from typing import Annotated

import typer

_PROFILE = typer.Option(
    "--cluster", metavar="PROFILE", envvar="RLFLEET_CLUSTER", help="The cluster profile."
)

ProfilePath = Annotated[Path, _PROFILE]
OptionalProfile = Annotated[Path | None, _PROFILE]
Context = Annotated[
    str | None, typer.Option("--context", help="A kubeconfig context. By default the current one.")
]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", help="By default the profile's, or else the context's."),
]
