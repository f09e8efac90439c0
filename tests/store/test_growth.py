"""What a job writes and lists grows with that job alone."""

import pytest

from rlfleet.store import Store
from rlfleet.store.records import Record
from tests.support.processes import write_spec
from tests.support.studies import run, study, training
from tests.support.traffic import counting
from tests.support.upkeep import succeeds

SMALLEST = {"policy_kwargs": {"net_arch": []}}
PPO = {"algorithm": "ppo", "params": SMALLEST | {"n_envs": 1, "n_steps": 2, "n_epochs": 1}}
DQN = {"algorithm": "dqn", "params": SMALLEST | {"train_freq": 2, "learning_starts": 10**6}}


@pytest.mark.parametrize(("base", "few"), [(PPO, 100), (DQN, 30)], ids=["ppo", "dqn"])
def test_ten_times_the_checkpoints_write_at_most_13_times_as_much(tmp_path, monkeypatch, base, few):
    """With the smallest network, beside which a run's history weighs the most."""
    monkeypatch.setattr("os.fsync", lambda _: None)

    def written(checkpoints):
        agents = training(base, env="CartPole-v1", steps=2 * checkpoints, checkpoint_every=2)
        with counting() as traffic:
            run(study(agents=agents), tmp_path / str(checkpoints))
        assert len(traffic.written) < 3.2 * checkpoints + 10
        return traffic.bytes_under()

    assert written(10 * few) <= 13 * written(few)


def test_unrelated_tasks_add_no_listed_keys(store, tmp_path):
    spec = write_spec(tmp_path, study(agents=training(PPO, env="CartPole-v1", steps=2, seeds=65)))
    succeeds("run", spec, "--store", store, "--workers", 0, "--no-report")

    def listed(copy):
        with counting() as traffic:
            for words in (
                ["run", spec, "--workers", 0, "--no-report"],
                ["plan", spec],
                ["status", "study"],
                ["results", "study", "agents"],
                ["report", "study", "--output", tmp_path / "report"],
                ["repair", "study"],
                ["pull", "study", "--output", tmp_path / copy],
            ):
                succeeds(*words, "--store", store)
        return len(traffic.listed)

    alone, tasks = listed("first"), Store.open(store).tasks
    for index in range(3):
        tasks.attempt(f"other{index}").save_point(Record(task=f"other{index}", status="running"))
        for status in ("done", "failed"):
            tasks.conclude(Record(task=f"other{index}", status=status))
    assert listed("second") == alone
