"""Files that are made from others. `python -m tests.kube.generated` rewrites them."""

import json

from rlfleet.kube.profile import Profile
from tests.support.programs import ROOT
from tests.support.studies import command

TEXT = {"type": "string"}
SWITCH = {"type": "boolean"}
MAPPING = {"type": "object"}
ANNOTATIONS = {"type": "object", "additionalProperties": TEXT}


def closed(**properties):
    return {"type": "object", "additionalProperties": False, "properties": properties}


def values_schema():
    """That of a cluster profile, and the chart's own keys."""
    schema = Profile.model_json_schema()
    # The templates ask for these, with better messages, and the built-in store needs no URL.
    del schema["required"], schema["$defs"]["StoreProfile"]["required"]
    schema["properties"] |= {
        "runnerAccount": closed(create=SWITCH, annotations=ANNOTATIONS),
        "controller": closed(
            enabled=SWITCH, image=TEXT, accountAnnotations=ANNOTATIONS, resources=MAPPING
        ),
        "monitoring": closed(
            podMonitor=SWITCH,
            alerts=SWITCH,
            stalledAfterMinutes={"type": "integer", "minimum": 1},
            labels=ANNOTATIONS,
        ),
        "builtinStore": closed(
            enabled=SWITCH, image=TEXT, size=TEXT, storageClass=TEXT, resources=MAPPING
        ),
        "experiments": {"type": "object", "additionalProperties": {"type": ["object", "string"]}},
        "global": MAPPING,
    }
    schema["$defs"]["Head"]["properties"]["cpu"]["type"] = ["string", "number"]
    schema = {"$schema": "http://json-schema.org/draft-07/schema#"} | schema
    return json.dumps(schema, indent=2).replace("$defs", "definitions") + "\n"


def rendered(profile):
    study = ROOT / "manifests/kustomize/base/cartpole.yaml"
    gpu = ["--set", "resources.gpus=1"] if profile == "gke" else []
    path = ROOT / f"manifests/profiles/{profile}.yaml"
    finished = command("render", study, "--cluster", path, *gpu)
    assert finished.status == 0, finished.stderr
    return finished.stdout


GENERATED = {
    "helm/rlfleet/values.schema.json": values_schema,
    "manifests/rendered/cartpole-cpu.yaml": lambda: rendered("cpu"),
    "manifests/rendered/cartpole-gke.yaml": lambda: rendered("gke"),
}

if __name__ == "__main__":
    for path, make in GENERATED.items():
        (ROOT / path).write_text(make())
