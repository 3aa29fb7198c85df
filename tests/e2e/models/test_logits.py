"""Logits against transformers and PEFT, through the golden files."""

import numpy as np
import pytest

from polylora import logits_of, pb
from support.calls import last_logits
from support.golden import MODELS, check_batch, golden_rows, run_batch, start_fixture
from support.processors import CPU_DEVICES


def test_two_adapters_and_none_in_one_pass(worker, golden):
    rows = [golden["a"], golden["b"], golden[""]]
    assert len({len(row.prompt) for row in rows}) == 3
    print("largest error:", check_batch(worker, rows, 1e-4))


@pytest.mark.parametrize("device", CPU_DEVICES)
@pytest.mark.parametrize("model", MODELS)
def test_every_adapter_alone_and_all_in_one_batch(model, device):
    rows = list(golden_rows(model).values())

    with start_fixture(model, "--kv-dtype=f32", f"--device={device}") as worker:
        print("largest error:", check_batch(worker, rows, 1e-4))
        for row, together in zip(rows, run_batch(worker, rows), strict=True):
            assert run_batch(worker, [row])[0].tobytes() == together.tobytes(), row.adapter


@pytest.mark.parametrize(("kv_dtype", "tolerance"), [("f16", 5e-3), ("bf16", 4e-2)])
def test_narrow_kv_stays_close(golden, kv_dtype, tolerance):
    with start_fixture("llama", f"--kv-dtype={kv_dtype}", adapters=["a"]) as worker:
        assert worker.info().numerics_id.endswith(f"-kv-{kv_dtype}")
        check_batch(worker, [golden["a"], golden[""]], tolerance)


def test_sequential_execution_has_a_pass_for_each_adapter_and_the_same_bits(worker, golden):
    names = ["a", "", "b", "a", ""]
    rows = [
        pb.Row(sequence_id=index, adapter_handle=worker.handles()[name], tokens=golden[name].prompt)
        for index, name in enumerate(names)
    ]
    worker.step(rows)  # So that both of the next find the same in the prefix cache.
    mixed = worker.step(rows, output="OUTPUT_LOGITS")
    sequential = worker.step(rows, output="OUTPUT_LOGITS", execution="EXECUTION_SEQUENTIAL")

    assert (mixed.forward_passes, sequential.forward_passes) == (1, 3)
    assert mixed.logits == sequential.logits
    assert mixed.rows == sequential.rows


def test_base_rows_have_the_bits_of_a_process_without_adapters(worker, golden):
    tokens = golden[""].tokens
    rows = [
        pb.Row(sequence_id=index, adapter_handle=handle, tokens=tokens)
        for index, handle in enumerate(worker.handles().values())
    ]
    among_adapters = logits_of(worker.step(rows, output="OUTPUT_LOGITS"))[0]

    with start_fixture("llama", "--threads=1", adapters=[]) as plain:
        assert np.isfinite(among_adapters).all()
        assert last_logits(plain, tokens).tobytes() == among_adapters.tobytes()
        assert plain.info().numerics_id == worker.info().numerics_id
        assert plain.info().model_digest == worker.info().model_digest
        assert plain.info().epoch != worker.info().epoch
