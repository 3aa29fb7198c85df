"""The builds of the CPU's kernels. Those that this processor cannot run are skipped."""

from pathlib import Path

import pytest

FLAGS = Path("/proc/cpuinfo").read_text().split()


def needing(flag, device):
    reason = f"this processor lacks {flag}"
    return pytest.param(device, marks=pytest.mark.skipif(flag not in FLAGS, reason=reason))


CPU_DEVICES = [
    "cpu:portable",
    needing("avx2", "cpu:avx2"),
    needing("avx512vl", "cpu:avx512"),
    needing("asimd", "cpu:neon"),
]
