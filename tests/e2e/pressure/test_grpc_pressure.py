"""gRPC under more connections, calls and bytes than a worker can take."""

import ctypes
import json
import os
import resource
import shutil
import socket
import stat
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from safetensors.numpy import save, save_file

from local_worker import BUILD, PROGRAM, LocalWorker
from polylora import Client, pb
from support import frames
from support.calls import (
    Code,
    collect,
    generate,
    is_serving,
    load,
    prompt,
    refused,
    render,
    start_generating,
    wait_until,
)
from support.certificates import make_certificate, tls_flags
from support.files import copy_fixture, edit_json, inline
from support.golden import FIXTURES, start_fixture
from support.web import HTTP, metric

MEBIBYTE = 2**20
HEALTH = "--health=127.0.0.1:0"
Health = health_pb2.HealthCheckResponse


def capped(*limits):
    return ["prlimit", f"--data={2**30}", "--cpu=60", *limits, PROGRAM]


def start(*flags, **options):
    return start_fixture("llama", HTTP, *flags, adapters=[], **options)


def new_channel(address):
    """With a connection of its own."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    return grpc.insecure_channel(address, options)


def method(channel, name):
    """It takes and gives bytes."""
    return channel.unary_unary(f"/polylora.v1.Worker/{name}")


def watch(channel, service=""):
    request = health_pb2.HealthCheckRequest(service=service)
    return health_pb2_grpc.HealthStub(channel).Watch(request, timeout=60)


def answers_probes(worker):
    for address in worker.address, worker.wait_for_log(r"probes on (\S+)")[1]:
        with new_channel(address) as channel:
            if not is_serving(channel, "liveness"):
                return False
    return True


def used(worker, budget):
    return metric(worker, "polylora_budget_used", resource=budget)


def descriptors(worker):
    return [int(path.name) for path in Path(f"/proc/{worker.process.pid}/fd").iterdir()]


def hold_a_call(stack, worker, method="StepStream", data=b""):
    connection = stack.enter_context(frames.open_socket(worker.address))
    connection.sendall(frames.greeting() + frames.opening(1, method) + data)
    return connection


@pytest.mark.unsanitized
def test_a_crowd_of_connections_leaves_descriptors_and_lets_callers_in():
    with start(HEALTH, program=capped("--nofile=512")) as worker, ExitStack() as stack:
        probes = worker.wait_for_log(r"probes on (\S+)")[1]

        for address in [worker.address, probes, worker.url.removeprefix("http://")] * 260:
            connection = stack.enter_context(frames.open_socket(address))
            if address in (worker.address, probes):
                connection.sendall(frames.greeting())

        assert answers_probes(worker)
        with new_channel(worker.address) as channel:
            assert method(channel, "GetInfo")(b"", timeout=60)
        assert len(descriptors(worker)) < 512 - 16
    assert "cannot accept" not in worker.log


def test_probes_get_through_while_connections_and_calls_are_at_their_limits():
    with start(HEALTH, "--max-grpc-connections=2", "--max-grpc-calls=3") as worker:
        with ExitStack() as stack:
            held = [hold_a_call(stack, worker) for _ in range(2)]
            wait_until(lambda: used(worker, "grpc_calls") == 2)
            with refused(Code.RESOURCE_EXHAUSTED, "too many connections", "2"):
                worker.info()

            held[0].sendall(frames.opening(3, "StepStream") + frames.opening(5, "StepStream"))
            assert b"too many calls" in frames.read_to_end(held[0], 5)[1]
            assert answers_probes(worker)
            assert next(watch(worker.channel)).status == Health.SERVING

        wait_until(lambda: used(worker, "grpc_calls") == 0)
        assert worker.info().epoch


@pytest.mark.unsanitized
def test_it_accepts_again_once_there_are_descriptors():
    with start(program=capped()) as worker, new_channel(worker.address) as channel:
        limits = resource.prlimit(worker.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(worker.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        call = method(channel, "GetInfo").future(b"", timeout=60)
        worker.wait_for_log("cannot accept gRPC connections .* Too many open files")

        resource.prlimit(worker.process.pid, resource.RLIMIT_NOFILE, limits)
        assert call.result()
    assert worker.log.count("cannot accept") == 1


@pytest.mark.unsanitized
def test_without_room_for_a_thread_calls_are_refused_and_checks_are_answered():
    """The limit leaves the heap some room, but none for a stack."""
    with (
        start_fixture("llama", adapters=[], program=capped()) as worker,
        worker.client.step_stream() as steps,
    ):
        steps.step([])
        room = worker.memory("VmData") + 250 * 1024
        resource.prlimit(worker.process.pid, resource.RLIMIT_DATA, (room, 2**30))

        with refused(Code.RESOURCE_EXHAUSTED, "no thread"):
            worker.info()
        assert is_serving(worker.channel, "liveness")
        resource.prlimit(worker.process.pid, resource.RLIMIT_DATA, (2**30, 2**30))


def borrow_listener(worker):
    """A copy of the worker's own listening socket."""
    pidfd_getfd = 438
    process = os.pidfd_open(worker.process.pid)

    with ExitStack() as stack:
        stack.callback(os.close, process)
        for number in descriptors(worker):
            if (copy := ctypes.CDLL(None).syscall(pidfd_getfd, process, number, 0)) < 0:
                continue
            if not stat.S_ISSOCK(os.fstat(copy).st_mode):
                os.close(copy)
                continue

            found = stack.enter_context(socket.socket(fileno=copy))
            listens = found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
            if listens and worker.address.endswith(f":{found.getsockname()[1]}"):
                return socket.socket(fileno=os.dup(copy))
    pytest.skip("this kernel does not lend a child's descriptors")


def test_a_dead_listener_fails_liveness():
    with start(HEALTH) as worker, borrow_listener(worker) as listener:
        liveness = watch(worker.channel, "liveness")
        assert next(liveness).status == Health.SERVING

        listener.shutdown(socket.SHUT_RDWR)
        assert next(liveness).status == Health.NOT_SERVING
        with new_channel(worker.wait_for_log(r"probes on (\S+)")[1]) as probe:
            assert not is_serving(probe, "liveness")


def make_wide_model(folder):
    """Gives the request for an adapter of 160 MiB."""
    width, layers, rank = 64, 183, 256
    model = copy_fixture("llama/model", folder)
    sizes = {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": layers}
    edit_json(
        model / "config.json", num_attention_heads=4, num_key_value_heads=4, head_dim=16, **sizes
    )

    modules = [f"self_attn.{name}_proj" for name in "qkvo"]
    modules += [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    shapes = {"model.embed_tokens": (331, width), "lm_head": (331, width), "model.norm": width}
    lora = {}
    for layer in (f"model.layers.{number}" for number in range(layers)):
        shapes |= {f"{layer}.{name}_layernorm": width for name in ("input", "post_attention")}
        for module in modules:
            shapes[f"{layer}.{module}"] = width, width
            lora[f"base_model.model.{layer}.{module}.lora_A"] = rank, width
            lora[f"base_model.model.{layer}.{module}.lora_B"] = width, rank

    def fill(shapes, dtype):
        return {f"{name}.weight": np.full(shape, 0.01, dtype) for name, shape in shapes.items()}

    save_file(fill(shapes, np.float16), model / "model.safetensors")
    fields = {"peft_type": "LORA", "r": rank, "lora_alpha": 1, "target_modules": modules}
    config = json.dumps(fields).encode()
    files = pb.AdapterFiles(config_json=config, safetensors=save(fill(lora, np.float32)))
    return pb.LoadAdapterRequest(name="wide", files=files).SerializeToString()


@pytest.mark.unsanitized
def test_large_uploads_at_once_succeed_or_are_refused(tmp_path):
    request = make_wide_model(tmp_path / "model")
    assert len(request) > 159 * MEBIBYTE

    with LocalWorker(tmp_path / "model", HTTP, "--kv-tokens=64", program=capped()) as worker:
        uploads = [method(worker.channel, "LoadAdapter").future(request) for _ in range(12)]
        while not all(upload.done() for upload in uploads):
            assert worker.tokenize("the sea")
            time.sleep(0.02)

        codes = {upload.code() for upload in uploads}
        assert codes == {Code.OK, Code.RESOURCE_EXHAUSTED}, [each.details() for each in uploads]
        wait_until(lambda: used(worker, "request_bytes") == 0)
        assert generate(worker, prompt([5], adapter="wide", max_tokens=1))[0].tokens


@pytest.fixture(scope="module")
def tight():
    with start("--request-memory=1") as worker:
        yield worker


def test_a_step_whose_parts_fit_only_singly_is_not_asked_to_retry():
    # The top tokens take 0.5 MiB as the pass leaves them, and the response takes 1 MiB.
    rows = [pb.Row(sequence_id=number, tokens=[4] * 32, output_count=32) for number in range(20)]

    with (
        start("--request-memory=1", "--max-step-outputs=640") as worker,
        pytest.raises(grpc.RpcError) as refusal,
    ):
        worker.client.step(rows, top_logits=200)

    assert refusal.value.code() == Code.RESOURCE_EXHAUSTED
    assert refusal.value.details().endswith("may take 1 MiB")


def test_a_message_is_paid_for_from_its_first_bytes_until_its_caller_goes(tight):
    large = pb.TokenizeRequest(text="the " * 30_000)
    rows = [pb.Row(sequence_id=number, tokens=[4] * 32, output_count=32) for number in range(8)]

    with ExitStack() as stack:
        beginning = frames.frame(frames.DATA, 0, 1, frames.prefix(MEBIBYTE // 2 + 60_000))
        hold_a_call(stack, tight, "LoadAdapter", beginning)
        wait_until(lambda: used(tight, "request_bytes") > 0)

        with refused(Code.RESOURCE_EXHAUSTED, "1 MiB", "try again"):
            tight.stub.Tokenize(large)
        with refused(Code.RESOURCE_EXHAUSTED, "try again"):
            tight.step(rows, output="OUTPUT_LOGITS")
        with refused(Code.RESOURCE_EXHAUSTED, "try again"):
            render(tight, [], variables_json=json.dumps({"x": [{}] * 2000}))
        assert tight.info().live_sequences == 0
        assert generate(tight, prompt([5], max_tokens=2))[0].tokens

    wait_until(lambda: used(tight, "request_bytes") == 0)
    assert tight.stub.Tokenize(large).tokens
    wait_until(lambda: used(tight, "request_bytes") == 0)
    with tight.client.step_stream() as steps:
        for _ in range(4):
            assert steps.step(rows, logits=True, release=range(10**6, 10**6 + 9000)).logits.any()
    tight.step(release_all=True)
    wait_until(lambda: used(tight, "request_bytes") == 0)


@pytest.mark.parametrize(
    ("name", "size"),
    [("LoadAdapter", 2**32 - 1), ("Generate", 129 * MEBIBYTE), ("GetInfo", MEBIBYTE // 4)],
)
def test_a_size_over_the_limit_is_refused_before_the_message_comes(tight, name, size):
    """Byte by byte, with headers in two frames and an origin of the client's own."""
    block = frames.header_block(name, **{"polylora-origin": "0000000000000001 00000001"})
    sent = frames.greeting() + frames.frame(frames.HEADERS, 0, 1, block[:30])
    sent += frames.frame(frames.CONTINUATION, frames.END_HEADERS, 1, block[30:])
    sent += b"".join(frames.frame(frames.DATA, 0, 1, bytes([byte])) for byte in frames.prefix(size))

    with frames.open_socket(tight.address) as connection:
        for byte in sent:
            connection.sendall(bytes([byte]))
            time.sleep(0.0002)
        assert b"is over the limit" in frames.read_to_end(connection, 1)[1]


@pytest.mark.unsanitized
def test_a_message_cannot_grow_far_beyond_its_size():
    def nested(tag, inner):
        return pb.TokenizeRequest(text=inner).SerializeToString().replace(b"\x0a", tag, 1)

    empty_parts = b"\x0a\x00" * 2_000_000
    chat = nested(b"\x1a", empty_parts.decode())

    with start(program=capped()) as worker:
        before = worker.memory("VmHWM")
        for name, request in ("Step", empty_parts), ("Generate", empty_parts), ("Tokenize", chat):
            with refused(Code.RESOURCE_EXHAUSTED, "too many parts"):
                method(worker.channel, name)(request)
        with refused(Code.RESOURCE_EXHAUSTED, "over the limit"):
            method(worker.channel, "Step")(bytes(130 * MEBIBYTE), compression=grpc.Compression.Gzip)
        assert worker.memory("VmHWM") - before < 100 * MEBIBYTE

        request = pb.TokenizeRequest(text="the sea " * 20_000)
        inflated = worker.stub.Tokenize(request, compression=grpc.Compression.Deflate)
        assert list(inflated.tokens) == worker.tokenize(request.text)


def test_readers_that_are_behind_hold_up_nobody_and_lose_nothing(tight):
    prompts = [prompt([5 + number], max_tokens=100, ignore_eos=True) for number in range(3)]
    request = pb.GenerateRequest(prompts=prompts)

    with frames.open_socket(tight.address) as slow:
        slow.sendall(frames.greeting(window=100) + frames.whole_call(1, "Generate", request))
        expected = generate(tight, *prompts)
        wait_until(lambda: tight.info().live_sequences == 0)

        slow.sendall(frames.frame(frames.WINDOW_UPDATE, 0, 1, MEBIBYTE.to_bytes(4)))
        responses = list(map(pb.GenerateResponse.FromString, frames.read_to_end(slow, 1)[0]))

    assert len(responses) < 50
    assert [each.tokens for each in collect(responses, 3)] == [each.tokens for each in expected]


def start_stand_in(seconds, *flags):
    program, environment = [BUILD / "bench/polylora-stand-in"], {"STAND_IN_SECONDS": str(seconds)}
    return start("--device=cuda", *flags, program=program, environment=environment)


def test_each_token_is_sent_before_the_next_pass_ends():
    with start_stand_in(0.25) as worker:
        call = start_generating(worker, prompt([5], max_tokens=3, ignore_eos=True))
        assert [len(response.tokens) for response in call] == [1, 1, 1]


def test_a_watch_notices_a_stuck_engine():
    with start_stand_in(1.5, "--stall-timeout=0.3") as worker:
        liveness = watch(worker.channel, "liveness")
        assert next(liveness).status == Health.SERVING

        call = start_generating(worker, prompt([5], max_tokens=1))
        assert next(liveness).status == Health.NOT_SERVING
        assert list(call)


def test_sigterm_ends_a_worker_whose_engine_is_stuck():
    with start_stand_in(600, "--drain-timeout=0.2", "--stall-timeout=0.1") as worker:
        call = start_generating(worker, prompt([5], max_tokens=1))
        wait_until(lambda: not is_serving(worker.channel, "liveness"))

        worker.process.terminate()
        assert worker.process.wait(20) == 0
        assert call.code() == Code.UNAVAILABLE
    assert "ends by force" in worker.log


def processor_ticks(worker):
    fields = Path(f"/proc/{worker.process.pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


@pytest.mark.parametrize("ending", ["cancel", "drain"])
def test_long_work_ends_with_its_caller_and_with_the_drain(ending):
    """To render all the prompts would take minutes."""
    files = inline(FIXTURES / "llama/adapters/a")
    files.chat_template = 2 * "{% for a in range(600) %}" + 2 * "{% endfor %}" + "x"
    slow = pb.Prompt(adapter="slow", chat=pb.Chat(messages=[{"role": "user"}]), max_tokens=1)

    with start("--drain-timeout=0.2", "--max-prompts=4000") as worker:
        load(worker, "slow", files=files)
        assert generate(worker, slow)[0].tokens
        before = processor_ticks(worker)
        call = start_generating(worker, *[slow] * 4000)
        wait_until(lambda: processor_ticks(worker) > before + 30)
        assert used(worker, "grpc_calls") == 1

        if ending == "cancel":
            assert call.cancel()
            wait_until(lambda: used(worker, "grpc_calls") == 0)
        else:
            worker.process.terminate()
            with refused(Code.UNAVAILABLE, "drain has timed out"):
                list(call)
            assert worker.process.wait(60) == 0


def test_new_connections_get_new_certificates_and_old_ones_go_on(tmp_path):
    old, new = (make_certificate(tmp_path, name) for name in ("old", "new"))
    own, next_own = make_certificate(tmp_path, "own", old), make_certificate(tmp_path, "next", new)
    first, second = (make_certificate(tmp_path, *each) for each in (("a", old), ("b", new)))
    token, trusted = tmp_path / "token", tmp_path / "trusted"
    token.write_text("first")
    shutil.copy(old.certificate, trusted)
    flags = f"--token-file={token}", f"--tls-client-ca={trusted}", *tls_flags(own)

    def is_served(tls, token):
        with Client(worker.address, tls=tls, token=token) as client, suppress(grpc.RpcError):
            return client.info().epoch != 0
        return False

    with start(*flags, tls=first, token="first") as worker:
        assert worker.info().epoch
        assert not is_served(second, "first")

        token.write_text("second")
        shutil.copy(next_own.certificate, own.certificate)
        shutil.copy(next_own.key, own.key)
        shutil.copy(new.certificate, trusted)
        wait_until(lambda: is_served(second, "second"))

        assert not is_served(replace(first, authority=new.certificate), "second")
        with refused(Code.UNAUTHENTICATED):
            worker.info()
        large = pb.TokenizeRequest(text="the sea " * 50_000)
        assert worker.stub.Tokenize(large, metadata=[("authorization", "Bearer second")]).tokens
