"""IPv4 and IPv6. A worker that listens on a wildcard has a network to itself."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from local_worker import ROOT
from support.namespaces import ISOLATED, needs_namespaces

V4, V6 = "127.0.0.1", "::1"
OWN_NAME = socket.gethostname()


@needs_namespaces
@pytest.mark.skipif(not Path("/proc/sys/net/ipv6").exists(), reason="the kernel has no IPv6")
@pytest.mark.parametrize(
    ("network", "host", "reached", "advertised"),
    [
        ("plain", "0.0.0.0", [V4, V6], OWN_NAME),
        ("bindv6only", "[::0]", [V4, V6], OWN_NAME),
        ("ipv6-disabled", "0.0.0.0", [V4], OWN_NAME),
        ("no-ipv6", "0.0.0.0", [V4], OWN_NAME),
        ("no-ipv6", "[::]", [V4], OWN_NAME),
        ("plain", "localhost", [V4, V6], "localhost"),
        ("ipv6-disabled", "localhost", [V4], "localhost"),
        ("plain", "::1", [V6], "[::1]"),
        ("plain", "127.0.0.1", [V4], V4),
    ],
)
def test_every_listener_serves_the_same_families(network, host, reached, advertised):
    command = [*ISOLATED, sys.executable, "-m", "support.reach", network, host]
    folders = os.pathsep.join(
        str(ROOT / name) for name in ("deploy/local", "deploy/client", "tests")
    )
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folders}, timeout=300)

    expected = dict.fromkeys(["grpc", "health", "http"], reached)
    assert json.loads(output) == expected | {"advertised": advertised}
