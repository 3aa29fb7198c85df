"""`--kv-dtype fp8` through the whole program, on both devices."""

import pytest

from local_worker import PROGRAM
from support.cuda import IN_ONE_ORDER
from support.golden import check_batch, golden_rows, run_batch, start_fixture

# E4M3 has 4 bits fewer than bf16, with which these logits are about 1e-2 from PEFT's.
TOLERANCE = 16e-2


def check_fp8(device, program):
    rows = list(golden_rows("heads-64").values())
    flags = f"--device={device}", "--kv-dtype=fp8", "--prefix-cache=off"

    with start_fixture("heads-64", *flags, program=program) as worker:
        assert "tokens in fp8" in worker.log
        assert worker.info().numerics_id.endswith("-kv-fp8")
        check_batch(worker, rows, TOLERANCE, margin=1)
        assert run_batch(worker, rows[-1:])[0].tobytes() == run_batch(worker, rows)[-1].tobytes()


def test_on_the_cpu():
    check_fp8("cpu", [PROGRAM])


@pytest.mark.parametrize("program", IN_ONE_ORDER)
def test_on_cuda(program):
    check_fp8("cuda", program)
