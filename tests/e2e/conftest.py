import os

import pytest

from support.calls import is_empty, unload, wait_until
from support.golden import golden_rows, start_fixture

# A name that is no folder must reach no real hub. The tests of downloads have a hub of their own.
os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session")
def adapter_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("adapters")


@pytest.fixture(scope="session")
def shared_worker(adapter_dir):
    with start_fixture("llama", "--adapter-dir", adapter_dir, adapters=["a", "b"]) as worker:
        yield worker


@pytest.fixture
def worker(shared_worker):
    """The "llama" fixture with adapters a and b. A test must leave no page in use."""
    yield shared_worker

    shared_worker.step(release_all=True)
    for name in shared_worker.handles().keys() - {"", "a", "b"}:
        unload(shared_worker, name)
    wait_until(lambda: is_empty(shared_worker))


@pytest.fixture
def scratch(adapter_dir, tmp_path):
    """A path inside the worker's --adapter-dir where nothing is yet."""
    return adapter_dir / tmp_path.name


@pytest.fixture(scope="session")
def golden():
    return golden_rows("llama")
