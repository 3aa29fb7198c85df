"""The engine's thread under pressure. bench/host.py has the times."""

import json
import time

import pytest

from local_worker import BUILD, PROGRAM, LocalWorker
from support.calls import is_serving, prompt, start_generating, wait_until
from support.files import copy_fixture, make_variants
from support.golden import FIXTURES, start_fixture
from support.web import HTTP, fetch, metric, samples
from tiny import widen_vocabulary

STAND_IN = BUILD / "bench/polylora-stand-in"
CAPPED = ["prlimit", f"--data={2**30}", "--cpu=60"]


def with_stand_in(seconds, *flags, program=(STAND_IN,), **options):
    environment = {"STAND_IN_SECONDS": str(seconds)}
    flags = "--device=cuda", HTTP, *flags
    return start_fixture(
        "llama", *flags, adapters=[], program=program, environment=environment, **options
    )


def test_a_stuck_engine_fails_liveness_and_an_idle_one_does_not():
    with with_stand_in(3, "--stall-timeout=0.5") as worker:
        time.sleep(0.7)
        assert is_serving(worker.channel, "liveness")

        call = start_generating(worker, prompt([1], max_tokens=1))
        wait_until(lambda: not is_serving(worker.channel, "liveness"))
        status, text = fetch(worker, "/health")
        assert (status, "no progress" in text) == (503, True)
        assert metric(worker, "vllm:num_requests_running") == 1

        assert list(call)
        wait_until(lambda: is_serving(worker.channel, "liveness"))


@pytest.mark.unsanitized
def test_metrics_with_a_long_queue_over_many_adapters(tmp_path):
    names = [str(number) for number in range(2000)]
    make_variants(tmp_path, len(names))
    flags = [f"--adapter-dir={tmp_path}", "--max-prompts=4000", "--max-step-rows=4"]

    # They take 205 MiB. The default budget is about that, and differs from machine to machine.
    flags.append("--adapter-memory=256")

    with with_stand_in(0.05, *flags, program=[*CAPPED, STAND_IN]) as worker:
        prompts = [prompt([1], adapter=name, ignore_eos=True) for name in names for _ in range(2)]
        call = start_generating(worker, *prompts)
        next(call)

        [info] = [one.labels for one in samples(worker) if one.name == "vllm:lora_requests_info"]
        assert info["running_lora_adapters"].split(",") == names
        assert info["waiting_lora_adapters"].split(",") == names  # Each has a prompt to go.
        call.cancel()


@pytest.mark.unsanitized
def test_a_bias_for_every_token_of_a_large_vocabulary_is_kept_once(tmp_path):
    """A copy for each of these 1,024 choices would take 2.6 GB."""
    size = 128_000
    model = copy_fixture("llama/model", tmp_path / "model")
    widen_vocabulary(model, size)
    letter = json.loads((FIXTURES / "llama/model/tokenizer.json").read_text())["model"]["vocab"][
        "q"
    ]
    biases = {token: 100 if token == letter else -100 for token in reversed(range(size))}
    body = {"prompt": [[1]] * 8, "n": 128, "logit_bias": biases, "max_tokens": 1, "temperature": 0}

    with LocalWorker(model, HTTP, "--kv-tokens=4096", program=[*CAPPED, PROGRAM]) as worker:
        status, text = fetch(worker, "/v1/completions", body)
    assert status == 200, text
    assert [choice["text"] for choice in json.loads(text)["choices"]] == ["q"] * 1024
