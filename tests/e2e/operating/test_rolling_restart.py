"""Two workers behind HAProxy are restarted in turn, while clients that keep connections run."""

import itertools
import json
import random
import re
import shutil
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import grpc
import openai
import pytest

from local_worker import ROOT
from polylora import Client, pb, services
from support.calls import collect, prompt, wait_until
from support.golden import start_fixture
from support.web import metric

pytestmark = [
    pytest.mark.unsanitized,
    pytest.mark.skipif(not shutil.which("haproxy"), reason="haproxy is not installed"),
]

LONG_DRAIN = 3  # Longer than any client here goes on retrying.

# As gRPC's guide to retries has it, with pauses that add up to more than a connection's age.
RETRY_POLICY = {
    "maxAttempts": 5,
    "initialBackoff": "0.2s",
    "maxBackoff": "1s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"],
}


class Replica:
    """A worker with an address of its own on loopback, so that nobody takes its ports meanwhile."""

    def __init__(self, connection_age):
        self.connection_age = connection_age
        host = "127." + ".".join(str(random.randrange(1, 255)) for _ in range(3))
        self.grpc = self.http = f"{host}:0"
        self.start()

    def start(self):
        flags = f"--grpc={self.grpc}", f"--http={self.http}", "--threads=1"
        self.worker = start_fixture(
            "llama", *flags, f"--grpc-connection-age={self.connection_age}", adapters="a"
        )
        self.grpc, self.http = self.worker.address, self.worker.url.removeprefix("http://")

    def restart(self, drain_seconds):
        """A Step sequence keeps the drain going for that long."""
        if drain_seconds:
            self.worker.step([pb.Row(tokens=[5])])
        self.worker.process.terminate()

        if drain_seconds:
            self.worker.wait_for_log("draining")
            time.sleep(drain_seconds)
            assert self.worker.step([pb.Row(position=1, tokens=[6])]).rows[0].length == 2
            self.worker.step(release_all=True)

        assert self.worker.process.wait(60) == 0
        self.worker.stop()
        self.start()

    def is_in_use(self):
        return metric(self.worker, "polylora_answers_total", finish="length") >= 20


@contextmanager
def haproxy(folder, mode, first, second):
    """With the example's settings. Gives its addresses for HTTP and for gRPC."""
    config = (ROOT / "deploy/haproxy.cfg").read_text()
    if mode == "http":
        config, _, for_grpc = config.replace("mode tcp", "mode http").partition("listen grpc")
        config += "listen grpc" + re.sub(r"(127\S+)", r"\1 proto h2", for_grpc)

    with (
        socket.create_server(("127.0.0.1", 0)) as web,
        socket.create_server(("127.0.0.1", 0)) as rpc,
    ):
        places = {"8000": f"fd@{web.fileno()}", "8001": first.http, "8002": second.http}
        places |= {"50051": f"fd@{rpc.fileno()}", "50061": first.grpc, "50062": second.grpc}
        config = re.sub(r"127\.0\.0\.1:(\d+)", lambda found: places[found[1]], config)
        (folder / "haproxy.cfg").write_text(config)

        command = ["haproxy", "-db", "-n", "200", "-f", folder / "haproxy.cfg"]
        with subprocess.Popen(command, pass_fds=[web.fileno(), rpc.fileno()]) as process:
            try:
                yield [f"127.0.0.1:{each.getsockname()[1]}" for each in (web, rpc)]
            finally:
                process.kill()


def openai_with_retries(address):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"http://{address}/v1", api_key="-", http_client=direct)


def make_clients(stack, http_address, grpc_address, row, text):
    """By name, a function that sends a request and checks the answer. The library retries."""
    # One for each, since a stream that ends may close its connection, and would close the other's.
    web, streaming = (stack.enter_context(openai_with_retries(http_address)) for _ in range(2))
    body = {"model": "a", "prompt": row.tokens, "max_tokens": len(row.greedy), "temperature": 0}
    body["extra_body"] = {"ignore_eos": True}

    ours = stack.enter_context(Client(grpc_address, timeout=60))
    config = json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": RETRY_POLICY}]})
    options = [("grpc.service_config", config), ("grpc.enable_http_proxy", 0)]
    stub = services.WorkerStub(stack.enter_context(grpc.insecure_channel(grpc_address, options)))
    sent = prompt(row.tokens, adapter="a", max_tokens=len(row.greedy), ignore_eos=True)

    def whole():
        assert web.completions.create(**body).choices[0].text == text

    def streamed():
        chunks = streaming.completions.create(**body, stream=True)
        assert "".join(chunk.choices[0].text for chunk in chunks) == text

    def with_our_client():
        assert collect(ours.generate(sent), 1)[0].tokens == row.greedy

    def with_a_stub():
        call = stub.Generate(pb.GenerateRequest(prompts=[sent]), timeout=60)
        assert collect(call, 1)[0].tokens == row.greedy

    return {
        "openai": whole,
        "openai, streamed": streamed,
        "polylora.Client": with_our_client,
        "grpcio": with_a_stub,
    }


@contextmanager
def running(clients):
    """Each sends without a pause. Gives the count of right answers by client, and the failures."""
    answers, failures, done = Counter(), [], threading.Event()

    def run(name, send):
        while not done.is_set():
            try:
                send()
                answers[name] += 1
            except Exception as error:
                failures.append(f"{name}: {error!r}")

    threads = [threading.Thread(target=run, args=item) for item in clients.items()]
    for thread in threads:
        thread.start()
    try:
        yield answers, failures
    finally:
        done.set()
        for thread in threads:
            thread.join()


@pytest.mark.parametrize(("mode", "connection_age"), [("tcp", 0.5), ("http", 0)])
def test_no_request_fails(tmp_path, golden, mode, connection_age):
    row = golden["a"]

    with ExitStack() as stack:
        replicas = []
        for _ in range(2):
            replicas.append(Replica(connection_age))
            stack.callback(lambda replica=replicas[-1]: replica.worker.stop())

        addresses = stack.enter_context(haproxy(tmp_path, mode, *replicas))
        text = replicas[0].worker.client.detokenize(row.greedy)
        clients = make_clients(stack, *addresses, row, text)

        with running(clients) as (answers, failures):
            for drain_seconds, replica in itertools.product([LONG_DRAIN, 0, 0], replicas):
                replica.restart(drain_seconds)
                wait_until(replica.is_in_use)

    print(f"mode {mode}: {dict(answers)}, {len(failures)} failures", *failures, sep="\n")
    assert failures == []
    assert answers.keys() == clients.keys()
