"""Running again is always safe: finished work is reused, and unfinished work resumes exactly."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rlfleet
from rlfleet.store import Store
from rlfleet.store.folder import Folder
from rlfleet.store.tasks import Attempt
from tests.support.processes import write_spec
from tests.support.studies import command, curve, entries, fingerprints, run, study, training

SCHEDULE = {"steps": 512, "checkpoint_every": 128, "eval": {"every": 192, "episodes": 2}}
PARAMS = {"learning_rate": "lin_0.01", "normalize": True}


def spec(**changes):
    return study(agents=training(**SCHEDULE | {"seeds": 2, "params": PARAMS} | changes))


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    store = tmp_path_factory.mktemp("undisturbed")
    run(spec(), store)
    return fingerprints(store)


def kill_after_step(step, monkeypatch, study, store):
    save = Attempt.save_point

    def save_unless_dead(self, record):
        if record.step > step:
            raise Killed
        save(self, record)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Attempt, "save_point", save_unless_dead)
        run(study, store)


def test_a_kill_at_any_write_changes_nothing(store, undisturbed, monkeypatch):
    """Each job gets to make one more write than the last, until one finishes."""
    put, allowance = Folder.put, []

    def put_until_dead(self, key, data):
        if not key.startswith("jobs/"):
            try:
                allowance.pop()
            except IndexError:
                raise Killed from None
        put(self, key, data)

    monkeypatch.setattr(Folder, "put", put_until_dead)
    for writes in range(100):
        allowance[:] = range(writes)
        try:
            run(spec(), store)
            break
        except Killed:
            continue
    assert writes > 5
    assert fingerprints(store) == undisturbed


def test_a_resumed_run_has_one_curve_and_an_unbroken_schedule(any_store, undisturbed, monkeypatch):
    kill_after_step(256, monkeypatch, spec(), any_store)
    assert set(Store.open(any_store).tasks.resume_steps(undisturbed).values()) == {256}
    run(spec(), any_store)
    assert fingerprints(any_store) == undisturbed
    columns = curve(any_store, entries(any_store)[0].record)
    assert columns["step"] == list(range(64, 513, 64))
    assert columns["learning_rate"] == pytest.approx(
        [0.01 * (1 - s / 512) for s in columns["step"]]
    )
    assert Store.open(any_store).backend.keys("resume") == []


def test_only_the_last_two_resume_points_are_kept(store, monkeypatch):
    kill_after_step(384, monkeypatch, spec(seeds=1, steps=1024), store)
    ((task, _, _),) = entries(store)
    assert [point.step for point in Store.open(store).tasks.resume_points(task)] == [384, 256]
    assert not list(Path(store).glob("resume/*/*/128-*"))


@pytest.mark.parametrize("victim", ["points/*/*256-*", "files/*/*/*-256.*"])
def test_a_damaged_point_gives_way_to_the_one_before(
    store, undisturbed, monkeypatch, caplog, victim
):
    kill_after_step(256, monkeypatch, spec(), store)
    damaged = next(Path(store).glob(victim))
    damaged.write_bytes(damaged.read_bytes()[:50])
    run(spec(), store)
    assert damaged.name in caplog.text
    assert fingerprints(store) == undisturbed


def test_a_finished_spec_trains_and_rewrites_nothing(any_store):
    def results():
        listing = Store.open(any_store).backend.listing("")
        return [each for each in listing if not each.key.startswith("jobs/")]

    run(spec(), any_store)
    before = results()
    again = run(spec(), any_store)
    assert (again.computed, again.reused) == (0, 2)
    assert results() == before


def test_an_added_seed_trains_alone_and_the_old_snapshot_stays(store, undisturbed, tmp_path):
    first = run(spec(seeds=1), store)
    planned = command("plan", write_spec(tmp_path, spec()), "--store", store, "--format", "json")
    assert [row["state"] for row in json.loads(planned.stdout)] == ["done", "new"]
    second = run(spec(), store)
    assert (second.computed, second.reused) == (1, 1)
    assert fingerprints(store) == undisturbed
    assert len(rlfleet.results(first.experiment, "agents", store)) == 1


def test_plan_says_when_stored_results_used_other_libraries(store, tmp_path):
    run(spec(seeds=1), store)
    result = next(Path(store).glob("results/*/*.json"))
    record = json.loads(result.read_text())
    record["provenance"]["versions"]["torch"] = "1.0"
    result.write_text(json.dumps(record))
    assert (
        "another torch: 1.0"
        in command("plan", write_spec(tmp_path, spec()), "--store", store).stderr
    )


def test_two_drivers_on_one_spec_agree(any_store, undisturbed):
    with ThreadPoolExecutor(2) as drivers:
        first, second = drivers.map(lambda _: run(spec(), any_store), range(2))
    assert first.experiment == second.experiment
    assert fingerprints(any_store) == undisturbed
    opened = Store.open(any_store)
    assert all(opened.read(f) for entry in entries(any_store) for f in entry.record.all_files())


def test_an_environment_that_cannot_be_replayed_starts_afresh(store, monkeypatch, caplog):
    noisy = spec(env={"id": "tests.support.toys:Noisy", "kwargs": {"length": 7}})
    kill_after_step(256, monkeypatch, noisy, store)
    run(noisy, store)
    assert "not deterministic" in caplog.text
    assert set(curve(store, entries(store)[0].record)["episode_length"]) == {7}


def test_an_experiment_that_has_not_ended_cannot_be_built_on(store, monkeypatch):
    kill_after_step(128, monkeypatch, spec(), store)
    with pytest.raises(rlfleet.RlfleetError, match="'study/agents' has not ended"):
        run(study("later", final={"evaluate": {"agents": "study/agents"}}), store)


def test_running_again_mends_a_damaged_snapshot(store):
    run(spec(seeds=1), store)
    next(Path(store).rglob("snapshot.json")).write_text("{")
    assert run(spec(seeds=1), store).computed == 0
    assert len(rlfleet.results("study", "agents", store)) == 1
