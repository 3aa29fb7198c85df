"""A fingerprint names one version, and NAME@FINGERPRINT demands it."""

import json

import pytest

from local_worker import LocalWorker
from polylora import pb
from support.calls import Code, generate, load, prompt, refused
from support.files import copy_fixture, inline
from support.golden import FIXTURES
from support.web import HTTP, fetch, samples

ADAPTERS = FIXTURES / "llama/adapters"
TEMPLATE = "{{ messages[0].content }}"
BODIES = {
    "/v1/completions": {"prompt": "Hi", "max_tokens": 1, "n": 2},
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1},
    "/v1/responses": {"input": "Hi", "max_output_tokens": 16},
    "/v1/messages": {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1},
    "/v1/messages/count_tokens": {"messages": [{"role": "user", "content": "Hi"}]},
    "/tokenize": {"prompt": "Hi"},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (copy_fixture("llama/model", folder / "model") / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def served(folder):
    flags = f"--adapter-dir={folder}", "--served-model-name=base"
    with LocalWorker(folder / "model", HTTP, *flags) as worker:
        yield worker


def version(worker, name):
    return generate(worker, prompt([5], adapter=name, max_tokens=1))[0].last.system_fingerprint


def assert_served(worker, model, fingerprint):
    for path, body in BODIES.items():
        status, text = fetch(worker, path, body | {"model": f"{model}@{fingerprint}"})
        assert status == 200, text
        assert "token" in path or json.loads(text)["system_fingerprint"] == fingerprint
    assert fetch(worker, f"/v1/models/{model}@{fingerprint}")[0] == 200


def assert_not_served(worker, model, fingerprint):
    for path, body in BODIES.items():
        assert fetch(worker, path, body | {"model": f"{model}@{fingerprint}"})[0] == 404
    assert fetch(worker, f"/v1/models/{model}@{fingerprint}")[0] == 404


def test_a_version_is_demanded_on_every_transport(served):
    old = load(served, "sql", files=inline(ADAPTERS / "a")).digest[:16]
    blend = pb.Blend(parts=[{"name": f"sql@{old}", "weight": 1}])
    assert version(served, f"sql@{old}") == old
    assert_served(served, "sql", old)
    load(served, "mix", blend=blend)

    new = load(served, "sql", files=inline(ADAPTERS / "b"), replace=True).digest[:16]
    assert_served(served, "sql", new)
    assert_not_served(served, "sql", old)
    with refused(Code.NOT_FOUND, old, new):
        generate(served, prompt([5], adapter="sql"), prompt([5], adapter=f"sql@{old}"))
    with refused(Code.NOT_FOUND, old, new):
        served.client.tokenize("Hi", adapter=f"sql@{old}")
    with refused(Code.NOT_FOUND, old, new):
        load(served, "mix", blend=blend)
    assert not any(old in value for each in samples(served) for value in each.labels.values())


def test_the_base_model_has_a_version_too(served):
    own = served.info().model_digest[:16]
    assert version(served, f"@{own}") == own
    assert_served(served, "base", own)
    assert_not_served(served, "base", "0" * 16)


def test_a_demand_loads_the_version_that_a_folder_has_just_got(served, folder):
    new = load(served, "uploaded", files=inline(ADAPTERS / "b")).digest[:16]
    copy_fixture("llama/adapters/a", folder / "next")
    assert load(served, "next", path="next").digest[:16] != new

    (folder / "next").rename(folder / "last")
    copy_fixture("llama/adapters/b", folder / "next")
    assert version(served, f"next@{new}") == new


def test_a_name_that_looks_like_a_demand_is_kept(served):
    name = "run@0123456789abcdef"
    digest = load(served, name, files=inline(ADAPTERS / "a")).digest
    assert version(served, name) == version(served, f"{name}@{digest[:16]}") == digest[:16]


def test_one_adapter_with_two_templates_has_two_fingerprints(served):
    def upload(name, template):
        files = inline(ADAPTERS / "a")
        files.chat_template = template
        return load(served, name, files=files)

    templates = {"none": "", "same": TEMPLATE, "one": "1", "two": "2", "again": "2"}
    loaded = {name: upload(name, template) for name, template in templates.items()}
    answered = {name: version(served, name) for name in templates}
    models = json.loads(fetch(served, "/v1/models")[1])["data"]

    assert answered["none"] == answered["same"] == loaded["none"].digest[:16]
    assert len({answered[name] for name in ("none", "one", "two")}) == 3
    assert answered["again"] == answered["two"]
    assert len({(adapter.digest, adapter.handle) for adapter in loaded.values()}) == 1
    assert {name: adapter.system_fingerprint for name, adapter in loaded.items()} == answered
    assert answered.items() <= {each["id"]: each["system_fingerprint"] for each in models}.items()


def test_a_template_from_a_flag_changes_the_fingerprints(served, folder):
    with LocalWorker(folder / "model", "--chat-template={{ 1 }}") as other:
        for worker in served, other:
            load(worker, "inherits", files=inline(ADAPTERS / "a"))
        for name in "", "inherits":
            assert version(other, name) != version(served, name)
