"""One `helm install`, with a namespace and a store of its own, and what a scenario does with it."""

import base64
import functools
import json
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from rlfleet.store import Store
from tests.support.control_plane import CHART, Servers
from tests.support.programs import wait_for
from tests.support.studies import command, entries, fingerprints, study

RESULTS = "s3://results"
USER_CODE = Path(__file__).with_name("user_code.py")
ITERATION, EPISODE, STEPS = 16, 8, 4096

on_our_node = pytest.mark.skipif("E2E_NODE" not in os.environ, reason="needs the test's own node")


def needs(*settings):
    is_set = {"E2E_NODE", *settings} <= os.environ.keys()
    reason = f"needs the test's own node, and {', '.join(settings)}"
    return pytest.mark.skipif(not is_set, reason=reason)


def gated(gate, *wrappers, **changes):
    """A train stage that crawls until `Installation.open(gate)`."""
    wrappers = [*wrappers, {"id": "user_code:Gated", "kwargs": {"gate": gate}}]
    params = {"n_envs": 1, "n_steps": ITERATION, "batch_size": ITERATION, "n_epochs": 1}
    train = {"env": {"id": "CartPole-v1", "wrappers": wrappers}, "algorithm": "ppo"}
    return {"train": train | {"steps": STEPS, "params": params} | changes}


def shipped(name, spec=None, **stages):
    resources = {"cpus": 1, "memory": "3Gi"}
    return study(name, {"code": [USER_CODE.name], "resources": resources} | (spec or {}), **stages)


def written(folder, spec):
    shutil.copy(USER_CODE, folder)
    (path := folder / f"{spec['metadata']['name']}.json").write_text(json.dumps(spec))
    return path


def weights(store, name, stage="agents"):
    """The curve and the final weights of each run."""
    runs = fingerprints(store, stage, name).values()
    return [(status, curve, [each[-1] for _, _, each in agents]) for status, curve, agents in runs]


def eventually(condition, what, seconds=900):
    return wait_for(condition, what, seconds, every=2)


def output_of(*arguments):
    finished = command(*arguments)
    assert finished.status == 0, finished
    return finished.stdout


@contextmanager
def installed(admin, folder, values):
    """While it lasts, `rlfleet` finds this cluster and this store."""
    client = admin.new_namespace()
    small = {"name": "ray", "resources": {"requests": {"cpu": "150m", "memory": "256Mi"}}}
    if "E2E_NODE" in os.environ:  # or each worker would compile the same loops
        small["env"] = [{"name": "NUMBA_CACHE_DIR", "value": "/opt/cache"}]
    common = {
        "image": os.environ["E2E_IMAGE"],
        "imagePullPolicy": "Never" if "E2E_NODE" in os.environ else "IfNotPresent",
        "submitter": {"image": os.environ["E2E_SLIM_IMAGE"]},
        "podTemplate": {"spec": {"containers": [small]}},  # so that several jobs fit on two cores
        "builtinStore": {"enabled": True},
    }
    if image := os.environ.get("E2E_STORE_IMAGE"):
        common["builtinStore"]["image"] = image
    try:
        options = ["-f", "-", "--wait", "--timeout=10m"]
        client.helm("install", "rlfleet", CHART, *options, given=common | values)
        with Servers(folder) as servers, pytest.MonkeyPatch.context() as patch:
            installation = Installation(client, folder, servers)
            secret = client.get("secret", "rlfleet-store")["data"]
            variables = {name: base64.b64decode(value).decode() for name, value in secret.items()}
            variables["AWS_ENDPOINT_URL"] = installation.forward("service/rlfleet-store", 8333)
            for name, value in (variables | client.environment).items():
                patch.setenv(name, value)
            yield installation
            installation.describe()
    finally:
        admin.kubectl("delete", "namespace", client.namespace, "--wait=false")


class Installation:
    def __init__(self, client, folder, servers):
        self.client, self.folder, self._servers = client, folder, servers
        self.kubectl, self.get = client.kubectl, client.get

    @functools.cached_property
    def backend(self):
        return Store.open(RESULTS).backend

    def forward(self, target, port):
        """Its address, reached as the chart's notes say."""
        forward = self.client.command("kubectl", "port-forward", target, f":{port}")
        self._servers.start(name := f"forward-{port}", forward, self.client.environment)
        found = wait_for(lambda: re.search(r"127.0.0.1:\d+", self._servers.log(name)), "a port")
        return f"http://{found[0]}"

    def describe(self):
        """Pytest shows this if a test has failed."""
        print(self.kubectl("get", "experiments,rayjobs,pods", "-o", "wide"))
        print(self.kubectl("get", "events", "--sort-by=.metadata.creationTimestamp"))
        print(self.kubectl("logs", "deployment/rlfleet-controller"))
        for name in {key.split("/")[1] for key in self.backend.keys("logs")}:
            print(self.log(name))

    def profile(self, **changes):
        text = self.get("configmap", "rlfleet-profile")["data"]["profile.yaml"]
        (path := self.folder / "cluster.json").write_text(
            json.dumps(yaml.safe_load(text) | changes)
        )
        return path

    def bundle(self, spec):
        return output_of("bundle", written(self.folder, spec))

    def apply(self, spec):
        self.kubectl("apply", "-f", "-", given=self.bundle(spec))

    def status(self, name):
        return (self.get("experiment", name) or {}).get("status", {})

    def job(self, name):
        return self.get("rayjob", self.status(name)["job"])

    def pods(self, name, *roles):
        roles = ",".join(roles or ("head", "worker"))
        return self.get(
            "pods", "-l", f"rlfleet.dev/experiment={name},rlfleet.dev/role in ({roles})"
        )

    def clusters_made(self, name):
        events = self.get("events", "--field-selector=reason=CreatedRayCluster")
        return len({each["message"] for each in events if f"/{name}-" in each["message"]})

    def log(self, name):
        finished = command("logs", name, "--store", RESULTS)
        return finished.stdout + finished.stderr

    def until(self, name, condition, what):
        """Waits for the condition, unless the Experiment ends first."""

        def holds():
            has_ended = (status := self.status(name)).get("phase") in ("Complete", "Failed")
            value = condition()
            assert value or not has_ended, f"it ended before {what}: {status}\n{self.log(name)}"
            return value

        return eventually(holds, what)

    def until_phase(self, name, phase):
        self.until(name, lambda: self.status(name).get("phase") == phase, f"the phase {phase}")
        return self.status(name)

    def until_ended(self, name, phase="Complete"):
        """Returns its status, once its head and workers have gone."""
        status = self.until_phase(name, phase)
        eventually(lambda: not self.pods(name), "its pods to go", 180)
        return status

    def open(self, gate):
        self.backend.put(f"e2e/open/{gate}", b"")

    def counts(self, gate):
        """The pod of each copy of the environment, and the steps that the copy has counted."""
        keys = self.backend.keys(f"e2e/steps/{gate}")
        return [(key.split("/")[3], int(self.backend.get(key))) for key in keys]

    def steps_by_pod(self, gate):
        """Of the copy that got furthest: rlfleet tries the environment out on others."""
        return dict(sorted(self.counts(gate)))

    def steps_taken(self, gate):
        """On workers, with those that were lost or replayed."""
        return sum(steps for pod, steps in self.steps_by_pod(gate).items() if "-head-" not in pod)

    def until_training(self, name, gate=None, besides=()):
        """Returns the name of a worker that has done some iterations."""

        def worker():
            steps = self.steps_by_pod(gate or name)
            return next((p for p in steps if p not in besides and steps[p] > 5 * ITERATION), None)

        return self.until(name, worker, "training")

    def until_gone(self, pod):
        eventually(lambda: not self.get("pod", pod), f"{pod} to go", 300)

    def record(self, name):
        """The latest of its one run."""
        ((_, _, record),) = entries(RESULTS, "agents", name)
        return record

    def evict(self, pod):
        """Through the Eviction API, with a spot node's notice."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        eviction["deleteOptions"] = {"gracePeriodSeconds": 15}
        path = f"/api/v1/namespaces/{self.client.namespace}/pods/{pod}/eviction"
        self.kubectl("create", "--raw", path, "-f", "-", given=eviction)
