"""More adapters than memory, and adapters that load on first use."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from polylora import pb
from support.calls import Code, Finish, generate, last_logits, load, prompt, refused, unload
from support.files import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    copy_fixture,
    edit_json,
    inline,
    make_variants,
)
from support.golden import FIXTURES, start_fixture
from support.web import HTTP, fetch, metric

TOKENS = list(range(5, 25))
EXHAUSTED = Code.RESOURCE_EXHAUSTED.value[0]
UNAVAILABLE = Code.UNAVAILABLE.value[0]


@pytest.fixture
def start(shared_worker, tmp_path):
    """Starts a worker with room for so many of the adapters "0" to "5", which are in its folder."""
    make_variants(tmp_path, 6)
    size = shared_worker.info().adapters[0].size_bytes

    def with_slots(slots):
        flags = f"--adapter-memory={(slots + 0.1) * size / 2**20}", f"--adapter-dir={tmp_path}"
        return start_fixture("llama", HTTP, *flags, "--prefix-cache=off", adapters=[])

    return with_slots


def ask(worker, *names):
    prompts = [prompt(TOKENS, adapter=name, max_tokens=12, ignore_eos=True) for name in names]
    return generate(worker, *prompts)


def resident(worker):
    return {adapter.name for adapter in worker.info().adapters if adapter.resident}


def test_the_stalest_is_evicted_and_comes_back_the_same(start):
    with start(3) as worker:
        load(worker, "0", path="0", pin=True)
        before = [ask(worker, name)[0].tokens for name in "121"]
        ask(worker, "3")
        assert resident(worker) == set("013")

        assert ask(worker, "2")[0].tokens == before[1] != before[0]
        assert resident(worker) == set("023")


@pytest.mark.parametrize("count", [1, 2, 3, 6])
@pytest.mark.parametrize("base", [[], [""]])
def test_any_number_of_adapters_around_the_budget_completes(start, count, base):
    names = [*"012345"[:count], *base] * 2

    with start(2) as worker:
        alone = [ask(worker, name)[0].tokens for name in names]
        assert [answer.tokens for answer in ask(worker, *names)] == alone
        assert len(resident(worker)) <= 2


def test_memory_that_another_adapter_had_leaves_no_trace(worker):
    names = ["rank-64", "q_proj", "rank-1"]
    folder = FIXTURES / "llama/adapters"
    loaded = [load(worker, name, files=inline(folder / name)) for name in names]
    flags = f"--adapter-memory={(loaded[0].size_bytes + 99) / 2**20}", "--prefix-cache=off"

    with start_fixture("llama", *flags, adapters=names) as small:
        for adapter in loaded * 2:
            expected = last_logits(worker, TOKENS, adapter.handle)
            assert last_logits(small, TOKENS, adapter.handle).tobytes() == expected.tobytes()


def test_step_waits_for_adapters_and_gives_memory_in_request_order(start):
    with start(2) as worker:
        handles = [load(worker, name, path=name).handle for name in "0123"]

        def codes(*rows):
            request = [
                pb.Row(sequence_id=id, adapter_handle=handles[at], tokens=[5]) for id, at in rows
            ]
            return [row.code for row in worker.step(request).rows]

        assert codes((1, 0), (2, 3), (3, 1), (4, 0), (5, 2)) == [0, 0, EXHAUSTED, 0, EXHAUSTED]
        assert not load(worker, "4", path="4").resident
        assert resident(worker) == set("03")

        # A restart may use the memory that it frees.
        assert codes((2, 1)) == [0]
        assert codes((1, 2)) == [EXHAUSTED]
        assert resident(worker) == set("01")


def assert_unavailable_over_http(worker, name, folder):
    """A stream must fail by its status too, or no gateway would try another worker."""
    for stream in False, True:
        body = {"model": name, "prompt": "Hi", "stream": stream}
        status, text = fetch(worker, "/v1/completions", body)

        assert (status, json.loads(text)["error"]["type"]) == (503, "server_error")
        assert folder.name not in text


SPOILERS = {
    "gone": shutil.rmtree,
    "changed": lambda path: edit_json(path / ADAPTER_CONFIG, lora_alpha=99),
    "malformed": lambda path: (path / ADAPTER_CONFIG).write_text("{"),
    "unsupported": lambda path: edit_json(path / ADAPTER_CONFIG, peft_type="IA3"),
    "without weights": lambda path: (path / ADAPTER_WEIGHTS).unlink(),
    "half copied": lambda path: (path / ADAPTER_WEIGHTS).write_bytes(b"\xff\0"),
}


@pytest.mark.parametrize("how", SPOILERS)
def test_files_that_changed_after_eviction_fail_that_request_alone(start, tmp_path, how):
    """A name that only the API has made does not follow its files."""
    with start(1) as worker:
        load(worker, "x", path="0")
        expected = [answer.tokens for answer in ask(worker, "x", "1", "")]
        saved = shutil.copytree(tmp_path / "0", tmp_path / "saved")
        SPOILERS[how](tmp_path / "0")

        answers = ask(worker, "x", "1", "")
        assert (answers[0].last.finish, answers[0].last.code) == (Finish.FINISH_ERROR, UNAVAILABLE)
        assert tmp_path.name not in answers[0].last.message
        assert "evicted" in answers[0].last.message
        assert [answer.tokens for answer in answers] == [[], *expected[1:]]

        rows = [
            pb.Row(adapter_handle=worker.handles()["x"], tokens=[5]),
            pb.Row(sequence_id=1, tokens=[5]),
        ]
        assert [row.code for row in worker.step(rows).rows] == [UNAVAILABLE, 0]
        assert_unavailable_over_http(worker, "x", tmp_path)
        worker.wait_for_log(str(tmp_path / "0"))

        shutil.copytree(saved, tmp_path / "0", dirs_exist_ok=True)
        assert ask(worker, "x")[0].tokens == expected[0]


@pytest.mark.parametrize(
    ("how", "word"),
    [("malformed", "JSON"), ("unsupported", "IA3"), ("half copied", ADAPTER_WEIGHTS)],
)
def test_a_refusal_on_first_use_gives_its_cause_but_not_the_path(start, tmp_path, how, word):
    with start(1) as worker:
        SPOILERS[how](copy_fixture("llama/adapters/a", tmp_path / "new"))
        status, text = fetch(worker, "/v1/completions", {"model": "new", "prompt": "Hi"})

        assert status == 400
        assert word in text
        assert tmp_path.name not in text
        worker.wait_for_log(str(tmp_path / "new"))


def test_an_adapter_that_is_read_again_repeats_no_warning(start, tmp_path):
    with start(1) as worker:
        edit_json(tmp_path / "0" / ADAPTER_CONFIG, trained_by="a tool")
        for name in "0", "1", "0":
            assert ask(worker, name)[0].tokens
        assert metric(worker, "polylora_adapter_reloads_total") == 1
    assert worker.log.count("trained_by") == 1


def test_a_name_that_is_no_adapter_is_unknown(start, tmp_path):
    copy_fixture("llama/adapters/a", tmp_path / "team/sql")
    (tmp_path / "README.md").write_text("Our adapters")

    with start(1) as worker:
        for name in "team", "README.md", f"0/{ADAPTER_CONFIG}", "README.md/more":
            status, text = fetch(worker, "/v1/completions", {"model": name, "prompt": "Hi"})
            assert (status, json.loads(text)["error"]["code"]) == (404, "model_not_found")
            assert tmp_path.name not in text


def test_an_adapter_folder_that_has_gone_is_the_workers_fault(start, tmp_path):
    with start(1) as worker:
        shutil.rmtree(tmp_path)
        assert_unavailable_over_http(worker, "0", tmp_path)
        worker.wait_for_log(f"{tmp_path}: No such file")


def test_what_can_never_fit_is_refused_and_never_left_waiting(start, tmp_path):
    with start(1) as worker:
        load(worker, "0", path="0")
        assert load(worker, "inline", files=inline(tmp_path / "1")).resident

        with refused(Code.RESOURCE_EXHAUSTED, "--adapter-memory"):
            load(worker, "2", path="2")
        assert ask(worker, "0")[0].last.code == EXHAUSTED

        unload(worker, "inline")
        assert ask(worker, "0")[0].last.code == 0


def test_a_name_loads_once_on_first_use_until_it_is_unloaded(start, tmp_path):
    copy_fixture("llama/adapters/b", tmp_path / "team/café")

    with start(6) as worker, ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: ask(worker, "team/café")[0].tokens, range(8)))
        assert answers == [answers[0]] * 8
        unload(worker, "team/café")
        worker.wait_for_log("unloaded adapter")
        assert worker.log.count(" loaded adapter") == 1

        for name in "team/café", "./team/café", "team//café", "team/café/", "0/../team/café":
            with refused(Code.NOT_FOUND):
                ask(worker, name)
        load(worker, "team/café", path="team/café")
        assert ask(worker, "team/café")[0].tokens == answers[0]


def test_first_use_stays_inside_the_folders(worker, adapter_dir, tmp_path):
    outside = copy_fixture("llama/adapters/a", tmp_path / "outside")
    (adapter_dir / "link").symlink_to(outside)

    for name in str(outside), f"../{tmp_path.name}/outside", "..", "nothing":
        with refused(Code.NOT_FOUND):
            ask(worker, name)
    with refused(Code.PERMISSION_DENIED, "prompt 0: 'link' leads outside"):
        ask(worker, "link")


def test_a_reload_stays_inside_the_folders(start, tmp_path, tmp_path_factory):
    with start(1) as worker:
        ask(worker, "0", "1")
        (tmp_path / "0").symlink_to(shutil.move(tmp_path / "0", tmp_path_factory.mktemp("outside")))
        assert ask(worker, "0")[0].last.code == UNAVAILABLE
        worker.wait_for_log("leads outside")
