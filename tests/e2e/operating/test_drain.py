"""Registration, directives and SIGTERM."""

import json
import queue
import re
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from polylora import Client, pb
from support.calls import (
    Code,
    Finish,
    collect,
    generate,
    is_serving,
    prompt,
    refused,
    start_generating,
    unload,
    wait_until,
)
from support.certificates import make_certificate, tls_flags
from support.controllers import controller
from support.golden import start_fixture
from support.web import HTTP, connect, fetch, metric

UNAVAILABLE = Code.UNAVAILABLE.value[0]


def test_it_serves_without_its_controller_and_registers_again_by_itself():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"

    with start_fixture(
        "llama", f"--controller={address}", "--worker-id=w", adapters="ab"
    ) as worker:
        worker.wait_for_log("trying the controller")
        assert generate(worker, prompt([5], max_tokens=1))[0].tokens

        with controller(address) as first:
            assert first.hear() == worker.info()
            first.directives.put(pb.Directive(heartbeat_ms=10))
            unload(worker, "a")
            first.hear(lambda info: [adapter.name for adapter in info.adapters] == ["b"])

        with controller(address) as second:
            assert (second.hear().worker_id, second.hear().epoch) == ("w", worker.info().epoch)


def test_it_registers_over_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("loopback has no IPv6")

    with (
        controller("[::1]:0") as boss,
        start_fixture("llama", f"--controller={boss.address}", "--grpc=::1:0", adapters=[]),
        Client(boss.hear().address) as client,
    ):
        assert client.info().address.startswith("[::1]:")


def test_directives_drain_and_resume():
    flags = HTTP, "--drain-timeout=600"

    with (
        controller() as boss,
        start_fixture("llama", *flags, f"--controller={boss.address}", adapters=[]) as worker,
    ):
        watch = health_pb2_grpc.HealthStub(worker.channel).Watch(health_pb2.HealthCheckRequest())
        serving = next(watch).status
        worker.step([pb.Row(sequence_id=1, tokens=[5])])

        # With heartbeats an hour apart, the change must be sent by itself.
        boss.directives.put(pb.Directive(heartbeat_ms=3600000, drain=True))
        boss.directives.put(pb.Directive())
        assert boss.hear(lambda info: info.draining).live_sequences == 1
        assert next(watch).status != serving
        assert [is_serving(worker.channel, name) for name in ("", "readiness", "liveness")] == [
            False,
            False,
            True,
        ]

        rows = [pb.Row(sequence_id=1, position=1, tokens=[6]), pb.Row(sequence_id=2, tokens=[5])]
        assert [row.code for row in worker.step(rows).rows] == [0, UNAVAILABLE]
        with refused(Code.UNAVAILABLE, "draining"):
            generate(worker, prompt([5]))
        assert fetch(worker, "/v1/completions", {"prompt": "a"})[0] == 503
        assert '"type":"overloaded_error"' in fetch(worker, "/v1/messages", {})[1]
        assert [fetch(worker, route)[0] for route in ("/health", "/metrics")] == [503, 200]

        boss.directives.put(pb.Directive(resume=True))
        assert next(watch).status == serving
        assert worker.step(rows[1:]).rows[0].code == 0

        # The drain of a SIGTERM is not the controller's to end.
        worker.process.terminate()
        worker.wait_for_log(r"resumed[\s\S]*draining")
        boss.directives.put(pb.Directive(resume=True, heartbeat_ms=10))
        for _ in range(10):
            boss.hear(lambda info: info.draining)
        worker.step(release_all=True)
        assert worker.process.wait(60) == 0


@contextmanager
def with_waiting_calls(timeout):
    """A Step sequence has the whole pool. One call over gRPC and one over HTTP wait for it."""
    body = {"prompt": [5], "max_tokens": 20, "ignore_eos": True, "stream": True}
    requests = queue.Queue()

    with (
        start_fixture(
            "llama", HTTP, f"--drain-timeout={timeout}", adapters=[], kv_tokens=32
        ) as worker,
        closing(connect(worker)) as connection,
    ):
        idle_stream = worker.stub.StepStream(iter(requests.get, None))
        requests.put(pb.StepRequest(rows=[pb.Row(tokens=[4] * 30)], owner=worker.client.owner))
        next(idle_stream)

        call = start_generating(worker, prompt([5], max_tokens=20, ignore_eos=True))
        connection.request("POST", "/v1/completions", json.dumps(body))
        wait_until(lambda: metric(worker, "vllm:num_requests_waiting") == 2)
        worker.process.terminate()
        worker.wait_for_log("draining")

        yield worker, call, connection.getresponse()
        assert worker.process.wait(60) == 0
        requests.put(None)


def test_after_sigterm_what_is_live_runs_to_its_end():
    with with_waiting_calls(600) as (worker, call, response):
        assert worker.step([pb.Row(position=30, tokens=[4])]).rows[0].length == 31
        worker.step(release_all=True)

        assert len(collect(call, 1)[0].tokens) == 20
        assert re.search(rb'"completion_tokens":20,.*\n\ndata: \[DONE\]', response.read())


def test_at_the_timeout_what_is_left_gets_an_error():
    with with_waiting_calls(0.3) as (_, call, response):
        last = collect(call, 1)[0].last
        assert (last.finish, last.code) == (Finish.FINISH_ERROR, UNAVAILABLE)
        assert b"drain has timed out" in response.read()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_calls_that_meet_the_end_get_a_code_that_clients_retry(number):
    with start_fixture("llama", adapters=[]) as worker, ThreadPoolExecutor(8) as pool:
        under_way = threading.Barrier(9, timeout=60)

        def call_until_it_has_ended():
            codes = set()
            under_way.wait()
            while worker.process.poll() is None:
                calls = [worker.stub.GetInfo.future(pb.GetInfoRequest()) for _ in range(4)]
                codes |= {call.code() for call in calls}
            return codes

        callers = [pool.submit(call_until_it_has_ended) for _ in range(8)]
        under_way.wait()
        for _ in range(10):
            worker.info()
        worker.process.send_signal(number)

        assert set().union(*(each.result() for each in callers)) <= {Code.OK, Code.UNAVAILABLE}


def test_sigint_does_not_wait():
    with start_fixture("llama", "--drain-timeout=600", adapters=[]) as worker:
        worker.step([pb.Row(tokens=[4])])
        worker.process.terminate()
        worker.wait_for_log("draining")
        worker.process.send_signal(signal.SIGINT)
        assert worker.process.wait(60) == 0


def test_mutual_tls_and_the_token_go_to_the_controller_too(tmp_path):
    authority = make_certificate(tmp_path, "authority")
    own, theirs = (make_certificate(tmp_path, name, authority) for name in ("worker", "boss"))
    stranger = make_certificate(tmp_path, "stranger", make_certificate(tmp_path, "other"))

    def start(boss, identity, trusted):
        flags = f"--controller={boss.address}", f"--controller-ca={trusted}", *tls_flags(identity)
        return start_fixture("llama", *flags, adapters=[], environment={"POLYLORA_TOKEN": "abc"})

    with controller(tls=theirs) as boss:
        for identity, trusted in (stranger, own.authority), (own, stranger.authority):
            with start(boss, identity, trusted) as worker:
                worker.wait_for_log("trying the controller")
        assert boss.heartbeats.empty()

        with start(boss, own, own.authority) as worker:
            assert boss.hear().address == worker.address
            assert boss.metadata["authorization"] == "Bearer abc"
