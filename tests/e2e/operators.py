"""KubeRay, Kueue and Flux, as processes on the node. Settings name their programs and manifests."""

import base64
import json
import os
import shutil
from pathlib import Path

import yaml

from tests.support.control_plane import flags, rayjob_crd, resource
from tests.support.programs import wait_for

KUEUE = "KUEUE_MANAGER", "KUEUE_MANIFESTS"
FLUX = "FLUX_SOURCE_CONTROLLER", "FLUX_KUSTOMIZE_CONTROLLER", "FLUX_MANIFESTS"
_DEFINITION = "CustomResourceDefinition"


def start_all(plane, address):
    plane.client.define(rayjob_crd().parent)  # the operator needs all of its definitions
    options = flags(enable_leader_election="false", metrics_addr=0, health_probe_bind_address=0)
    plane.start("kuberay", [os.environ["KUBERAY_OPERATOR"], *options], plane.client.environment)
    if set(KUEUE) <= os.environ.keys():
        _start_kueue(plane, address)
    if set(FLUX) <= os.environ.keys():
        _start_flux(plane)


def _manifests(variable, *kinds):
    documents = yaml.load_all(Path(os.environ[variable]).read_bytes(), yaml.CSafeLoader)
    return [each for each in documents if each and each["kind"] in kinds]


def _define(plane, name, objects):
    (path := plane.folder / f"{name}.json").write_text("\n".join(map(json.dumps, objects)))
    plane.client.define(path)


def _start_kueue(plane, address):
    """With the release's own configuration. Its webhooks borrow the API server's certificate."""
    (certificates := Path("/etc/kueue/metrics/certs")).mkdir(parents=True)
    for suffix in (".crt", ".key"):
        shutil.copy(plane.certificate.with_suffix(suffix), certificates / f"tls{suffix}")

    def at_our_address(hook):
        url = f"https://{address}:9443{hook['clientConfig']['service']['path']}"
        authority = base64.b64encode(plane.certificate.read_bytes()).decode()
        hook["clientConfig"] = {"url": url, "caBundle": authority}

    kinds = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"
    objects = _manifests("KUEUE_MANIFESTS", _DEFINITION, "ConfigMap", *kinds)
    definitions = [each for each in objects if each["kind"] == _DEFINITION]
    webhooks = [each for each in objects if each["kind"] in kinds]
    conversions = (each["spec"].get("conversion", {}).get("webhook") for each in definitions)
    for hook in (*filter(None, conversions), *(h for each in webhooks for h in each["webhooks"])):
        at_our_address(hook)
    _define(plane, "kueue-definitions", definitions)

    (configuration,) = (each["data"] for each in objects if each["kind"] == "ConfigMap")
    settings = yaml.safe_load(configuration["controller_manager_config.yaml"]) | {
        "internalCertManagement": {"enable": False},
        "leaderElection": {"leaderElect": False},
        "webhook": {"port": 9443, "certDir": str(certificates)},
        "featureGates": {"VisibilityOnDemand": False},  # an API extension, which needs a Service
    }
    (path := plane.folder / "kueue.json").write_text(json.dumps(settings))
    command = [os.environ["KUEUE_MANAGER"], f"--config={path}"]
    plane.start("kueue", command, plane.client.environment)
    plane.client.create(*webhooks)
    flavor = resource("kueue.x-k8s.io/v1beta2", "ResourceFlavor", "trial")
    trial = "kubectl", "create", "--dry-run=server", "-f", "-"
    wait_for(lambda: not plane.client.attempt(*trial, given=flavor).returncode, "Kueue", every=1)


def _start_flux(plane):
    _define(plane, "flux-definitions", _manifests("FLUX_MANIFESTS", _DEFINITION))
    (artifacts := plane.folder / "artifacts").mkdir()
    common = flags(metrics_addr=0, health_addr=0)
    storage = "127.0.0.1:9090"
    own = flags(storage_path=artifacts, storage_addr=storage, storage_adv_addr=storage)
    for name, options in (("source", own), ("kustomize", [])):
        program = os.environ[f"FLUX_{name.upper()}_CONTROLLER"]
        plane.start(f"flux-{name}", [program, *common, *options], plane.client.environment)
