"""Ten times the demand that a worker has room for, with everything else going on meanwhile."""

import json
import random
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import grpc
import pytest

from polylora import pb, services
from support.calls import (
    Code,
    collect,
    generate,
    is_empty,
    load,
    prompt,
    refused,
    start_generating,
    unload,
    wait_until,
)
from support.files import make_variants
from support.golden import start_fixture
from support.web import HTTP, connect, fetch, metric

ADAPTERS = 30
RESIDENT = 3
KV_TOKENS = 256
CLIENTS = 16  # Each has three prompts of 90 tokens on average: 17 pools in all.
ROUNDS = 5
NO_PROXY = ("grpc.enable_http_proxy", 0)


def descriptors(worker):
    return len(list(Path(f"/proc/{worker.process.pid}/fd").iterdir()))


def make_prompt(number, adapter):
    """Many start alike."""
    generator = random.Random(number)
    tokens = [7 + number % 2] * generator.randrange(60) + generator.choices(range(300), k=20)
    sampling = pb.Sampling(temperature=number % 3, seed=number)
    return prompt(
        tokens,
        adapter=adapter,
        sampling=sampling,
        max_tokens=40,
        ignore_eos=True,
        priority=number % 4,
    )


class Storm:
    def __init__(self, worker):
        self.worker = worker
        self.finished = []  # (prompt number, the adapters that it may have had, tokens)
        self.endings = []
        self.is_over = threading.Event()

    def generate(self, seed):
        generator = random.Random(seed)

        for _ in range(ROUNDS):
            numbers = generator.sample(range(12), 3)
            names = generator.choices(["", *["moving"] * 4, *map(str, range(ADAPTERS))], k=3)
            prompts = list(map(make_prompt, numbers, names))
            fate = generator.choice(["cancel", "cancel later", "deadline", *["finish"] * 4])
            timeout = generator.uniform(0, 0.05) if fate == "deadline" else 600
            call = start_generating(self.worker, *prompts, timeout=timeout)

            with suppress(grpc.RpcError, StopIteration):
                if fate == "cancel later":
                    next(call)
                if fate.startswith("cancel"):
                    call.cancel()
                else:
                    for number, name, answer in zip(numbers, names, collect(call, 3), strict=True):
                        assert answer.last.message == ""
                        self.finished.append(
                            (number, "01" if name == "moving" else [name], answer.tokens)
                        )
            self.endings.append(call.code())

    def churn(self):
        generator = random.Random(0)

        while not self.is_over.wait(0.002):
            load(self.worker, "moving", path=generator.choice("01"), replace=True)
            if generator.random() < 0.3:
                unload(self.worker, "moving")

    def step(self):
        """A scheduler that decodes beside it all, and repeats a row that found no room."""
        wanted = make_prompt(0, "2")
        handle = load(self.worker, "2", path="2").handle
        tokens, length = list(wanted.tokens.ids), 0

        while len(tokens) < len(wanted.tokens.ids) + wanted.max_tokens:
            row = pb.Row(adapter_handle=handle, position=length, tokens=tokens[length:])
            [result] = self.worker.step([row]).rows
            assert result.code in (0, Code.RESOURCE_EXHAUSTED.value[0])
            assert result.length >= length, "a Step sequence was preempted"
            if result.code == 0:
                tokens, length = [*tokens, result.token], result.length

        self.worker.step(release_all=True)
        self.finished.append((0, ["2"], tokens[len(wanted.tokens.ids) :]))

    def hang_up(self):
        for number in range(20):
            body = {
                "prompt": [5] * 30,
                "model": str(number),
                "max_tokens": 200,
                "stream": number % 2 == 0,
            }
            with closing(connect(self.worker)) as connection:
                connection.request("POST", "/v1/completions", json.dumps(body))
                assert fetch(self.worker, "/metrics")[0] == 200

    def run(self):
        with ThreadPoolExecutor(CLIENTS + 3) as pool:
            churning = pool.submit(self.churn)
            tasks = [pool.submit(self.generate, seed) for seed in range(CLIENTS)]
            try:
                for task in [*tasks, pool.submit(self.step), pool.submit(self.hang_up)]:
                    task.result()
            finally:
                self.is_over.set()
            churning.result()


@pytest.mark.parametrize("cache", ["on", "off"])
def test_every_answer_equals_its_solo_run_and_nothing_is_left(shared_worker, tmp_path, cache):
    make_variants(tmp_path, ADAPTERS)
    budget = (RESIDENT + 0.01) * shared_worker.info().adapters[0].size_bytes / 2**20
    folder = f"--adapter-dir={tmp_path}"
    flags = (
        HTTP,
        folder,
        f"--adapter-memory={budget}",
        f"--prefix-cache={cache}",
        "--prefill-tokens=50",
    )

    with start_fixture("llama", *flags, adapters=[], kv_tokens=KV_TOKENS) as worker:
        worker.info()
        at_first = descriptors(worker)
        storm = Storm(worker)
        storm.run()

        wait_until(lambda: descriptors(worker) == at_first)
        wait_until(lambda: is_empty(worker) and metric(worker, "vllm:num_requests_waiting") == 0)
        for name in worker.handles().keys() - {""}:
            unload(worker, name)
        wait_until(lambda: metric(worker, "polylora_adapter_memory_bytes") == 0)

        assert metric(worker, "polylora_preemptions_total") > 0
        assert metric(worker, "polylora_adapter_reloads_total") > ADAPTERS
        assert metric(worker, "polylora_answers_total", finish="error") == 0
        assert (metric(worker, "polylora_cached_tokens_total") > 0) == (cache == "on")

    endings = Counter(storm.endings)
    assert endings.total() == CLIENTS * ROUNDS
    assert endings.keys() <= {Code.OK, Code.CANCELLED, Code.DEADLINE_EXCEEDED, Code.NOT_FOUND}
    assert min(endings[Code.OK], endings[Code.CANCELLED]) > CLIENTS / 2

    with start_fixture("llama", folder, "--prefix-cache=off", adapters=[]) as solo:
        for number, names, tokens in storm.finished:
            assert tokens in [generate(solo, make_prompt(number, name))[0].tokens for name in names]


def test_a_lower_priority_number_goes_first():
    """What each finds in the cache tells which ran before it."""
    prompts = [
        prompt([5] * size, max_tokens=1, priority=each)
        for size, each in ((81, 5), (17, -3), (49, 0))
    ]

    with start_fixture("llama", "--max-step-rows=1", adapters=[]) as worker:
        assert [answer.last.cached_tokens for answer in generate(worker, *prompts)] == [48, 0, 16]


def test_a_step_gets_its_share_of_a_pool_that_generate_has_filled():
    long = [prompt([token] * 112, max_tokens=16, ignore_eos=True) for token in range(5, 205)]

    with start_fixture("llama", adapters=[], kv_tokens=256) as worker:
        call = start_generating(worker, *long)
        next(call)
        assert worker.step([pb.Row(tokens=[4] * 100)]).rows[0].message == ""
        call.cancel()


def test_clients_that_stop_reading_hold_nothing_up():
    body = {
        "prompt": [5],
        "n": 8,
        "max_tokens": 250,
        "ignore_eos": True,
        "logprobs": 20,
        "stream": True,
    }

    scored = [prompt([5] * 256, prompt_logprobs=20, prompt_only=True, priority=-1)] * 4
    request = pb.GenerateRequest(prompts=[*scored, *[prompt([5], ignore_eos=True)] * 8])
    small_window = [("grpc.http2.lookahead_bytes", 1024), ("grpc.http2.bdp_probe", 0)]

    with (
        start_fixture("llama", HTTP, adapters=[], kv_tokens=512) as worker,
        grpc.insecure_channel(worker.address, [*small_window, NO_PROXY]) as channel,
    ):
        unread = services.WorkerStub(channel).Generate(request)
        with closing(connect(worker)) as connection:
            connection.connect()
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            connection.request("POST", "/v1/completions", json.dumps(body))

            wait_until(lambda: metric(worker, "polylora_answers_total", finish="length") == 20)
            assert is_empty(worker)
            assert generate(worker, prompt([6], max_tokens=1))[0].tokens
        responses = list(unread)

    assert [len(answer.tokens) for answer in collect(responses, 12)] == [0] * 4 + [255] * 8

    # The scores outgrow even HTTP/2's first window, so the sender was stuck before any answer.
    assert sum(response.ByteSize() for response in responses if not response.tokens) > 2 * 65535
    assert [len(response.tokens) for response in responses if response.tokens] == [255] * 8


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_a_waiting_request_can_leave(stream):
    body = {"prompt": [5], "n": 2, "stream": stream}

    with start_fixture("llama", HTTP, "--max-prompts=3", adapters="a", kv_tokens=32) as worker:
        worker.step([pb.Row(tokens=[4] * 32)])
        waiting = start_generating(worker, prompt([5], adapter="a"))

        with closing(connect(worker)) as connection:
            connection.request("POST", "/v1/completions", json.dumps(body))
            wait_until(lambda: metric(worker, "vllm:num_requests_waiting") == 3)

            status, text = fetch(worker, "/v1/completions", body)
            assert (status, json.loads(text)["error"]["type"]) == (429, "rate_limit_error")
            with refused(Code.RESOURCE_EXHAUSTED, "queue is full"):
                generate(worker, prompt([5]))

        unload(worker, "a")
        waiting.cancel()
        wait_until(lambda: metric(worker, "polylora_answers_total", finish="cancelled") == 3)
        assert metric(worker, "polylora_adapter_memory_bytes") == 0

        # It also stops cleanly with one still waiting.
        lingering = connect(worker)
        lingering.request("POST", "/v1/completions", json.dumps(body))
        wait_until(lambda: metric(worker, "vllm:num_requests_waiting") == 2)
    lingering.close()
