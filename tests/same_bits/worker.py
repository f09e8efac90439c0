"""Runs cases with the rlfleet of any commit, and so uses only its public interface.

Standard input lists the jobs. Each leaves a folder with the stores `trained` and `used`, and a
file `outcome`, which is empty unless something failed.
"""

import json
import shutil
import sys
from pathlib import Path

import rlfleet


def run(name, stages, store):
    spec = {
        "apiVersion": "rlfleet.dev/v1",
        "kind": "Experiment",
        "metadata": {"name": name},
        "spec": {"stages": [{"name": key} | stage for key, stage in stages.items()]},
    }
    if stages and (failures := rlfleet.run(spec, str(store), workers=0, report=False).failures):
        raise rlfleet.RlfleetError(str(failures[0]))


def perform(case, folder, agents_from):
    run("trained", case["trained"], folder / "trained")
    if case["trained"]:
        shutil.copytree(agents_from / "trained", folder / "used")
    run("used", case["used"], folder / "used")


def main(tree):
    assert Path(rlfleet.__file__).is_relative_to(tree), f"{rlfleet.__file__} is not in {tree}"
    for job in json.load(sys.stdin):
        folder, outcome = Path(job["folder"]), ""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            perform(job["case"], folder, Path(job["agents_from"] or folder))
        except rlfleet.RlfleetError as error:
            outcome = str(error)
        (folder / "outcome").write_text(outcome)


if __name__ == "__main__":
    main(sys.argv[1])
