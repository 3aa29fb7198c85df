"""`--quantize-activations int8`: near the float products, and the same bits in any batch."""

import numpy as np
import pytest

from local_worker import LocalWorker
from support.calls import run_program
from support.cuda import IN_ONE_ORDER
from support.golden import (
    FIXTURES,
    MODELS,
    check_batch,
    golden_rows,
    relative_error,
    run_batch,
    start_fixture,
)
from support.processors import needing

ROUNDED = "--quantize=int8", "--quantize-activations=int8"


def check_same_bits_alone(worker, rows):
    for row, together in zip(rows, run_batch(worker, rows), strict=True):
        assert np.array_equal(run_batch(worker, [row])[0], together), row.adapter


def error_of(worker, rows):
    return relative_error(run_batch(worker, rows), np.stack([row.logits for row in rows]))


@pytest.mark.parametrize("model", MODELS)
def test_every_family_and_adapter_stays_near_peft(model):
    """An input's step is at most twice a weight's, so the errors add up to sqrt(1 + 4) times."""
    rows = list(golden_rows(model).values())

    with start_fixture(model, ROUNDED[0]) as worker:
        weights_alone = error_of(worker, rows)

    with start_fixture(model, *ROUNDED, "--prefix-cache=off") as worker:
        assert worker.info().numerics_id.endswith("-int8-a8")
        assert weights_alone < error_of(worker, rows) < 5**0.5 * weights_alone
        check_same_bits_alone(worker, rows)


@pytest.mark.parametrize(
    "name",
    ["awq", "gptq-8", "gptq-act-order", "compressed-int4", "compressed-int8", "experts-mxfp4"],
)
def test_a_checkpoint_with_integer_codes_needs_no_other_flag(name):
    rows = list(golden_rows(f"quantized/{name}").values())

    with start_fixture(f"quantized/{name}", ROUNDED[1], "--kv-dtype=f32") as worker:
        assert worker.info().numerics_id.endswith("-kv-f32-a8")
        assert check_batch(worker, rows, 0.08, margin=1) > 1e-4
        check_same_bits_alone(worker, rows)


@pytest.mark.parametrize(
    "pair", [needing("avx_vnni", ("avx2", "avxvnni")), needing("asimddp", ("neon", "neondot"))]
)
def test_instruction_sets_that_share_a_numerics_id_agree(pair):
    rows = list(golden_rows("llama").values())
    results = set()

    for name in pair:
        with start_fixture("llama", *ROUNDED, f"--device=cpu:{name}") as worker:
            assert worker.info().device == f"cpu:{name}"
            results.add((worker.info().numerics_id, run_batch(worker, rows).tobytes()))
    assert len(results) == 1


@pytest.mark.parametrize("model", ["llama", "quantized/fp8"])
def test_a_model_without_integer_weights_is_refused(model):
    result = run_program("generate", f"--model={FIXTURES}/{model}/model", ROUNDED[1], "a")

    assert result.returncode != 0
    assert "add --quantize int8" in result.stderr


@pytest.mark.parametrize("program", IN_ONE_ORDER)
def test_cuda_refuses_it(program):
    with pytest.raises(RuntimeError, match="--quantize-activations is for the CPU"):
        LocalWorker(FIXTURES / "llama/model", *ROUNDED, "--device=cuda", program=program)
