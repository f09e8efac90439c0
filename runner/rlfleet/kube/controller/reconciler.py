"""Bringing each Experiment's job and status into line with its spec."""

import logging

from rlfleet.errors import InputError, RlfleetError, describe
from rlfleet.kube import names
from rlfleet.kube.api import EXPERIMENTS, RAY_JOBS, Cluster, ClusterError
from rlfleet.kube.controller.admission import admit
from rlfleet.kube.controller.progress import Heartbeats, summary
from rlfleet.kube.controller.status import Standing
from rlfleet.kube.diagnosis import obstacles
from rlfleet.kube.jobs import NO_KUBERAY, Job, Phase, delete_job
from rlfleet.kube.profile import Profile
from rlfleet.kube.render import Rendered
from rlfleet.settings import Json

log = logging.getLogger(__name__)

_PLAIN_MESSAGES = {
    Phase.PENDING: "The job's pods are starting.",
    Phase.RUNNING: "The job is running.",
    Phase.COMPLETE: "Every stage has ended.",
}


class Reconciler:
    def __init__(self, cluster: Cluster, profile: Profile) -> None:
        self._cluster, self._profile = cluster, profile
        self._heartbeats = Heartbeats(profile.store)
        self._admitted: dict[tuple[str, int], Rendered | str] = {}  # manifests, or mistakes

    def reconcile_all(self) -> None:
        experiments = self._cluster.find(EXPERIMENTS)
        jobs = [Job(each) for each in self._cluster.find(RAY_JOBS, names.JOB_LABEL)]
        current = set(map(_version, experiments))
        self._admitted = {key: each for key, each in self._admitted.items() if key in current}
        for experiment in experiments:
            if "deletionTimestamp" in experiment["metadata"]:
                continue  # the garbage collector removes what it owns
            try:
                self._record(experiment, self._reconcile(experiment, jobs))
            except ClusterError as error:
                if error.status not in (404, 409):  # it has changed, so another pass is due
                    log.warning("%s: %s", experiment["metadata"]["name"], error)
            except Exception:  # one Experiment must not stop the others
                log.exception("%s could not be reconciled.", experiment["metadata"]["name"])

    def _reconcile(self, experiment: Json, jobs: list[Job]) -> Standing:
        rendered = self._admit(experiment)
        recorded = Standing.recorded(experiment.get("status", {}))
        if isinstance(rendered, str):  # a typo should not cost the running job, so that stays
            return Standing.invalid(rendered, recorded)
        uid = experiment["metadata"]["uid"]
        owned = [job for job in jobs if job.owner and job.owner["uid"] == uid]
        owned = [job for job in owned if not job.is_being_deleted]
        if recorded and recorded.spec_hash != rendered.spec_hash:
            recorded = None
        job = next((each for each in owned if _serves(each, rendered)), None)
        if recorded and recorded.phase.is_final:
            standing = recorded
        elif job:
            standing = self._observe(experiment["metadata"]["name"], job, recorded)
        else:
            standing = self._start(experiment, rendered, jobs)
        if standing.job:
            earlier = {each.name for each in owned} | {experiment.get("status", {}).get("job")}
            for name in sorted(earlier - {standing.job, None}):
                log.info("Deleting %s, which %s replaces.", name, standing.job)
                delete_job(self._cluster, name)
        return standing

    def _admit(self, experiment: Json) -> Rendered | str:
        key = _version(experiment)
        if key not in self._admitted:
            try:
                self._admitted[key] = admit(experiment, self._profile)
            except Exception as error:
                if not isinstance(error, InputError):
                    log.exception("%s could not be rendered.", experiment["metadata"]["name"])
                self._admitted[key] = describe(error)
        return self._admitted[key]

    def _start(self, experiment: Json, rendered: Rendered, jobs: list[Job]) -> Standing:
        if not self._cluster.serves(RAY_JOBS):
            return Standing(Phase.PENDING, "KubeRayMissing", NO_KUBERAY)
        if any(job.name == rendered.name for job in jobs):
            message = f"Waiting for another RayJob called {rendered.name} to be deleted."
            return Standing(Phase.PENDING, "NameTaken", message)
        owner = {key: experiment[key] for key in ("apiVersion", "kind")} | {"controller": True}
        owner |= {key: experiment["metadata"][key] for key in ("name", "uid")}
        try:
            rendered.cargo.upload(self._profile.store.url)
            for manifest in rendered.manifests:
                metadata = manifest["metadata"] | {"ownerReferences": [owner]}
                self._cluster.apply(manifest | {"metadata": metadata})
        except RlfleetError as error:
            return Standing(Phase.PENDING, "JobNotCreated", str(error))
        message = _PLAIN_MESSAGES[Phase.PENDING]
        return Standing(Phase.PENDING, "JobPending", message, rendered.name, rendered.spec_hash)

    def _observe(self, name: str, job: Job, recorded: Standing | None) -> Standing:
        phase = job.phase
        message = "\n".join(obstacles(self._cluster, job)) or _PLAIN_MESSAGES[phase]
        progress = recorded.progress if recorded else None
        if phase is Phase.COMPLETE:
            progress = "100%"
        elif phase in (Phase.RUNNING, Phase.FAILED):
            heartbeat = self._heartbeats.latest(name, job)
            progress = (heartbeat and summary(heartbeat)) or progress
            if phase is Phase.FAILED and heartbeat and heartbeat.cause:
                message = f"{heartbeat.cause}\n{message}"
        return Standing(phase, f"Job{phase}", message, job.name, job.spec_hash, progress)

    def _record(self, experiment: Json, standing: Standing) -> None:
        status = standing.status(experiment, self._profile.store.url)
        before = experiment.get("status", {})
        if status != before:
            self._cluster.set_status(EXPERIMENTS, experiment, status)
        if status["message"] != before.get("message"):
            log.info(
                "%s is %s. %s", experiment["metadata"]["name"], standing.phase, standing.message
            )


def _version(experiment: Json) -> tuple[str, int]:
    return experiment["metadata"]["uid"], experiment["metadata"]["generation"]


def _serves(job: Job, rendered: Rendered) -> bool:
    """A new profile, or a new rlfleet, replaces only those jobs that are not under way."""
    has_begun = job.phase not in (Phase.PENDING, Phase.QUEUED)
    return job.name == rendered.name or (job.spec_hash == rendered.spec_hash and has_begun)
