"""Stores that a release wrote must keep opening. Never rewrite the folders beside this file."""

import shutil
from pathlib import Path

import pytest

import rlfleet
from rlfleet.store import Store
from rlfleet.store.repair import damaged_results
from tests.support.studies import command, curve, entries, run


@pytest.fixture
def old_store(tmp_path):
    """`finished` has a train and an evaluate stage. `killed` has PPO and DQN runs at step 128."""
    return str(shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "store"))


def spec_of(store, name):
    return Store.open(store).experiments.open(name).snapshot.document


def test_its_results_open_whole_and_are_reused(old_store):
    opened = Store.open(old_store)
    assert damaged_results(opened, opened.experiments.open("finished")) == []
    (row,) = rlfleet.results("finished", "final", old_store)
    assert (row["algorithm"], row["step"], row["episodes"]) == ("ppo", 128, 2)
    policy = rlfleet.load_policy("finished", "agents", row["run"], store=old_store)
    assert policy.predict([0, 0, 0.1, 0]) in (0, 1)
    for arguments in (["list"], ["status", "killed"], ["curves", "finished"]):
        assert command(*arguments, "--store", old_store).status == 0
    assert run(spec_of(old_store, "finished"), old_store).computed == 0


def test_its_unfinished_runs_resume(old_store):
    before = [entry.record for entry in entries(old_store, name="killed")]
    curves = [curve(old_store, point) for point in before]
    assert [(point.status, point.step) for point in before] == [("running", 128)] * 2
    run(spec_of(old_store, "killed"), old_store)
    for point, begun, entry in zip(before, curves, entries(old_store, name="killed"), strict=True):
        assert (entry.record.status, entry.record.step) == ("done", 256)
        # The very file that the old job wrote, so the run did not start over.
        assert entry.record.agents[0].checkpoints[0] == point.agents[0].checkpoints[0]
        assert curve(old_store, entry.record)["step"][: len(begun["step"])] == begun["step"]
