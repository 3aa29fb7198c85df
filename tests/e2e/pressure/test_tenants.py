"""Many tenants on one worker: their shares, their caches, and what shows who used what."""

import json
import re
from contextlib import closing

import pytest

from polylora import pb
from support.calls import (
    Code,
    collect,
    generate,
    load,
    prompt,
    refused,
    run_program,
    start_generating,
    wait_until,
)
from support.files import inline
from support.golden import FIXTURES, start_fixture
from support.web import HTTP, connect, events, fetch, metric, samples

TEXT = "/v1/completions"
GENERATE = "/polylora.v1.Worker/Generate"
SECRET = "swordfish"
AWKWARD = 'é"\\\n} x=1\x1b'


def series(worker, name, *labels):
    return {
        tuple(each.labels[label] for label in labels): each.value
        for each in samples(worker)
        if each.name == name and each.value > 0
    }


def test_a_flood_holds_up_no_other_adapter_and_changes_no_answer():
    def ask(adapter, seed, count):
        sampling = pb.Sampling(temperature=1, seed=seed)
        return prompt(
            [5] * 40, adapter=adapter, sampling=sampling, max_tokens=count, ignore_eos=True
        )

    prompts = [*(ask("a", seed, 30) for seed in range(12)), ask("b", 0, 2), ask("", 0, 2)]
    with start_fixture("llama", "--max-step-rows=4", HTTP, adapters="ab") as worker:
        answers = generate(worker, *prompts)
        waits = series(worker, "polylora_adapter_answer_seconds_sum", "adapter")
        assert [each.tokens for each in answers] == [generate(worker, p)[0].tokens for p in prompts]

    # These times are the engine's own, and only put its passes in order.
    assert waits["b",] < waits["a",] / 12
    assert [answer.last.cached_tokens for answer in answers] == [0] + [32] * 11 + [0, 0]


def test_a_salt_keeps_a_cache_to_those_who_know_it():
    tokens = list(range(5, 45))

    with start_fixture("llama", HTTP, adapters="a") as worker:

        def by_http(**fields):
            usage = json.loads(fetch(worker, TEXT, {"prompt": tokens} | fields)[1])["usage"]
            return usage["prompt_tokens_details"]["cached_tokens"]

        def by_grpc(**fields):
            return generate(worker, prompt(tokens, max_tokens=1, **fields))[0].last.cached_tokens

        def by_step(**fields):
            return worker.step([pb.Row(tokens=tokens, **fields)]).rows[0].cached_tokens

        assert [by_http(cache_salt="x"), by_grpc(cache_salt="x"), by_step(cache_salt="x")] == [
            0,
            32,
            32,
        ]
        assert [by_step(cache_salt="x\0"), by_http(cache_salt="x\0")] == [0, 32]
        assert [by_grpc(), by_step(), by_http(), by_http(cache_salt=None)] == [0, 32, 32, 32]
        assert by_http(cache_salt="x", model="a") == 0
        for salt in "", 5:
            assert fetch(worker, TEXT, {"prompt": "a", "cache_salt": salt})[0] == 400


def test_requests_tokens_errors_and_latency_by_adapter_and_by_route():
    flags = HTTP, "--served-model-name=base", "--max-adapter-labels=3"
    plain = {"prompt": [5] * 20, "max_tokens": 4, "ignore_eos": True}

    with start_fixture("llama", *flags, adapters=["a", "b", "half"]) as worker:
        load(worker, AWKWARD, files=inline(FIXTURES / "llama/adapters/rank-1"))
        assert fetch(worker, TEXT, plain | {"model": "unknown"})[0] == 404
        assert fetch(worker, "/nowhere")[0] == 404
        assert fetch(worker, TEXT, plain | {"model": "a", "suffix": "a"})[0] == 400
        fetch(worker, TEXT, plain | {"model": "a", "n": 2})
        events(worker, TEXT, plain)
        with refused(Code.INVALID_ARGUMENT):
            generate(worker, prompt([], adapter=AWKWARD))
        generate(worker, *(prompt([5], adapter=name, max_tokens=1) for name in ("b", "half")))
        worker.step([pb.Row(adapter_handle=worker.handles()["b"], tokens=[5] * 7)])

        routes = {
            ("/polylora.v1.Worker/LoadAdapter", "OK"): 1,
            (TEXT, "200"): 2,
            (TEXT, "400"): 1,
            (TEXT, "404"): 1,
            ("other", "404"): 1,
            (GENERATE, "OK"): 1,
            (GENERATE, "INVALID_ARGUMENT"): 1,
        }
        wait_until(
            lambda: (
                routes.items()
                <= series(worker, "polylora_requests_total", "route", "status").items()
            )
        )

        def by_adapter(name):
            values = series(worker, f"polylora_adapter_{name}", "adapter")
            return {adapter: value for (adapter,), value in values.items()}

        assert series(worker, "polylora_adapter_requests_total", "adapter", "outcome") == {
            ("a", "refused"): 1,
            ("a", "length"): 2,
            ("base", "length"): 1,
            (AWKWARD, "refused"): 1,
            ("(other)", "length"): 2,
        }
        assert by_adapter("prompt_tokens_total") == {"a": 40, "base": 20, "(other)": 2}
        assert by_adapter("cached_tokens_total") == {"a": 16}
        assert by_adapter("generated_tokens_total") == {"a": 8, "base": 4, "(other)": 2}
        assert by_adapter("time_to_first_token_seconds_count") == {"a": 2, "base": 1, "(other)": 2}
        assert by_adapter("answer_seconds_count") == {"a": 2, "base": 1, "(other)": 2}
        assert by_adapter("step_tokens_total") == {"b": 7}
        assert by_adapter("resident_bytes") == {
            each.name: each.size_bytes for each in worker.info().adapters[:3]
        }


def test_a_cancelled_answer_is_counted_with_what_it_had():
    with start_fixture("llama", HTTP, "--max-step-rows=1", adapters="a") as worker:
        call = start_generating(worker, *[prompt([5], adapter="a", ignore_eos=True)] * 1000)
        next(call)
        call.cancel()
        wait_until(
            lambda: (
                (GENERATE, "CANCELLED")
                in series(worker, "polylora_requests_total", "route", "status")
            )
        )

        assert metric(worker, "polylora_adapter_requests_total", outcome="cancelled") > 0
        assert metric(worker, "polylora_adapter_generated_tokens_total") == metric(
            worker, "polylora_generated_tokens_total"
        )
    assert "request" not in worker.log.partition("info ready")[2]


def send(worker, body, request_id=None):
    with closing(connect(worker)) as connection:
        headers = {} if request_id is None else {"X-Request-Id": request_id}
        connection.request("POST", TEXT, json.dumps(body), headers)
        response = connection.getresponse()
        response.read()
        return response.getheader("X-Request-Id")


def test_a_line_for_each_request_has_its_figures_and_never_its_text():
    flags = HTTP, "--log-format=json", "--log-requests"
    body = {"model": AWKWARD, "prompt": SECRET, "max_tokens": 3, "ignore_eos": True}

    with start_fixture("llama", *flags, adapters="a", environment={"POLYLORA_HTPP": "1"}) as worker:
        load(worker, AWKWARD, files=inline(FIXTURES / "llama/adapters/half"))
        length = len(worker.tokenize(SECRET))
        assert send(worker, body, 'one "1"') == 'one "1"'
        assert send(worker, body | {"stream": True}, "two") == "two"
        assert send(worker, body | {"prompt": {"a": SECRET}}, "bad") == "bad"
        made = [send(worker, body, given) for given in (None, "é", "x" * 129)]
        fetch(worker, "/metrics")

        call = start_generating(
            worker,
            pb.Prompt(text=SECRET, adapter="a", max_tokens=1),
            metadata=[("x-request-id", "three")],
        )
        collect(call, 1)
        assert ("x-request-id", "three") in call.trailing_metadata()

    lines = [json.loads(line) for line in worker.log.splitlines()]
    by_id = {line["id"]: line for line in lines if "id" in line}
    expected = {"level": "info", "route": TEXT, "status": "200", "adapter": AWKWARD}
    expected |= {"prompt_tokens": length, "generated_tokens": 3}

    assert SECRET not in worker.log
    assert "/metrics" not in worker.log
    assert all(re.fullmatch("[0-9a-f]{16}", each) for each in made)
    for line in (by_id[each] for each in ('one "1"', "two", *made)):
        assert expected.items() <= line.items()
        assert 0 <= line["queue_seconds"] <= line["first_token_seconds"] <= line["seconds"]
    assert {"level": "warning", "status": "400", "parameter": "prompt"}.items() <= by_id[
        "bad"
    ].items()
    assert {"route": GENERATE, "status": "OK", "adapter": "a"}.items() <= by_id["three"].items()


def test_by_default_failures_alone_are_logged():
    with start_fixture("llama", HTTP, adapters=[]) as worker:
        send(worker, {"prompt": "a"}, "fine")
        for number in range(39):
            send(worker, {"prompt": "a", "model": AWKWARD}, f"lost-{number}")
        worker.step([pb.Row(adapter_handle=5, tokens=[5])])

    lines = [line for line in worker.log.splitlines() if " request" in line and "id=" in line]
    assert len(lines) == 40
    assert all(" warning request failed id=" in line for line in lines)
    assert sum(r'status="404" adapter="é\"\\\u000a} x=1\u001b" ' in line for line in lines) == 39
    assert sum('reason="no adapter with handle 5 is loaded"' in line for line in lines) == 1


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        ("info", {"info", "warning", "error"}),
        ("warning", {"warning", "error"}),
        ("error", {"error"}),
    ],
)
def test_the_level_picks_the_lines(level, expected, monkeypatch):
    variables = {"POLYLORA_LOG_LEVEL": level, "POLYLORA_LOG_FORMAT": "json", "VLLM_API_KEY": "a"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = run_program("serve", "--model=/nowhere", "--grpc=127.0.0.1:0")

    assert {json.loads(line)["level"] for line in result.stderr.splitlines()} == expected
