"""A controller for a worker to register with."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc

from polylora import services


class Recorder:
    """A Controller that keeps the heartbeats and sends what it is told to."""

    def __init__(self):
        self.heartbeats = queue.Queue()
        self.directives = queue.Queue()
        self.metadata = {}

    def RegisterWorker(self, heartbeats, context):
        def read():
            try:
                for heartbeat in heartbeats:
                    self.heartbeats.put(heartbeat)
            except grpc.RpcError:
                return

        self.metadata = dict(context.invocation_metadata())
        threading.Thread(target=read, daemon=True).start()
        while context.is_active():
            with suppress(queue.Empty):
                yield self.directives.get(timeout=0.02)

    def hear_whole(self, condition=lambda heartbeat: True):
        while not condition(heartbeat := self.heartbeats.get(timeout=60)):
            pass
        return heartbeat

    def hear(self, condition=lambda info: True):
        return self.hear_whole(lambda heartbeat: condition(heartbeat.info)).info


@contextmanager
def controller(address="127.0.0.1:0", tls=None):
    recorder = Recorder()
    server = grpc.server(ThreadPoolExecutor(4))
    services.add_ControllerServicer_to_server(recorder, server)

    if tls is None:
        port = server.add_insecure_port(address)
    else:
        authority, key, certificate = tls.read()
        credentials = grpc.ssl_server_credentials([(key, certificate)], authority, True)
        port = server.add_secure_port(address, credentials)

    recorder.address = f"{address.rpartition(':')[0]}:{port}"
    server.start()
    try:
        yield recorder
    finally:
        server.stop(0).wait()
