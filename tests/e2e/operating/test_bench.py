"""What the benchmark's figures rest on: its floors, and a fair peer."""

import pytest
from safetensors.numpy import load_file

from peers.llama_cpp import check_build
from report import Target
from shapes import Lora, MixtureShape, Shape

NATIVE = "system_info: n_threads = 2 | CPU : SSE3 = 1 | AVX2 = 1 | F16C = 1 | FMA = 1 | BMI2 = 1 |"
SMALL = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 100,
}


def test_llama_cpp_must_have_this_processors_instructions():
    check_build(NATIVE, "flags : fma f16c avx2")

    with pytest.raises(SystemExit, match="without AVX512,"):
        check_build(NATIVE, "flags : fma f16c avx2 avx512f")
    with pytest.raises(SystemExit, match="without AVX2, FMA, F16C,"):
        check_build("AVX2 = 1\nsystem_info: CPU : SSE3 = 1 |", "flags : fma f16c avx2")
    with pytest.raises(SystemExit, match="does not log"):
        check_build("listening", "flags : avx2")


def matrix_bytes(path):
    return sum(tensor.nbytes for tensor in load_file(path).values() if tensor.ndim >= 2)


def test_a_step_reads_the_model_and_each_distinct_adapter_once(tmp_path):
    shape, lora = Shape(SMALL), Lora(0)
    shape.write_model(tmp_path / "model")
    shape.write_adapter(tmp_path / "adapter", lora)
    model = matrix_bytes(tmp_path / "model/model.safetensors")
    adapter = matrix_bytes(tmp_path / "adapter/adapter_model.safetensors")

    assert shape.cost([None], 0, 1).bytes_read == model
    assert shape.cost([lora, lora, Lora(1), None], 0, 1).bytes_read == model + 2 * adapter
    assert shape.cost([None, None], 10, 1).bytes_read == model + 2 * 10 * (3 * 2 * 32 * 2)

    # Two operations for each weight of two bytes, and one key and value in each layer.
    assert shape.cost([lora], 0, 1).operations == model + adapter + 3 * 2 * 2 * 64


def test_a_step_reads_only_the_experts_that_its_rows_take(tmp_path):
    lora = Lora(0)
    every, half = (
        MixtureShape(SMALL | {"num_local_experts": 4, "num_experts_per_tok": chosen})
        for chosen in (4, 2)
    )
    every.write_model(tmp_path / "model")
    every.write_adapter(tmp_path / "adapter", lora)
    model = matrix_bytes(tmp_path / "model/model.safetensors")
    adapter = matrix_bytes(tmp_path / "adapter/adapter_model.safetensors")
    expert = 3 * (3 * 64 * 96 * 2)  # In all three layers.

    assert every.cost([lora, lora, None], 0, 1).bytes_read == model + adapter
    assert every.cost([lora], 0, 1).operations == model + adapter + 3 * 2 * 2 * 64
    assert half.cost([None], 0, 1).bytes_read == model - 2 * expert

    # Two rows both pass over an expert a quarter of the time.
    assert half.cost([None, None], 0, 1).bytes_read == model - expert


@pytest.mark.parametrize("is_ceiling", [False, True])
def test_nan_meets_no_target(is_ceiling):
    assert not Target("", float("nan"), 1, is_ceiling=is_ceiling).is_met
