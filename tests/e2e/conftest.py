"""The cluster that the scenarios run on, with the chart installed. See docs/cluster-testing.md."""

import base64
import os
import re
import sys
import zipfile
from pathlib import Path

import pytest

from tests.e2e.node import one_node_cluster
from tests.support.control_plane import CHART, Client, Servers, rayjob_crd
from tests.support.programs import wait_for


@pytest.fixture(scope="session")
def admin(tmp_path_factory):
    if context := os.environ.get("E2E_CONTEXT"):
        folder = tmp_path_factory.mktemp("cluster")
        own = Client(os.environ.get("KUBECONFIG", ""), folder)
        config = own.kubectl("config", "view", "--flatten", "--minify", f"--context={context}")
        (folder / "kubeconfig").write_text(config)
        yield Client(folder / "kubeconfig", folder)
        return
    with one_node_cluster(Path(os.environ["E2E_NODE"])) as plane:
        if operator := os.environ.get("KUBERAY_OPERATOR"):
            plane.client.define(rayjob_crd().parent)  # the operator needs all of its definitions
            command = [operator, "-leader-election-namespace=default", "-use-kubernetes-proxy"]
        else:
            plane.client.define(rayjob_crd())
            command = [sys.executable, "-m", "tests.e2e.stand_in"]
        plane.start("operator", command, plane.client.environment)
        yield plane.client


@pytest.fixture(scope="session")
def cluster(admin, tmp_path_factory):
    client = admin.new_namespace()
    wheel = _wheel(tmp_path_factory.mktemp("wheel"))
    site = Path(__file__).parent / "site" / "sitecustomize.py"
    client.kubectl("create", "configmap", "wheels", f"--from-file={wheel}", f"--from-file={site}")
    variables = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/wheels", "PYTHONPATH": "/wheels"}
    container = {
        "name": "ray",
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "volumeMounts": [{"name": "wheels", "mountPath": "/wheels"}],
    }
    volume = {"name": "wheels", "configMap": {"name": "wheels"}}
    values = {
        "image": os.environ["E2E_IMAGE"],
        "imagePullPolicy": "Never" if "E2E_NODE" in os.environ else "IfNotPresent",
        "head": {"cpu": "500m", "memory": "3Gi"},  # so that all fits on two cores
        "podTemplate": {"spec": {"containers": [container], "volumes": [volume]}},
        "builtinStore": {"enabled": True},
    }
    if image := os.environ.get("E2E_STORE_IMAGE"):
        values["builtinStore"]["image"] = image
    try:
        client.helm("install", "rlfleet", CHART, "-f", "-", "--wait", "--timeout=10m", given=values)
        yield client
    finally:
        admin.kubectl("delete", "namespace", client.namespace, "--wait=false")


def _wheel(folder):
    path, info = folder / "only_from_pip-1-py3-none-any.whl", "only_from_pip-1.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("only_from_pip.py", "PAUSE = 0.005\n")
        wheel.writestr(
            f"{info}/METADATA", "Metadata-Version: 2.1\nName: only_from_pip\nVersion: 1\n"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


@pytest.fixture(scope="session")
def results(cluster):
    """The built-in store, reached as the chart's notes say. `rlfleet` now finds the cluster too."""
    with Servers(cluster.folder) as servers, pytest.MonkeyPatch.context() as patch:
        forward = cluster.command("kubectl", "port-forward", "service/rlfleet-store", ":8333")
        servers.start("forward", forward, cluster.environment)
        address = wait_for(lambda: re.search(r"127.0.0.1:\d+", servers.log("forward")), "a port")[0]
        secret = cluster.get("secret", "rlfleet-store")["data"]
        variables = {name: base64.b64decode(value).decode() for name, value in secret.items()}
        variables |= cluster.environment | {"AWS_ENDPOINT_URL": f"http://{address}"}
        for name, value in variables.items():
            patch.setenv(name, value)
        yield "s3://results"
