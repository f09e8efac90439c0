import pytest

import rlfleet
from rlfleet import plugin, registry
from rlfleet.errors import InputError
from rlfleet.spec.experiment import load_experiment
from tests.support.processes import write_spec
from tests.support.programs import ROOT
from tests.support.studies import run, study, training

EXAMPLE = ROOT / "examples/plugins/study.yaml"


def test_the_example_learns_with_its_own_environment_algorithm_and_stage(store):
    run(EXAMPLE, store)
    assert [row["found_mean"] for row in rlfleet.results("plugins", "final", store)] == [1] * 4
    assert len({row["weight_norm"] for row in rlfleet.results("plugins", "sizes", store)}) == 4


def test_every_public_name_exists():
    assert all(getattr(module, name) for module in (rlfleet, plugin) for name in module.__all__)


def test_loading_for_another_machine_imports_no_user_code(tmp_path):
    (tmp_path / "trap.py").write_text("raise RuntimeError('imported')")
    stages = {"agents": training(env="trap:Env", algorithm="trap:Mine"), "more": {"trap:Stage": {}}}
    spec = write_spec(tmp_path, study(spec={"code": ["trap.py"]}, **stages))
    assert "trap.py" in load_experiment(spec, local=False).document["spec"]["files"]
    with pytest.raises(InputError, match="cannot import trap: RuntimeError: imported"):
        load_experiment(spec)


def test_an_installed_package_adds_an_algorithm_by_entry_point(tmp_path, store, monkeypatch):
    (metadata := tmp_path / "mine-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[rlfleet.algorithms]\nmine = installed_ppo:PenaltyPPO\n"
    )
    (tmp_path / "installed_ppo.py").write_text(EXAMPLE.with_name("penalty_ppo.py").read_text())
    monkeypatch.syspath_prepend(tmp_path)
    registry.ALGORITHMS.__dict__.pop("_installed", None)
    try:
        run(study(agents=training(algorithm="mine", params={"penalty": 3})), store)
    finally:
        del registry.ALGORITHMS.__dict__["_installed"]
    assert rlfleet.results("study", "agents", store)[0]["algorithm"] == "mine"
