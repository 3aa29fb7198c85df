import pytest

from support.calls import is_empty, wait_until
from support.pooling import start_heads


@pytest.fixture(scope="session")
def heads_workers():
    """Starts each base of the heads' fixtures once, with all its adapters."""
    workers = {}

    def worker_of(fixture):
        if fixture not in workers:
            workers[fixture] = start_heads(fixture)
        return workers[fixture]

    yield worker_of
    for worker in workers.values():
        worker.stop()


@pytest.fixture
def causal(heads_workers):
    """A chat model with an adapter of each kind. A test must leave no page in use."""
    worker = heads_workers("causal")
    yield worker
    wait_until(lambda: is_empty(worker))
