"""Studies that Flux applies from a Git repository, under Kueue."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from rlfleet.store import Store
from tests.e2e import queues
from tests.e2e.installation import (
    RESULTS,
    eventually,
    gated,
    needs,
    output_of,
    shipped,
    weights,
    written,
)
from tests.e2e.operators import FLUX, KUEUE
from tests.support.programs import ROOT

pytestmark = needs(*FLUX, *KUEUE)


class Repository:
    def __init__(self, folder):
        self._folder = folder
        folder.mkdir()
        self.git("init", "--initial-branch=main")

    def git(self, *arguments, given=None):
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        command = ["git", *author, "-C", self._folder, *arguments]
        return subprocess.check_output(command, input=given)

    def commit(self, **manifests):
        for name, text in manifests.items():
            (self._folder / f"{name}.yaml").write_text(text)
        self.git("add", ".")
        self.git("commit", "--message=Change the studies")
        return self.git("rev-parse", "HEAD").decode().strip()


@pytest.fixture
def repository(tmp_path):
    """Served by Git's "smart" HTTP protocol, since Flux reads no other but SSH."""
    repository = Repository(tmp_path / "repository")

    class UploadPack(BaseHTTPRequestHandler):
        def do_GET(self):
            refs = repository.git("upload-pack", "--stateless-rpc", "--advertise-refs", ".")
            self.answer("advertisement", b"001e# service=git-upload-pack\n0000" + refs)

        def do_POST(self):
            wanted = self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(
                "result", repository.git("upload-pack", "--stateless-rpc", ".", given=wanted)
            )

        def answer(self, kind, body):
            self.send_response_only(200)
            self.send_header("Content-Type", f"application/x-git-upload-pack-{kind}")
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), UploadPack) as server:
        threading.Thread(target=server.serve_forever).start()
        repository.url = f"http://127.0.0.1:{server.server_port}/studies.git"
        yield repository
        server.shutdown()


def follow(team, repository):
    """Applies the manifests that we ship, with this repository and shorter intervals."""
    shipped_objects = yaml.safe_load_all((ROOT / "manifests/flux/rlfleet.yaml").read_text())
    by_kind = {each["kind"]: each for each in shipped_objects}
    source, studies = by_kind["GitRepository"], by_kind["Kustomization"]
    source["spec"] |= {"url": repository.url, "interval": "5s"}
    studies["spec"] |= {"path": "./", "interval": "10s", "retryInterval": "10s"}
    studies["spec"]["targetNamespace"] = team.client.namespace
    for each in (source, studies):
        each["metadata"]["namespace"] = team.client.namespace
    team.client.create(source, studies)


def flux_status(team):
    return team.get("kustomization", "rlfleet-studies").get("status", {})


def until_health(team, commit, healthy):
    """Returns the message of Flux's verdict on that commit."""

    def verdict():
        status = flux_status(team)
        is_current = commit in status.get(
            "lastAppliedRevision" if healthy else "lastAttemptedRevision", ""
        )
        ready = next((c for c in status.get("conditions", []) if c["type"] == "Ready"), {})
        return is_current and ready.get("status") == str(healthy) and ready["message"]

    return eventually(verdict, "Flux's verdict", 400)


def until_reconciled_again(team):
    for request in ("first", "second"):
        annotation = f"reconcile.fluxcd.io/requestedAt={request}"
        team.kubectl("annotate", "--overwrite", "kustomization", "rlfleet-studies", annotation)
        eventually(lambda: flux_status(team).get("lastHandledReconcileAt") == request, "Flux")  # noqa: B023


def test_flux_applies_reports_health_and_reruns_only_what_changed(install, repository, undisturbed):
    team = install(queue="team")
    queues.add_queue(team.client, jobs=2)
    plain = written(team.folder, shipped("plain", agents=gated("plain")))
    commit = repository.commit(
        study=team.bundle(shipped("study", agents=gated("study"))),
        plain=output_of("render", plain, "--cluster", team.profile()),
    )
    follow(team, repository)
    until_health(team, commit, healthy=True)
    assert team.status("study")["phase"] in ("Queued", "Running")

    for name in ("study", "plain"):
        team.until_training(name)
    admitted = [job["spec"] for job in team.get("rayjobs")]
    until_reconciled_again(team)
    assert [job["spec"] for job in team.get("rayjobs")] == admitted and len(admitted) == 2
    for spec in admitted:
        workers = spec["rayClusterSpec"]["workerGroupSpecs"][0]["template"]["spec"]
        assert workers["nodeSelector"] == queues.NODE_LABELS and not spec.get("suspend")
        assert queues.TOLERATION in workers["tolerations"]
    for name in ("study", "plain"):
        team.open(name)
    team.until_ended("study")
    eventually(lambda: not team.pods("plain"), "the plain job to end")
    assert weights(RESULTS, "study") == weights(RESULTS, "plain") == undisturbed()

    before, first_job = Store.open(RESULTS).backend.listing("results"), team.status("study")["job"]
    commit = repository.commit(study=team.bundle(shipped("study", agents=gated("study", seeds=2))))
    eventually(lambda: team.status("study")["job"] != first_job, "a job for the new commit")
    team.until_ended("study")
    until_health(team, commit, healthy=True)
    assert ": 1 computed, 1 reused" in team.log("study") and team.clusters_made("plain") == 1
    assert set(before) < set(Store.open(RESULTS).backend.listing("results"))
    assert weights(RESULTS, "study") == undisturbed(seeds=2)

    mistaken = yaml.safe_dump(shipped("study", {"code": []}, agents=gated("study", stepz=1)))
    message = until_health(team, repository.commit(study=mistaken), healthy=False)
    assert "Experiment" in message and "Failed" in message, message
