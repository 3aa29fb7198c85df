"""A name that a flag or a folder supplies has the version in its files, now and after a restart."""

import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from polylora import pb
from support.calls import Code, generate, load, prompt, refused, unload, wait_until
from support.files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, copy_fixture, edit_json, inline
from support.golden import FIXTURES, start_fixture
from support.web import HTTP, fetch, metric

ADAPTERS = FIXTURES / "llama/adapters"
PROMISED_SECONDS = 3
STALE = "polylora_adapters_stale"


@pytest.fixture
def root(tmp_path):
    """An --adapter-dir in which "sql" is the fixture "a"."""
    copy_fixture("llama/adapters/a", tmp_path / "root/sql")
    return tmp_path / "root"


def start(root, *flags):
    return start_fixture("llama", HTTP, f"--adapter-dir={root}", *flags, adapters=[])


def deploy(fixture, folder):
    """Puts a fixture in a folder's place, by renaming."""
    incoming = copy_fixture(f"llama/adapters/{fixture}", folder.with_name(".incoming"))
    if folder.exists():
        shutil.rmtree(folder.rename(folder.with_name(".outgoing")))
    incoming.rename(folder)


def answers_as(worker, name, expected):
    """Whether the name gives the greedy tokens that PEFT does with the expected adapter."""
    request = prompt(
        expected.tokens, adapter=name, max_tokens=len(expected.greedy), ignore_eos=True
    )
    return generate(worker, request)[0].tokens == expected.greedy


def version(worker, name):
    return generate(worker, prompt([5], adapter=name, max_tokens=1))[0].last.system_fingerprint


def listed(worker):
    models = json.loads(fetch(worker, "/v1/models")[1])["data"]
    return {model["id"]: model["system_fingerprint"] for model in models if model["parent"]}


def test_the_first_request_after_three_seconds_follows_the_folder(root, golden):
    """On two workers, for names from flags too, and however the files were put there."""
    for name in "deleted", "emptied", "rewritten", "target", "../flag", "../deleted-flag":
        copy_fixture("llama/adapters/a", root / name)
    (root / "linked").symlink_to("target")
    flags = [f"--adapter={name}={root.parent / name}" for name in ("flag", "deleted-flag")]
    replaced, gone = ["sql", "rewritten", "flag"], ["deleted", "emptied", "linked", "deleted-flag"]

    with start(root, *flags) as first, start(root, *flags) as second:
        load(first, "copy", path="sql")
        for worker in first, second:
            assert all(answers_as(worker, name, golden["a"]) for name in replaced + gone)

        deploy("b", root / "sql")
        deploy("b", root.parent / "flag")
        shutil.copytree(ADAPTERS / "b", root / "rewritten", dirs_exist_ok=True)
        for name in "deleted", "emptied", "target", "../deleted-flag":
            shutil.rmtree(root / name)
        (root / "emptied").mkdir()
        time.sleep(PROMISED_SECONDS)

        assert listed(second) == dict.fromkeys(replaced)
        for worker in first, second:
            assert all(answers_as(worker, name, golden["b"]) for name in replaced)
        for name in gone:
            status = 403 if name == "linked" else 404  # A broken link may point anywhere.
            assert fetch(first, "/v1/completions", {"model": name, "prompt": [5]})[0] == status
        assert first.handles().keys() == {"", "copy", *replaced}
        assert answers_as(first, "copy", golden["a"])

        for name, folder in ("deleted", root), ("deleted-flag", root.parent):
            deploy("b", folder / name)
            assert answers_as(first, name, golden["b"])


def test_no_request_fails_or_goes_back_while_a_folder_is_replaced(root):
    def watch(worker, old):
        seen = [old]
        wait_until(lambda: seen.append(version(worker, "sql")) or seen[-20:].count(old) == 0)
        return seen

    with start(root) as worker, ThreadPoolExecutor() as pool:
        old = version(worker, "sql")
        watchers = [pool.submit(watch, worker, old) for _ in range(4)]
        deploy("b", root / "sql")
        new = load(worker, "reference", files=inline(ADAPTERS / "b")).system_fingerprint

        for seen in (watcher.result() for watcher in watchers):
            assert seen == [old] * seen.count(old) + [new] * seen.count(new)
    assert worker.log.count("loaded adapter 'sql'") == 2


def test_step_follows_the_folder_and_a_live_sequence_keeps_its_version(root):
    def step(sequence, handle, position):
        row = pb.Row(sequence_id=sequence, adapter_handle=handle, position=position, tokens=[7])
        return worker.client.step([row], logits=True)

    with start(root) as worker:
        old = load(worker, "sql", path="sql").handle
        step(1, old, 0)
        expected = step(1, old, 1).logits

        deploy("b", root / "sql")
        wait_until(lambda: step(2, old, 0) and worker.handles()["sql"] != old)
        assert step(3, old, 0).rows[0].code == Code.NOT_FOUND.value[0]
        assert (step(1, old, 1).logits == expected).all()


def test_a_damaged_version_leaves_the_old_one_serving_until_it_is_evicted(root, golden, worker):
    copy_fixture("llama/adapters/a", root / "other")
    edit_json(root / "other" / ADAPTER_CONFIG, lora_alpha=99)
    room_for_one = 1.1 * worker.info().adapters[0].size_bytes / 2**20

    with start(root, f"--adapter-memory={room_for_one}") as small:
        assert answers_as(small, "sql", golden["a"])
        os.truncate(root / "sql" / ADAPTER_WEIGHTS, 100)
        wait_until(lambda: version(small, "sql") and metric(small, STALE) == 1)
        assert answers_as(small, "sql", golden["a"])

        version(small, "other")
        assert fetch(small, "/v1/completions", {"model": "sql", "prompt": [5]})[0] == 503

        deploy("b", root / "sql")
        wait_until(lambda: answers_as(small, "sql", golden["b"]))
        assert metric(small, STALE) == 0
    assert small.log.count("cannot follow its files") == 1


@pytest.mark.parametrize("fault", ["a loop of links", "a volume that is gone"])
def test_only_no_such_file_withdraws_a_name(root, golden, fault):
    moved = root / "sql" / ADAPTER_WEIGHTS if fault == "a loop of links" else root

    with start(root) as worker:
        old = version(worker, "sql")
        saved = moved.rename(root.with_name("saved"))
        if moved != root:
            moved.symlink_to(moved.name)
        wait_until(lambda: version(worker, "sql") == old and metric(worker, STALE) == 1)
        assert answers_as(worker, "sql", golden["a"])

        saved.replace(moved)
        wait_until(lambda: version(worker, "sql") == old and metric(worker, STALE) == 0)


def test_a_first_use_waits_for_a_template_that_is_on_its_way(root):
    with start(root) as worker, ThreadPoolExecutor() as pool:
        folder = copy_fixture("llama/adapters/a", root / "new")
        request = pb.TokenizeRequest(chat=pb.Chat(messages=[{"role": "user"}]), adapter="new")
        rendered = pool.submit(worker.stub.Tokenize, request)
        time.sleep(0.1)
        (folder / "chat_template.jinja").write_text("late")
        assert rendered.result().text == "late"


@pytest.mark.parametrize("name", ["sql", "flag"])
def test_the_api_cannot_give_a_supplied_name_what_a_restart_would_undo(root, golden, name):
    copy_fixture("llama/adapters/b", root / "b")
    body = {"lora_name": name, "lora_path": "b", "load_inplace": True}
    others = {"path": "b"}, {"files": inline(ADAPTERS / "b")}
    others += ({"blend": pb.Blend(parts=[{"name": "b", "weight": 1}])},)

    with start(root, f"--adapter=flag={root}/sql") as worker:
        for source in others:
            with refused(Code.FAILED_PRECONDITION, "restart", "'temporary'", "--temporary-replace"):
                load(worker, name, replace=True, **source)
        assert fetch(worker, "/v1/load_lora_adapter", body)[0] == 400
        assert answers_as(worker, name, golden["a"])

        unload(worker, name)
        with refused(Code.ALREADY_EXISTS, "restart"):
            load(worker, name, path="b")
        with refused(Code.NOT_FOUND):
            version(worker, name)

        for source in {"path": f"{root}/sql"}, {"files": inline(ADAPTERS / "a")}:
            load(worker, name, replace=True, **source)
        deploy("b", root / "sql")
        load(worker, name, path="sql", replace=True)
        assert answers_as(worker, name, golden["b"])


@pytest.mark.parametrize("by_flag", [False, True])
def test_a_temporary_version_lasts_until_the_files_change(root, golden, by_flag):
    with start(root, *["--temporary-replace"] * by_flag) as worker:
        worker.client.upload_adapter("sql", ADAPTERS / "b", replace=True, temporary=not by_flag)
        (root / "sql" / ADAPTER_WEIGHTS).chmod(0o444)
        time.sleep(1.1)
        assert answers_as(worker, "sql", golden["b"])

        deploy("rslora", root / "sql")
        wait_until(lambda: answers_as(worker, "sql", golden["rslora"]))
