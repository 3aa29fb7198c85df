"""Files that are written, and links that are moved, while a worker reads them."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from support.calls import Code, assert_refusal, generate, inspect, load, prompt, refused
from support.files import ADAPTER_WEIGHTS, copy_fixture, edit_json, edit_tensors
from support.golden import FIXTURES, start_fixture

INVALID = Code.INVALID_ARGUMENT


@contextmanager
def repeating(action):
    """Does it over and over on another thread, from before the block starts until it ends."""
    done = threading.Event()

    def repeat():
        while not done.wait(0.0001):
            action()

    action()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        future.result()


def point(link, target):
    """As a deploy does it, in one step."""
    link.with_name("next").symlink_to(target)
    link.with_name("next").replace(link)


def first_use(worker, name):
    generate(worker, prompt([1], adapter=name, max_tokens=1))
    return worker.handles()[name]


@pytest.fixture
def weights(scratch):
    return copy_fixture("llama/adapters/a", scratch) / ADAPTER_WEIGHTS


def test_a_slow_copy_is_refused_though_it_puts_the_times_back(worker, scratch, weights):
    data = weights.read_bytes()

    def write_a_part():
        time.sleep(0.03)
        with weights.open("r+b") as file:
            file.write(data[:-1000] + bytes(1000))
        os.utime(weights, (0, 0))

    with repeating(write_a_part), refused(Code.UNAVAILABLE, "still being written"):
        first_use(worker, scratch.name)


def test_zeros_are_weights_too(worker, scratch, weights):
    """PEFT starts every B at zero."""
    edit_tensors(weights, lambda t: {k: v * np.float32("lora_A" in k) + 0 for k, v in t.items()})
    assert bytes(256) in weights.read_bytes()
    assert first_use(worker, scratch.name) != worker.handles()["a"]


def test_a_shard_is_refused_while_a_slow_copy_fills_it(tmp_path):
    folder = copy_fixture("llama-tied-sharded/model", tmp_path / "model")
    shard = max(folder.glob("*.safetensors"), key=lambda path: path.stat().st_size)
    data = shard.read_bytes()

    def write_a_part():
        time.sleep(0.1)
        with shard.open("r+b") as file:
            file.write(data[:-1000] + bytes(1000))

    with repeating(write_a_part):
        assert_refusal(inspect(folder), INVALID, shard.name, "changed")

    shard.write_bytes(data)
    assert inspect(folder) == inspect(FIXTURES / "llama-tied-sharded/model")


@pytest.fixture
def releases(tmp_path):
    """Each has an adapter "sql". They differ in their weights, and in alpha."""
    for release in "1", "2":
        copy_fixture("llama/adapters/b", tmp_path / release / "sql")
    edit_json(tmp_path / "2/sql/adapter_config.json", lora_alpha=3)
    edit_tensors(tmp_path / "2/sql" / ADAPTER_WEIGHTS, lambda t: {k: -v for k, v in t.items()})
    point(tmp_path / "current", "1")
    return tmp_path


def handle_of(folder):
    return int(inspect(folder, f"--model={FIXTURES}/llama/model")["handle"])


@pytest.mark.parametrize("spelling", ["current", "./current/", "{}/current", "{}/current/."])
def test_an_adapter_dir_follows_its_link(releases, monkeypatch, spelling):
    copy_fixture("llama/adapters/a", releases / "2/new")
    monkeypatch.chdir(releases)
    flags = ["--adapter-dir", spelling.format(releases), "--adapter-dir", FIXTURES / "llama"]

    with start_fixture("llama", *flags, adapters=["a", "b"]) as worker:
        assert first_use(worker, "sql") == worker.handles()["b"]
        with refused(Code.NOT_FOUND):
            first_use(worker, "new")

        point(releases / "current", "2")
        assert first_use(worker, "new") == worker.handles()["a"]
        assert first_use(worker, "sql") == worker.handles()["b"]
        for path in "sql", releases / "current/sql", releases / "2/sql":
            assert load(worker, "next", path=str(path)).handle == handle_of(releases / "2/sql")
        for path in releases / "1/sql", "../1/sql", "..":
            with refused(Code.PERMISSION_DENIED, "--adapter-dir"):
                load(worker, "old", path=str(path))

        point(releases / "current", "gone")
        with refused(Code.UNAVAILABLE):
            first_use(worker, "other")
        assert first_use(worker, "adapters/a") == worker.handles()["a"]


@pytest.mark.parametrize(("root", "path"), [("current", "sql"), (".", "current/sql")])
def test_a_load_never_mixes_two_releases(releases, root, path):
    def deploy_and_roll_back():
        point(releases / "current", "2")
        point(releases / "current", "1")

    for number in 1, 2:
        (releases / f"{number}/sql/generation_config.json").write_text(
            f'{{"eos_token_id": {number}}}'
        )

    flags = ["--adapter-dir", releases / root]
    with start_fixture("llama", *flags, adapters=[]) as worker, repeating(deploy_and_roll_back):
        loaded = [load(worker, "sql", path=path, replace=True) for _ in range(300)]

    whole = {(handle_of(releases / f"{number}/sql"), number) for number in (1, 2)}
    assert {(adapter.handle, *adapter.end_tokens) for adapter in loaded} <= whole
