"""additional_chat_templates/tool_use.jinja, where transformers saves a template for tools."""

import pytest

from local_worker import LocalWorker
from support.calls import Code, load, refused, render, wait_until
from support.files import copy_fixture
from support.golden import FIXTURES
from support.hub import start_hub

FILE = "additional_chat_templates/tool_use.jinja"
MESSAGES = [{"role": "user", "content": "Hi"}]
LLAMA = FIXTURES / "llama/model"


def with_template(folder, source):
    (folder / FILE).parent.mkdir(exist_ok=True)
    (folder / FILE).write_text(source)
    return folder


def texts(worker, adapter=""):
    """A chat without tools, and one with."""
    return [render(worker, MESSAGES, adapter, tools=tools).text for tools in ([], [{"name": "f"}])]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def served(folder):
    model = with_template(copy_fixture("llama/model", folder / "model"), "model's tools")
    (model / "chat_template.jinja").write_text("model")
    with LocalWorker(model, f"--adapter-dir={folder}", "--kv-tokens=512") as worker:
        yield worker


def test_it_serves_chats_with_tools_and_changes_only_the_fingerprint(served, folder):
    plain = load(served, "plain", path=str(copy_fixture("llama/adapters/a", folder / "1")))
    path = with_template(copy_fixture("llama/adapters/a", folder / "2"), "own tools")
    own = load(served, "own", path=str(path))
    sent = served.client.upload_adapter("sent", path)

    assert texts(served) == texts(served, "plain") == ["model", "model's tools"]
    assert texts(served, "own") == texts(served, "sent") == ["model", "own tools"]
    assert plain.digest == own.digest == sent.digest
    assert plain.system_fingerprint != own.system_fingerprint == sent.system_fingerprint


def test_a_name_follows_the_file(served, folder):
    path = with_template(copy_fixture("llama/adapters/a", folder / "followed"), "old")
    assert texts(served, "followed")[1] == "old"

    with_template(path, "newer")
    wait_until(lambda: texts(served, "followed")[1] == "newer")


@pytest.mark.parametrize(("source", "word"), [("", "empty"), ("{% if %}", "template")])
def test_a_damaged_file_refuses_the_adapter(served, folder, source, word):
    path = with_template(copy_fixture("llama/adapters/a", folder / word), source)
    with refused(Code.INVALID_ARGUMENT, word):
        load(served, "damaged", path=str(path))


def test_its_folder_may_not_lead_outside_the_adapter_folders(served, folder, tmp_path):
    path = copy_fixture("llama/adapters/a", folder / "linked")
    (path / FILE).parent.symlink_to((with_template(tmp_path, "outside") / FILE).parent)
    with refused(Code.PERMISSION_DENIED, "outside every --adapter-dir"):
        load(served, "linked", path=str(path))


def test_it_is_downloaded(tmp_path, monkeypatch):
    files = {path.name: path.read_bytes() for path in LLAMA.iterdir()}
    for variable in "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")

    with start_hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.publish("some-one/tiny", files | {"chat_template.jinja": b"plain", FILE: b"tools"})
        with LocalWorker("some-one/tiny", "--kv-tokens=512") as worker:
            assert texts(worker) == ["plain", "tools"]
