"""The files under manifests/ and .github/."""

import subprocess

import pytest
import yaml

from tests.kube.generated import GENERATED
from tests.kube.samples import write
from tests.support.programs import ROOT, program
from tests.support.studies import command

MANIFESTS = ROOT / "manifests"


def output(name, *arguments, given=None):
    words = [program(name, f"conda-forge's {name}"), *arguments]
    finished = subprocess.run(words, input=given, capture_output=True, text=True, cwd=ROOT)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.mark.parametrize("path", GENERATED)
def test_generated_files_are_current(path):
    assert (ROOT / path).read_text() == GENERATED[path](), "run `python -m tests.kube.generated`"


@pytest.mark.parametrize(("folder", "gpus"), [("base", 0), ("overlays/gpu", 1)])
def test_kustomize_builds_experiments_that_render(tmp_path, folder, gpus):
    built = write(
        tmp_path / "built.yaml", output("kustomize", "build", MANIFESTS / "kustomize" / folder)
    )
    finished = command("render", built, "--cluster", MANIFESTS / "profiles/gke.yaml")
    assert f'num-gpus: "{gpus}"' in finished.stdout.partition("workerGroupSpecs")[2]


def test_argo_cd_and_flux_point_at_files_that_exist():
    platform, studies = yaml.safe_load_all((MANIFESTS / "argocd/applications.yaml").read_text())
    _, release, kustomization = yaml.safe_load_all((MANIFESTS / "flux/rlfleet.yaml").read_text())
    source, chart = platform["spec"]["source"], release["spec"]["chart"]["spec"]
    paths = [source["path"], *source["helm"]["valueFiles"], studies["spec"]["source"]["path"]]
    paths += [chart["chart"], *chart["valuesFiles"], kustomization["spec"]["path"]]
    assert [path for path in paths if not (ROOT / path.lstrip("/")).exists()] == []


@pytest.mark.parametrize(
    ("kind", "status", "health"),
    [
        ("rlfleet.dev_Experiment", "nil", "Progressing"),
        ("rlfleet.dev_Experiment", "{observedGeneration=1, phase='Complete'}", "Progressing"),
        ("rlfleet.dev_Experiment", "{observedGeneration=2, phase='Complete'}", "Healthy"),
        ("rlfleet.dev_Experiment", "{observedGeneration=2, phase='Running'}", "Progressing"),
        ("rlfleet.dev_Experiment", "{observedGeneration=2, phase='Queued'}", "Suspended"),
        ("rlfleet.dev_Experiment", "{observedGeneration=2, phase='Failed'}", "Degraded"),
        ("ray.io_RayJob", "nil", "Progressing"),
        ("ray.io_RayJob", "{jobDeploymentStatus='Complete', jobStatus='SUCCEEDED'}", "Healthy"),
        ("ray.io_RayJob", "{jobDeploymentStatus='Complete', jobStatus='STOPPED'}", "Degraded"),
        ("ray.io_RayJob", "{jobDeploymentStatus='Failed', jobStatus='RUNNING'}", "Degraded"),
        ("ray.io_RayJob", "{jobDeploymentStatus='Retrying', jobStatus='FAILED'}", "Progressing"),
    ],
)
def test_argo_cds_health_checks(kind, status, health):
    checks = yaml.safe_load((MANIFESTS / "argocd/health.yaml").read_text())["data"]
    script = f"""
        obj = {{metadata = {{generation = 2}}, status = {status}}}
        local function check() {checks[f"resource.customizations.health.{kind}"]} end
        print(check().status)
    """
    assert output("lua", "-", given=script).strip() == health


def test_the_workflow_passes_actionlint():
    workflows = list((ROOT / ".github/workflows").iterdir())
    assert workflows and output("actionlint", "-shellcheck=", "-pyflakes=", *workflows) == ""
