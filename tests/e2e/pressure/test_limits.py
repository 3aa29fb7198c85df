"""A worker under the limits of its process: its budgets, and a log that cannot be written."""

import fcntl
import os
import re
import resource
import signal
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from local_worker import PROGRAM
from polylora import Client
from support.calls import generate, is_serving, load, prompt, wait_until
from support.files import inline
from support.golden import FIXTURES, start_fixture
from support.web import HTTP, metric

MIB = 2**20
MODEL = FIXTURES / "llama/model"
PROMPT = prompt([5, 6, 7], max_tokens=4, ignore_eos=True)
LINE = r"\d{4}-\S+Z (info|warning) [^\n]+\n"


def limits(worker):
    names = "request_bytes", "http_connections", "grpc_connections", "grpc_calls"
    return [metric(worker, "polylora_budget_limit", resource=name) for name in names]


def test_connections_follow_the_limit_on_open_files():
    program = "prlimit", "--nofile=256:1024", PROGRAM

    with start_fixture("llama", HTTP, "--request-memory=48", program=program) as worker:
        assert limits(worker)[:3] == [48 * MIB, 576, 96]
        assert "48 MiB for requests, 576 HTTP connections, 96 gRPC connections" in worker.log
        assert metric(worker, "polylora_budget_used", resource="request_bytes") == 0
        assert metric(worker, "polylora_budget_refusals_total", resource="request_bytes") == 0

    with pytest.raises(RuntimeError, match="polylora: the limit of 1024 open files leaves 864"):
        start_fixture("llama", HTTP, "--max-http-connections=900", program=program)


@pytest.mark.unsanitized
@pytest.mark.parametrize(("limit", "figure"), [("data", "VmData"), ("as", "VmSize")])
def test_the_defaults_fit_a_limit_on_mapped_memory(limit, figure):
    program = "prlimit", f"--{limit}={1024 * MIB}", "--cpu=60", PROGRAM

    with start_fixture("llama", HTTP, "--threads=2", kv_tokens=None, program=program) as worker:
        requests, http, grpc_connections, calls = limits(worker)
        adapters = metric(worker, "polylora_adapter_budget_bytes")
        stacks = (http + calls) * MIB + grpc_connections * 48 * 1024

        assert worker.memory(figure) + requests + adapters + stacks < 1024 * MIB
        assert requests > 200 * MIB
        assert len(generate(worker, PROMPT)[0].tokens) == 4

    with pytest.raises(RuntimeError, match="does not fit the free memory"):
        start_fixture("llama", "--threads=2", kv_tokens=4 * MIB, program=program)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def start_with_log(stack, stderr, read_more):
    """A worker whose standard error is the test's to read, or not to."""
    command = ["prlimit", "--cpu=120", PROGRAM, "serve", "--model", MODEL, "--kv-tokens=256"]
    process = subprocess.Popen([*command, HTTP, "--grpc=127.0.0.1:0"], stderr=stderr)
    stack.callback(process.wait)
    stack.callback(process.kill)
    worker = SimpleNamespace(process=process, log="")

    def has_logged(words):
        worker.log += read_more()
        return words in worker.log

    worker.wait_for = lambda words: wait_until(lambda: has_logged(words))
    worker.wait_for("info ready\n")
    worker.client = stack.enter_context(Client(re.search(r"listening on (\S+)", worker.log)[1]))
    worker.stub, worker.url = worker.client.stub, re.search(r"serving (\S+)", worker.log)[1]
    return worker


def make_lines(worker, numbers):
    """A line of 2 KiB for each, since the log escapes these characters."""
    for number in numbers:
        load(worker, f"n{number}-" + "\x01" * 500, files=inline(FIXTURES / "llama/adapters/a"))


def check_account(worker, count):
    """Each of the lines is there, whole and in order, or is counted at the place of its gap."""
    assert re.fullmatch(f"(?:{LINE})+", worker.log)
    assert all(line.count("Z warning ") <= 1 for line in worker.log.splitlines())
    expected = dropped = 0

    for number, gap in re.findall(r"loaded adapter 'n(\d+)-|dropped (\d+) lines", worker.log):
        assert gap or int(number) == expected
        expected += int(gap or 1)
        dropped += int(gap or 0)
    assert expected == count
    assert 0 < dropped == metric(worker, "polylora_log_lines_dropped_total")


def start_with_pipe(stack, blocks=True):
    reading, writing = os.pipe()
    pipe = stack.enter_context(os.fdopen(reading, "rb", buffering=0))
    fcntl.fcntl(reading, fcntl.F_SETPIPE_SZ, 4096)
    os.set_blocking(reading, False)
    os.set_blocking(writing, blocks)

    def read_more():
        return b"".join(iter(lambda: pipe.read(MIB) or b"", b"")).decode()

    worker = start_with_log(stack, writing, read_more)
    os.close(writing)
    return worker, pipe


@pytest.mark.parametrize("blocks", [True, False])
def test_a_pipe_that_nobody_reads(stack, blocks):
    worker, pipe = start_with_pipe(stack, blocks)
    make_lines(worker, range(300))
    assert len(generate(worker, PROMPT)[0].tokens) == 4

    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, MIB)
    worker.wait_for("dropped")
    make_lines(worker, [300])
    worker.wait_for("n300-")
    check_account(worker, 301)

    # Neither does the pipe hold up its exit.
    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
    make_lines(worker, range(5))
    if blocks:
        worker.process.terminate()
        assert worker.process.wait(30) == 0


def test_a_pipe_whose_reader_has_gone(stack):
    worker, pipe = start_with_pipe(stack)
    pipe.close()
    make_lines(worker, range(3))

    wait_until(lambda: metric(worker, "polylora_log_lines_dropped_total") == 3)
    assert is_serving(worker.client.channel)
    worker.process.terminate()
    assert worker.process.wait(30) == 0


def test_a_file_at_its_limit(stack, tmp_path):
    file = stack.enter_context((tmp_path / "log").open("w"))
    worker = start_with_log(stack, file, stack.enter_context((tmp_path / "log").open()).read)

    def limit_file(size):
        resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit_file(len(worker.log) + 3000)  # That is in the middle of the second line.
    make_lines(worker, range(10))
    wait_until(lambda: metric(worker, "polylora_log_lines_dropped_total") == 8)
    assert len(generate(worker, PROMPT)[0].tokens) == 4

    limit_file(resource.RLIM_INFINITY)
    worker.wait_for("dropped")
    check_account(worker, 10)

    worker.process.send_signal(signal.SIGINT)
    assert worker.process.wait(30) == 0
    worker.wait_for("info stopping\n")


def test_a_failed_start_ends_though_its_pipe_is_full():
    reading, writing = os.pipe()
    os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)))
    result = subprocess.run([PROGRAM, "serve"], stderr=writing, timeout=30)

    os.close(reading)
    os.close(writing)
    assert result.returncode == 1
