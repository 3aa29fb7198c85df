import pytest

from support.downloads import hub_with_a_model


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with hub_with_a_model(tmp_path, monkeypatch) as started:
        yield started
