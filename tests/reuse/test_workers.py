"""Reuse where the work is done in other processes than the driver's."""

import sys
from pathlib import Path

from tests.reuse.project import PARAMS, call, toy, train
from tests.support.processes import Family, sealed
from tests.support.studies import entries


def test_what_only_an_environment_worker_loads_counts(project):
    # The probe, in the learner's process, takes too few steps to come to the file.
    project.write("toy.py", toy("float((HERE / 'r.txt').read_text()) if self.steps > 40 else 0"))
    params = PARAMS | {"n_envs": 1}
    project.study(["toy.py", "r.txt"], agents=train(env_workers=1, params=params))
    project.write("r.txt", "1")
    project.run()
    assert "1 in the store" in project.command("plan").stderr
    project.write("r.txt", "2")
    assert "the file r.txt changed" in project.command("plan").stderr


def test_an_environment_worker_reports_a_module_and_a_variable(project, monkeypatch):
    reward = "__import__('late').R * len(os.getenv('SCALE', '1')) if self.steps > 40 else 0"
    project.write("toy.py", toy(reward))
    project.write("late.py", "R = 1")
    project.study(["toy.py", "late.py"], agents=train(env_workers=1))
    project.run()
    loaded = entries(project.store)[0].record.provenance["dependencies"]
    assert {"module:late@<code>", "variable:SCALE"} <= loaded.keys()
    assert project.run() == 0


def test_on_a_cluster_results_follow_what_the_workers_see(project, tmp_path):
    source = (
        "import os\ndef compute():\n    import late\n    return late.A + os.getenv('B', 'head')"
    )
    project.write("work.py", source)
    project.write("late.py", "A = 'a'")
    project.study(["work.py", "late.py"], calls=call(seeds=2))
    script = Path(__file__).with_name("jobs_on_a_cluster.py")
    job = [*sealed(), sys.executable, script, project.spec, project.store]
    with Family(job, tmp_path / "log") as family:
        assert family.wait() == 0, family.log.read_text()
    lines = [line for line in family.log.read_text().splitlines() if line.startswith("computed")]
    assert lines == [
        "computed 2 ['a1', 'a1']",
        "computed 0 ['a1', 'a1']",
        "computed 2 ['a2', 'a2']",
        "computed 2 ['b2', 'b2']",  # each call of the one worker depends on the module
    ]
