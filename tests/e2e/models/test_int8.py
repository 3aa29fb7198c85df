"""`--quantize int8` rounds the base's matrices by its rule, and changes nothing else."""

import numpy as np
import pytest

from local_worker import LocalWorker
from support.cuda import CUDA_PROGRAMS
from support.files import copy_fixture, edit_tensors
from support.golden import (
    FIXTURES,
    MODELS,
    check_batch,
    context_flags,
    golden_rows,
    run_batch,
    start_fixture,
)
from support.int8 import rounded

ROUTERS_AND_GATES = tuple(
    f".{name}.weight"
    for name in ("gate", "router", "router.layer", "router.proj", "shared_expert_gate")
)
DELTA_NET = "in_proj_a.weight", "in_proj_b.weight", "conv1d.weight"


def round_matrices(tensors):
    has_inputs_first = any(name.endswith("gate_up_proj_bias") for name in tensors)  # gpt-oss

    for name, tensor in tensors.items():
        if has_inputs_first and ".experts." in name:
            if tensor.ndim == 3:
                tensors[name] = np.stack([rounded(each.T).T.copy() for each in tensor])
            continue

        is_kept = tensor.ndim == 1 or name.endswith(ROUTERS_AND_GATES + DELTA_NET)
        rows = tensor.reshape(-1, tensor.shape[-1])
        tensors[name] = (rows.astype(np.float32) if is_kept else rounded(rows)).reshape(
            tensor.shape
        )


@pytest.mark.parametrize("model", MODELS)
def test_every_adapter_has_the_bits_of_a_model_that_was_saved_rounded(model, tmp_path):
    rows = list(golden_rows(model).values())
    adapters = [f"--adapter={path.name}={path}" for path in (FIXTURES / model).glob("adapters/*")]
    for path in copy_fixture(f"{model}/model", tmp_path / "model").glob("*.safetensors"):
        edit_tensors(path, round_matrices)

    flags = ["--kv-dtype=f32", "--kv-tokens=4096", *context_flags(model), *adapters]
    with LocalWorker(tmp_path / "model", *flags) as worker:
        expected = run_batch(worker, rows)
        plain_numerics = worker.info().numerics_id

    with start_fixture(model, "--quantize=int8", "--kv-dtype=f32") as worker:
        assert worker.info().numerics_id == f"{plain_numerics}-int8"
        assert np.isfinite(expected).all()
        assert np.array_equal(run_batch(worker, rows), expected)
        for row, together in zip(rows, expected, strict=True):
            assert np.array_equal(run_batch(worker, [row])[0], together), row.adapter


@pytest.mark.parametrize("program", CUDA_PROGRAMS)
@pytest.mark.parametrize("model", ["heads-64", "llama-tied-sharded"])
def test_cuda_rounds_to_the_same_weights(model, program):
    rows = list(golden_rows(model).values())
    flags = "--quantize=int8", "--prefix-cache=off", "--max-step-tokens=256"

    with start_fixture(model, *flags, "--kv-dtype=f32") as worker:
        for row, logits in zip(rows, run_batch(worker, rows), strict=True):
            row.logits = logits

    with start_fixture(model, *flags, "--device=cuda", "--kv-dtype=f32", program=program) as worker:
        check_batch(worker, rows, 1e-4)
    with start_fixture(model, *flags, "--device=cuda", program=program) as worker:
        assert worker.info().numerics_id.endswith("-kv-bf16-int8")
        check_batch(worker, rows, 3e-2, margin=2)
        assert np.array_equal(run_batch(worker, rows[:1])[0], run_batch(worker, rows)[0])
