"""Seeded faults on two Ray nodes. FAULTS=102 runs the long form, and FAULT_SEED varies it."""

import itertools
import os
import random
import sys

import pytest

from tests.faults.kinds import ALL
from tests.support.processes import Family, sealed
from tests.support.programs import program

SHORT_FORM = [
    "refuse_requests", "cut_uploads", "kill_node", "collect_garbage", "env_crash", "stop_s3",
    "damage_newest",
]  # fmt: skip


@pytest.mark.timeout(0)  # the limit below grows with the number of faults
def test_studies_end_as_undisturbed_ones(tmp_path):
    program("minio", "conda-forge's minio-server")
    seed, faults, outage = os.environ.get("FAULT_SEED", "0"), SHORT_FORM, "3"
    if count := int(os.environ.get("FAULTS", 0)):
        faults, outage = list(itertools.islice(itertools.cycle(ALL), count)), "60"
        random.Random(seed).shuffle(faults)
    campaign = [*sealed(), sys.executable, "-m", "tests.faults.campaign", tmp_path, seed, *faults]
    variables = {"FAULT_OUTAGE_SECONDS": outage}
    if "env_hang" in faults:
        variables["RLFLEET_STALL_LIMIT"] = "45"
    with Family(campaign, tmp_path / "log", **variables) as family:
        status = family.process.wait(timeout=150 * len(faults))
    output = family.log.read_text()
    print(output)
    assert status == 0
    assert output.count("injected ") == len(faults)
