"""The options that name a cluster."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rlfleet.kube.api import Cluster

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


def connect(profile: Path | None, namespace: str | None, context: str | None) -> "Cluster":
    from rlfleet.kube.api import Cluster
    from rlfleet.kube.profile import load_profile

    if profile and not namespace:
        namespace = load_profile(profile).namespace
    return Cluster.connect(namespace, context)
