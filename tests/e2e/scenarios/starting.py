"""Jobs that cannot start, or only in part."""

import re

from rlfleet.kube.diagnosis import why_not_running
from tests.e2e.installation import (
    RESULTS,
    USER_CODE,
    eventually,
    gated,
    on_our_node,
    output_of,
    shipped,
    weights,
    written,
)
from tests.support.control_plane import resource
from tests.support.studies import command, training


def test_a_misspelt_environment_takes_one_cluster_and_is_the_message(install):
    team = install()
    team.apply(shipped("misspelt", agents=training(env="nosuch:Env")))
    team.until_ended("misspelt", "Failed")
    row = team.kubectl("get", "experiments", "-o", "wide", "--no-headers")
    assert "nosuch:Env" in row and "train.env" in row, row
    assert team.clusters_made("misspelt") == 1 and not team.status("misspelt").get("retries")
    log = command("logs", "misspelt", "--cluster", team.profile())
    assert log.status == 1 and "nosuch:Env" in log.stdout


def test_an_error_in_the_users_code_takes_one_cluster_and_names_its_line(install):
    team = install()
    team.apply(shipped("faulty", agents=training(env="user_code:Faulty")))
    message = team.until_ended("faulty", "Failed")["message"]
    lines = USER_CODE.read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "the tyre burst" in text)
    assert "the tyre burst" in message and re.search(rf"user_code.py\D+{line}\b", message), message
    assert team.clusters_made("faulty") == 1


def test_a_quota_that_blocks_the_submitter_frees_the_nodes(install):
    team = install(preRunningDeadlineSeconds=120, backoffLimit=0)
    room = {"hard": {"pods": "4"}}  # the controller, the store, the head and the worker
    team.client.create(resource("v1", "ResourceQuota", "pods", spec=room))
    team.apply(shipped("blocked", agents=gated("blocked")))
    team.until("blocked", lambda: team.get("jobs"), "the submitter's Job")
    assert len(team.pods("blocked")) == 2
    message = team.until_ended("blocked", "Failed")["message"]
    assert "submitter" in message and "exceeded quota" in message, message


@on_our_node
def test_work_starts_with_one_worker_of_two(install, undisturbed):
    workers = {"matchLabels": {"rlfleet.dev/role": "worker"}}
    apart = [{"topologyKey": "kubernetes.io/hostname", "labelSelector": workers}]
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
    team = install(worker={"podTemplate": {"spec": {"affinity": affinity}}})
    resources = {"workers": 2, "cpus": 1, "memory": "3Gi"}
    team.apply(shipped("half", {"resources": resources}, agents=gated("half")))
    team.until_training("half")
    phases = sorted(pod["status"]["phase"] for pod in team.pods("half", "worker"))
    assert phases == ["Pending", "Running"]
    team.open("half")
    assert not team.until_ended("half").get("retries")
    assert weights(RESULTS, "half") == undisturbed()


def test_a_job_that_cannot_start_says_why_and_frees_its_nodes_with_no_controller(install):
    team = install(preRunningDeadlineSeconds=30, backoffLimit=0)
    obstacles = {
        "cannot pull its image": {"image": "localhost/none:1", "imagePullPolicy": "Never"},
        '"none" not found': {"store": {"url": RESULTS, "credentialsSecret": "none"}},
        "fits no node": {"pools": {"a": {"nodeSelector": {"no": "where"}}}},
    }
    names = {f"stuck-{number}": reason for number, reason in enumerate(obstacles)}
    for name, reason in names.items():
        spec = written(team.folder, shipped(name, agents=training()))
        output_of("submit", spec, "--cluster", profile := team.profile(**obstacles[reason]))
        eventually(lambda: reason in str(why_not_running(name, profile)), reason)  # noqa: B023
    for name in names:
        eventually(lambda: not team.pods(name), "its pods to go")  # noqa: B023
        assert "PreRunningDeadlineExceeded" in str(why_not_running(name, profile))
