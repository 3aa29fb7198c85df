"""The OpenAI API, through OpenAI's own client."""

import json
from collections import Counter

import numpy as np
import openai
import pytest

from local_worker import LocalWorker
from polylora import pb
from support.calls import detokenize, generate, last_logits, prompt, render
from support.files import copy_fixture
from support.golden import FIXTURES
from support.web import HTTP, events, fetch, openai_client

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Grüße"}]
GREEDY = {"temperature": 0, "max_tokens": 24, "extra_body": {"ignore_eos": True}}
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}{{ 'tool_calls' in m }}: {{ m.content }}{% endfor %}"
    "{{ mood }}"
)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    model = copy_fixture("llama/model", tmp_path_factory.mktemp("served") / "model")
    (model / "chat_template.jinja").write_text(TEMPLATE)
    flags = "--served-model-name=org/base", f"--adapter-dir={FIXTURES / 'llama/adapters'}"

    with LocalWorker(model, HTTP, "--kv-tokens=4096", *flags) as worker:
        yield worker
    assert "Grüße" not in worker.log


@pytest.fixture(scope="module")
def client(served):
    with openai_client(served) as opened:
        yield opened


def over_grpc(worker, tokens, **fields):
    return generate(worker, prompt(tokens, max_tokens=24, ignore_eos=True, **fields))[0]


@pytest.mark.parametrize("name", ["", "a", "b"])
def test_the_model_picks_the_adapter(served, client, golden, name):
    row = golden[name]
    options = GREEDY | {"max_tokens": len(row.greedy), "model": name or "org/base"}
    result = client.completions.create(prompt=row.tokens, **options)

    assert (result.object, result.model) == ("text_completion", options["model"])
    assert result.choices[0].text == detokenize(served, row.greedy)
    assert result.choices[0].finish_reason == "length"
    assert result.usage.prompt_tokens == len(row.tokens)
    assert result.usage.total_tokens == len(row.tokens) + len(row.greedy)


def test_a_chat_streamed_and_whole(served, client):
    tokens = render(served, MESSAGES).tokens
    expected = over_grpc(served, tokens, adapter="a").text
    whole = client.chat.completions.create(model="a", messages=MESSAGES, **GREEDY)
    assert (whole.choices[0].message.role, whole.choices[0].message.content) == (
        "assistant",
        expected,
    )
    assert whole.usage.prompt_tokens_details.cached_tokens == (len(tokens) - 1) // 16 * 16 > 0

    chunks = list(
        client.chat.completions.create(model="a", messages=MESSAGES, stream=True, **GREEDY)
    )
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == expected
    assert chunks[0].choices[0].delta.role == "assistant"
    assert (chunks[-1].choices[0].finish_reason, chunks[-1].usage) == ("length", whole.usage)
    assert {(chunk.id, chunk.object) for chunk in chunks} == {
        (chunks[0].id, "chat.completion.chunk")
    }

    options = {"stream_options": {"include_usage": True}, "stop": expected[-3:]}
    with client.chat.completions.stream(model="a", messages=MESSAGES, **GREEDY | options) as stream:
        [choice] = stream.get_final_completion().choices
    assert (choice.message.content, choice.finish_reason) == (
        expected.split(expected[-3:])[0],
        "stop",
    )


@pytest.fixture(params=["completions", "chat/completions"])
def stream_with(request, served):
    """Streams two choices of six tokens. Gives the chunks, and the usage without a stream."""
    path = f"/v1/{request.param}"
    body = {"n": 2, "max_tokens": 6, "ignore_eos": True, "seed": 1, "logprobs": 0, "prompt": "Hi"}
    if "chat" in path:
        body |= {"prompt": None, "logprobs": True, "messages": MESSAGES}
    fetch(served, path, body)  # From now on, as many tokens are cached each time.
    usage = json.loads(fetch(served, path, body)[1])["usage"]

    assert usage["completion_tokens"] == 12
    return lambda options: (events(served, path, body | {"stream_options": options}), usage)


@pytest.mark.parametrize("options", [None, {}, {"include_usage": None}, {"include_usage": True}])
def test_a_stream_has_its_usage_once_in_its_last_chunk(stream_with, options):
    (*others, last), usage = stream_with(options)

    assert [chunk["usage"] for chunk in others] == [None] * len(others)
    assert last["usage"] == usage
    assert all(chunk["choices"] for chunk in others)
    assert (last["choices"] == []) == (options == {"include_usage": True})


@pytest.mark.parametrize("continuous", [False, True])
def test_a_stream_without_usage(stream_with, continuous):
    chunks, _ = stream_with({"include_usage": False, "continuous_usage_stats": continuous})
    assert all(chunk["choices"] and chunk["usage"] is None for chunk in chunks)


def test_continuous_usage_counts_each_choice_as_in_vllm(stream_with):
    (*chunks, last), usage = stream_with({"include_usage": True, "continuous_usage_stats": True})
    counts = {0: [], 1: []}

    for chunk in chunks:
        [choice], so_far = chunk["choices"], chunk["usage"]
        counts[choice["index"]].append(so_far["completion_tokens"])
        assert so_far["prompt_tokens"] == usage["prompt_tokens"]
        assert so_far["total_tokens"] == so_far["prompt_tokens"] + so_far["completion_tokens"]

    for numbers in counts.values():
        assert numbers == sorted(set(numbers))
        assert numbers[-1] == 6
    assert (last["choices"], last["usage"]) == ([], usage)


def test_the_librarys_stream_helper_arrives_at_the_whole_response(client):
    options = {"model": "a", "messages": MESSAGES, "n": 5, "seed": 3, "max_tokens": 4}
    options |= {"logprobs": True, "top_logprobs": 2, "extra_body": {"ignore_eos": True}}
    whole = client.chat.completions.create(**options)

    with client.chat.completions.stream(**options) as stream:
        chunks = [event.chunk.to_dict() for event in stream if event.type == "chunk"]
        joined = stream.current_completion_snapshot

    for index, (actual, expected) in enumerate(zip(joined.choices, whole.choices, strict=True)):
        assert chunks[index]["choices"] == [
            {
                "index": index,
                "delta": {"role": "assistant", "content": "", "refusal": None},
                "logprobs": {"content": [], "refusal": None},
                "finish_reason": None,
            }
        ]
        assert len(actual.logprobs.content) == 4
        assert actual.logprobs.to_dict() == expected.logprobs.to_dict()
        assert actual.message.content == expected.message.content
        assert actual.message.role == "assistant"


def test_messages_as_clients_send_them(served, client):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    messages = [
        {"role": "developer", "content": parts},
        {"role": "assistant", "content": None, "tool_calls": None, "refusal": None},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "No"}]},
    ]
    options = GREEDY | {"extra_body": {"ignore_eos": True, "chat_template_kwargs": {"mood": "!"}}}
    result = client.chat.completions.create(model="org/base", messages=messages, **options)
    tokens = served.tokenize("systemFalse: a\nbassistantFalse: assistantFalse: No!")[1:]
    assert result.choices[0].message.content == over_grpc(served, tokens).text


def test_seeds_choices_and_batches(served, client):
    options = GREEDY | {"temperature": 1.5, "top_p": 0.9, "seed": -7, "n": 3}
    result = client.completions.create(model="a", prompt=["One", "Two two"], **options)
    expected = [
        over_grpc(
            served,
            served.tokenize(text),
            adapter="a",
            sampling=pb.Sampling(temperature=1.5, top_p=0.9, seed=2**64 - 7 + choice),
        ).text
        for text in ("One", "Two two")
        for choice in range(3)
    ]

    assert [(choice.index, choice.text) for choice in result.choices] == list(enumerate(expected))
    assert len(set(expected)) == 6
    assert result.usage.prompt_tokens == len(served.tokenize("One") + served.tokenize("Two two"))

    texts = [""] * 6
    for chunk in client.completions.create(
        model="a", prompt=["One", "Two two"], stream=True, **options
    ):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert texts == expected


def test_logprobs_against_transformers(served, client, golden):
    row = golden["a"]
    logits = row.logits[-1].astype(np.float64)
    expected = np.sort(logits - np.log(np.exp(logits).sum()))[::-1]
    result = client.completions.create(model="a", prompt=row.tokens, logprobs=5, **GREEDY)
    logprobs = result.choices[0].logprobs

    assert len(logprobs.tokens) == len(logprobs.text_offset) == 24
    assert logprobs.token_logprobs[0] == pytest.approx(expected[0], abs=1e-4)
    assert list(logprobs.top_logprobs[0].values()) == pytest.approx(expected[:5], abs=1e-4)


def test_logprobs_of_a_chat_spell_its_text(client):
    options = GREEDY | {"model": "b", "messages": MESSAGES, "logprobs": True, "top_logprobs": 3}
    [choice] = client.chat.completions.create(
        logit_bias={0: -100, 1: -100, 2: -100}, **options
    ).choices
    entries = choice.logprobs.content

    assert (
        b"".join(bytes(entry.bytes) for entry in entries).decode(errors="replace")
        == choice.message.content
    )
    assert {len(entry.top_logprobs) for entry in entries} == {3}

    chunks = client.chat.completions.create(
        stream=True, logit_bias={0: -100, 1: -100, 2: -100}, **options
    )
    assert [entry for chunk in chunks for entry in chunk.choices[0].logprobs.content] == entries

    [ending] = client.chat.completions.create(
        **options | {"extra_body": {}, "logit_bias": {2: 100}}
    ).choices
    assert (ending.message.content, ending.finish_reason) == ("", "stop")
    assert ending.logprobs.content[0].token != ""


@pytest.mark.parametrize(
    ("presence", "frequency", "repetition"), [(2, 0, 1), (0, -2, 1), (-1, 0.4, 1.7)]
)
def test_penalties_follow_their_definitions(served, client, presence, frequency, repetition):
    start = list(range(3, 120))
    tokens = []
    for _ in range(24):
        logits = last_logits(served, start + tokens).copy()
        logits[77] += 6
        for token in {*start, *tokens}:
            logits[token] *= repetition if logits[token] < 0 else 1 / repetition
        for token, count in Counter(tokens).items():
            logits[token] -= presence + frequency * count
        tokens.append(int(logits.argmax()))

    options = GREEDY | {"model": "org/base", "prompt": start, "logit_bias": {77: 6}}
    plain = client.completions.create(**options).choices[0].text
    options["extra_body"] = {"ignore_eos": True, "repetition_penalty": repetition}
    result = client.completions.create(
        presence_penalty=presence, frequency_penalty=frequency, **options
    )
    assert result.choices[0].text == detokenize(served, tokens) != plain


TOOL = {"type": "function", "function": {"name": "f"}}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tools", {"name": "f"}),
        ("tool_choice", "required"),
        ("response_format", {"type": "json_schema", "json_schema": {"name": "s"}}),
        ("guided_whitespace_pattern", " "),
        ("best_of", 2),
        ("echo", True),
        ("temperature", -1),
        ("top_p", "1"),
        ("n", 0),
        ("max_tokens", 1.5),
        ("presence_penalty", 3),
        ("top_logprobs", 21),
        ("logit_bias", {"a": 1}),
        ("stop", [1]),
        ("model", "a\0"),
        ("messages", []),
    ],
)
def test_a_parameter_is_refused_by_name(client, name, value):
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(model="a", messages=MESSAGES, extra_body={name: value})
    assert (caught.value.param, caught.value.type) == (name, "invalid_request_error")


@pytest.mark.parametrize(
    ("message", "word"),
    [
        ({"role": "assistant", "tool_calls": [TOOL | {"type": "custom"}]}, "tool_calls"),
        ({"role": "user", "content": [{"type": "image_url"}]}, "image_url"),
        ({"role": "user"}, "content"),
        ("hello", "role"),
    ],
)
def test_a_message_is_refused_by_name(client, message, word):
    with pytest.raises(openai.BadRequestError, match=word) as caught:
        client.chat.completions.create(model="a", messages=[MESSAGES[0], message])
    assert caught.value.param == "messages[1]"


def test_values_that_ask_for_nothing_are_fine(client):
    idle = {"tools": [], "tool_choice": "none", "response_format": {"type": "text"}, "user": "u"}
    idle |= {"audio": None, "top_k": -1, "stop": "", "top_p": 0, "max_completion_tokens": 2}
    assert client.chat.completions.create(model="a", messages=MESSAGES, extra_body=idle).choices


@pytest.mark.parametrize(
    ("path", "body", "status", "code"),
    [
        (
            "/v1/completions",
            {"model": "nobody", "prompt": "a", "stream": True},
            404,
            "model_not_found",
        ),
        ("/v1/completions", {"prompt": [5] * 256}, 400, "context_length_exceeded"),
        ("/v1/completions", {"prompt": "a", "suffix": "b"}, 400, "unsupported_parameter"),
        ("/v1/completions", {"prompt": ["a"] * 17, "n": 128}, 400, None),
        ("/v1/completions", {"prompt": [999]}, 400, None),
        ("/v1/completions", {"prompt": "a", "logit_bias": {"999": 1}}, 400, None),
        ("/v1/completions", {}, 400, None),
        ("/v1/completions", b'{"prompt": "\xff"}', 400, None),
        ("/v1/completions", b"[" * 99999, 400, None),
        ("/v1/completions", b" " * (17 << 20), 413, None),
        ("/v1/completions", None, 405, None),
        ("/v1/models/%ff", None, 404, "model_not_found"),
        ("/%ff", None, 404, None),
    ],
    ids=range(13),
)
def test_errors_have_openais_shape(served, path, body, status, code):
    actual, text = fetch(served, path, body)
    error = json.loads(text)["error"]

    assert (actual, error["code"]) == (status, code)
    assert error.keys() == {"message", "type", "param", "code"}


def test_loading_and_unloading_as_with_vllm(served, client):
    def post(action, **body):
        return fetch(served, f"/v1/{action}_lora_adapter", {"lora_name": "x/y"} | body)[0]

    def answer(name):
        return client.completions.create(model=name, prompt="Hi", **GREEDY).choices[0].text

    assert [post("load", lora_path=path) for path in ("a", "a", "b")] == [200, 200, 400]
    assert answer("x/y") == answer("a")
    assert post("load", lora_path="b", load_inplace=True) == 200
    assert answer("x/y") == answer("b") != answer("a")

    parents = {model.id: model.parent for model in client.models.list()}
    assert parents.items() >= {"org/base": None, "x/y": "org/base"}.items()
    assert client.models.retrieve("x/y").id == "x/y"

    assert [post("load", lora_path=path) for path in ("../model", "none", "")] == [403, 404, 400]
    assert post("load", lora_name="org/base", lora_path="a") == 400
    assert [post("unload"), post("unload")] == [200, 404]
    with pytest.raises(openai.NotFoundError):
        answer("x/y")
    assert fetch(served, "/health")[0] == 200
