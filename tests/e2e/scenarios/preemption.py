"""Pods that are given notice."""

from tests.e2e.installation import (
    EPISODE,
    ITERATION,
    RESULTS,
    STEPS,
    gated,
    shipped,
    weights,
)


def test_an_eviction_loses_at_most_one_iteration_and_no_retry(install, undisturbed):
    team = install(backoffLimit=0)
    team.apply(shipped("evicted", agents=gated("evicted")))

    first = team.until_training("evicted")
    team.evict(first)
    team.until_gone(first)
    assert team.steps_by_pod("evicted")[first] - team.record("evicted").step <= ITERATION

    team.until_training("evicted", besides=[first])
    saved = team.record("evicted").step
    (head,) = (pod["metadata"]["name"] for pod in team.pods("evicted", "head"))
    team.evict(head)
    team.until_gone(head)
    assert team.record("evicted").step > saved

    team.open("evicted")
    status = team.until_ended("evicted")
    assert team.steps_taken("evicted") <= STEPS + 2 * (ITERATION + EPISODE)
    assert not status.get("retries") and not team.job("evicted")["status"].get("failed")
    assert team.clusters_made("evicted") == 1
    assert weights(RESULTS, "evicted") == undisturbed()
    log = team.log("evicted")
    assert "Attempt 1 of 2: interrupted." in log and "Attempt 2 of 2: done." in log
    assert "raylet" not in log


def test_at_its_deadline_a_job_saves_and_stops(install):
    team = install(activeDeadlineSeconds=240)
    team.apply(shipped("late", agents=gated("late")))
    worker = team.until_training("late")
    status = team.until_ended("late", "Failed")
    assert "deadline" in status["message"].lower() and team.clusters_made("late") == 1
    assert team.steps_by_pod("late")[worker] - team.record("late").step <= ITERATION
