"""No caller keeps another from pages, rows or the queue, and its work ends with it."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest

from local_worker import BUILD, LocalWorker
from polylora import logits_of, pb
from support.calls import (
    Code,
    generate,
    is_empty,
    last_logits,
    load,
    prompt,
    refused,
    start_generating,
    wait_until,
)
from support.files import make_variants
from support.golden import start_fixture
from support.web import HTTP, connect, metric, samples
from tiny import TINY, make_model, widen_vocabulary

PATIENCE = 60  # Seconds for what takes a few, and would never happen if the worker were unfair.

# With 128,000 tokens, each of its masks takes tens of milliseconds.
COSTLY_GRAMMAR = 'root ::= Regex(".{0,2000}")'


def with_stand_in(folder, *flags, seconds=0.001):
    """A worker with a long context and adapters "0" to "2", whose passes compute nothing."""
    make_variants(folder / "adapters", 3)
    return LocalWorker(
        make_model(folder),
        "--device=cuda",
        "--kv-tokens=65536",
        f"--adapter-dir={folder / 'adapters'}",
        HTTP,
        *flags,
        program=[BUILD / "bench/polylora-stand-in"],
        environment={"STAND_IN_SECONDS": str(seconds)},
    )


def endless(adapter):
    return prompt([5], adapter=adapter, ignore_eos=True)


def test_a_short_prompt_waits_for_at_most_one_answer_of_a_backlog(tmp_path):
    def long_prompt(adapter, number):
        return prompt([3 + number] * 34_000, adapter=adapter, max_tokens=200, ignore_eos=True)

    backlog = [long_prompt("0", number) for number in range(30)]
    others = long_prompt("2", 0), prompt([5] * 64, adapter="1", max_tokens=8, ignore_eos=True)
    ended = []

    with with_stand_in(tmp_path) as worker:
        call = start_generating(worker, *backlog, *others)
        while not {30, 31} <= set(ended):
            response = next(call)
            ended += [response.index] if response.finish else []
        call.cancel()

    assert ended.index(31) <= 1
    assert ended.index(30) <= 3


def test_every_running_answer_goes_on_when_another_adapter_takes_half_of_the_rows(tmp_path):
    rows = 128

    with with_stand_in(tmp_path, "--speculate=off") as worker:
        first = start_generating(worker, *[endless("0")] * rows, timeout=PATIENCE)
        wait_until(lambda: metric(worker, "vllm:num_requests_running") == rows)
        second = start_generating(worker, *[endless("1")] * rows)
        wait_until(lambda: metric(worker, "vllm:num_requests_running") == rows + rows // 2)

        # No answer has more tokens than there were passes.
        passes = metric(worker, "polylora_forward_pass_seconds_count")
        counts = [0] * rows
        while min(counts) < passes + 20:
            response = next(first)
            counts[response.index] += len(response.tokens)
        first.cancel()
        second.cancel()


def test_one_adapter_that_fills_the_queue_is_refused_alone(tmp_path):
    with with_stand_in(tmp_path, seconds=0.005) as worker:
        flood = start_generating(worker, *[endless("0")] * 2048)
        next(flood)

        with refused(Code.RESOURCE_EXHAUSTED, "the queue is full"):
            generate(worker, prompt([5], adapter="0", max_tokens=1))
        for adapter in "1", "":
            assert len(generate(worker, prompt([5], adapter=adapter, max_tokens=1))[0].tokens) == 1
        flood.cancel()


def fill_pool(worker, owner, handle=0):
    """With sequences 0 to 3, of 64 tokens each, which it gives."""
    texts = [[10 + number, *range(20, 83)] for number in range(4)]
    for number, tokens in enumerate(texts):
        for start in 0, 32:
            row = pb.Row(sequence_id=number, adapter_handle=handle, position=start)
            row.tokens.extend(tokens[start : start + 32])
            assert worker.step([row], owner=owner).rows[0].message == ""
    assert worker.info().free_pages == 0
    return texts


def complete(worker, tokens, **fields):
    with closing(connect(worker)) as connection:
        connection.timeout = PATIENCE
        body = {"prompt": tokens, "max_tokens": 8} | fields
        connection.request("POST", "/v1/completions", json.dumps(body))
        return connection.getresponse().status


def test_a_silent_scheduler_gives_way_and_can_still_go_on():
    """One worker has a scheduler that falls silent, and the other one that goes on sending."""
    flags = HTTP, "--max-step-tokens=48"

    with (
        start_fixture("llama", *flags, adapters="a", kv_tokens=256) as silent,
        start_fixture("llama", *flags, adapters="a", kv_tokens=256) as live,
        ThreadPoolExecutor() as pool,
    ):
        handle = silent.handles()["a"]
        fill_pool(live, "scheduler", handle)
        fill_pool(silent, "scheduler", handle)
        waiting, served = (pool.submit(complete, each, [5] * 100) for each in (live, silent))

        while not served.done():
            assert live.step(owner="scheduler").free_pages == 0
            time.sleep(0.1)
        assert (served.result(), waiting.done()) == (200, False)

        # A rewind, and a row past the end. Some of their pages were overwritten meanwhile.
        rows = [
            pb.Row(sequence_id=0, adapter_handle=handle, position=60, tokens=[7]),
            pb.Row(sequence_id=1, adapter_handle=handle, position=63, tokens=[8]),
            pb.Row(sequence_id=2, adapter_handle=handle, position=65, tokens=[9]),
        ]
        replayed, kept = (
            each.step(rows, owner="scheduler", output="OUTPUT_LOGITS") for each in (silent, live)
        )
        assert replayed.rows == kept.rows
        assert [row.length for row in replayed.rows] == [61, 64, 64]
        np.testing.assert_array_equal(logits_of(replayed), logits_of(kept))
        assert replayed.forward_passes > kept.forward_passes == 1

        # A prompt is owed half of the pool, so the scheduler cannot take back what it releases.
        new = pb.Row(sequence_id=4, tokens=[5])
        [row] = live.step([new], owner="scheduler", release=[3]).rows
        assert (row.code, "a prompt is waiting" in row.message) == (8, True)
        live.step(owner="scheduler", release=[2])
        assert waiting.result() == 200

        for each in silent, live:
            each.step(owner="scheduler", release_all=True)
            assert is_empty(each)


def test_a_silent_scheduler_gives_up_adapter_memory_and_its_successor_gets_pages(tmp_path):
    make_variants(tmp_path, 2)
    with start_fixture("llama", f"--adapter-dir={tmp_path}", adapters=[]) as worker:
        size = load(worker, "0", path="0").size_bytes
    flags = HTTP, f"--adapter-dir={tmp_path}", f"--adapter-memory={1.5 * size / 2**20}"

    with (
        start_fixture("llama", *flags, adapters=[]) as first,
        start_fixture("llama", adapters=[], kv_tokens=256) as second,
    ):
        fill_pool(second, "dead")
        load(first, "1", path="1")
        handle = load(first, "0", path="0").handle
        expected = last_logits(first, [5, 6, 7], handle)
        first.step([pb.Row(adapter_handle=handle, tokens=[5, 6])], owner="slow")

        assert complete(first, [5], model="1") == 200
        row = pb.Row(adapter_handle=handle, position=2, tokens=[7])
        response = first.step([row], owner="slow", output="OUTPUT_LOGITS")
        np.testing.assert_array_equal(logits_of(response)[0], expected)

        assert second.step([pb.Row(tokens=[5])], owner="restarted").rows[0].message == ""


def requests_served(worker):
    return sum(
        sample.value
        for sample in samples(worker)
        if sample.name == "polylora_requests_total" and sample.labels["route"] == "/v1/completions"
    )


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    model = make_model(tmp_path_factory.mktemp("wide"))
    widen_vocabulary(model, 128_000)
    return model


@pytest.fixture(scope="module")
def wide(wide_model):
    adapters = [f"--adapter={name}={TINY / 'adapters' / name}" for name in "ab"]

    with LocalWorker(wide_model, "--kv-tokens=16384", "--threads=1", *adapters) as worker:
        yield worker


def constrained(adapter, max_tokens, **constraint):
    sampling = {"temperature": 1, "seed": 0}
    fields = {"adapter": adapter, "max_tokens": max_tokens, "ignore_eos": True}
    return prompt([5], sampling=sampling, **fields, **constraint)


def tokens_beside(worker, visitor, crowd):
    """Count the crowd's tokens until the visitor's answer ends."""
    count = 0

    with closing(worker.client.generate(visitor, *crowd)) as pieces:
        for piece in pieces:
            if piece.index == 0 and piece.finish:
                assert piece.finish != piece.FINISH_ERROR, piece.message
                return count
            count += len(piece.tokens) if piece.index > 0 else 0


@pytest.mark.unsanitized
def test_one_adapters_many_costly_masks_do_not_starve_anothers(wide):
    """With one queue for all, the crowd would get 16 tokens for each of the visitor's."""
    crowd = [constrained("a", 500, grammar=COSTLY_GRAMMAR)] * 16
    assert tokens_beside(wide, constrained("b", 10, grammar=COSTLY_GRAMMAR), crowd) < 100


@pytest.mark.unsanitized
def test_an_email_address_does_not_wait_for_anothers_patterns(wide):
    line = json.dumps({"type": "string", "pattern": "^.{1,500}$"})
    email = json.dumps({"type": "string", "format": "email"})
    crowd = [constrained("a", 500, json_schema=line)] * 16

    before = wide.processor_seconds()
    tokens_beside(wide, constrained("b", 40, json_schema=email), crowd)
    assert wide.processor_seconds() < before + 10


@pytest.mark.unsanitized
def test_one_adapters_slow_compiles_leave_room_for_anothers(wide):
    """Each of these grammars takes all the time that a compile may have."""
    grammars = [f'root ::= "{number}"' + " [a-zA-Z] [^0]" * 2000 for number in range(12)]
    before = wide.processor_seconds()

    with ExitStack() as stack:
        for grammar in grammars:
            request = pb.GenerateRequest(prompts=[constrained("a", 1, grammar=grammar)])
            stack.callback(wide.stub.Generate(request).cancel)
        wait_until(lambda: wide.processor_seconds() > before + 0.5)

        [answer] = generate(wide, constrained("b", 9, grammar='root ::= "yes"'))
        assert answer.text == "yes"

        # Waiting for a place would have taken 10 s of every compile that was running.
        assert wide.processor_seconds() < before + 10


@pytest.mark.unsanitized
@pytest.mark.parametrize(("prompts", "choices"), [(8, 128), (1024, 1)])
def test_costly_masks_end_with_their_caller(wide_model, prompts, choices):
    """There are 1,024 masks for every token."""
    body = {"prompt": [[5]] * prompts, "n": choices, "max_tokens": 2000, "ignore_eos": True}
    body |= {"structured_outputs": {"grammar": COSTLY_GRAMMAR}}

    with LocalWorker(wide_model, HTTP, "--kv-tokens=65536", "--threads=1") as worker:
        assert complete(worker, [5], structured_outputs=body["structured_outputs"]) == 200
        before = worker.processor_seconds()
        with closing(connect(worker)) as connection:
            connection.request("POST", "/v1/completions", json.dumps(body))
            wait_until(lambda: worker.processor_seconds() > before + 0.5)

        # The request is counted once its thread has ended, and all its masks with it.
        before = worker.processor_seconds()
        wait_until(lambda: requests_served(worker) == 2 or worker.processor_seconds() > before + 5)
        assert requests_served(worker) == 2
        assert is_empty(worker)

        worker.process.send_signal(signal.SIGTERM)
        assert worker.process.wait(PATIENCE) == 0
