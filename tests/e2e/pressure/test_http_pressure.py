"""HTTP with too many connections, too many bytes, and clients that stall or vanish."""

import ctypes
import http.client
import json
import os
import resource
import shutil
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from local_worker import PROGRAM
from polylora import Client, Tls, pb
from support.calls import Code, is_empty, is_serving, refused, wait_until
from support.certificates import make_certificate, tls_flags
from support.golden import start_fixture
from support.web import HTTP, connect, fetch, metric

MIB = 1 << 20
COMPLETION = {"prompt": [5], "max_tokens": 1}
PIDFD_GETFD = 438  # The system call.
PLACES = 12  # Of 16 connections.


def start(*flags, limits=(), **options):
    program = ["prlimit", "--cpu=120", *limits, PROGRAM]
    return start_fixture("llama", HTTP, *flags, adapters=[], program=program, **options)


@pytest.fixture(scope="module")
def small_worker():
    with start("--max-http-connections=16", "--request-memory=8", kv_tokens=1024) as worker:
        yield worker


@pytest.fixture
def small(small_worker):
    """`sockets` closes its members after the test, and the budgets must then be whole again."""
    with ExitStack() as small_worker.sockets:
        yield small_worker
    small_worker.step(release_all=True)
    wait_until(lambda: used(small_worker, "http_connections") == 1)
    assert used(small_worker, "request_bytes") == 0
    wait_until(lambda: is_empty(small_worker))


def dial(worker, sockets):
    host, port = worker.url.partition("://")[2].split(":")
    return sockets.enter_context(socket.create_connection((host, int(port)), timeout=60))


def head(length, *headers, path="/v1/completions", version="1.1"):
    lines = [f"POST {path} HTTP/{version}", "Host: worker", f"Content-Length: {length}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def post(connection, body, **options):
    data = json.dumps(body).encode()
    connection.sendall(head(len(data), **options) + data)
    return connection


def begin_upload(connection, length, **options):
    """Returns once the worker has admitted the request."""
    connection.sendall(head(length, "Expect: 100-continue", **options))
    assert connection.recv(100).startswith(b"HTTP/1.1 100 ")
    return connection


def response_of(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def status_of(connection):
    with response_of(connection) as response:
        return response.status


def is_closed(connection):
    connection.setblocking(False)
    try:
        return connection.recv(1, socket.MSG_PEEK) == b""
    except BlockingIOError:
        return False
    except ConnectionError:
        return True
    finally:
        connection.settimeout(60)


def take_the_pool(worker):
    """Requests then wait, until the sequences are released."""
    for number in range(worker.info().total_pages):
        assert worker.step([pb.Row(sequence_id=number, tokens=[4])]).rows[0].code == 0


def descriptors(worker):
    return len(list(Path(f"/proc/{worker.process.pid}/fd").iterdir()))


def used(worker, budget):
    return metric(worker, "polylora_budget_used", resource=budget)


def assert_rests(worker):
    before = worker.processor_seconds()
    time.sleep(0.5)
    assert worker.processor_seconds() - before < 0.1


def assert_probes_pass(worker):
    assert [fetch(worker, path)[0] for path in ("/health", "/metrics")] == [200, 200]


def assert_is_asked_to_retry(response):
    with response:
        assert (response.status, response.getheader("Retry-After")) == (429, "1")
        assert json.load(response)["error"]["code"] == "rate_limit_exceeded"


@pytest.mark.unsanitized
def test_more_streams_than_descriptors_leave_both_transports_listening():
    limits = "--nofile=256", f"--data={2048 * MIB}"

    with start(limits=limits, kv_tokens=32) as worker, ExitStack() as sockets:
        take_the_pool(worker)
        before = descriptors(worker)
        served = []
        for _ in range(300):
            connection = post(dial(worker, sockets), COMPLETION | {"stream": True})
            if (response := response_of(connection)).status == 200:
                served.append(sockets.enter_context(response))
            else:
                assert_is_asked_to_retry(response)
                connection.close()

        assert 32 < len(served) < 256
        wait_until(lambda: descriptors(worker) <= before + len(served))
        assert_probes_pass(worker)
        assert_rests(worker)
        with Client(worker.address) as newcomer:
            assert is_serving(newcomer.channel)

        worker.step(release_all=True)
        assert all(b'"completion_tokens":1,' in response.read() for response in served)


def test_a_burst_past_the_limit_is_refused_and_never_reset(small):
    take_the_pool(small)
    burst = [post(dial(small, small.sockets), COMPLETION | {"stream": True}) for _ in range(24)]

    assert sorted(map(status_of, burst)) == [200] * PLACES + [429] * (24 - PLACES)
    assert_probes_pass(small)
    small.wait_for_log(r"short of connections.* refused [1-9]")


def test_idle_connections_make_way_oldest_first(small):
    kept_alive = post(dial(small, small.sockets), COMPLETION)
    with response_of(kept_alive) as response:
        response.read()
    time.sleep(0.1)
    silent = [dial(small, small.sockets) for _ in range(200)]
    time.sleep(0.1)
    newest = dial(small, small.sockets)

    assert_probes_pass(small)
    assert fetch(small, "/v1/completions", COMPLETION)[0] == 200
    assert is_closed(kept_alive)
    wait_until(lambda: sum(not is_closed(each) for each in silent) < PLACES)
    assert status_of(post(newest, COMPLETION)) == 200
    small.wait_for_log(r"closed [1-9]\d* that were idle or stalled")


def test_stalled_uploads_hold_only_what_they_sent_and_then_make_way(small):
    promises = [begin_upload(dial(small, small.sockets), 7 * MIB) for _ in range(PLACES - 2)]
    padded = COMPLETION | {"user": "x" * MIB}
    assert fetch(small, "/v1/completions", padded)[0] == 200

    promises[0].sendall(b" " * (7 * MIB // 2))
    wait_until(lambda: used(small, "request_bytes") >= 3.5 * MIB)
    assert_probes_pass(small)

    def has_made_way():
        with ExitStack() as sockets:
            large = dial(small, sockets)
            large.sendall(head(5 * MIB, "Expect: 100-continue"))
            return large.recv(100).startswith(b"HTTP/1.1 100 ")

    assert not has_made_way()
    wait_until(has_made_way)
    assert is_closed(promises[0])


@pytest.mark.unsanitized
def test_uploads_that_trickle_lose_their_places(small):
    uploads = [begin_upload(dial(small, small.sockets), MIB) for _ in range(PLACES)]

    def is_served():
        for connection in uploads:
            with suppress(OSError):
                connection.sendall(b" ")
        return fetch(small, "/v1/completions", COMPLETION)[0] == 200

    wait_until(is_served)
    assert any(map(is_closed, uploads))


def test_a_parsed_body_is_held_until_its_request_ends(small):
    take_the_pool(small)
    heavy = COMPLETION | {"metadata": [{}] * 20_000, "stream": True}
    first = post(dial(small, small.sockets), heavy)

    assert status_of(first) == 200
    assert_is_asked_to_retry(response_of(post(dial(small, small.sockets), heavy)))
    first.close()
    wait_until(lambda: status_of(post(dial(small, small.sockets), heavy)) == 200)


@pytest.mark.unsanitized
def test_a_stream_of_many_choices_needs_nothing_more_of_the_budget():
    """The choices themselves take 7 MiB, and their chunks together are over 4 MiB more."""
    body = {"prompt": [[5]] * 8, "n": 128, "max_tokens": 2, "ignore_eos": True, "stream": True}

    with start(
        "--request-memory=10", "--served-model-name=" + "m" * 4000, kv_tokens=32768
    ) as worker:
        status, text = fetch(worker, "/v1/completions", body)
    assert (status, len(texts_of(text.encode()))) == (200, 1024)


@pytest.mark.parametrize(
    ("path", "body", "code"),
    [
        ("/v1/completions", COMPLETION | {"user": "x" * 9 * MIB}, 413),
        ("/v1/completions", COMPLETION | {"metadata": [{}] * 40_000}, 400),
        ("/v1/completions", {"prompt": [[5] * 60] * 16, "prompt_logprobs": 20}, 400),
    ],
    ids=["body", "tree", "response"],
)
def test_what_can_never_fit_is_not_asked_to_retry(small, path, body, code):
    status, text = fetch(small, path, body)

    assert status == code
    assert "needs more than the 8 MiB" in text
    assert fetch(small, "/v1/completions", COMPLETION | {"user": "x" * 3 * MIB})[0] == 200


@pytest.mark.parametrize("headers", [[], ["Expect: 100-continue"]])
def test_a_length_over_the_limit_is_refused_before_any_of_the_body(small, headers):
    connection = dial(small, small.sockets)
    connection.sendall(head(5_000_000_000, *headers))

    with connection.makefile("rb") as stream:
        response = stream.read()
    assert response.startswith(b"HTTP/1.1 413 ")
    assert b"over the limit of 16 MiB" in response


@pytest.mark.unsanitized
def test_json_is_limited_by_its_values_before_it_takes_the_memory():
    def body_with(field, item, count):
        return b'{"prompt":[5],"max_tokens":1,"%s":[%s]}' % (field, b",".join([item] * count))

    with start("--request-memory=256", limits=[f"--data={1024 * MIB}"]) as worker:
        for item in b"{}", b"[]", b'""', b"0":
            body = body_with(b"metadata", item, 16_000_000 // (len(item) + 1))
            status, text = fetch(worker, "/v1/completions", body)
            assert status == 400
            assert "limit of 4194304 JSON values" in text

        most = body_with(b"metadata", b"{}", 838_000)
        assert fetch(worker, "/v1/completions", most)[0] == 200
        assert worker.memory("VmHWM") < 250 * MIB

        long = {"prompt": [300] * 2**20, "truncate_prompt_tokens": 4, "max_tokens": 1}
        assert fetch(worker, "/v1/completions", long)[0] == 200
        braces = COMPLETION | {"user": '\\"{' * MIB}
        assert fetch(worker, "/v1/completions", braces)[0] == 200

        variables = body_with(b"x", b"{}", 5_000_000)
        chat = pb.Chat(messages=[{"role": "user", "content": "Hi"}], variables_json=variables)
        with refused(Code.INVALID_ARGUMENT, "JSON values"):
            worker.stub.Tokenize(pb.TokenizeRequest(chat=chat))


@pytest.mark.unsanitized
def test_more_uploads_at_once_than_memory_are_served_or_refused():
    padded = json.dumps(COMPLETION).encode() + b" " * (15 * MIB)
    flags = "--request-memory=64", "--max-http-connections=128"

    with start(*flags, limits=[f"--data={768 * MIB}"]) as worker:
        with ThreadPoolExecutor(64) as pool:
            answers = list(pool.map(lambda _: fetch(worker, "/v1/completions", padded), range(64)))
        assert all(status == 200 or "requests in flight" in text for status, text in answers)
        assert worker.memory("VmHWM") < 384 * MIB
        wait_until(lambda: fetch(worker, "/v1/completions", padded)[0] == 200)

        with closing(connect(worker)) as unsized:
            unsized.request("POST", "/v1/completions", iter([padded, padded]))
            assert unsized.getresponse().status == 413


@pytest.mark.unsanitized
def test_with_no_descriptor_left_the_listener_rests_and_recovers():
    with start(limits=[f"--data={2048 * MIB}"]) as worker, ExitStack() as sockets:
        limits = resource.prlimit(worker.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(worker.process.pid, resource.RLIMIT_NOFILE, (8, limits[1]))
        waiting = [post(dial(worker, sockets), COMPLETION) for _ in range(8)]

        worker.wait_for_log("cannot accept HTTP connections for now: Too many open files")
        assert_rests(worker)
        resource.prlimit(worker.process.pid, resource.RLIMIT_NOFILE, limits)
        assert set(map(status_of, waiting)) == {200}


def borrow_listener(worker):
    """A second descriptor for the worker's HTTP listener."""
    port = int(worker.url.rpartition(":")[2])

    with os.fdopen(os.pidfd_open(worker.process.pid), "rb") as process:
        for link in Path(f"/proc/{worker.process.pid}/fd").glob("*"):
            if link.is_socket():
                copy = ctypes.CDLL(None).syscall(PIDFD_GETFD, process.fileno(), int(link.name), 0)
                if copy < 0:
                    pytest.skip("this system does not lend a child's descriptors")
                borrowed = socket.socket(fileno=copy)
                if borrowed.getsockname() == ("127.0.0.1", port):
                    return borrowed
                borrowed.close()
    raise AssertionError("the worker has no HTTP listener")


def test_a_dead_listener_fails_liveness():
    with start() as worker, borrow_listener(worker) as listener:
        assert is_serving(worker.channel, "liveness")
        listener.shutdown(socket.SHUT_RDWR)

        worker.wait_for_log("the HTTP listener has failed")
        assert not is_serving(worker.channel, "liveness")
        assert_rests(worker)


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_that_vanishes_while_it_waits_leaves_the_queue(small, streams):
    take_the_pool(small)
    connection = post(dial(small, small.sockets), COMPLETION | {"stream": streams})

    wait_until(lambda: metric(small, "vllm:num_requests_waiting") == 1)
    connection.close()
    wait_until(lambda: metric(small, "vllm:num_requests_waiting") == 0)


@pytest.mark.unsanitized
def test_work_ends_at_the_drains_deadline():
    data = json.dumps({"prompt": "a b " * 100_000, "return_token_strs": True}).encode()

    with start("--drain-timeout=0.001", limits=[f"--data={2048 * MIB}"]) as worker:
        with ExitStack() as sockets:
            connection = begin_upload(dial(worker, sockets), len(data), path="/tokenize")
            worker.process.terminate()
            worker.wait_for_log("drained")

            connection.sendall(data)
            with response_of(connection) as response:
                assert response.status == 503
                assert b"drain has timed out" in response.read()
        assert worker.process.wait(60) == 0


def texts_of(stream):
    *chunks, done, _ = stream.decode().split("\n\n")
    texts = {}

    assert done == "data: [DONE]"
    for chunk in chunks:
        [choice] = json.loads(chunk.removeprefix("data: "))["choices"]
        texts[choice["index"]] = texts.get(choice["index"], "") + choice["text"]
    return [texts[index] for index in sorted(texts)]


def test_a_stream_for_an_old_proxy_has_no_chunks(small):
    body = {"prompt": [5], "max_tokens": 8, "temperature": 0}
    [whole] = json.loads(fetch(small, "/v1/completions", body)[1])["choices"]
    connection = post(dial(small, small.sockets), body | {"stream": True}, version="1.0")

    with connection.makefile("rb") as stream:
        assert texts_of(stream.read().partition(b"\r\n\r\n")[2]) == [whole["text"]]


@pytest.fixture
def authority(tmp_path):
    return make_certificate(tmp_path, "authority")


def secure(connection, sockets, tls):
    context = ssl.create_default_context(cafile=tls.authority)
    if tls.certificate:
        context.load_cert_chain(tls.certificate, tls.key)
    return sockets.enter_context(context.wrap_socket(connection, server_hostname="127.0.0.1"))


@pytest.mark.parametrize("over_tls", [False, True])
def test_a_reader_that_pauses_holds_up_nobody_and_loses_nothing(tmp_path, authority, over_tls):
    """The model's name is in each chunk, and is so long that the socket soon fills."""
    tls = Tls(authority.certificate) if over_tls else None
    flags = tls_flags(make_certificate(tmp_path, "worker", authority)) if over_tls else []
    body = {"prompt": [5], "max_tokens": 48, "n": 32, "seed": 1, "ignore_eos": True}

    with (
        start("--served-model-name=" + "\x01" * 4000, *flags, tls=tls) as worker,
        ExitStack() as sockets,
    ):
        slow, other = (dial(worker, sockets) for _ in range(2))
        if over_tls:
            slow, other = (secure(each, sockets, tls) for each in (slow, other))

        with response_of(post(slow, body | {"stream": True})) as stream:
            with response_of(post(other, body)) as response:
                whole = [choice["text"] for choice in json.load(response)["choices"]]
            assert texts_of(stream.read()) == whole
        assert status_of(post(slow, COMPLETION)) == 200


@pytest.mark.unsanitized
def test_a_reader_that_has_stopped_is_cut_off_at_the_idle_timeout():
    body = {"prompt": [[5]] * 4, "max_tokens": 8, "n": 128, "stream": True}
    flags = "--served-model-name=" + "\x01" * 4000, "--http-idle-timeout=1"

    with start(*flags) as worker, ExitStack() as sockets:
        before = descriptors(worker)
        with response_of(post(dial(worker, sockets), body)) as stream:
            wait_until(lambda: descriptors(worker) <= before)
            with pytest.raises(http.client.IncompleteRead):
                stream.read()


def test_new_certificates_reach_new_connections_and_a_new_authority_old_ones_too(
    tmp_path, authority
):
    next_authority = make_certificate(tmp_path, "next-authority")
    own, old_client = (make_certificate(tmp_path, name, authority) for name in ("own", "old"))
    renewed, new_client = (
        make_certificate(tmp_path, name, next_authority) for name in ("renewed", "new")
    )
    trusted = shutil.copy(authority.certificate, tmp_path / "trusted.pem")

    def status_on(connection):
        with response_of(post(connection, COMPLETION)) as response:
            response.read()
            return response.status

    with (
        start(*tls_flags(own), f"--tls-client-ca={trusted}", tls=old_client) as worker,
        ExitStack() as sockets,
    ):
        old = secure(dial(worker, sockets), sockets, old_client)
        assert status_on(old) == 200

        shutil.copy(renewed.certificate, own.certificate)
        shutil.copy(renewed.key, own.key)
        shutil.copy(next_authority.certificate, trusted)
        worker.wait_for_log("using the new certificate")
        worker.wait_for_log("using the new clients' authority")

        assert status_on(secure(dial(worker, sockets), sockets, new_client)) == 200
        assert status_on(old) == 401
        with pytest.raises(ssl.SSLCertVerificationError):
            secure(dial(worker, sockets), sockets, old_client)
