import pytest

from local_worker import download_model


@pytest.fixture(scope="module")
def folder(request):
    """The folder of the model that the test's module names in MODEL."""
    name = request.module.MODEL
    try:
        return download_model(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
