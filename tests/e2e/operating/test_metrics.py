"""/metrics, through Prometheus's own parser and linter."""

import shutil
import subprocess
import time

import pytest

from polylora import pb
from support.calls import generate, load, prompt, start_generating, wait_until
from support.files import inline, make_variants
from support.golden import FIXTURES, start_fixture
from support.web import HTTP, fetch, metric, samples

AWKWARD = 'é"\\\n} 1\x1b'


@pytest.fixture(scope="module")
def busy():
    """Two finished calls, a Step sequence on AWKWARD, and a prompt on "b" that waits for pages."""
    with start_fixture("llama", HTTP, adapters="ab", kv_tokens=64) as worker:
        for _ in range(2):
            generate(worker, prompt([5] * 40, adapter="a", max_tokens=3, ignore_eos=True))

        handle = load(worker, AWKWARD, files=inline(FIXTURES / "llama/adapters/half")).handle
        worker.step([pb.Row(adapter_handle=handle, tokens=[6] * 48)])
        call = start_generating(worker, prompt([7] * 40, adapter="b"))
        wait_until(lambda: metric(worker, "vllm:num_requests_waiting") == 1)
        yield worker
        call.cancel()


def test_what_routers_read(busy):
    by_name = {sample.name: sample for sample in samples(busy)}
    adapters = by_name["vllm:lora_requests_info"]

    assert by_name["vllm:num_requests_running"].value == 1
    assert by_name["vllm:kv_cache_usage_perc"].value == 0.75
    assert metric(busy, "vllm:cache_config_info", block_size="16", num_gpu_blocks="4") == 1
    assert adapters.labels == {
        "max_lora": "128",
        "running_lora_adapters": f"a,b,{AWKWARD}",
        "waiting_lora_adapters": "b",
    }
    assert adapters.value == pytest.approx(time.time(), abs=600)
    assert "\x1b" not in busy.log


def affinity(worker, name):
    """The score that the Inference Extension's LoRA affinity scorer gives the worker."""
    [labels] = [each.labels for each in samples(worker) if each.name == "vllm:lora_requests_info"]
    active, waiting = (
        {part.strip() for part in labels[f"{kind}_lora_adapters"].split(",")} - {""}
        for kind in ("running", "waiting")
    )
    if name in active:
        return 1
    if len(active) + len(waiting) < int(labels["max_lora"]):
        return 0.8
    return 0.6 if name in waiting else 0


def test_a_gateway_sees_what_is_in_memory_and_whether_more_fits(shared_worker, tmp_path):
    """Four adapters fit, which is more than a batch has rows."""
    make_variants(tmp_path, 5)
    mebibytes = 4.1 * shared_worker.info().adapters[0].size_bytes / 2**20
    flags = f"--adapter-memory={mebibytes}", f"--adapter-dir={tmp_path}", "--max-step-rows=2"

    with start_fixture("llama", HTTP, *flags, adapters=[]) as worker:
        load(worker, "3,4", path="0")
        scores = []
        for name in "01234":
            generate(worker, prompt([5], adapter=name, max_tokens=1))
            scores.append([affinity(worker, other) for other in "01234"])

    assert scores == [
        [1, 0.8, 0.8, 0.8, 0.8],
        [1, 1, 0.8, 0.8, 0.8],
        [1, 1, 1, 0.8, 0.8],
        [1, 1, 1, 1, 0],
        [0, 1, 1, 1, 1],
    ]


def test_the_counts(busy):
    expected = {
        "prompt_tokens_total": 128,
        "cached_tokens_total": 32,
        "generated_tokens_total": 7,
        "adapter_loads_total": 3,
        "time_to_first_token_seconds_count": 2,
        "inter_token_seconds_count": 4,
        "answer_seconds_count": 2,
        "forward_pass_seconds_count": 7,
    }
    assert {name: metric(busy, f"polylora_{name}") for name in expected} == expected
    assert metric(busy, "polylora_answer_seconds_bucket", le="600") == 2


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_complains_only_of_the_colons(busy):
    page = fetch(busy, "/metrics")[1]
    command = ["promtool", "check", "metrics"]
    result = subprocess.run(command, input=page, capture_output=True, text=True)
    complaints = (result.stdout + result.stderr).splitlines()

    assert len(complaints) == page.count("# TYPE vllm:")
    assert all(line.startswith("vllm:") and "should not contain ':'" in line for line in complaints)
