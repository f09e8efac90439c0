"""`delete`, `gc`, `pull` and `keep_checkpoints`."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import rlfleet
from rlfleet.errors import StoreError
from rlfleet.hashing import sha256
from rlfleet.stages.train.shelf import shelve
from rlfleet.store import Store
from rlfleet.store.folder import STAGING, Folder
from rlfleet.store.garbage import collect_garbage
from rlfleet.store.notices import NOTICE_SECONDS
from rlfleet.store.records import AgentRecord, Record, Snapshot, stamp
from rlfleet.store.repair import damaged_results
from rlfleet.store.reports import leave_report, newest_report
from rlfleet.store.tasks import Attempt
from tests.support.invented import beat, invent, label, publish, seeds
from tests.support.programs import wait_for
from tests.support.studies import command, entries, fingerprints, run, study, training

RESUMABLE = study(agents=training(checkpoint_every=64))
SEARCH = {"space": {"learning_rate": {"choice": [1e-3, 1e-2]}}, "samples": 2, "min_steps": 128}


def keys(store):
    return set(Store.open(store).backend.keys(""))


def age(store, days=30):
    for path in Path(store).rglob("*"):
        os.utime(path, (then := path.stat().st_mtime - days * 86400, then))


def succeeds(*words):
    finished = command(*words)
    assert finished.status == 0, finished.stderr
    return finished


def assert_whole(store, name="study"):
    opened = Store.open(store)
    experiment = opened.experiments.open(name)
    assert not damaged_results(opened, experiment)
    for stage in experiment.snapshot.stage_names:
        assert all(entry.record for entry in experiment.entries(stage))


def interrupt(spec, store, monkeypatch, step=128):
    save = Attempt.save_point

    def save_and_stop(self, record):
        save(self, record)
        if record.step == step:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Attempt, "save_point", save_and_stop)
        run(spec, store)


def test_gc_frees_a_deleted_experiment_but_not_the_runs_it_shared(any_store):
    run(study(agents=training()), any_store)
    before = keys(any_store)
    run(study("wider", agents=training(seeds=2)), any_store)
    succeeds("delete", "wider", "--store", any_store)
    assert command("status", "wider", "--store", any_store).status == 2
    left = keys(any_store)
    listed = succeeds("gc", "--dry-run", "--store", any_store).stdout.split()
    assert (set(listed), keys(any_store)) == (left - before, left)
    assert len(listed) == 3  # a record, a curve and a checkpoint
    succeeds("gc", "--store", any_store)
    assert keys(any_store) == before


def test_what_another_experiment_reads_stays_until_that_one_goes(store):
    run(study(agents=training()), store)
    spec = study("reader", scores={"evaluate": {"agents": "study/agents", "episodes": 1}})
    run(spec, store)
    pinned = Store.open(store).experiments.open("study").snapshot.reference
    assert "stays" in succeeds("delete", "study", "--store", store).stderr
    age(store)
    succeeds("gc", "--store", store)
    assert_whole(store, pinned)
    succeeds("delete", "reader", "--store", store)
    succeeds("gc", "--store", store)
    assert keys(store) == {"rlfleet.json"}


def test_deleting_the_newest_snapshot_brings_back_the_one_before(store):
    invent(store, seeds([1]))
    age(store)
    newer = invent(store, seeds([2], lr=2), settings={"steps": 2})
    succeeds("delete", newer.snapshot.reference, "--store", store)
    succeeds("gc", "--store", store)
    assert rlfleet.results("study", "agents", store)[0]["eval_return"] == 1
    assert_whole(store)


def test_a_running_experiment_is_not_deleted(store):
    beat(publish(store, []), {})
    finished = command("delete", "study", "--store", store)
    assert (finished.status, "Stop it first" in finished.stderr) == (2, True)


def test_gc_keeps_every_rung_of_a_search_and_the_resume_points_of_an_interrupted_one(
    store, monkeypatch
):
    spec = study(agents=training(search=SEARCH, checkpoint_every=64))
    interrupt(spec, store, monkeypatch, step=64)
    points = {key for key in keys(store) if key.startswith("points/")}
    age(store)
    succeeds("gc", "--store", store)
    assert points and points <= keys(store)
    run(spec, store)
    age(store)
    succeeds("gc", "--store", store)
    assert_whole(store)
    assert run(spec, store).computed == 0


def test_gc_at_every_write_of_a_job_changes_nothing(store, tmp_path, monkeypatch):
    spec = study(
        agents=training(checkpoint_every=128, search=SEARCH),
        final={"evaluate": {"agents": "agents", "episodes": 1}},
    )
    run(spec, tmp_path / "undisturbed")
    put, doomed = Folder.put, []

    def put_and_look(self, key, data):
        put(self, key, data)
        if key.split("/")[0] in ("files", "resume", "points", "results"):
            doomed.extend(each.key for each in collect_garbage(self, dry_run=True))

    monkeypatch.setattr("rlfleet.store.garbage.GRACE_SECONDS", -60)  # only the heartbeat protects
    monkeypatch.setattr("rlfleet.store.records.LOST_AFTER_SECONDS", 1e9)
    monkeypatch.setattr(Folder, "put", put_and_look)
    run(spec, store)
    # A write in flight has only its age to protect it, which this test has taken away.
    assert [key for key in doomed if not key.startswith(f"{STAGING}/")] == []
    succeeds("gc", "--store", store)
    assert_whole(store)
    assert fingerprints(store) == fingerprints(tmp_path / "undisturbed")


def orphans_and_a_live_job(store):
    invent(store, seeds([1, 2]), name="old")
    succeeds("delete", "old", "--store", store)
    experiment = publish(store, [])
    return experiment, beat(experiment, {}).job


def test_a_result_that_a_job_takes_up_during_gc_stays(store):
    experiment, job = orphans_and_a_live_job(store)
    taken, left = label(0)["run"], label(1)["run"]
    said = iter([{}, {taken: {"state": "done"}}])  # the first beat was already on its way
    opened = Store.open(store)
    collect_garbage(opened.backend, pause=lambda: beat(experiment, next(said), job=job))
    assert opened.read(opened.tasks.finished([taken])[taken].files["curve"])
    assert not any(left in key for key in keys(store))


def test_an_interrupted_gc_changes_nothing(store):
    orphans_and_a_live_job(store)
    before = keys(store)

    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        collect_garbage(Store.open(store).backend, pause=stop)
    assert keys(store) == before


def test_a_gc_that_is_killed_while_it_waits_loses_no_reused_result(store, tmp_path):
    experiment, job = orphans_and_a_live_job(store)
    taken, killed = label(0)["run"], tmp_path / "killed"

    def pause():
        shutil.copytree(store, killed, dirs_exist_ok=True)  # what a kill now would leave
        beat(experiment, {}, job=job)

    collect_garbage(Store.open(store).backend, pause=pause)
    beat(publish(killed, [label(0)]), {}, state="done", job=job)  # it had taken that one up
    assert_whole(killed)
    assert Store.open(killed).tasks.finished([taken]) == {}
    age(killed, days=1)
    assert taken in Store.open(killed).tasks.finished([taken])
    succeeds("gc", "--store", killed)
    assert_whole(killed)
    assert not any(key.startswith("notices/") or label(1)["run"] in key for key in keys(killed))


def test_no_job_takes_up_what_gc_is_about_to_delete(any_store):
    experiment, job = orphans_and_a_live_job(any_store)
    opened, task, offered = Store.open(any_store), label(0)["run"], []
    opened.tasks.attempt("unfinished").save_point(Record(task="unfinished", status="running"))

    def look():
        offered.append(
            len([*opened.tasks.finished([task]), *opened.tasks.resume_points("unfinished")])
        )
        beat(experiment, {}, job=job)

    look()
    collect_garbage(opened.backend, pause=look)
    assert offered == [2, 0, 0]


def test_a_gc_that_another_overtakes_leaves_no_record_without_its_files(store):
    experiment, job = orphans_and_a_live_job(store)
    backend = Store.open(store).backend

    def overtake():
        collect_garbage(backend, pause=lambda: beat(experiment, {}, job=job))
        beat(publish(store, [label(0)]), {label(0)["run"]: {}}, job=job)

    collect_garbage(backend, pause=overtake)
    assert not any(label(0)["run"] in key for key in keys(store))


def test_a_gc_that_sleeps_past_its_notice_frees_nothing(store, monkeypatch):
    orphans_and_a_live_job(store)
    before, later = keys(store), time.time() + NOTICE_SECONDS

    def sleep():
        monkeypatch.setattr("time.time", lambda: later)

    with pytest.raises(StoreError, match="held up"):
        collect_garbage(Store.open(store).backend, pause=sleep)
    assert keys(store) == before


def test_gc_frees_a_full_disk_once_no_job_runs(store, monkeypatch):
    experiment, job = orphans_and_a_live_job(store)

    def full(self, key, data):
        raise StoreError("No space left on device.")

    def gc():
        with monkeypatch.context() as patch:
            patch.setattr(Folder, "put", full)
            return command("gc", "--store", store).status, len(list(Path(store).glob("results/*")))

    assert gc() == (1, 2)
    beat(experiment, {}, state="failed", job=job)
    assert gc() == (0, 0)


def test_an_old_input_that_is_submitted_again_waits_for_its_job_again(store):
    opened = Store.open(store, create=True)
    opened.put_input(b"queued")
    age(store)
    opened.put_input(b"queued")
    assert collect_garbage(opened.backend) == []


@pytest.mark.parametrize("moment", ["after the first survey", "after the second"])
def test_a_snapshot_and_an_input_that_are_wanted_again_during_gc_survive(
    store, monkeypatch, moment
):
    opened, snapshot = Store.open(store, create=True), publish(store, []).snapshot
    opened.put_input(b"queued")
    opened.backend.delete(["names/study.json"])  # as `delete` leaves one that was pinned
    age(store)
    backend, jobs, again = Store.open(store).backend, ThreadPoolExecutor(), []
    step = "put" if moment == "after the first survey" else "delete"
    go_on = getattr(backend, step)

    def overtaken(*arguments):
        if not again:
            again.append(jobs.submit(opened.experiments.publish, snapshot))
            again.append(jobs.submit(opened.put_input, b"queued"))
            wait_for(
                lambda: [e for e in backend.listing("inputs") if time.time() - e.modified < 600],
                "the input to be renewed",
            )
            wait_for(lambda: backend.get("names/study.json"), "the name")
        go_on(*arguments)

    monkeypatch.setattr(backend, step, overtaken)
    collect_garbage(backend)
    for each in again:
        each.result()
    assert opened.experiments.open("study").snapshot == snapshot
    assert opened.read_input(sha256(b"queued")) == b"queued"


def test_an_old_damaged_heartbeat_stops_neither_gc_nor_delete(store):
    beat(invent(store, seeds([1])), {}, state="done")
    next(Path(store).glob("jobs/*/*/*.json")).write_text("{")
    assert command("gc", "--store", store).status == 1  # it may be a live job's
    age(store)
    succeeds("gc", "--store", store)
    succeeds("delete", "study", "--store", store)


def test_what_file_managers_leave_in_a_store_is_passed_over(store, tmp_path):
    beat(invent(store, seeds([1])), {}, state="done")
    for folder in [each for each in Path(store).rglob("*") if each.is_dir()]:
        for name in (".DS_Store", "._a.json", "desktop.ini"):
            (folder / name).write_bytes(b"\0")
    for words in (
        ["list"],
        ["status", "study"],
        ["gc"],
        ["pull", "study", "--output", tmp_path / "to"],
    ):
        succeeds(*words, "--store", store)
    assert_whole(store)
    assert_whole(tmp_path / "to")
    succeeds("delete", "study", "--store", store)


def test_gc_waits_with_what_may_yet_be_named_and_never_touches_foreign_files(store):
    opened, used = Store.open(store, create=True), b"used"
    document = study(spec={"files": {"big.zip": {"sha256": sha256(used)}}})
    experiment = opened.experiments.publish(Snapshot(name="study", hash="ab", document=document))
    opened.put_input(used)
    for key in ("notes.txt", "files/mine/a/b.txt", "results/2024/table.json", "jobs/run.sh"):
        opened.backend.put(key, b"mine")
    opened.backend.put(f"{experiment.folder}/reports/{stamp()}-older/index.html", b"")
    older = newest_report(opened.backend, experiment)
    leave_report(opened.backend, experiment, lambda: {"index.html": b"", "a/b.csv": b""})
    stray = opened.tasks.attempt("task").write("stray", b"").key
    opened.put_input(b"queued")

    def freed():
        return {each.key for each in collect_garbage(opened.backend)}

    assert freed() == set()
    age(store, days=1)
    assert freed() == {stray, older}
    age(store, days=7)
    assert freed() == {f"inputs/{sha256(b'queued')}/data"}


def test_gc_spares_a_task_with_a_damaged_record_and_stops_at_a_damaged_stage(store, tmp_path):
    invent(store, seeds([1]))
    next(Path(store, "results").rglob("*.json")).write_text("{")
    age(store)
    before = keys(store)
    succeeds("gc", "--store", store)
    for path in Path(store).glob("experiments/*/*/stages/*/*.json"):
        path.write_text("{")
    assert command("gc", "--store", store).status == 1
    assert keys(store) == before
    assert command("gc", "--store", tmp_path).status == 2


def test_pull_makes_a_store_with_just_what_the_experiment_needs(any_store, tmp_path):
    run(study(agents=training()), any_store)
    invent(any_store, seeds([1]), name="unrelated")
    run(study("reader", scores={"evaluate": {"agents": "study/agents", "episodes": 1}}), any_store)
    source, copy = Store.open(any_store), tmp_path / "copy"
    leave_report(source.backend, source.experiments.open("reader"), lambda: {"index.html": b"x"})
    succeeds("pull", "reader", "--store", any_store, "--output", copy)
    assert rlfleet.results("reader", "scores", copy) == rlfleet.results(
        "reader", "scores", any_store
    )
    assert_whole(copy, "reader")
    assert_whole(copy, source.experiments.open("study").snapshot.reference)
    assert [path.read_bytes() for path in copy.rglob("index.html")] == [b"x"]
    assert not any("unrelated" in key or label()["run"] in key for key in keys(copy))
    assert (
        "0 new objects" in succeeds("pull", "reader", "--store", any_store, "--output", copy).stderr
    )
    assert command("pull", "reader", "--store", copy, "--output", copy).status == 2


def test_a_pulled_run_resumes_in_the_copy(store, tmp_path, monkeypatch):
    interrupt(RESUMABLE, store, monkeypatch)
    succeeds("pull", "study", "--store", store, "--output", copy := tmp_path / "copy")
    assert entries(copy)[0].record.step == 128
    run(RESUMABLE, store)
    run(RESUMABLE, copy)
    assert fingerprints(copy) == fingerprints(store)


def test_pull_leaves_out_a_damaged_result_and_says_so(store, tmp_path):
    invent(store, seeds([1, 2]))
    next(Path(store).rglob("curve.parquet")).write_bytes(b"rot")
    finished = command("pull", "study", "--store", store, "--output", tmp_path / "copy")
    assert (finished.status, "checksum" in finished.stderr) == (1, True)
    assert sum(bool(entry.record) for entry in entries(tmp_path / "copy")) == 1


def test_a_checkpoint_that_was_once_the_best_outlives_its_attempt(store):
    """A twin attempt on other hardware may have found no better one."""
    opened = Store.open(store, create=True)
    attempt, files = opened.tasks.attempt("task"), {}
    agent = AgentRecord(name="agent_0", env={}, blueprint={}, checkpoints=())
    for step, score in enumerate([5, 9, 1, 1, 1], start=1):
        agent = shelve(agent, attempt, step, score, [step - 1, step], lambda: {"w": np.zeros(1)})
        files[step] = agent.checkpoints[-1].file
    attempt.tidy_up(Record(task="task", status="done", agents=(agent,)))
    assert [step for step, file in files.items() if file.key in keys(store)] == [1, 2, 4, 5]


def test_keep_checkpoints_keeps_the_newest_and_the_best(store):
    schedule = {"steps": 512, "checkpoint_every": 64, "eval": {"every": 64, "episodes": 2}}
    run(study(agents=training(**schedule), few=training(**schedule, keep_checkpoints=2)), store)
    (every,), (few,) = (entries(store, stage)[0].record.agents for stage in ("agents", "few"))
    wanted = [each for each in every.checkpoints if each.step in (every.best, 448, 512)]
    assert len(every.checkpoints) == 8
    assert [c.weights_sha256 for c in few.checkpoints] == [c.weights_sha256 for c in wanted]
    age(store)
    succeeds("gc", "--store", store)
    assert len(list(Path(store).rglob("*.safetensors"))) == 8 + len(wanted)
    assert_whole(store)
