"""The pods that KubeRay 1.7 makes of a RayJob, for tests that run without the operator."""

import copy

CLUSTER_LABEL = "ray.io/cluster"


def templates(job):
    cluster = job["spec"]["rayClusterSpec"]
    return {
        "head": cluster["headGroupSpec"]["template"],
        "worker": cluster["workerGroupSpecs"][0]["template"],
        "submitter": job["spec"]["submitterPodTemplate"],
    }


def head_address(job, cluster):
    return f"{cluster}-head-svc.{job['metadata']['namespace']}.svc.cluster.local"


def _script(text):
    return {"command": ["/bin/bash", "-c", "--"], "args": [text]}


def _with_token(job, role, cluster):
    template = copy.deepcopy(templates(job)[role])
    container = template["spec"]["containers"][0]
    if job["spec"]["rayClusterSpec"].get("authOptions", {}).get("mode") == "token":
        token = {"secretKeyRef": {"name": cluster, "key": "auth_token"}}
        container["env"] += [
            {"name": "RAY_AUTH_MODE", "value": "token"},
            {"name": "RAY_AUTH_TOKEN", "valueFrom": token},
        ]
    return template, container


def ray_pod(job, role, cluster):
    """The head or a worker."""
    template, container = _with_token(job, role, cluster)
    spec, groups = template["spec"], job["spec"]["rayClusterSpec"]
    gcs = f"{'127.0.0.1' if role == 'head' else head_address(job, cluster)}:6379"
    options = {"metrics-export-port": 8080, "dashboard-agent-listen-port": 52365}
    if role == "head":
        options |= {"dashboard-host": "0.0.0.0"} | groups["headGroupSpec"]["rayStartParams"]
    else:
        options |= {"address": gcs} | groups["workerGroupSpecs"][0]["rayStartParams"]
        wait = f"until ray health-check --address {gcs} >/dev/null 2>&1; do sleep 5; done"
        size = {"cpu": "200m", "memory": "256Mi"}
        shared = ("image", "imagePullPolicy", "securityContext", "env", "volumeMounts")
        spec.setdefault("initContainers", []).append(
            {key: copy.deepcopy(container[key]) for key in shared}
            | {"name": "wait-gcs-ready", "resources": {"limits": size, "requests": size}}
            | _script(wait)
        )
    words = [f"--{key}={value}" for key, value in options.items()] + ["--head"] * (role == "head")
    container |= _script(f"ulimit -n 65536; ray start --block {' '.join(words)}")
    container["env"] += [{"name": "RAY_ADDRESS", "value": gcs}]
    container["readinessProbe"] = {
        "httpGet": {"path": "/api/healthz", "port": 52365},
        "periodSeconds": 5,
        "timeoutSeconds": 5,
        "failureThreshold": 10,
    }
    memory = {"medium": "Memory", "sizeLimit": container["resources"]["limits"]["memory"]}
    spec["volumes"].append({"name": "shared-mem", "emptyDir": memory})
    container["volumeMounts"].append({"name": "shared-mem", "mountPath": "/dev/shm"})
    template["metadata"]["generateName"] = f"{cluster}-{role}-"
    template["metadata"]["labels"] |= {CLUSTER_LABEL: cluster, "ray.io/node-type": role}
    return {"apiVersion": "v1", "kind": "Pod"} | template


def submitter_pod(job, cluster):
    template, _ = _with_token(job, "submitter", cluster)
    template["metadata"]["generateName"] = "submitter-"
    return {"apiVersion": "v1", "kind": "Pod"} | template
