"""Where cohorts and their environment workers land on a cluster, and how large cohorts are."""

import sys
from pathlib import Path

import pytest
import torch

from rlfleet.engine.packing import pack
from rlfleet.engine.planning import plan_experiment
from rlfleet.launch import load_here
from rlfleet.store import Store
from tests.support.processes import Family, sealed, write_spec
from tests.support.sluggish import read_notes
from tests.support.studies import fingerprints, run, study, training


def jittery(notes, **changes):
    wrappers = [
        {"id": "tests.support.sluggish:Jittery", "kwargs": {"notes": str(notes)}},
        {"id": "tests.support.toys:Faulty", "kwargs": {"orders": str(notes.parent / "orders")}},
    ]
    return training(env={"id": "CartPole-v1", "wrappers": wrappers}, **changes)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs GPUs that are only declared")
def test_cohorts_get_a_gpu_and_environment_workers_use_every_node_and_may_die(tmp_path, store):
    def spec(env_workers):
        spread = jittery(tmp_path / "spread", params={"n_envs": 3}, env_workers=env_workers)
        return study(agents=spread, plain=jittery(tmp_path / "plain"))

    run(spec(0), tmp_path / "here")
    for name in ("spread", "plain", "orders"):
        (tmp_path / name).mkdir()
    (tmp_path / "orders" / "crash.once").touch()
    job = [*sealed(), sys.executable, Path(__file__).with_name("cluster_job.py"), "run"]
    job += [write_spec(tmp_path, spec(3)), "--store", store, "--no-report"]
    with Family(job, tmp_path / "log") as family:
        assert family.wait() == 0, family.log.read_text()

    assert "Torch cannot use the GPUs of a worker" in family.log.read_text()
    (learner,), workers = (read_notes(tmp_path / name).values() for name in ("plain", "spread"))
    assert learner["gpus"] == 1
    assert "An environment worker died" in family.log.read_text()
    assert {(each["gpus"], each["threads"]) for each in workers} == {(0, 1)}
    assert len({each["node"] for each in workers}) == 2
    for stage in ("agents", "plain"):
        assert fingerprints(store, stage) == fingerprints(tmp_path / "here", stage)


def test_cohorts_grow_with_the_memory_of_a_gpu_and_are_bounded_on_a_cpu(store, monkeypatch):
    monkeypatch.setenv("RLFLEET_WORKER_MEMORY", str(256 << 30))
    wide = {"n_envs": 64, "n_steps": 512, "policy_kwargs": {"net_arch": [64, 64]}}
    spec = load_here(study(agents=training(seeds=320, params=wide)), store)
    (plan,) = plan_experiment(spec, Store.open(store), workers=1)
    runs = [each for cohort in plan.cohorts for each in cohort]
    on_cpu, small, large = (len(pack(runs, 1, gib << 30)[0]) for gib in (0, 2, 20))
    assert on_cpu <= 32 < small < large == 320
    assert small * runs[0].variant.settings.memory(runs[0].variant.env, 1) <= 1 << 30
