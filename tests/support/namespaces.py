"""Running a command where it has a network with only loopback, and mounts of its own."""

import shutil
import subprocess

import pytest

ISOLATED = ["unshare", "--map-root-user", "--net", "--mount"]


def _is_allowed():
    probe = [*ISOLATED, "mount", "--bind", "/etc/hosts", "/etc/hosts"]
    return shutil.which("unshare") and subprocess.run(probe, capture_output=True).returncode == 0


needs_namespaces = pytest.mark.skipif(not _is_allowed(), reason="namespaces are denied")
