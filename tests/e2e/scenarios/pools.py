"""Stages on their own resources."""

import re
from pathlib import Path

from tests.e2e.installation import RESULTS, gated, on_our_node, shipped, weights
from tests.support.studies import entries


def pools_in_use(team):
    return sorted(pod["metadata"]["labels"]["pool"] for pod in team.pods("pools", "worker"))


def test_the_autoscaler_gives_up_the_first_pools_pod_while_the_second_works(install, undisturbed):
    pools = {name: {"podTemplate": {"metadata": {"labels": {"pool": name}}}} for name in "ab"}
    team = install(pools=pools, autoscaling=True, idleTimeoutSeconds=20)
    size = {"cpus": 1, "memory": "3Gi"}
    spec = shipped(
        "pools",
        {"resources": size | {"pool": "a"}},
        agents=gated("first"),
        later=gated("second") | {"resources": size | {"pool": "b"}, "after": ["agents"]},
    )
    team.apply(spec)
    first = team.until_training("pools", "first")
    assert pools_in_use(team) == ["a"]
    team.open("first")
    team.until_training("pools", "second")
    team.until_gone(first)
    assert pools_in_use(team) == ["b"] and first not in team.steps_by_pod("second")
    assert team.status("pools")["phase"] == "Running"
    team.open("second")
    assert not team.until_ended("pools").get("retries")
    assert weights(RESULTS, "pools") == weights(RESULTS, "pools", "later") == undisturbed()


def kills_for_memory():
    return re.search(r"oom_kill (\d+)", Path("/proc/vmstat").read_text())[1]


@on_our_node
def test_replay_buffers_that_together_exceed_the_pod_take_turns(install):
    seeds, steps, pod_bytes = 4, 14_000, 3 << 30
    assert seeds * steps * (64 << 10) > pod_bytes
    counted = {"id": "user_code:Gated", "kwargs": {"gate": "wide", "count_every": 1000}}
    params = {"buffer_size": steps, "learning_starts": steps - 100, "batch_size": 8}
    train = {
        "env": {"id": "user_code:Wide", "wrappers": [counted]},
        "algorithm": "dqn",
        "steps": steps,
        "seeds": seeds,
        "params": params | {"policy_kwargs": {"net_arch": [4]}},
    }
    team, kills = install(), kills_for_memory()
    team.open("wide")
    resources = {"cpus": seeds, "memory": f"{pod_bytes >> 20}Mi"}
    team.apply(shipped("wide", {"resources": resources}, agents={"train": train}))
    assert not team.until_ended("wide").get("retries")
    assert [record.status for _, _, record in entries(RESULTS, "agents", "wide")] == [
        "done"
    ] * seeds
    # Ray has a killer of its own, after which steps would be taken twice.
    assert [count for _, count in team.counts("wide")] == [steps] * seeds
    assert kills_for_memory() == kills
