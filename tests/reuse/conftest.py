import sys

import gymnasium
import pytest

from rlfleet.spec.code import activate
from tests.reuse.project import Project


@pytest.fixture
def project(tmp_path, store, monkeypatch):
    """A user's folder, which is the working directory. Its `lib` is on the import path."""
    made = Project(tmp_path / "project", store)
    monkeypatch.chdir(made.folder)
    monkeypatch.syspath_prepend(made.folder / "lib")
    registered = dict(gymnasium.registry)
    yield made
    activate({})
    gymnasium.registry.clear()
    gymnasium.registry.update(registered)
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__file__")):
            del sys.modules[name]
