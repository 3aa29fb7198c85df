"""Clients that open many streams and only drain them, which leaves the cores to the worker."""

import json
import selectors
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from h2.connection import H2Connection
from h2.settings import SettingCodes

from local_worker import LocalWorker
from polylora import pb

LARGEST_WINDOW = 2**31 - 1
STREAMS_PER_CHANNEL = 32


def connect(address: str) -> socket.socket:
    host, _, port = address.removeprefix("http://").rpartition(":")
    return socket.create_connection((host, int(port)))


def open_http(worker: LocalWorker, prompts: Sequence[pb.Prompt]) -> list[socket.socket]:
    connections = []

    for prompt in prompts:
        fields = {"model": prompt.adapter, "prompt": list(prompt.tokens.ids), "stream": True}
        body = json.dumps(fields | {"max_tokens": prompt.max_tokens, "ignore_eos": True})
        head = f"POST /v1/completions HTTP/1.1\r\nHost: worker\r\nContent-Length: {len(body)}"

        connections.append(connect(worker.url))
        connections[-1].sendall(f"{head}\r\n\r\n{body}".encode())
    return connections


def open_channel(worker: LocalWorker, prompts: Sequence[pb.Prompt]) -> socket.socket:
    """One call for each prompt. Its windows are so large that it never has to answer."""
    headers = {":method": "POST", ":scheme": "http", ":authority": "worker"}
    headers |= {":path": "/polylora.v1.Worker/Generate", "content-type": "application/grpc"}
    connection, protocol = connect(worker.address), H2Connection()

    protocol.initiate_connection()
    protocol.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: LARGEST_WINDOW})
    protocol.increment_flow_control_window(LARGEST_WINDOW - 2**16)
    connection.sendall(protocol.data_to_send())
    protocol.receive_data(connection.recv(2**16))

    for prompt in prompts:
        message = pb.GenerateRequest(prompts=[prompt]).SerializeToString()
        stream = protocol.get_next_available_stream_id()
        protocol.send_headers(stream, [*headers.items(), ("te", "trailers")])
        protocol.send_data(stream, b"\0" + len(message).to_bytes(4) + message, end_stream=True)
    connection.sendall(protocol.data_to_send())
    return connection


def open_grpc(worker: LocalWorker, prompts: Sequence[pb.Prompt]) -> list[socket.socket]:
    starts = range(0, len(prompts), STREAMS_PER_CHANNEL)
    return [open_channel(worker, prompts[start : start + STREAMS_PER_CHANNEL]) for start in starts]


@contextmanager
def draining(connections: Sequence[socket.socket]) -> Iterator[None]:
    """Reads and drops all that comes, and closes the connections at the end."""
    is_over = threading.Event()

    def drain(selector: selectors.BaseSelector) -> None:
        while not is_over.is_set():
            for key, _ in selector.select(0):
                key.data.recv(2**20)
            time.sleep(0.05)

    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection, selectors.EVENT_READ, connection)
        reader = threading.Thread(target=drain, args=[selector])
        reader.start()
        try:
            yield
        finally:
            is_over.set()
            reader.join()
            for connection in connections:
                connection.close()
