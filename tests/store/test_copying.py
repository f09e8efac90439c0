"""`pull`."""

from pathlib import Path

import rlfleet
from rlfleet.store import Store
from rlfleet.store.records import Record, stamp
from rlfleet.store.reports import leave_report
from tests.support.invented import beat, invent, label, publish, seeds
from tests.support.studies import command, entries, fingerprints, run, study, training
from tests.support.upkeep import age, assert_whole, interrupt, keys, succeeds

RESUMABLE = study(agents=training(checkpoint_every=64))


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


def test_pull_says_so_of_a_damaged_record_too(store, tmp_path):
    invent(store, seeds([1]))
    (record := next(Path(store).glob("results/*/*"))).write_text("{")
    finished = command("pull", "study", "--store", store, "--output", tmp_path / "copy")
    assert (finished.status, record.name in finished.stderr) == (1, True)


def test_every_jobs_heartbeat_and_log_lasts_as_long_as_the_experiment(store, tmp_path):
    experiment, copy = invent(store, seeds([1])), tmp_path / "copy"
    beats = [beat(experiment, {}, state) for state in ("interrupted", "done")]
    backend, log = Store.open(store).backend, f"logs/study/{stamp()}/000000.log"
    for text in (b"begun", b"begun and ended"):
        backend.put(log, text)
        age(store)
        succeeds("gc", "--store", store)
        succeeds("pull", "study", "--store", store, "--output", copy)
        assert (copy / log).read_bytes() == text
    assert Store.open(copy).experiments.open("study").heartbeats() == beats
    succeeds("delete", "study", "--store", store)
    assert backend.keys_in(["jobs", "logs"]) == []


def test_pull_does_not_mix_results_of_one_task_that_read_other_data(store, tmp_path):
    def finished(where, digest):
        read = {"dependencies": {"file:prices.csv": digest, "probe:Shop-v0": str(where)}}
        record = Record(task=label()["run"], status="done", provenance=read)
        Store.open(where, create=True).tasks.conclude(record)
        return where

    publish(finished(store, "old"), [label()])
    succeeds("pull", "study", "--store", store, "--output", finished(tmp_path / "same", "old"))
    before = keys(other := finished(tmp_path / "other", "new"))
    status, _, message = command("pull", "study", "--store", store, "--output", other)
    assert (status, "file:prices.csv differs" in message, keys(other)) == (2, True, before)
