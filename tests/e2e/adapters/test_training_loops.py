"""What a trainer needs of its sampler: ids, logprobs, and which weights gave them."""

import json

import grpc
import pytest

from local_worker import LocalWorker
from polylora import pb, services
from support.calls import (
    Code,
    collect,
    generate,
    load,
    prompt,
    refused,
    start_generating,
    wait_until,
)
from support.files import copy_fixture, edit_json, inline
from support.golden import FIXTURES, log_softmax
from support.web import HTTP, events, fetch, metric

TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
ADAPTERS = FIXTURES / "llama/adapters"
SAMPLED = {"model": "a", "n": 2, "seed": 3, "max_tokens": 30, "return_token_ids": True}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    model = copy_fixture("llama/model", tmp_path_factory.mktemp("served") / "model")
    (model / "chat_template.jinja").write_text("{{ messages[0].content }}")
    edit_json(model / "config.json", max_position_embeddings=4096)
    flags = f"--adapter-dir={ADAPTERS}", "--served-model-name=base", "--threads=1"

    with LocalWorker(model, HTTP, *flags) as worker:
        yield worker


def post(worker, path, body):
    status, text = fetch(worker, path, body)
    assert status == 200, text
    return json.loads(text)


def sampled_by_grpc(worker, tokens):
    fields = {"adapter": "a", "max_tokens": 30, "logprobs": 0}
    draws = [pb.Sampling(temperature=1, seed=seed) for seed in (3, 4)]
    return generate(worker, *(prompt(tokens, sampling=each, **fields) for each in draws))


def joined_ids(chunks, index):
    choices = [
        choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index
    ]
    return [token for choice in choices for token in choice.get("token_ids", [])]


def test_a_completion_gives_ids_beside_logprobs(served):
    tokens = served.tokenize("The fox")
    answers = sampled_by_grpc(served, tokens)
    whole = post(served, TEXT, SAMPLED | {"prompt": "The fox", "logprobs": 0})["choices"]
    chunks = events(served, TEXT, SAMPLED | {"prompt": "The fox"})

    for index, (choice, answer) in enumerate(zip(whole, answers, strict=True)):
        logprobs = [each.logprob for each in answer.logprobs]
        assert (choice["prompt_token_ids"], choice["token_ids"]) == (tokens, answer.tokens)
        assert choice["logprobs"]["token_logprobs"] == pytest.approx(logprobs, rel=1e-7)
        assert joined_ids(chunks, index) == answer.tokens

        first, *rest = [
            each["choices"][0] for each in chunks if each["choices"][0]["index"] == index
        ]
        assert first["prompt_token_ids"] == tokens
        assert not any("prompt_token_ids" in each for each in rest)


def test_a_chat_has_its_prompts_ids_once(served):
    body = SAMPLED | {"messages": [{"role": "user", "content": "The fox"}]}
    tokens = served.client.tokenize("The fox", special_tokens=False)
    expected = [answer.tokens for answer in sampled_by_grpc(served, tokens)]
    whole = post(served, CHAT, body)
    first, *rest = events(served, CHAT, body)

    assert whole["prompt_token_ids"] == first["prompt_token_ids"] == tokens
    assert not any("prompt_token_ids" in chunk for chunk in rest)
    assert [choice["token_ids"] for choice in whole["choices"]] == expected
    assert [joined_ids(rest, index) for index in (0, 1)] == expected


def test_generate_gives_the_references_logprobs(served, golden):
    row = golden["a"]
    asked, unasked = generate(
        served,
        prompt(row.prompt, adapter="a", max_tokens=2, logprobs=5),
        prompt(row.prompt, adapter="a", max_tokens=2),
    )
    expected = log_softmax(row.logits[0])
    first = asked.logprobs[0]

    assert ([each.token for each in asked.logprobs], unasked.logprobs) == (asked.tokens, [])
    assert list(first.top_tokens) == (-expected).argsort()[:5].tolist()
    assert first.top_logprobs == pytest.approx(expected[first.top_tokens], abs=1e-4)
    assert first.logprob == pytest.approx(expected[first.token], abs=1e-4)
    with refused(Code.INVALID_ARGUMENT, "20"):
        generate(served, prompt([5], logprobs=21))


def test_a_client_that_is_far_behind_gets_its_logprobs_in_small_messages(served):
    before = metric(served, "polylora_answers_total", finish="length")
    request = pb.GenerateRequest(
        prompts=[prompt([5], max_tokens=2000, ignore_eos=True, logprobs=20)]
    )
    small_window = [("grpc.http2.bdp_probe", 0), ("grpc.enable_http_proxy", 0)]

    with grpc.insecure_channel(served.address, small_window) as channel:
        call = services.WorkerStub(channel).Generate(request)
        wait_until(lambda: metric(served, "polylora_answers_total", finish="length") > before)
        responses = list(call)

    assert max(len(response.logprobs) for response in responses) == 256
    assert all([each.token for each in one.logprobs] == one.tokens for one in responses)
    assert len(collect(responses, 1)[0].tokens) == 2000


def test_every_answer_says_which_weights_made_it(served):
    def fingerprints(model, adapter):
        body = {"model": model, "max_tokens": 2}
        chat = body | {"messages": [{"role": "user", "content": "a"}]}
        listed = json.loads(fetch(served, "/v1/models")[1])["data"]
        objects = [
            post(served, TEXT, body | {"prompt": "a"}),
            post(served, CHAT, chat),
            post(served, "/v1/responses", {"model": model, "input": "a", "max_output_tokens": 2}),
            *events(served, TEXT, body | {"prompt": "a"}),
            *events(served, CHAT, chat),
            json.loads(fetch(served, f"/v1/models/{model}")[1]),
            *(each for each in listed if each["id"] == model),
        ]
        pieces = start_generating(served, prompt([5], adapter=adapter, max_tokens=3))
        return {each["system_fingerprint"] for each in objects} | {
            piece.system_fingerprint for piece in pieces
        }

    assert fingerprints("base", "") == {served.info().model_digest[:16]}
    assert json.loads(fetch(served, "/v1/models/rank-1")[1])["system_fingerprint"] is None
    for source in "half", "b":
        digest = load(served, "policy", files=inline(ADAPTERS / source), replace=True).digest
        assert fingerprints("policy", "policy") == {digest[:16]}


def test_an_answer_and_a_replay_keep_the_version_that_they_began_with(served):
    old = load(served, "swapped", files=inline(ADAPTERS / "rslora"))
    row = pb.Row(sequence_id=1, adapter_handle=old.handle, tokens=range(5, 25))
    before = served.client.step([row], logits=True).logits
    call = start_generating(served, prompt([5], adapter="swapped", max_tokens=500, ignore_eos=True))
    first = next(call)

    load(served, "swapped", files=inline(ADAPTERS / "up_proj"), replace=True)
    assert {piece.system_fingerprint for piece in (first, *call)} == {old.digest[:16]}
    assert (served.client.step([row], logits=True).logits == before).all()

    row.sequence_id = 2
    assert served.step([row], release=[1]).rows[0].code == Code.NOT_FOUND.value[0]
