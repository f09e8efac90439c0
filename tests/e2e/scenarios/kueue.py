"""Studies that share a quota under Kueue."""

from tests.e2e import queues
from tests.e2e.installation import (
    EPISODE,
    ITERATION,
    RESULTS,
    STEPS,
    gated,
    needs,
    shipped,
    weights,
)
from tests.e2e.operators import KUEUE
from tests.support.control_plane import resource

pytestmark = needs(*KUEUE)


def test_studies_queue_for_one_quota_and_a_higher_priority_preempts(install, undisturbed):
    team = install(queue="team", priorityClasses=["high"], backoffLimit=0)
    queues.add_queue(team.client, jobs=1)
    high = resource(queues.API, "WorkloadPriorityClass", "high", value=100)
    team.kubectl("apply", "-f", "-", given=high)

    team.apply(shipped("first", agents=gated("first")))
    worker = team.until_training("first")
    team.apply(second := shipped("second", agents=gated("second")))
    team.until_phase("second", "Queued")
    assert not team.pods("second") and team.status("first")["phase"] == "Running"

    second["metadata"]["labels"] = {"kueue.x-k8s.io/priority-class": "high"}
    team.apply(second)
    team.until_phase("first", "Queued")
    team.until_training("second")
    assert not team.pods("first")
    assert team.steps_by_pod("first")[worker] - team.record("first").step <= ITERATION
    assert team.get("events", "--field-selector=reason=Preempted")

    for name in ("first", "second"):
        team.open(name)
    for name in ("second", "first"):
        assert not team.until_ended(name).get("retries")
        assert weights(RESULTS, name) == undisturbed()
    assert team.steps_taken("first") <= STEPS + ITERATION + EPISODE
