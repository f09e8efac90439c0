"""Why a job is not running, in the cluster's own words."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rlfleet.errors import RlfleetError
from rlfleet.kube import names
from rlfleet.kube.api import EVENTS, EXPERIMENTS, RAY_JOBS, Cluster
from rlfleet.kube.jobs import NO_KUBERAY, Job, Phase, jobs_of
from rlfleet.kube.profile import load_profile
from rlfleet.settings import Json

_WAITING = {
    "ErrImagePull": "cannot pull its image",
    "ImagePullBackOff": "cannot pull its image",
    "ErrImageNeverPull": "cannot pull its image",
    "InvalidImageName": "cannot pull its image",
    "CreateContainerConfigError": "cannot start",
    "CreateContainerError": "cannot start",
    "RunContainerError": "cannot start",
    "CrashLoopBackOff": "keeps crashing",
}
_EVENTS_SHOWN = 3


class Diagnosis(NamedTuple):
    reasons: list[str]
    """There are none for a job that is running well, or complete."""
    job: Job | None = None


def why_not_running(
    name: str, profile: Path, context: str | None = None, namespace: str | None = None
) -> Diagnosis:
    """Asks the cluster. One that does not answer is a reason too."""
    namespace = namespace or load_profile(profile).namespace
    try:
        cluster = Cluster.connect(namespace, context)
        if not cluster.serves(RAY_JOBS):
            return Diagnosis([NO_KUBERAY])
        if jobs := jobs_of(cluster, name):
            return Diagnosis(obstacles(cluster, jobs[-1]), jobs[-1])
        return Diagnosis([why_no_job(cluster, name)])
    except RlfleetError as error:
        return Diagnosis([str(error)])


def why_no_job(cluster: Cluster, name: str) -> str:
    for experiment in cluster.find(EXPERIMENTS):
        if experiment["metadata"]["name"] == name:
            message = experiment.get("status", {}).get("message")
            return message or f"No controller has seen '{name}'. Is the rlfleet chart installed?"
    return f"The namespace {cluster.namespace} has no job for '{name}'."


def obstacles(cluster: Cluster, job: Job) -> list[str]:
    if job.phase is Phase.COMPLETE:
        return []
    if job.phase is Phase.QUEUED:
        return ["The job is suspended. Under Kueue, it is waiting for its queue to admit it."]
    if not job.status.get("jobDeploymentStatus"):
        return ["KubeRay has not picked the job up yet. If this lasts, check on its operator."]
    pods = [pod for pod in job.pods(cluster) if "deletionTimestamp" not in pod["metadata"]]
    found = [_failure(job)] if job.phase is Phase.FAILED else []
    found += [
        f"The {pod['metadata']['labels'].get(names.ROLE_LABEL)} {problem}"
        for pod in pods
        for problem in _problems(pod)
    ]
    if not found and job.phase is Phase.PENDING:
        found = _warnings(cluster, job, pods)
    return list(dict.fromkeys(found))  # workers tend to share their fate


def _failure(job: Job) -> str:
    reason = job.status.get("reason") or job.status.get("jobStatus") or "no reason given"
    summary = job.status.get("message", "").strip().partition("\n")[0].rstrip(".:")
    return (
        f"The job failed ({reason}){': ' * bool(summary)}{summary}. Saved work is kept: to resume, "
        "submit it again, or delete and reapply it."
    )


def _problems(pod: Json) -> Iterator[str]:
    status = pod.get("status", {})
    for condition in status.get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            yield f"fits no node: {condition.get('message', '').partition(' preemption:')[0]}"
    if status.get("reason") == "Evicted":
        yield f"was evicted: {status.get('message')}"
    for container in (
        *status.get("initContainerStatuses", []),
        *status.get("containerStatuses", []),
    ):
        state = container.get("state", {})
        if problem := _WAITING.get(state.get("waiting", {}).get("reason")):
            yield f"{problem}: {state['waiting'].get('message')}"
        if state.get("terminated", {}).get("reason") == "OOMKilled":
            yield "ran out of memory."


def _warnings(cluster: Cluster, job: Job, pods: list[Json]) -> list[str]:
    """Only events tell of a pod that was refused, or of a volume that does not mount."""
    unstarted = [pod for pod in pods if pod.get("status", {}).get("phase") == "Pending"]
    subjects = {job.name, job.status.get("rayClusterName")}
    subjects |= {pod["metadata"]["name"] for pod in unstarted}
    events = [
        event
        for event in cluster.find(EVENTS, fields="type=Warning")
        if event["involvedObject"].get("name") in subjects
    ]
    events.sort(key=lambda event: event.get("lastTimestamp") or "")
    return [f"{event.get('reason')}: {event.get('message')}" for event in events[-_EVENTS_SHOWN:]]
