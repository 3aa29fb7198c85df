"""On a GPU, evicted adapters return from pinned host memory, and only then from their files."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from polylora import pb
from support.calls import Code, generate, last_logits, load, prompt, run_program, unload
from support.cuda import emulated, needs_emulation
from support.files import make_variants
from support.golden import start_fixture
from support.web import HTTP, metric

TOKENS = [5, 6, 7]
FLAGS = HTTP, "--prefix-cache=off", "--max-step-tokens=128", "--max-step-rows=4"


def start_emulated(*flags, adapters=""):
    program = emulated(MEMORY_MIB=64)
    return start_fixture("llama", *FLAGS, *flags, adapters=adapters, program=program)


@pytest.fixture(scope="module")
def size():
    with start_emulated(adapters="a") as worker:
        assert metric(worker, "polylora_adapter_host_budget_bytes") > 2**20
        return worker.info().adapters[0].size_bytes


@pytest.fixture
def start(size, tmp_path):
    """Starts a worker with room for so many of the adapters "0" to "3", which are in its folder."""
    make_variants(tmp_path, 4)

    def with_room(on_device, on_host):
        return start_emulated(
            f"--adapter-dir={tmp_path}",
            f"--adapter-memory={(on_device + 0.1) * size / 2**20}",
            f"--adapter-host-memory={on_host * 1.01 * size / 2**20}",
        )

    return with_room


def ask(worker, name):
    return generate(worker, prompt(TOKENS, adapter=name, max_tokens=2, ignore_eos=True))[0]


def reloads(worker):
    """All of them, and those from host memory."""
    return [metric(worker, f"polylora_adapter_{kind}reloads_total") for kind in ("", "host_")]


@needs_emulation
def test_an_image_outlasts_its_files_until_it_is_the_stalest(start, size, tmp_path):
    with start(1, 2) as worker:
        first = load(worker, "0", path="0")
        logits = last_logits(worker, TOKENS, first.handle)
        assert first.resident
        shutil.rmtree(tmp_path / "0")

        second = load(worker, "1", path="1")
        assert last_logits(worker, TOKENS, first.handle).tobytes() == logits.tobytes()
        assert reloads(worker) == [1, 1]

        load(worker, "2", path="2")
        last_logits(worker, TOKENS, second.handle)
        assert reloads(worker) == [2, 1]
        assert metric(worker, "polylora_adapter_host_images") == 2
        assert metric(worker, "polylora_adapter_host_memory_bytes") == 2 * size

        row = worker.step([pb.Row(adapter_handle=first.handle, tokens=TOKENS)]).rows[0]
        assert row.code == Code.UNAVAILABLE.value[0]

        for name in "012":
            unload(worker, name)
        assert metric(worker, "polylora_adapter_host_images") == 0


@needs_emulation
@pytest.mark.parametrize("on_host", [0, 4])
def test_more_adapters_than_fit_are_asked_for_at_once(start, size, on_host):
    with start(2, on_host) as worker, ThreadPoolExecutor() as pool:
        first = list(pool.map(lambda name: ask(worker, name).tokens, "0123"))
        assert list(pool.map(lambda name: ask(worker, name).tokens, "0123")) == first
        assert all(len(tokens) == 2 for tokens in first)

        total, from_host = reloads(worker)
        assert total >= 2
        assert (from_host >= 2) == (on_host > 0)
        assert metric(worker, "polylora_adapter_host_memory_bytes") == on_host * size


@needs_emulation
def test_a_budget_is_cut_to_what_the_gpu_can_spare():
    with start_emulated("--adapter-memory=1000", adapters="a") as worker:
        assert "of the 1000 MiB asked for adapters" in worker.log
        assert metric(worker, "polylora_adapter_budget_bytes") < 64 * 2**20
        assert len(ask(worker, "a").tokens) == 2


def test_the_cpu_keeps_no_images():
    with start_fixture("llama", HTTP, "--adapter-host-memory=64", adapters="a") as worker:
        assert metric(worker, "polylora_adapter_host_budget_bytes") == 0
        assert metric(worker, "polylora_adapter_host_memory_bytes") == 0


def test_a_negative_budget_is_refused():
    assert "0 or more" in run_program("serve", "--adapter-host-memory=-1").stderr
