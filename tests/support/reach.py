"""`reach.py NETWORK HOST` starts a worker on HOST, and prints where its listeners answer.

Run it in network and mount namespaces of its own: it changes their settings, and a wildcard
listener is then out of anyone's reach.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from local_worker import PROGRAM, ROOT
from polylora import Client
from support.golden import start_fixture

GET_INTERFACE_FLAGS, SET_INTERFACE_FLAGS, UP = 0x8913, 0x8914, 1
INTERFACE = struct.Struct("16sH22x")
SETTINGS = {"bindv6only": "bindv6only", "ipv6-disabled": "conf/all/disable_ipv6"}


def set_up(network):
    with socket.socket() as handle:
        before = fcntl.ioctl(handle, GET_INTERFACE_FLAGS, INTERFACE.pack(b"lo", 0))
        assert not INTERFACE.unpack(before)[1] & UP, "this network is not a new one"
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, INTERFACE.pack(b"lo", UP))

    if network in SETTINGS:
        Path("/proc/sys/net/ipv6", SETTINGS[network]).write_text("1")
    with tempfile.NamedTemporaryFile("w") as hosts:
        print("::1 localhost", "127.0.0.1 localhost", sep="\n", file=hosts, flush=True)
        subprocess.run(["mount", "--bind", hosts.name, "/etc/hosts"], check=True)


def answers(host, port, request):
    try:
        with socket.create_connection((host, port), timeout=60) as connection:
            connection.sendall(request)
            return connection.recv(1) != b""
    except OSError:
        return False


def main(network, host):
    set_up(network)
    deny = [sys.executable, ROOT / "tests/support/deny.py", "ipv6"]
    program = [*(deny if network == "no-ipv6" else []), PROGRAM]
    flags = [f"--{listener}={host}:0" for listener in ("grpc", "health", "http")]

    with start_fixture("llama", *flags, "--insecure", adapters=[], program=program) as worker:
        found = {}
        preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        for name, address, request in [
            ("grpc", worker.address, preface),
            ("health", worker.wait_for_log(r"probes on (\S+)")[1], preface),
            ("http", worker.url, b"GET /health HTTP/1.0\r\n\r\n"),
        ]:
            port = int(address.rpartition(":")[2])
            found[name] = [each for each in ("127.0.0.1", "::1") if answers(each, port, request)]

        with Client("localhost:" + worker.address.rpartition(":")[2]) as client:
            found["advertised"] = client.info().address.rpartition(":")[0]
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
