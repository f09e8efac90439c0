import os

import pytest

from tests.support.minio import Minio

# Tests reach only the servers that they start, whatever the developer's shell has set.
for name in [each for each in os.environ if each.startswith(("AWS_", "RLFLEET_", "RAY_"))]:
    del os.environ[name]
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "store")


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def s3_store(minio, monkeypatch):
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    return minio.new_store()


@pytest.fixture(params=["folder", "s3"])
def any_store(request):
    return request.getfixturevalue("store" if request.param == "folder" else "s3_store")


def pytest_collection_modifyitems(items):
    """The fault suite mostly waits, so it starts first and the rest run beside it."""
    items.sort(key=lambda item: item.path.name != "test_faults.py")
