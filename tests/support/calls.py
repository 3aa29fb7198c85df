"""Shorthand for calling a worker."""

import json
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from local_worker import PROGRAM
from polylora import logits_of, pb

Code = grpc.StatusCode
Finish = pb.GenerateResponse


@contextmanager
def refused(code, *words):
    """Expect a call to fail with this code, and with a message that has all the words."""
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code() == code, caught.value.details()
    for word in words:
        assert word in caught.value.details()


def last_logits(worker, tokens, handle=0):
    """One row alone, in a sequence that leaves nothing behind."""
    row = pb.Row(adapter_handle=handle, tokens=tokens)
    response = worker.step([row], output="OUTPUT_LOGITS", owner="alone")
    worker.step(release_all=True, owner="alone")
    assert response.rows[0].message == ""
    return logits_of(response)[0]


def all_logits(worker, tokens, handle=0):
    """The same for every position: [len(tokens), vocab]."""
    row = pb.Row(adapter_handle=handle, tokens=tokens, output_count=len(tokens))
    step = worker.client.step([row], logits=True, owner="alone")
    worker.step(release_all=True, owner="alone")
    assert step.rows[0].message == ""
    return step.logits


def load(worker, name, **fields):
    return worker.stub.LoadAdapter(pb.LoadAdapterRequest(name=name, **fields))


def unload(worker, name):
    worker.stub.UnloadAdapter(pb.UnloadAdapterRequest(name=name))


def prompt(tokens, **fields):
    return pb.Prompt(tokens=pb.TokenIds(ids=tokens), **fields)


def detokenize(worker, tokens):
    return worker.stub.Detokenize(pb.DetokenizeRequest(tokens=tokens)).text


def render(worker, messages, adapter="", **fields):
    chat = pb.Chat(messages=messages, **fields)
    return worker.stub.Tokenize(pb.TokenizeRequest(chat=chat, adapter=adapter))


@dataclass
class Answer:
    tokens: list = field(default_factory=list)
    text: str = ""
    scores: list = field(default_factory=list)
    logprobs: list = field(default_factory=list)
    last: object = None  # The response that finished it.


def collect(responses, count):
    answers = [Answer() for _ in range(count)]
    for response in responses:
        answer = answers[response.index]
        assert answer.last is None, "a prompt went on after it finished"
        assert not (response.prompt_logprobs and answer.tokens), "scores came after a token"
        answer.scores += response.prompt_logprobs
        answer.tokens += response.tokens
        answer.logprobs += response.logprobs
        answer.text += response.text
        if response.finish:
            answer.last = response
    assert all(answer.last for answer in answers)
    return answers


def start_generating(worker, *prompts, **options):
    return worker.stub.Generate(pb.GenerateRequest(prompts=prompts), **options)


def generate(worker, *prompts):
    return collect(start_generating(worker, *prompts), len(prompts))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def is_serving(channel, service=""):
    request = health_pb2.HealthCheckRequest(service=service)
    response = health_pb2_grpc.HealthStub(channel).Check(request, timeout=60)
    return response.status == response.SERVING


def is_empty(worker):
    info = worker.info()
    return info.free_pages == info.total_pages and info.live_sequences == 0


def inspect(path, *flags):
    """`polylora inspect`'s report. A refusal's `code` is a grpc.StatusCode."""
    result = run_program("inspect", path, "--json", *flags)
    report = json.loads(result.stdout)
    assert result.returncode == (not report["accepted"])
    return report | {"code": code_of(report.get("code", 0))}


def warnings_of(path, *flags):
    """What `polylora inspect` warns of, for a path that it accepts."""
    result = run_program("inspect", path, *flags)
    assert result.returncode == 0, result.stdout
    return [line for line in result.stderr.splitlines() if " warning " in line]


def code_of(number):
    return next(code for code in Code if code.value[0] == number)


def assert_refusal(report, code, *words):
    assert report["code"] == code, report
    for word in words:
        assert word in report["reason"]


def run_program(*arguments, **options):
    command = [str(part) for part in (PROGRAM, *arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode >= 0, result.stderr
    assert "Sanitizer" not in result.stderr, result.stderr
    assert "runtime error" not in result.stderr, result.stderr
    return result
