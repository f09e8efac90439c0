"""From an experiment and a cluster profile to manifests. The same input gives the same bytes."""

import functools
import json
import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import jinja2
import yaml

from rlfleet.errors import InputError, Mistake, within
from rlfleet.hashing import identify
from rlfleet.kube import names
from rlfleet.kube.cargo import Cargo, pack
from rlfleet.kube.overlay import merged
from rlfleet.kube.profile import Pool, Profile
from rlfleet.kube.values import in_bytes
from rlfleet.settings import Json
from rlfleet.spec.experiment import Experiment

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_LEAST_WORKER_MEMORY = "1Gi"  # Ray's own processes and one import of torch


@dataclass(frozen=True)
class Rendered:
    name: str
    """Of every object. It hashes their content, since KubeRay ignores edits to a RayJob."""
    spec_hash: str
    manifests: list[Json]
    """In the order to apply them: the RayJob comes last."""
    cargo: Cargo


def render(experiment: Experiment, profile: Profile) -> Rendered:
    """Raises a `Mistake`, with its path in the spec, if the cluster cannot run the experiment."""
    resources = experiment.resources
    with within("spec", "resources"):
        worker_pool = profile.pool_of_workers(resources)
        if in_bytes(resources.memory) < in_bytes(_LEAST_WORKER_MEMORY):
            problem = f"is less than the {_LEAST_WORKER_MEMORY} that a worker needs to start"
            raise Mistake(problem, ("memory",), resources.memory)
    cargo = pack(experiment)

    def manifests(name: str) -> list[Json]:
        text = (
            _templates()
            .get_template("job.yaml.j2")
            .render(
                name=name,
                names=names,
                namespace=profile.namespace or experiment.metadata.namespace,
                experiment=experiment,
                spec_file=cargo.as_json(),
                profile=profile,
                head_pool=profile.pool_of_head(),
                worker_pool=worker_pool,
                worker_bytes=in_bytes(resources.memory),
            )
        )
        *others, job = yaml.load_all(text, _Loader)
        _lay_overlays(job["spec"], profile, worker_pool)
        return [*others, job]

    name = names.job_name(experiment.name, identify(manifests("unnamed")))
    return Rendered(name, experiment.hash, manifests(name), cargo)


def _lay_overlays(job: Json, profile: Profile, worker_pool: Pool) -> None:
    cluster, head_pool = job["rayClusterSpec"], profile.pool_of_head()
    for parent, key, pool in (
        (cluster["headGroupSpec"], "template", head_pool),
        (cluster["workerGroupSpecs"][0], "template", worker_pool),
        (job, "submitterPodTemplate", head_pool),
    ):
        for overlay in (profile.pod_template, pool.pod_template):
            parent[key] = merged(parent[key], json.loads(json.dumps(overlay, sort_keys=True)))
        if key == "template" and not profile.store.is_bucket:
            _check_mounted(profile.store.url, parent[key]["spec"])


def _check_mounted(folder: str, pod: Json) -> None:
    shared = {each.get("name") for each in pod["volumes"] if "emptyDir" not in each}
    if not any(
        mount.get("name") in shared and PurePosixPath(folder).is_relative_to(mount["mountPath"])
        for mount in pod["containers"][0]["volumeMounts"]
        if "mountPath" in mount
    ):
        raise InputError(
            f"The cluster profile's store, {folder}, would be lost with its pod. "
            "Mount a shared volume there with `podTemplate`, or use s3://BUCKET/PREFIX."
        )


def _literal(value: Any) -> str:
    """`value` as one line of ASCII, which no content can break out of."""
    text = json.dumps(value, ensure_ascii=False, sort_keys=True)
    return re.sub(r"[^ -~]", lambda character: f"\\U{ord(character[0]):08x}", text)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rlfleet.kube"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["literal"] = _literal
    return environment
