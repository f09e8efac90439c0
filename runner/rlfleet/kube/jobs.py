"""A RayJob in a cluster, and what its status means."""

import unicodedata
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from rlfleet.kube import names
from rlfleet.kube.api import CONFIG_MAPS, NETWORK_POLICIES, PODS, RAY_JOBS, Cluster
from rlfleet.settings import Json
from rlfleet.store.records import Heartbeat

NO_KUBERAY = (
    "KubeRay is not installed: the cluster has no rayjobs.ray.io. "
    "Install the operator, version 1.7 or later."
)
_CLOCK_SKEW_SECONDS = 5


class Phase(StrEnum):
    QUEUED = "Queued"
    PENDING = "Pending"
    RUNNING = "Running"
    COMPLETE = "Complete"
    FAILED = "Failed"

    @property
    def is_final(self) -> bool:
        return self in (Phase.COMPLETE, Phase.FAILED)


@dataclass(frozen=True)
class Job:
    resource: Json

    @property
    def name(self) -> str:
        return str(self.resource["metadata"]["name"])

    @property
    def status(self) -> Json:
        return dict(self.resource.get("status") or {})

    @property
    def created(self) -> float:
        return datetime.fromisoformat(self.resource["metadata"]["creationTimestamp"]).timestamp()

    @property
    def spec_hash(self) -> str:
        return str(self.resource["metadata"].get("annotations", {}).get(names.SPEC_ANNOTATION))

    @property
    def owner(self) -> Json | None:
        """The reference to its Experiment, if the controller made it."""
        owners = self.resource["metadata"].get("ownerReferences", [])
        return next((each for each in owners if each["kind"] == "Experiment"), None)

    @property
    def is_being_deleted(self) -> bool:
        return "deletionTimestamp" in self.resource["metadata"]

    @property
    def phase(self) -> Phase:
        match self.status.get("jobDeploymentStatus"), self.status.get("jobStatus"):
            case "Complete", "SUCCEEDED":
                return Phase.COMPLETE
            case "Complete" | "Failed" | "ValidationFailed", _:  # a stopped job is Complete too
                return Phase.FAILED
            case _ if self.resource["spec"].get("suspend"):
                return Phase.QUEUED
            case "Running", "RUNNING" | "SUCCEEDED" | "FAILED" | "STOPPED":
                return Phase.RUNNING
            case _:
                return Phase.PENDING

    def wrote(self, heartbeat: Heartbeat | None) -> bool:
        """False for the heartbeat of an earlier job."""
        return heartbeat is not None and heartbeat.started > self.created - _CLOCK_SKEW_SECONDS

    def pods(self, cluster: Cluster) -> list[Json]:
        """Oldest first."""
        pods = cluster.find(PODS, f"{names.JOB_LABEL}={self.name}")
        return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])


def delete_job(cluster: Cluster, name: str) -> None:
    # The RayJob goes last, so that whoever is interrupted here can find the rest again.
    for kind in (CONFIG_MAPS, NETWORK_POLICIES, RAY_JOBS):
        cluster.delete(kind, name)


def jobs_of(cluster: Cluster, experiment: str) -> list[Job]:
    """The jobs of NAME or NAME@HASH, oldest first."""
    name, _, digest = unicodedata.normalize("NFC", experiment).partition("@")
    found = cluster.find(RAY_JOBS, f"{names.EXPERIMENT_LABEL}={names.label_value(name)}")
    jobs = [job for job in map(Job, found) if digest in ("", job.spec_hash)]
    return sorted((job for job in jobs if not job.is_being_deleted), key=lambda job: job.created)
