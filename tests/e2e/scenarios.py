"""Real pods, from `helm install` to results in S3. `python -m tests.e2e` runs these."""

import json
import shutil
import time
from pathlib import Path

import pytest
import yaml

import rlfleet
from rlfleet.kube.diagnosis import why_not_running
from rlfleet.kube.profile import RAY_VERSION
from rlfleet.store import Store
from tests.support.programs import wait_for
from tests.support.studies import command, entries, fingerprints, study

TEXT = 'it\'s "quoted" `id`; $HOME $(X) $$ {{ x }}\n# second line, é 😀'
PACED = {
    "env": {
        "id": "CartPole-v1",
        "wrappers": [
            {"id": "paced:Paced", "kwargs": {"text": TEXT, "text_in_hex": TEXT.encode().hex()}}
        ],
    },
    "algorithm": "ppo",
    "steps": 8192,
    "checkpoint_every": 1024,
    "params": {"n_envs": 4, "n_steps": 64, "n_epochs": 2},
}
TUNED = {"n_envs": 8, "n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98}
TUNED |= {"gae_lambda": 0.8, "learning_rate": "lin_0.001", "clip_range": "lin_0.2"}
LEARNING = {"env": "CartPole-v1", "algorithm": "ppo", "steps": 1e5, "seeds": 2, "params": TUNED}
SIZE = {"resources": {"cpus": 1, "memory": "3Gi"}}
SHIPPED = SIZE | {"code": ["paced.py"], "pip": ["only_from_pip==1; python_version > '3'"]}


def eventually(condition, what):
    return wait_for(lambda: condition() or time.sleep(1), what, 1200)


def written(folder, spec):
    shutil.copy(Path(__file__).with_name("paced.py"), folder)
    (path := folder / "study.json").write_text(json.dumps(spec))
    return path


def apply(cluster, path):
    bundled = command("bundle", path)
    assert bundled.status == 0, bundled.stderr
    cluster.kubectl("apply", "-f", "-", given=bundled.stdout)


def pods(cluster, name, role):
    return cluster.get("pods", "-l", f"rlfleet.dev/experiment={name},rlfleet.dev/role={role}")


def wait_until_complete(cluster, name):
    """Returns the RayJob, once its head and workers have gone."""

    def final_status():
        status = cluster.get("experiment", name).get("status", {})
        return status if status.get("phase") in ("Complete", "Failed") else time.sleep(2)

    status = eventually(final_status, f"{name} to end")
    assert status["phase"] == "Complete", (status, command("logs", name, "-n", cluster.namespace))
    cluster.kubectl("wait", "--for=condition=Complete", f"experiment/{name}")
    eventually(lambda: not pods(cluster, name, "head") + pods(cluster, name, "worker"), "clean-up")
    return cluster.get("rayjob", status["job"])


def profile_file(cluster, folder, **changes):
    profile = yaml.safe_load(cluster.get("configmap", "rlfleet-profile")["data"]["profile.yaml"])
    (path := folder / "cluster.json").write_text(json.dumps(profile | changes))
    return path


@pytest.fixture(scope="session")
def cartpole(cluster, results, tmp_path_factory):
    """The file of an experiment that has run undisturbed."""
    spec = study(
        "cartpole",
        SHIPPED,
        ppo={"train": LEARNING},
        final={"evaluate": {"agents": "ppo", "episodes": 20}},
        film={"rollout": {"agents": "ppo", "episodes": 1, "video": True}},
        paced={"train": PACED},
    )
    apply(cluster, path := written(tmp_path_factory.mktemp("cartpole"), spec))
    wait_until_complete(cluster, "cartpole")
    return path


def test_the_charts_own_test_passes(cluster):
    assert cluster.helm("test", "rlfleet", "--logs", "--timeout=10m").count("ok: ") == 3


def test_the_built_in_store_refuses_other_keys(results, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "other")
    refused = command("list", "--store", results)
    assert refused.status == 1 and "InvalidAccessKeyId" in refused.stderr


def test_an_applied_experiment_learns_and_its_results_arrive_in_s3(cluster, results, cartpole):
    rows = rlfleet.results("cartpole", "final", store=results)
    assert len(rows) == 2 and all(row["return_mean"] > 200 for row in rows)
    keys = Store.open(results).backend.keys("")
    assert any(key.endswith(".mp4") for key in keys)
    assert any(key.endswith("index.html") for key in keys)
    columns = cluster.kubectl("get", "experiment", "cartpole", "--no-headers").split()
    assert columns[:4] == ["cartpole", "Complete", "100%", results]
    log = command("logs", "cartpole", "-n", cluster.namespace)
    assert log.status == 0 and "0 reused, 0 failed" in log.stdout


@pytest.mark.parametrize(("role", "revision"), [("worker", 2), ("head", 3)])
def test_losing_a_pod_changes_no_weight(cluster, results, cartpole, tmp_path, role, revision):
    # The revision makes it a new run, with the same seed.
    name = f"lost-{role}"
    spec = study(name, SHIPPED | {"revision": revision}, paced={"train": PACED})
    apply(cluster, written(tmp_path, spec))
    eventually(
        lambda: cluster.get("experiment", name).get("status", {}).get("progress"), "progress"
    )

    def second_checkpoint():
        records = [record for _, _, record in entries(results, "paced", name) if record]
        return next((record for record in records if record.step >= 2048), None)

    before = eventually(second_checkpoint, "a checkpoint")
    (pod,) = pods(cluster, name, role)
    cluster.kubectl("delete", "pod", pod["metadata"]["name"], "--grace-period=1")
    job = wait_until_complete(cluster, name)

    assert job["status"].get("failed", 0) == (role == "head")
    undisturbed, disturbed = (fingerprints(results, "paced", each) for each in ("cartpole", name))
    assert list(disturbed.values()) == list(undisturbed.values())
    ((_, _, after),) = entries(results, "paced", name)
    kept, final = (record.agents[0].checkpoints for record in (before, after))
    assert final[: len(kept)] == kept, "it started over"
    assert attempt(final[-1]) != attempt(kept[-1]), "it was never interrupted"


def attempt(checkpoint):
    return checkpoint.file.key.split("/")[2]


def test_a_finished_job_that_is_sent_again_trains_nothing(cluster, results, cartpole, tmp_path):
    def stored():
        return Store.open(results).backend.listing("results")

    before = stored()
    profile = profile_file(cluster, tmp_path)
    spec = json.loads(cartpole.read_text()) | {"metadata": {"name": "again"}}
    finished = command("submit", written(tmp_path, spec), "--cluster", profile, "--follow")
    assert finished.status == 0 and ": 0 computed" in finished.stdout, finished
    assert before and stored() == before
    assert command("cancel", "again", "--cluster", profile).status == 0
    eventually(lambda: not cluster.get("pods", "-l", "rlfleet.dev/experiment=again"), "clean-up")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"image": "localhost/none:1", "imagePullPolicy": "Never"}, "cannot pull its image"),
        ({"store": {"url": "s3://results", "credentialsSecret": "none"}}, '"none" not found'),
        ({"pools": {"a": {"nodeSelector": {"no": "where"}}}}, "fits no node"),
    ],
)
def test_a_job_that_cannot_start_says_why_and_fails(cluster, results, tmp_path, changes, reason):
    changes = {"preRunningDeadlineSeconds": 30, "backoffLimit": 0} | changes
    changes |= {"head": {"cpu": "100m", "memory": "3Gi"}, "ttlSecondsAfterFinished": 600}
    profile = profile_file(cluster, tmp_path, **changes)
    spec = written(tmp_path, study("stuck", SIZE, ppo={"train": LEARNING}))
    assert command("submit", spec, "--cluster", profile).status == 0
    for expected in (reason, "PreRunningDeadlineExceeded"):
        eventually(lambda: expected in str(why_not_running("stuck", profile)), expected)  # noqa: B023
    assert command("cancel", "stuck", "--cluster", profile).status == 0
    cluster.kubectl("delete", "pods", "-l", "rlfleet.dev/experiment=stuck", "--grace-period=1")


@pytest.mark.parametrize("shell", ["-c", "-lc"])
def test_the_image_has_what_kuberay_runs(cluster, shell):
    script = "id -u; sleep 0; command -v rlfleet >/dev/null && ray --version; python -V; ! touch /x"
    output = cluster.kubectl("exec", "deploy/rlfleet-controller", "--", "/bin/bash", shell, script)
    assert output.split()[:5] == ["10001", "ray,", "version", RAY_VERSION, "Python"]


def test_the_image_draws_mujoco_without_a_display(cluster):
    script = (
        "import os, gymnasium; os.chdir('/tmp'); "
        "env = gymnasium.make('Hopper-v5', render_mode='rgb_array'); "
        "env.reset(seed=0); print(env.render().std() > 1); env.close()"
    )
    output = cluster.kubectl("exec", "deploy/rlfleet-controller", "--", "python", "-c", script)
    assert output.split()[-1] == "True"
