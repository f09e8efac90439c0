"""A job that is killed takes nothing away from one that ended."""

import pytest

import rlfleet
from rlfleet.report.status import read_status
from rlfleet.store.records import Planned
from tests.support.invented import beat, invent, label, publish, seeds
from tests.support.upkeep import age


def plan(experiment, *labels):
    experiment.record_stage("agents", "train", [Planned(task=e["run"], label=e) for e in labels])


@pytest.mark.parametrize("last_word", [{"age": 1000}, {"state": "interrupted"}])
def test_a_finished_stage_stays_finished(store, last_word):
    experiment = invent(store, seeds([1, 2]))
    beat(experiment, {label(seed)["run"]: {"state": "done"} for seed in (0, 1)}, "done")
    rows = rlfleet.results("study", "agents", store)
    age(store, days=0.01)
    plan(experiment, label(0), label(1))  # it had looked just before the other job ended
    beat(experiment, {label(0)["run"]: {"state": "running"}}, **last_word)
    assert experiment.has_ended("agents")
    assert rlfleet.results("study", "agents", store) == rows
    status = read_status(experiment)
    assert (status.state, status.total.finished) == ("done", 2)


def test_so_does_a_search_whose_early_rung_is_planned_again(store):
    publish(store, [rung := label(7)])
    experiment = invent(store, seeds([1]))
    plan(experiment, rung)
    assert [entry.task for entry in experiment.entries("agents")] == [label(0)["run"]]


def test_a_job_that_plans_a_new_task_reopens_the_stage(store):
    experiment = invent(store, seeds([1]))
    beat(experiment, {}, "done")
    age(store, days=0.01)
    plan(experiment, label(0), label(1))
    beat(experiment, {}, age=1000)
    assert not experiment.has_ended("agents")
    assert read_status(experiment).state == "lost"
