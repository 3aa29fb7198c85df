"""Requests together hold no more than --request-memory, and a slow reader gets its whole stream."""

import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import grpc
import pytest
from tokenizers import Tokenizer

from local_worker import LocalWorker
from polylora import Client, pb
from support.calls import Code, Finish, collect, generate, prompt, start_generating, wait_until
from support.files import copy_fixture, edit_json
from support.web import HTTP, connect, fetch, metric

MIB = 1 << 20
BUDGET = 256
TEMPLATE = (
    "--chat-template={% for m in messages %}"
    "{{ '<s>' + m.role + '\\n' + m.content | trim + '</s>' }}{% endfor %}"
)
REFUSALS = "requests in flight", "the queue is full", "the prompt is too long", "more work than"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its sliding window makes long answers quick."""
    folder = copy_fixture("llama/model", tmp_path_factory.mktemp("long") / "model")
    family = {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}
    edit_json(folder / "config.json", **family, sliding_window=32, max_position_embeddings=2**19)
    return folder


def start(model, *flags, kv_tokens=65536):
    return LocalWorker(model, HTTP, TEMPLATE, f"--kv-tokens={kv_tokens}", *flags)


def words(size):
    line = " ".join(random.Random(1).choices(["the", "a", "token", "of", "12", "Zürich"], k=999))
    return (
        ((line + "\n") * (size // len(line.encode()) + 1)).encode()[:size].decode(errors="ignore")
    )


def held(worker):
    return metric(worker, "polylora_budget_used", resource="request_bytes")


@contextmanager
def within_budget(model, budget=BUDGET, **options):
    """The worker's peak may be a quarter over the budget, and it must then give all back."""
    with start(model, f"--request-memory={budget}", **options) as worker:
        generate(worker, prompt([5] * 600, max_tokens=2))
        Path(f"/proc/{worker.process.pid}/clear_refs").write_text("5")
        before = worker.memory()
        yield worker

        growth = (worker.memory("VmHWM") - before) / MIB
        print(f"resident memory grew by {growth:.0f} MiB")
        assert growth <= 1.25 * budget
        wait_until(lambda: held(worker) == 0)


def at_once(count, send):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: send(), range(count)))


def post_at_once(worker, count, path, body):
    """How many are served. The others must be refused for a stated reason."""
    data = json.dumps(body, ensure_ascii=False).encode()
    answers = at_once(count, lambda: fetch(worker, path, data))

    for status, text in answers:
        assert status == 200 or any(reason in text for reason in REFUSALS), text
    return sum(status == 200 for status, _ in answers)


def call_at_once(worker, count, call):
    def is_served():
        try:
            with Client(worker.address) as client:
                call(client.stub)
        except grpc.RpcError as error:
            if error.code() not in (Code.RESOURCE_EXHAUSTED, Code.OUT_OF_RANGE):
                raise
            return False
        return True

    return sum(at_once(count, is_served))


@pytest.mark.unsanitized
@pytest.mark.parametrize("more", [{}, {"repetition_penalty": 1.1}], ids=["plain", "penalized"])
def test_many_choices_of_long_prompts(model, more):
    body = {"prompt": words(4 * MIB // 10), "n": 128, "max_tokens": 1, "stream": True} | more
    data = json.dumps(body)
    length = len(Tokenizer.from_file(str(model / "tokenizer.json")).encode(body["prompt"]))

    def open_stream():
        connection = connect(worker)
        connection.request("POST", "/v1/completions", data)
        return connection, connection.getresponse()

    with within_budget(model, kv_tokens=length + 32) as worker:
        # A scheduler holds some of the pool, so the prompts wait and their pages stay untouched.
        worker.step([pb.Row(sequence_id=1, tokens=[4] * 64)])

        streams = at_once(40, open_stream)
        statuses = [response.status for _, response in streams]
        for connection, response in streams:
            response.close()
            connection.close()
        assert set(statuses) <= {200, 429}
        assert statuses.count(200) >= 4


TEXT = 15 * MIB
TRUNCATED = {"truncate_prompt_tokens": 8, "max_tokens": 1}
HTTP_LOADS = {
    "long input": ("/v1/responses", 1, lambda: {"input": words(TEXT)}),
    "many items": (
        "/v1/responses",
        1,
        lambda: {"input": [{"role": "user", "content": "a" * 17}] * 310_000},
    ),
    "many blocks": (
        "/v1/messages",
        1,
        lambda: {
            "messages": [{"role": role, "content": "a"} for role in ("assistant", "user")] * 150_000
        },
    ),
    "counting": (
        "/v1/messages/count_tokens",
        8,
        lambda: {"messages": [{"role": "user", "content": words(TEXT)}]},
    ),
    "one long word": ("/v1/completions", 8, lambda: {"prompt": "a" * TEXT} | TRUNCATED),
    "long chats": (
        "/v1/chat/completions",
        8,
        lambda: {"messages": [{"role": "user", "content": words(TEXT)}]},
    ),
    "tokenizing": ("/tokenize", 8, lambda: {"prompt": words(2 * MIB), "return_token_strs": True}),
    "logprobs": (
        "/v1/completions",
        8,
        lambda: {"prompt": [5] * 200, "n": 64, "prompt_logprobs": 20, "max_tokens": 1},
    ),
}


@pytest.mark.unsanitized
@pytest.mark.parametrize("load", HTTP_LOADS)
def test_large_bodies(model, load):
    path, count, make_body = HTTP_LOADS[load]

    with within_budget(model) as worker:
        post_at_once(worker, count, path, make_body())


@pytest.mark.unsanitized
def test_texts_that_are_truncated_keep_only_their_ends(model):
    text = words(TEXT)
    expected = Tokenizer.from_file(str(model / "tokenizer.json")).encode(text[-999:]).ids[-8:]
    body = json.dumps({"prompt": text, "return_token_ids": True} | TRUNCATED, ensure_ascii=False)

    with within_budget(model) as worker:
        answers = at_once(8, lambda: fetch(worker, "/v1/completions", body.encode()))
    served = [json.loads(text) for status, text in answers if status != 429]

    assert len(served) >= 4
    assert all(answer["choices"][0]["prompt_token_ids"] == expected for answer in served)


def generating(**fields):
    request = pb.GenerateRequest(prompts=[pb.Prompt(**fields)])
    return lambda stub: list(stub.Generate(request))


def tokenizing(**fields):
    request = pb.TokenizeRequest(**fields)
    return lambda stub: stub.Tokenize(request)


GRPC_LOADS = {
    "one long word": lambda: generating(text="a" * TEXT, **TRUNCATED),
    "long chats": lambda: generating(chat={"messages": [{"role": "user", "content": words(TEXT)}]}),
    "many messages": lambda: generating(chat={"messages": [{"role": "user"}] * 60_000}),
    "tokenizing": lambda: tokenizing(text="a" * TEXT),
}


@pytest.mark.unsanitized
@pytest.mark.parametrize("load", GRPC_LOADS)
def test_large_messages(model, load):
    with within_budget(model) as worker:
        call_at_once(worker, 8, GRPC_LOADS[load]())


@pytest.mark.unsanitized
def test_the_largest_texts_fit_the_default_budget(model):
    text = words(TEXT)
    chat = {"input": text, "truncate_prompt_tokens": 8, "max_output_tokens": 1}

    with start(model) as worker:
        assert post_at_once(worker, 1, "/v1/responses", chat) == 1
        assert call_at_once(worker, 1, generating(text="a" * TEXT, **TRUNCATED)) == 1


def open_unread(worker, path, body):
    """A stream whose socket takes next to nothing until it is read."""
    connection = connect(worker)
    connection.sock = socket.socket()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.sock.connect((connection.host, connection.port))
    connection.request("POST", path, json.dumps(body | {"stream": True}))
    return connection


def wait_for_tokens(worker, count):
    wait_until(lambda: metric(worker, "vllm:generation_tokens_total") >= count)


def read_events(connection):
    with closing(connection):
        lines = connection.getresponse().read().decode().split("\n")
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


LENGTH = 12_000
HI = [{"role": "user", "content": "Hi"}]
ENDLESS = {"temperature": 1, "seed": 1, "ignore_eos": True}


@pytest.mark.unsanitized
def test_slow_readers_get_their_whole_streams(model):
    chat = {"messages": HI, "logprobs": True, "top_logprobs": 20, "max_tokens": LENGTH}

    with start(model, "--request-memory=32") as worker:
        tokens = json.loads(fetch(worker, "/tokenize", {"messages": HI})[1])["tokens"]
        bodies = {
            "/v1/chat/completions": chat,
            "/v1/completions": {"prompt": tokens, "logprobs": 20, "max_tokens": LENGTH},
            "/v1/responses": {"input": HI, "max_output_tokens": LENGTH},
        }
        streams = [open_unread(worker, path, body | ENDLESS) for path, body in bodies.items()]

        options = [("grpc.http2.bdp_probe", 0), ("grpc.max_receive_message_length", 128 << 10)]
        with grpc.insecure_channel(worker.address, options) as channel:
            asked = prompt(tokens, max_tokens=LENGTH, ignore_eos=True, logprobs=20)
            asked.sampling.MergeFrom(pb.Sampling(temperature=1, seed=1))
            call = type(worker.stub)(channel).Generate(pb.GenerateRequest(prompts=[asked]))
            wait_for_tokens(worker, 4 * LENGTH)
            [answer] = collect(call, 1)
        chunks, pieces, events = map(read_events, streams)

    assert (len(answer.tokens), answer.last.finish) == (LENGTH, Finish.FINISH_LENGTH)
    logprobs = pytest.approx([each.logprob for each in answer.logprobs])
    assert [event["error"] for event in chunks + pieces if "error" in event] == []

    chunks = [chunk["choices"][0] for chunk in chunks]
    assert "".join(chunk["delta"]["content"] for chunk in chunks) == answer.text
    assert [each["logprob"] for c in chunks for each in c["logprobs"]["content"]] == logprobs

    pieces = [piece["choices"][0] for piece in pieces]
    assert [each for piece in pieces for each in piece["logprobs"]["token_logprobs"]] == logprobs
    sent = ""
    for piece in pieces[:-1]:
        sent += piece["text"]
        assert all(len(sent) - 99 < at < len(sent) for at in piece["logprobs"]["text_offset"])
    assert sent + pieces[-1]["text"] == answer.text

    assert "".join(event.get("delta", "") for event in events) == answer.text
    assert events[-1]["response"]["usage"]["output_tokens"] == LENGTH


@pytest.mark.unsanitized
@pytest.mark.parametrize("over_http", [True, False])
def test_what_a_reader_leaves_unread_is_charged(model, over_http):
    fields = {"max_tokens": 400, "ignore_eos": True, "logprobs": 20}

    with start(model, "--request-memory=4") as worker:
        if over_http:
            stream = open_unread(worker, "/v1/completions", {"prompt": [5], "n": 128} | fields)
        else:
            channel = grpc.insecure_channel(worker.address, [("grpc.http2.bdp_probe", 0)])
            worker.stub = type(worker.stub)(channel)
            stream = start_generating(worker, *[prompt([5], **fields)] * 128)
        wait_until(lambda: held(worker) > 3 * MIB)
        wait_until(lambda: metric(worker, "vllm:num_requests_running") == 0)

        if over_http:
            assert "requests in flight" in read_events(stream)[-1]["error"]["message"]
        else:
            with channel, pytest.raises(grpc.RpcError, match="requests in flight"):
                list(stream)
        wait_until(lambda: held(worker) == 0)
