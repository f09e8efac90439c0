"""A stand-in for the KubeRay 1.7 operator: python -m tests.e2e.stand_in

It follows a RayJob's life in K8sJobMode: pods, submitter, retries, deadlines and clean-up. It has
no RayCluster objects, validation, suspension or autoscaler, and must run where pods are reachable.
"""

import base64
import json
import secrets
import time
import traceback
import urllib.request
from datetime import UTC, datetime

from kubernetes import client, config, dynamic

from tests.support.control_plane import resource
from tests.support.ray_pods import CLUSTER_LABEL, ray_pod, submitter_job

KINDS = {"Pod": "v1", "Secret": "v1", "Service": "v1", "Job": "batch/v1", "RayJob": "ray.io/v1"}
NEVER_RETRIED = ("DeadlineExceeded", "JobStatusCheckTimeoutExceeded")
STATUS_CHECK_SECONDS, SUBMITTER_GRACE_SECONDS = 300, 30
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def age(timestamp):
    return time.time() - datetime.fromisoformat(timestamp).timestamp()


class Pass:
    """One look at one RayJob."""

    def __init__(self, apis, job):
        self.apis, self.job, self.spec = apis, job, job["spec"]
        self.status, self.namespace = job.setdefault("status", {}), job["metadata"]["namespace"]
        self.cluster = self.status.get("rayClusterName")

    def run(self):
        before = dict(self.status)
        match self.status.get("jobDeploymentStatus"):
            case None:
                self.begin()
            case "Initializing" | "Running" if self.is_past("activeDeadlineSeconds"):
                self.fail("DeadlineExceeded")
            case "Initializing" if self.is_past("preRunningDeadlineSeconds"):
                self.fail("PreRunningDeadlineExceeded")
            case "Initializing":
                self.initialise()
            case "Running":
                self.follow()
            case "Retrying":
                if self.remove("Job", "Pod", "Service", "Secret"):
                    self.begin()
            case _ if self.spec.get("shutdownAfterJobFinishes"):
                if age(self.status["endTime"]) >= self.spec.get("ttlSecondsAfterFinished", 0):
                    self.remove("Pod", "Service", "Secret")
        if self.status != before:
            print(now(), self.job["metadata"]["name"], self.status, flush=True)
            self.apis["RayJob"].status.replace(self.job, namespace=self.namespace)

    def is_past(self, deadline):
        return deadline in self.spec and age(self.status["startTime"]) > self.spec[deadline]

    def begin(self):
        name = f"{self.job['metadata']['name']}-{secrets.token_hex(3)[:5]}"
        failed = self.status.get("failed", 0)
        self.status.clear()
        self.status.update(jobDeploymentStatus="Initializing", startTime=now(), failed=failed)
        self.status.update(rayClusterName=name, jobId=name)

    def initialise(self):
        if not self.find("Secret"):
            labels, token = {CLUSTER_LABEL: self.cluster}, {"auth_token": secrets.token_hex(32)}
            service = {"clusterIP": "None", "publishNotReadyAddresses": True}
            service["selector"] = labels | {"ray.io/node-type": "head"}
            self.create(resource("v1", "Service", f"{self.cluster}-head-svc", labels, spec=service))
            self.create(resource("v1", "Secret", self.cluster, labels, stringData=token))
        if self.keep_pods():
            self.create(submitter_job(self.job, self.cluster, self.status["jobId"]))
            self.status["jobDeploymentStatus"] = "Running"

    def keep_pods(self):
        """Replaces lost pods, and says whether all are ready."""
        workers = self.spec["rayClusterSpec"]["workerGroupSpecs"][0]["replicas"]
        ready = 0
        for role, wanted in (("head", 1), ("worker", workers)):
            pods = self.find("Pod", f",ray.io/node-type={role}")
            for pod in pods:
                if pod["status"]["phase"] in ("Failed", "Succeeded"):
                    self.delete("Pod", pod)
                ready += holds(pod, "Ready")
            for _ in range(wanted - len(pods)):
                self.create(ray_pod(self.job, role, self.cluster))
        return ready == 1 + workers

    def follow(self):
        self.keep_pods()
        (submitter,) = self.find("Job")
        if holds(submitter, "Failed"):
            return self.fail("SubmissionFailed")
        ended = submitter["status"].get("completionTime")
        if ended and age(ended) > SUBMITTER_GRACE_SECONDS:
            return self.fail("JobDeploymentStatusTransitionGracePeriodExceeded")
        if (answer := self.ask_ray()) is None:
            since = self.status.setdefault("jobStatusCheckFailureStartTime", now())
            return age(since) > STATUS_CHECK_SECONDS and self.fail("JobStatusCheckTimeoutExceeded")
        self.status.pop("jobStatusCheckFailureStartTime", None)
        self.status.update(jobStatus=answer["status"], message=answer["message"])
        if ended and answer["status"] in ("SUCCEEDED", "STOPPED"):
            self.status.update(jobDeploymentStatus="Complete", endTime=now())
        return ended and answer["status"] == "FAILED" and self.fail("AppFailed")

    def ask_ray(self):
        try:
            (head,), (secret,) = self.find("Pod", ",ray.io/node-type=head"), self.find("Secret")
            token = base64.b64decode(secret["data"]["auth_token"]).decode()
            url = f"http://{head['status']['podIP']}:8265/api/jobs/{self.status['jobId']}"
            request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
            with DIRECT.open(request, timeout=10) as answer:
                return json.load(answer)
        except (OSError, KeyError, ValueError):
            return None

    def fail(self, reason):
        self.status.update(failed=self.status["failed"] + 1, reason=reason, endTime=now())
        is_last = reason in NEVER_RETRIED or self.status["failed"] > self.spec.get(
            "backoffLimit", 0
        )
        self.status["jobDeploymentStatus"] = "Failed" if is_last else "Retrying"

    def find(self, kind, more=""):
        selector = f"{CLUSTER_LABEL}={self.cluster}{more}"
        found = self.apis[kind].get(namespace=self.namespace, label_selector=selector)
        return found.to_dict()["items"]

    def create(self, body):
        owner = {"apiVersion": KINDS["RayJob"], "kind": "RayJob"}
        owner |= {key: self.job["metadata"][key] for key in ("name", "uid")}
        body["metadata"]["ownerReferences"] = [owner]
        self.apis[body["kind"]].create(body, namespace=self.namespace)

    def delete(self, kind, found):
        name, options = found["metadata"]["name"], {"propagationPolicy": "Background"}
        self.apis[kind].delete(name, namespace=self.namespace, body=options)

    def remove(self, *kinds):
        """True once nothing of these kinds is left."""
        left = [(kind, found) for kind in kinds for found in self.find(kind)]
        for kind, found in left:
            self.delete(kind, found)
        return not left


def holds(found, condition):
    conditions = found.get("status", {}).get("conditions", [])
    return any(each["type"] == condition and each["status"] == "True" for each in conditions)


def main():
    config.load_kube_config()
    resources = dynamic.DynamicClient(client.ApiClient()).resources
    apis = {kind: resources.get(api_version=version, kind=kind) for kind, version in KINDS.items()}
    while True:
        for job in apis["RayJob"].get().to_dict()["items"]:
            try:
                Pass(apis, job).run()
            except Exception:  # such as a conflict; the next pass tries again
                traceback.print_exc(limit=0)
        time.sleep(2)


if __name__ == "__main__":
    main()
