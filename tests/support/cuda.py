"""The programs that serve on CUDA. Importing this hides the GPUs from all the others."""

import os
from pathlib import Path

import pytest

from local_worker import BUILD, PROGRAM

EMULATED = BUILD / "tests/polylora-cuda-emulated"
VISIBLE_GPUS = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
os.environ["CUDA_VISIBLE_DEVICES"] = ""

needs_emulation = pytest.mark.skipif(not EMULATED.exists(), reason="this build has no emulation")
needs_gpu = pytest.mark.skipif(
    not (
        VISIBLE_GPUS and Path("/dev/nvidiactl").exists() and (BUILD / "bench/gpu-decode").exists()
    ),
    reason="there is no GPU, or this build has no CUDA",
)


def emulated(**settings):
    """With the settings of emulation.h, less their prefix."""
    return ["env", *(f"EMULATION_{name}={value}" for name, value in settings.items()), EMULATED]


CUDA_PROGRAMS = [
    pytest.param(emulated(), id="emulated", marks=needs_emulation),
    pytest.param(
        emulated(ORDER="reverse"),
        id="emulated-reverse",
        marks=[needs_emulation, pytest.mark.reverse_order],
    ),
    pytest.param(
        ["env", f"CUDA_VISIBLE_DEVICES={VISIBLE_GPUS}", PROGRAM], id="gpu", marks=needs_gpu
    ),
]

# For tests whose kernels others already run in both thread orders.
IN_ONE_ORDER = [CUDA_PROGRAMS[0], CUDA_PROGRAMS[-1]]

# Each back end once.
PROGRAMS = [pytest.param([PROGRAM], id="cpu"), *IN_ONE_ORDER]
