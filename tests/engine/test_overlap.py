"""Stages wait for those that they depend on, and for no others."""

import sys
import time
from pathlib import Path

import jsonschema
import pytest

import rlfleet
from rlfleet.spec.schema import experiment_schema
from tests.support.processes import Family, sealed, write_spec
from tests.support.studies import fingerprints, refusal, run, study, training


def meet(folder, own, other):
    """Ends only if another call is running at the same time."""
    Path(folder, own).touch()
    for _ in range(3000):
        if Path(folder, other).exists():
            return True
        time.sleep(0.1)
    return False


def count_rows(store):
    return len(rlfleet.results("study", "slow", store))


def call(function, **params):
    return {"python": {"function": f"tests.engine.test_overlap:{function}", "params": params}}


def test_independent_stages_overlap_and_give_the_same_bits_as_in_turn(tmp_path, store):
    def evaluation(episodes):
        return {"evaluate": {"agents": "slow", "episodes": episodes}}

    learning = {
        "slow": training(seeds=2, steps=1024),
        "same": training(seeds=3, steps=1024),
        "other": training(seeds=2, params={"n_epochs": 1}),
        "short": evaluation(1),
        "long": evaluation(3),
    }
    in_turn = run(study(**learning), tmp_path / "in turn")
    spec = study(
        left=call("meet", folder=str(tmp_path), own="left", other="right"),
        right=call("meet", folder=str(tmp_path), own="right", other="left"),
        **learning,
        reader=call("count_rows", store=store) | {"after": "slow"},
    )
    job = [*sealed(), sys.executable, "-m", "rlfleet", "run", write_spec(tmp_path, spec)]
    with Family(
        [*job, "--store", store, "--workers", 2, "--no-report"], tmp_path / "log"
    ) as family:
        assert family.wait() == 0, family.log.read_text()

    values = [
        rlfleet.results("study", each, store)[0]["value"] for each in ("left", "right", "reader")
    ]
    assert values == [True, True, 2]
    assert f"{in_turn.computed + 3} computed, 2 reused" in family.log.read_text()
    for stage in ("slow", "same", "other"):
        assert fingerprints(store, stage) == fingerprints(tmp_path / "in turn", stage)
    for stage, episodes in (("short", 1), ("long", 3)):
        rows = rlfleet.results("study", stage, store)
        assert rows == rlfleet.results("study", stage, tmp_path / "in turn")
        assert {row["episodes"] for row in rows} == {episodes}


def test_resources_and_after_change_no_id(store):
    run(study(first=training(), agents=training(seeds=2)), store)
    placed = {"after": ["first"], "resources": {"gpus": 1, "pool": "a"}}
    assert run(study(first=training(), agents=training(seeds=2) | placed), store).computed == 0


@pytest.mark.parametrize("name", ["frist", "agents", "later"])
def test_after_names_an_earlier_stage(name):
    spec = study(first=training(), agents=training() | {"after": name}, later=training())
    assert "stages[1].after" in refusal(spec) and "names no earlier stage" in refusal(spec)


@pytest.mark.parametrize(
    ("stage", "fits"),
    [
        (training() | {"after": "a", "resources": {"cpus": 1}}, True),
        (training() | {"resources": {}}, True),
        ({"after": "a"}, False),
        (training() | {"evaluate": {"agents": "a"}}, False),
    ],
)
def test_the_schema_wants_exactly_one_kind(stage, fits):
    validator = jsonschema.Draft202012Validator(experiment_schema())
    assert validator.is_valid(study(agents=stage)) == fits
