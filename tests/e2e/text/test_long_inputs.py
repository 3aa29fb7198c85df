"""Texts that cannot fit, and work whose caller has gone. Caps on the worker stand in for timing."""

import json
import os
import resource
from contextlib import closing
from pathlib import Path

import pytest
from tokenizers import AddedToken, Tokenizer

from local_worker import BUILD, LocalWorker
from polylora import pb
from support.calls import Code, detokenize, generate, prompt, refused, wait_until
from support.files import copy_fixture
from support.texts import with_split_pipeline
from support.web import HTTP, connect, fetch, metric

MIB = 2**20
IS_PLAIN = BUILD.name == "build"
SIZE = 15 * MIB if IS_PLAIN else MIB // 4
TOO_LONG = "the prompt is too long: "
LONG_TOKEN = "<" + "long" * 250 + ">"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = copy_fixture("llama/model", tmp_path_factory.mktemp("long") / "model")
    tokenizer = with_split_pipeline(Tokenizer.from_file(str(folder / "tokenizer.json")), "qwen")
    tokenizer.add_tokens([AddedToken("<strip>", lstrip=True), AddedToken(LONG_TOKEN)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def reference(model):
    return Tokenizer.from_file(str(model / "tokenizer.json"))


@pytest.fixture
def worker(model):
    template = "--chat-template={% for message in messages %}{{ message.content }}{% endfor %}"
    with LocalWorker(model, HTTP, template, "--threads=1", "--kv-tokens=4096") as worker:
        if IS_PLAIN:
            resource.prlimit(worker.process.pid, resource.RLIMIT_CPU, (8, 8))
            resource.prlimit(worker.process.pid, resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB))
        yield worker


def seconds_used(worker):
    fields = Path(f"/proc/{worker.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_a_text_that_cannot_fit_is_not_tokenized(worker):
    for unit in "a", "the cat ", "日", "<s>":
        text = unit * (SIZE // len(unit.encode()))
        with refused(Code.OUT_OF_RANGE, "prompt 1: " + TOO_LONG + "it has more than"):
            generate(worker, prompt([5]), pb.Prompt(text=text))

    messages = [{"role": "user", "content": "a" * SIZE}]
    with refused(Code.OUT_OF_RANGE, TOO_LONG):
        generate(worker, pb.Prompt(chat=pb.Chat(messages=messages)))

    for route, body in [("", {"prompt": "a" * SIZE}), ("/chat", {"messages": messages})]:
        status, text = fetch(worker, f"/v1{route}/completions", body)
        error = json.loads(text)["error"]
        assert (status, error["code"]) == (400, "context_length_exceeded")
        assert error["message"].startswith(TOO_LONG)

    # To merge one such word would take 28 bytes for each of its own.
    assert not IS_PLAIN or worker.memory("VmHWM") < 200 * MIB


def test_a_near_miss_is_counted_and_ends_its_request(worker, reference):
    text = "a1" * 1000
    count = len(reference.encode(text).ids)
    prompts = [pb.Prompt(text=each) for each in ("a", text, "a" * SIZE)]

    with refused(Code.OUT_OF_RANGE, f"prompt 1: {TOO_LONG}{count} tokens"):
        generate(worker, *prompts)


def test_a_large_text_may_still_fit(worker, reference):
    def count(text, **fields):
        body = {"prompt": text, "max_tokens": 1} | fields
        return json.loads(fetch(worker, "/v1/completions", body)[1])["usage"]["prompt_tokens"]

    text = "a" + " " * (MIB // 8) + "<strip>"
    assert count(text) == len(reference.encode(text).ids) == 2
    assert count("a1" * 20000, truncate_prompt_tokens=7) == 7
    assert worker.tokenize("a1" * 20000) == reference.encode("a1" * 20000).ids


def test_millions_of_ids(worker, reference):
    tokens = reference.encode(" the 日本").ids
    times = SIZE // 4 // len(tokens)

    assert detokenize(worker, tokens * times) == " the 日本" * times
    with refused(Code.RESOURCE_EXHAUSTED, "over the limit of 64 MiB"):
        detokenize(worker, [reference.token_to_id(LONG_TOKEN)] * 70000)


@pytest.mark.unsanitized
@pytest.mark.parametrize("over_http", [False, True])
def test_tokenizing_ends_with_its_caller(worker, over_http):
    """One word of this takes seconds, and all of them would pass the cap on processor time."""
    text = "the" * (SIZE // 3)

    for _ in range(4):
        start = seconds_used(worker)
        with closing(connect(worker)) as connection:
            if over_http:
                connection.request("POST", "/tokenize", json.dumps({"prompt": text}))
            else:
                call = worker.stub.Tokenize.future(pb.TokenizeRequest(text=text))
            wait_until(lambda start=start: seconds_used(worker) > start + 0.3)
            assert over_http or call.cancel()
        wait_until(lambda: metric(worker, "polylora_budget_used", resource="request_bytes") == 0)
