"""A controller that makes one pass at a time, and a job's heartbeat for it to read."""

import os
import time
from unittest import mock

from rlfleet.kube.api import EXPERIMENTS, Cluster
from rlfleet.kube.controller.reconciler import Reconciler
from rlfleet.store import Store
from rlfleet.store.records import Heartbeat, Progress, Snapshot
from tests.kube.samples import PROFILE, parsed_profile, sample
from tests.support.control_plane import CHART
from tests.support.programs import wait_for

RUNNING = {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING"}
SUCCEEDED = {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}


class Controller:
    """Makes one pass at a time. Each is by a new instance, as after a restart."""

    def __init__(self, cluster, store):
        cluster.helm("install", "rlfleet", CHART, "-f", "-", "--take-ownership", given=PROFILE)
        self.admin, self.own = cluster, cluster.as_account("rlfleet-controller")
        self.profile = {"namespace": cluster.namespace, "store": {"url": store}}
        may_list = ("auth", "can-i", "list", "experiments")
        wait_for(lambda: self.own.attempt("kubectl", *may_list).returncode == 0, "its role")
        with mock.patch.dict(os.environ, self.own.environment):
            self.connection = Cluster.connect(cluster.namespace)

    def apply(self, spec):
        self.admin.kubectl("apply", "-f", "-", given=spec)
        return self.reconcile()

    def reconcile(self, **changes):
        """Returns the status of `study`."""
        Reconciler(self.connection, parsed_profile(**self.profile | changes)).reconcile_all()
        return self.status()

    def status(self):
        (study,) = self.connection.find(EXPERIMENTS, fields="metadata.name=study")
        return study.get("status", {})

    def report(self, job_status):
        self.admin.set_status("rayjob", self.status()["job"], job_status)
        return self.reconcile()

    def made(self):
        return self.admin.get("rayjob,configmap,networkpolicy", "-l", "rlfleet.dev/job")

    def made_names(self):
        return {each["metadata"]["name"] for each in self.made()}


def beat(store, step=50, **fields):
    stored = Store.open(store, create=True).experiments.publish(
        Snapshot(name="study", hash="abc", document=sample())
    )
    running = Progress(state="running", step=step, steps=100, steps_per_second=20)
    stages = {"ppo": {"a": Progress(state="done"), "b": running}, "end": {}}
    usual = {"state": "running", "started": time.time(), "time": time.time(), "stages": stages}
    stored.beat(Heartbeat(job="j", experiment="study@abc", **usual | fields))
