"""One undisturbed study, from `helm install` to its results, report and log in S3."""

import base64
import os
import re
import secrets
import zipfile

import pytest
from prometheus_client.parser import text_string_to_metric_families

import rlfleet
from rlfleet.kube.profile import RAY_VERSION
from rlfleet.store import Store
from tests.e2e.installation import (
    RESULTS,
    eventually,
    gated,
    installed,
    on_our_node,
    output_of,
    shipped,
    weights,
    written,
)
from tests.support.control_plane import resource
from tests.support.studies import command

TOKEN = secrets.token_hex(12)
TEXT = 'it\'s "quoted" `id`; $HOME $(X) $$ $\\nosuch$ {{ x }}\n# second line, é 😀'
PROVIDED = {
    "id": "user_code:Provided",
    "kwargs": {"text": TEXT, "text_in_hex": TEXT.encode().hex()},
}
TUNED = {"n_envs": 8, "n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98}
TUNED |= {"gae_lambda": 0.8, "learning_rate": "lin_0.001", "clip_range": "lin_0.2"}
LEARNING = {"env": "CartPole-v1", "algorithm": "ppo", "steps": 1e5, "seeds": 2, "params": TUNED}
SPEC = shipped(
    "whole",
    {
        "pip": ["only_from_pip==1; python_version > '3'"],
        "secrets": ["simulator"],
        "volumes": ["maps", "wheels"],
    },
    ppo={"train": LEARNING},
    final={"evaluate": {"agents": "ppo", "episodes": 20}},
    film={"rollout": {"agents": "ppo", "episodes": 1, "video": True}},
    agents=gated("whole", PROVIDED) | {"after": ["final", "film"]},
)
NO_INDEX = [{"name": "PIP_NO_INDEX", "value": "1"}, {"name": "PIP_FIND_LINKS", "value": "/wheels"}]
VALUES = {
    "secrets": ["simulator", "other"],
    "volumes": {
        name: {"mountPath": f"/{name}", "source": {"configMap": {"name": name}}}
        for name in ("maps", "wheels", "other")
    },
    "prices": {"cpuHour": 0.04},
} | {
    role: {"podTemplate": {"spec": {"containers": [{"name": "ray", "env": NO_INDEX}]}}}
    for role in ("head", "worker")
}
IN_THE_IMAGE = """set -e; cd /tmp; id -u; ray --version; git --version >&2; g++ --version >&2
touch /x && exit 1
python -c "
import gymnasium
env = gymnasium.make('Hopper-v5', render_mode='rgb_array')
env.reset(seed=0); print(env.render().std() > 1); env.close()"
"""


def wheel(folder):
    path, info = folder / "only_from_pip-1-py3-none-any.whl", "only_from_pip-1.dist-info"
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("only_from_pip.py", "IS_HERE = True\n")
        file.writestr(
            f"{info}/METADATA", "Metadata-Version: 2.1\nName: only_from_pip\nVersion: 1\n"
        )
        file.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        file.writestr(f"{info}/RECORD", "")
    return path


def metrics(text):
    return {
        (sample.name.removeprefix("rlfleet_experiment_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@pytest.fixture(scope="module")
def team(admin, tmp_path_factory):
    with installed(admin, tmp_path_factory.mktemp("whole"), VALUES) as team:
        team.kubectl("create", "configmap", "wheels", f"--from-file={wheel(team.folder)}")
        team.client.create(
            resource("v1", "ConfigMap", "maps", data={"town.txt": "two streets"}),
            resource("v1", "ConfigMap", "other"),
            resource("v1", "Secret", "simulator", stringData={"SIMULATOR_TOKEN": TOKEN}),
            resource("v1", "Secret", "other", stringData={"OTHER_TOKEN": "not asked for"}),
        )
        yield team


@pytest.fixture(scope="module")
def seen(team):
    """What could be seen while the study ran. It has ended by the time that a test gets this."""
    team.apply(SPEC)
    worker = team.until_training("whole")
    (controller,) = team.get("pods", "-l", "app.kubernetes.io/component=controller")
    path = f"/api/v1/namespaces/{team.client.namespace}/pods/{controller['metadata']['name']}:8080"

    def read_metrics():
        return metrics(team.kubectl("get", "--raw", f"{path}/proxy/metrics"))

    eventually(lambda: read_metrics().get(("steps_per_second", "whole")), "a speed", 120)
    eventually(lambda: "logs in with" in team.log("whole"), "the log so far", 120)
    seen = {
        "metrics": read_metrics(),
        "images": {
            pod["metadata"]["labels"]["rlfleet.dev/role"]: pod["spec"]["containers"][0]["image"]
            for pod in team.pods("whole", "head", "worker", "submitter")
        }
        | {"controller": controller["spec"]["containers"][0]["image"]},
        "shell": team.kubectl("exec", worker, "-c", "ray", "--", "bash", "-lc", IN_THE_IMAGE),
    }
    team.open("whole")
    team.until_ended("whole")
    (submitter,) = team.pods("whole", "submitter")
    seen["submitter's log"] = team.kubectl("logs", submitter["metadata"]["name"])
    return seen | {"last metrics": read_metrics()}


def test_it_learns_and_its_results_arrive_in_s3(team, seen, undisturbed):
    rows = rlfleet.results("whole", "final", store=RESULTS)
    assert len(rows) == 2 and all(row["return_mean"] > 200 for row in rows)
    assert any(key.endswith(".mp4") for key in Store.open(RESULTS).backend.keys(""))
    assert weights(RESULTS, "whole") == undisturbed()
    columns = team.kubectl("get", "experiment", "whole", "--no-headers").split()
    assert columns[:4] == ["whole", "Complete", "100%", RESULTS]
    team.kubectl("wait", "--for=condition=Complete", "experiment/whole")


def test_its_report_has_its_figures_and_its_cost(seen):
    backend = Store.open(RESULTS).backend
    (key,) = (each for each in backend.keys("experiments") if each.endswith("index.html"))
    page = backend.get(key).decode()
    assert "could not be shown" not in page and "$HOME $(X) $$" in page
    figures = map(base64.b64decode, re.findall(r"data:image/svg\+xml;base64,([\w+/=]+)", page))
    assert any(b"$HOME" in each for each in figures)
    assert ">cpu_hours<" in page and ">USD<" in page


def test_its_log_outlives_its_pods_and_has_none_of_rays_lines(team, seen):
    team.kubectl("delete", "jobs", "--all", "--cascade=foreground")
    assert not team.pods("whole", "head", "worker", "submitter")
    log = output_of("logs", "whole", "--cluster", team.profile())
    assert "0 reused, 0 failed" in log and log.endswith("--- Attempt 1 of 1: done.\n")
    for text in (log, seen["submitter's log"]):
        assert not re.search(r"raylet|autoscaler|\.(py|cc):\d+( --|:|\])|\x1b", text), text


def test_the_secret_reached_the_users_code_and_nothing_else(team, seen):
    for log in (team.log("whole"), seen["submitter's log"]):
        assert re.search(r"-worker-\w+ logs in with \*\*\*", log) and TOKEN not in log
    backend = Store.open(RESULTS).backend
    for value in (TOKEN, os.environ["AWS_SECRET_ACCESS_KEY"]):
        assert [key for key in backend.keys("") if value.encode() in backend.get(key)] == []
    assert TOKEN not in team.kubectl("get", "experiments,rayjobs,configmaps,events", "-o", "json")
    assert TOKEN not in team.kubectl("logs", "deployment/rlfleet-controller")


def test_the_controller_serves_metrics(seen):
    running, last = seen["metrics"], seen["last metrics"]
    assert running["phase", "whole", "Running"] == last["phase", "whole", "Complete"] == 1
    assert 0.75 <= running["progress_ratio", "whole"] < last["progress_ratio", "whole"] == 1
    assert last["retries_total", "whole"] == last["queued_seconds_total", "whole"] == 0


def test_the_runner_image_has_its_tools_and_draws_mujoco_without_a_display(seen):
    assert seen["shell"].split() == ["10001", "ray,", "version", RAY_VERSION, "True"]


def test_the_controller_and_the_submitter_run_the_slim_image(seen):
    runner, slim = os.environ["E2E_IMAGE"], os.environ["E2E_SLIM_IMAGE"]
    assert seen["images"] == {
        "head": runner,
        "worker": runner,
        "submitter": slim,
        "controller": slim,
    }


@on_our_node
def test_the_slim_image_is_under_a_gigabyte(admin):
    def size():
        images = admin.get("node", "node")["status"]["images"]
        return next(
            (i["sizeBytes"] for i in images if os.environ["E2E_SLIM_IMAGE"] in i["names"]), 0
        )

    assert eventually(size, "the node's list of images") < 1e9  # its layers are not compressed


def test_the_charts_own_test_passes(team):
    assert team.client.helm("test", "rlfleet", "--logs", "--timeout=10m").count("ok: ") == 3


def test_the_built_in_store_refuses_other_keys(team, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "other")
    refused = command("list", "--store", RESULTS)
    assert refused.status == 1 and "InvalidAccessKeyId" in refused.stderr


def test_a_finished_study_that_is_submitted_again_trains_nothing(team, seen):
    before, profile = Store.open(RESULTS).backend.listing("results"), team.profile()
    spec = written(team.folder, SPEC | {"metadata": {"name": "again"}})
    assert ": 0 computed" in output_of("submit", spec, "--cluster", profile, "--follow")
    assert before and Store.open(RESULTS).backend.listing("results") == before
    output_of("cancel", "again", "--cluster", profile)
    eventually(lambda: not team.pods("again", "head", "worker", "submitter"), "its pods to go")
