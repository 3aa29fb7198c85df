"""Pooling requests share passes, the prefix cache, limits and metrics with those that generate."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from local_worker import LocalWorker
from polylora import pb
from support.calls import (
    Code,
    generate,
    is_empty,
    is_serving,
    last_logits,
    load,
    prompt,
    refused,
    wait_until,
)
from support.files import copy_fixture, edit_json, inline
from support.heads import HEADS
from support.pooling import (
    YES_NO_TEMPLATE,
    classify,
    embed,
    floats,
    post,
    refusal,
    rerank,
    same_bits,
    start_heads,
    step_values,
)
from support.web import HTTP, connect, metric

TEXT = "The quick brown fox jumps over the lazy dog. " * 2
TOKENS = list(range(5, 45))
HIDDEN, SCORES = "KIND_HIDDEN_STATE", "KIND_SCORES"


def test_rows_of_all_kinds_share_a_pass_and_keep_their_bits(causal):
    handles = causal.handles()
    kinds = [("generating", 0), ("features", HIDDEN), ("three-labels", SCORES), ("", 0)]
    kinds += [("one-label", SCORES), ("generating", SCORES)]
    rows = [
        pb.Row(sequence_id=index, adapter_handle=handles[name], tokens=TOKENS, kind=kind)
        for index, (name, kind) in enumerate(kinds)
    ]
    step = causal.client.step(rows, logits=True)
    causal.step(release_all=True)

    assert step.forward_passes == 1
    assert "score head" in step.rows[-1].message
    for (name, kind), result, logits in zip(kinds[:-1], step.rows, step.logits, strict=False):
        if kind:
            alone = step_values(causal, TOKENS, kind, name, cache_salt="alone")
            assert same_bits(floats(result.values), alone)
            assert not result.tokens
            assert np.isnan(logits).all()
        else:
            assert same_bits(logits, last_logits(causal, TOKENS, handles[name]))
            assert not result.values


def test_a_row_gives_values_for_each_of_its_outputs(causal):
    for kind in HIDDEN, SCORES:
        each = [step_values(causal, TOKENS[:end], kind, "three-labels") for end in (38, 39, 40)]
        together = step_values(causal, TOKENS, kind, "three-labels", output_count=3)

        assert same_bits(together, np.concatenate(each))
        assert step_values(causal, TOKENS, kind, "three-labels", no_output=True).size == 0


TASKS = [
    lambda worker, text: embed(worker, text, "sentence-mean"),
    lambda worker, text: embed(worker, text, "features"),
    lambda worker, text: classify(worker, text, "three-labels"),
    lambda worker, text: rerank(worker, "Who?", text, "one-label"),
    lambda worker, text: rerank(worker, "Who?", text, prompt_template=YES_NO_TEMPLATE),
]


def test_bits_depend_on_neither_batch_mates_nor_chunks_nor_the_cache(causal):
    texts = [TEXT, TEXT[:40], "One model", TEXT]
    alone = [np.concatenate([task(causal, [text]) for text in texts]) for task in TASKS]
    answer = prompt(TOKENS, adapter="generating", max_tokens=200, ignore_eos=True)
    [expected] = generate(causal, answer)
    flags = "--prefill-tokens=7", "--prefix-cache=off"

    with start_heads("causal", *flags) as busy, ThreadPoolExecutor(len(TASKS) + 1) as threads:
        answers = threads.submit(generate, busy, *[answer] * 4)
        together = list(threads.map(lambda task: task(busy, texts), TASKS))

        assert [one.tokens for one in answers.result()] == [expected.tokens] * 4
    assert all(map(same_bits, together, alone))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/embeddings", {"model": "features", "input": TEXT}),
        ("/classify", {"model": "three-labels", "input": TEXT}),
        ("/v1/rerank", {"model": "one-label", "query": TEXT, "documents": ["a"]}),
    ],
)
def test_the_prefix_cache_serves_a_repeat_within_its_salt_and_user(causal, path, body):
    scopes = [{}, {}, {"cache_salt": "other"}, {"user": "ann"}, {"user": "bob"}]
    replies = [post(causal, path, **body | {"cache_salt": path} | scope) for scope in scopes]
    usages = [reply["usage"] for reply in replies]
    results = [reply.get("data") or reply["results"] for reply in replies]
    whole_pages = (usages[0]["prompt_tokens"] - 1) // 16 * 16

    assert whole_pages > 0
    assert [one["prompt_tokens_details"]["cached_tokens"] for one in usages] == [
        0,
        whole_pages,
        0,
        0,
        0,
    ]
    assert results == [results[0]] * len(scopes)


def test_tokens_and_requests_are_counted_for_their_adapter():
    with start_heads("causal", "--log-requests", adapters=["one-label"]) as worker:
        classify(worker, [TOKENS, TOKENS[:5]], "one-label")
        worker.client.embed([TOKENS[:7]], adapter="one-label")
        worker.wait_for_log(r"/classify.*one-label.*prompt_tokens=45")
        worker.wait_for_log(r"Worker/Embed.*one-label.*prompt_tokens=7")

        assert metric(worker, "vllm:prompt_tokens_total") == 52
        assert metric(worker, "vllm:generation_tokens_total") == 0
        assert metric(worker, "polylora_adapter_prompt_tokens_total", adapter="one-label") == 52


def test_a_name_gets_the_head_and_the_fingerprint_of_its_current_version():
    with start_heads("causal", adapters=[]) as worker:
        versions = []
        for folder, labels in ("three-labels", 3), ("one-label", 1):
            files = inline(HEADS / "causal/adapters" / folder)
            versions.append(load(worker, "guard", files=files, replace=True).system_fingerprint)
            reply = post(worker, "/classify", model=f"guard@{versions[-1]}", input="a")

            assert (reply["data"][0]["num_classes"], reply["system_fingerprint"]) == (
                labels,
                versions[-1],
            )
        refusal(worker, "/classify", 404, model=f"guard@{versions[0]}", input="a")


def test_a_request_is_charged_to_the_budget_for_requests():
    fields = {"truncate_prompt_tokens": 8}

    with start_heads("causal", "--request-memory=8", adapters=[]) as worker:
        assert (
            "MiB" in refusal(worker, "/v1/embeddings", input="a " * 1_500_000, **fields)["message"]
        )
        with refused(Code.RESOURCE_EXHAUSTED, "needs more than the 8 MiB"):
            worker.client.embed("a " * 1_500_000, **fields)
        assert embed(worker, "a " * 1000, **fields).shape == (1, 40)


SLOW_INPUTS = [[3 + index, *[5] * 3999] for index in range(200)]


@pytest.fixture
def slow(tmp_path):
    """A worker that needs many thousands of passes for SLOW_INPUTS."""
    folder = copy_fixture("heads/causal/model", tmp_path / "model")
    edit_json(folder / "config.json", max_position_embeddings=4096)
    with LocalWorker(
        folder, HTTP, "--kv-tokens=8192", "--prefill-tokens=8", "--max-prompts=200", "--threads=1"
    ) as worker:
        yield worker


def send_slow_request(worker, count):
    connection = connect(worker)
    body = {"input": SLOW_INPUTS[:count], "model_token_ids": True}
    connection.request("POST", "/v1/embeddings", json.dumps(body))
    wait_until(lambda: not is_empty(worker))
    return closing(connection)


def test_a_client_that_leaves_cancels_its_inputs(slow):
    with send_slow_request(slow, len(SLOW_INPUTS)):
        pass
    wait_until(lambda: is_empty(slow))

    inputs = [pb.Input(tokens=pb.TokenIds(ids=ids)) for ids in SLOW_INPUTS]
    call = slow.stub.Embed.future(pb.EmbedRequest(inputs=inputs))
    wait_until(lambda: not is_empty(slow))
    call.cancel()
    wait_until(lambda: is_empty(slow))

    assert metric(slow, "vllm:prompt_tokens_total") < 4000 * len(SLOW_INPUTS)


def test_a_full_queue_asks_the_client_to_retry(slow):
    with send_slow_request(slow, len(SLOW_INPUTS)):
        refusal(slow, "/v1/embeddings", 429, input=["a"] * len(SLOW_INPUTS))
        with refused(Code.RESOURCE_EXHAUSTED, "queue"):
            slow.client.embed(["a"] * len(SLOW_INPUTS))


def test_a_drain_finishes_what_has_started_and_takes_no_more(slow):
    slow.step([pb.Row(tokens=[5])])  # A live sequence keeps the drain from ending.

    with send_slow_request(slow, 10) as connection:
        wait_until(
            lambda: slow.info().live_sequences > 1 or metric(slow, "vllm:prompt_tokens_total") > 1
        )
        slow.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_serving(slow.channel))

        assert len(json.load(connection.getresponse())["data"]) == 10
    refusal(slow, "/v1/embeddings", 503, input="a")
    with refused(Code.UNAVAILABLE):
        slow.client.embed("a")
