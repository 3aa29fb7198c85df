"""The process: start-up, health, reflection, transport faults and the end."""

import os
import pty
import subprocess
import sys

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from local_worker import PROGRAM, ROOT, LocalWorker
from polylora import pb, services
from support.calls import Code, is_serving, refused, run_program
from support.files import copy_fixture
from support.golden import FIXTURES, check_batch, start_fixture

MODEL = FIXTURES / "llama/model"
Health = health_pb2.HealthCheckResponse


def test_info(worker):
    info = worker.info()

    assert (info.address, info.model) == (worker.address, str(MODEL))
    assert (info.vocab_size, info.max_context) == (331, 256)
    assert info.page_tokens * info.total_pages == 4096
    assert info.device.startswith("cpu:")
    assert len(info.model_digest) == 64
    assert info.epoch != 0
    assert not info.draining

    with start_fixture("llama-f16", "--worker-id=w1", "--advertise=w1.example:9") as other:
        assert (other.info().worker_id, other.info().address) == ("w1", "w1.example:9")
        assert other.info().model_digest != info.model_digest
        assert other.info().numerics_id != info.numerics_id


def test_health(worker):
    stub = health_pb2_grpc.HealthStub(worker.channel)

    for service in "", "polylora.v1.Worker":
        assert stub.Check(health_pb2.HealthCheckRequest(service=service)).status == Health.SERVING
    with refused(Code.NOT_FOUND):
        stub.Check(health_pb2.HealthCheckRequest(service="other"))

    watch = stub.Watch(health_pb2.HealthCheckRequest(service="other"))
    assert next(watch).status == Health.SERVICE_UNKNOWN
    watch.cancel()


def test_everything_is_unavailable_until_start_up_is_complete():
    # Each adapter logs a line. Nobody reads the pipe yet, so it fills and start-up waits.
    loads = [f"--adapter={n:0500}={FIXTURES}/llama/adapters/b" for n in range(300)]
    command = [PROGRAM, "serve", "--model", MODEL, "--grpc=127.0.0.1:0", *loads]

    with subprocess.Popen(command, stderr=subprocess.PIPE, bufsize=0, pipesize=4096) as process:
        try:
            address = process.stderr.readline().split()[-1].decode()
            channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
            stub = services.WorkerStub(channel)
            watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())

            assert next(watch).status == Health.NOT_SERVING
            assert is_serving(channel, "liveness")
            assert not is_serving(channel, "readiness")
            with refused(Code.UNAVAILABLE, "starting"):
                stub.GetInfo(pb.GetInfoRequest())

            assert any(line.endswith(b"ready\n") for line in process.stderr)
            assert next(watch).status == Health.SERVING
            assert len(stub.GetInfo(pb.GetInfoRequest()).adapters) == 300
        finally:
            process.kill()


def test_reflection_describes_every_service(worker):
    database = ProtoReflectionDescriptorDatabase(worker.channel)
    pool = DescriptorPool(database)

    assert {"polylora.v1.Worker", "grpc.health.v1.Health"} < set(database.get_services())
    for name in database.get_services():
        assert pool.FindServiceByName(name).methods

    field = pool.FindMessageTypeByName("polylora.v1.Prompt").fields_by_name["text"]
    assert field.type == field.TYPE_STRING
    for symbol in "Worker.Step", "StepRequest.Output", "Sampling.seed":
        assert database.FindFileContainingSymbol(f"polylora.v1.{symbol}").package == "polylora.v1"
    with pytest.raises(KeyError):
        database.FindFileContainingSymbol("polylora.v1.Nothing")


def test_malformed_calls_fail_alone(worker):
    def call(method, data):
        return worker.channel.unary_unary(f"/polylora.v1.Worker/{method}")(data)

    with refused(Code.UNIMPLEMENTED, "Nothing"):
        call("Nothing", b"")
    with refused(Code.INVALID_ARGUMENT, "StepRequest"):
        call("Step", b"\xff\xff\xff")
    with refused(Code.INVALID_ARGUMENT, "UTF-8"):
        call("Tokenize", b"\x0a\x02a\xff")
    with refused(Code.RESOURCE_EXHAUSTED, "too many parts"):
        call("Step", b"\x0a\x00" * 3_000_000)

    request = pb.TokenizeRequest(text="the " * 1000)
    compressed = worker.stub.Tokenize(request, compression=grpc.Compression.Gzip)
    assert list(compressed.tokens) == worker.tokenize(request.text)


def test_a_busy_port_is_an_error(worker):
    result = run_program("serve", "--model", MODEL, "--grpc", worker.address)

    assert result.returncode == 1
    assert f"cannot listen on {worker.address}" in result.stderr


def test_pread_takes_over_where_io_uring_is_denied(worker, golden):
    launcher = [sys.executable, ROOT / "tests/support/deny.py", "io_uring", PROGRAM]

    with start_fixture("llama", adapters=["a"], program=launcher) as confined:
        assert "with pread" in confined.log
        assert confined.info().model_digest == worker.info().model_digest
        check_batch(confined, [golden["a"], golden[""]], 1e-4)


def test_progress_shows_on_a_terminal_only(worker):
    reader, terminal = pty.openpty()
    command = [PROGRAM, "generate", "--model", MODEL, "--max-tokens=1", "hi"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True, timeout=60)

    assert b"\rloading [" in os.read(reader, 65536)
    assert "loading [" not in worker.log
    os.close(reader)
    os.close(terminal)


def test_a_hub_name_resolves_in_the_cache(worker, tmp_path, monkeypatch):
    repository = tmp_path / "hub/models--some-one--tiny.model"
    copy_fixture("llama/model", repository / "snapshots/abc123")
    (repository / "snapshots/abc123/.gitattributes").touch()  # As `hf download` leaves it.
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc123")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    for variable in "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE":
        monkeypatch.delenv(variable, raising=False)

    with LocalWorker("some-one/tiny.model") as cached:
        assert cached.info().model_digest == worker.info().model_digest
    assert (
        "hf download some-one/other"
        in run_program("generate", "--model=some-one/other", "x").stderr
    )
