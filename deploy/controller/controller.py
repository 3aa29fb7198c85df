"""An example controller. It runs a file of jobs on whichever workers register with it.

Each line of JOBS is like {"tokens": [504, 3426], "adapter": "json", "max_tokens": 64,
"sampling": {"temperature": 0.8, "seed": 1}}. Each token becomes a line of JOURNAL. Started again
with the same files, it goes on where it was. Workers' token, if any, is read from POLYLORA_TOKEN.
"""

import argparse
import hmac
import logging
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from jobs import Fault, log, read_jobs
from journal import Journal
from mesh import Mesh
from polylora import Client, Tls, pb, services

MOST_WORKERS = 256


class Registrar:
    """The Controller service."""

    def __init__(self, mesh: Mesh, token: str | None) -> None:
        self.mesh = mesh
        self.token = token

    def RegisterWorker(
        self, heartbeats: Iterator[pb.Heartbeat], context: grpc.ServicerContext
    ) -> Iterator[pb.Directive]:
        given = dict(context.invocation_metadata()).get("authorization", "")
        if self.token and not hmac.compare_digest(given, f"Bearer {self.token}"):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")

        peer = None
        adapters: dict[str, pb.Adapter] = {}
        try:
            yield pb.Directive(
                heartbeat_ms=round(1000 * self.mesh.patience / 10), changes_only=True
            )
            for heartbeat in heartbeats:
                peer = self.mesh.hear(peer, heartbeat, adapters)
        except grpc.RpcError:
            pass
        finally:
            if peer is not None:
                self.mesh.lose(peer, "its stream has ended")


def start_server(registrar: Registrar, address: str, tls: Tls | None) -> grpc.Server:
    options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", 64 << 20)]
    server = grpc.server(ThreadPoolExecutor(MOST_WORKERS), options=options)
    services.add_ControllerServicer_to_server(registrar, server)

    try:
        if tls is None:
            port = server.add_insecure_port(address)
        else:
            authority, key, certificate = tls.read()
            credentials = grpc.ssl_server_credentials([(key, certificate)], authority, True)
            port = server.add_secure_port(address, credentials)
    except RuntimeError:
        raise Fault(f"cannot listen on {address}") from None

    server.start()
    log.info("listening on port %d", port)
    return server


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", metavar="JOBS", type=Path)
    parser.add_argument("journal", metavar="JOURNAL", type=Path)
    parser.add_argument("--listen", default="127.0.0.1:50050", metavar="HOST:PORT")
    parser.add_argument("--workers", type=int, default=1, help="how many to wait for at the start")
    parser.add_argument(
        "--patience", type=float, default=5, help="seconds of silence to put up with"
    )
    parser.add_argument("--tls", nargs=3, metavar=("CA", "CERT", "KEY"), help="use mutual TLS")
    return parser.parse_args()


def run(arguments: argparse.Namespace) -> None:
    token = os.environ.get("POLYLORA_TOKEN")
    tls = Tls(*arguments.tls) if arguments.tls else None
    journal = Journal(arguments.journal, read_jobs(arguments.jobs))
    mesh = Mesh(journal, lambda address: Client(address, token=token, tls=tls), arguments.patience)
    server = start_server(Registrar(mesh, token), arguments.listen, tls)

    try:
        mesh.run(arguments.workers)
    finally:
        server.stop(0).wait()

    log.info("all %d jobs have finished", len(journal.jobs))
    if failures := sum(job.has_failed for job in journal.jobs):
        log.warning("%d of them failed; %s says why", failures, arguments.journal)


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        run(parse_arguments())
    except (Fault, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
