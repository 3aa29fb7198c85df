"""Checkpoints that were saved quantised, against what their makers' libraries unpack them to."""

import json
import struct

import numpy as np
import pytest

from support.calls import Code, assert_refusal, inspect, warnings_of
from support.cuda import IN_ONE_ORDER
from support.files import ABSENT, copy_fixture, edit_json
from support.golden import (
    QUANTIZED,
    SAMPLES,
    check_batch,
    golden_rows,
    needs_samples,
    run_batch,
    start_fixture,
)
from support.processors import CPU_DEVICES

FORMATS = sorted(path.name for path in QUANTIZED.iterdir())
DOWN = "model.layers.0.mlp.down_proj"
INVALID, UNSUPPORTED = Code.INVALID_ARGUMENT, Code.UNIMPLEMENTED


def check_same_bits_alone(worker, rows):
    for row, together in zip(rows, run_batch(worker, rows), strict=True):
        assert run_batch(worker, [row])[0].tobytes() == together.tobytes(), row.adapter


@pytest.mark.parametrize("device", CPU_DEVICES)
@pytest.mark.parametrize("name", FORMATS)
def test_on_the_cpu(name, device):
    rows = list(golden_rows(f"quantized/{name}").values())

    with start_fixture(f"quantized/{name}", "--kv-dtype=f32", f"--device={device}") as worker:
        print("largest error:", check_batch(worker, rows, 1e-5))
        check_same_bits_alone(worker, rows)


@pytest.mark.parametrize("program", IN_ONE_ORDER)
@pytest.mark.parametrize(("kv_dtype", "tolerance"), [("auto", 3e-2), ("f32", 1e-4)])
@pytest.mark.parametrize("name", FORMATS)
def test_on_cuda(name, kv_dtype, tolerance, program):
    rows = list(golden_rows(f"quantized/{name}").values())
    flags = "--device=cuda", "--prefix-cache=off", f"--kv-dtype={kv_dtype}", "--max-step-tokens=128"

    with start_fixture(f"quantized/{name}", *flags, program=program) as worker:
        print("largest error:", check_batch(worker, rows, tolerance, margin=2))
        assert "not finite" not in worker.log
        if kv_dtype == "auto":
            assert worker.info().numerics_id != ""
            check_same_bits_alone(worker, rows)


def read_raw(folder):
    """Each tensor as [type, shape, bytes], since NumPy has no FP8."""
    data = (folder / "model.safetensors").read_bytes()
    end = 8 + struct.unpack("<Q", data[:8])[0]
    header = json.loads(data[8:end])
    header.pop("__metadata__", None)
    return {
        name: [entry["dtype"], entry["shape"], data[end:][slice(*entry["data_offsets"])]]
        for name, entry in header.items()
    }


def write_raw(folder, tensors):
    header, data = {}, b""
    for name, (dtype, shape, content) in tensors.items():
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [len(data), len(data) + len(content)],
        }
        data += content
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


def edited(tmp_path, name, settings=None, tensors=None):
    """`tensors` has for each suffix of DOWN a function of the old tensor, the new one, or None."""
    folder = copy_fixture(f"quantized/{name}/model", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] |= settings or {}
    (folder / "config.json").write_text(json.dumps(config))

    raw = read_raw(folder)
    for suffix, change in (tensors or {}).items():
        old = raw.pop(f"{DOWN}.{suffix}", None)
        if change is not None:
            raw[f"{DOWN}.{suffix}"] = change(*old) if callable(change) else change
    write_raw(folder, raw)
    return folder


def starting_with(start):
    return lambda dtype, shape, content: [dtype, shape, start + content[len(start) :]]


def one_group(**weights):
    return {"config_groups": {"group_0": {"weights": {"num_bits": 4} | weights}}}


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("awq", {"quant_method": "bitsandbytes"}, ["bitsandbytes", "unquantised", "gptq"]),
        ("awq", {"version": "GEMV"}, ["version", "GEMV"]),
        ("awq", {"bits": 8}, ["bits"]),
        ("awq", {"rotation": "hadamard"}, ["rotation"]),
        ("gptq-8", {"bits": 3}, ["bits", "4 or 8"]),
        ("gptq-8", {"checkpoint_format": "marlin"}, ["checkpoint_format", "marlin"]),
        ("gptq-8", {"group_size": 48}, ["group_size", "power of two"]),
        ("gptq-8", {"dynamic": {".*": {"bits": 4}}}, ["dynamic"]),
        ("awq", {"dynamic": {"-:a": {}, "+:b": {"group_size": 64}}}, ["dynamic"]),
        ("gptq-8", {"packing_format": "auto_round"}, ["packing_format"]),
        ("fp8-inverse", {"weight_scale_semantics": "root"}, ["weight_scale_semantics", "root"]),
        ("fp8-inverse", {"format": "float8_e4m3fnuz"}, ["format", "fnuz"]),
        ("modelopt", {"quant_algo": "NVFP4"}, ["quant_algo", "NVFP4"]),
        ("compressed-int4", {"format": "dense"}, ["format", "dense"]),
        ("compressed-int4", one_group(codebook="nf4"), ["group_0", "codebook", "not known"]),
        ("compressed-int4", {"config_groups": {"a": {"offset": 1}}}, ["offset", "not known"]),
        *(
            (name, {"is_negated": value}, ["is_negated", "not known"])
            for name in ("fp8", "compressed-int4", "awq", "gptq-8", "modelopt")
            for value in (False, "yes")
        ),
        ("fp8", {"fmt": "e5m2"}, ["fmt", "e5m2"]),
        ("compressed-int4", {"format": "nvfp4-pack-quantized"}, ["format", "nvfp4"]),
        ("compressed-int4", {"sparsity_config": {"format": "sparse-24-bitmask"}}, ["sparse-24"]),
        ("compressed-int4", {"transform_config": {"config_groups": {}}}, ["transform_config"]),
        ("compressed-int4", one_group(type="float"), ["group_0", "num_bits"]),
        ("compressed-int4", one_group(group_size=16), ["group_0", "group_size"]),
    ],
)
def test_other_schemes_are_refused_by_name(tmp_path, name, settings, words):
    folder = edited(tmp_path, name, settings)

    for report in inspect(folder), inspect(folder / "config.json"):
        assert_refusal(report, UNSUPPORTED, "quantization_config", *words)
        assert report["layers"] == 1


@pytest.mark.parametrize("name", FORMATS)
def test_a_config_alone_names_its_method(name):
    path = QUANTIZED / name / "model/config.json"
    method = json.loads(path.read_text())["quantization_config"]["quant_method"]

    assert inspect(path)["quantization"] == method


@pytest.mark.parametrize(
    ("name", "settings", "tensors", "code", "words"),
    [
        ("awq", {"group_size": 64}, {}, INVALID, ["scales", "shape"]),
        ("awq", {"quant_method": "gptq", "format": "gptq"}, {}, INVALID, ["qweight", "shape"]),
        ("awq", {}, {"scales": None}, INVALID, [DOWN, "without its scales"]),
        ("awq", {}, {"qzeros": None}, INVALID, [DOWN, "without its zero points"]),
        ("awq", {}, {"qweight": None}, INVALID, [DOWN, "without its quantised weights"]),
        ("awq", {}, {"scales": starting_with(b"\0\x7c")}, INVALID, [DOWN, "infinite"]),
        ("awq", {}, {"qweight": ["I32", [128, 8], b"1234"]}, INVALID, [DOWN, "4 bytes"]),
        ("awq", {}, {"weight": ["F16", [64, 128], b"1" * 16384]}, INVALID, [DOWN, "two forms"]),
        ("gptq-v2", {"bits": 8}, {}, INVALID, ["qweight", "shape"]),
        ("gptq-v2", {}, {"g_idx": starting_with(b"\2\0\0\0")}, INVALID, ["g_idx", "groups"]),
        ("gptq-v2", {}, {"g_idx": ["I32", [128], bytes(512)]}, INVALID, ["g_idx", "groups"]),
        ("gptq-v2", {}, {"bias": ["F16", [64], b"1" * 128]}, INVALID, [DOWN, "not zero"]),
        ("fp8", {}, {"weight": starting_with(b"\xff")}, INVALID, [DOWN, "NaN"]),
        ("fp8", {}, {"weight": lambda _, *rest: ["F8_E5M2", *rest]}, UNSUPPORTED, ["F8_E5M2"]),
        ("fp8", {"weight_block_size": [16, 64]}, {}, INVALID, ["weight_scale_inv", "shape"]),
        ("fp8-inverse", {}, {"weight_scale_inv": starting_with(bytes(4))}, INVALID, [DOWN, "zero"]),
        (
            "fp8-inverse",
            {},
            {"weight_scale_inv": starting_with(struct.pack("<f", np.inf))},
            INVALID,
            [DOWN, "infinite"],
        ),
        ("gptq-8", {"format": "gptq_v2"}, {}, INVALID, ["format", "checkpoint_format"]),
    ],
)
def test_files_that_disagree_with_themselves(tmp_path, name, settings, tensors, code, words):
    assert_refusal(inspect(edited(tmp_path, name, settings, tensors)), code, *words)


def test_a_file_that_is_cut_off(tmp_path):
    weights = edited(tmp_path, "gptq-8") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    assert_refusal(inspect(weights.parent), INVALID, "truncated")


AUTOGPTQ = {
    "damp_percent": 0.01,
    "static_groups": False,
    "true_sequential": True,
    "is_marlin_format": False,
    "model_name_or_path": None,
    "model_file_base_name": "model",
}
TRANSFORMERS_4 = {
    "batch_size": 1,
    "cache_block_outputs": True,
    "dataset": "c4",
    "exllama_config": {"version": 1},
    "use_cuda_fp16": False,
    "use_exllama": True,
}
AUTOROUND = {
    "autoround_version": "0.5.1",
    "provider": "auto-round",
    "data_type": "int",
    "enable_norm_bias_tuning": False,
    "iters": 1000,
    "scale_dtype": "torch.float16",
}


@pytest.mark.parametrize(
    ("name", "settings", "tensors"),
    [
        ("gptq-8", AUTOGPTQ | TRANSFORMERS_4 | AUTOROUND | {"meta": {"quantizer": "any"}}, {}),
        ("awq", AUTOROUND | {"backend": "autoawq", "do_fuse": False}, {}),
        ("awq", {"a_later_field": None, "another": {}}, {}),
        ("fp8", {"fmt": "e4m3", "ignored_layers": ["lm_head"], "kv_cache_scheme": "static"}, {}),
        ("fp8-inverse", {"weight_scale_semantics": None}, {}),
        ("modelopt", {"quant_method": None, "quant_library": "modelopt"}, {}),
        ("awq", {"version": "GEMM"}, {}),
        ("gptq-8", {}, {"bias": ["F16", [64], bytes(128)], "g_idx": None}),
        ("fp8", {"activation_scheme": "static"}, {"input_scale": ["F32", [], bytes(4)]}),
        ("compressed-phi3", {}, {"weight_g_idx": ["I32", [128], b"\xff" * 512]}),
    ],
)
def test_what_older_writers_left_changes_nothing(tmp_path, name, settings, tensors):
    digest = inspect(QUANTIZED / name / "model")["digest"]
    assert inspect(edited(tmp_path, name, settings, tensors))["digest"] == digest


def test_older_modelopt_has_only_its_own_file(tmp_path):
    folder = copy_fixture("quantized/modelopt/model", tmp_path / "model")
    edit_json(folder / "config.json", quantization_config=ABSENT)
    assert inspect(folder) == inspect(QUANTIZED / "modelopt/model")

    edit_json(folder / "hf_quant_config.json", quantization={"quant_algo": "W4A16_AWQ"})
    assert_refusal(inspect(folder), UNSUPPORTED, "hf_quant_config.json", "W4A16_AWQ")


def test_divisors_in_16_bits_lose_nothing(tmp_path):
    divisors = np.arange(700, 764)
    digests = {
        inspect(
            edited(
                tmp_path / name,
                "fp8-inverse",
                tensors={"weight_scale_inv": [name, [64], divisors.astype(dtype).tobytes()]},
            )
        )["digest"]
        for name, dtype in (("F16", "<f2"), ("F32", "<f4"))
    }
    assert len(digests) == 1


@needs_samples
def test_a_published_fp8_config_is_accepted(tmp_path):
    sample = json.loads((SAMPLES / "newer_configs/Qwen3-30B-A3B-FP8.json").read_text())
    config = copy_fixture("llama/model", tmp_path / "model") / "config.json"
    edit_json(config, quantization_config=sample["quantization_config"])

    assert inspect(config)["accepted"]


def test_act_order_in_compressed_tensors_enters_the_digest(tmp_path):
    groups = (np.arange(128, dtype="<i4") % 4).tobytes()
    report = inspect(
        edited(tmp_path, "compressed-phi3", {}, {"weight_g_idx": ["I32", [128], groups]})
    )

    assert "uint4 with bf16 scales for each 32 inputs in act-order" in report["dtypes"]
    assert report["digest"] != inspect(QUANTIZED / "compressed-phi3/model")["digest"]


def test_inspect_names_the_formats_and_what_is_not_done():
    report = inspect(QUANTIZED / "awq/model")
    codes = 64 * (64 + 32 + 32 + 64 + 3 * 128)
    others = 2 * (272 * 64 + 3 * 64 + 128)

    assert report["quantization"] == "awq"
    assert report["dtypes"] == ["f16", "uint4 with f16 scales for each 32 inputs"]
    assert report["memory_bytes"] == codes // 2 + codes // 32 * 3 + others

    for name in FORMATS:
        asks = name.endswith("fp8") or name in ("compressed-int8", "modelopt", "modelopt-rows")
        warnings = warnings_of(QUANTIZED / name / "model")
        has_kv = name in ("compressed-kv", "modelopt", "modelopt-rows")

        assert sum("quantised activations" in line for line in warnings) == asks
        assert sum("quantised keys and values" in line for line in warnings) == has_kv
        assert len(warnings) == asks + has_kv


def test_experts_cannot_have_act_order(tmp_path):
    folder = copy_fixture("quantized/experts-mixed/model", tmp_path / "model")
    expert = "model.layers.0.mlp.experts.1.gate_proj"
    groups = ["I32", [64], (np.arange(64, dtype=np.int32) % 2).tobytes()]

    write_raw(folder, read_raw(folder) | {f"{expert}.weight_g_idx": groups})
    assert_refusal(inspect(folder), UNSUPPORTED, expert, "act-order")


def test_int8_rounds_only_what_was_saved_unquantised():
    rows = list(golden_rows("quantized/awq").values())

    with start_fixture("quantized/awq", "--quantize=int8") as worker:
        assert check_batch(worker, rows, 3e-2, margin=2) > 1e-4
