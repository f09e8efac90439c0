"""Programs and files that some tests need, and that a user may not have."""

import os
import shutil
import socket
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def lacking(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(what)


def program(name, package):
    return shutil.which(name) or lacking(f"needs {name} on PATH: install {package}")


def path_in(variable, what):
    value = os.environ.get(variable)
    if not value or not Path(value).exists():
        lacking(f"set {variable} to {what}")
    return Path(value)


def free_port():
    """Another process may take it first, so start a server in a loop that tries again."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=180, every=0.05):
    """Polls until `condition()` is true, and returns it. The limit only keeps a hang finite."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(every)
    return value
