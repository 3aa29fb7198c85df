"""/v1/models lists what can be served, loaded or not."""

import os
import shutil

import openai
import pytest

from support.calls import load, unload
from support.files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, copy_fixture, inline
from support.golden import FIXTURES, start_fixture
from support.web import HTTP, openai_client

ADAPTER = FIXTURES / "llama/adapters/a"


def start(*roots):
    flags = [f"--adapter-dir={root}" for root in roots]
    return start_fixture(
        "llama", HTTP, "--served-model-name=base", "--alpha-is-rank", *flags, adapters=[]
    )


def add(path):
    return copy_fixture("llama/adapters/a", path)


def listed(client):
    return [model.id for model in client.models.list()]


def test_a_new_worker_lists_what_it_can_serve_and_loads_none_of_it(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    for name in "sql", "sql/checkpoint-5", "team/café", "1/2/3/4/5/6/7/8", "base", ".copying":
        add(first / name)
    for name in "sql", "team/other", "1/2/3/4/5/6/7/8/9", os.fsdecode(b"\xff"):
        add(second / name)
    shutil.copy(ADAPTER / ADAPTER_WEIGHTS, first / "bare.safetensors")
    (first / "latest").symlink_to("sql/checkpoint-5")
    (first / "team/up").symlink_to("..")

    copy_fixture("llama/model", first / "model")
    (add(first / "unfinished") / ADAPTER_WEIGHTS).unlink()
    (first / "outside").symlink_to(add(tmp_path / "outside"))
    (add(first / "leaky") / ADAPTER_CONFIG).unlink()
    (first / "leaky" / ADAPTER_CONFIG).symlink_to(ADAPTER / ADAPTER_CONFIG)
    (first / "broken").symlink_to("nothing")
    (first / "README.md").write_text("Our adapters")
    expected = {"sql", "sql/checkpoint-5", "team/café", "team/other", "1/2/3/4/5/6/7/8"}
    expected |= {"bare.safetensors", "latest"}

    with start(first, second) as worker, openai_client(worker) as client:
        base, *names = listed(client)
        assert (base, sorted(names)) == ("base", sorted(expected))
        assert {client.models.retrieve(name).parent for name in names} == {"base"}

        for name in "team", "model", "unfinished", "outside", "leaky", "broken", "README.md":
            with pytest.raises(openai.NotFoundError):
                client.models.retrieve(name)
        assert not worker.info().adapters

        for name in names:
            assert client.completions.create(model=name, prompt="Hi", max_tokens=1).model == name
        assert listed(client) == [base, *names]


def test_the_list_follows_the_folder_and_the_loads(tmp_path):
    with start(tmp_path) as worker, openai_client(worker) as client:
        assert listed(client) == ["base"]
        add(tmp_path / "new")
        load(worker, "inline", files=inline(ADAPTER))
        assert listed(client) == ["base", "inline", "new"]

        load(worker, "new", path="new")
        unload(worker, "new")
        assert listed(client) == ["base", "inline"]
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve("new")


def test_past_its_limit_the_list_is_cut_and_the_log_says_so(tmp_path):
    add(tmp_path / "deep/adapter")
    (tmp_path / "0.safetensors").touch()
    for number in range(1, 32769):
        os.link(tmp_path / "0.safetensors", tmp_path / f"{number}.safetensors")

    with start(tmp_path) as worker, openai_client(worker) as client:
        assert len(client.models.with_raw_response.list().http_response.json()["data"]) == 1 + 32768
        worker.wait_for_log("the list of models may be incomplete")
        assert client.models.retrieve("deep/adapter").id == "deep/adapter"
