from pathlib import Path

from tests.support.studies import command, fingerprints, run, study, training


def test_a_damaged_result_is_named_and_then_redone(store):
    agents = training(seeds=2)
    run(study(agents=agents), store)
    expected = fingerprints(store)
    assert command("repair", "study", "--store", store, "--dry-run").status == 0
    victim = next(Path(store).glob("files/*/*/*.safetensors"))
    victim.write_bytes(victim.read_bytes()[:-1])

    longer = study(agents=agents, final={"evaluate": {"agents": "agents", "episodes": 1}})
    (failure,) = run(longer, store, may_fail=True).failures
    assert "does not match its checksum" in failure.cause
    assert "rlfleet repair" in failure.cause
    assert command("repair", "study", "--store", store, "--dry-run").status == 1
    assert victim.name in command("repair", "study", "--store", store).stdout
    assert run(longer, store).computed == 2
    assert fingerprints(store) == expected
