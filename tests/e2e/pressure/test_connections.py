"""How long a connection lasts, and how a client gets away from a worker that drains."""

import json
import socket
import threading
import time
from contextlib import closing, contextmanager, suppress

import pytest

from polylora import Client, pb
from support.calls import Code, collect, prompt, refused, run_program, wait_until
from support.golden import start_fixture
from support.web import HTTP, connect, metric

COMPLETION = json.dumps({"prompt": [5], "max_tokens": 1})


def start(*flags):
    """One sequence of 30 tokens takes its whole pool."""
    return start_fixture("llama", HTTP, "--drain-timeout=600", *flags, adapters=[], kv_tokens=32)


def take_the_pool(worker):
    assert worker.step([pb.Row(tokens=[4] * 30)]).rows[0].code == 0


def begin_drain(worker):
    worker.process.terminate()
    worker.wait_for_log("draining")


def socket_address(address):
    host, port = address.removeprefix("http://").split(":")
    return host, int(port)


def read_response(connection):
    """The status, and the Connection header."""
    response = connection.getresponse()
    response.read()
    return response.status, response.getheader("Connection", "keep-alive").lower()


def test_in_a_drain_each_http_response_is_its_connections_last():
    with start() as worker, closing(connect(worker)) as idle, closing(connect(worker)) as busy:
        idle.request("POST", "/v1/completions", COMPLETION)
        assert read_response(idle) == (200, "keep-alive")

        worker.step([pb.Row(sequence_id=1, tokens=[4]), pb.Row(sequence_id=2, tokens=[4])])
        busy.request("POST", "/v1/completions", COMPLETION)
        wait_until(lambda: metric(worker, "vllm:num_requests_waiting") == 1)
        begin_drain(worker)

        with idle.sock.dup() as watched:
            idle.request("POST", "/v1/completions", COMPLETION)
            assert read_response(idle) == (503, "close")
            assert watched.recv(1) == b""
        idle.request("GET", "/v1/models")
        assert read_response(idle) == (200, "close")

        worker.step(release=[1])
        assert read_response(busy) == (200, "close")


def test_an_idle_http_connection_is_closed_but_not_one_that_waits_for_its_answer():
    with start("--http-idle-timeout=1") as worker, closing(connect(worker)) as busy:
        take_the_pool(worker)
        busy.request("POST", "/v1/completions", COMPLETION)
        wait_until(lambda: metric(worker, "vllm:num_requests_waiting") == 1)

        began = time.monotonic()
        with socket.create_connection(socket_address(worker.url), timeout=60) as silent:
            assert silent.recv(1) == b""
        assert time.monotonic() - began > 0.9

        worker.step(release_all=True)
        assert read_response(busy) == (200, "keep-alive")
        assert busy.sock.recv(1) == b""


@pytest.mark.parametrize("flags", [[], ["--http-idle-timeout=0"], ["--http-idle-timeout=1e9"]])
def test_long_limits_close_nothing_early(flags):
    with start(*flags, "--grpc-connection-age=1e9") as worker, closing(connect(worker)) as kept:
        for _ in range(2):
            kept.request("GET", "/health")
            assert read_response(kept) == (200, "keep-alive")
            time.sleep(0.1)
    assert "Default: 620" in run_program("serve", "--help").stdout


@contextmanager
def balancer(*workers):
    """Gives an address, whose first connection goes to the first worker, and so on to the last."""
    sockets = []

    def relay(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def accept(listener):
        with suppress(OSError):
            while True:
                near = listener.accept()[0]
                worker = workers[min(len(sockets) // 2, len(workers) - 1)]
                far = socket.create_connection(socket_address(worker.address))
                sockets.extend([near, far])
                for ends in (near, far), (far, near):
                    threading.Thread(target=relay, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=[listener], daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)
    for each in sockets:
        each.close()


def test_at_its_age_a_connection_takes_no_new_calls_and_its_own_run_on():
    with (
        start("--grpc-connection-age=1") as old,
        start() as new,
        balancer(old, new) as address,
        Client(address) as client,
        client.step_stream() as steps,
    ):
        assert steps.step([pb.Row(tokens=[4] * 30)]).rows[0].length == 30
        wait_until(lambda: client.info().epoch == new.info().epoch)
        time.sleep(0.2)

        assert steps.step([pb.Row(position=30, tokens=[4])]).rows[0].length == 31


@pytest.fixture(scope="module")
def draining():
    """With sequence 0 live."""
    with start() as worker:
        worker.step([pb.Row(tokens=[4])], owner="scheduler")
        begin_drain(worker)
        yield worker


@pytest.mark.parametrize("through_balancer", [False, True])
def test_our_client_generates_on_a_ready_worker_and_steps_on_its_own(
    draining, worker, golden, through_balancer
):
    row = golden["a"]
    sent = prompt(row.tokens, adapter="a", max_tokens=3, ignore_eos=True)
    both = f"ipv4:{draining.address},{worker.address}"

    with (
        balancer(draining, draining, worker) as balanced,
        Client(balanced if through_balancer else both) as client,
    ):
        for _ in range(3):
            assert collect(client.generate(sent), 1)[0].tokens == row.greedy[:3]
        with refused(Code.NOT_FOUND, "other"):
            list(client.generate(prompt([5], adapter="other")))

        assert client.info().draining
        step = client.step([pb.Row(position=1, tokens=[4])], owner="scheduler")
        assert step.rows[0].length == 2


@pytest.mark.parametrize("options", [{}, {"retries": 0}, {"retries": 10**6, "timeout": 1}])
def test_with_no_other_worker_it_gives_the_refusal(draining, options):
    with Client(draining.address, **options) as client, refused(Code.UNAVAILABLE, "draining"):
        list(client.generate(prompt([5])))


def test_closing_the_client_cancels_a_call_that_has_moved(draining):
    with start() as other, Client(f"ipv4:{draining.address},{other.address}") as client:
        take_the_pool(other)

        def close_once_it_waits():
            wait_until(lambda: metric(other, "vllm:num_requests_waiting") == 1)
            client.close()

        threading.Thread(target=close_once_it_waits).start()
        with refused(Code.CANCELLED):
            list(client.generate(prompt([5])))
